"""The reservoir of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*."""

import numpy as np

import rydjax as rj

TRAIN, TEST = slice(200, 800), slice(800, 1000)  # the first 200 steps wash out the initial state


def paper_reservoir(atoms=10, seed=0, solver=None):
    """The paper's operating point on the first `atoms` sites, with its authors' disorder draws."""
    if not 1 <= atoms <= 10:
        raise SystemExit(f"The paper's array has 1 to 10 atoms to choose from, got {atoms}.")
    positions = rj.lattices.triangular() + np.random.default_rng(seed).normal(0, 0.04, (10, 2))
    system = rj.RydbergArray(positions[:atoms], detuning=-0.5, jumps=[rj.noise.paper(0.95)])
    return rj.Reservoir(system, rj.encodings.LocalDetuning(0.1), times=10.0, solver=solver)


def paper_inputs(steps=1000):
    """The authors' input series, uniform on [-1, 1]."""
    return np.random.default_rng(2023).uniform(-1, 1, steps)
