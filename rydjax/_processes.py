"""Cooperation between the processes of `jax.distributed`. With one process, none is needed."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def gather(value: Any) -> list[Any]:
    """Every process's Python value, in order. All must call this together."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    lengths = multihost_utils.process_allgather(np.array(len(data)))
    rows = multihost_utils.process_allgather(np.pad(data, (0, lengths.max() - len(data))))
    return [pickle.loads(row[:length].tobytes()) for row, length in zip(rows, lengths, strict=True)]


def wait_for_all() -> None:
    gather(None)


def on_first(action: Callable[[], None]) -> None:
    """Act in one process only, and return once that is done."""
    if jax.process_index() == 0:
        action()
    wait_for_all()


def require_same(arguments: Any, call: str) -> None:
    """Refuse to share out work that the processes disagree about."""
    leaves = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(arguments))
    if len(set(gather(hashlib.sha256(leaves).digest()))) > 1:
        raise ValueError(
            f"Every process must call `{call}` with the same arguments, but they differ."
        )
