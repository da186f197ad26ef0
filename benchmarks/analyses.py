"""What follows an evolution: each call beside a peer, or beside the same work in plain NumPy."""

import math
import warnings
from importlib import import_module
from itertools import combinations_with_replacement
from typing import NamedTuple

import jobs
import numpy as np
from ours import bound, reservoir_of
from worker import Worker

SIGMA = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
LIMITS = {1: 200, 2: 180, 3: 100, 4: 50, 5: 20, 6: 15}


class Task(NamedTuple):
    """The sizes of an analysis; each one says what they count."""

    size: int
    count: int = 1
    kind: str = ""
    units: int = 1
    precision: str = "double"
    """Of the arithmetic that sets the floor."""

    def cut(self, _):
        return self

    def for_peer(self):
        return self


def random_state(atoms, mixed):
    root = np.random.default_rng(0).normal(size=(2**atoms, 3, 2)) @ [1, 1j]
    state = root @ root.conj().T if mixed else root[:, 0]
    return state / (np.trace(state) if mixed else np.linalg.norm(state))


def strings_of(task):
    """As a job: X and Z strings in a density matrix or a random shadow, and otherwise Z."""
    return jobs.Job(np.zeros(task.size), jumps=() if task.kind == "Z" else (None,))


def expect(task, mode):
    """`count` shots of `size` atoms."""
    import jax

    import rydjax as rj

    protocols = {
        "Z": rj.measurement.FixedBases,
        "random": rj.measurement.RandomShadow,
        "derandomized": rj.measurement.DerandomizedShadow,
    }
    measurement = protocols[task.kind](task.count) if task.kind else None
    strings = rj.paulis(task.size, strings_of(task).axes)
    if task.kind == "derandomized":
        measurement.schedule(strings, task.size)

    def measure(state, key):
        return rj.expect(strings, state, measurement=measurement, key=key)

    state = random_state(task.size, mixed=task.kind in ("", "derandomized"))
    return bound(mode, measure, state, jax.random.key(0))


def exact_values(task, _):
    readout, state = (
        jobs.readout(strings_of(task)),
        random_state(task.size, task.kind in ("", "derandomized")),
    )
    if task.kind == "random":
        state = np.outer(state, state.conj())
    return lambda: readout @ (state.real.ravel() if state.ndim == 2 else abs(state) ** 2)


def qutip_expect(task, _):
    import qutip

    size, state = 2**task.size, qutip.Qobj(random_state(task.size, mixed=True))
    rows = jobs.readout(strings_of(task))
    strings = [jobs.sp.csr_matrix(row.reshape(size, size)) for row in rows]
    strings = [qutip.Qobj(string, isherm=True) for string in strings]
    return lambda: qutip.expect(strings, state)


def numpy_shots(task, _):
    """Z shots of a ket."""
    signs, ket = jobs.readout(strings_of(task)), random_state(task.size, mixed=False)
    rng = np.random.default_rng(0)

    def run():
        outcomes = rng.choice(len(ket), task.count, p=abs(ket) ** 2)
        return signs @ np.bincount(outcomes, minlength=len(ket)) / task.count

    return run


def numpy_shadow(task, _):
    """Shots of a density matrix in X and Z, with each distinct setting's chances found once."""
    from scipy.linalg import hadamard

    import rydjax as rj

    atoms, strings = task.size, rj.paulis(task.size)
    state, bits = random_state(atoms, mixed=True), 2 ** np.arange(atoms)[::-1]
    schedule = rj.measurement.DerandomizedShadow(task.count).schedule(strings, atoms)
    settings, counts = np.unique((schedule == 0) @ bits, return_counts=True)
    in_x, in_z = (
        np.array([sum(bits[int(p[1:])] for p in s.split() if p[0] == axis) for s in strings])
        for axis in "XZ"
    )
    walsh, basis, rng = hadamard(2**atoms, float), np.arange(2**atoms), np.random.default_rng(0)
    signs = walsh[in_x | in_z]
    matches = (settings[:, None] & in_x == in_x) & (settings[:, None] & in_z == 0)

    def run():
        values = state.real[basis, basis ^ basis[:, None]] @ walsh  # by flipped and signed atoms
        chances = values[basis & settings[:, None], basis & ~settings[:, None]] @ walsh / 2**atoms
        outcomes = [rng.choice(basis, n, p=p) for n, p in zip(counts, chances, strict=True)]
        tallies = np.array([np.bincount(drawn, minlength=len(basis)) for drawn in outcomes])
        return np.sum(tallies @ signs.T * matches, axis=0) / (counts @ matches)

    return run


