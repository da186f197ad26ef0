"""Sum the outcomes of Pauli strings over shots."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from rydjax.physics import pauli
from rydjax.physics._tensors import take

_PRODUCT_ADVANTAGE = 30  # a matrix product's speed per term, over a plain sum of products


class Tally(NamedTuple):
    """Sums over the shots whose bases match each string."""

    hits: Float[Array, "*batch strings"]
    total: Float[Array, "*batch strings"]
    squares: Float[Array, "*batch strings"]


Counter = Callable[
    [Int[Array, "atoms shots"], Int[Array, "atoms shots"], Bool[Array, " shots"]], Tally
]
"""From bases, bits and which shots count, to their tally."""


def counter(codes: Int[np.ndarray, "strings atoms"], bit_values: Array | None) -> Counter:
    """`bit_values` are each atom's outcomes for the bits 0 and 1, if they are not ±1."""
    return partial(_count_signs, codes) if bit_values is None else _weighted(codes, bit_values)


def _count_signs(codes: np.ndarray, bases: Array, bits: Array, counted: Array) -> Tally:
    """With a shot in each bit of a word, outcomes multiply by XOR and add up by counting ones."""
    is_y, is_z, ones, hit = map(_words, (bases & 1, bases >> 1, bits, counted[None]))
    matching = jnp.concatenate([~jnp.zeros_like(ones), ~(is_y | is_z), is_y, is_z])
    ones, odd = jnp.pad(ones, ((1, 0), (0, 0))), jnp.zeros_like(hit)
    for site, letter in zip(*pauli.factors(codes), strict=True):
        hit &= take(matching, letter.astype(int) * len(bases) + site)
        odd ^= take(ones, np.where(letter > 0, site + 1, 0))
    hits, negative = (lax.population_count(x).sum(axis=1).astype(float) for x in (hit, hit & odd))
    return Tally(hits, hits - 2 * negative, hits)


def _words(bits: Int[Array, "rows shots"]) -> UInt32[Array, "rows words"]:
    """Pack the shots, in an order that vectorises."""
    padded = jnp.pad(bits.astype(np.uint32), ((0, 0), (0, -bits.shape[1] % 32)))
    planes = lax.optimization_barrier(padded).reshape(len(bits), 32, -1)
    words = reduce(jnp.bitwise_or, (planes[:, place] << place for place in range(32)))
    return lax.optimization_barrier(words)


def _weighted(codes: np.ndarray, bit_values: Float[Array, "2 atoms"]) -> Counter:
    """A string's outcome is the product of its two halves'. Short strings share their halves, so
    one matrix product over the shots sums them all."""
    in_left = np.cumsum(codes > 0, axis=1) <= (np.sum(codes > 0, axis=1, keepdims=True) + 1) // 2
    (lefts, left), (rights, right) = (
        np.unique(np.where(side, codes, 0), axis=0, return_inverse=True)
        for side in (in_left, ~in_left)
    )
    left, right = left.ravel(), right.ravel()

    def sum_products(first: Array, second: Array) -> Array:
        if len(lefts) * len(rights) <= _PRODUCT_ADVANTAGE * len(codes):
            return (first @ second.T)[left, right]
        return jnp.sum(take(first, left) * take(second, right), axis=1)

    def tally(bases: Array, bits: Array, counted: Array) -> Tally:
        values = jnp.where(bits, bit_values[1][:, None], bit_values[0][:, None])
        first = jnp.where(counted[None], _outcomes(lefts, bases, values), 0.0)
        second = _outcomes(rights, bases, values)
        hits = sum_products((first != 0).astype(float), (second != 0).astype(float))
        return Tally(hits, sum_products(first, second), sum_products(first**2, second**2))

    return tally


def _outcomes(codes: np.ndarray, bases: Array, values: Array) -> Float[Array, "strings shots"]:
    """The product of each string's values, or 0 in shots whose bases do not match it."""
    outcomes = jnp.ones((len(codes), bases.shape[1]))
    for site, letter in zip(*pauli.factors(codes), strict=True):
        factor = jnp.where(take(bases, site) == letter[:, None] - 1, take(values, site), 0.0)
        outcomes *= jnp.where(letter[:, None] == 0, 1.0, factor)
    return outcomes
