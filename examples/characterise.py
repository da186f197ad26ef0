"""Characterise a reservoir: its phase diagram, scrambling, forgetting and capacity."""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from paper import paper_inputs

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--rows", type=int, nargs="+", default=[2, 3], help="3 4 3 is the paper's array"
)
parser.add_argument("--realisations", type=int, default=3)
parser.add_argument("--plot", type=Path, default=Path("results/characterise.png"))
options = parser.parse_args()

keys, inputs = jax.random.split(jax.random.key(0), options.realisations), paper_inputs(1000)
spacings, detunings = np.linspace(0.7, 1.6, 19), np.linspace(-9, 3, 25)
times, rates = np.geomspace(1, 100, 21), np.geomspace(0.1, 100, 4)


def array(key, spacing=1.0, detuning=-0.5, rate=0.95):
    positions = rj.lattices.disorder(key, rj.lattices.triangular(options.rows, spacing), 0.04)
    return rj.RydbergArray(positions, detuning=detuning, jumps=[rj.noise.paper(rate)])


def reservoir(**parameters):
    return rj.Reservoir(array(**parameters), rj.encodings.LocalDetuning(0.1), times=10.0)


def spacing_ratio(**parameters):
    return rj.diagnostics.level_spacing_ratio(array(**parameters))


def dynamics(key):
    return rj.diagnostics.otoc(array(key), times), rj.diagnostics.convergence(
        reservoir(key=key), inputs[:300]
    )


def capacity(**parameters):
    features, _ = rj.multi_step(reservoir(**parameters), inputs)
    return rj.ipc(features, inputs, limits={1: 200, 2: 100, 3: 30})


ratios = rj.sweep(spacing_ratio, {"detuning": detunings, "spacing": spacings, "key": keys}).values
otocs, distances = rj.sweep(dynamics, {"key": keys}).values
capacities = rj.sweep(capacity, {"rate": rates, "key": keys}).values

figure, axes = plt.subplot_mosaic("AABBCC\nDDDEEE", figsize=(12, 6.5), layout="constrained")
rj.plot.layout(array(keys[0]), ideal=rj.lattices.triangular(options.rows), ax=axes["A"])
rj.plot.phase_diagram(detunings, spacings, ratios, ax=axes["B"]).set(xlabel="Δ", ylabel="spacing")
rj.plot.band(times, otocs.T, ax=axes["C"]).set(xscale="log", xlabel="time", ylabel="OTOC")
rj.plot.band(range(1, 301), distances.T, ax=axes["D"]).set(xlabel="step", ylabel="trace distance")
rj.plot.capacity_bars(rates, capacities, ax=axes["E"]).set(xlabel="γ", ylabel="multi-step capacity")
options.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(options.plot, dpi=100)

print("Washout:", rj.diagnostics.washout_length(distances.mean(axis=0)), "steps")
print("Multi-step capacity by rate:", *(f"{total:.3f}" for total in capacities.total.mean(axis=1)))
print(f"Saved {options.plot}")
