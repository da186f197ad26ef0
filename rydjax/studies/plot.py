"""Plots. Each draws on the given axes, or on new ones, and returns them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rydjax._checks import Numeric, as_array
from rydjax.learning._capacity import Capacity
from rydjax.physics.lattices import as_positions
from rydjax.physics.rydberg import RydbergArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def layout(
    atoms: RydbergArray | Numeric, *, ideal: Numeric | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Numbered atoms seen along z, with their `ideal` sites as open circles."""
    ax = _axes(ax)

    def planar(positions: Numeric) -> np.ndarray:
        return np.pad(as_positions(positions), ((0, 0), (0, 1)))[:, :2]

    points = planar(atoms.positions if isinstance(atoms, RydbergArray) else atoms)
    if ideal is not None:
        ax.scatter(*planar(ideal).T, s=160, facecolors="none", edgecolors="0.6")
    ax.scatter(*points.T, s=40)
    for index, (x, y) in enumerate(points):
        ax.annotate(str(index), (x, y), xytext=(7, 7), textcoords="offset points")
    ax.set(xlabel="x", ylabel="y")
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.15)
    return ax


def phase_diagram(
    x: Numeric,
    y: Numeric,
    values: Numeric,
    *,
    boundary: float | None = 0.46,
    label: str = "⟨r⟩",
    ax: "Axes | None" = None,
) -> "Axes":
    """A colour map of `values[i, j]` at `(x[i], y[j])`, as `sweep` returns it.

    Further axes, such as realisations, are averaged without their failed points. The default
    `boundary` is midway between the spacing ratios of the localised and the ergodic phase.
    """
    x, y, values = np.asarray(x), np.asarray(y), np.asarray(values)
    if values.shape[:2] != (len(x), len(y)):
        raise ValueError(f"`values` must have shape ({len(x)}, {len(y)}, ...), got {values.shape}.")
    ax, means = _axes(ax), _samples(values, 2).mean(axis=-1).T
    ax.figure.colorbar(ax.pcolormesh(x, y, means, shading="nearest"), ax=ax, label=label)
    if boundary is not None and min(means.shape) > 1 and means.min() < boundary < means.max():
        ax.contour(x, y, means, [boundary], colors="white", linestyles="dashed", linewidths=1)
    return ax


def capacity_bars(
    labels: Any, capacity: Capacity | Mapping[int, Numeric], *, ax: "Axes | None" = None
) -> "Axes":
    """A bar for each label, stacked by degree, from a swept `Capacity` or its `by_degree`.

    Further axes, such as realisations, are averaged without their failed points.
    """
    names = [
        f"{label:.3g}" if isinstance(label, float) else str(label)
        for label in np.atleast_1d(labels).tolist()
    ]
    by_degree = capacity.by_degree if isinstance(capacity, Capacity) else capacity
    ax, bottom = _axes(ax), np.zeros(len(names))
    for degree, values in sorted(by_degree.items()):
        heights = _along(names, values, "capacity").mean(axis=-1).filled(0)
        ax.bar(range(len(names)), heights, bottom=bottom, label=str(degree))
        bottom = bottom + heights
    ax.set_xticks(range(len(names)), names)
    ax.set(ylabel="capacity", ylim=(0, 1.05 * bottom.max() or 1))
    ax.legend(title="degree", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def band(
    x: Numeric,
    values: Numeric,
    *,
    errors: Numeric | None = None,
    quartiles: bool = False,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """The mean of `values[i, ...]` at `x[i]`, in a band of `errors` or one standard deviation.

    With `quartiles`, the median in the band from the first quartile to the third.
    """
    x = np.asarray(x)
    ax, samples = _axes(ax), _along(x, values, "values")
    centre = samples.mean(axis=-1)
    width = samples.std(axis=-1) if errors is None else _along(x, errors, "errors").mean(axis=-1)
    lower, upper = centre - width, centre + width
    if quartiles:
        lower, centre, upper = np.nanpercentile(samples.filled(np.nan), [25, 50, 75], axis=-1)
    (line,) = ax.plot(x, centre, **style)
    ax.fill_between(x, lower, upper, color=line.get_color(), alpha=0.25, linewidth=0)
    return ax


def predictions(
    targets: Numeric, predicted: Numeric | Mapping[str, Numeric], *, ax: "Axes | None" = None
) -> "Axes":
    """A target series under one prediction, or under several by name."""
    ax, targets = _axes(ax), np.asarray(targets)
    ax.plot(targets, color="0.8", linewidth=4, label="target")
    named = predicted if isinstance(predicted, Mapping) else {"prediction": predicted}
    for name, series in named.items():
        ax.plot(_along(targets, series, "predicted"), linewidth=1, label=name)
    ax.set(xlabel="step")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt  # slow to import

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _samples(values: np.ndarray, kept: int) -> np.ma.MaskedArray:
    return np.ma.masked_invalid(values.reshape(*values.shape[:kept], -1))


def _along(x: Any, values: Numeric, name: str) -> np.ma.MaskedArray:
    values = np.atleast_1d(as_array(values, name))
    if len(values) != len(x):
        raise ValueError(
            f"`{name}` must have a leading axis of length {len(x)}, got shape {values.shape}."
        )
    return _samples(values, 1)