def pennylane(task, _):
    import pennylane as qml

    wires, ket = range(task.size), random_state(task.size, mixed=False)
    singles = [(qml.X(i), qml.Z(i)) for i in wires]
    strings = [one for pair in singles for one in pair]
    strings += [
        a @ b for i in wires for j in wires[i + 1 :] for a in singles[i] for b in singles[j]
    ]

    @qml.set_shots(task.count)
    @qml.qnode(qml.device("default.qubit", wires=task.size, seed=0))
    def shadow():
        qml.StatePrep(ket, wires=wires)
        return qml.classical_shadow(wires, seed=0)

    return lambda: qml.ClassicalShadow(*shadow()).expval(strings)


def series(task):
    """`size` features that mix smooth functions of the last ten of `count` inputs."""
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, task.count)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(inputs, (9, 0)), 10)
    mixed = windows @ rng.normal(0, 0.2, (10, task.size)) + rng.normal(0, 0.5, task.size)
    return np.tanh(mixed), inputs


def capacity(task, mode):
    import rydjax as rj

    warnings.filterwarnings("ignore", "Capacity reaches")
    return bound(mode, lambda *arguments: rj.ipc(*arguments).total, *series(task))


def capacity_counts(task, _):
    targets = sum(math.comb(last + degree, degree) for degree, last in LIMITS.items())
    return lambda: [2 * targets * (task.count - 200) * task.size, 0, 8]


