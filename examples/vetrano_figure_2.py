"""Vetrano et al., Fig. 2: the error of state estimation against the size of the reservoir."""

import jax
import numpy as np
from figures import Figure
from networks import SHOTS, TOPOLOGIES, draw_quartiles, network_keys

import rydjax as rj

figure = Figure("vetrano_2")
sizes, times = figure.pick([3], [3, 4, 7], [3, 4, 5, 6, 7]), np.array([0.25, 5.0])


def error_by_size(topology, qubits, key):
    for_system, for_states = jax.random.split(key)
    if topology == "Haar":
        unitary = rj.spins.haar_unitary(for_system, qubits)
        return rj.qelm.state_tomography(for_states, unitary, shots=SHOTS).mse.repeat(len(times))
    network = rj.spins.random_network(for_system, qubits, topology, "single")
    return rj.qelm.state_tomography(for_states, network, times, SHOTS).mse


layouts = {"topology": [*TOPOLOGIES, "Haar"], "qubits": sizes}
errors = figure.sweep(error_by_size, layouts | {"key": network_keys(figure)}, static=layouts)

ax, medians = figure.panels("ab", (9, 3.6)), {}
for panel, time, values in zip("ab", times, errors.transpose(3, 0, 2, 1), strict=True):
    medians[f"{time:g}"] = draw_quartiles(ax[panel], sizes, values, layouts["topology"])
    ax[panel].set(yscale="log", xticks=sizes, xlabel="qubits", ylabel="MSE", title=f"t = {time:g}")
ax["b"].legend()
figure.save(qubits=sizes, mse=medians)
