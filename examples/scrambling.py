"""State estimation by random spin networks, before and beyond the scrambling time.

Prints medians [quartiles] to set beside *State estimation with quantum extreme learning machines
beyond the scrambling time*, which has `--networks 500`.
"""

import argparse

import jax
import numpy as np

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--networks", type=int, default=50)
parser.add_argument("--qubits", type=int, default=7)
options = parser.parse_args()

keys, times, shots = jax.random.split(jax.random.key(0), options.networks), [0.25, 5.0], 10**6


def estimate(key, qubits, topology="ring", coupling="single"):
    for_network, for_states = jax.random.split(key)
    network = rj.spins.random_network(for_network, qubits, topology, coupling)
    return network, rj.qelm.state_tomography(for_states, network, times, shots)


def study(key, **layout):
    network, result = estimate(key, options.qubits, **layout)
    return {
        "MSE × 1e4 at 0.25": 1e4 * result.mse[0],
        "MSE × 1e4 at 5": 1e4 * result.mse[1],
        "condition number": result.condition_number[1],
        "OTOC": rj.qelm.averaged_otoc(network, 5.0),
        "χ × 1e3": 1e3 * rj.qelm.holevo_information(network, 5.0).mean,
    }


def haar(key):
    for_unitary, for_states = jax.random.split(key)
    unitary = rj.spins.haar_unitary(for_unitary, options.qubits)
    return rj.qelm.state_tomography(for_states, unitary, shots=shots).mse


def summary(values):
    return "{:.4g} [{:.3g}, {:.3g}]".format(*np.percentile(values, [50, 25, 75]))


layouts = {"coupling": ["single", "multi"], "topology": ["chain", "ring", "full"]}
for name, values in rj.sweep(study, layouts | {"key": keys}, static=layouts).values.items():
    print(f"{name}, all layouts: {summary(values)}")
    for coupling, row in zip(layouts["coupling"], values, strict=True):
        print(f"  {coupling}-link chain, ring, full:", *map(summary, row), sep="  ")
print("Haar unitaries, MSE × 1e4:", summary(1e4 * rj.sweep(haar, {"key": keys}).values))

sizes = [2, 3, 4]
small = rj.sweep(
    lambda **point: estimate(**point)[1].mse[1], {"qubits": sizes, "key": keys}, static="qubits"
)
for qubits, values in zip(sizes, small.values, strict=True):
    print(f"{qubits} qubits in a single-link ring, MSE at 5: {summary(values)}")
