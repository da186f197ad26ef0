"""Share chunks of work among the local devices and cores."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import Any

import jax
import joblib
from jaxtyping import PyTree

from rydjax._memory import capacity

Team = list[Any]
"""A device for each job that runs at once. A CPU may appear several times."""

_SMALL_JOB_BYTES, _LARGE_JOB_BYTES = 2**25, 2**28


def teams_for(working_bytes: int) -> list[Team]:
    """The teams worth trying on jobs of this size, the largest first.

    XLA shares a small job badly among cores, so each core gets its own. Large jobs get four cores
    each, to save memory. Between the two, it depends on whether the cores share a cache.
    """
    devices = jax.local_devices()
    if jax.default_backend() != "cpu":
        return [devices]
    cores = joblib.cpu_count()  # those that a scheduler or container has granted
    wanted = [cores] if working_bytes <= _LARGE_JOB_BYTES else []
    wanted += [cores // 4] if working_bytes > _SMALL_JOB_BYTES else []
    fitting = max(capacity() // (2 * working_bytes + 1), 1)
    sizes = {min(len(devices) * max(jobs // len(devices), 1), fitting) for jobs in wanted}
    return [(devices * size)[:size] for size in sorted(sizes, reverse=True)]


def share_out(
    function: Callable[[PyTree], PyTree], chunks: list[PyTree], teams: list[Team]
) -> Generator[PyTree, None, None]:
    """Each chunk's result, in order and on the host."""
    several_devices = len(set(teams[0])) > 1

    def run(idle: SimpleQueue, chunk: PyTree) -> PyTree:
        device = idle.get()
        try:
            with jax.default_device(device) if several_devices else nullcontext():
                return jax.device_get(function(chunk))
        finally:
            idle.put(device)

    for team, part in _shifts(chunks, teams):
        idle: SimpleQueue = SimpleQueue()
        for device in team:
            idle.put(device)
        with ThreadPoolExecutor(len(team)) as pool:
            yield from (pool.map if len(team) > 1 else map)(partial(run, idle), part)


def _shifts(chunks: list[PyTree], teams: list[Team]) -> Iterator[tuple[Team, list[PyTree]]]:
    """Try every team, then give ever longer shifts to the one that was fastest in its last."""
    yield teams[0][:1], chunks[:1]  # it compiles, so it runs alone
    lengths = [len(team) for team in teams] if len(teams) > 1 else [len(chunks)]
    seconds_each, done = [0.0] * len(teams), 1
    while done < len(chunks):
        best = seconds_each.index(min(seconds_each))
        part, start = chunks[done : done + lengths[best]], perf_counter()
        yield teams[best], part
        seconds_each[best] = (perf_counter() - start) / len(part)
        lengths[best] *= 2
        done += len(part)
