"""Run long jobs piece by piece: from the host with a progress bar, or as a scan when traced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree
from tqdm import tqdm

from rydjax._checks import is_traced

QUIET_SECONDS = 3.0
"""Work that ends sooner shows no progress."""


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[tqdm]:
    """A text bar, which terminals and notebooks both draw; without a total, a clock.

    It keeps ticking while the caller waits for the device.
    """
    layout = None if total else "{desc}: {elapsed}"
    done = Event()
    with tqdm(
        desc=label, total=total, bar_format=layout, delay=QUIET_SECONDS, leave=False, miniters=0
    ) as bar:

        def tick() -> None:
            while not done.wait(0.25):
                bar.update(0)

        ticker = Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield bar
        finally:
            done.set()
            ticker.join()


def with_clock(label: str, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Make one call of unknown length, showing the time that it has taken."""
    if is_traced(arguments):
        return function(*arguments)
    with progress(label):
        return jax.block_until_ready(function(*arguments))


def vectorise(function: Callable[..., PyTree], *rows: PyTree) -> PyTree:
    """`vmap`, except that a single row runs unbatched, which XLA compiles to faster code."""
    if len(jax.tree.leaves(rows)[0]) > 1:
        return jax.vmap(function)(*rows)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], rows)))


def scan_chunks(
    step: Callable[[PyTree, PyTree, Any], tuple[PyTree, PyTree]],
    carry: PyTree,
    rows: PyTree,
    size: int,
    label: str,
) -> tuple[PyTree, PyTree]:
    """Thread `carry` through `step(carry, chunk, valid) -> (carry, outputs)` over all rows.

    Every chunk has `size` rows, of which the first `valid` are real; the last row is repeated to
    fill the last chunk. `step` is called from the host unless the arguments are traced, so it
    should be a thin wrapper around a compiled function.
    """
    total = len(jax.tree.leaves(rows)[0])
    starts = np.arange(0, total, size)
    indices = np.minimum(starts[:, None] + np.arange(size), total - 1)
    valid = np.minimum(total - starts, size)

    if is_traced((carry, rows)):
        chunks = jax.tree.map(lambda x: x[indices], rows)
        body = jax.checkpoint(lambda carry, chunk: step(carry, *chunk), prevent_cse=False)
        carry, outputs = lax.scan(body, carry, (chunks, valid))
        return carry, jax.tree.map(lambda y: lax.collapse(y, 0, 2)[:total], outputs)

    # Cutting and joining on the host compiles nothing, whatever the number of rows.
    rows, pieces = jax.device_get(rows), []
    with progress(label, total) as bar:
        for index, real in zip(indices, valid, strict=True):
            carry, outputs = step(carry, jax.tree.map(lambda x, i=index: x[i], rows), real)
            pieces.append(jax.device_get(outputs))
            bar.update(int(real))
    return carry, jax.tree.map(lambda *y: jnp.asarray(np.concatenate(y)[:total]), *pieces)


def map_chunks(function: Callable[[PyTree], PyTree], rows: PyTree, size: int, label: str) -> PyTree:
    """Apply `function` to chunks of `size` rows, and join the results."""
    return scan_chunks(lambda _, chunk, valid: (None, function(chunk)), None, rows, size, label)[1]
