"""The levels and exponentials of a Hermitian matrix, with gradients at equal levels too."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex, Float

_BISECTED_FROM = 256  # rows


class Spectrum(NamedTuple):
    matrix: Array
    levels: Float[Array, " basis"]
    vectors: Array


class Columns(NamedTuple):
    """Some kets side by side, with their components along a spectrum's eigenvectors."""

    kets: Complex[Array, "basis kets"]
    components: Complex[Array, "basis kets"]


def diagonalise(matrix: Array) -> Spectrum:
    return Spectrum(matrix, *jnp.linalg.eigh(matrix))


@jax.custom_jvp
def levels_of(matrix: Array) -> Float[Array, " basis"]:
    """The eigenvalues in order. JAX's `eigvalsh` finds the vectors too, in 2.5 times the time."""

    def by_bisection(matrix: Array) -> Array:
        _, diagonal, beside, _ = lax.linalg.tridiagonal(matrix)
        return jax.scipy.linalg.eigh_tridiagonal(diagonal, beside, eigvals_only=True)

    if len(matrix) < _BISECTED_FROM:
        return jnp.linalg.eigvalsh(matrix)
    return lax.platform_dependent(matrix, cpu=by_bisection, default=jnp.linalg.eigvalsh)


levels_of.defjvp(partial(jax.jvp, jnp.linalg.eigvalsh))


def expand(spectrum: Spectrum, kets: Array) -> Columns:
    return Columns(kets, product(spectrum.vectors.conj().T, kets))


@jax.custom_jvp
def exponential_times(spectrum: Spectrum, scale: Complex[Array, ""], columns: Columns) -> Array:
    """exp(scale · matrix) @ kets."""
    # Without the barrier XLA recomputes the exponentials for every column.
    factors = lax.optimization_barrier(jnp.exp(scale * spectrum.levels))
    return product(spectrum.vectors, factors[:, None] * columns.components)


@exponential_times.defjvp
def _by_divided_differences(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The eigenvectors' own derivatives, which are infinite at equal levels, are never used."""
    (_, levels, vectors), scale, (_, components) = primals
    (d_matrix, _, _), d_scale, (d_kets, _) = tangents
    exponents, inverse = scale * levels, vectors.conj().T
    first, second = exponents[:, None], exponents[None]
    close = abs(first - second) < 1e-5
    quotients = (jnp.exp(first) - jnp.exp(second)) / jnp.where(close, 1.0, first - second)
    slopes = jnp.where(close, jnp.exp((first + second) / 2), quotients)
    d_exponent = scale * (inverse @ d_matrix @ vectors) + d_scale * jnp.diag(levels)
    change = (slopes * d_exponent) @ components + jnp.exp(first) * (inverse @ d_kets)
    return exponential_times(*primals), vectors @ change


def product(left: Array, right: Array) -> Array:
    """A complex matrix product from real ones, which XLA runs much faster."""
    if not jnp.iscomplexobj(left):
        return lax.complex(left @ right.real, left @ right.imag)
    first, second = left.real @ right.real, left.imag @ right.imag
    total = (left.real + left.imag) @ (right.real + right.imag)
    return lax.complex(first - second, total - first - second)
