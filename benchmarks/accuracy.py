"""Compare random systems with SciPy, and report the worst error as a share of the tolerance.

This is the test suite's property test, on more and larger cases. A share above 1 is a fault.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import rydjax as rj

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import reference


def errors(rng, atoms, noise, solver):
    """The largest Pauli error of each call on one random case."""
    system, time, state = reference.random_case(rng, atoms, noise)

    def exact(x, state):
        return reference.evolve(system.replace(detuning=system.detuning + x), time, state)

    yield (
        "evolve",
        reference.pauli_error(rj.evolve(system, time, state, solver=solver), exact(0, state)),
    )

    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(1), time, solver=solver)
    reservoir = reservoir.replace(observables=rj.paulis(atoms, "XYZ", 3))
    inputs = rng.uniform(-1, 1, (2, atoms)) * 10 ** rng.uniform(-2, 0.7)
    for x, features in zip(inputs, rj.single_step(reservoir, inputs, state), strict=True):
        expected = reference.expect(reservoir.observables, exact(x, state))
        yield "single_step", abs(features - expected).max()

    for x in inputs:
        last = rj.multi_step(reservoir, x[None], state)[1]
        yield "multi_step", reference.pauli_error(last, exact(x, state))
        state = np.asarray(last)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--tolerance", type=float, default=1e-5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    kinds = [
        (2, "general"),
        (3, "general"),
        (4, "general"),
        (4, "covariant"),
        (3, "none"),
        (7, "none"),
    ]
    solver, shares = rj.solvers.SplitStep(options.tolerance), defaultdict(list)
    for case in range(options.cases):
        rng = np.random.default_rng([options.seed, case])
        for call, error in errors(rng, *kinds[case % len(kinds)], solver):
            shares[call].append(error / options.tolerance)
            if error > options.tolerance:
                print(f"case {case}: {call} is off by {error:.2e}", flush=True)
    for call, values in shares.items():
        median, worst = np.median(values), max(values)
        print(f"{call:12}{len(values):5} evolutions, median {median:.2f}, worst {worst:.2f}")


if __name__ == "__main__":
    main()
