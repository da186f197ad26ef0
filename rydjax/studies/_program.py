"""A swept function, traced once, that runs any number of points up to a chunk."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal
from jaxtyping import Array, PyTree

from rydjax._checks import reason_of
from rydjax._memory import chunk_size
from rydjax.studies._grid import Axis

_LONGEST_CHUNK = 64  # calls of the function in one dispatch; more would save nothing


class Program:
    """The function at one value of the static axes.

    A chunk is a loop of run-time length, so its points never wait for one another, and the same
    compiled code reruns a single point.
    """

    def __init__(
        self, function: Callable[..., PyTree], axes: list[Axis], fixed: dict[str, Any], width: int
    ) -> None:
        self.axes, self.width = axes, width

        @jax.jit
        def point(row: dict[str, Array]) -> PyTree:
            arguments = {
                axis.name: row[axis.name]
                if axis.key_kind is None
                else jax.random.wrap_key_data(row[axis.name], impl=axis.key_kind)
                for axis in axes
                if not axis.static
            }
            return jax.tree.map(_inexact, function(**arguments, **fixed))

        example = jax.tree.map(lambda x: x[0], self._rows(np.zeros(1, int)))
        self.outputs, self.structure = jax.tree.flatten(jax.eval_shape(point, example))
        if not self.outputs:
            raise ValueError("`function` must return at least one number or array, got none.")
        output_bytes = sum(x.size * x.dtype.itemsize for x in self.outputs)
        self.capacity = width * chunk_size(_LONGEST_CHUNK, width * max(output_bytes, 1))

        def chunk(rows: dict[str, Array], count: Array) -> list[Array]:
            def call(index: Array, results: list[Array]) -> list[Array]:
                block = jax.tree.map(
                    lambda x: lax.dynamic_slice_in_dim(x, index * width, width), rows
                )
                if width > 1:
                    found = jax.vmap(point, axis_size=width)(block)
                else:
                    found = jax.tree.map(
                        lambda x: x[None], point(jax.tree.map(lambda x: x[0], block))
                    )
                return [
                    lax.dynamic_update_slice_in_dim(result, leaf, index * width, 0)
                    for result, leaf in zip(results, jax.tree.leaves(found), strict=True)
                ]

            blank = [jnp.zeros((self.capacity, *x.shape), x.dtype) for x in self.outputs]
            return lax.fori_loop(0, -(-count // width), call, blank)

        self._point, self._example, self._chunk = point, example, jax.jit(chunk)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the traced computation, with every constant that it captured."""
        traced = self._point.trace(self._example)
        digest = hashlib.sha256(traced.lower().as_text().encode())
        for constant in _constants(traced.jaxpr):  # the text leaves large ones out
            if jnp.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
                constant = jax.random.key_data(constant)
            digest.update(np.asarray(constant).tobytes())
        return digest.hexdigest()

    def compile(self, device: Any = None) -> Any:
        """Compile for a device. Returns what `run` takes."""
        arguments = self._rows(np.zeros(self.capacity, int)), np.int64(0)
        return self._chunk.lower(*jax.device_put(arguments, device)).compile()

    def run(self, compiled: Any, points: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The leaves at these flat indices, and why each point failed, if it did."""
        padded = np.pad(points, (0, self.capacity - len(points)), mode="edge")
        try:
            leaves = jax.device_get(compiled(self._rows(padded), np.int64(len(points))))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            reason = reason_of(error)
            if reason is None:  # not the point's own fault: out of memory, say
                raise
            if len(points) == 1:
                blank = [np.full((1, *x.shape), np.nan, x.dtype) for x in self.outputs]
                return blank, np.array([reason])
            parts, reasons = zip(*(self.run(compiled, p) for p in points[:, None]), strict=True)
            return [np.concatenate(leaf) for leaf in zip(*parts, strict=True)], np.concatenate(
                reasons
            )

        leaves = [leaf[: len(points)] for leaf in leaves]
        undefined = np.any(
            [np.isnan(x).reshape(len(points), -1).any(axis=1) for x in leaves], axis=0
        )
        return leaves, np.where(undefined, "The result holds NaN.", "")

    def _rows(self, points: np.ndarray) -> dict[str, np.ndarray]:
        indices = np.unravel_index(points, [len(axis.values) for axis in self.axes])
        pairs = zip(self.axes, indices, strict=True)
        return {axis.name: axis.values[index] for axis, index in pairs if not axis.static}


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Every value that a jaxpr, or one nested in it, has captured."""
    yield from getattr(jaxpr, "consts", ())
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    for variables in [*(equation.invars for equation in inner.eqns), inner.outvars]:
        yield from (variable.val for variable in variables if isinstance(variable, Literal))
    for equation in inner.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _constants(parameter)


def _inexact(leaf: Any) -> Array:
    """Integers and booleans become floats, so that a failed point can be NaN."""
    leaf = jnp.asarray(leaf)
    return leaf if jnp.issubdtype(leaf.dtype, jnp.inexact) else leaf.astype(float)
