"""Find the step counts that meet a tolerance, by comparing runs with different counts."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rydjax.physics.rydberg import RydbergArray, atom_pairs
from rydjax.solvers import _generators, _timeline
from rydjax.solvers._interface import Start
from rydjax.solvers._layouts import CHECKPOINTS, RealLayout
from rydjax.solvers._propagate import Steps, guide_weight, propagate
from rydjax.solvers._survey import survey

_AIM = 0.5  # of the tolerance; the rest covers the estimate's own error
_LEAST_RATIO = 1.25  # between the step counts of two runs that are compared
_TRUSTED_RATIO = 1.5  # beyond it, the error is not assumed to keep falling at fourth order
_EARLY = 3  # of the checkpoints
_BRIEF_REFINEMENT = 3.5  # makes up for 150 times the error
_ROUNDING_PER_STEP = 2.0  # the most measured, in units of the precision's epsilon

_ROUNDING, _ROUGH, _FAST_DRIVE, FAST_NOISE = 1, 2, 3, 4  # each close pair follows


class Limits(NamedTuple):
    tolerance: float
    max_steps: int


class Search(NamedTuple):
    """The outcome of `search`, at the checkpoints."""

    states: Array
    counts: Int[Array, " intervals"]
    """The counts that gave `states`."""
    gap: Float[Array, ""]
    """Their estimated error."""
    coarser: Int[Array, " intervals"]
    """The counts of the run that they were compared with."""
    status: Int[Array, ""]


def checkpoints(times: int) -> np.ndarray:
    """Which output times the error is estimated at.

    Most are evenly spread. The rest come early, since strong noise soon hides an early error.
    """
    if times <= CHECKPOINTS:
        return np.arange(times)
    even = np.linspace(0, times - 1, CHECKPOINTS - _EARLY)
    early = np.geomspace(1, even[1], _EARLY, endpoint=False)
    return np.unique(np.append(even, early).round().astype(int))


def search(
    layout: RealLayout,
    system: RydbergArray,
    times: Float[Array, " times"],
    start: Start,
    thorough: Bool[Array, ""],
    limits: Limits,
) -> Search:
    """Run with more and more steps until the last two runs show that the finer is good enough."""
    times = times[checkpoints(len(times))]
    lengths = _timeline.intervals(system, times).lengths
    aim = _AIM * limits.tolerance
    rate, culprit = _typical_rate(system, times)
    rate *= _refinement(limits.tolerance) * jnp.where(thorough, 2.3, 1.0)
    if start.guide is not None:
        rate *= 1 - 0.55 * guide_weight(system, times[-1], thorough)
    # A gradient undoes at least a step at a time, which must leave some digits.
    rate = jnp.maximum(
        rate, _generators.fastest_decay(system) / -np.log(jnp.finfo(layout.dtype).eps)
    )

    def verdict(counts: Array) -> Array:
        return status_of(jnp.sum(counts, where=lengths > 0), culprit, layout.dtype, limits)

    def whole(counts: Array) -> Array:
        return jnp.ceil(jnp.nan_to_num(counts, nan=1e15).clip(1, 1e15)).astype(int)

    def attempt(carry: tuple[Search, Array]) -> tuple[Search, Array]:
        last, counts = carry
        # Under vmap this runs for finished samples too, which must not hold up the others.
        steps = Steps(jnp.where(unfinished(carry), counts, 1), thorough)
        states = propagate(layout, system, times, start, steps, lambda state, _: state)[1]
        difference = lax.map(lambda pair: layout.distance(*pair), (states, last.states))
        difference = jnp.nan_to_num(difference, nan=1e9, posinf=1e9).max()

        first = last.counts[0] == 0
        ratio = jnp.min(counts.astype(float) / last.counts.clip(1).astype(float))
        gap = jnp.where(first, jnp.inf, difference / (ratio.clip(max=_TRUSTED_RATIO) ** 4 - 1))
        shortfall = (difference / (ratio**4 - 1) / aim) ** 0.25 * 1.05
        # After a long jump a further run is needed anyway, so stop one run short.
        growth = jnp.where(shortfall > _TRUSTED_RATIO, shortfall / _LEAST_RATIO, shortfall)
        growth = jnp.where(first, _LEAST_RATIO, growth.clip(_LEAST_RATIO, 4))
        following = whole(counts.astype(float) * growth)
        status = jnp.where(gap <= aim, 0, verdict(following))
        return Search(states, counts, gap, last.counts, status), following

    def unfinished(carry: tuple[Search, Array]) -> Array:
        return (carry[0].gap > aim) & (carry[0].status == 0)

    counts = whole(rate * lengths)
    nothing, blank = (
        jnp.zeros_like(counts),
        jnp.zeros((len(times), start.packed.size), layout.dtype),
    )
    status = verdict(whole(_LEAST_RATIO * counts.astype(float)))
    untried = Search(blank, nothing, jnp.array(np.inf), nothing, status)
    return lax.while_loop(unfinished, attempt, (untried, counts))[0]


def status_of(steps: Array, culprit: Array, dtype: np.dtype, limits: Limits) -> Int[Array, ""]:
    """Whether this many steps can be taken. `culprit` is from `fastest_process`."""
    hopeless = ~(steps <= limits.max_steps) | (culprit == _ROUGH)
    return jnp.select([hopeless, steps > _reachable(dtype, limits)], [culprit, _ROUNDING], 0)


def final_status(
    found: Search, system: RydbergArray, times: Array, counts: Array, limits: Limits
) -> Int[Array, ""]:
    """The status of a run with `counts`. Each output time ends a step, which adds its rounding."""
    steps = jnp.sum(counts, where=_timeline.intervals(system, times).lengths > 0)
    rounded = (found.status == 0) & (steps > _reachable(found.states.dtype, limits))
    return jnp.where(rounded, _ROUNDING, found.status)


def _reachable(dtype: np.dtype, limits: Limits) -> float:
    """The most steps whose rounding stays within the aim."""
    return _AIM * limits.tolerance / (_ROUNDING_PER_STEP * float(jnp.finfo(dtype).eps))


def fastest_process(system: RydbergArray, times: Array) -> Int[Array, ""]:
    """The status that blames it."""
    return _typical_rate(system, times)[1]


def fewest_counts(
    layout: RealLayout,
    system: RydbergArray,
    times: Float[Array, " times"],
    start: Start,
    thorough: Bool[Array, ""],
    limits: Limits,
    aim: Array | float,
) -> tuple[Int[Array, " intervals"], Int[Array, ""]]:
    """Search for counts for all the output times whose error is `aim`. Returns a status too."""
    found = search(layout, system, times, start, thorough, limits)
    counts = _rounded_up(_demand(found, system, times, aim))
    return counts, final_status(found, system, times, counts, limits)


def fewest_steps(
    found: Search, system: RydbergArray, times: Array, limits: Limits, thorough: Array, guided: bool
) -> Steps:
    """Steps for a run that nothing checks: brief ones, where output times force many anyway."""
    demand = _demand(found, system, times, _AIM / 2 * limits.tolerance)
    usual, finer = _rounded_up(demand), _rounded_up(_BRIEF_REFINEMENT * demand)
    if guided:
        return Steps(usual, thorough)
    most = jnp.minimum(1.5 * usual.sum(), _reachable(found.states.dtype, limits))
    brief = ~thorough & (finer.sum() < most)
    return Steps(jnp.where(brief, finer, usual), thorough, brief)


def _rounded_up(demand: Array) -> Array:
    return jnp.ceil(demand - 1e-9).clip(1).astype(int)


def _demand(found: Search, system: RydbergArray, times: Array, aim: Array | float) -> Array:
    """Each interval's share of the steps, interpolated between the two runs."""
    scale = jnp.minimum((found.gap / aim) ** 0.25, 1.0)
    counts = jnp.maximum(jnp.ceil(scale * found.counts.astype(float)), found.coarser.astype(float))
    chosen = checkpoints(len(times))
    every, searched = (_timeline.intervals(system, x) for x in (times, times[chosen]))
    covering = jnp.searchsorted(chosen, every.outputs, method="compare_all") + every.pieces
    lengths = searched.lengths[covering]
    shares = every.lengths / jnp.where(lengths > 0, lengths, 1.0)
    return jnp.where(found.status == 0, counts[covering] * shares, 0.0)


