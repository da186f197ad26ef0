"""Choose a ridge penalty without refitting: every held-out error follows from one SVD."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

# In units of the largest squared singular value, strongest first so that it wins ties.
_CANDIDATES = np.logspace(2, -18, 41)


def best_penalty(
    left: Float[Array, "samples rank"],
    singular: Float[Array, " rank"],
    targets: Float[Array, "samples targets"],
    blocks: int,
) -> Float[Array, ""]:
    """The candidate with the least held-out error, given the SVD of the centred features.

    `targets` are centred too. Each counts in proportion to its own variance.
    """
    variance = jnp.var(targets, axis=0, keepdims=True)
    targets = targets / jnp.sqrt(jnp.where(variance > 0, variance, 1.0))
    penalties = jnp.where(singular[0] > 0, singular[0] ** 2, 1.0) * _CANDIDATES
    errors = held_out_errors(left, singular, targets, blocks, penalties)
    return penalties[jnp.nanargmin(errors)]


def held_out_errors(
    left: Array, singular: Array, targets: Array, blocks: int, penalties: Array
) -> Float[Array, " penalties"]:
    """The squared error summed over contiguous blocks, each predicted by a fit to the others."""
    samples = len(left)
    # The intercept is one more direction, which no penalty shrinks.
    basis = jnp.column_stack([left, jnp.full(samples, samples**-0.5)])
    projected = basis.T @ targets
    unexplained = targets - basis @ projected
    # If the basis spans everything, what lies outside it is exactly zero, not rounding errors.
    complete = jnp.sum(singular > 0) + 1 >= samples

    # Blocks differ in length by at most one; rows of zeros pad the shorter ones.
    edges = np.linspace(0, samples, blocks + 1).round().astype(int)
    longest = int(np.diff(edges).max())
    rows = np.array([np.r_[a:b, [samples] * (longest - b + a)] for a, b in pairwise(edges)], int)
    padding = (rows == samples).astype(float)
    held, held_unexplained = (jnp.pad(x, ((0, 1), (0, 0)))[rows] for x in (basis, unexplained))

    short = longest <= basis.shape[1]
    gram = held @ held.mT if short else held.mT @ held
    identity = jnp.eye(gram.shape[-1])[None]

    def error(penalty: Array) -> Array:
        # With the hat matrix H, held-out residuals are (1 − H_bb)⁻¹ times the fitted ones.
        removed = jnp.append(penalty / (singular**2 + penalty), 0.0)
        fitted = jnp.where(complete, 0.0, held_unexplained) + held @ (removed[:, None] * projected)
        if short:
            outside = jnp.where(complete, padding[:, None] * identity, identity - gram)
            residuals = _solve(outside + (held * removed[None, None]) @ held.mT, fitted)
        else:  # Woodbury's identity trades a long block for the number of features
            kept = jnp.sqrt(1 - removed)
            inner = identity - gram * jnp.outer(kept, kept)[None]
            scale = kept[None, :, None]
            residuals = fitted + held @ (scale * _solve(inner, scale * (held.mT @ fitted)))
        return jnp.sum(residuals**2)

    return lax.map(error, penalties)


def _solve(matrices: Array, vectors: Array) -> Array:
    if matrices.shape[-1] == 1:
        return vectors / matrices
    return jnp.linalg.solve(matrices, vectors)
