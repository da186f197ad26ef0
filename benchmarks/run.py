"""Time every public call beside the fastest peer, and print the tables of docs/performance.md.

A peer gets its fastest method at the loosest tolerance that is as accurate as rydjax promises to
be. The search for those takes a quarter of an hour, so its outcome is kept in settings.json.
"""

import argparse
import json
import os
import re
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import joblib
import numpy as np
import ours
from rows import GPU_ROWS, ROWS, SCALING
from worker import LEAST_SECONDS, Worker

PROMISE, CHECKED_SAMPLES = 1e-5, 4
OWN_ENVIRONMENT = {"emu-sv", "PennyLane"}  # they are timed only if given an interpreter


class Team(ExitStack):
    """Workers that start when first needed, and then stay."""

    def __init__(self, interpreters):
        super().__init__()
        self.interpreters, self.workers = interpreters, {}

    def time(self, peer, job, setting, least=LEAST_SECONDS):
        """The timing, with the seconds per unit of work."""
        copies = os.cpu_count() if peer.per_core and job.units > 1 else 1
        job, running = job.for_peer(), []
        for name in ((peer.name, peer.per_core, copy) for copy in range(copies)):
            if name not in self.workers:
                python = [self.interpreters[peer.name]] if peer.name in self.interpreters else []
                self.workers[name] = self.enter_context(Worker(*python, threads=int(peer.per_core)))
            running.append(self.workers[name].submit(peer.build, job, setting, least))
        timings = [worker.result() for worker in running]
        seconds = np.mean([timing.seconds for timing in timings]) / copies / job.units
        return timings[0]._replace(seconds=seconds)

    def available(self, row):
        return [
            p for p in row.peers if p.name in self.interpreters or p.name not in OWN_ENVIRONMENT
        ]


def once(build, job, setting=None, least=0):
    with Worker() as worker:
        return worker.submit(build, job, setting, least).result()


def error_of(values, exact):
    """The largest difference, relative to the largest value if that is above 1."""
    if exact is None:
        return 0.0
    shared = min(len(values), len(exact))
    return abs(values[:shared] - exact[:shared]).max() / max(abs(exact).max(), 1)


def reference_values(reference, job):
    # A gradient sums over all the samples, and classical spins differ widely in their errors.
    whole = getattr(job, "call", "") in ("gradient", "classical")
    few = job if whole else job.for_peer().cut(CHECKED_SAMPLES)
    return reference and once(reference[0], few, reference[1]).values


def fastest_setting(team, peers, job, exact, allowed):
    """The fastest peer, and its setting."""
    best = np.inf, None, None
    for peer in peers:
        few = job.cut(16) if peer.name == "QuTiP" else job
        for ladder in peer.ladders:
            rung, last = 0, len(ladder) - 1
            while True:
                timing = team.time(peer, few, ladder[rung], least=0.03)
                if timing.compiling:
                    timing = team.time(peer, few, ladder[rung], least=0.03)
                if timing.seconds > best[0]:  # a tighter tolerance would be slower still
                    break
                if (error := error_of(timing.values, exact)) <= allowed or rung == last:
                    best = timing.seconds, peer, ladder[rung]
                    break
                # A rung is a factor of three in tolerance, and hardly ever ten in error.
                rung = min(rung + max(int(np.log10(min(error, 1) / allowed)), 1), last)
    return best[1:]


def floor_of(row):
    """The longer of the times that the row's arithmetic and its memory traffic must take."""
    operations, moved, size = once(row.counts, row.job).values
    dtype = "float32" if getattr(row.job, "precision", "") == "single" else "float64"
    rate = 2 * 2048**3 / once(ours.matrix_rate, dtype, least=1).seconds
    size = max(int(size), 2**23)  # a smaller state comes in batches
    bandwidth = 200 * size / once(ours.streaming, size, least=LEAST_SECONDS).seconds
    print(f"  {rate / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s measured;", end=" ")
    print(f"{operations / 1e9:.3g} GFLOP and {moved / 1e9:.3g} GB needed")
    return max(operations / rate, moved / bandwidth)


