"""Vetrano et al., Fig. 4: the condition number of the training features against time."""

from figures import Figure
from networks import COUPLINGS, TIMES, draw_quartiles, dynamics

figure = Figure("vetrano_4")
conditions = dynamics(figure)["condition"]

ax, medians = figure.panels("ab", (9, 3.6)), {}
for panel, coupling, samples in zip("ab", COUPLINGS, conditions, strict=True):
    medians[coupling] = draw_quartiles(ax[panel], TIMES, samples)
    ax[panel].set(yscale="log", xlabel="time", ylabel="condition number", title=f"{coupling}-link")
ax["b"].legend()
figure.save(times=TIMES, **medians)
