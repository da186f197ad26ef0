"""What sampling returns, whether of shots or of trajectories."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array


class Record(NamedTuple):
    """Raw shots, with shape (..., shots, atoms)."""

    bases: Any
    """0, 1 and 2 for X, Y and Z. A lab's record may use the letters."""
    bits: Any
    """0 for the eigenvalue +1, which in the Z basis is g, and 1 for −1."""


class Estimate(NamedTuple):
    """Estimated values with their standard errors, and the shots if they were asked for."""

    values: Array
    errors: Any = None
    record: Record | None = None


def average(samples: Array, axis: int) -> Estimate:
    """The mean of independent samples."""
    return Estimate(samples.mean(axis), jnp.std(samples, axis, ddof=1) / samples.shape[axis] ** 0.5)


def values_of(result: Array | Estimate) -> Array:
    return result.values if isinstance(result, Estimate) else result
