"""Decide how much to compute at once, and refuse what cannot fit."""

from functools import cache
from typing import Any

import jax
import joblib
import psutil
from tqdm import tqdm

# Bytes of state that one compiled call works on. More spills out of the cache; less leaves the
# device waiting for work.
_CHUNK_BYTES = {"cpu": 2**18, "gpu": 2**25}
_SMALL_JOB_BYTES = 2**24


@cache
def capacity(host: bool = False) -> int:
    """The memory of a device, or of the host, in bytes."""
    statistics = None if host else jax.local_devices()[0].memory_stats()  # None for a CPU too
    return statistics["bytes_limit"] if statistics else psutil.virtual_memory().total


def require_memory(needed: int, task: str, alternatives: str, host: bool = False) -> None:
    if needed > (limit := capacity(host)):
        needs, has = (tqdm.format_sizeof(size, "B") for size in (needed, limit))
        raise ValueError(f"{task} needs about {needs}, but there are only {has}. {alternatives}")


def chunk_size(rows: int, row_bytes: int) -> int:
    """How many rows to vectorise over: a power of two, so that few sizes are ever compiled."""
    fitting = max(_CHUNK_BYTES.get(jax.default_backend(), _CHUNK_BYTES["gpu"]) // row_bytes, 1)
    return min(1 << (fitting.bit_length() - 1), 1 << (rows - 1).bit_length())


def workers_for(working_bytes: int) -> list[Any]:
    """A device for each job of this size to run at once.

    That is every local device. A CPU appears several times, since XLA shares a small job badly
    among cores.
    """
    devices = jax.local_devices()
    if jax.default_backend() != "cpu":
        return devices
    cores = joblib.cpu_count()  # those that a scheduler or container has granted
    wanted = cores if working_bytes <= _SMALL_JOB_BYTES else cores // 4
    fitting = max(capacity() // (2 * working_bytes + 1), 1)
    return (devices * max(wanted // len(devices), 1))[:fitting]
