"""Run a function over a grid of parameters."""

import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PyTree

from rydjax import _checks, _processes
from rydjax._memory import require_memory
from rydjax._progress import progress
from rydjax._workers import teams_for
from rydjax.studies._grid import Axis, Grid, Table, as_axes, variable_names
from rydjax.studies._program import Program

if TYPE_CHECKING:
    from rydjax.studies._store import Store

_CHUNK_SECONDS = 0.5  # to aim for: about the most that an interruption loses per worker
_UPGRADE_DRIFT = 5e-3  # root mean square, as a share of a variable's largest value

Report = Callable[[np.ndarray, list[np.ndarray], np.ndarray], None]


def sweep(
    function: Callable[..., PyTree],
    axes: Mapping[str, Any],
    *,
    static: str | Iterable[str] = (),
    store: str | os.PathLike | None = None,
    vectorise: int = 1,
) -> Grid:
    """Evaluate a JAX function at every combination of the axes' values.

    The work is spread over all local devices, and over all processes of `jax.distributed`, each of
    which must make the same call. A point that fails is NaN, with its reason in `errors`.

    Args:
        function: Takes one keyword argument per axis, and returns any pytree of arrays.
        axes: For each argument, a list or array of numbers, arrays or random keys.
        static: Axes whose values change shapes or structure, such as an atom count. They may hold
            any Python values, and each is compiled separately.
        store: A folder in which results are saved as they come. Running again resumes.
        vectorise: How many points to run at once under `vmap`. More helps a GPU with tiny points,
            but each then waits for the slowest.

    >>> def excitation(detuning, time):
    ...     atom = rj.RydbergArray([0.0], detuning=detuning)
    ...     return (1 - rj.evolve(atom, time, observables="Z0")) / 2
    >>> rj.sweep(excitation, {"detuning": [0, 1], "time": [0, 1, 3.1416]}).values.round(2).tolist()
    [[0.0, 0.23, 1.0], [0.0, 0.21, 0.32]]
    """
    checked_axes, width = as_axes(axes, static), _checks.count(vectorise, "vectorise")
    shape = tuple(len(axis.values) for axis in checked_axes)
    programs, program_of, refusals = _trace(function, checked_axes, width)
    outputs, structure = programs[0].outputs, programs[0].structure
    result_bytes = math.prod(shape) * sum(x.size * x.dtype.itemsize for x in outputs)
    require_memory(
        result_bytes, "The sweep's result", "Return less, or use fewer points.", host=True
    )
    table = Table.empty(shape, outputs)

    if jax.process_count() > 1:
        labels = [axis.labels()[2] for axis in checked_axes]
        _processes.require_same([_fingerprint(programs), *labels], "sweep")
    disk = (
        None if store is None else _resume(Path(store), checked_axes, programs, program_of, table)
    )

    # Neighbours are dealt to the processes in turn, which evens out the stiff regions.
    pending = np.flatnonzero(~table.finished)
    owners = (pending if disk is None else disk.block_of(pending)) % jax.process_count()
    mine, shares = pending[owners == jax.process_index()], Counter()

    with progress("sweep", len(mine)) as bar, _quiet_callbacks():

        def report(points: np.ndarray, leaves: list[np.ndarray], reasons: np.ndarray) -> None:
            table.fill(points, leaves, reasons)
            if disk is not None:
                disk.save(table, points)
            bar.update(len(points))

        refused = mine[program_of[mine] < 0]
        report(refused, [leaf[refused] for leaf in table.leaves], refusals[refused])
        for index, program in enumerate(programs):
            shares += _run(program, mine[program_of[mine] == index], report)

    parts = _processes.gather(([leaf[mine] for leaf in table.leaves], table.reasons[mine]))
    for process, part in enumerate(parts):
        table.fill(pending[owners == process], *part)

    values = structure.unflatten(leaf.reshape(shape + leaf.shape[1:]) for leaf in table.leaves)
    reasons = table.reasons.reshape(shape)
    errors = {tuple(i): reasons[tuple(i)] for i in np.argwhere(reasons != "").tolist()}
    return Grid(values, errors, dict(shares), checked_axes)


def _fingerprint(programs: list[Program]) -> str:
    return " ".join(program.fingerprint for program in programs)


