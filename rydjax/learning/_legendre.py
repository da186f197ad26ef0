"""Capacity targets: products of Legendre polynomials of delayed inputs."""

from functools import lru_cache, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rydjax.physics._tensors import take


class Targets(NamedTuple):
    """All targets of one degree."""

    factors: Int[np.ndarray, "targets degree"]
    """Rows of the polynomial table."""
    longest: Int[np.ndarray, " targets"]
    """Each target's longest delay."""
    family: Int[np.ndarray, " targets"]
    """Targets of a family have the same polynomials, at different delays."""
    examples: Int[np.ndarray, "families degree"]
    """The factors of one target from each family."""


@lru_cache(maxsize=32)
def targets_of(degree: int, first: int, last: int, orders: int) -> Targets:
    """Every target with delays from `first` to `last`, for a table with `orders` per delay."""
    delays = np.arange(first, last + 1)[:, None]
    for _ in range(degree - 1):  # sorted delays with repeats; k repeats stand for P_k
        options = last + 1 - delays[:, -1]
        starts = np.repeat(np.cumsum(options) - options, options)
        delays = np.repeat(delays, options, axis=0)
        delays = np.column_stack([delays, delays[:, -1] + np.arange(len(delays)) - starts])
    repeats = np.sum(delays[:, :, None] == delays[:, None, :], axis=2)
    order = np.where(np.diff(delays, prepend=-1) > 0, repeats, 0)
    factors = np.where(order > 0, delays * orders + order, 0).astype(np.int32)
    signature = np.sort(order) @ (degree + 1) ** np.arange(degree)
    _, example, family = np.unique(signature, return_index=True, return_inverse=True)
    return Targets(
        factors, delays[:, -1].astype(np.int32), family.astype(np.int32), factors[example]
    )


def polynomial_table(
    inputs: Float[Array, " steps"], washout: int, delays: int, orders: int
) -> Float[Array, "rows kept"]:
    """Row delay × orders + k is P_k of the delayed input, over the steps after the washout."""
    polynomials = [jnp.ones_like(inputs), inputs]
    for k in range(1, orders - 1):  # Bonnet's recursion
        polynomials.append(
            ((2 * k + 1) * inputs * polynomials[k] - k * polynomials[k - 1]) / (k + 1)
        )
    steps = jnp.arange(washout, len(inputs))[None] - jnp.arange(delays)[:, None]
    return jnp.stack(polynomials)[:, steps].swapaxes(0, 1).reshape(delays * orders, -1)


def series(table: Array, factors: Int[Array, "targets degree"]) -> Float[Array, "targets kept"]:
    return reduce(jnp.multiply, [take(table, column) for column in factors.T])
