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


def example(name, *options, folder):
    return scores(python(ROOT / "examples" / name, *options, folder=folder))


def test_narma_example(tmp_path):
    single, multi, linear = example("narma.py", folder=tmp_path)
    assert single < multi < linear
    assert (tmp_path / "results/narma.png").stat().st_size > 10_000


def test_iris_example(tmp_path):
    assert example("iris.py", "--atoms", "4", folder=tmp_path)[0] > 0.9


def test_shot_noise_example(tmp_path):
    found = example("shot_noise.py", "--atoms", "4", "--shots", "8000", folder=tmp_path)
    single, multi, derandomized, random = (found[i : i + 4] for i in range(0, 16, 4))
    assert single[0] < multi[0]
    assert derandomized[3] == pytest.approx(derandomized[1] / 20**0.5, rel=0.2)
    assert all(a < b for a, b in zip(derandomized, random, strict=True))


def test_characterise_example(tmp_path):
    totals = example("characterise.py", "--rows", "1", "2", "--realisations", "1", folder=tmp_path)
    assert 0 < min(totals) < max(totals) <= 18


def test_rydberg_tomography_example(tmp_path):
    assert min(example("rydberg_tomography.py", "--atoms", "5", folder=tmp_path)) < 1e-3


def test_entanglement_example(tmp_path):
    options = "--atoms", "5", "--samples", "200"
    _, alpha_alone, without, with_alpha = example("entanglement.py", *options, folder=tmp_path)
    assert without < 0.75 < with_alpha < alpha_alone
