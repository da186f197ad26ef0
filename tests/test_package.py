"""The package as a user meets it: the import, the manual's code and the examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.core
def test_importing_only_switches_on_64_bit_mode(tmp_path):
    program = """
import sys, jax
from jax._src.xla_bridge import backends_are_initialized
before = dict(jax.config.values)
import rydjax
print([k for k, v in before.items() if jax.config.values[k] != v], backends_are_initialized())
print({"dynamiqs", "sklearn", "matplotlib"} & sys.modules.keys())
"""
    assert python("-c", program, folder=tmp_path) == "['jax_enable_x64'] False\nset()\n"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_manuals_code_runs_and_its_links_lead_somewhere(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    printed = python("-c", code, folder=tmp_path).splitlines()
    # A line `print(...)  # text` promises its output.
    assert set(re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)) <= set(printed)


def scores(output):
    return [float(number) for number in re.findall(r"\d\.\d{3,}", output)]


def test_narma_example(tmp_path):
    output = python(ROOT / "examples/narma.py", "--atoms", "4", folder=tmp_path)
    single, multi, linear = scores(output)
    assert max(single, multi) < linear
    assert (tmp_path / "results/narma.png").stat().st_size > 10_000


def test_iris_example(tmp_path):
    assert scores(python(ROOT / "examples/iris.py", "--atoms", "4", folder=tmp_path))[0] > 0.9
