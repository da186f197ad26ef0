"""For calls that take either architecture as an argument."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array, Float

from rydjax._checks import Numeric
from rydjax._estimates import values_of
from rydjax.measurement._interface import Measurement, as_measurement
from rydjax.reservoirs._multi_step import multi_step
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs._single_step import single_step


def is_carried(architecture: Callable[..., Any]) -> bool:
    if architecture not in (single_step, multi_step):
        raise ValueError(
            f"`architecture` must be rj.single_step or rj.multi_step, got {architecture!r:.80}."
        )
    return architecture is multi_step


def as_single_measurement(measurement: Measurement | None, reservoir: Reservoir) -> Measurement:
    """A measurement that gives one row of features per sample."""
    measurement = as_measurement(measurement, reservoir.observables)
    if any(measurement.shown_axes()):
        raise ValueError("`measurement` must have one number of `shots`, and no `repetitions`.")
    return measurement


def features_of(
    reservoir: Reservoir, inputs: Numeric, carried: bool, measurement: Measurement | None, key: Any
) -> Float[Array, "samples features"]:
    options = {"measurement": as_single_measurement(measurement, reservoir), "key": key}
    if carried:
        return values_of(multi_step(reservoir, inputs, **options)[0])
    return values_of(single_step(reservoir, inputs, **options))
