"""Kets of closed arrays under constant fields, by a Chebyshev series in the Hamiltonian.

With Ht = centre + zh and the spectrum of h within ±1, exp(−izh) = Σ (2 − δₖ₀) (−i)ᵏ Jₖ(z) Tₖ(h).
The error is known beforehand, so nothing is run twice. In the frame where the drive is along X, h
is real, and the real and imaginary parts of all samples become the columns of one matrix. Flipping
an atom then only permutes its rows, which for a batch is several times as fast as a split stage.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from rydjax._linearise import call_with_adjoint
from rydjax.physics._tensors import take
from rydjax.physics.rydberg import RydbergArray, sum_over_excited
from rydjax.solvers import _control
from rydjax.solvers._columns import side_by_side
from rydjax.solvers._interface import Reader
from rydjax.solvers._layouts import RealLayout

_FOLD = 2**4  # basis states that join the columns of a lone ket
_TERMS_PER_STEP = 12  # what counts as a step toward `max_steps`, and in rounding errors


class _Series(NamedTuple):
    """Every leaf has a last axis of columns."""

    kets: Float[Array, "basis columns"]
    """Real and imaginary parts in turn."""
    diagonal: Float[Array, "basis columns"]
    flips: Float[Array, "1_or_atoms columns"]
    """With `diagonal`, the entries of 2h."""
    argument: Float[Array, " columns"]
    pairs: Int[Array, " columns"]
    """Half the highest order."""


class _Folded(_Series):
    """The last atoms' states are columns too, since short rows do not vectorise."""


def applies(layout: RealLayout, system: RydbergArray) -> bool:
    return not layout.mixed and system.is_constant


def propagate(
    layout: RealLayout,
    system: RydbergArray,
    times: Float[Array, " times"],
    packed: Array,
    read: Reader,
    limits: _control.Limits,
) -> tuple[Array, PyTree, Int[Array, ""]]:
    """Return the last state, `read` at every time, and a status."""
    energies, durations = system.energies(), jnp.diff(times, prepend=0.0)
    rabi = jnp.broadcast_to(system.rabi, layout.atoms)
    lowest, highest = _spectral_bounds(*lax.stop_gradient((energies, rabi)))
    centre, radius = (highest + lowest) / 2, (highest - lowest) / 2
    arguments = lax.stop_gradient(radius * durations).clip(0.1)
    # Further digits are cheap, and derivatives need them at the edges of the spectrum.
    orders = highest_order(arguments, limits.tolerance / (100 * len(times)))
    culprit = _control.fastest_process(*lax.stop_gradient((system, times)))
    status = _control.status_of(orders.sum() / _TERMS_PER_STEP, culprit, layout.dtype, limits)
    pairs = jnp.where(status == 0, jnp.ceil(orders / 2), 1).astype(int)
    frame = sum_over_excited(jnp.broadcast_to(system.phase, (1, layout.atoms)))[0]
    entering, leaving = layout.table(-frame), layout.table(frame)

    def cover(packed: Array, interval: tuple[Array, ...]) -> tuple[Array, PyTree]:
        index, duration, argument, pairs, phase = interval
        scale = duration / argument
        entries = 2 * scale * (energies - centre), scale * system.rabi.ravel()
        shared = *(x.astype(layout.dtype) for x in entries), argument, pairs
        columns = (jnp.broadcast_to(x[..., None], (*x.shape, 2)) for x in shared)
        series = _Series(layout.rotate(packed, entering).reshape(2, -1).T, *columns)
        packed = call_with_adjoint(_sum, _pull_back, series).T.ravel()
        packed = layout.rotate(layout.rotate(packed, phase), leaving)
        # A truncated series is not quite unitary, which would add up over a multi-step run.
        packed /= lax.stop_gradient(layout.norm(packed)).astype(layout.dtype)
        return packed, read(packed, index)

    phases = layout.table(-centre * durations[:, None])
    intervals = jnp.arange(len(times)), durations, arguments, pairs, phases
    return *lax.scan(cover, packed, intervals), status


def _spectral_bounds(energies: Array, rabi: Array) -> tuple[Array, Array]:
    """The extremes of the diagonal plus those of the drive, trying some detunings in the drive."""
    moved = abs(rabi).max() * np.array([[-1], [-0.5], [0], [0.5], [1]])
    rest = energies[None] - moved * np.bitwise_count(np.arange(len(energies)))[None].astype(float)
    middle, half = len(rabi) * moved[:, 0] / 2, jnp.hypot(moved, rabi[None]).sum(axis=1) / 2
    return (rest.min(axis=1) + middle - half).max(), (rest.max(axis=1) + middle + half).min()


def highest_order(argument: Array, error: float) -> Array:
    """Beyond order z, the Bessel functions fall like Airy's."""
    digits = -np.log(error)
    return argument + (1.06 * digits) ** (2 / 3) * argument ** (1 / 3) + 0.1 * digits


