"""Read records of shots, which may come from a lab."""

import jax.numpy as jnp
import numpy as np

from rydjax import _checks
from rydjax._estimates import Record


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
