"""Bits that are misread, independently for each atom and shot.

With chances e₀ that a 0 reads as 1 and e₁ that a 1 reads as 0, an eigenvalue z reads on average as
contrast · z + offset, where contrast = 1 − e₀ − e₁ and offset = e₁ − e₀.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric


def as_chances(readout_error: Numeric) -> Float[Array, "2 atoms"]:
    """Convert one chance or a pair, each for all atoms or per atom; all atoms become one column."""
    if isinstance(readout_error, tuple | list) and len(readout_error) == 2:
        pair = [_checks.per_atom(chance, "readout_error") for chance in readout_error]
        readout_error = jnp.broadcast_arrays(*pair) if 0 in (pair[0].ndim, pair[1].ndim) else pair
    chances = _checks.as_array(readout_error, "readout_error")
    if chances.ndim > 2 or chances.shape[:1] not in [(), (2,)]:
        raise ValueError(
            "`readout_error` must be one chance, the pair (0 reads as 1, 1 reads as 0), or such a "
            f"pair of vectors over the atoms, got shape {chances.shape}."
        )
    return jnp.full((2, 1), chances) if not chances.ndim else chances.reshape(2, -1)


def check_chances(chances: Array, atoms: int | None = None) -> Array:
    if atoms and chances.shape[1] not in (1, atoms):
        raise ValueError(
            f"`readout_error` must have shape (2,) or (2, {atoms}), got shape {chances.shape}."
        )
    return _checks.require(
        chances,
        lambda e: (e >= 0) & (e + e[::-1] < 1),
        "readout_error",
        "a pair of chances that are not negative and add up to less than 1",
    )


def misread(bits: Array, chances: Array, uniform: Float[Array, "atoms shots"]) -> Array:
    return bits ^ (uniform < jnp.where(bits, chances[1][:, None], chances[0][:, None]))


def bit_values(chances: Array | None, corrected: bool) -> Float[Array, "2 atoms"]:
    """What a read 0 and a read 1 count as. Corrected, they average to the true eigenvalue."""
    signs = jnp.array([[1.0], [-1.0]])
    if chances is None or not corrected:
        return signs
    return (signs - (chances[1:] - chances[:1])) / (1 - chances[:1] - chances[1:])


def average_as_operator(values: Float[Array, "2 atoms"], chances: Array) -> Float[Array, "2 atoms"]:
    """(a, b) such that a quantity with these values on the read bits averages to a + b·z."""
    given_true_bit = (1 - chances) * values + chances * values[::-1]
    return jnp.array([[0.5, 0.5], [0.5, -0.5]]) @ given_true_bit
