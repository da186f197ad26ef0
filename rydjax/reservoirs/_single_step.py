"""The single-step architecture: every input evolves the same initial state."""

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, vectorise
from rydjax._memory import chunk_size, threads_for
from rydjax.reservoirs._batch import Evolution, Sample, prepare
from rydjax.reservoirs._reservoir import Reservoir


def single_step(
    reservoir: Reservoir,
    inputs: Numeric,
    state: Numeric | None = None,
    *,
    positions: Numeric | None = None,
) -> Float[Array, "*realisations samples features"]:
    """The features of independent samples. For a time series, pass `rj.windows(series, length)`.

    Args:
        reservoir: What to run.
        inputs: Shape (samples,) or (samples, width).
        state: The ket or density matrix that every sample starts from; all g by default.
        positions: A stack of disorder realisations, shape (realisations, atoms, dimensions), to
            use instead of the system's positions. The features, and `state` if given, then have
            a leading axis of realisations.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(2))
    >>> reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(0.1), times=10.0)
    >>> rj.single_step(reservoir, [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]).shape
    (3, 8)
    """
    evolution, samples, states = prepare(reservoir, inputs, state, positions, carried=False)
    shape = samples.system.c6.shape
    rows = _flatten(samples), np.repeat(np.arange(shape[0]), shape[1])

    def run(chunk: tuple[Sample, Array]) -> Array:
        return evolution.unless_failed(*_run_chunk(evolution, states, chunk))

    row_bytes = evolution.layout.state_bytes()
    size = chunk_size(shape[0] * shape[1], row_bytes)
    features = map_chunks(run, rows, size, "single_step", threads_for(row_bytes))
    return features if positions is None else features.reshape(*shape, -1)


@jax.jit
def _flatten(samples: Sample) -> Sample:
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), samples)


@eqx.filter_jit
def _run_chunk(
    evolution: Evolution, states: Array | None, chunk: tuple[Sample, Array]
) -> tuple[Array, Array]:
    def run(sample: Sample, realisation: Array) -> tuple[Array, Array]:
        state = None if states is None else states[realisation if len(states) > 1 else 0]
        return evolution.run(evolution.layout.start(state), sample)[1:]

    return vectorise(run, *chunk)
