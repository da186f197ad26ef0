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

REMAINDER_TURN = np.pi / 3
ORDERS = 20

_EYE = np.eye(2)
_DRIVE = np.array([[0, -0.5], [0.5, 0]])  # −iY/2
_COHERENCE = np.array([0, -1, 1, 0])  # row minus column of ρ's entries gg, gr, rg, rr
_TURNS = REMAINDER_TURN * (_COHERENCE[:, None] - _COHERENCE)  # the angle each matrix entry gains
_COSECANTS = np.divide(1, np.sin(_TURNS), out=np.zeros((4, 4)), where=_TURNS != 0)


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
    noise = dissipator(system)
    remainder = noise.imag * _COSECANTS
    main, real, remainder = jnp.broadcast_arrays(main, noise.real, remainder)
    return Generators(main + real - remainder * np.cos(_TURNS), remainder, noise.imag[..., 1, 1])


@jax.numpy_rank_promotion("allow")
def dissipator(system: RydbergArray) -> Array:
    """Σ LρL† − ½{L†L, ρ} as a complex 4×4 matrix, in the drive's frame."""
    total = jnp.zeros((4, 4), complex)
    for jump in system.jumps:
        operator = jump.operator
        loss = jnp.sum(operator.conj()[:, :, None] * operator[:, None, :], axis=0)
        anticommutator = jnp.kron(loss, _EYE.astype(complex)) + jnp.kron(
            _EYE.astype(complex), loss.T
        )
        channel = jnp.kron(operator, operator.conj()) - anticommutator / 2
        total += jump.rate[..., None, None].astype(complex) * channel
    turns = frame(system)[..., None, None] * (_COHERENCE - _COHERENCE[:, None]).astype(float)
    return total * lax.complex(jnp.cos(turns), jnp.sin(turns))


def powers(matrices: Float[Array, "... n n"]) -> Float[Array, "orders ... n n"]:
    """Mᵏ / k!, the terms of exp(M), enough of them for exp(wM) with ‖wM‖ up to about 2.

    One series gives a step's maps for all their weights, far faster than `expm` would.
    """

    def multiply(term: Array, order: Array) -> tuple[Array, Array]:
        outer = (matrices[..., :, k, None] * term[..., None, k, :] for k in range(len(term.T)))
        return reduce(jnp.add, outer) / order, term

    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1]), matrices.shape)
    return lax.scan(multiply, identity, jnp.arange(1.0, ORDERS + 1))[1]
