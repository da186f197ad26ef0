"""NARMA2 under shot noise: both reservoirs, both shadows, and what three remedies gain.

`--atoms 10` is the paper's size.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from paper import TEST, TRAIN, paper_inputs, paper_reservoir

import rydjax as rj
from rydjax.measurement import DerandomizedShadow, RandomShadow

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=6)
parser.add_argument("--shots", type=int, default=200_000)
parser.add_argument("--repetitions", type=int, default=3)
parser.add_argument("--precision", choices=["double", "single"], default="double")
parser.add_argument("--plot", type=Path, default=Path("results/shot_noise.png"))
options = parser.parse_args()

solver = rj.solvers.SplitStep(precision=options.precision)
reservoir, inputs = paper_reservoir(options.atoms, solver=solver), paper_inputs(1000)
windows, targets = rj.windows(inputs, options.atoms), rj.tasks.narma(inputs)
counts = [options.shots // divisor for divisor in (200, 20, 2, 1)]
keys = iter(jax.random.split(jax.random.key(0), 4))


def nrmse(features):
    predictions = rj.fit_ridge(features[TRAIN], targets[TRAIN]).predict(features[TEST])
    return float(rj.metrics.nrmse(targets[TEST], predictions))


def remedies(features):
    """Test errors at the full shot count. Eigentasks take those shots as two halves."""
    whole, first_half = features[-1], features[-2]  # a smaller count uses the first shots
    halves = np.stack([first_half, 2 * whole - first_half])
    eigentasks = rj.denoising.fit_eigentasks(halves[:, TRAIN], shots=counts[-2])
    return {
        "none": nrmse(whole),
        "SVD truncation": nrmse(rj.denoising.fit_truncation(whole[TRAIN]).transform(whole)),
        "causal filter": nrmse(rj.denoising.causal_filter(whole, length=2)),
        "eigentasks": nrmse(eigentasks.transform(whole)),
    }


# Axes: (shot counts, repetitions, steps, features), all from one evolution of each input.
shadow = DerandomizedShadow(counts, repetitions=options.repetitions)
noisy = {
    "single-step": rj.single_step(reservoir, windows, measurement=shadow, key=next(keys)),
    "multi-step": rj.multi_step(reservoir, inputs, measurement=shadow, key=next(keys))[0],
}

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
print(f"NARMA2 test NRMSE, {options.atoms} atoms, {options.shots} derandomized shots")
for offset, (name, features) in zip((-0.2, 0.2), noisy.items(), strict=True):
    scores = np.array([[nrmse(repeat) for repeat in repeats] for repeats in features])
    left.errorbar(counts, scores.mean(1), scores.std(1), marker="o", label=name)
    runs = [remedies(repeat) for repeat in features.swapaxes(0, 1)]
    means = {remedy: np.mean([run[remedy] for run in runs]) for remedy in runs[0]}
    right.bar(np.arange(4) + offset, means.values(), 0.4, label=name)
    right.set_xticks(range(4), [remedy.replace(" ", "\n") for remedy in means])
    print(f"  {name}:", ", ".join(f"{remedy} {score:.4f}" for remedy, score in means.items()))

print("Root mean square error of a feature at", *counts, "shots")
exact = rj.single_step(reservoir, windows[TEST][:20])
for name, protocol in {"derandomized": DerandomizedShadow, "random": RandomShadow}.items():
    found = rj.single_step(
        reservoir, windows[TEST][:20], measurement=protocol(counts), key=next(keys)
    )
    errors = np.sqrt(np.mean((found - exact[None]) ** 2, axis=(1, 2)))
    middle.loglog(
        counts, errors, marker="o", color="k", ls="--" if name == "random" else "-", label=name
    )
    print(f"  {name}:", *(f"{error:.4f}" for error in errors))

left.axhline(nrmse(windows), color="0.5", linestyle=":", label="linear fit to the window")
left.set(xscale="log", xlabel="shots", ylabel="NARMA2 NRMSE")
middle.set(xlabel="shots", ylabel="error of a feature")
right.set(ylabel=f"NRMSE at {options.shots} shots")
left.legend()
middle.legend()
options.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(options.plot, dpi=110)
print(f"Saved {options.plot}")
