"""NARMA2 on the single-step and the multi-step reservoir. `--atoms 10` is the paper's size."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from paper import TEST, TRAIN, paper_inputs, paper_reservoir

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=6)
parser.add_argument("--plot", type=Path, default=Path("results/narma.png"))
options = parser.parse_args()

reservoir, inputs = paper_reservoir(options.atoms), paper_inputs(1000)
targets = rj.tasks.narma(inputs)

windows = rj.windows(inputs, options.atoms)
models = {
    "single-step": rj.single_step(reservoir, windows),
    "multi-step": rj.multi_step(reservoir, inputs)[0],
    "linear fit to the window": windows,
}

print(f"NARMA2 test NRMSE with {options.atoms} atoms")
curves = {}
for name, features in models.items():
    predictions = rj.fit_ridge(features[TRAIN], targets[TRAIN]).predict(features[TEST])
    score = rj.metrics.nrmse(targets[TEST], predictions)
    print(f"  {name:25} {score:.4f}")
    curves[f"{name} ({score:.3f})"] = predictions

figure, axes = plt.subplots(figsize=(10, 3.2), layout="constrained")
rj.plot.predictions(targets[TEST], curves, ax=axes)
axes.set(xlim=(0, 80), ylabel="y", title=f"NARMA2 test set and NRMSE, {options.atoms} atoms")
options.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(options.plot, dpi=120)
print(f"Saved {options.plot}")
