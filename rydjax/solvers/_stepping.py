"""Advance a packed state by a given number of equal split steps."""

from collections.abc import Callable

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from rydjax.physics._tensors import kronecker_apply
from rydjax.physics.rydberg import RydbergArray, occupations
from rydjax.solvers import _generators
from rydjax.solvers._compositions import Composition
from rydjax.solvers._layouts import RealLayout

Stepper = Callable[[Array, Float[Array, ""], Int[Array, ""]], Array]
"""(packed state, duration, step count) -> packed state. Reverse-mode differentiable."""

_SAVED_STATES = 16  # kept for the backward pass, however many steps there are


def stepper(layout: RealLayout, system: RydbergArray, composition: Composition) -> Stepper:
    main, remainder, shift = _generators.generators(system, layout.mixed)
    generators = jnp.stack([main, remainder] if layout.has_remainder else [main])
    half = len(composition.maps) // 2  # the second half mirrors the first
    chosen = jax.nn.one_hot(composition.is_remainder[:half].astype(int), len(generators))
    weight_powers = composition.maps[:half, None] ** np.arange(_generators.ORDERS)[None]
    series = weight_powers[:, :, None] * chosen[:, None]  # (maps, orders, generators)
    weights, turns, phase_of_stage = _phases(layout, system, composition)
    energies, shifts = system.energies(), jnp.broadcast_to(shift, (1, layout.atoms))

    def advance(packed: Array, duration: Array, count: Array) -> Array:
        step = duration / count.astype(float)
        lengths = step * weights[:, None]
        angles = _sum_over_excited(turns - lengths * shifts) - lengths * energies[None]
        tables = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1).astype(layout.dtype)
        maps = jnp.tensordot(series, _generators.powers(step * generators))
        factors = jax.vmap(layout.factors)(maps)
        packed = _repeat(layout, packed, count, tables, phase_of_stage, factors)
        if layout.dtype != np.float64:  # rounded matrices make the norm drift steadily
            packed /= lax.stop_gradient(layout.norm(packed)).astype(layout.dtype)
        return packed

    return advance


def _phases(
    layout: RealLayout, system: RydbergArray, composition: Composition
) -> tuple[Float[Array, " tables"], Float[Array, "tables atoms"], np.ndarray]:
    """Each distinct phase's weight and turn about z, and which one each stage takes.

    Turns change the frame between maps. The phase that ends a step is merged with the one that
    starts the next; the last two phases enter from the lab frame and leave for it.
    """
    stage = np.arange(len(composition.maps))
    phase_of_stage = stage if layout.has_remainder else np.minimum(stage, len(stage) - stage)
    distinct = phase_of_stage.max() + 1
    edge = composition.phases[:1]
    weights = jnp.concatenate([2 * edge, composition.phases[1:distinct], edge, edge])

    frames = jnp.where(composition.is_remainder, _generators.REMAINDER_TURN, 0.0)
    between = (jnp.roll(frames, 1) - frames)[:distinct, None].repeat(layout.atoms, axis=1)
    drive = jnp.broadcast_to(_generators.frame(system), (1, layout.atoms))
    return weights, jnp.concatenate([between, -drive, drive]), phase_of_stage


def _sum_over_excited(values: Float[Array, "tables atoms"]) -> Float[Array, "tables basis"]:
    """Σᵢ valuesᵢ nᵢ for every basis state."""
    split = values.shape[1] // 2
    high = values[:, :split] @ occupations(split).T
    low = values[:, split:] @ occupations(values.shape[1] - split).T
    return (high[:, :, None] + low[:, None, :]).reshape(len(values), -1)


def _repeat(
    layout: RealLayout,
    packed: Array,
    count: Int[Array, ""],
    tables: Array,
    phase_of_stage: np.ndarray,
    factors: list[Array],
) -> Array:
    stage = np.arange(len(phase_of_stage))
    map_of_stage = np.minimum(stage, stage[::-1])
    entering = np.array([len(tables) - 2, *phase_of_stage[1:]])

    @jax.checkpoint
    def run_stage(packed: Array, indices: tuple[Array, Array]) -> tuple[Array, None]:
        phase, one_atom = indices
        packed = layout.rotate(packed, tables[phase])
        return kronecker_apply(packed, [factor[one_atom] for factor in factors]), None

    def run_step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done, packed = carry
        phases = jnp.where(done == 0, entering, phase_of_stage)
        advanced = lax.scan(run_stage, packed, (phases, map_of_stage))[0]
        return done + 1, jnp.where(done < count, advanced, packed)

    # Under vmap all samples share the loop and its counter; those that have finished stand still.
    longest = eqxi.unvmap_max(count)
    _, packed = eqxi.while_loop(
        lambda carry: carry[0] < longest,
        run_step,
        (jnp.zeros_like(longest), packed),
        kind="checkpointed",
        checkpoints=_SAVED_STATES,
    )
    return layout.rotate(packed, tables[-1])
