"""Show that long work is going on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Lock, Thread
from typing import Any

import jax
from jaxtyping import PyTree
from tqdm import tqdm

from rydjax._checks import is_traced

QUIET_SECONDS = 3.0
"""Work that ends sooner shows no progress."""


class _Bar(tqdm):
    def display(self, *arguments: Any, **options: Any) -> Any:
        with suppress(OSError):  # after a broken pipe, tqdm would keep its lock for ever
            return super().display(*arguments, **options)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[tqdm]:
    """A text bar, which terminals and notebooks both draw; without a total, a clock.

    It keeps ticking while the caller waits for the device.
    """
    options: dict[str, Any] = {
        "bar_format": None if total else "{desc}: {elapsed}",
        "miniters": 0,
        "smoothing": 0,  # the ticks would distort a running average of the rate
    }
    with _Bar(desc=label, total=total, delay=QUIET_SECONDS, leave=False, **options) as bar:
        bars, lock = _ticking()
        with lock:
            bars.append(bar)
        try:
            yield bar
        finally:
            with lock:
                bars[:] = [other for other in bars if other is not bar]


@cache
def _ticking() -> tuple[list[tqdm], Lock]:
    """The bars that one thread keeps fresh. A thread for each would outlast a small call."""
    bars, lock = [], Lock()

    def tick() -> None:
        while True:
            time.sleep(0.25)
            with lock:
                for bar in bars:
                    bar.update(0)

    Thread(target=tick, daemon=True).start()
    return bars, lock


def with_clock(label: str, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Make one call of unknown length, showing the time that it has taken."""
    if is_traced(arguments):
        return function(*arguments)
    with progress(label):
        return jax.block_until_ready(function(*arguments))