def _fold(series: _Series) -> _Series:
    (size, columns), (kets, diagonal, *by_column) = series.kets.shape, series
    if len(series.flips) > 1 or columns > 4 or size < _FOLD**2:
        return series
    rows = (x.reshape(size // _FOLD, -1) for x in (kets, diagonal))
    return _Folded._make([*rows, *(jnp.tile(x, _FOLD) for x in by_column)])


def _flipped(series: _Series, kets: Array) -> list[Array]:
    """Xᵢ applied to the columns, for each atom, or summed if the atoms share their drive."""
    if not isinstance(series, _Folded):
        terms = _row_flips(kets, len(kets))
        return terms if len(series.flips) > 1 else [reduce(jnp.add, terms)]
    # One product flips the folded atoms. Another flips the first ones, whose rows are far apart.
    one_flip = np.bitwise_count(np.arange(_FOLD)[:, None] ^ np.arange(_FOLD)[None]) == 1
    first, last = (np.kron(one_flip, np.eye(n)) for n in (1, kets.shape[1] // _FOLD))
    times = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    ends = times(first.astype(kets.dtype), kets.reshape(_FOLD, -1)).reshape(kets.shape)
    ends += times(kets, last.astype(kets.dtype))
    return [reduce(jnp.add, _row_flips(kets, len(kets) // _FOLD), ends)]


def _row_flips(matrix: Array, below: int) -> list[Array]:
    """The matrix with each bit of its row index flipped that is below a limit, highest first."""
    rows = lax.iota(np.uint32, len(matrix))
    return [take(matrix, rows ^ (1 << bit)) for bit in reversed(range(below.bit_length() - 1))]


def _next(series: _Series, current: Array, previous: Array) -> Array:
    """Chebyshev's recurrence, in either direction."""
    terms = map(jnp.multiply, series.flips[:, None], _flipped(series, current))
    return reduce(jnp.add, terms, series.diagonal * current - previous)


def _times_i(kets: Array) -> Array:
    parts = kets.reshape(len(kets), -1, 2)
    return (parts[..., ::-1] * np.array([[[-1, 1]]], kets.dtype)).reshape(kets.shape)


def _clenshaw(
    series: _Series, even: Array, odd: Array, visit: Callable[..., PyTree], visited: PyTree
) -> tuple[Array, Array, PyTree]:
    """Σ (2 − δₖ₀) (−1)^⌊k/2⌋ Jₖ Tₖ(h) times the even or odd kets, up to a divisor, also returned.

    The sum runs from high orders to low, which is the direction in which Miller's recurrence gives
    the Bessel functions. `visit(visited, bₖ, bₖ₊₁)` sees its partial sums for k = ..., 3, 1.
    """

    def weighted(bessel: Array, pair: Array, kets: Array) -> Array:
        return jnp.where(pair % 2, -bessel, bessel).astype(kets.dtype)[None] * kets

    def descend(done: Array, carry: tuple) -> tuple:
        (lower, upper), (bessel, above), divisor, visited = carry
        pair = series.pairs.max() - done
        bessel = jnp.where(pair == series.pairs, 1e-9, bessel)  # each column's own start
        upper = weighted(bessel, pair, even) + _next(series, lower, upper)
        below = 4.0 * pair / series.argument * bessel - above
        lower = weighted(below, pair - 1, odd) + _next(series, upper, lower)
        following = (4.0 * pair - 2) / series.argument * below - bessel
        return (lower, upper), (following, below), divisor + bessel, visit(visited, lower, upper)

    blank, zero = jnp.zeros_like(even), jnp.zeros_like(series.argument)
    start = (blank, blank), (zero, zero), zero, visited
    (first, second), (bessel, _), divisor, visited = lax.fori_loop(
        0, series.pairs.max(), descend, start
    )
    total = (bessel.astype(even.dtype)[None] * even + _next(series, first, 2 * second)) / 2
    return total, (divisor + bessel / 2).astype(even.dtype)[None], visited


@side_by_side
def _sum(series: _Series) -> Array:
    shape, series = series.kets.shape, _fold(series)
    total, divisor, _ = _clenshaw(series, series.kets, -_times_i(series.kets), lambda *_: (), ())
    return (total / divisor).reshape(shape)


def _pull_back(varied: _Series, fixed: _Series, output: Array, cotangent: Array) -> _Series:
    pulled = _cotangents(eqx.combine(varied, fixed), cotangent)
    return _Series._make(None if x is None else y for x, y in zip(varied, pulled, strict=True))


@side_by_side
def _cotangents(given: _Series, cotangent: Array) -> _Series:
    """The change of the sum is Σ (1 − δₖ₀/2) bₖ₊₁ · d(2h) · Tₖ ψ, with b summed on the cotangent.

    No Tₖ ψ is stored: they are made again on the way down.
    """
    series = _fold(given)
    cotangent = cotangent.reshape(series.kets.shape)

    def ascend(_: Array, kets: tuple[Array, Array]) -> tuple[Array, Array]:
        even = _next(series, kets[1], kets[0])
        return even, _next(series, even, kets[1])

    def visit(visited: tuple, lower: Array, upper: Array) -> tuple:
        (even, odd), left, overlaps = visited
        odd = _next(series, even, odd)
        even = _next(series, odd, even)
        lower *= jnp.where(left == 1, 0.5, 1.0).astype(lower.dtype)

        overlaps = [
            total + upper * from_odd + lower * from_even
            for total, from_odd, from_even in zip(
                overlaps,
                [odd, *_flipped(series, odd)],
                [even, *_flipped(series, even)],
                strict=True,
            )
        ]
        return (even, odd), left - 1, overlaps

    kets, pairs, parts = series.kets, series.pairs.max(), len(series.flips)
    highest = lax.fori_loop(0, pairs, ascend, (kets, _next(series, kets, 0 * kets) / 2))
    start = highest, pairs, [jnp.zeros_like(kets)] * (1 + parts)
    total, divisor, visited = _clenshaw(series, cotangent, _times_i(cotangent), visit, start)
    total, diagonal, *flips = (
        (x / divisor).reshape(given.kets.shape) for x in (total, *visited[2])
    )
    flips = jnp.stack([overlap.sum(axis=0) for overlap in flips])
    return given._replace(kets=total, diagonal=diagonal, flips=flips)
