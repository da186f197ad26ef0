"""Cosines and sines that vectorise. On a CPU, XLA calls the C library for each double in turn."""

from math import factorial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_TAYLOR = [(-1) ** (order // 2) / factorial(order) for order in range(18)]  # exact within ±π/4


@jax.custom_jvp
def cos_sin(angles: Array) -> tuple[Array, Array]:
    """Exact but for the rounding of the angles."""
    angles = lax.optimization_barrier(angles)  # fused with its neighbours, the loop would be scalar
    quarters = jnp.floor(angles * (2 / np.pi) + 0.5)
    rest = angles - quarters * (np.pi / 2)
    even, odd = _horner(_TAYLOR[::2], rest**2), rest * _horner(_TAYLOR[1::2], rest**2)
    quadrant = quarters - 4 * jnp.floor(quarters / 4)
    swapped = (quadrant == 1) | (quadrant == 3)
    cos, sin = jnp.where(swapped, -odd, even), jnp.where(swapped, even, odd)
    sign = jnp.where(quadrant < 2, 1.0, -1.0)
    return lax.optimization_barrier((sign * cos, sign * sin))


@cos_sin.defjvp
def _turn(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (cos, sin), (change,) = cos_sin(*primals), tangents
    return (cos, sin), (-sin * change, cos * change)


def _horner(coefficients: list[float], x: Array) -> Array:
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
