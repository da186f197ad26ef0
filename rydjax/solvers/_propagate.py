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
from rydjax.solvers import _compositions
from rydjax.solvers._interface import Reader, Span, Start
from rydjax.solvers._layouts import DensityLayout, KetLayout, RealLayout
from rydjax.solvers._stepping import stepper

_GUIDE_REFINEMENT = np.array([1, 3])


class Steps(NamedTuple):
    """How to cover the intervals between output times."""

    counts: Int[Array, " times"]
    thorough: Bool[Array, ""]
    """Whether the remainder is strong enough to need a thorough composition."""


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
    advance = stepper(
        layout, system, _compositions.choose(layout.has_remainder, guided, steps.thorough)
    )

    def cover(state: Start, interval: tuple[Array, ...]) -> tuple[Start, PyTree]:
        index, end, duration, count = interval
        packed, guide = advance(state.packed, duration, count), state.guide
        if guide is not None:
            assert isinstance(layout, DensityLayout)
            same, finer = _advance_guide(layout, system, guide.kets, duration, count)
            signs = guide_weight(system, end, steps.thorough) * jnp.diag(jnp.array([-1.0, 1.0]))
            packed += layout.mixture(
                Span(jnp.concatenate([same, finer]), jnp.kron(signs, guide.mixing))
            )
            guide = guide._replace(kets=finer)
        return Start(packed, guide), read(packed, index)

    intervals = jnp.arange(len(times)), times, jnp.diff(times, prepend=0.0), steps.counts
    last, readings = lax.scan(cover, start, intervals)
    return last.packed, readings


def guide_weight(system: RydbergArray, time: Array, thorough: Array) -> Float[Array, ""]:
    """Roughly the probability that no jump has happened; zero for steps unlike the guide's.

    Any weight would give the exact result in the limit of small steps. This one cancels the most.
    """
    rate = jnp.zeros(())
    for jump in system.jumps:
        disturbance = jnp.sum(abs(jump.operator) ** 2) - abs(jnp.trace(jump.operator)) ** 2 / 2
        rate += jnp.broadcast_to(jump.rate, system.n_atoms).sum() * disturbance / 2
    return lax.stop_gradient(jnp.where(thorough, 0.0, jnp.exp(-rate * time)))


def _advance_guide(
    layout: RealLayout, system: RydbergArray, kets: Array, duration: Array, count: Array
) -> Array:
    """The closed system's kets after the same steps as the state's, and after finer ones."""
    pure = KetLayout(layout.atoms, False, np.dtype(float), has_remainder=False)
    advance = stepper(pure, system.replace(jumps=()), _compositions.for_guide(layout.has_remainder))

    def advance_all(count: Array) -> Array:
        return vectorise(lambda ket: pure.unpack(advance(pure.pack(ket), duration, count)), kets)

    return lax.map(advance_all, count * _GUIDE_REFINEMENT)
