"""Each tool is timed in a process of its own, which may belong to another environment."""

import os
import pickle
import resource
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

LEAST_SECONDS = 0.3  # a shorter call is repeated, and its median taken


class Timing(NamedTuple):
    values: np.ndarray
    seconds: float
    """Of one call, without compilation."""
    compiling: float
    peak_bytes: int


class Worker:
    """Times `build(job, setting)()`. What `build` does is not timed, and is kept for next time."""

    def __init__(self, python=sys.executable, threads=None):
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TQDM_DISABLE": "1"}
        environment |= {"OPENBLAS_NUM_THREADS": str(threads)} if threads else {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([python, __file__], env=environment, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def submit(self, build, job, setting=None, least=LEAST_SECONDS):
        pickle.dump((pickle.dumps((build, job, setting)), least), self.process.stdin)
        self.process.stdin.flush()
        return self

    def result(self):
        return Timing(*pickle.load(self.process.stdout))


class CompilationClock:
    def __init__(self):
        self.spans, self.listening = [], False

    def start(self):
        self.spans.clear()
        if "jax" in sys.modules and not self.listening:
            listen = sys.modules["jax"].monitoring.register_event_time_span_listener
            listen(lambda _, *span, **__: self.spans.append(span))
            self.listening = True

    def seconds(self):
        total = reached = 0
        for start, end in sorted(self.spans):  # spans nest
            total, reached = total + max(end - max(start, reached), 0), max(reached, end)
        return total


def peak_bytes():
    on_device = "jax" in sys.modules and sys.modules["jax"].devices()[0].memory_stats()
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    on_host = 1024 * max(usage.ru_maxrss for usage in usages)
    return on_device["peak_bytes_in_use"] if on_device else on_host


def serve(requests, replies):
    built, clock = {}, CompilationClock()
    while requests.peek(1):
        request, least = pickle.load(requests)
        if request not in built:
            build, job, setting = pickle.loads(request)
            built[request] = build(job, setting)
        seconds, compiling = [], []
        while not seconds or sum(seconds) < least:
            clock.start()
            start = time.perf_counter()
            values = np.asarray(built[request]())
            elapsed = time.perf_counter() - start
            compiling.append(clock.seconds())
            seconds.append(elapsed - compiling[-1])
        pickle.dump((values.ravel(), np.median(seconds), compiling[0], peak_bytes()), replies)
        replies.flush()


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    serve(sys.stdin.buffer, replies)
