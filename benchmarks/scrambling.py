"""MSE, OTOC and Holevo information of 7-qubit networks at 21 times, beside NumPy on every core.

The NumPy version diagonalises once, never builds a Pauli matrix to multiply by, and gets the OTOCs
of all sites from one Heisenberg operator per input axis.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

QUBITS, SHOTS, TIMES = 7, 10**6, np.linspace(0, 5, 21)
SIGMA = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def entropy(states):
    values = np.linalg.eigvalsh(states).clip(1e-300)
    return -np.sum(values * np.log(values), axis=-1)


def numpy_study(hamiltonian):
    rng, size = np.random.default_rng(0), len(hamiltonian)
    levels, vectors = np.linalg.eigh(hamiltonian)
    z = 1.0 - 2 * (np.arange(size) >> np.arange(QUBITS, 0, -1)[:, None] & 1)
    paulis = [
        vectors.conj().T @ (s @ vectors.reshape(-1, 2, size)).reshape(size, size) for s in SIGMA
    ]
    inputs = rng.normal(size=(100, 2)) + 1j * rng.normal(size=(100, 2))
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    targets = np.einsum("sa,pab,sb->sp", inputs.conj(), SIGMA, inputs).real
    eigenstates = np.linalg.eigh(SIGMA)[1].swapaxes(1, 2).reshape(6, 2)

    rows = []
    for t in TIMES:
        unitary = vectors * np.exp(-1j * levels * t)
        images = (unitary @ vectors[:2].conj().T).T
        ups = ((1 + abs(inputs @ images) ** 2 @ z.T) / 2).clip(0, 1)
        features = 2 * rng.binomial(SHOTS, ups) / SHOTS - 1
        mse = np.mean(
            (features[50:] @ np.linalg.pinv(features[:50]) @ targets[:50] - targets[50:]) ** 2
        )

        squares = sum(abs(unitary @ pauli @ unitary.conj().T) ** 2 for pauli in paulis)
        otoc = 1 - np.sum(z @ squares * z) / (3 * QUBITS * size)

        kets = [(eigenstates @ images).reshape(3, 2, 2**node, 2, -1) for node in range(QUBITS)]
        marginals = np.array([np.einsum("pexay,pexby->peab", ket, ket.conj()) for ket in kets])
        holevo = np.mean(entropy(marginals.mean(axis=2)) - entropy(marginals).mean(axis=2))
        rows.append((mse, otoc, holevo))
    return np.transpose(rows)


def main():
    import jax

    import rydjax as rj

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keys = jax.random.split(jax.random.key(0), options.networks)

    def network_of(key):
        return rj.spins.random_network(key, QUBITS, "ring", "multi")

    def study(key):
        network = network_of(key)
        mse = rj.qelm.state_tomography(jax.random.fold_in(key, 1), network, TIMES, SHOTS).mse
        return (
            mse,
            rj.qelm.averaged_otoc(network, TIMES),
            rj.qelm.holevo_information(network, TIMES).mean,
        )

    def timed_sweep(keys):
        start = time.perf_counter()
        values = rj.sweep(study, {"key": keys}).values
        return time.perf_counter() - start, np.array(values).swapaxes(0, 1)

    hamiltonians = [np.asarray(network_of(key).hamiltonian()) for key in keys[:20]]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    rounds = []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(numpy_study, hamiltonians[: os.cpu_count()]))
        for _ in range(options.rounds):
            start = time.perf_counter()
            expected = np.array(list(pool.map(numpy_study, hamiltonians)))
            peer = (time.perf_counter() - start) / len(hamiltonians)
            (few, _), (many, found) = timed_sweep(keys[:2]), timed_sweep(keys)
            ours = (many - few) / (len(keys) - 2)  # a sweep compiles every time
            rounds.append((peer, ours, peer / ours, few - 2 * ours))
    peer, ours, ratio, compilation = np.median(rounds, axis=0)
    print(f"NumPy {1e3 * peer:.0f} ms a network, rydjax {1e3 * ours:.0f} ms: {ratio:.1f}x")
    print(f"rydjax compiles in {compilation:.1f} s")
    print(f"OTOC and χ differ by {abs(found[:20, 1:] - expected[:, 1:]).max():.0e}")


if __name__ == "__main__":
    main()