def numpy_capacity(task, _):
    """Only the targets' fitted shares, with no correction or test."""
    features, inputs = series(task)
    factors = []
    for degree, last in LIMITS.items():
        delays = np.array(list(combinations_with_replacement(range(last + 1), degree)))
        orders = np.sum(delays[:, :, None] == delays[:, None], axis=2)
        repeated = np.diff(delays, prepend=-1) == 0
        factors += np.array_split(np.where(repeated, 0, 201 * orders + delays), len(delays) // 128)

    def run():
        basis = np.linalg.qr(features[200:] - features[200:].mean(axis=0))[0]
        past = np.lib.stride_tricks.sliding_window_view(inputs, 201)[:, ::-1]
        table = np.polynomial.legendre.legvander(past, 6).T.reshape(-1, len(past)).copy()
        total = 0
        for chunk in factors:
            targets = table[chunk[:, 0]]
            for column in chunk.T[1:]:
                targets *= table[column]
            variation = np.einsum("ts,ts->t", targets, targets) - targets.sum(axis=1) ** 2 / len(
                past
            )
            total += np.sum(np.sum((targets @ basis) ** 2, axis=1) / variation)
        return total

    return run


def ridge(task, mode):
    import rydjax as rj

    features, inputs = series(task)
    return bound(mode, lambda x, y: rj.fit_ridge(x, y, folds="loo").predict(x), features, inputs**2)


def sklearn_ridge(task, _):
    from sklearn.linear_model import RidgeCV

    features, inputs = series(task)
    penalties = np.linalg.norm(features - features.mean(axis=0), 2) ** 2 * np.logspace(2, -18, 41)
    return lambda: RidgeCV(penalties).fit(features, inputs**2).predict(features)


def diagnostic(job, mode):
    import rydjax as rj

    system = reservoir_of(job).system
    if job.call == "otoc":
        return bound(mode, rj.diagnostics.otoc, system, np.array(job.times))
    return bound(mode, rj.diagnostics.level_spacing_ratio, system)


def numpy_diagnostic(job, _):
    n = jobs.occupations(job.atoms)
    diagonals, z = jobs.drive_diagonals(n) | {0: jobs.energies(job, 0, n)}, 1 - 2 * n
    hamiltonian = jobs.sp.diags(list(diagonals.values()), list(diagonals)).toarray()

    def otoc():
        levels, vectors = np.linalg.eigh(hamiltonian)
        operator, values = vectors.T * z[0] @ vectors, []
        for time in job.times:
            phases = np.exp(1j * levels * time)
            turned = operator * np.outer(phases, phases.conj())
            parts = (vectors @ part.copy() @ vectors.T for part in (turned.real, turned.imag))
            values.append(np.sum(z[1:] @ sum(part**2 for part in parts) * z[1:]) / z[1:].size)
        return values

    def spacing_ratio():
        gaps = np.diff(np.linalg.eigvalsh(hamiltonian))
        return np.mean(np.minimum(gaps[1:], gaps[:-1]) / np.maximum(gaps[1:], gaps[:-1]))

    return otoc if job.call == "otoc" else spacing_ratio


def network_of(key, qubits):
    import rydjax as rj

    return rj.spins.random_network(key, qubits, "ring", "multi")


def scrambling(task, _):
    """The tomography error, OTOC and Holevo information of `units` networks at `count` times."""
    import jax

    import rydjax as rj

    keys, times = jax.random.split(jax.random.key(0), task.units), np.linspace(0, 5, task.count)

    def study(key):
        network = network_of(key, task.size)
        mse = rj.qelm.state_tomography(jax.random.fold_in(key, 1), network, times, 10**6).mse
        otoc = rj.qelm.averaged_otoc(network, times)
        return otoc, rj.qelm.holevo_information(network, times).mean, mse

    return lambda: rj.sweep(study, {"key": keys}).values[:2]  # the errors are random


def numpy_scrambling(task, _):
    """Diagonalises once, and gets all sites' OTOCs from one Heisenberg operator per axis."""
    import jax

    qubits, size, rng = task.size, 2 ** (task.size + 1), np.random.default_rng(0)
    keys, z = (
        jax.random.split(jax.random.key(0), task.units),
        1 - 2 * jobs.occupations(qubits + 1)[:-1],
    )
    hamiltonians = [np.asarray(network_of(key, qubits).hamiltonian()) for key in keys]
    eigenstates = np.linalg.eigh(SIGMA)[1].swapaxes(1, 2).reshape(6, 2)

    def entropy(states):
        values = np.linalg.eigvalsh(states).clip(1e-300)
        return -np.sum(values * np.log(values), axis=-1)

    def study(hamiltonian):
        levels, vectors = np.linalg.eigh(hamiltonian)
        paulis = [
            vectors.conj().T @ (s @ vectors.reshape(-1, 2, size)).reshape(size, -1) for s in SIGMA
        ]
        inputs = rng.normal(size=(100, 2, 2)) @ [1, 1j]
        inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
        targets = np.einsum("sa,pab,sb->sp", inputs.conj(), SIGMA, inputs).real
        for time in np.linspace(0, 5, task.count):
            unitary = vectors * np.exp(-1j * levels * time)
            images = (unitary @ vectors[:2].conj().T).T
            ups = ((1 + abs(inputs @ images) ** 2 @ z.T) / 2).clip(0, 1)
            features = 2e-6 * rng.binomial(10**6, ups) - 1
            estimates = features[50:] @ np.linalg.pinv(features[:50]) @ targets[:50]

            squares = sum(abs(unitary @ pauli @ unitary.conj().T) ** 2 for pauli in paulis)
            otoc = 1 - np.sum(z @ squares * z) / (3 * qubits * size)

            kets = [(eigenstates @ images).reshape(3, 2, 2**node, 2, -1) for node in range(qubits)]
            marginals = np.array([np.einsum("pexay,pexby->peab", ket, ket.conj()) for ket in kets])
            holevo = np.mean(entropy(marginals.mean(axis=2)) - entropy(marginals).mean(axis=2))
            yield otoc, holevo, np.mean((estimates - targets[50:]) ** 2)

    return lambda: np.transpose([list(study(h)) for h in hamiltonians], (2, 0, 1))[:2]


def forecast(job, mode):
    """Compiled as one loop, or with the mode "loop" by calling `single_step` for each step."""
    import rydjax as rj

    reservoir, window = reservoir_of(job), job.inputs[0]

    def predict(features):
        return 0.1 * features[:, 0]

    def loop():
        series = list(window)
        for _ in range(job.units):
            series.append(
                predict(np.asarray(rj.single_step(reservoir, [series[-len(window) :]])))[0]
            )
        return series[len(window) :]

    compiled = bound(mode, lambda r, x: rj.forecast(r, predict, x, job.units), reservoir, window)
    return loop if mode == "loop" else compiled


def imported(_, module):
    import_module(module)
    return lambda: 0


def from_cold(job, arguments):
    """Starts Python and calls `build(job, setting)` once, import and compilation included."""
    build, setting = arguments

    def run():
        with Worker() as worker:
            return worker.submit(build, job, setting, least=0).result().values

    return run
