"""Time `ipc` on the paper's 562,279 targets, and what `sweep` adds to its evolutions."""

import tempfile
import time
import warnings

import jax
import numpy as np
from tools import paper_reservoir

import rydjax as rj


def seconds(function, *arguments, **keywords):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments, **keywords))
    return time.perf_counter() - start


def time_capacity():
    # 200 features that mix linear, quadratic and cubic functions of the last ten inputs.
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, 1000)
    features = np.tanh(
        rj.windows(inputs, 10) @ rng.normal(0, 0.2, (10, 200)) + rng.normal(0, 0.5, (1, 200))
    )
    for protocol in ("calibrated", "paper"):
        with warnings.catch_warnings(action="ignore"):
            first, *later = (seconds(rj.ipc, features, inputs, protocol=protocol) for _ in range(4))
        print(f"ipc, {protocol}: {np.median(later):.2f} s (first call {first:.2f} s)")


def time_sweep(atoms, points, samples):
    """Against the same compiled function, called in a loop. Both times include compilation."""
    base, inputs = paper_reservoir(atoms), np.linspace(-1, 1, samples)
    detunings = np.linspace(-2, 1, points)

    def features(detuning):
        return rj.single_step(base.replace(system=base.system.replace(detuning=detuning)), inputs)

    def loop():
        compiled = jax.jit(features)
        return [compiled(detuning) for detuning in detunings]

    def stored():
        with tempfile.TemporaryDirectory() as folder:
            rj.sweep(features, {"detuning": detunings}, store=folder)

    rounds = []
    for _ in range(3):
        row = []
        for run in (loop, lambda: rj.sweep(features, {"detuning": detunings}).values, stored):
            jax.clear_caches()
            row.append(seconds(run))
        rounds.append(row)
    plain, saved = np.median(np.array(rounds)[:, 1:] / np.array(rounds)[:, :1], axis=0)
    print(f"sweep, {points} points of {samples} samples at {atoms} atoms:", end=" ")
    print(f"{plain:.2f}x a loop's {np.median(rounds, 0)[0]:.1f} s; {saved:.2f}x with a store")


if __name__ == "__main__":
    time_capacity()
    time_sweep(atoms=4, points=200, samples=128)
    time_sweep(atoms=8, points=16, samples=12)
