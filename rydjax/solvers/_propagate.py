"""Evolve through all output times with given step counts.

A weakly open system that starts pure stays close to the closed system's ket, and makes nearly the
same step error. That ket costs almost nothing beside a density matrix, so it serves as a guide:
it is evolved with the same steps and with finer ones, and the difference corrects the state.
A start of low rank is guided by a few kets.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from rydjax._chunks import vectorise
from rydjax.physics.rydberg import RydbergArray
from rydjax.solvers import _compositions, _generators, _timeline
from rydjax.solvers._interface import Reader, Span, Start
from rydjax.solvers._layouts import DensityLayout, KetLayout, RealLayout
from rydjax.solvers._schedules import schedule
from rydjax.solvers._stepping import advance

_GUIDE_REFINEMENT = np.array([1, 3])
_MOST_GUIDED_TIMES = 16  # each output ends a step, so with more a guide would save few
_NEARBY_ATOMS = 5  # errors are local, so jumps on further atoms hardly change them; a fitted value


class Steps(NamedTuple):
    """How to cover the intervals between output times and breaks."""

    counts: Int[Array, " intervals"]
    thorough: Bool[Array, ""]
    """Whether the remainder is strong enough to need a thorough composition."""
    brief: Bool[Array, ""] | None = None
    """Whether the steps are short enough for the brief one. None rules that out."""


def propagate(
    layout: RealLayout,
    system: RydbergArray,
    times: Float[Array, " times"],
    start: Start,
    steps: Steps,
    read: Reader,
) -> tuple[Array, PyTree]:
    """Return the last state and `read` at every time."""
    guided = start.guide is not None
    composition = _compositions.choose(layout.has_remainder, guided, steps.thorough, steps.brief)

    def cover(state: Start, output: tuple[Array, ...]) -> tuple[Start, PyTree]:
        index, begin, end = output
        stretch, guide = _timeline.stretch(system, begin, end), state.guide
        counts = lax.dynamic_slice_in_dim(steps.counts, index, len(stretch.starts))
        packed = advance(schedule(layout, system, composition, stretch, counts), state.packed)
        if guide is not None:
            assert isinstance(layout, DensityLayout)
            same, finer = _advance_guide(layout, system, guide.kets, stretch, counts)
            signs = guide_weight(system, end, steps.thorough) * jnp.diag(jnp.array([-1.0, 1.0]))
            packed += layout.mixture(
                Span(jnp.concatenate([same, finer]), jnp.kron(signs, guide.mixing))
            )
            guide = guide._replace(kets=finer)
        return Start(packed, guide), read(packed, index)

    outputs = jnp.arange(len(times)), jnp.append(0.0, times[:-1]), times
    last, readings = lax.scan(cover, start, outputs)
    return last.packed, readings


def guided_if_useful(start: Start, times: Array) -> Start:
    return start if len(times) <= _MOST_GUIDED_TIMES else Start(start.packed)


def guide_weight(system: RydbergArray, time: Array, thorough: Array) -> Float[Array, ""]:
    """Roughly the probability of no jump nearby; zero for steps unlike the guide's.

    Any weight would give the exact result in the limit of small steps. This one cancels the most.
    """
    rate = _generators.fastest_decay(system) / 2 * min(_NEARBY_ATOMS / system.n_atoms, 1)
    return lax.stop_gradient(jnp.where(thorough, 0.0, jnp.exp(-rate * time)))


def _advance_guide(
    layout: RealLayout, system: RydbergArray, kets: Array, stretch: _timeline.Stretch, counts: Array
) -> Array:
    """The closed system's kets after the same steps as the state's, and after finer ones."""
    pure = KetLayout(layout.atoms, False, np.dtype(float), has_remainder=False)
    closed, composition = system.replace(jumps=()), _compositions.for_guide(layout.has_remainder)

    def advance_all(refinement: Array) -> Array:
        steps = schedule(pure, closed, composition, stretch, refinement * counts)
        return vectorise(lambda ket: pure.unpack(advance(steps, pure.pack(ket))), kets)

    return lax.map(advance_all, _GUIDE_REFINEMENT)
