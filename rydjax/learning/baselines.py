"""Classical models to hold a quantum reservoir against."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.learning import metrics
from rydjax.learning._ridge import fit_classifier, fit_ridge
from rydjax.measurement import Measurement
from rydjax.reservoirs._architectures import features_of, is_carried
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs._single_step import single_step
from rydjax.reservoirs._windows import windows
from rydjax.solvers import ClassicalSpins

__all__ = ["compare", "echo_state"]


def compare(
    reservoir: Reservoir,
    series: Numeric,
    targets: Numeric,
    train: Any,
    test: Any,
    *,
    window: int,
    architecture: Callable[..., Any] = single_step,
    measurement: Measurement | None = None,
    key: PRNGKeyArray | None = None,
    others: dict[str, Numeric] | None = None,
    metric: Callable[[Numeric, Numeric], Array] = metrics.nmse,
) -> dict[str, Array]:
    """The test errors of a reservoir and of its baselines, with the same splits and readout.

    Args:
        reservoir: The quantum reservoir. Its classical spins are measured in the same way.
        series: The inputs, shape (steps,) or (steps, columns).
        targets: One row per step.
        train: The steps to fit on, as a slice, indices or a mask.
        test: The steps to score on.
        window: How many steps the linear model, and a single-step reservoir, see at once. For
            samples that are not a series, give 1.
        architecture: `rj.single_step` or `rj.multi_step`.
        measurement: A protocol from `rj.measurement`; the default is exact.
        key: The random key of the shots.
        others: Further models by name, as features with one row per step; see `echo_state`.
        metric: A function `(targets, predictions)`. With `rj.metrics.accuracy`, the targets are
            labels, which may be strings, and the readout is a classifier.

    Returns:
        The error of "quantum", "classical spins", "linear" and each of `others`.
    """
    _checks.instance(reservoir, Reservoir, "reservoir")
    carried, past = is_carried(architecture), windows(series, window)
    classifies = metric is metrics.accuracy
    targets = (_checks.labels if classifies else _checks.table)(targets, "targets")
    tables = {name: _checks.table(values, name) for name, values in (others or {}).items()}
    for name, values in [("targets", targets), *tables.items()]:
        if len(values) != len(past):
            raise ValueError(
                f"`{name}` must have a row for each of the {len(past)} steps, got {len(values)}."
            )
    train, test = (_rows(x, len(past)) for x in (train, test))
    fit = fit_classifier if classifies else fit_ridge
    arrays = {"quantum": reservoir, "classical spins": reservoir.replace(solver=ClassicalSpins())}
    models = {
        name: features_of(array, series if carried else past, carried, measurement, key)
        for name, array in arrays.items()
    }
    return {
        name: metric(targets[test], fit(x[train], targets[train]).predict(x[test]))
        for name, x in (models | {"linear": past} | tables).items()
    }


def echo_state(
    series: Numeric, units: int, *, seed: int = 0, **options: Any
) -> Float[np.ndarray, "steps units"]:
    """The states of an echo state network from reservoirpy, which `rydjax[baselines]` installs.

    `options` go to `reservoirpy.nodes.Reservoir`. The spectral radius `sr` defaults to 0.9, and the
    input reaches every unit.
    """
    from reservoirpy.nodes import Reservoir

    series = np.asarray(_checks.table(series, "series"))
    options = {"sr": 0.9, "input_connectivity": 1.0} | options
    network = Reservoir(_checks.count(units, "units"), seed=seed, **options)
    return np.asarray(network.run(series.reshape(len(series), -1)))


def _rows(selection: Any, steps: int) -> np.ndarray:
    try:
        return np.arange(steps)[selection]
    except IndexError as error:
        raise ValueError(f"`train` and `test` must select among {steps} steps: {error}") from None
