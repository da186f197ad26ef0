"""Decide how much to compute at once, and refuse what cannot fit."""

import os

import jax
import psutil
from tqdm import tqdm

# Bytes of state that one compiled call works on. More spills out of the cache; less leaves the
# device waiting for work.
_CHUNK_BYTES = {"cpu": 2**18, "gpu": 2**25}


def capacity() -> int:
    """The default device's memory in bytes."""
    statistics = jax.local_devices()[0].memory_stats()  # None for a CPU
    return statistics["bytes_limit"] if statistics else psutil.virtual_memory().total


def require_memory(needed: int, task: str, alternatives: str) -> None:
    if needed > capacity():
        needs, has = (tqdm.format_sizeof(size, "B") for size in (needed, capacity()))
        raise ValueError(f"{task} needs about {needs}, but the device has {has}. {alternatives}")


def chunk_size(rows: int, row_bytes: int) -> int:
    """How many rows to vectorise over: a power of two, so that few sizes are ever compiled."""
    fitting = max(_CHUNK_BYTES.get(jax.default_backend(), _CHUNK_BYTES["gpu"]) // row_bytes, 1)
    return min(1 << (fitting.bit_length() - 1), 1 << (rows - 1).bit_length())


def threads_for(row_bytes: int) -> int:
    """How many chunks to run at once. XLA cannot share one that fits a core's cache among cores."""
    small = jax.default_backend() == "cpu" and row_bytes <= _CHUNK_BYTES["cpu"]
    return (os.cpu_count() or 1) if small else 1
