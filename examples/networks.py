"""The spin networks of *State estimation with quantum extreme learning machines beyond the
scrambling time*, and the data that its Figs. 3 to 5 share."""

import jax
import numpy as np

import rydjax as rj

TOPOLOGIES, COUPLINGS, SHOTS = ["chain", "ring", "full"], ["single", "multi"], 10**6
TIMES = np.r_[0.05, 0.125, np.linspace(0.25, 5, 20)]


def network_keys(figure):
    return jax.random.split(jax.random.key(0), figure.pick(2, 40, 500))


def dynamics(figure):
    """Arrays with the leading axes (coupling, topology, network, time)."""

    def scrambling(key, **layout):
        for_network, for_states = jax.random.split(key)
        network = rj.spins.random_network(for_network, figure.pick(4, 7, 7), **layout)
        result = rj.qelm.state_tomography(for_states, network, TIMES, SHOTS)
        return {
            "mse": result.mse,
            "condition": result.condition_number,
            "otoc": rj.qelm.averaged_otoc(network, TIMES),
            "holevo": rj.qelm.holevo_information(network, TIMES).per_node,
        }

    layouts = {"coupling": COUPLINGS, "topology": TOPOLOGIES}
    return figure.sweep(scrambling, layouts | {"key": network_keys(figure)}, static=layouts)


def draw_quartiles(ax, x, values, labels=TOPOLOGIES):
    """`values` has the axes (label, network, x). Returns the medians."""
    for label, samples in zip(labels, values, strict=True):
        rj.plot.band(x, samples.T, quartiles=True, ax=ax, marker=".", label=label)
    return dict(zip(labels, np.median(values, axis=1), strict=True))
