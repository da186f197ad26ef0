"""Time `single_step` and `multi_step` at default settings beside QuTiP and dynamiqs.

Each tool runs in its own process with every core; QuTiP, which uses one, runs a process on each
(for a multi-step run, a separate series on each). A peer gets the fastest of its methods at the
loosest tolerance whose measured error is within rydjax's promise of 1e-5. The reference is QuTiP at
1e-10. The tools take turns, and the ratio is the median over rounds.
"""

import argparse
import json
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from tools import Job, inputs_for, run_dynamiqs, run_qutip, run_rydjax

CORES = os.cpu_count()
PROMISE = 1e-5
REFERENCE = ("vern9", True, 1e-10)
TOLERANCES = [1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8]
METHODS = {
    "qutip": [("tsit5", True), ("vern7", True), ("vern9", True), ("adams", True), ("vern7", False)],
    "dynamiqs": [("Tsit5",), ("Dopri8",)],
}
RUNNERS = {"rydjax": run_rydjax, "qutip": run_qutip, "dynamiqs": run_dynamiqs}
LARGEST_TUNED = 8  # larger arrays keep these methods, since one try takes most of a minute

# Samples per timed call: (rydjax, QuTiP per core, dynamiqs). A peer's cost per sample does not
# fall with more, while rydjax's includes choosing the steps once.
SAMPLES = {4: (2048, 128, 256), 6: (512, 16, 32), 8: (128, 2, 2), 10: (32, 1, 1)}


def compilation_seconds(job, inputs, precision):
    """The time that rydjax's first call spends tracing and compiling."""
    import jax

    spans = []
    jax.monitoring.register_event_time_span_listener(lambda _, *span, **__: spans.append(span))
    run_rydjax(job, inputs, precision)
    total = reached = 0
    for start, end in sorted(spans):  # spans nest
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def timed(tool, job, inputs, setting):
    start = time.perf_counter()
    features = RUNNERS[tool](job, inputs, setting)
    seconds = time.perf_counter() - start
    return features, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(pool, tool, job, inputs, setting):
    """The features, the seconds per sample, and one process's peak memory."""
    copies = CORES if tool == "qutip" else 1
    calls = [pool.submit(timed, tool, job, inputs, setting) for _ in range(copies)]
    features, seconds, memory = zip(*(call.result() for call in calls), strict=True)
    return features[0], np.mean(seconds) / len(inputs) / copies, max(memory)


def error_of(features, exact):
    shared = min(len(features), len(exact))
    return float(abs(features[:shared] - exact[:shared]).max())


def tune(pool, tool, job, inputs, exact):
    """The peer's fastest setting that keeps the promise."""
    best = []
    for method in METHODS[tool]:
        for tolerance in TOLERANCES:
            setting = (*method, tolerance)
            features, seconds, _ = measure(pool, tool, job, inputs, setting)
            if error_of(features, exact) <= PROMISE:
                best.append((seconds, setting))
                break
    return min(best)[1]


def compare(job, peers, settings, rounds, precision):
    counts = dict(zip(RUNNERS, SAMPLES[job.atoms], strict=True))
    inputs = inputs_for(job, max(counts.values()))
    with ExitStack() as stack:
        pools = {
            tool: stack.enter_context(ProcessPoolExecutor(CORES, get_context("spawn")))
            if tool == "qutip"
            else stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for tool in RUNNERS
        }
        checked = inputs[: min(counts["qutip"], 8)]
        exact = pools["qutip"].submit(run_qutip, job, checked, REFERENCE).result()
        for peer in peers:
            if peer not in settings or (job.atoms <= LARGEST_TUNED and not job.carried):
                settings[peer] = tune(pools[peer], peer, job, inputs[: counts[peer]], exact)
        settings["rydjax"] = precision

        runs = {tool: [] for tool in ["rydjax", *peers]}
        first_call = job, inputs[: counts["rydjax"]], precision
        compilation = pools["rydjax"].submit(compilation_seconds, *first_call).result()
        for peer in peers:  # compile and build operators, with a step too loose to take long
            measure(pools[peer], peer, job, inputs[: counts[peer]], (*settings[peer][:-1], 1e-2))
        for _ in range(rounds):
            for tool, results in runs.items():
                results.append(
                    measure(pools[tool], tool, job, inputs[: counts[tool]], settings[tool])
                )

    seconds = {tool: np.array([run[1] for run in results]) for tool, results in runs.items()}
    row = {"atoms": job.atoms, "call": "multi_step" if job.carried else "single_step"}
    for tool, results in runs.items():
        row[tool] = {
            "ms": np.round(1e3 * seconds[tool], 4).tolist(),
            "error": error_of(results[0][0], exact),
            "peak_mb": results[-1][2] // 10**6,
            "setting": settings[tool],
        }
    row["compilation_s"] = compilation
    if peers:
        row["ratio"] = min(np.median(seconds[peer] / seconds["rydjax"]) for peer in peers)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--peers", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", choices=["double", "single"], default="double")
    parser.add_argument("--output", type=Path, default=Path("results/reservoirs.jsonl"))
    options = parser.parse_args()

    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    settings = {}
    for atoms in sorted(options.atoms):
        for carried in (False, True):
            row = compare(
                Job(atoms, carried), options.peers, settings, options.rounds, options.precision
            )
            with options.output.open("a") as file:
                print(json.dumps(row), file=file)
            print(f"{atoms} atoms, {row['call']}: {row.get('ratio', np.nan):.1f}x the faster peer")
            print(f"  compilation: {row['compilation_s']:.1f} s")
            for tool in ["rydjax", *options.peers]:
                ms, error, memory, setting = row[tool].values()
                milliseconds = f"{np.median(ms):10.3f} ms"
                print(f"  {tool:9}{milliseconds}  error {error:.0e}  {memory} MB  {setting}")


if __name__ == "__main__":
    main()
