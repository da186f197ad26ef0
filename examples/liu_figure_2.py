"""Liu et al., Fig. 2: the array, its phase diagram, its scrambling and its forgetting."""

import numpy as np
from figures import Figure
from paper import as_reservoir, paper_array, paper_disorder, paper_inputs

import rydjax as rj

figure = Figure("liu_2")
atoms, steps = figure.pick(3, 6, 10), figure.pick(5, 200, 200)
disorder = paper_disorder(atoms, figure.pick(2, 10, 10))
detunings = np.linspace(-9, 3, figure.pick(3, 25, 37))
spacings, times = np.linspace(0.7, 1.6, figure.pick(2, 19, 19)), np.geomspace(1, 100, 21)
solver = rj.solvers.SplitStep(1e-3, precision="single")  # errors shrink with the distance


def spacing_ratio(**parameters):
    return rj.diagnostics.level_spacing_ratio(paper_array(**parameters))


def otoc(disorder):
    return rj.diagnostics.otoc(paper_array(disorder), times)


def trace_distance(disorder):
    reservoir = as_reservoir(paper_array(disorder), solver)
    return rj.diagnostics.convergence(reservoir, paper_inputs(steps))


grid = {
    "detuning": detunings,
    "spacing": spacings,
    "disorder": disorder[: figure.pick(3, 3, 3, 10)],
}
ratios = figure.sweep(spacing_ratio, grid)
otocs, distances = (figure.sweep(f, {"disorder": disorder}) for f in (otoc, trace_distance))

ax = figure.panels("ab;cd", (9, 6.5))
rj.plot.layout(paper_array(disorder[0]), ideal=rj.lattices.triangular()[:atoms], ax=ax["a"])
rj.plot.phase_diagram(detunings, spacings, ratios, ax=ax["b"]).plot(-0.5, 1, "kx")
ax["b"].set(xlabel="Δ / Ω", ylabel="spacing / blockade radius")
rj.plot.band(times, otocs.T, ax=ax["c"]).set(xscale="log", xlabel="Ωτ", ylabel="OTOC F")
rj.plot.band(np.arange(1, steps + 1), distances.T, ax=ax["d"])
ax["d"].set(yscale="log", xlabel="step", ylabel="trace distance")
figure.save(
    atoms=atoms,
    detunings=detunings,
    spacings=spacings,
    spacing_ratio=ratios.mean(axis=2),
    times=times,
    otoc=otocs.mean(axis=0),
    trace_distance=distances.mean(axis=0),
)
