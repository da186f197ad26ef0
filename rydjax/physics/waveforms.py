"""Fields that change in time: give one as an array's `rabi`, `phase` or `detuning`.

Waveforms add to and multiply with numbers, one value per atom, and each other. Their clock starts
at 0 in every evolution, and so in every step of a reservoir.
"""

import operator
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._module import Module

__all__ = ["Function", "PiecewiseConstant", "PiecewiseLinear", "Waveform"]


class Waveform(Module):
    """A function of time that is smooth between its breaks."""

    __array_ufunc__ = None  # makes `numpy_array * waveform` a waveform

    def __call__(self, times: Numeric) -> Array:
        """The value at a time, or at each of several. A break belongs to the piece it starts."""
        times = _checks.scalar_or_vector(times, "times")
        beyond = times.max() > self.end() * (1 + 1e-12)
        times = _checks.unless(beyond, times, "`times` must not be after the last knot.")

        def at(time: Array) -> Array:
            return self.on_piece(time, self.breaks() <= time)

        return jax.vmap(at)(times) if times.ndim else at(times)

    @abstractmethod
    def on_piece(self, time: Float[Array, ""], passed: Bool[Array, " breaks"]) -> Array:
        """The value of the smooth piece that follows the `passed` breaks."""

    @abstractmethod
    def breaks(self) -> Float[Array, " breaks"]:
        """The times at which one piece ends and another starts, in any order."""

    @abstractmethod
    def end(self) -> Float[Array, ""]:
        """The last time for which there is a value."""

    @abstractmethod
    def checked(self) -> "Waveform":
        """This waveform, or stack of them, once its values have passed their checks."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of a value."""

    @property
    def is_polynomial(self) -> bool:
        """Whether a few values tell all about a piece."""
        return True

    def __add__(self, other: Any) -> "Waveform":
        return Combination("add", self, other)

    def __mul__(self, other: Any) -> "Waveform":
        return Combination("mul", self, other)

    def __neg__(self) -> "Waveform":
        return self * -1

    def __sub__(self, other: Any) -> "Waveform":
        return self + -as_field(other, "a term")

    def __rsub__(self, other: Any) -> "Waveform":
        return -self + other

    def __truediv__(self, other: Numeric) -> "Waveform":
        return self * (1 / _checks.per_atom(other, "a divisor"))

    __radd__, __rmul__ = __add__, __mul__


Field: TypeAlias = Any
"""A waveform, or a constant: one number or one per atom."""


class _Piecewise(Waveform):
    knots: Float[Array, " knots"]
    values: Float[Array, "values *atoms"]

    def __init__(self, knots: Numeric, values: Numeric) -> None:
        self.knots = _checks.vector(knots, "knots")
        values = _checks.as_array(values, "values")
        self.values = _checks.vector(values, "values") if values.shape[1:] == (1,) else values

    def _require(self, rows: int, meaning: str) -> None:
        if len(self.knots) < 2:
            raise ValueError(f"`knots` must hold two times or more, got {len(self.knots)}.")
        if self.values.ndim not in (1, 2) or len(self.values) != rows:
            raise ValueError(
                f"`values` must have shape ({rows},) or ({rows}, atoms), with a row {meaning}, "
                f"got shape {self.values.shape}."
            )
        if not _checks.is_traced(self):
            self.checked()

    def breaks(self) -> Array:
        return self.knots[1:-1]

    def end(self) -> Array:
        return self.knots[..., -1]

    def checked(self) -> Waveform:
        knots = _checks.require(
            _increasing(self.knots), lambda t: t[..., :1] <= 0, "knots", "times that start at 0"
        )
        return _checks.with_leaves(self, [knots, _checks.finite(self.values, "values")])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]


class PiecewiseConstant(_Piecewise):
    """Holds `values[k]` from `knots[k]` to `knots[k + 1]`.

    Args:
        knots: K + 1 increasing times, from 0 to at least the end of the run.
        values: Shape (K,), or (K, atoms).

    >>> rj.waveforms.PiecewiseConstant([0, 1, 3], [5, 7])([0.5, 2]).tolist()
    [5.0, 7.0]
    """

    def __check_init__(self) -> None:
        self._require(len(self.knots) - 1, "for each interval between knots")

    def on_piece(self, time: Array, passed: Array) -> Array:
        return self.values[passed.sum()]


class PiecewiseLinear(_Piecewise):
    """Straight lines through `values[k]` at `knots[k]`.

    Args:
        knots: K increasing times, from 0 to at least the end of the run.
        values: Shape (K,), or (K, atoms).

    >>> rj.waveforms.PiecewiseLinear([0, 1, 3], [0, 4, 0])([0.5, 2]).tolist()
    [2.0, 2.0]
    """

    def __check_init__(self) -> None:
        self._require(len(self.knots), "for each knot")

    def on_piece(self, time: Array, passed: Array) -> Array:
        piece = passed.sum()
        share = (time - self.knots[piece]) / (self.knots[piece + 1] - self.knots[piece])
        return self.values[piece] + share * (self.values[piece + 1] - self.values[piece])


