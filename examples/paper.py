"""The reservoir of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*."""

import numpy as np

import rydjax as rj

TRAIN, TEST = slice(200, 800), slice(800, 1000)  # the first 200 steps wash out the initial state


def paper_disorder(atoms, realisations):
    """The authors' displacements of the first `atoms` sites, for their seeds 0, 1, ..."""
    if not 1 <= atoms <= 10:
        raise SystemExit(f"The paper's array has 1 to 10 atoms to choose from, got {atoms}.")
    draws = [np.random.default_rng(seed).normal(0, 0.04, (10, 2)) for seed in range(realisations)]
    return np.array(draws)[:, :atoms]


def paper_array(disorder, spacing=1.0, detuning=-0.5, rate=0.95):
    positions = rj.lattices.triangular(spacing=spacing)[: len(disorder)] + disorder
    return rj.RydbergArray(positions, detuning=detuning, jumps=[rj.noise.paper(rate)])


def as_reservoir(array, solver=None):
    return rj.Reservoir(array, rj.encodings.LocalDetuning(0.1), times=10.0, solver=solver)


def paper_reservoir(atoms=10, solver=None):
    """The paper's operating point, with its authors' first disorder draw."""
    return as_reservoir(paper_array(paper_disorder(atoms, 1)[0]), solver)


def paper_inputs(steps=1000):
    """The authors' input series, uniform on [-1, 1]."""
    return np.random.default_rng(2023).uniform(-1, 1, steps)
