"""An evolution described in plain NumPy, and the operators that the peers build from it."""

from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

AXES = {"X": np.array([[0.0, 1], [1, 0]]), "Z": np.diag([1.0, -1])}


class Job(NamedTuple):
    positions: np.ndarray
    call: str = "evolve"
    rabi: float = 1.0
    detuning: float = -0.5
    jumps: tuple = ()
    """Pairs of a 2×2 operator and its rate."""
    times: tuple = (10.0,)
    ramp: tuple | None = None
    """Knots, and at each the share of the Rabi frequency and the change of detuning."""
    inputs: np.ndarray = np.zeros((1, 1))
    """A row per sample or step."""
    encoding: str = "local"
    """Or "pulse" for GlobalDetuning, or "spacing" for Spacing along a chain."""
    trajectories: int = 0
    precision: str = "double"
    weight: int = 2
    peer_entries: int = 2**14
    """A peer's time per sample does not fall with more state entries in a call than this."""

    @property
    def atoms(self):
        return len(self.positions)

    @property
    def mixed(self):
        return bool(self.jumps) and not self.trajectories

    @property
    def axes(self):
        return "XZ" if self.mixed else "Z"

    @property
    def carried(self):
        return self.call in ("multi_step", "convergence")

    @property
    def units(self):
        """How many samples, steps or trajectories the time is divided by."""
        return self.trajectories or len(self.inputs)

    def cut(self, units):
        return self._replace(inputs=self.inputs[:units], trajectories=min(self.trajectories, units))

    def for_peer(self):
        if self.call in ("gradient", "classical"):  # a sum over all samples; a vectorised peer
            return self
        return self.cut(
            min(max(self.peer_entries // (4 if self.mixed else 2) ** self.atoms, 1), 256)
        )


def occupations(atoms):
    return (np.arange(2**atoms) >> np.arange(atoms)[::-1, None] & 1).astype(float)


def energies(job, x, n):
    """The Hamiltonian's diagonal for one sample, from NumPy or JAX arrays."""
    positions, detunings, same = (
        job.positions,
        job.detuning + np.zeros(job.atoms),
        np.eye(job.atoms),
    )
    if job.encoding == "local":
        detunings = detunings + x
    if job.encoding == "spacing":
        gaps = (positions[1:] - positions[:-1]) * (1 + x[:, None]) ** (-1 / 6)
        positions = np.tri(job.atoms, job.atoms - 1, -1) @ gaps
    couplings = (1 - same) / (((positions[:, None] - positions) ** 2).sum(axis=2) + same) ** 3
    return detunings @ n + (couplings @ n * n).sum(axis=0) / 2


def ramp(job, x):
    if job.encoding == "pulse":
        return np.linspace(0, job.times[-1], len(x)), np.ones(len(x)), x
    return job.ramp and tuple(map(np.array, job.ramp))


def drive_diagonals(n):
    """Σ Xᵢ / 2, by offset."""
    offsets = 2 ** np.arange(len(n))[::-1]
    pairs = zip(offsets.tolist(), n, strict=True)
    return {sign * k: (1 - row[:-k]) / 2 for k, row in pairs for sign in (1, -1)}


def embed(matrices, atoms):
    factors = [sp.csr_array(matrices.get(atom, np.eye(2))) for atom in range(atoms)]
    return reduce(lambda a, b: sp.kron(a, b, format="csr"), factors)


def channels(job):
    """Each atom's jump operators, with their rates."""
    return [(embed({i: L}, job.atoms), rate) for L, rate in job.jumps for i in range(job.atoms)]


def readout(job):
    """The matrix that gives the features: from a flattened ρ, or from a ket's probabilities."""
    sizes = range(1, job.weight + 1)
    supports = [sites for size in sizes for sites in combinations(range(job.atoms), size)]
    if not job.mixed:
        z = 1 - 2 * occupations(job.atoms)
        return np.array([z[list(sites)].prod(axis=0) for sites in supports])
    strings = [
        embed(dict(zip(sites, letters, strict=True)), job.atoms).reshape(1, -1)
        for sites in supports
        for letters in product(AXES.values(), repeat=len(sites))
    ]
    return sp.vstack(strings, format="csr")
