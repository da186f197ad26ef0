"""A sweep's axes and its result."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from rydjax import _checks

if TYPE_CHECKING:
    import xarray

FAILURE, FINISHED = "failure", "finished"


class Axis(NamedTuple):
    name: str
    values: Any
    """A list for a static axis; otherwise a NumPy array, which for keys holds their data."""
    key_kind: Any = None
    """The random number generator, if the values are keys."""

    @property
    def static(self) -> bool:
        return isinstance(self.values, list)

    def labels(self) -> tuple[str, tuple[str, ...], np.ndarray]:
        """The name, dimensions and values of the coordinate that records this axis."""
        values = self.values
        if self.static:
            if not any(all(isinstance(v, kind) for v in values) for kind in (str, Real)):
                values = [re.sub(" at 0x[0-9a-f]+", "", repr(value)) for value in values]
            values = np.array(values)
        if values.ndim == 1:
            return self.name, (self.name,), values
        name = f"{self.name}_values"
        return name, (self.name, *inner_dimensions(name, values.ndim - 1)), values


def as_axes(axes: Mapping[str, Any], static: str | Iterable[str]) -> list[Axis]:
    if not isinstance(axes, Mapping) or not axes or not all(isinstance(n, str) for n in axes):
        raise ValueError(f"`axes` must map argument names to their values, got {axes!r:.80}.")
    static = {static} if isinstance(static, str) else set(static)
    if unknown := sorted(static - axes.keys()):
        raise ValueError(f"`static` must name some of the axes {list(axes)}, got {unknown}.")
    if _checks.is_traced(dict(axes)):
        raise ValueError("`sweep` runs from the host and cannot be traced. Use jax.vmap instead.")
    return [_as_axis(name, values, name in static) for name, values in axes.items()]


def _as_axis(name: str, values: Any, static: bool) -> Axis:
    if (
        isinstance(values, str)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) == 0
        or not len(values)
    ):
        raise ValueError(f"Axis {name!r} must be a non-empty list or array, got {values!r:.80}.")
    if static:
        return Axis(name, values.tolist() if getattr(values, "ndim", 0) == 1 else list(values))
    if isinstance(values, list | tuple) and isinstance(values[0], jax.Array):
        values = jnp.stack(values)
    if isinstance(values, jax.Array) and jnp.issubdtype(values.dtype, jax.dtypes.prng_key):
        return Axis(name, np.asarray(jax.random.key_data(values)), jax.random.key_impl(values))
    try:
        array = np.asarray(values)
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind not in "biufc":
        raise ValueError(
            f"Axis {name!r} must hold numbers, equally shaped arrays or keys, or be named in "
            f"`static`; got {values!r:.80}."
        )
    return Axis(name, array)


def inner_dimensions(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}_dim_{i}" for i in range(count))


def variable_names(tree: PyTree, axes: list[Axis]) -> list[str]:
    """A name for each leaf, from its path, that nothing else in the data set has."""
    taken = {FAILURE, FINISHED, *(a.name for a in axes), *(a.labels()[0] for a in axes)}
    names = []
    for path, _ in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        name = re.sub(r"[/\\]|^\.", "_", name) or "value"
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def coordinates(axes: list[Axis]) -> dict[str, Any]:
    counters = {axis.name: np.arange(len(axis.values)) for axis in axes}
    return counters | {name: (dims, values) for name, dims, values in map(Axis.labels, axes)}


class Table(NamedTuple):
    """A sweep's working state, over the flattened grid."""

    leaves: list[np.ndarray]
    finished: np.ndarray
    reasons: np.ndarray
    """Why each point failed; empty if it did not."""

    @staticmethod
    def empty(shape: tuple[int, ...], outputs: list[jax.ShapeDtypeStruct]) -> "Table":
        points = math.prod(shape)
        leaves = [np.full((points, *x.shape), np.nan, x.dtype) for x in outputs]
        return Table(leaves, np.zeros(points, bool), np.full(points, "", object))

    def fill(self, points: np.ndarray, leaves: list[np.ndarray], reasons: np.ndarray) -> None:
        for column, leaf in zip(self.leaves, leaves, strict=True):
            column[points] = leaf
        self.reasons[points], self.finished[points] = reasons, True


@dataclass(frozen=True)
class Grid:
    """The result of `sweep`."""

    values: PyTree
    """The function's result as NumPy arrays, with one leading axis for each of the sweep's."""
    errors: dict[tuple[int, ...], str]
    """Why each failed point failed, by its index."""
    shares: dict[str, int]
    """How many points each device of this process computed in this call."""
    _axes: list[Axis]

    def to_xarray(self) -> "xarray.Dataset":
        """A variable for each leaf, named by its path, and any errors in `failure`."""
        import xarray  # slow to import

        dimensions = tuple(axis.name for axis in self._axes)
        failures = np.full([len(axis.values) for axis in self._axes], "", object)
        for index, reason in self.errors.items():
            failures[index] = reason
        names = variable_names(self.values, self._axes)
        variables = {
            name: (dimensions + inner_dimensions(name, leaf.ndim - len(dimensions)), leaf)
            for name, leaf in zip(names, jax.tree.leaves(self.values), strict=True)
        }
        return xarray.Dataset(
            variables | {FAILURE: (dimensions, failures)}, coordinates(self._axes)
        )
