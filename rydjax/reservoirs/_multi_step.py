"""The multi-step architecture: one state is carried through a series of inputs."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, scan_chunks, vectorise
from rydjax._memory import chunk_size
from rydjax.reservoirs._batch import Evolution, Sample, prepare
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.solvers._interface import Layout, Start

_LONGEST_BLOCK = 64  # steps in one compiled call


def multi_step(
    reservoir: Reservoir,
    inputs: Numeric,
    state: Numeric | None = None,
    *,
    positions: Numeric | None = None,
) -> tuple[Float[Array, "*realisations steps features"], Array]:
    """The features after each input of a series, and the last state.

    Each input is held for one step. Passing the returned state back continues the run.

    Args:
        reservoir: What to run.
        inputs: Shape (steps,) or (steps, width).
        state: The ket or density matrix to start from; all g by default.
        positions: A stack of disorder realisations, shape (realisations, atoms, dimensions), to
            use instead of the system's positions. The results, and `state` if given, then have
            a leading axis of realisations.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(2), jumps=[rj.noise.decay(0.1)])
    >>> reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(0.1), times=10.0)
    >>> features, state = rj.multi_step(reservoir, [0.1, 0.2, 0.3])
    >>> features.shape, state.shape
    ((3, 8), (4, 4))
    """
    evolution, samples, states = prepare(reservoir, inputs, state, positions, carried=True)
    layout = evolution.layout
    size = chunk_size(len(samples.system.c6), layout.state_bytes())
    block = chunk_size(_LONGEST_BLOCK, size * layout.state_bytes())

    def run_block(packed: Array, steps: Sample, valid: Array) -> tuple[Array, Array]:
        *result, status = _run_block(evolution, packed, steps, jnp.asarray(valid))
        return evolution.unless_failed(tuple(result), status)

    def run(realisations: tuple[Sample, Array | None]) -> tuple[Array, Array]:
        packed, steps = _start(layout, *realisations)
        return _finish(layout, *scan_chunks(run_block, packed, steps, block, "multi_step"))

    if positions is None:
        features, last = run((samples, states))
        return features[0], last[0]
    return map_chunks(run, (samples, states), size, "realisations")


@eqx.filter_jit
def _start(layout: Layout, samples: Sample, states: Array | None) -> tuple[Array, Sample]:
    """The packed states, and the samples with their axis of steps first."""
    packed = jax.vmap(layout.pack, axis_size=len(samples.system.c6))(states)
    return packed, jax.tree.map(lambda x: x.swapaxes(0, 1), samples)


@eqx.filter_jit
def _finish(layout: Layout, packed: Array, features: Array) -> tuple[Array, Array]:
    return features.swapaxes(0, 1), vectorise(layout.unpack, packed)


@eqx.filter_jit
def _run_block(
    evolution: Evolution, packed: Array, steps: Sample, valid: Array
) -> tuple[Array, Array, Array]:
    features = jnp.zeros((len(packed), len(evolution.times) * len(evolution.observables)))
    nothing = features, jnp.zeros(len(packed), int)

    def step(packed: Array, row: tuple[Array, Sample]) -> tuple[Array, list[Array]]:
        index, samples = row
        packed, *outputs = lax.cond(
            index < valid,
            lambda: vectorise(evolution.run, Start(packed), samples),
            lambda: (packed, *nothing),
        )
        return packed, outputs

    packed, (features, status) = lax.scan(step, packed, (jnp.arange(len(steps.system.c6)), steps))
    return packed, features, status
