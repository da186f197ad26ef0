"""Liu et al., Fig. 3: the capacity of both reservoirs against the detuning and the decay rate."""

import numpy as np
from figures import Figure
from paper import as_reservoir, paper_array, paper_disorder, paper_inputs

import rydjax as rj

figure = Figure("liu_3")
atoms, inputs = figure.pick(2, 4, 6, 10), paper_inputs(1000)
disorder = paper_disorder(atoms, figure.pick(1, 1, 3, 5))
detunings = np.linspace(-9, 3, figure.pick(2, 13, 13))
rates = np.geomspace(0.1, 100, figure.pick(2, 16, 16))
limits = figure.pick({1: 20, 2: 10}, {1: 200, 2: 100, 3: 40, 4: 15}, None)


def capacity(point, disorder):
    array = paper_array(disorder, detuning=point[0], rate=point[1])
    reservoir = as_reservoir(array, rj.solvers.SplitStep(1e-4))
    features = {
        "multi-step": rj.multi_step(reservoir, inputs)[0],
        "single-step": rj.single_step(reservoir, rj.windows(inputs, atoms)),
    }
    return {name: rj.ipc(x, inputs, limits=limits).by_degree for name, x in features.items()}


def boundary_ratio(detuning, disorder):
    return rj.diagnostics.level_spacing_ratio(paper_array(disorder, detuning=detuning))


points = np.array([*((d, 0.95) for d in detunings), *((-0.5, rate) for rate in rates)])
capacities = figure.sweep(capacity, {"point": points, "disorder": disorder})
fine = np.linspace(-9, 3, 25)
grid = {"detuning": fine, "disorder": paper_disorder(atoms, figure.pick(2, 100, 100))}
ergodic = figure.sweep(boundary_ratio, grid).mean(axis=1) > 0.46
boundaries = (fine[1:] + fine[:-1])[np.diff(ergodic)] / 2

ax, split = figure.panels("ab;cd", (12, 6.5)), len(detunings)
for (name, by_degree), (left, right) in zip(capacities.items(), ["ab", "cd"], strict=True):
    rj.plot.capacity_bars(detunings, {d: x[:split] for d, x in by_degree.items()}, ax=ax[left])
    rj.plot.capacity_bars(rates, {d: x[split:] for d, x in by_degree.items()}, ax=ax[right])
    ax[left].set(xlabel="Δ / Ω", ylabel=f"{name} capacity")
    ax[right].set(xlabel="γ / Ω", ylabel=None)
    ax[right].tick_params(axis="x", rotation=60)
    for boundary in boundaries:
        ax[left].axvline(np.interp(boundary, detunings, range(split)), color="k", linestyle="--")
totals = {name: sum(by_degree.values()).mean(axis=1) for name, by_degree in capacities.items()}
figure.save(
    atoms=atoms,
    detunings=detunings,
    rates=rates,
    boundaries=boundaries.tolist(),
    by_detuning={name: total[:split] for name, total in totals.items()},
    by_rate={name: total[split:] for name, total in totals.items()},
)
