"""A differentiable stand-in for real shots."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rydjax import _checks
from rydjax.measurement._interface import Estimate, Measurement, View
from rydjax.measurement._shots import Protocol


class Gaussian(Measurement):
    """Gaussian noise with a protocol's exact mean and covariance.

    It has gradients, and costs the same at any shot count. It is a good model once every
    observable is hit some tens of times. All shot counts use the same normal numbers.

    >>> model = rj.measurement.Gaussian(rj.measurement.RandomShadow(shots=10**12))
    >>> value = rj.expect("X0", rj.states.product("+"), measurement=model, key=jax.random.key(0))
    >>> print(f"{value:.4f}")
    1.0000
    """

    protocol: Protocol

    def __check_init__(self) -> None:
        _checks.instance(self.protocol, Protocol, "protocol")
        if self.protocol.record:
            raise ValueError("Gaussian draws no shots, so `record` must be False, got True.")

    def checked(self, strings: tuple[str, ...]) -> "Gaussian":
        return Gaussian(self.protocol.checked(strings))

    def shown_axes(self) -> tuple[bool, bool]:
        return self.protocol.shown_axes()

    def working_bytes(self, strings: tuple[str, ...], mixed: bool) -> int:
        return 64 * len(self.protocol.counts) * len(strings) ** 2

    def output_bytes(self, strings: tuple[str, ...]) -> int:
        return self.protocol.output_bytes(strings)

    def measure(self, strings: tuple[str, ...], state: View, key: PRNGKeyArray) -> Estimate:
        means, covariances = self.protocol.moments(strings, state)
        roots = jax.vmap(_square_root)(covariances)
        normal = jax.random.normal(key, (self.protocol.repetitions or 1, len(strings)))
        values = means[:, None] + normal[None] @ roots
        if not self.protocol.errors:
            return Estimate(values)
        variances = jnp.diagonal(covariances, axis1=1, axis2=2)[:, None]
        errors = jnp.where(variances > 0, jnp.sqrt(jnp.where(variances > 0, variances, 1.0)), 0.0)
        unhit = np.array([self.protocol.unhit(strings, n) for n in self.protocol.counts])[:, None]
        return Estimate(values, jnp.broadcast_to(jnp.where(unhit, 1.0, errors), values.shape))


def _spectrum(covariance: Array) -> tuple[Array, Array]:
    """The eigenvalues' square roots, zero where only rounding is left, and the eigenvectors."""
    values, vectors = jnp.linalg.eigh(covariance)
    return jnp.sqrt(jnp.where(values > 1e-13 * abs(values).max(), values, 0.0)), vectors


@jax.custom_jvp
def _square_root(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The symmetric root. Unlike a Cholesky factor, it exists when some outcomes are certain."""
    roots, vectors = _spectrum(covariance)
    return vectors * roots[None] @ vectors.T


@_square_root.defjvp
def _square_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # R dR + dR R = dC has no trouble with equal eigenvalues, as the eigenvectors' derivative has.
    roots, vectors = _spectrum(*primals)
    sums = roots[:, None] + roots[None]
    change = vectors.T @ tangents[0] @ vectors / jnp.where(sums > 0, sums, jnp.inf)
    return _square_root(*primals), vectors @ change @ vectors.T
