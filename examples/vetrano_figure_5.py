"""Vetrano et al., Fig. 5: how the Holevo information spreads over the nodes."""

from itertools import product

import numpy as np
from figures import Figure
from networks import COUPLINGS, TIMES, TOPOLOGIES, dynamics

figure = Figure("vetrano_5")
medians = np.median(dynamics(figure)["holevo"], axis=2)

ax, numbers = figure.panels("abc;def", (11, 6)), {}
layouts = product(COUPLINGS, TOPOLOGIES)
for panel, (coupling, topology), values in zip(ax, layouts, np.concatenate(medians), strict=True):
    name = f"{coupling}-link {topology}"
    ax[panel].semilogy(TIMES, values, marker=".", label=range(values.shape[1]))
    ax[panel].set(ylim=(1e-6, 1), xlabel="time", ylabel="χ", title=name)
    numbers[name] = values.T
ax["f"].legend(title="node", ncols=4, fontsize="small")
figure.save(times=TIMES, **numbers)
