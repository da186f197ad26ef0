"""Steps between noisy features and the readout. Fit them on training samples only."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric


class Projection(eqx.Module):
    """A fitted linear map to fewer features."""

    mean: Float[Array, " features"]
    directions: Float[Array, "features kept"]

    def transform(self, features: Numeric) -> Float[Array, "samples kept"]:
        features = _as_matrix(features)
        if features.shape[1] != len(self.mean):
            raise ValueError(
                f"`features` must have the {len(self.mean)} columns that were fitted, "
                f"got shape {features.shape}."
            )
        return (features - self.mean[None]) @ self.directions


class Eigentasks(Projection):
    """The combinations of features with the least noise for their signal, best first."""

    noise_to_signal: Float[Array, " features"]
    """β² of every eigentask, kept or not: its noise variance in one shot over its variance."""

    def capacity(self, shots: Numeric) -> Float[Array, "*shots"]:
        """Σ 1 / (1 + β²/shots): how many functions of the input can be resolved.

        The constant function, which the readout's intercept provides, is not counted.
        """
        shots = _checks.positive(_checks.as_array(shots, "shots"), "shots")
        return jnp.sum(1 / (1 + jnp.tensordot(1 / shots, self.noise_to_signal, 0)), axis=-1)


def fit_truncation(features: Numeric, rank: int | None = None) -> Projection:
    """Keep the leading singular directions of the centred features.

    Without a `rank`, keep what stands above the noise by the rule of Gavish and Donoho, *The
    optimal hard threshold for singular values is 4/√3*. That rule takes the median singular value
    to be noise, so it is for noisy features only. Under `jit`, give a `rank`.
    """
    features = _as_matrix(features)
    mean = features.mean(axis=0)
    singular, right = _principal_axes(features - mean[None])
    aspect = min(features.shape) / max(features.shape)
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], aspect) * jnp.median(singular)
    return Projection(mean, right[:, : _how_many(rank, singular > threshold)])


def fit_eigentasks(
    features: Numeric, shots: Numeric, *, noise: Numeric | None = None, rank: int | None = None
) -> Eigentasks:
    """Eigentasks, after Hu et al., *Tackling sampling noise in physical systems for machine
    learning applications: fundamental limits and eigentasks*.

    Args:
        features: Noisy features of shape (repetitions, samples, features); the differences between
            two or more repetitions reveal the noise. With `noise`, shape (samples, features).
        shots: The number of shots behind each row of `features`.
        noise: The covariance of a row's noise, averaged over the samples.
        rank: How many to keep. The default keeps those whose signal exceeds their noise in the
            mean over the repetitions. Under `jit`, give a `rank`.
    """
    shots = _checks.positive(_checks.scalar(shots, "shots"), "shots")
    if noise is None:
        repeated = _checks.finite(_checks.as_array(features, "features"), "features")
        if repeated.ndim != 3 or len(repeated) < 2:
            raise ValueError(
                "Without `noise`, `features` must have shape (2 or more repetitions, samples, "
                f"features), got shape {repeated.shape}."
            )
        repetitions, features = len(repeated), repeated.mean(axis=0)
        deviations = (repeated - features[None]).reshape(-1, features.shape[1])
        covariance = deviations.T @ deviations / (len(deviations) - len(features)) / repetitions
    else:
        repetitions, features, covariance = 1, _as_matrix(features), _checks.table(noise, "noise")
        if covariance.shape != (features.shape[1],) * 2:
            raise ValueError(
                f"`noise` must be square in the {features.shape[1]} features, "
                f"got shape {covariance.shape}."
            )

    # Whiten the features; the noise's eigenvalues are then its share of each direction's variance.
    mean = features.mean(axis=0)
    singular, right = _principal_axes(features - mean[None])
    varies = singular > 1e-12 * jnp.linalg.norm(features)
    whitening = _whitening(features - mean[None], singular, right, varies)
    shares, rotation = _eigh(whitening.T @ covariance @ whitening + 2 * jnp.diag(~varies))
    ratios = jnp.where(shares < 1, shares.clip(0) * _inverse_where(shares < 1, 1 - shares), jnp.inf)
    directions = (whitening @ rotation)[:, : _how_many(rank, ratios < 1)]
    return Eigentasks(mean, directions, ratios * shots * repetitions)


def causal_filter(
    features: Numeric, length: int, degree: int = 0
) -> Float[Array, "steps *features"]:
    """Replace each step by a polynomial fit to the last `length` steps, evaluated at that step.

    Degree 0 is a moving average. No later step is used, and the first stands in for earlier ones.
    This helps only where the signal changes more slowly than the noise.

    >>> rj.denoising.causal_filter([0, 2, 4], length=2).round(6).tolist()
    [0.0, 1.0, 3.0]
    """
    features = _checks.table(features, "features")
    degree = _checks.count(degree, "degree", least=0)
    length = _checks.count(length, "length", least=degree + 1)
    taps = np.linalg.pinv(np.vander(np.linspace(0, 1, length), degree + 1))[-1]
    past = np.maximum(np.arange(len(features)) - np.arange(length)[:, None], 0)
    return jnp.tensordot(taps, features[past], 1)


def _whitening(centred: Array, singular: Array, right: Array, varies: Array) -> Array:
    """The map to uncorrelated features of variance 1, or to 0 in directions that do not vary."""
    moving = right * _inverse_where(varies, singular)[None]
    fixed, span = jax.lax.stop_gradient((moving, right * varies[None]))
    # Axes of equal variance have no derivative within their span. A Newton step supplies one.
    whitening = moving - span @ (span.T @ (moving - fixed))
    white = centred @ whitening
    return np.sqrt(len(centred) - 1) * (3 * whitening - whitening @ (white.T @ white)) / 2


@jax.custom_jvp
def _principal_axes(centred: Array) -> tuple[Array, Float[Array, "features axes"]]:
    """Singular values and right vectors, whose derivatives stay finite where values repeat."""
    _, singular, right = jnp.linalg.svd(centred, full_matrices=False)
    return singular, right.T


@_principal_axes.defjvp
def _move_axes(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (centred,), (change,) = primals, tangents
    singular, right = _principal_axes(centred)
    pulled = change.T @ (centred @ right) + centred.T @ (change @ right)
    squares, turn = _perturb(singular**2, right, pulled)
    inverse = _inverse_where(singular > 1e-12 * singular[0], singular)
    if len(right) > len(singular):  # with few samples, the axes can also leave their span
        turn += (pulled - right @ (right.T @ pulled)) * inverse[None] ** 2
    return (singular, right), (squares * inverse / 2, turn)


@jax.custom_jvp
def _eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@_eigh.defjvp
def _move_eigenvectors(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    values, vectors = _eigh(*primals)
    return (values, vectors), _perturb(values, vectors, (tangents[0] + tangents[0].T) / 2 @ vectors)


def _perturb(values: Array, vectors: Array, pulled: Array) -> tuple[Array, Array]:
    """The first-order change of eigenpairs, given the matrix's change times the vectors.

    Vectors with equal values are not turned into one another.
    """
    couplings, gaps = vectors.T @ pulled, values[None] - values[:, None]
    apart = abs(gaps) > 1e-12 * abs(values)[None] + 1e-24 * abs(values).max()
    return jnp.diagonal(couplings), vectors @ (couplings * _inverse_where(apart, gaps))


def _inverse_where(defined: Array, values: Array) -> Array:
    return jnp.where(defined, 1 / jnp.where(defined, values, 1.0), 0.0)


def _as_matrix(features: Numeric) -> Array:
    features = _checks.table(features, "features")
    return features.reshape(len(features), -1)


def _how_many(rank: int | None, worth_keeping: Array) -> int:
    if rank is None:
        if _checks.is_traced(worth_keeping):
            raise ValueError("`rank` must be given when the features are traced, got None.")
        return max(int(worth_keeping.sum()), 1)
    if _checks.count(rank, "rank") > len(worth_keeping):
        raise ValueError(f"`rank` must be at most {len(worth_keeping)}, got {rank}.")
    return rank
