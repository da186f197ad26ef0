"""The single-step architecture: every input evolves the same initial state."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, vectorise
from rydjax._memory import chunk_size
from rydjax.measurement import Estimate
from rydjax.measurement._interface import Measurements
from rydjax.physics.states import embed
from rydjax.reservoirs._batch import Evolution, Sample, flatten_rows, prepare
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.solvers._interface import Span


def single_step(
    reservoir: Reservoir,
    inputs: Numeric,
    state: Numeric | None = None,
    *,
    inject: Numeric | None = None,
    sites: Iterable[int] | None = None,
    positions: Numeric | None = None,
    measurement: Measurements = None,
    key: PRNGKeyArray | None = None,
    distributed: bool = False,
) -> Any:
    """The features of independent samples, with shape (samples, features).

    For a time series, pass `rj.windows(series, length)`.

    Args:
        reservoir: What to run.
        inputs: Shape (samples,) or (samples, width).
        state: The ket or density matrix that every sample starts from; all g by default.
        inject: Instead of `state`, a k-qubit ket or density matrix for each sample, stacked. It is
            put on the k `sites`, with all other atoms in g.
        positions: A stack of disorder realisations, shape (realisations, atoms, dimensions), to
            use instead of the system's positions. The features, and `state` if given, then have
            a leading axis of realisations.
        measurement: A protocol from `rj.measurement`; the default is exact. Its axes of shot counts
            and repetitions come first. A list of protocols gives a list of results.
        key: The random key of the shots. Row i draws from `fold_in(key, i)`, counting through the
            realisations; or give one key per row. Using a key again repeats the noise.
        distributed: Share the samples among the processes of `jax.distributed`, each of which must
            make the same call. All local devices are used in any case.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(2))
    >>> reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(0.1), times=10.0)
    >>> rj.single_step(reservoir, [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]).shape
    (3, 8)
    """
    evolution, samples, states, rows = prepare(
        reservoir, inputs, state, positions, False, measurement, key, inject, sites
    )
    realisations, each = samples.system.c6.shape

    def run(chunk: tuple[Sample, Array]) -> Estimate:
        return evolution.unless_failed(*_run_chunk(evolution, states, chunk))

    size = chunk_size(realisations * each, evolution.row_bytes())
    found = map_chunks(
        run,
        (flatten_rows(samples), np.repeat(np.arange(realisations), each)),
        size,
        "single_step",
        working_bytes=size * evolution.working_bytes(),
        kept_bytes=size * evolution.kept_bytes(),
        distributed=distributed,
        also_traced=(evolution, states),
    )
    return evolution.features(found, rows)


@eqx.filter_jit
def _run_chunk(
    evolution: Evolution, states: Array | None, chunk: tuple[Sample, Array]
) -> tuple[Estimate, Array]:
    def run(sample: Sample, realisation: Array) -> tuple[Estimate, Array]:
        layout, span = evolution.layout, None
        state = None if states is None else states[realisation if len(states) > 1 else 0]
        if (injected := sample.injected) is not None:
            place = partial(embed, sites=evolution.sites, atoms=layout.atoms)
            state = place(injected)
            if injected.ndim == 2:
                span = Span(jax.vmap(place)(jnp.eye(len(injected), dtype=complex)), injected)
        return evolution.run(layout.start(state, span), sample)[1:]

    return vectorise(run, *chunk)
