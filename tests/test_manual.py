"""The manual's code, the notebooks, the examples and the figure scripts."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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


def test_rydberg_tomography_example(tmp_path):
    assert min(example("rydberg_tomography.py", "--atoms", "5", folder=tmp_path)) < 1e-3


def test_entanglement_example(tmp_path):
    options = "--atoms", "5", "--samples", "200"
    _, alpha_alone, without, with_alpha = example("entanglement.py", *options, folder=tmp_path)
    assert without < 0.75 < with_alpha < alpha_alone


def test_calibration_example(tmp_path):
    ideal, fitted, rate = example("calibration.py", "--rows", "2", "2", folder=tmp_path)
    assert fitted < 0.01 < ideal
    assert rate < 0.1


def test_training_example(tmp_path):
    options = (
        "--atoms",
        "3",
        "--shots",
        "2000",
        "--samples",
        "100",
        "--starts",
        "3",
        "--steps",
        "20",
    )
    _, trained, _, paper = example("training.py", *options, folder=tmp_path)
    assert trained < paper


def test_santa_fe_example(tmp_path):
    errors = example("santa_fe.py", "--atoms", "4", folder=tmp_path)
    quantum, _, linear, _, shots, decay = errors[-6:]
    assert quantum < min(shots, decay) < linear


def test_digits_example(tmp_path):
    quantum, shots, spins, linear = example("digits.py", "--atoms", "4", folder=tmp_path)
    assert min(quantum, shots, spins) > linear


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_the_notebooks_run(path, tmp_path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    python("-c", "\n".join(["import matplotlib; matplotlib.use('agg')", *code]), folder=tmp_path)


@pytest.mark.parametrize("pattern", [*(f"liu_figure_{n}" for n in "2345"), "vetrano_figure_*"])
def test_the_figure_scripts_save_their_plots_and_numbers(pattern, tmp_path):
    scripts = sorted(ROOT.glob(f"examples/{pattern}.py"))
    assert scripts
    for script in scripts:  # the later ones of the second paper resume from the first one's store
        python(script, "--scale", "tiny", "--output", ".", folder=tmp_path)
        stem = tmp_path / "tiny" / script.stem.replace("_figure", "")
        assert stem.with_suffix(".png").stat().st_size > 10_000
        assert "NaN" not in stem.with_suffix(".json").read_text()


def test_the_benchmarks_tools_solve_the_same_problems(tmp_path):
    rows = "multi_step, 3 atoms|ket of 9, ramps|exact"
    python(ROOT / "benchmarks/run.py", rows, "--rounds", "1", "--output", ".", folder=tmp_path)
    results = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert len(results) == 3
    assert all(max(row["error"], row["peer_error"]) < 3e-5 for row in results)
