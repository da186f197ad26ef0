"""Decide how much to compute at once, and refuse what cannot fit."""

from functools import cache

import jax
import psutil
from tqdm import tqdm

# Bytes of state that one compiled call works on. More spills out of the cache; less leaves the
# device waiting for work.
_CHUNK_BYTES = {"cpu": 2**18, "gpu": 2**25}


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
