"""The multi-step architecture: one state is carried through a series of inputs."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, scan_chunks, vectorise
from rydjax._memory import chunk_size
from rydjax.measurement import Estimate
from rydjax.measurement._interface import Measurements
from rydjax.reservoirs._batch import Evolution, Sample, flatten_rows, prepare
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.solvers._interface import Layout, Start

LONGEST_BLOCK = 64  # steps in one compiled call

Keep = Callable[[Layout, Array, Estimate], PyTree]
"""What to keep of a step, given all realisations' packed states and measurements."""


def multi_step(
    reservoir: Reservoir,
    inputs: Numeric,
    state: Numeric | None = None,
    *,
    positions: Numeric | None = None,
    measurement: Measurements = None,
    key: PRNGKeyArray | None = None,
    distributed: bool = False,
) -> tuple[Any, Array]:
    """The features after each input of a series, with shape (steps, features), and the last state.

    Each input is held for one step. Passing the returned state back continues the run.

    Args:
        reservoir: What to run.
        inputs: Shape (steps,) or (steps, width).
        state: The ket or density matrix to start from; all g by default.
        positions: A stack of disorder realisations, shape (realisations, atoms, dimensions), to
            use instead of the system's positions. The results, and `state` if given, then have
            a leading axis of realisations.
        measurement: A protocol from `rj.measurement`; the default is exact. Its axes of shot counts
            and repetitions come first. A list of protocols gives a list of results.
            Shot noise touches the features, never the state.
        key: The random key of the shots. Row i draws from `fold_in(key, i)`, counting through the
            realisations; or give one key per row. Using a key again repeats the noise.
        distributed: Share the realisations among the processes of `jax.distributed`, each of which
            must make the same call. All local devices are used in any case.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(2), jumps=[rj.noise.decay(0.1)])
    >>> reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(0.1), times=10.0)
    >>> features, state = rj.multi_step(reservoir, [0.1, 0.2, 0.3])
    >>> features.shape, state.shape
    ((3, 8), (4, 4))
    """
    evolution, samples, states, rows = prepare(
        reservoir, inputs, state, positions, True, measurement, key
    )
    size = chunk_size(len(samples.system.c6), evolution.row_bytes())

    def run(realisations: tuple[Sample, Array | None]) -> tuple[Estimate, Array]:
        return _finish(evolution.layout, *run_series(evolution, *realisations, _features))

    if positions is None and len(samples.system.c6) == 1:
        found, (last,) = run((samples, states))
    else:
        found, last = map_chunks(
            run,
            (samples, states),
            size,
            "realisations",
            working_bytes=size * evolution.working_bytes(),
            distributed=distributed,
            also_traced=evolution,
        )
    if (copies := evolution.solver.copies) > 1:
        last = last.reshape(*rows[:-1], copies, -1)
    return evolution.features(flatten_rows(found), rows), last


def run_series(
    evolution: Evolution, samples: Sample, states: Array | None, keep: Keep
) -> tuple[Array, PyTree]:
    """Run realisations side by side. Returns their packed last states, and `keep` of each step."""
    packed, steps = _start(evolution.layout, samples, states)

    def run_block(packed: Array, steps: Sample, valid: Array) -> tuple[Array, PyTree]:
        *result, status = _run_block(evolution, packed, steps, jnp.asarray(valid), keep)
        return evolution.unless_failed(tuple(result), status)

    block = chunk_size(LONGEST_BLOCK, len(packed) * evolution.row_bytes())
    kept = 2 * block * len(packed) * evolution.kept_bytes()
    return scan_chunks(
        run_block, packed, steps, block, "multi_step", kept_bytes=kept, also_traced=evolution
    )


def _features(layout: Layout, packed: Array, found: Estimate) -> Estimate:
    return found


@eqx.filter_jit
def _start(layout: Layout, samples: Sample, states: Array | None) -> tuple[Array, Sample]:
    """The packed states, and the samples with their axis of steps first."""
    packed = jax.vmap(layout.pack, axis_size=len(samples.system.c6))(states)
    return packed, jax.tree.map(lambda x: x.swapaxes(0, 1), samples)


@eqx.filter_jit
def _finish(layout: Layout, packed: Array, found: Estimate) -> tuple[Estimate, Array]:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), found), vectorise(layout.unpack, packed)


@eqx.filter_jit
def _run_block(
    evolution: Evolution, packed: Array, steps: Sample, valid: Array, keep: Keep
) -> tuple[Array, PyTree, Array]:
    @jax.jit  # traced once for both its shapes and its use
    def advance(packed: Array, samples: Sample) -> tuple[Array, PyTree]:
        packed, found, status = vectorise(evolution.run, Start(packed), samples)
        return packed, (keep(evolution.layout, packed, found), status)

    def idle(packed: Array, samples: Sample) -> tuple[Array, PyTree]:
        return packed, jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, packed, samples)[1])

    def step(packed: Array, row: tuple[Array, Sample]) -> tuple[Array, PyTree]:
        index, samples = row
        return lax.cond(index < valid, advance, idle, packed, samples)

    packed, outputs = lax.scan(step, packed, (jnp.arange(len(steps.system.c6)), steps))
    return packed, *outputs
