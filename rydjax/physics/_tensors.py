"""Index arithmetic and Kronecker products on flat arrays with one digit per atom.

A matrix is *interleaved* when each atom's row bit and column bit form one base-4 digit.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_LARGEST_LOOPED = 1024  # entries


def take(array: Array, index: Array | np.ndarray) -> Array:
    """`array[index]` without bounds checks, which would keep XLA from vectorising."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def kronecker_apply(vector: Array, factors: list[Array]) -> Array:
    """The row `vector` times the Kronecker product of the factors.

    Each product moves the leading axis to the end, so nothing is ever transposed.
    """
    for factor in factors:
        vector = transposed_product(vector.reshape(len(factor), -1), factor)
    return vector


def transposed_product(left: Array, right: Array) -> Array:
    """leftᵀ right, flattened.

    A small one is a plain loop. That saves the call of a library, and lets XLA compile a whole
    step as one kernel.
    """
    if left.size > _LARGEST_LOOPED:
        axes = ((0,), (0,)), ((), ())
        return lax.dot_general(left, right, axes, precision=lax.Precision.HIGHEST).ravel()
    terms = (left[k, :, None] * right[None, k] for k in range(len(left)))
    return in_own_shape(reduce(jnp.add, terms))


def in_own_shape(result: Array) -> Array:
    """Flatten a result. If XLA looped in the next operation's shape, it would not vectorise."""
    return lax.optimization_barrier(result).ravel()


def spread_bits(atoms: int) -> np.ndarray:
    """Each basis index with a zero put in front of every bit."""
    return (np.arange(2**atoms)[:, None] >> np.arange(atoms) & 1) @ 4 ** np.arange(atoms)


def split_bits(atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each interleaved index."""
    digits = np.arange(4**atoms)[:, None] >> 2 * np.arange(atoms)
    weights = 2 ** np.arange(atoms)
    return ((digits >> 1 & 1) @ weights).astype(np.int32), ((digits & 1) @ weights).astype(np.int32)


def interleaved_indices(atoms: int) -> tuple[Array, Array]:
    """`split_bits` for large arrays, from tables of the square root of the size."""
    low = atoms // 2
    rows, columns = (
        (jnp.asarray(outer << low)[:, None] + jnp.asarray(inner)[None]).ravel()
        for outer, inner in zip(split_bits(atoms - low), split_bits(low), strict=True)
    )
    return rows, columns
