"""How much of each capacity target's variance the features fit."""

from functools import partial
from typing import Any

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from rydjax._memory import chunk_size
from rydjax.learning import _legendre

_SCREEN_MARGIN = 1e-3  # of a share; single precision errs by about 1e-6


def orthonormal(features: Array, cut: float) -> tuple[Array, Array]:
    """An orthonormal basis of the centred features, padded with zeros, and its rank."""
    centred = features - features.mean(0, keepdims=True)
    left, singular, right = jnp.linalg.svd(lax.stop_gradient(centred), full_matrices=False)
    real = singular > jnp.maximum(cut * singular[0], 1e-14 * jnp.linalg.norm(features))
    basis = jnp.where(real[None], left, 0.0)
    # The rest changes no value, but gives the span's derivatives. The SVD's own fail at equal
    # singular values.
    scales = jnp.where(real, 1 / singular, 0.0)[None]
    basis += (centred - lax.stop_gradient(centred)) @ (right.T * scales)
    root = jnp.linalg.cholesky(basis.T @ basis + jnp.diag((~real).astype(float)))
    return jax.scipy.linalg.solve_triangular(root, basis.T, lower=True).T, real.sum()


def shares_of(basis: Array, table: Array, factors: Any, needed: Any = None) -> tuple[Array, Array]:
    """The share of each target's variance that the basis fits, and the bias in that share.

    Beyond the first `needed` targets, both may be left at zero.
    """
    steps, dot = len(basis), partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    leverage = jnp.sum(basis**2, axis=1, keepdims=True)
    weights = jnp.concatenate([leverage, jnp.ones_like(leverage)], axis=1)
    extended = jnp.concatenate([basis, weights], axis=1)

    def one_chunk(factors: Array) -> Array:
        series = _legendre.series(table, factors)
        linear, (levered, squares) = dot(series, extended), dot(series**2, weights).T
        mean = linear[:, -1] / steps
        variation = squares - steps * mean**2
        bias = levered - 2 * mean * linear[:, -2] + mean**2 * leverage.sum()
        return jnp.stack([jnp.sum(linear[:, :-2] ** 2, axis=1) / variation, bias / variation], 1)

    size = chunk_size(len(factors), max(steps // 2, 1))
    chunks = jnp.pad(factors, ((0, -len(factors) % size), (0, 0)), mode="edge")
    chunks = chunks.reshape(-1, size, factors.shape[1])
    if needed is None:
        found = lax.map(one_chunk, chunks)
    else:
        due, zeros = size * np.arange(len(chunks)) < eqxi.unvmap_max(needed), jnp.zeros((size, 2))
        if_due = jax.checkpoint(lambda row: lax.cond(row[0], one_chunk, lambda _: zeros, row[1]))
        found = lax.map(if_due, (due, chunks))
    return tuple(found.reshape(-1, 2)[: len(factors)].T)


def screened_shares(
    basis: Array, table: Array, factors: Any, threshold: Array, unbiased: bool
) -> tuple[Array, Array]:
    """`shares_of`, but zero where single precision puts a target well below its threshold."""
    rough_basis, rough_table = (lax.stop_gradient(x).astype(np.float32) for x in (basis, table))
    shares, biases = shares_of(rough_basis, rough_table, factors)
    near = ~((shares - biases if unbiased else shares).astype(float) < threshold - _SCREEN_MARGIN)
    order, places = jnp.flatnonzero(near, size=len(near)), jnp.cumsum(near) - 1
    shares, biases = shares_of(basis, table, jnp.asarray(factors)[order], near.sum())
    return jnp.where(near, shares[places], 0.0), jnp.where(near, biases[places], 0.0)
