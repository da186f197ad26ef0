"""Vetrano et al., Fig. 3: the error, the OTOC and the Holevo information against time."""

import numpy as np
from figures import Figure
from networks import COUPLINGS, TIMES, draw_quartiles, dynamics

figure = Figure("vetrano_3")
data = dynamics(figure)
rows = {"MSE": data["mse"], "OTOC C": data["otoc"], "mean χ": data["holevo"].mean(axis=-1)}

ax, medians = figure.panels("ab;cd;ef", (9, 8.5)), {}
for (name, values), panels in zip(rows.items(), ["ab", "cd", "ef"], strict=True):
    medians[name] = {"quartiles at the end": np.percentile(values[..., -1], [25, 50, 75])}
    for panel, coupling, samples in zip(panels, COUPLINGS, values, strict=True):
        medians[name][coupling] = draw_quartiles(ax[panel], TIMES, samples)
        scale = "linear" if name == "OTOC C" else "log"
        ax[panel].set(yscale=scale, xlabel="time", ylabel=name, title=f"{coupling}-link")
ax["a"].legend()
figure.save(times=TIMES, **medians)
