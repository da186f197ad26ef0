"""One atom's drive and noise, written as real matrices.

In the frame where the drive is along Y, the drive, decay and dephasing are real maps. What a
general jump operator leaves over is a shift of the detuning, plus a remainder that is real in a
frame turned by a further 60° about z.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.waveforms import Waveform

REMAINDER_TURN = np.pi / 3
ORDERS = 20

_EYE = np.eye(2)
_DRIVE = np.array([[0, -0.5], [0.5, 0]])  # −iY/2
# The turns about z that the entries of a ket (g, r) and of ρ (gg, gr, rg, rr) make, by `mixed`.
_WINDING = {False: np.array([0.0, 1.0]), True: np.array([0.0, -1.0, 1.0, 0.0])}


class Generators(NamedTuple):
    """Each has a leading axis of atoms only if the atoms differ."""

    main: Float[Array, "*atoms n n"]
    remainder: Float[Array, "*atoms n n"]
    shift: Float[Array, "*atoms"]


def frame(system: RydbergArray) -> Float[Array, "*atoms"]:
    """The turn about z that puts the drive along Y."""
    return system.phase - np.pi / 2


@jax.numpy_rank_promotion("allow")  # over the optional axis of atoms
def generators(system: RydbergArray, mixed: bool) -> Generators:
    """2×2 generators for a ket, or 4×4 for a density matrix."""
    drive = np.kron(_DRIVE, _EYE) + np.kron(_EYE, _DRIVE) if mixed else _DRIVE
    main = system.rabi[..., None, None] * drive
    if not system.jumps:
        return Generators(main, jnp.zeros(drive.shape), jnp.zeros(()))
    noise, (turns, cosecants) = dissipator(system, mixed), _remainder_turns(mixed)
    main, real, remainder = jnp.broadcast_arrays(main, noise.real, noise.imag * cosecants)
    return Generators(main + real - remainder * np.cos(turns), remainder, noise.imag[..., 1, 1])


@jax.numpy_rank_promotion("allow")
def dissipator(system: RydbergArray, mixed: bool = True) -> Array:
    """Σ LρL† − ½{L†L, ρ} as a complex 4×4 matrix, in the drive's frame.

    For a ket it is −½ Σ L†L, which acts between the jumps of a trajectory.
    """
    winding, eye = _WINDING[mixed], _EYE.astype(complex)
    total = jnp.zeros((len(winding),) * 2, complex)
    for jump in system.jumps:
        operator = jump.operator
        channel = -jnp.sum(operator.conj()[:, :, None] * operator[:, None, :], axis=0) / 2
        if mixed:
            channel = jnp.kron(channel, eye) + jnp.kron(eye, channel.T)
            channel += jnp.kron(operator, operator.conj())
        total += jump.rate[..., None, None].astype(complex) * channel
    turns = frame(system)[..., None, None] * (winding - winding[:, None])
    return total * lax.complex(jnp.cos(turns), jnp.sin(turns))


@jax.numpy_rank_promotion("allow")
def remainder_strength(system: RydbergArray, mixed: bool) -> Float[Array, ""]:
    """The remainder's largest entry, at the worst of all phases if the phase changes."""
    noise = dissipator(system.at(0.0), mixed)
    imaginary = abs(noise) if isinstance(system.phase, Waveform) else noise.imag
    return abs(imaginary * _remainder_turns(mixed)[1]).max()


def fastest_decay(system: RydbergArray) -> Float[Array, ""]:
    """A bound on the rate at which any part of the whole array's state can decay."""
    rate = jnp.zeros(())
    for jump in system.jumps:
        traceless = jnp.sum(abs(jump.operator) ** 2) - abs(jnp.trace(jump.operator)) ** 2 / 2
        rate += jnp.broadcast_to(jump.rate, system.n_atoms).sum() * traceless
    return rate


def _remainder_turns(mixed: bool) -> tuple[np.ndarray, np.ndarray]:
    """The angle that each matrix entry gains in the remainder's frame, and its cosecant or 0."""
    turns = REMAINDER_TURN * (_WINDING[mixed][:, None] - _WINDING[mixed])
    return turns, np.divide(1, np.sin(turns), out=np.zeros_like(turns), where=turns != 0)


def powers(matrices: Float[Array, "... n n"]) -> Float[Array, "orders ... n n"]:
    """Mᵏ / k!, the terms of exp(M), enough of them for exp(wM) with ‖wM‖ up to about 2.

    One series gives a step's maps for all their weights, far faster than `expm` would.
    """

    def multiply(term: Array, order: Array) -> tuple[Array, Array]:
        outer = (matrices[..., :, k, None] * term[..., None, k, :] for k in range(len(term.T)))
        return reduce(jnp.add, outer) / order, term

    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1]), matrices.shape)
    return lax.scan(multiply, identity, jnp.arange(1.0, ORDERS + 1))[1]
