"""The default solver."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from rydjax import _checks
from rydjax._chunks import map_chunks, vectorise
from rydjax._linearise import worth_keeping
from rydjax._memory import chunk_size
from rydjax.physics.rydberg import RydbergArray
from rydjax.solvers import _chebyshev, _control, _planning
from rydjax.solvers._interface import Reader, Solver, Start, as_tolerance
from rydjax.solvers._layouts import CHECKPOINTS, DensityLayout, KetLayout, RealLayout
from rydjax.solvers._propagate import Steps, guided_if_useful, propagate

_PRECISIONS = {"double": (np.dtype("float64"), 1e-5), "single": (np.dtype("float32"), 1e-4)}


class SplitStep(Solver):
    """A fourth-order split-step method in real arithmetic that controls its own error.

    Args:
        tolerance: The largest error in the value of any Pauli string, per evolution. The default
            is 1e-5, or 1e-4 in single precision, where rounding alone can come near 1e-5.
        precision: "double", or "single" for GPUs with slow doubles.
        max_steps: An evolution that needs more steps raises an error instead of stalling.
    """

    tolerance: float = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        tolerance: float | None = None,
        *,
        precision: Literal["double", "single"] = "double",
        max_steps: int = 100_000,
    ) -> None:
        if precision not in _PRECISIONS:
            raise ValueError(f"`precision` must be 'double' or 'single', got {precision!r}.")
        self.tolerance = _PRECISIONS[precision][1] if tolerance is None else as_tolerance(tolerance)
        self.precision = precision
        self.max_steps = _checks.count(max_steps, "max_steps")

    @property
    def _dtype(self) -> np.dtype:
        return _PRECISIONS[self.precision][0]

    @property
    def _limits(self) -> _control.Limits:
        return _control.Limits(self.tolerance, self.max_steps)

    def layout(self, system: RydbergArray, mixed: bool) -> RealLayout:
        has_remainder = not all(jump.is_covariant for jump in system.jumps)
        mixed = mixed or bool(system.jumps)
        kind = DensityLayout if mixed else KetLayout
        return kind(system.n_atoms, mixed, self._dtype, has_remainder)

    def failures(self, atoms: int) -> list[str]:
        return _control.failures(atoms, self._dtype, self._limits)

    def advance(
        self,
        layout: RealLayout,
        system: RydbergArray,
        times: Float[Array, " times"],
        start: Start,
        read: Reader,
        plan: Steps | None = None,
    ) -> tuple[Array, PyTree, Int[Array, ""]]:
        if _chebyshev.applies(layout, system):
            return _chebyshev.propagate(layout, system, times, start.packed, read, self._limits)
        start = guided_if_useful(start, times)
        if plan is not None:
            return *propagate(layout, system, times, start, plan, read), jnp.zeros((), int)

        setting, fixed_start = lax.stop_gradient(((system, times), start))
        thorough = _control.needs_thorough(layout, *setting, self.tolerance)
        found = _control.search(layout, *setting, fixed_start, thorough, self._limits)
        if len(times) > CHECKPOINTS:
            guided = start.guide is not None
            steps = worth_keeping(
                _control.fewest_steps(found, *setting, self._limits, thorough, guided)
            )
            status = _control.final_status(found, *setting, steps.counts, self._limits)
            return *propagate(layout, system, times, start, steps, read), status
        steps = worth_keeping(Steps(jnp.where(found.status == 0, found.counts, 1), thorough))
        states = _already_computed(
            system, times, start, layout=layout, steps=steps, states=found.states
        )
        readings = lax.map(lambda row: read(*row), (states, jnp.arange(len(times))))
        return states[-1], readings, found.status

    def plan(
        self,
        layout: RealLayout,
        bases: RydbergArray,
        shifts: Float[Array, "bases variants *atoms"],
        times: Float[Array, " times"],
        states: Array | None,
        carried: bool,
    ) -> Steps | None:
        if _chebyshev.applies(layout, bases):
            return None
        bases, shifts, times, states = lax.stop_gradient((bases, shifts, times, states))
        levels, in_use = _planning.levels_of(shifts, times)

        def plan_chunk(chunk: PyTree) -> Steps:
            steps, status = _plan_levels(layout, times, carried, self._limits, chunk)
            return self.unless_failed(steps, status, layout.atoms)

        size = chunk_size(len(levels), layout.state_bytes())
        by_level = map_chunks(
            plan_chunk, (bases, states, in_use), size, "choosing steps", also_traced=times
        )
        return _look_up(by_level, levels)

    def no_plans(self, layout: RealLayout, system: RydbergArray, times: Array) -> Steps | None:
        if _chebyshev.applies(layout, system):
            return None
        counts = jnp.zeros((_planning.LEVELS, times.size + len(system.breaks())), int)
        return Steps(counts, jnp.zeros(len(counts), bool))

    def recall_plan(
        self,
        layout: RealLayout,
        memory: Steps,
        base: RydbergArray,
        shift: Float[Array, "*atoms"],
        times: Float[Array, " times"],
        state: Array | None,
        carried: bool,
    ) -> tuple[Steps, Steps, Int[Array, ""]]:
        base, shift, times, state = lax.stop_gradient((base, shift, times, state))
        ((level,),), (in_use,) = _planning.levels_of(shift[None, None], times)

        def learn() -> tuple[Steps, Array]:
            setting = layout, base, times, state, in_use, carried, self._limits
            found, status = _planning.steps_by_level(*setting)
            return jax.tree.map(lambda x, y: x.at[level].set(y[level]), memory, found), status

        known = memory.counts[level, 0] > 0
        memory, status = lax.cond(known, lambda: (memory, jnp.zeros((), int)), learn)
        return jax.tree.map(lambda table: table[level], memory), memory, status


@eqx.filter_jit
def _plan_levels(
    layout: RealLayout, times: Array, carried: bool, limits: _control.Limits, chunk: PyTree
) -> tuple[Steps, Array]:
    def plan_one(base: RydbergArray, state: Array | None, in_use: Array) -> tuple[Steps, Array]:
        return _planning.steps_by_level(layout, base, times, state, in_use, carried, limits)

    return vectorise(plan_one, *chunk)


@jax.jit
@jax.vmap
def _look_up(by_level: Steps, levels: Array) -> Steps:
    return jax.tree.map(lambda table: table[levels], by_level)


@eqx.filter_custom_jvp
def _already_computed(
    system: RydbergArray,
    times: Array,
    start: Start,
    *,
    layout: RealLayout,
    steps: Steps,
    states: Array,
) -> Array:
    """The states that the search ended on. Only a derivative has to compute them again."""
    return states


@_already_computed.def_jvp
def _recompute_with_tangents(
    primals: tuple, tangents: tuple, *, layout: RealLayout, steps: Steps, states: Array
) -> tuple[Array, Array]:
    def evolve(system: RydbergArray, times: Array, start: Start) -> Array:
        return propagate(layout, system, times, start, steps, lambda state, _: state)[1]

    # Under vmap the result must be batched as it is without derivatives.
    same = _already_computed(*primals, layout=layout, steps=steps, states=states)
    return same, eqx.filter_jvp(evolve, primals, tangents)[1]
