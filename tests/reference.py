"""A plain SciPy simulator that shares no code with rydjax, and random cases to compare on."""

from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import expm_multiply

import rydjax as rj

PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def on_atom(matrix, atom, atoms):
    return np.kron(np.kron(np.eye(2**atom), matrix), np.eye(2 ** (atoms - atom - 1)))


def operators(system):
    """The Hamiltonian, and (rate, operator) for each channel and atom."""
    positions = np.asarray(system.positions)
    atoms = len(positions)
    rabi, detuning, phase = (
        np.broadcast_to(x, atoms) for x in (system.rabi, system.detuning, system.phase)
    )
    n = [on_atom(np.diag([0, 1]), i, atoms) for i in range(atoms)]
    hamiltonian = np.zeros((2**atoms, 2**atoms), complex)
    for i in range(atoms):
        drive = np.cos(phase[i]) * PAULI["X"] + np.sin(phase[i]) * PAULI["Y"]
        hamiltonian += detuning[i] * n[i] + rabi[i] / 2 * on_atom(drive, i, atoms)
    for i, j in combinations(range(atoms), 2):
        distance = np.linalg.norm(positions[i] - positions[j])
        hamiltonian += float(system.c6) / distance**6 * n[i] * n[j]
    channels = [
        (np.broadcast_to(jump.rate, atoms)[i], on_atom(np.asarray(jump.operator), i, atoms))
        for jump in system.jumps
        for i in range(atoms)
    ]
    return hamiltonian, channels


def solve(hamiltonian, channels, time, state):
    if state.ndim == 1 and not channels:
        return scipy.linalg.expm(-1j * time * hamiltonian) @ state
    eye = sp.eye(len(hamiltonian))
    generator = -1j * (sp.kron(hamiltonian, eye) - sp.kron(eye, hamiltonian.T))
    for rate, dense in channels:
        jump = sp.csr_matrix(dense)
        loss = jump.conj().T @ jump
        generator += rate * (
            sp.kron(jump, jump.conj()) - (sp.kron(loss, eye) + sp.kron(eye, loss.T)) / 2
        )
    rho = density(state)
    if len(rho) <= 16:
        return (scipy.linalg.expm(time * generator.toarray()) @ rho.ravel()).reshape(rho.shape)
    return expm_multiply(time * generator.tocsr(), rho.ravel()).reshape(rho.shape)


def evolve(system, time, state=None):
    hamiltonian, channels = operators(system)
    state = np.eye(len(hamiltonian))[0] if state is None else state
    return solve(hamiltonian, channels, float(time), np.asarray(state, complex))


def density(state):
    state = np.asarray(state)
    return np.outer(state, state.conj()) if state.ndim == 1 else state


def expect(strings, state):
    """For strings with one letter per atom."""
    rho = density(state)
    return np.array([np.sum(reduce(np.kron, map(PAULI.get, s)) * rho.T).real for s in strings])


def pauli_error(first, second):
    """The largest difference over all 4^N Pauli strings."""
    values = (density(first) - density(second))[None]
    while values.shape[1] > 1:
        half = values.shape[1] // 2
        blocks = values.reshape(-1, 2, half, 2, half)
        values = np.einsum("pba,karbc->kprc", list(PAULI.values()), blocks).reshape(-1, half, half)
    return abs(values).max()


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def random_state(rng, atoms, rank=None):
    """A ket, or a density matrix of the given rank."""
    if rank is None:
        ket = complex_normal(rng, 2**atoms)
        return ket / np.linalg.norm(ket)
    root = complex_normal(rng, 2**atoms, rank)
    return root @ root.conj().T / np.linalg.norm(root) ** 2


class Case(NamedTuple):
    system: rj.RydbergArray
    time: float
    state: np.ndarray


def random_case(rng, atoms, noise):
    """Spacing 0.5 to 2, detunings within ±10, rates up to 100 and durations up to 50.

    `noise` is "none", "covariant" or "general". Half the draws are log-uniform, so that mild cases
    are as common as extreme ones.
    """

    def up_to(limit):
        return rng.uniform(0, limit) if rng.random() < 0.5 else limit * 10 ** rng.uniform(-4, 0)

    spacing = rng.uniform(0.5, 2)
    ideal = np.asarray(rj.lattices.triangular((2, 3, 2, 3), spacing))[:atoms]
    positions = ideal + rng.normal(0, 0.03 * spacing, ideal.shape)
    detuning = rng.choice([-1, 1]) * up_to(10) * rng.uniform(rng.choice([-1, 0.9]), 1, atoms)

    operator = complex_normal(rng, 2, 2)
    if noise == "covariant":
        operator *= [np.eye(2), [[0, 1], [0, 0]], [[0, 0], [1, 0]]][rng.integers(3)]
    jumps = [] if noise == "none" else [rj.Jump(operator / np.linalg.norm(operator, 2), up_to(100))]
    system = rj.RydbergArray(positions, 1.0, detuning, rng.uniform(-np.pi, np.pi), jumps=jumps)

    basis = np.eye(2**atoms, dtype=complex)
    states = [basis[0], basis[-1], (basis[0] + basis[-1]) / np.sqrt(2), random_state(rng, atoms)]
    if jumps:
        states = [*map(density, states), *(random_state(rng, atoms, rank) for rank in (2, 5))]
    return Case(system, 50 * rng.random() ** rng.choice([1, 3]), states[rng.integers(len(states))])


def paper_array(atoms=10, seed=0, rate=0.95):
    """The first atoms of the paper's array, with its authors' disorder."""
    positions = rj.lattices.triangular() + np.random.default_rng(seed).normal(0, 0.04, (10, 2))
    return rj.RydbergArray(positions[:atoms], detuning=-0.5, jumps=[rj.noise.paper(rate)])


def differences(function, point, step=1e-4):
    """Second-order one-sided differences, which also work at a rate or duration of zero."""
    moves = step * np.eye(len(point))
    at = function(point)
    return np.array(
        [(4 * function(point + m) - function(point + 2 * m) - 3 * at) / (2 * step) for m in moves]
    )
