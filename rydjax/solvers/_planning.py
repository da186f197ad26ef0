"""Step counts shared by evolutions that differ only in their detunings.

Checking every sample would double its cost, and counts taken from a batch would make a sample
depend on its neighbours. Instead a sample's own largest change of detuning puts it on a level,
and each level's counts are found once, on probes at the level's edge.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.states import random_ket
from rydjax.solvers import _control
from rydjax.solvers._interface import Start
from rydjax.solvers._layouts import RealLayout
from rydjax.solvers._propagate import Steps, guided_if_useful

LEVELS = 40
_ONE_PROBE_FROM = 8  # atoms

# The phase, change of detuning × duration, up to which each level reaches. Being irrational keeps
# the edges off the round numbers where inputs gather.
_EDGES = np.sqrt(2) * 2.0 ** np.arange(LEVELS)


@jax.jit
def levels_of(
    shifts: Float[Array, "bases variants *atoms"],
    times: Float[Array, " times"],
) -> tuple[Int[Array, "bases variants"], Bool[Array, "bases levels"]]:
    """Each variant's level, and which levels are in use."""
    phases = abs(shifts).reshape(*shifts.shape[:2], -1).max(axis=-1) * times[-1]
    levels = jnp.sum(phases[..., None] > _EDGES[None, None, :-1], axis=-1)
    return levels, jnp.any(levels[..., None] == np.arange(LEVELS)[None, None], axis=1)


def steps_by_level(
    layout: RealLayout,
    base: RydbergArray,
    times: Float[Array, " times"],
    state: Array | None,
    in_use: Bool[Array, " levels"],
    carried: bool,
    limits: _control.Limits,
) -> tuple[Steps, Int[Array, ""]]:
    """Steps with a leading axis of levels, and a status."""
    starts, aims = _starts(layout, state, carried)
    starts = guided_if_useful(starts, times)
    patterns = _patterns(layout.atoms)
    thorough = _control.needs_thorough(layout, base, times, limits.tolerance)

    # The lowest level is narrow, and in a large array one irregular probe spans it.
    level, pattern, start = np.indices((LEVELS, len(patterns), len(aims))).reshape(3, -1)
    wanted = in_use[level] & ((level > 0) | (pattern == 0) | (layout.atoms < _ONE_PROBE_FROM))
    trials = jnp.asarray(np.column_stack([level, pattern, start]))[jnp.argsort(~wanted)]

    def probe(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, status = carry
        level, pattern, start = trials[index]
        reach = jnp.asarray(_EDGES)[level] / jnp.where(times[-1] > 0, times[-1], jnp.inf)
        system = base.replace(detuning=base.detuning + reach * patterns[pattern])
        state = jax.tree.map(lambda stack: stack[start], starts)
        aim = aims[start] * limits.tolerance
        needed, own = _control.fewest_counts(layout, system, times, state, thorough, limits, aim)
        return counts.at[level].max(needed), jnp.maximum(status, own)

    none_yet = jnp.ones((LEVELS, len(times) + len(base.breaks())), int), jnp.zeros((), int)
    counts, status = lax.fori_loop(0, wanted.sum(), probe, none_yet)
    return Steps(counts, jnp.broadcast_to(thorough, LEVELS)), status


def _patterns(atoms: int) -> Float[Array, "probes atoms"]:
    """Changes of detuning to probe, in units of a level's reach: irregular, all up, all down."""
    irregular = np.cos(2.4 * np.arange(atoms) + 1.2)
    return jnp.asarray(np.stack([irregular, np.ones(atoms), -np.ones(atoms)]))


def _starts(layout: RealLayout, state: Array | None, carried: bool) -> tuple[Start, Array]:
    """The states to probe from, and the share of the tolerance to aim at for each."""
    if not carried:
        return jax.tree.map(lambda x: x[None], layout.start(state)), jnp.array([0.5])
    # A run may wander anywhere, and must take the same steps if it is cut and resumed. So two
    # fixed states decide, and the given one counts only if it is clearly worse than both.
    starts = [(None, 0.5), (random_ket(jax.random.key(0), layout.atoms), 0.5)]
    starts += [] if state is None else [(state, 0.8)]
    packed = jnp.stack([layout.pack(start) for start, _ in starts])
    return Start(packed), jnp.array([aim for _, aim in starts])
