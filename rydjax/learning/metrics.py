"""Scores. As in scikit-learn, the targets come first."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric


def nrmse(targets: Numeric, predictions: Numeric) -> Float[Array, ""]:
    """The root mean square error over the targets' range, averaged over columns.

    This is Eq. 12 of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*.

    >>> print(rj.metrics.nrmse([0, 2], [1, 1]))
    0.5
    """
    targets, squared_error = _squared_error(targets, predictions)
    return jnp.mean(jnp.sqrt(squared_error) / jnp.ptp(targets, axis=0))


def nmse(targets: Numeric, predictions: Numeric) -> Float[Array, ""]:
    """The mean square error over the targets' variance, averaged over columns.

    Predicting the mean scores 1.
    """
    targets, squared_error = _squared_error(targets, predictions)
    return jnp.mean(squared_error / jnp.var(targets, axis=0))


def accuracy(labels: Numeric, predictions: Numeric) -> Float[Array, ""]:
    """The share of predictions that equal their labels, which may be numbers or strings."""
    labels, predictions = (
        _checks.labels(labels, "labels"),
        _checks.labels(predictions, "predictions"),
    )
    _require_same_shape(labels, predictions)
    return jnp.mean(jnp.asarray(labels == predictions), dtype=float)


def _squared_error(targets: Numeric, predictions: Numeric) -> tuple[Array, Array]:
    """The targets as columns, and each column's mean square error."""
    targets, predictions = (
        _checks.table(targets, "targets"),
        _checks.table(predictions, "predictions"),
    )
    targets, predictions = (x.reshape(len(x), -1) for x in (targets, predictions))
    _require_same_shape(targets, predictions)
    varies = "different from one another, since the score is divided by their spread"
    targets = _checks.require(
        targets, lambda y: (y != y[:1]).any(0, keepdims=True), "targets", varies
    )
    return targets, jnp.mean((predictions - targets) ** 2, axis=0)


def _require_same_shape(targets: Array | np.ndarray, predictions: Array | np.ndarray) -> None:
    if targets.shape != predictions.shape:
        raise ValueError(
            f"`predictions` must have the targets' shape {targets.shape}, got {predictions.shape}."
        )
