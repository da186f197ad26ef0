"""Ridge regression and classification, from one singular value decomposition."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.learning._cross_validation import best_penalty

Folds = int | Literal["loo"]


class Readout(eqx.Module):
    """A fitted linear map from features to targets."""

    weights: Float[Array, "features *targets"]
    intercept: Float[Array, "*targets"]
    penalty: Float[Array, ""]

    def predict(self, features: Numeric) -> Float[Array, "*samples"]:
        """Predict from a matrix with one row per sample, or from one sample's vector."""
        features, width = _checks.table(features, "features"), len(self.weights)
        features = features.reshape(-1, 1) if width == 1 and features.ndim == 1 else features
        if features.shape[-1] != width:
            raise ValueError(
                f"`features` must have the {width} columns that the readout was fitted on, "
                f"got shape {features.shape}."
            )
        predictions = features @ self.weights
        return predictions + jnp.broadcast_to(self.intercept, predictions.shape)


class Classifier(eqx.Module):
    """A readout with one score per class."""

    readout: Readout
    classes: tuple = eqx.field(static=True)

    def predict(self, features: Numeric) -> Array | np.ndarray:
        """The class with the highest score."""
        best, classes = self.readout.predict(features).argmax(axis=-1), np.array(self.classes)
        if classes.dtype.kind in "biuf":
            return jnp.asarray(classes)[best]
        if _checks.is_traced(best):
            raise ValueError(
                f"`labels` must be numbers inside `sweep` or `jit`, got {self.classes[0]!r}. "
                "Number them with np.unique(labels, return_inverse=True)[1]."
            )
        return classes[best]


def fit_ridge(
    features: Numeric, targets: Numeric, penalty: Numeric | None = None, *, folds: Folds = 5
) -> Readout:
    """Minimise ‖features · w + b − targets‖² + penalty · ‖w‖². The intercept b is not penalised.

    Args:
        features: Shape (samples, features). Leave out a washout by slicing.
        targets: Shape (samples,) or (samples, targets).
        penalty: None chooses one for all targets by cross-validation; gradients hold that choice
            fixed. 0 gives the least-squares solution of least norm.
        folds: The number of contiguous blocks to hold out in turn, which keeps the neighbours in
            a time series from leaking into validation; or "loo" to leave out one sample at a time.

    >>> readout = rj.fit_ridge([[0], [1], [2]], [1, 3, 5], penalty=0)
    >>> print(readout.predict([[10]]).round(6))
    [21.]
    """
    features, targets = _checks.table(features, "features"), _checks.table(targets, "targets")
    if len(features) != len(targets):
        raise ValueError(
            f"`targets` must have one row for each of the {len(features)} samples, "
            f"got shape {targets.shape}."
        )
    if penalty is not None:
        penalty = _checks.non_negative(_checks.scalar(penalty, "penalty"), "penalty")
    elif len(features) < 2:
        raise ValueError("Cross-validation needs at least 2 samples, got 1. Give a `penalty`.")
    blocks = len(features) if folds == "loo" else _checks.count(folds, "folds", least=2)
    return _fit(features, targets, penalty, min(blocks, len(features)))


def fit_classifier(
    features: Numeric,
    labels: Numeric,
    penalty: Numeric | None = None,
    *,
    folds: Folds = "loo",
    classes: Numeric | None = None,
) -> Classifier:
    """Ridge regression on one indicator per class.

    Args:
        features: Shape (samples, features).
        labels: Numbers or strings, one per sample.
        penalty: As in `fit_ridge`.
        folds: As in `fit_ridge`. The default is right even for samples sorted by class.
        classes: The possible labels. They are read from `labels` unless those are traced.
    """
    labels = _checks.labels(labels, "labels")
    if classes is None and _checks.is_traced(labels):
        raise ValueError("`classes` must be given when `labels` are traced, got None.")
    known = np.unique(np.asarray(labels if classes is None else classes))
    indicators = jnp.asarray(labels[:, None] == known[None], dtype=float)
    indicators = _checks.require(
        indicators, lambda y: y.any(1, keepdims=True), "labels", "among `classes`"
    )
    return Classifier(fit_ridge(features, indicators, penalty, folds=folds), tuple(known.tolist()))


@eqx.filter_jit
def _fit(features: Array, targets: Array, penalty: Array | None, blocks: int) -> Readout:
    x, y = (values.reshape(len(values), -1) for values in (features, targets))
    x_mean, y_mean = x.mean(axis=0, keepdims=True), y.mean(axis=0, keepdims=True)
    # Centring leaves rounding errors in proportion to the features before it.
    floor = lax.stop_gradient(4 * jnp.finfo(float).eps * jnp.linalg.norm(x))
    x, y = x - x_mean, y - y_mean
    if penalty is None:
        left, singular, _ = _decompose(lax.stop_gradient(x), floor)
        penalty = best_penalty(left, singular, lax.stop_gradient(y), blocks)
    weights = _solve(x, y, penalty, floor)
    shape = targets.shape[1:]
    return Readout(weights.reshape(-1, *shape), (y_mean - x_mean @ weights).reshape(shape), penalty)


def _decompose(x: Array, floor: Array) -> tuple[Array, Array, Array]:
    """The thin SVD, with the directions that hold only rounding errors set to zero.

    XLA merges repeated calls on the same matrix into one.
    """
    left, singular, right = jnp.linalg.svd(x, full_matrices=False)
    real = (singular > floor).astype(float)
    return left * real[None], singular * real, right.T * real[None]


def _reciprocal(values: Array) -> Array:
    return jnp.where(values > 0, 1 / jnp.where(values > 0, values, 1.0), 0.0)


@jax.custom_jvp
def _solve(x: Array, y: Array, penalty: Array, floor: Array) -> Array:
    left, singular, right = _decompose(x, floor)
    return right @ ((singular * _reciprocal(singular**2 + penalty))[:, None] * (left.T @ y))


@_solve.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate the normal equations: the SVD's own derivative fails at equal values."""
    (x, y, penalty, floor), (dx, dy, dpenalty, _) = primals, tangents
    left, singular, right = _decompose(x, floor)
    inverse, projected = _reciprocal(singular**2 + penalty)[:, None], left.T @ y
    weights = _solve(*primals)

    # The residual is penalty · dual + unexplained; keeping them apart survives a zero penalty.
    dual, unexplained = left @ (inverse * projected), y - left @ projected
    pull = dx.T @ (penalty * dual + unexplained) - dpenalty * weights
    inside = inverse * (right.T @ pull + singular[:, None] * (left.T @ (dy - dx @ weights)))
    # Directions that the features do not span yet are held back by the penalty alone.
    opening = dx.T @ (dual + unexplained * _reciprocal(penalty))
    spans_all = jnp.all(singular > 0) & (len(x) >= x.shape[1])
    outside = jnp.where(spans_all, 0.0, opening - right @ (right.T @ opening))
    return weights, right @ inside + outside
