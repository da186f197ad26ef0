"""How fast a system can move, found without evolving it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rydjax.physics import waveforms
from rydjax.physics.rydberg import RydbergArray
from rydjax.solvers import _timeline

_POLYNOMIAL_SAMPLES, _FUNCTION_SAMPLES = 3, 2048  # per interval


class Survey(NamedTuple):
    """The extremes of the fields in each interval, or in all alike if there is only one row."""

    drive: Float[Array, " intervals"]
    detunings: Float[Array, "intervals extremes atoms"]
    change: Float[Array, " intervals"]
    """The frequency with which the fields themselves change."""
    resolved: Bool[Array, ""]
    """Whether the samples show the fields to be finite and smooth."""


def survey(system: RydbergArray, times: Float[Array, " times"]) -> Survey:
    if system.is_constant:
        detunings = jnp.broadcast_to(system.detuning, (1, 1, system.n_atoms))
        return Survey(abs(system.rabi).max()[None], detunings, jnp.zeros(1), jnp.array(True))

    polynomial = all(wave.is_polynomial for wave in waveforms.among(system.fields))
    samples = _POLYNOMIAL_SAMPLES if polynomial else _FUNCTION_SAMPLES
    ranks = _timeline.ranks(system)

    def one(start: Array, length: Array, piece: Array) -> Survey:
        def sample(time: Array) -> list[Array]:
            return [x.ravel() for x in system.on_piece(time, ranks < piece).fields]

        rabi, detuning, phase = fields = jax.vmap(sample)(
            start + length * np.linspace(0, 1, samples)
        )
        spacing = jnp.where(length > 0, length, jnp.inf) / (samples - 1)

        def frequency(field: Array, order: int, power: int) -> Array:
            return (_largest_difference(field, order) / spacing**order) ** (1 / (order + power))

        changes = [
            frequency(field, order, power)
            for field, power in [(rabi, 1), (detuning, 1), (phase, 0)]
            for order in (1, 2)
        ]
        if not polynomial:  # however weak a ripple is, no step may pass over a whole period
            changes += [_highest_frequency(field) / spacing for field in fields]
        extremes = jnp.stack([detuning.min(axis=0), detuning.max(axis=0)])
        return Survey(
            abs(rabi).max(),
            jnp.broadcast_to(extremes, (2, system.n_atoms)),
            jnp.stack(changes).max(),
            jnp.array(polynomial or [_is_smooth(field) for field in fields]).all() | (length == 0),
        )

    starts, lengths, _, pieces = _timeline.intervals(system, times)
    found = jax.vmap(one)(starts, lengths, pieces)
    return found._replace(resolved=found.resolved.all())


def _highest_frequency(samples: Array) -> Array:
    """In radians per sample. Each difference of a sine is that many times the one before."""
    rounding = 1e-12 * abs(samples).max() + 1e-300
    second, fourth, sixth = (_largest_difference(samples, order) for order in (2, 4, 6))
    ratios = [
        (high - rounding) / (low + rounding) for low, high in [(second, fourth), (fourth, sixth)]
    ]
    return jnp.sqrt(jnp.maximum(*ratios).clip(0))


def _is_smooth(samples: Array) -> Array:
    """High differences of a smooth function vanish. At a jump or a kink they grow."""
    rounding = 1e-9 * abs(samples).max()
    return _largest_difference(samples, 8) <= 0.05 * _largest_difference(samples, 2) + rounding


def _largest_difference(samples: Array, order: int) -> Array:
    return abs(jnp.diff(samples, order, axis=0)).max()