def measure(row, team, memory, rounds):
    """The tools take turns, so that a slow spell of the machine strikes them alike."""
    exact = memory.cache(reference_values)(row.reference, row.job)
    timings, theirs = {mode: [] for mode in range(len(row.modes))}, []
    with Worker() as worker:
        for _ in range(rounds):
            for index, mode in enumerate(row.modes):
                timings[index].append(worker.submit(row.build, row.job, mode).result())
            error = max(error_of(found[0].values, exact) for found in timings.values())
            if team.available(row):
                peer, setting = rival(row, team, memory, error)
                theirs.append(team.time(peer, row.job, setting))

    seconds = [np.array([t.seconds for t in found]) / row.job.units for found in timings.values()]
    result = {
        "seconds": [np.median(x) for x in seconds],
        "compiling": timings[0][0].compiling,
        "peak": timings[0][0].peak_bytes,
        "error": error,
        "floor": row.counts and floor_of(row),
    }
    if theirs:
        result["peer"] = peer.name, np.median([timing.seconds for timing in theirs])
        result["peer_error"], result["setting"] = error_of(theirs[0].values, exact), repr(setting)
        result["ratios"] = [np.median([t.seconds for t in theirs] / x) for x in seconds]
    return result


def rival(row, team, memory, error):
    """The fastest peer and its setting, from the file of settings or else from a search."""
    if row.tuned_on:
        row, error = next(other for other in rows if other.name == row.tuned_on), 0
    peers, known = team.available(row), json.loads(settings.read_text())
    for peer in peers:
        for setting in chain(*peer.ladders):
            if known.get(row.name) == label(peer, setting):
                return peer, setting
    exact = memory.cache(reference_values)(row.reference, row.job)
    peer, setting = fastest_setting(team, peers, row.job, exact, max(PROMISE, error))
    settings.write_text(json.dumps(known | {row.name: label(peer, setting)}, indent=0) + "\n")
    return peer, setting


def label(peer, setting):
    return re.sub(r"<function (\w+) .*?>", r"\1", f"{peer.name} {setting}")


def duration(seconds):
    unit, name = next(
        (u, n) for u, n in [(1, "s"), (1e-3, "ms"), (1e-6, "µs")] if seconds >= u or u < 1e-3
    )
    return f"{float(f'{seconds / unit:.3g}'):g} {name}"


HEADER = (
    "| Call | Eager | `jit` | Compiling | Peak | Error | Fastest peer | Its error | Ratio "
    "| Floor |\n" + "|---" * 10 + "|"
)


def line(name, result):
    def error(value):
        return f"{value:.0e}".replace("e-0", "e-") if value else ""

    peer, ratios = result.get("peer"), result.get("ratios", [])
    cells = [
        name,
        *[*map(duration, result["seconds"]), ""][:2],
        f"{result['compiling']:.1f} s" if result["compiling"] else "",
        f"{result['peak'] / 1e9:.2f} GB",
        error(result["error"]),
        f"{peer[0]}, {duration(peer[1])}" if peer else "",
        error(result.get("peer_error")),
        ", ".join(f"{ratio:.{int(ratio < 10) + int(ratio < 1)}f}×" for ratio in ratios),
        duration(result["floor"]) if result["floor"] else "",
    ]
    return f"| {' | '.join(cells)} |"


def scaling_line(name, build, job_at):
    found = []
    for job in map(job_at, (1, 10)):
        with Worker() as worker:
            first, second = (worker.submit(build, job, "eager").result() for _ in range(2))
        found.append((min(first.seconds, second.seconds), first.peak_bytes / 1e9))
    (short, small), (long, large) = found
    return f"| {name} | {long / short:.1f}× | {small:.2f} GB, then {large:.2f} GB |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time only the rows that match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--retune", action="store_true", help="search the peers' settings again")
    parser.add_argument("--gpu", action="store_true", help="the short list of large rows")
    parser.add_argument("--python", action="append", default=[], metavar="PEER=INTERPRETER")
    parser.add_argument("--output", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args()

    rows, folder = (GPU_ROWS, options.output / "gpu") if options.gpu else (ROWS, options.output)
    memory = joblib.Memory(folder, verbose=0)  # of the reference values
    settings = (folder if options.gpu else Path(__file__).parent) / "settings.json"
    if options.retune or options.gpu:
        settings.write_text("{}")
    print(HEADER)
    with Team(dict(pair.split("=") for pair in options.python)) as team:
        for row in (row for row in rows if re.search(options.pattern, row.name)):
            try:
                result = measure(row, team, memory, options.rounds)
            except EOFError:  # a worker has died, and printed why
                print(f"| {row.name} | failed |", flush=True)
                team.close()
                team.workers.clear()
                continue
            with (folder / "rows.jsonl").open("a") as file:
                print(json.dumps({"name": row.name, **result}), file=file)
            print(line(row.name, result), flush=True)
    for name, case in SCALING.items():
        if not options.gpu and re.search(options.pattern, f"scaling of {name}"):
            print(scaling_line(name, *case), flush=True)
