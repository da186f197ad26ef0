"""Take a schedule's steps, forwards for the state and backwards for its gradient.

The backward pass stores no stage. It undoes each one with its inverse, which costs no more than
the stage did. Undoing damping magnifies rounding errors, so the state is replaced often enough by
one recomputed from a few checkpoints. A closed or weakly open system never needs that.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PyTree

from rydjax._linearise import call_with_adjoint
from rydjax.physics._tensors import kronecker_apply, take
from rydjax.solvers._layouts import RealLayout
from rydjax.solvers._schedules import Operators, Schedule, Step

_CHECKPOINTS = 10  # bisection among them stays near n log n up to some thousand recomputations
_EMPTY = np.iinfo(int).max


def advance(schedule: Schedule, packed: Array) -> Array:
    """The state after all the steps. Differentiable in both modes."""
    layout = schedule.layout
    packed = call_with_adjoint(_forward, _backward, (schedule, packed))
    if layout.dtype != np.float64:  # rounded matrices make the norm drift steadily
        norm = lax.stop_gradient(layout.norm(packed)).astype(layout.dtype)
        packed /= jnp.where(norm > 0.5, norm, 1)  # a difference of two states has no trace
    return packed


def _forward(inputs: tuple[Schedule, Array]) -> Array:
    schedule, packed = inputs
    # Under vmap all samples share the loop and its counter; those that have finished stand still.
    packed = _take_steps(schedule, packed, 0, eqxi.unvmap_max(schedule.count))
    return schedule.layout.rotate(packed, schedule.leaving())


def _take_steps(schedule: Schedule, packed: Array, first: Array | int, stop: Array) -> Array:
    def take_step(index: Array, packed: Array) -> Array:
        (tables, factors), _, stages = schedule.step(index)
        (phases, maps), count = _without_idle(stages, schedule.idle)

        def take_stage(stage: Array, packed: Array) -> Array:
            packed = schedule.layout.rotate(packed, tables[take(phases, stage)])
            return kronecker_apply(packed, [factor[take(maps, stage)] for factor in factors])

        advanced = lax.fori_loop(0, count, take_stage, packed)
        if schedule.is_conditioned:
            advanced /= schedule.layout.norm(advanced).astype(advanced.dtype)
        return jnp.where(_is_due(schedule, index), advanced, packed)

    return lax.fori_loop(first, stop, take_step, packed)


def _without_idle(stages: tuple[Array, Array], idle: Array | None) -> tuple[tuple, Array | int]:
    """The stages that do something, moved to the front, and how many they are."""
    (phases, maps), place = stages, np.arange(len(stages[0]))
    if idle is None:
        return stages, len(place)
    idle, middle = -eqxi.unvmap_max(-idle), len(place) // 2
    kept = jnp.where(place < middle - idle, place, place + 2 * idle).clip(max=place[-1])
    phases = phases[jnp.where(place == middle - idle, middle, kept)]
    return (phases, maps[kept]), len(place) - 2 * idle


def _is_due(schedule: Schedule, index: Array) -> Array:
    """Outside `vmap` the second test is plainly true, which lets XLA drop a pass over the state."""
    return (index < schedule.count) | (schedule.count == eqxi.unvmap_max(schedule.count))


class _Pair(NamedTuple):
    """A state and its cotangent at the same moment."""

    state: Array
    cotangent: Array


class _Stack(NamedTuple):
    states: Array
    places: Int[Array, " checkpoints"]
    """How many segments lie before each state, in increasing order."""


def _backward(varied: PyTree, fixed: PyTree, output: Array, cotangent: Array) -> PyTree:
    schedule, packed = eqx.combine(varied, fixed)
    layout, total = schedule.layout, eqxi.unvmap_max(schedule.count)

    def rebuilt(parameters: Schedule) -> Schedule:
        return eqx.combine(parameters, fixed[0])

    def undo_steps(first: Array | int, stop: Array, carry: tuple) -> tuple[_Pair, Schedule]:
        def undo_step(undone: Array, carry: tuple) -> tuple[_Pair, Schedule]:
            (pair, gradient), index = carry, stop - 1 - undone
            step = schedule.step(index)
            pull = jax.vjp(lambda x: rebuilt(x).step(index).operators, varied[0])[1]
            unchanged = pair, jax.tree.map(jnp.zeros_like, step.operators)
            pair, change = jax.tree.map(
                partial(jnp.where, _is_due(schedule, index)), _undo(layout, step, pair), unchanged
            )
            return pair, jax.tree.map(jnp.add, gradient, *pull(change))

        return lax.fori_loop(0, stop - first, undo_step, carry)

    table, pull = jax.vjp(lambda x: rebuilt(x).leaving(), varied[0])
    pair, change = _unrotate(layout, table, _Pair(output, cotangent))
    carry = pair, *pull(change)

    if layout.mixed:
        # Magnified rounding errors may take half the digits.
        allowed = -np.log(jnp.finfo(layout.dtype).eps) / 2
        steps = (allowed / schedule.damping).clip(1, 1e15).astype(int)
        length = -eqxi.unvmap_max(-steps)

        def undo_segment(loop: tuple) -> tuple:
            stop, carry, stack = loop
            place = (stop - 1) // length
            pair, gradient = undo_steps(place * length, stop, carry)
            state, stack = _recompute(schedule, stack, place, length)
            return place * length, (pair._replace(state=state), gradient), stack

        stack = _Stack(
            jnp.broadcast_to(packed, (_CHECKPOINTS, packed.size)),
            jnp.full(_CHECKPOINTS, _EMPTY).at[0].set(0),
        )
        carry = lax.while_loop(lambda loop: loop[0] > 0, undo_segment, (total, carry, stack))[1]
    else:
        carry = undo_steps(0, total, carry)
    return carry[1], None if varied[1] is None else carry[0].cotangent


def _recompute(
    schedule: Schedule, stack: _Stack, place: Array, length: Array
) -> tuple[Array, _Stack]:
    """The state after `place` segments. Checkpoints halve the way from the nearest earlier one."""

    def top(stack: _Stack) -> Array:
        return jnp.sum(stack.places <= place) - 1

    def push(stack: _Stack) -> _Stack:
        (states, places), slot = stack, top(stack) + 1
        goal = jnp.where(slot == _CHECKPOINTS - 1, place, (places[slot - 1] + place + 1) // 2)
        state = _take_steps(schedule, states[slot - 1], places[slot - 1] * length, goal * length)
        return _Stack(states.at[slot].set(state), places.at[slot].set(goal))

    stack = lax.while_loop(lambda stack: stack.places[top(stack)] < place, push, stack)
    return stack.states[top(stack)], stack


def _undo(layout: RealLayout, step: Step, pair: _Pair) -> tuple[_Pair, Operators]:
    """The pair before a step, and the cotangents of the step's operators."""
    (tables, factors), inverses, stages = step

    def undo_stage(carry: tuple, stage: tuple[Array, Array]) -> tuple[tuple, None]:
        ((state, cotangent), change), (phase, one_atom) = carry, stage
        changes = []
        # The factors commute, so they are undone in the order that needs no transposition.
        for factor, inverse, total in zip(factors, inverses, change.factors, strict=True):
            inverse = inverse[one_atom]
            state = kronecker_apply(state, [inverse])
            cotangent = kronecker_apply(cotangent, [factor[one_atom].T])
            overlap = _overlap(state, cotangent, len(inverse))
            pulled = jnp.matmul(overlap, inverse.T, precision=lax.Precision.HIGHEST)
            changes.append(total.at[one_atom].add(pulled))
        pair, pulled = _unrotate(layout, tables[phase], _Pair(state, cotangent))
        return (pair, Operators(change.tables.at[phase].add(pulled), changes)), None

    nothing = jax.tree.map(jnp.zeros_like, step.operators)
    return lax.scan(undo_stage, (pair, nothing), stages, reverse=True)[0]


def _overlap(state: Array, cotangent: Array, size: int) -> Array:
    """The product summed over all but the trailing axis, of this size."""
    # XLA leaves one long sum to one core, and would join the partial sums without the barrier.
    blocks = (x.reshape(max(x.size >> 16, 1), -1, size) for x in (state, cotangent))
    parts = jnp.einsum("kma,kmb->kab", *blocks, precision=lax.Precision.HIGHEST)
    return lax.optimization_barrier(parts).sum(axis=0)


def _unrotate(layout: RealLayout, table: Array, pair: _Pair) -> tuple[_Pair, Array]:
    """The pair before a phase, and the table's cotangent along the unit circle."""
    signs = np.array([[1], [-1]], layout.dtype)
    change = layout.angle_cotangent(*pair)[None] * (table * signs)[::-1]
    return _Pair(*(layout.rotate(x, table * signs) for x in pair)), change