def _resume(
    path: Path, axes: list[Axis], programs: list[Program], program_of: np.ndarray, table: Table
) -> "Store":
    """Open or create the store, and fill `table` with what it holds."""
    from rydjax.studies._store import Store  # xarray and zarr are slow to import

    def reproduces(table: Table) -> bool:
        good = np.flatnonzero(table.finished & (table.reasons == ""))
        if not len(good):
            return not table.finished.any()
        for point in np.unique(good[[0, len(good) // 2, -1]]):
            if program_of[point] < 0:
                return False
            program = programs[program_of[point]]
            leaves = program.run(program.compile(), point[None])[0]
            for new, old in zip(leaves, table.leaves, strict=True):
                # Another solver's error, however small, turns a few shots the other way.
                allowed = _UPGRADE_DRIFT * abs(old[good]).max(initial=0) * new[0].size ** 0.5
                moved = np.where(new[0] == old[point], 0, new[0] - old[point])
                if not np.linalg.norm(moved) <= allowed:
                    return False
        return True

    outputs = programs[0].outputs
    names = variable_names(programs[0].structure.unflatten(outputs), axes)
    named = dict(zip(names, outputs, strict=True))
    store = Store(path.expanduser().resolve(), axes, named, _fingerprint(programs))
    _processes.on_first(store.create_if_missing)
    store.load(table, reproduces)
    _processes.wait_for_all()  # nobody writes until all have read
    return store


def _trace(
    function: Callable[..., PyTree], axes: list[Axis], width: int
) -> tuple[list[Program], np.ndarray, np.ndarray]:
    """A program for each combination of static values that the function accepts; and for each
    point, its program's index or -1, and why it has none."""
    if not callable(function):
        raise ValueError(f"`function` must be callable, got {function!r:.80}.")
    variants = [len(axis.values) if axis.static else 1 for axis in axes]
    programs, refusals = [], []
    numbers, reasons = np.full(variants, -1, np.int32), np.full(variants, "", object)
    for index in np.ndindex(*variants):
        fixed = {a.name: a.values[i] for a, i in zip(axes, index, strict=True) if a.static}
        try:
            programs.append(Program(function, axes, fixed, width))
        except ValueError as error:
            refusals.append(error)
            reasons[index] = str(error) or repr(error)
            continue
        numbers[index] = len(programs) - 1
        first, last = (
            (program.structure, [(x.shape, x.dtype) for x in program.outputs])
            for program in (programs[0], programs[-1])
        )
        if first != last:
            raise ValueError(
                "`function` must return the same structure, shapes and types for every static "
                f"value, got {first[1]} at first and {last[1]} at {fixed}."
            )
    if not programs:
        raise refusals[0]
    shape = [len(axis.values) for axis in axes]
    return (
        programs,
        np.broadcast_to(numbers, shape).ravel(),
        np.broadcast_to(reasons, shape).ravel(),
    )


def _run(program: Program, points: np.ndarray, report: Report) -> Counter:
    """Let a worker on each device, or several on a CPU, take chunks until none are left."""
    shares: Counter = Counter()
    if not len(points):
        return shares
    first_device = jax.local_devices()[0]
    compiled = program.compile(first_device)
    needed = compiled.memory_analysis().temp_size_in_bytes
    require_memory(needed, "One call of `function`", "Make it smaller, or lower `vectorise`.")
    workers, width, lock, stop = teams_for(needed)[0], program.width, Lock(), Event()
    taken = len(workers) * width  # every worker starts with a chunk of its own

    def work(device: Any, chunk: np.ndarray) -> None:
        nonlocal taken
        executable = (
            compiled if device == first_device or not len(chunk) else program.compile(device)
        )
        while len(chunk) and not stop.is_set():
            start = time.perf_counter()
            leaves, reasons = program.run(executable, chunk)
            fitting = int(len(chunk) * min(_CHUNK_SECONDS / (time.perf_counter() - start), 4))
            with lock:
                report(chunk, leaves, reasons)
                shares[str(device)] += len(chunk)
                size = min(fitting, program.capacity, (len(points) - taken) // (2 * len(workers)))
                chunk = points[taken : taken + max(size // width, 1) * width]
                taken += len(chunk)

    with ThreadPoolExecutor(len(workers)) as pool:
        tasks = [
            pool.submit(work, d, points[i * width : (i + 1) * width]) for i, d in enumerate(workers)
        ]
        try:
            for task in as_completed(tasks):
                task.result()
        finally:  # after an error or an interrupt, the chunks in flight are still saved
            stop.set()
    return shares


@contextmanager
def _quiet_callbacks() -> Iterator[None]:
    """JAX logs a traceback for every failed check; a sweep reports the reasons itself."""
    logger = logging.getLogger("jax._src.callback")
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled
