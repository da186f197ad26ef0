"""Run long jobs piece by piece: from the host with a progress bar, or as a scan when traced."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from math import ceil, isqrt
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import PyTree

from rydjax import _processes
from rydjax._checks import is_traced
from rydjax._linearise import KEEP_MARKED
from rydjax._progress import progress
from rydjax._workers import share_out, teams_for

_KEPT_BYTES = 2**29  # of states that a gradient keeps, before it turns to recomputing them


def vectorise(function: Callable[..., PyTree], *rows: PyTree) -> PyTree:
    """`vmap`, except that a single row runs unbatched, which XLA compiles to faster code."""
    if _count(rows) > 1:
        return jax.vmap(function)(*rows)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], rows)))


def map_chunks(
    function: Callable[[PyTree], PyTree],
    rows: PyTree,
    size: int,
    label: str,
    *,
    working_bytes: int | None = None,
    kept_bytes: int = _KEPT_BYTES,
    distributed: bool = False,
    also_traced: PyTree = None,
) -> PyTree:
    """Apply `function` to chunks of `size` rows, and join the results.

    It is called from the host unless `rows` or `also_traced`, which it captures, are traced; so it
    should be a thin wrapper around a compiled function. The last row is repeated to fill the last
    chunk. Given a chunk's `working_bytes`, the chunks are spread over the local devices; if
    `distributed`, over the processes too. `kept_bytes` is the size of the states that a chunk
    evolves to.
    """
    if is_traced((rows, also_traced)):
        if distributed:
            raise ValueError("`distributed` must be False in a traced call, got True.")
        return _scan(lambda _, chunk, __: (None, function(chunk)), None, rows, size, kept_bytes)[1]

    total, chunks = _count(rows), list(_host_chunks(rows, size))
    if not distributed:
        return _join(_run_locally(function, chunks, size, total, label, working_bytes), total)
    _processes.require_same(rows, label)
    processes, mine = jax.process_count(), chunks[jax.process_index() :: jax.process_count()]
    parts = _processes.gather(
        _run_locally(function, mine, size, size * len(mine), label, working_bytes)
    )
    return _join([parts[i % processes][i // processes] for i in range(len(chunks))], total)


def _run_locally(
    function: Callable[[PyTree], PyTree],
    chunks: list[PyTree],
    size: int,
    total: int,
    label: str,
    working_bytes: int | None,
) -> list[PyTree]:
    teams = [[None]] if working_bytes is None else teams_for(working_bytes)
    pieces = []
    with progress(label, total) as bar, closing(share_out(function, chunks, teams)) as results:
        for piece in results:
            pieces.append(piece)
            bar.update(min(size, total - bar.n))
    return pieces


def scan_chunks(
    step: Callable[[PyTree, PyTree, Any], tuple[PyTree, PyTree]],
    carry: PyTree,
    rows: PyTree,
    size: int,
    label: str,
    *,
    kept_bytes: int,
    also_traced: PyTree = None,
) -> tuple[PyTree, PyTree]:
    """Like `map_chunks`, for `step(carry, chunk, valid) -> (carry, outputs)`.

    Only a chunk's first `valid` rows are real.
    """
    if is_traced((carry, rows, also_traced)):
        return _scan(step, carry, rows, size, kept_bytes)

    total = _count(rows)
    pieces = []
    with progress(label, total) as bar:
        for chunk, real in zip(_host_chunks(rows, size), _valid(total, size), strict=True):
            carry, outputs = step(carry, chunk, real)
            pieces.append(jax.device_get(outputs))
            bar.update(int(real))
    return carry, _join(pieces, total)


def _scan(
    step: Callable, carry: PyTree, rows: PyTree, size: int, kept_bytes: int
) -> tuple[PyTree, PyTree]:
    """A gradient keeps `kept_bytes` of each chunk, or else works through them in groups."""
    total = _count(rows)
    count = ceil(total / size)
    most = count if carry is None else isqrt(count)  # a carry is kept for every group
    groups = min(ceil(count * kept_bytes / _KEPT_BYTES), most)
    padded = groups * ceil(count / groups) * size
    index, valid = _indices(padded, size).clip(max=total - 1), _valid(total, size)
    chunks = jax.tree.map(lambda x: x[index], rows), np.pad(valid, (0, len(index) - count))

    run_chunk = jax.checkpoint(lambda c, x: step(c, *x), prevent_cse=False, policy=KEEP_MARKED)
    run_group = partial(lax.scan, run_chunk)
    if groups > 1:
        run_group = jax.checkpoint(run_group, prevent_cse=False)
    grouped = jax.tree.map(lambda x: x.reshape(groups, len(x) // groups, *x.shape[1:]), chunks)
    carry, outputs = lax.scan(run_group, carry, grouped)
    return carry, jax.tree.map(lambda y: lax.collapse(y, 0, 3)[:total], outputs)


def _valid(total: int, size: int) -> np.ndarray:
    return np.minimum(np.arange(total, 0, -size), size)


def _count(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def _indices(total: int, size: int) -> np.ndarray:
    return np.minimum(np.arange(0, total, size)[:, None] + np.arange(size), total - 1)


def _host_chunks(rows: PyTree, size: int) -> Iterator[PyTree]:
    """Cutting and joining on the host compiles nothing, whatever the number of rows."""
    rows = jax.device_get(rows)
    for index in _indices(_count(rows), size):
        yield jax.tree.map(itemgetter(index), rows)


def _join(pieces: list[PyTree], total: int) -> PyTree:
    return jax.tree.map(lambda *y: jax.device_put(np.concatenate(y)[:total]), *pieces)
