"""Liu et al., Fig. 5: time series under shot noise, with derandomized shadows."""

import jax
import numpy as np
from figures import Figure
from paper import TEST, TRAIN, paper_inputs, paper_reservoir

import rydjax as rj

figure = Figure("liu_5")
atoms, inputs = figure.pick(2, 6, 10), paper_inputs(1000)
shots = figure.pick([1000], [1000, 10_000, 50_000], [1000, 10_000, 50_000, 200_000])
limits = figure.pick({1: 20, 2: 10}, {1: 200, 2: 100, 3: 40, 4: 15, 5: 8, 6: 6}, None)
protocols = [None, rj.measurement.DerandomizedShadow(shots, repetitions=figure.pick(2, 2, 3, 10))]
reservoir, targets = paper_reservoir(atoms, rj.solvers.SplitStep(1e-3)), rj.tasks.narma(inputs)


def multi_step(key):
    return rj.multi_step(reservoir, inputs, measurement=protocols, key=key)[0]


def single_step(key):
    return rj.single_step(reservoir, rj.windows(inputs, atoms), measurement=protocols, key=key)


def from_mixed_state(key):
    mixed = np.eye(2**atoms) / 2**atoms
    return rj.multi_step(reservoir, inputs[:200], mixed, measurement=protocols, key=key)[0]


def predict(features):
    return rj.fit_ridge(features[TRAIN], targets[TRAIN]).predict(features[TEST])


# Each run is a sweep of one point, so that it is stored. It gives the exact features, and noisy
# ones with the leading axes (shots, repetitions).
runs = {"multi-step": multi_step, "single-step": single_step, "mixed": from_mixed_state}
for (name, run), key in zip(runs.items(), jax.random.split(jax.random.key(0), (3, 1)), strict=True):
    runs[name] = [found[0] for found in figure.sweep(run, {"key": key})]

ax, numbers, curves = figure.panels("aabbcc;ddeeee", (13, 6.5)), {}, {}
for name, panel, colour in [("multi-step", "a", "C0"), ("single-step", "c", "C1")]:
    exact, noisy = runs[name]
    each = [rj.ipc(x, inputs, limits=limits).by_degree for x in [*noisy[:, 0], exact]]
    by_degree = {degree: np.array([found[degree] for found in each]) for degree in each[0]}
    rj.plot.capacity_bars([*(f"{n // 1000}k" for n in shots), "∞"], by_degree, ax=ax[panel])
    ax[panel].set(xlabel="shots", title=name)
    errors = np.array([[rj.metrics.nrmse(targets[TEST], predict(x)) for x in row] for row in noisy])
    limit, curves[name] = rj.metrics.nrmse(targets[TEST], predict(exact)), predict(noisy[-1, 0])
    rj.plot.band(shots, errors, ax=ax["d"], marker="o", color=colour, label=name)
    ax["d"].axhline(limit, color=colour, linestyle="--")
    numbers[name] = {"capacity": by_degree, "nrmse": errors.mean(axis=1), "exact_nrmse": limit}
ax["d"].set(xscale="log", xlabel="shots", ylabel="NARMA2 NRMSE")
ax["d"].legend(loc="upper right")

pairs = zip(runs["multi-step"], runs["mixed"], strict=True)
exact, noisy = (np.linalg.norm(x[..., :200, :] - y, axis=-1) for x, y in pairs)
for count, distances in zip(shots, noisy[:, 0], strict=True):
    ax["b"].semilogy(distances, linewidth=1, label=f"{count:,}")
ax["b"].semilogy(exact, "k--", label="∞")
ax["b"].set(xlabel="step", ylabel="distance between features")
ax["b"].legend(fontsize="small")
rj.plot.predictions(targets[TEST], curves, ax=ax["e"]).set(
    xlim=(0, 100), title=f"{shots[-1]:,} shots"
)
last = {"exact": exact[-1], "noisy": noisy[..., -1].mean(axis=1)}
figure.save(atoms=atoms, shots=shots, **numbers, first_distance=exact[0], last_distance=last)
