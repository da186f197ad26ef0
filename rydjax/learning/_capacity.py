"""Information processing capacity, after Dambre et al., *Information processing capacity of
dynamical systems*."""

import warnings
from collections.abc import Mapping
from math import comb
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._memory import require_memory
from rydjax._progress import with_clock
from rydjax.learning import _legendre, _significance
from rydjax.learning._shares import orthonormal, screened_shares, shares_of

_PAPER_LIMITS = {1: 200, 2: 180, 3: 100, 4: 50, 5: 20, 6: 15}
_RANK_CUTS = {"calibrated": 1e-10, "paper": 2.1e-7}  # of the largest singular value
_SHUFFLES, _SHUFFLE_MARGIN = 200, 1.395
_BEYOND_DOUBT = 4  # times the typical threshold; such targets skip their own test


class Capacity(eqx.Module):
    """How many orthogonal functions of past inputs the features reproduce."""

    total: Float[Array, ""]
    by_degree: dict[int, Float[Array, ""]]
    by_delay: Float[Array, " delays"]
    """Entry k sums the targets whose longest delay is k."""
    rank: Int[Array, ""]
    """Of the features: the most that the total can be."""
    cut_by_delay: Bool[Array, ""]
    """Capacity reaches the longest delays that were tried, so more probably lies beyond."""
    cut_by_degree: Bool[Array, ""]


def ipc(
    features: Numeric,
    inputs: Numeric,
    washout: int = 200,
    *,
    limits: Mapping[int, int] | None = None,
    false_positive_rate: float = 0.01,
    protocol: Literal["calibrated", "paper"] = "calibrated",
) -> Capacity:
    """The information processing capacity, by degree and by delay.

    Args:
        features: Shape (steps, features). Row t has seen the inputs up to t.
        inputs: Independent and uniform on [−1, 1], as the Legendre targets need.
        washout: Leading steps to leave out. They also supply the past, so they bound the delays.
        limits: The longest delay for each degree. The default is {1: 200, 2: 180, 3: 100, 4: 50,
            5: 20, 6: 15}, or the washout where that is shorter.
        false_positive_rate: The chance of crediting any unrelated target at all.
        protocol: "paper" follows the code of *Practical Quantum Reservoir Computing in Rydberg Atom
            Arrays*: no delay 0, a threshold from shuffles, and no correction of the in-sample
            bias, so its total can exceed the rank.

    A warning says when the limits cut off real capacity; under `jit`, the result's flags do.

    >>> u = jax.random.uniform(jax.random.key(0), (500,), minval=-1)
    >>> print(f"{rj.ipc(rj.windows(u, 5), u, washout=20, limits={1: 20, 2: 10}).total:.2f}")
    5.00
    """
    features, inputs = _checks.table(features, "features"), _checks.vector(inputs, "inputs")
    features, washout = features.reshape(len(features), -1), _checks.count(washout, "washout", 0)
    if len(features) != len(inputs):
        raise ValueError(
            f"`features` must have one row for each of the {len(inputs)} inputs, "
            f"got shape {features.shape}."
        )
    if len(inputs) - washout < features.shape[1] + 10:
        raise ValueError(
            f"`features` must have at least 10 more steps after the `washout` than its "
            f"{features.shape[1]} columns, or they fit any target; got {len(inputs) - washout}."
        )
    if protocol not in _RANK_CUTS:
        raise ValueError(f"`protocol` must be 'calibrated' or 'paper', got {protocol!r}.")
    rate = _checks.scalar(false_positive_rate, "false_positive_rate")
    rate = _checks.require(rate, lambda p: (p > 0) & (p < 1), "false_positive_rate", "in (0, 1)")

    first = int(protocol == "paper")
    pairs = _as_limits(limits, washout, first)
    targets = [_legendre.targets_of(d, first, last, pairs[-1][0] + 1) for d, last in pairs]
    arguments = features, _checked_inputs(inputs), targets, rate, washout, pairs, protocol
    capacity = with_clock("capacity", _capacity, *arguments)
    if not _checks.is_traced(capacity):
        for cut, remedy in [
            (capacity.cut_by_delay, "the longest delays tried. Raise `limits` and `washout`"),
            (capacity.cut_by_degree, "the highest degrees tried. Add degrees to `limits`"),
        ]:
            if cut:
                warnings.warn(f"Capacity reaches {remedy} to find the rest.", stacklevel=2)
    return capacity


def memory_capacity(
    features: Numeric, inputs: Numeric, washout: int = 200, **options: Any
) -> Capacity:
    """The linear part of `ipc`, over delays up to the washout. `by_delay` is the memory curve."""
    return ipc(features, inputs, washout, limits={1: washout}, **options)


def _as_limits(
    limits: Mapping[int, int] | None, washout: int, first: int
) -> tuple[tuple[int, int], ...]:
    if limits is None:
        limits = {degree: min(last, washout) for degree, last in _PAPER_LIMITS.items()}
    if not isinstance(limits, Mapping) or not limits:
        raise ValueError(
            f"`limits` must map degrees to longest delays, like {{1: 50}}, got {limits!r}."
        )
    pairs = sorted(
        (_checks.count(degree, "limits: degree"), _checks.count(last, "limits: delay", first))
        for degree, last in limits.items()
    )
    if (longest := max(last for _, last in pairs)) > washout:
        raise ValueError(
            f"`limits` must have no delay above the `washout` of {washout}, got {longest}."
        )
    entries = sum(comb(last + degree, degree) * (degree + 2) ** 2 for degree, last in pairs)
    require_memory(4 * entries, "The list of targets", "Try shorter `limits` at the high degrees.")
    return tuple(pairs)


