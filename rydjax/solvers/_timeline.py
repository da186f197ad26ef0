"""Cut a run into intervals in which every field is smooth: at output times, and at breaks.

The intervals are numbered in order of time, and an output comes before a break at the same time.
So the interval of output j that follows p breaks has the number j + p.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rydjax._linearise import refuse_gradients
from rydjax.physics import waveforms
from rydjax.physics.rydberg import RydbergArray


class Intervals(NamedTuple):
    starts: Float[Array, " intervals"]
    lengths: Float[Array, " intervals"]
    """Zero for intervals before time 0 or after the last output."""
    outputs: Int[Array, " intervals"]
    """The output that each interval leads up to."""
    pieces: Int[Array, " intervals"]
    """How many breaks lie before each."""


class Stretch(NamedTuple):
    """The way from one time to a later one. Entry p is the part that follows p breaks."""

    starts: Float[Array, " pieces"]
    lengths: Float[Array, " pieces"]
    visited: Bool[Array, " pieces"]
    """Whether the part needs steps."""


def intervals(system: RydbergArray, times: Float[Array, " times"]) -> Intervals:
    ends = jnp.concatenate([times, system.breaks()])
    order = jnp.argsort(ends) if len(ends) > len(times) else jnp.arange(len(times))
    edges = jnp.append(0.0, ends[order].clip(0, times[-1]))
    is_output = (order < len(times)).astype(int)
    outputs = jnp.cumsum(is_output) - is_output
    pieces = jnp.arange(len(ends)) - outputs
    return Intervals(edges[:-1], jnp.diff(edges), outputs.clip(max=len(times) - 1), pieces)


def stretch(system: RydbergArray, start: Array, end: Array) -> Stretch:
    breaks = jnp.sort(system.breaks())
    piece, first, last = np.arange(len(breaks) + 1), (breaks < start).sum(), (breaks < end).sum()
    starts = jnp.where(piece == first, start, jnp.append(start, breaks))
    lengths = jnp.where(piece == last, end, jnp.append(breaks, end)) - starts
    # Fields often share their knots. The empty parts between those change only derivatives.
    needed = (lengths > 0) | (piece == last) | (_is_varied(lengths) > 0)
    return Stretch(starts, lengths, (first <= piece) & (piece <= last) & needed)


def stops(system: RydbergArray, end: Array) -> Array | None:
    """Where an adaptive integrator must end a step, so that it cannot pass over a pulse."""
    smooth = not all(wave.is_polynomial for wave in waveforms.among(system.fields))
    breaks = refuse_gradients(
        system.breaks(), "Only SplitStep has gradients with respect to knots."
    )
    times = jnp.append(breaks, end * np.linspace(0, 1, 256 * smooth)[1:-1])
    return lax.stop_gradient(jnp.sort(times)) if len(times) else None


def ranks(system: RydbergArray) -> Int[Array, " breaks"]:
    """Each break's place in time: piece p has passed the breaks whose rank is below p."""
    return jnp.argsort(jnp.argsort(system.breaks()))


@jax.custom_jvp
def _is_varied(values: Array) -> Array:
    """One while the values are being differentiated, and otherwise zero."""
    return jnp.zeros(())


@_is_varied.defjvp
def _while_varied(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return jnp.ones(()), jnp.zeros(())