class Function(Waveform):
    """A function of your own, written with `jax.numpy`.

    Args:
        function: `function(time, *parameters)` gives one value, or one per atom.
        parameters: Numbers or arrays. They can be trained, and new values do not recompile.
        knots: The times, if any, at which the function or one of its derivatives jumps. The
            solver raises an error if it finds such a jump elsewhere.

    >>> wave = rj.waveforms.Function(lambda t, height: height * jax.numpy.cos(t), 2.0)
    >>> print(wave(0.0))
    2.0
    """

    function: Callable[..., Any]
    parameters: tuple[Array, ...]
    knots: Float[Array, " knots"]

    def __init__(
        self, function: Callable[..., Any], *parameters: Numeric, knots: Numeric = ()
    ) -> None:
        if not callable(function):
            raise ValueError(f"`function` must be a function of time, got {function!r:.80}.")
        self.parameters = tuple(_checks.as_array(value, "parameters") for value in parameters)
        self.knots = _checks.as_array(knots, "knots")
        if self.knots.ndim != 1:
            raise ValueError(f"`knots` must be a list of times, got shape {self.knots.shape}.")
        try:
            explicit = eqx.filter_closure_convert(function, jnp.zeros(()), *self.parameters)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise ValueError(
                "`function` must be traceable by JAX: use jax.numpy instead of numpy or math, "
                "and jax.numpy.where instead of `if`."
            ) from error
        # Traced values that the function captures have to travel as leaves.
        function = _checks.as_pytree(explicit if _checks.is_traced(explicit) else function)
        only_arrays = all(map(eqx.is_array, jax.tree.leaves(function)))
        self.function = function if only_arrays else ArraysOf(function)

    def __check_init__(self) -> None:
        if len(self.shape) > 1:
            raise ValueError(
                f"`function` must return one value or one per atom, got shape {self.shape}."
            )
        if not _checks.is_traced(self):
            self.checked()

    def on_piece(self, time: Array, passed: Array) -> Array:
        # Stay just inside the piece, whichever side the function gives its knots to.
        edges = jnp.concatenate([jnp.array([-1e300]), self.knots, jnp.array([1e300])])
        lower, upper = edges[passed.sum()], edges[passed.sum() + 1]
        inside = jnp.clip(time, lower + 1e-14 * abs(lower), upper - 1e-14 * abs(upper))
        time += lax.stop_gradient(inside - time)
        return _checks.as_array(self.function(time, *self.parameters), "function(time)")

    def breaks(self) -> Array:
        return self.knots

    def end(self) -> Array:
        return jnp.array(np.inf)

    def checked(self) -> Waveform:
        parameters = [_checks.finite(value, "parameters") for value in self.parameters]
        return _checks.with_leaves(self, [self.function, parameters, _increasing(self.knots)])

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: self.on_piece(jnp.zeros(()), self.knots < 0)).shape

    @property
    def is_polynomial(self) -> bool:
        return False


class ArraysOf(eqx.Module):
    """A callable pytree, such as a neural network, whose other leaves are made static."""

    arrays: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.arrays, rest = eqx.partition(function, eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        self.rest = structure, tuple(leaves)

    @property
    def func(self) -> Any:
        return eqx.combine(self.arrays, jax.tree.unflatten(*self.rest))

    def __call__(self, *arguments: Array) -> Any:
        return self.func(*arguments)


class Combination(Waveform):
    """The sum or product of a waveform and another field."""

    operation: str = eqx.field(static=True)
    first: Waveform
    second: Field

    def __init__(self, operation: str, first: Waveform, second: Field) -> None:
        if operation not in ("add", "mul"):
            raise ValueError(f"`operation` must be 'add' or 'mul', got {operation!r}.")
        self.operation, self.first, self.second = operation, first, as_field(second, "a term")
        if len({first.shape, self.second.shape} - {()}) > 1:
            raise ValueError(
                "The terms of a waveform must be for the same number of atoms, "
                f"got shapes {first.shape} and {self.second.shape}."
            )

    def on_piece(self, time: Array, passed: Array) -> Array:
        return getattr(operator, self.operation)(*on_piece(self._terms, time, passed))

    def breaks(self) -> Array:
        return breaks(self._terms)

    def end(self) -> Array:
        second = self.second.end() if isinstance(self.second, Waveform) else np.inf
        return jnp.minimum(self.first.end(), second)

    def checked(self) -> Waveform:
        return _checks.with_leaves(self, [checked(term, "a term") for term in self._terms])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape or self.second.shape

    @property
    def is_polynomial(self) -> bool:
        return all(wave.is_polynomial for wave in among(self._terms))

    @property
    def _terms(self) -> list[Field]:
        return [self.first, self.second]


def as_field(value: Any, name: str) -> Field:
    if isinstance(value, Waveform):
        return value
    return Function(value) if callable(value) else _checks.per_atom(value, name)


def checked(field: Field, name: str) -> Field:
    return field.checked() if isinstance(field, Waveform) else _checks.finite(field, name)


def among(fields: list[Field]) -> list[Waveform]:
    return [field for field in fields if isinstance(field, Waveform)]


def breaks(fields: list[Field]) -> Float[Array, " breaks"]:
    """The breaks of all the fields, one field after another."""
    return jnp.concatenate([jnp.zeros(0), *(wave.breaks() for wave in among(fields))])


def on_piece(fields: list[Field], time: Array, passed: Bool[Array, " breaks"]) -> list[Array]:
    """The value of each field; `passed` is in the order of `breaks`."""
    values = []
    for field in fields:
        own, passed = jnp.split(passed, [len(breaks([field]))])
        values.append(field.on_piece(time, own) if isinstance(field, Waveform) else field)
    return values


def _increasing(knots: Array) -> Array:
    return _checks.require(
        _checks.finite(knots, "knots"),
        lambda t: t[..., 1:] > t[..., :-1],
        "knots",
        "in strictly increasing order",
    )
