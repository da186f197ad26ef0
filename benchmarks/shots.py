"""What shots add to `single_step` at 10 atoms and 200 features, and what the features cost."""

import argparse
import resource
import time

import jax
import numpy as np
from tools import Job, inputs_for, paper_reservoir

import rydjax as rj
from rydjax.measurement import DerandomizedShadow, Gaussian, RandomShadow

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--samples", type=int, default=8)
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_args()

reservoir, key = paper_reservoir(10), jax.random.key(0)
inputs = inputs_for(Job(10, carried=False), options.samples)


def seconds(function, *arguments, **keywords):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments, **keywords))
    return time.perf_counter() - start


schedule = seconds(DerandomizedShadow(200_000).schedule, reservoir.observables, 10)
print(f"schedule for 2e5 shots: {schedule:.1f} s")

measurements = {
    "exact": None,
    "derandomized": DerandomizedShadow(200_000),
    "random": RandomShadow(200_000),
    "Gaussian": Gaussian(DerandomizedShadow(200_000)),
}
state = rj.evolve(reservoir.system, reservoir.times)
runs, alone = [], []
for _ in range(options.rounds + 1):  # the first round compiles
    runs.append(
        [
            seconds(rj.single_step, reservoir, inputs, measurement=m, key=key)
            for m in measurements.values()
        ]
    )
    alone.append(
        [
            seconds(rj.expect, reservoir.observables, state, measurement=m, key=key)
            for m in measurements.values()
        ]
    )
runs, alone = np.array(runs[1:]), np.median(alone[1:], axis=0)
for name, times, expect in zip(measurements, runs.T, alone, strict=True):
    each, ratio = 1e3 * np.median(times) / len(inputs), np.median(times / runs[:, 0])
    print(f"{name:13} {each:6.1f} ms a sample, {ratio:.2f}x exact; expect {1e3 * expect:.1f} ms")

for protocol in (DerandomizedShadow, RandomShadow):
    many = [
        seconds(rj.expect, reservoir.observables, state, measurement=protocol(10**7), key=key)
        for _ in range(2)
    ]
    print(f"{protocol.__name__}, 1e7 shots: expect {many[1]:.2f} s")
print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB")