def _checked_inputs(inputs: Array) -> Array:
    """Refuse inputs on which the targets are not orthogonal. Good ones fail once in a million."""
    inputs = _checks.require(inputs, lambda u: abs(u) <= 1, "inputs", "between -1 and 1")
    uneven, correlated = _departures(lax.stop_gradient(inputs))
    for failed, problem in [
        (uneven > 2.8, "uniform on [-1, 1], but their distribution is not; rescale or redraw them"),
        (correlated > 5.5, "independent of one another, but they are correlated in time"),
    ]:
        inputs = _checks.unless(failed, inputs, f"`inputs` must be {problem}.")
    return inputs


@jax.jit
def _departures(inputs: Array) -> tuple[Array, Array]:
    """Kolmogorov's statistic, and the largest of ten autocorrelations in standard errors."""
    steps = len(inputs)
    gaps = (jnp.sort(inputs) + 1) / 2 - (np.arange(steps) + 0.5) / steps
    lagged = jnp.stack([inputs[lag:] @ inputs[:-lag] for lag in range(1, 11)])
    return abs(gaps).max() * steps**0.5, 3 * abs(lagged).max() / steps**0.5


@eqx.filter_jit
def _capacity(
    features: Array,
    inputs: Array,
    targets: list[_legendre.Targets],
    rate: Array,
    washout: int,
    limits: tuple[tuple[int, int], ...],
    protocol: str,
) -> Capacity:
    basis, rank = orthonormal(features[washout:], _RANK_CUTS[protocol])
    delays, orders = max(last for _, last in limits) + 1, limits[-1][0] + 1

    def table_of(inputs: Array) -> Array:
        return _legendre.polynomial_table(inputs, washout, delays, orders)

    table, rows = table_of(inputs), []
    if protocol == "paper":
        examples = jnp.concatenate([_padded(t.examples, orders - 1) for t in targets])
        keys = jax.random.split(jax.random.key(0), _SHUFFLES)
        shuffled = lax.map(
            lambda k: shares_of(basis, table_of(jax.random.permutation(k, inputs)), examples)[0],
            keys,
        )
        edges = np.cumsum([len(t.examples) for t in targets])[:-1]
        for t, highest in zip(targets, jnp.split(shuffled.max(axis=0), edges), strict=True):
            threshold = _SHUFFLE_MARGIN * highest[t.family]
            shares = screened_shares(basis, table, t.factors, threshold, unbiased=False)[0]
            rows.append(jnp.where(shares > threshold, shares, 0.0))
    else:  # each degree gets an equal part of the false-positive rate
        rows = [_calibrated(basis, rank, table, t, delays, rate / len(targets)) for t in targets]

    found = jnp.stack(
        [jax.ops.segment_sum(row, t.longest, delays) for row, t in zip(rows, targets, strict=True)]
    )
    if protocol != "paper":  # the estimates' own noise could carry their sum past the bound
        found *= jnp.where(found.sum() > rank, rank / found.sum().clip(1), 1.0)
    return _summary(found, rank, limits)


def _padded(factors: Any, width: int) -> Array:
    return jnp.pad(factors, ((0, 0), (0, width - factors.shape[1])))  # row 0 is the constant 1


def _calibrated(
    basis: Array, rank: Array, table: Array, targets: _legendre.Targets, delays: int, rate: Array
) -> Array:
    """Each target's capacity without the bias, or 0 if chance could explain it."""
    factors, longest = jnp.asarray(targets.factors), jnp.asarray(targets.longest)
    # Fading memory puts capacity at short delays, so those get more of the false-positive rate.
    # The threshold there then hardly depends on how far the limits reach.
    counts = jnp.bincount(longest, length=delays)
    priority = 1 / jnp.cumsum(counts)
    chances = lax.stop_gradient(rate) * priority / jnp.sum(counts * priority)
    threshold = _significance.typical_threshold(rank, len(basis), chances)[longest]
    shares, biases = screened_shares(basis, table, factors, threshold, unbiased=True)
    basis, table, excess = lax.stop_gradient((basis, table, shares - biases))
    doubtful = (excess > threshold) & (excess < _BEYOND_DOUBT * threshold)
    queue = jnp.flatnonzero(doubtful, size=len(factors))

    def examine(place: Array, kept: Array) -> Array:
        index = queue[place]
        target = _legendre.series(table, factors[index][None])[0]
        return kept.at[index].set(
            _significance.is_significant(basis, target, excess[index], chances[longest[index]])
        )

    kept = lax.fori_loop(0, doubtful.sum(), examine, excess > threshold)
    return jnp.where(kept, (shares - biases) / (1 - biases), 0.0)


def _summary(found: Float[Array, "degrees delays"], rank: Array, limits: tuple) -> Capacity:
    degrees, lasts = np.array(limits).T
    unexplained = found.sum() < 0.99 * rank
    at_longest = np.arange(found.shape[1]) >= np.floor(0.9 * lasts)[:, None]
    # A symmetric reservoir has only odd or only even degrees, so the last two both count.
    at_highest = (degrees >= max(degrees[-1] - 1, 3)) | ((degrees == degrees[-1]) & (degrees > 1))
    return Capacity(
        total=found.sum(),
        by_degree=dict(zip(degrees.tolist(), found.sum(axis=1), strict=True)),
        by_delay=found.sum(axis=0),
        rank=rank,
        cut_by_delay=unexplained & (found[at_longest] > 0).any(),
        cut_by_degree=unexplained & (found[at_highest] > 0).any(),
    )