def needs_thorough(
    layout: RealLayout, system: RydbergArray, times: Array, tolerance: float
) -> Bool[Array, ""]:
    """Whether the light composition's second-order terms would take much of the tolerance."""
    if not layout.has_remainder:
        return jnp.array(False)
    strength = _generators.remainder_strength(system, layout.mixed)
    rate = _typical_rate(system, times[-1:])[0].min()
    return strength**2 * times[-1] > 20 * tolerance * _refinement(tolerance) ** 2 * rate


def _refinement(tolerance: float) -> float:
    """How many more steps than at 1e-5. Far fewer would leave the regime of fourth order."""
    return max((1e-5 / tolerance) ** 0.25, 0.7)


def _typical_rate(
    system: RydbergArray, times: Array
) -> tuple[Float[Array, " intervals"], Int[Array, ""]]:
    """Steps per unit time for a first run at 1e-5, and the status that blames the fastest process.

    The weights are fitted so that the second run usually suffices. They also keep the first run
    from stepping over any frequency, which could make two wrong runs agree.
    """
    couplings, (drive, detunings, change, resolved) = system.interactions(), survey(system, times)
    beside_neighbour = abs(detunings[..., None] + couplings[None, None]).max(axis=(1, 2, 3))
    noise = jnp.max(abs(_generators.dissipator(system.at(0.0))))
    frequency = beside_neighbour + jnp.max(abs(couplings).sum(axis=1)) / 8

    rate = 0.4 * (frequency + change) + 0.55 * drive + 0.4 * noise

    fields = abs(detunings).max() + drive.max() + change.max()
    pairs = jnp.append(abs(couplings[np.triu_indices(system.n_atoms, 1)]), 0.0)
    speeds = jnp.concatenate([jnp.stack([fields, noise]), pairs])
    return rate, jnp.where(resolved, _FAST_DRIVE + jnp.argmax(speeds), _ROUGH)


def failures(atoms: int, dtype: np.dtype, limits: Limits) -> list[str]:
    """The message for each failing status, in order."""
    remedy = "Use precision='double' or" if dtype == np.float32 else "Use"
    too_many = (
        f"Reaching a tolerance of {limits.tolerance:g} takes over {limits.max_steps} steps, because"
    )
    other = "shorten the evolution, or raise SplitStep's `max_steps` or `tolerance`."
    return [
        f"Rounding in {dtype} would exceed the tolerance of {limits.tolerance:g} over the steps "
        f"that this evolution takes, at least one for each output time. "
        f"{remedy} a larger `tolerance`.",
        "A waveform's function must be finite and smooth between its `knots`, with at most about "
        "200 oscillations there. Give Function `knots` at its jumps and kinks, and around "
        "narrow pulses.",
        f"{too_many} the drive or the detuning is fast for this duration. Check the units, {other}",
        f"{too_many} the noise is fast for this duration. Check the jumps' rates, {other}",
        *(
            f"{too_many} atoms {i} and {j} are so close that their interaction is the fastest "
            f"process. Move them apart, {other}"
            for i, j in atom_pairs(atoms)
        ),
    ]
