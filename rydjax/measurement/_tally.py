"""Sum the outcomes of Pauli strings over shots, and read records from a lab."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rydjax import _checks
from rydjax._estimates import Record
from rydjax.physics._tensors import take

_PRODUCT_ADVANTAGE = 30  # a matrix product's speed per term, over a plain sum of products


class Tally(NamedTuple):
    """Sums over the shots whose bases match each string."""

    hits: Float[Array, "*batch strings"]
    total: Float[Array, "*batch strings"]
    squares: Float[Array, "*batch strings"]


def counter(
    codes: Int[np.ndarray, "strings atoms"], bit_values: Float[Array, "2 atoms"] | None
) -> Callable[[Int[Array, "atoms shots"], Int[Array, "atoms shots"], Bool[Array, " shots"]], Tally]:
    """A function from bases, bits and which shots count, to their tally.

    A string's outcome is the product of its two halves'. Short strings share their halves, so one
    matrix product over the shots sums them all. Without `bit_values` the outcomes are ±1, whose
    sums over a block are exact in single precision.
    """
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
        if bit_values is None:
            values = (1 - 2 * bits).astype(np.float32)
        else:
            values = jnp.where(bits, bit_values[1][:, None], bit_values[0][:, None])
        first = jnp.where(counted[None], _outcomes(lefts, bases, values), 0.0)
        second = _outcomes(rights, bases, values)
        total, squares = sum_products(first, second), sum_products(first**2, second**2)
        if bit_values is None:
            return Tally(*(x.astype(float) for x in (squares, total, squares)))
        hits = sum_products((first != 0).astype(float), (second != 0).astype(float))
        return Tally(hits, total, squares)

    return tally


def _outcomes(codes: np.ndarray, bases: Array, values: Array) -> Float[Array, "strings shots"]:
    """The product of each string's values, or 0 in shots whose bases do not match it."""
    outcomes = jnp.ones((len(codes), bases.shape[1]), values.dtype)
    sites = np.argsort(codes == 0, axis=1, kind="stable")[:, : np.sum(codes > 0, axis=1).max()]
    for site in sites.T:
        letter = codes[np.arange(len(codes)), site][:, None]
        factor = jnp.where(take(bases, site) == letter - 1, take(values, site), 0.0)
        outcomes *= jnp.where(letter == 0, 1.0, factor)
    return outcomes


def as_record(record: Record) -> Record:
    """Check a record, and turn letters into numbers. Bases broadcast against the bits."""
    _checks.instance(record, Record, "record")
    bases, bits = (x if _checks.is_traced(x) else _as_characters(x) for x in record)
    if bases.dtype.kind == "U":
        bases = np.select([bases == letter for letter in "XYZ"], range(3), -1)
    if bits.dtype.kind == "U":
        bits = np.select([bits == digit for digit in "01"], range(2), -1)
    if bits.ndim < 2 or not bits.size:
        raise ValueError(f"`bits` must have shape (..., shots, atoms), got shape {bits.shape}.")
    trailing = bits.shape[bits.ndim - bases.ndim :]
    if bases.ndim > bits.ndim or (bases.shape != trailing and bases.size > 1):
        raise ValueError(
            f"`bases` must have the bits' shape {bits.shape} or its last axes, got {bases.shape}."
        )
    bases = _checks.require(
        bases, lambda b: (b == 0) | (b == 1) | (b == 2), "bases", "X, Y, Z or 0, 1, 2"
    )
    bits = _checks.require(bits, lambda b: (b == 0) | (b == 1), "bits", "0 or 1")
    return Record(jnp.broadcast_to(bases.astype(np.int8), bits.shape), bits.astype(np.int8))


def _as_characters(values: object) -> np.ndarray:
    """An array in which strings like "XZZ" or "010" have become a last axis."""
    array = np.asarray(values)
    if array.dtype == object:  # as pandas holds strings
        array = np.array(array.tolist())
    if array.dtype.kind == "U" and (width := np.char.str_len(array).max(initial=0)) > 1:
        return array.astype(f"U{width}")[..., None].copy().view("U1")
    return array
