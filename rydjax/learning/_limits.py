"""Which of a reservoir's parameters are trained, and the region that they must stay in."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.reservoirs._reservoir import Reservoir

Ranges = Mapping[str, tuple[Numeric | None, Numeric | None]]

_NUDGES = 50


def choose(reservoir: Reservoir, names: str | Iterable[str]) -> PyTree:
    """True at every leaf whose path, like `system.jumps.0.rate`, contains one of the names."""
    names, paths = [names] if isinstance(names, str) else list(names), _paths(reservoir)
    known = [path for path in jax.tree.leaves(paths) if path]
    unknown = [name for name in names if not any(f".{name}." in path for path in known)]
    if unknown or not names:
        raise ValueError(
            f"`trainable` must name parameters of the reservoir, by any part of "
            f"{[path.strip('.') for path in known]}, got {unknown}."
        )
    return jax.tree.map(lambda path: any(f".{name}." in path for name in names), paths)


class Limits(eqx.Module):
    """Bounds with the structure of the trained part of a reservoir. Waveforms last until `end`."""

    lower: Reservoir
    upper: Reservoir
    spacing: Float[Array, ""] | None

    def __init__(
        self,
        reservoir: Reservoir,
        trained: PyTree,
        ranges: Ranges,
        spacing: Numeric | None,
        end: float,
    ) -> None:
        paths, values = (eqx.filter(tree, trained) for tree in (_paths(reservoir), reservoir))
        for name in ranges:
            if not any(f".{name}." in path for path in jax.tree.leaves(paths)):
                raise ValueError(f"`limits` must name parameters that are trained, got {name!r}.")
        pairs = [*ranges.items(), ("times", (None, end))]
        self.lower, self.upper = (
            jax.tree.map(lambda path, x, side=side: _bounds(path, x, pairs)[side], paths, values)
            for side in (0, 1)
        )
        if spacing is not None:
            spacing = _checks.positive(_checks.scalar(spacing, "min_spacing"), "min_spacing")
            if values.system.positions is None:
                raise ValueError("`min_spacing` needs 'positions' to be `trainable`.")
        self.spacing = spacing

    @eqx.filter_jit
    def project(self, values: Any) -> tuple[Reservoir, Array]:
        """The nearby allowed values, and whether atoms could be kept apart within their bounds."""

        def clip(value: Array, lower: Array, upper: Array) -> Array:
            return value if jnp.iscomplexobj(value) else value.clip(lower, upper)

        values = jax.tree.map(clip, values, self.lower, self.upper)
        if values.times is not None and values.times.ndim:
            values = eqx.tree_at(lambda r: r.times, values, replace_fn=jnp.sort)
        if self.spacing is None:
            return values, jnp.array(True)
        box = self.lower.system.positions, self.upper.system.positions
        positions = _spread(values.system.positions, self.spacing, *box)
        values = eqx.tree_at(lambda r: r.system.positions, values, positions)
        return values, _separations(positions)[1].min() >= self.spacing


def _paths(reservoir: Reservoir) -> PyTree:
    """Each leaf's path between dots, or "" if it cannot be trained."""

    def spell(path: tuple, leaf: Array) -> str:
        name = f".{jax.tree_util.keystr(path, simple=True, separator='.')}."
        return (
            name
            if eqx.is_inexact_array(leaf) and not name.endswith((".knots.", ".duration."))
            else ""
        )

    return jax.tree.map_with_path(spell, reservoir)


def _bounds(path: str, value: Array, ranges: Iterable[tuple[str, Any]]) -> tuple[Array, Array]:
    floor = 0.0 if path == ".times." or path.startswith(".system.jumps.") else -np.inf
    lower, upper = np.full(value.shape, floor), np.full(value.shape, np.inf)
    for name, pair in ranges:
        if f".{name}." not in path:
            continue
        try:
            low, high = pair
            lower = np.maximum(lower, np.broadcast_to(-np.inf if low is None else low, value.shape))
            upper = np.minimum(
                upper, np.broadcast_to(np.inf if high is None else high, value.shape)
            )
            valid = (lower <= upper).all()
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise ValueError(
                f"`limits` must give {name!r} a range (lowest, highest) that is not empty and "
                f"fits its shape {value.shape}, got {pair!r}."
            )
    return jnp.asarray(lower), jnp.asarray(upper)


def _separations(positions: Array) -> tuple[Array, Array]:
    """The vector between each pair, and its length, which is infinite for an atom and itself."""
    between = positions[:, None] - positions[None]
    lengths = jnp.linalg.norm(between, axis=-1)
    return between, jnp.where(np.eye(len(positions), dtype=bool), np.inf, lengths)


def _spread(positions: Array, spacing: Array, lower: Array, upper: Array) -> Array:
    """Push pairs that are too close apart, a little beyond the spacing so that this ends."""

    def nudge(_: Array, positions: Array) -> Array:
        between, lengths = _separations(positions)
        push = jnp.where(lengths < spacing, (1.002 * spacing / lengths.clip(1e-300) - 1) / 2, 0.0)
        return (positions + jnp.sum(push[..., None] * between, axis=1)).clip(lower, upper)

    return lax.fori_loop(0, _NUDGES * len(positions), nudge, positions)
