"""Design a reservoir by gradient descent on its validation error."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._progress import progress
from rydjax.learning._limits import Limits, Ranges, choose
from rydjax.learning._ridge import Readout, fit_ridge
from rydjax.learning.metrics import nmse
from rydjax.measurement import Gaussian, Measurement
from rydjax.measurement._shots import Protocol
from rydjax.physics import waveforms
from rydjax.reservoirs._architectures import as_single_measurement, features_of, is_carried
from rydjax.reservoirs._encode import encode_one
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs._single_step import single_step


class Training(NamedTuple):
    """What `train` returns."""

    reservoir: Reservoir
    """The one with the lowest validation error."""
    readout: Readout
    """Fitted to that reservoir's features, on all samples after the washout."""
    history: Float[np.ndarray, " steps+1"]
    """The validation NMSE at the start and after each step."""


def train(
    reservoir: Reservoir,
    inputs: Numeric,
    targets: Numeric,
    trainable: str | Iterable[str],
    *,
    architecture: Callable[..., Any] = single_step,
    measurement: Measurement | None = None,
    key: PRNGKeyArray | None = None,
    limits: Ranges | None = None,
    min_spacing: Numeric | None = None,
    optimiser: Any = None,
    steps: int = 100,
    washout: int = 0,
    validation: float = 0.4,
    penalty: Numeric | None = None,
) -> Training:
    """Minimise the logarithm of the validation NMSE, refitting the readout at every step.

    Args:
        reservoir: The starting point. A parameter that is one number stays one number; to train
            it atom by atom, start from one value per atom.
        inputs: As for the architecture.
        targets: One row per input.
        trainable: Parameters by name, like "positions", "rabi", "detuning", "phase", "rate",
            "times" or "encoding". Any part of a path like "system.jumps.0.rate" is a name.
        architecture: `rj.single_step` or `rj.multi_step`.
        measurement: The shot budget, as a protocol from `rj.measurement`. Its Gaussian model is
            used, with fresh noise at every step.
        key: The random key of that noise.
        limits: A range (lowest, highest) for some of the names; None leaves a side open. Rates and
            times never go below zero, nor times beyond the end of a waveform.
        min_spacing: The least distance between two atoms.
        optimiser: Any optax optimiser. The default is Adam, with a rate that decays from 0.05.
        steps: How many updates to make.
        washout: How many samples to leave out at the start.
        validation: The share of the other samples, at the end, on which the error is measured.
        penalty: As in `fit_ridge`.
    """
    import optax  # slow to import

    _checks.instance(reservoir, Reservoir, "reservoir")
    steps = _checks.count(steps, "steps", least=0)
    task = _Task(
        reservoir, inputs, targets, architecture, measurement, washout, validation, penalty
    )
    key = None if measurement is None else _checks.random_key(key)
    trained = choose(reservoir, trainable)
    example = encode_one(reservoir.encoding, reservoir.system, task.inputs[0])[0]
    end = min((float(wave.end()) for wave in waveforms.among(example.fields)), default=np.inf)
    region = Limits(reservoir, trained, limits or {}, min_spacing, end)
    values, fixed = eqx.partition(reservoir, trained)
    values, allowed = region.project(values)
    if not allowed:
        raise ValueError("`min_spacing` must leave the atoms room within the `limits`.")

    if optimiser is None:
        optimiser = optax.adam(optax.cosine_decay_schedule(0.05, steps + 1))
    update, state = optax.with_extra_args_support(optimiser).update, optimiser.init(values)

    @eqx.filter_jit
    def descend(values: Any, state: Any, key: Any, loss: Array, slope: Any) -> tuple:
        def objective(values: Reservoir) -> Array:  # for line searches
            return task.loss(region.project(values)[0], fixed, key)[0]

        slope = jax.tree.map(jnp.conj, slope)
        change, state = update(slope, state, values, value=loss, grad=slope, value_fn=objective)
        moved, allowed = region.project(optax.apply_updates(values, change))
        return jax.tree.map(lambda new, old: jnp.where(allowed, new, old), moved, values), state

    history, best = [], (values, None)
    with progress("training", steps + 1) as bar:
        for step in range(steps + 1):
            noise = None if key is None else jax.random.fold_in(key, step)
            try:
                (loss, features), slope = _loss_and_slope(task, values, fixed, noise)
                history.append(float(jnp.exp(loss)))
                if history[-1] <= min(history):
                    best = values, features
                if step < steps:
                    values, state = descend(values, state, noise, loss, slope)
            except RuntimeError as error:
                if not history:
                    raise
                reason = _checks.reason_of(error) or error
                warnings.warn(f"Training stopped early, at step {step}: {reason}", stacklevel=2)
                break
            bar.set_postfix_str(f"NMSE {history[-1]:.3g}, best {min(history):.3g}", refresh=False)
            bar.update()
    readout = fit_ridge(best[1], task.targets, penalty)
    return Training(eqx.combine(best[0], fixed), readout, np.array(history))


class _Task(eqx.Module):
    inputs: Array
    targets: Array
    """After the washout."""
    measurement: Measurement
    penalty: Array | None
    carried: bool = eqx.field(static=True)
    fitted: int = eqx.field(static=True)
    """How many of the targets the readout sees."""

    def __init__(
        self,
        reservoir: Reservoir,
        inputs: Numeric,
        targets: Numeric,
        architecture: Callable[..., Any],
        measurement: Measurement | None,
        washout: int,
        validation: float,
        penalty: Numeric | None,
    ) -> None:
        inputs, targets = _checks.table(inputs, "inputs"), _checks.table(targets, "targets")
        if len(inputs) != len(targets):
            raise ValueError(
                f"`targets` must have one row for each of the {len(inputs)} inputs, "
                f"got shape {targets.shape}."
            )
        self.carried = is_carried(architecture)
        self.targets = targets[_checks.count(washout, "washout", least=0) :]
        self.inputs = inputs if self.carried else inputs[washout:]
        self.fitted = round(len(self.targets) * (1 - validation))
        if not 2 <= self.fitted <= len(self.targets) - 2:
            raise ValueError(
                "`washout` and `validation` must leave two samples or more to fit and to validate "
                f"on, got {washout} and {validation} with {len(targets)} samples."
            )
        nmse(self.targets[self.fitted :], self.targets[self.fitted :])  # refuses constant targets
        model = Gaussian(measurement) if isinstance(measurement, Protocol) else measurement
        self.measurement = as_single_measurement(model, reservoir)
        if penalty is not None:
            penalty = _checks.non_negative(_checks.scalar(penalty, "penalty"), "penalty")
        self.penalty = penalty

    def loss(self, values: Reservoir, fixed: Reservoir, key: Any) -> tuple[Array, Array]:
        """The logarithm of the validation NMSE, and the features after the washout."""
        reservoir, cut = eqx.combine(values, fixed), self.fitted
        features = features_of(reservoir, self.inputs, self.carried, self.measurement, key)
        features = features[-len(self.targets) :]
        readout = fit_ridge(features[:cut], self.targets[:cut], self.penalty)
        error = nmse(self.targets[cut:], readout.predict(features[cut:]))
        return jnp.log(error + 1e-300), features


@eqx.filter_jit
def _loss_and_slope(task: _Task, values: Reservoir, fixed: Reservoir, key: Any) -> tuple:
    return jax.value_and_grad(task.loss, has_aux=True)(values, fixed, key)
