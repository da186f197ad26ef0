"""Closed-loop forecasting: each prediction is the next input."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._chunks import scan_chunks
from rydjax._estimates import values_of
from rydjax._memory import chunk_size
from rydjax.measurement import Measurement
from rydjax.physics.states import as_state
from rydjax.reservoirs._architectures import as_single_measurement, is_carried
from rydjax.reservoirs._batch import Evolution, Sample, evolution_for
from rydjax.reservoirs._encode import checked_inputs, encode_one
from rydjax.reservoirs._multi_step import LONGEST_BLOCK, multi_step
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs._single_step import single_step
from rydjax.solvers._interface import Start


def forecast(
    reservoir: Reservoir,
    readout: Any,
    history: Numeric,
    steps: int,
    state: Numeric | None = None,
    *,
    architecture: Callable[..., Any] = single_step,
    bounds: tuple[Numeric, Numeric] | None = None,
    measurement: Measurement | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, "steps *columns"]:
    """Continue a series by feeding a reservoir its own predictions, in a compiled loop.

    Args:
        reservoir: What to run.
        readout: A readout fitted to predict the series' next value, or any JAX function from a
            matrix of features to a row of predictions for each.
        history: The series so far, shape (length,) or (length, columns). For `single_step` it is
            exactly one window. For `multi_step` it is run through first, and may be long.
        steps: How many values to predict.
        state: The state that every step starts from, or for `multi_step` that the history does.
        architecture: `rj.single_step` or `rj.multi_step`.
        bounds: (lowest, highest), to clip each prediction to, so that the loop cannot run away.
        measurement: A protocol from `rj.measurement`; the default is exact.
        key: The random key of the shots. Step i draws from `fold_in(key, i)`.
    """
    _checks.instance(reservoir, Reservoir, "reservoir")
    carried, history = is_carried(architecture), _checks.table(history, "history")
    steps = _checks.count(steps, "steps")
    predict = getattr(readout, "predict", readout)
    if not callable(predict):
        raise ValueError(f"`readout` must be a fitted readout or a function, got {readout!r:.80}.")
    edges = (-np.inf, np.inf) if bounds is None else bounds
    lowest, highest = (_checks.as_array(edge, "bounds") for edge in edges)
    highest = _checks.unless(~(lowest <= highest).all(), highest, "`bounds` must be in order.")
    state = None if state is None else as_state(state, reservoir.system.n_atoms, positive=True)
    if carried and len(history) > 1:
        state, history = multi_step(reservoir, history[:-1], state)[1], history[-1:]

    measurement = as_single_measurement(measurement, reservoir)
    evolution = evolution_for(reservoir, _as_input(history, carried), state, measurement)
    loop = _Loop(reservoir, evolution, predict, state, lowest, highest, carried)

    def run_block(carry: _Carry, rows: tuple, valid: Array) -> tuple[_Carry, Array]:
        *result, status = _run_block(loop, carry, rows, jnp.asarray(valid))
        result = evolution.unless_failed(tuple(result), status)
        return result[0], _checks.finite(result[1], "readout.predict(features)")

    memory = reservoir.solver.no_plans(evolution.layout, loop.encoded(history)[0], evolution.times)
    carry = _Carry(history, evolution.layout.pack(state) if carried else None, memory)
    rows = np.arange(steps), measurement.keys(key, (steps,))
    block = chunk_size(LONGEST_BLOCK, evolution.row_bytes())
    kept = 2 * block * evolution.kept_bytes()
    return scan_chunks(
        run_block, carry, rows, block, "forecast", kept_bytes=kept, also_traced=loop
    )[1]


class _Carry(NamedTuple):
    window: Array
    packed: Array | None
    plans: PyTree


class _Loop(eqx.Module):
    reservoir: Reservoir
    evolution: Evolution
    predict: Callable[..., Any]
    state: Array | None
    lowest: Array
    highest: Array
    carried: bool = eqx.field(static=True)

    def encoded(self, window: Array) -> tuple[Any, Array | None]:
        x = checked_inputs(self.reservoir, _as_input(window, self.carried)[None])[0]
        return encode_one(self.reservoir.encoding, self.reservoir.system, x)

    def step(self, carry: _Carry, key: Array | None) -> tuple[_Carry, tuple[Array, Array]]:
        evolution, (system, shift) = self.evolution, self.encoded(carry.window)
        layout, plan, plans, planned = evolution.layout, None, carry.plans, 0
        if plans is not None and shift is not None:
            setting = self.reservoir.system, shift, evolution.times.ravel(), self.state
            plan, plans, planned = evolution.solver.recall_plan(
                layout, plans, *setting, self.carried
            )
        start = layout.start(self.state) if carry.packed is None else Start(carry.packed)
        packed, found, status = evolution.run(start, Sample(system, plan, key, None))

        features = values_of(evolution.features(jax.tree.map(lambda x: x[None], found), (1,)))
        value, shape = jnp.asarray(self.predict(features), float), carry.window.shape[1:]
        if value.size != np.prod(shape):
            raise ValueError(
                f"`readout` must predict one row of `history`, of shape {shape}, for each sample. "
                f"It gave shape {value.shape} for one."
            )
        value = value.reshape(shape).clip(self.lowest, self.highest)
        window = jnp.concatenate([carry.window[1:], value[None]])
        carry = _Carry(window, packed if self.carried else None, plans)
        return carry, (value, jnp.maximum(status, planned))


@eqx.filter_jit
def _run_block(
    loop: _Loop, carry: _Carry, rows: tuple, valid: Array
) -> tuple[_Carry, Array, Array]:
    def idle(carry: _Carry, _: Array | None) -> tuple[_Carry, tuple[Array, Array]]:
        return carry, (carry.window[-1], jnp.zeros((), int))

    def step(carry: _Carry, row: tuple) -> tuple[_Carry, tuple[Array, Array]]:
        return lax.cond(row[0] < valid, lambda *x: loop.step(*x), idle, carry, row[1])

    carry, outputs = lax.scan(step, carry, (jnp.arange(len(rows[0])), rows[1]))
    return carry, *outputs


def _as_input(window: Array, carried: bool) -> Array:
    return window[0] if carried else window.ravel()
