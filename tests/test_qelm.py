"""Spin networks, injected states, and what is learnt about them."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import PAULI, on_atom, paper_array
from scipy.linalg import expm
from scipy.optimize import linprog

import rydjax as rj
from rydjax.learning._entanglement import _largest_scale
from rydjax.measurement import FixedBases

KEY = jax.random.key(0)
NETWORK = rj.spins.random_network(KEY, 3, "ring", "multi")
SIGMA = [PAULI[axis] for axis in "XYZ"]


def hamiltonian_of(network):
    def spin(i):
        return np.array([on_atom(s, i, network.n_atoms) for s in SIGMA])

    fields = sum(np.tensordot(f, spin(i), 1) for i, f in enumerate(np.asarray(network.fields)))
    pairs = zip(network.edges, np.asarray(network.couplings), strict=True)
    return fields + sum(np.einsum("ab,axy,byz->xz", c, spin(i), spin(j)) for (i, j), c in pairs)


def mixed_states(count, qubits):
    rng = np.random.default_rng(0)
    return np.array([reference.random_state(rng, qubits, rank=2) for _ in range(count)])


def on_sites_2_and_0(state):
    """A two-qubit state in three atoms, with its first qubit on atom 2."""
    whole = np.kron(state, np.diag([1, 0])).reshape([2] * 6)
    return whole.transpose(1, 2, 0, 4, 5, 3).reshape(8, 8)


@pytest.mark.parametrize(
    ("topology", "coupling", "edges"),
    [("chain", "single", 7), ("ring", "single", 8), ("full", "single", 22), ("ring", "multi", 14)],
)
def test_layouts_and_ranges(topology, coupling, edges):
    network = rj.spins.random_network(KEY, 7, topology, coupling)
    assert len(set(network.edges)) == edges
    assert 0.9 < abs(network.couplings).max() <= 1
    assert 0.08 < abs(network.fields).max() <= 0.1
    assert not network.fields[-1].any()


@pytest.mark.core
@pytest.mark.parametrize("rank", [None, 2])
def test_a_network_evolves_exactly(rank):
    assert_allclose(NETWORK.hamiltonian(), hamiltonian_of(NETWORK), atol=1e-13)
    start = reference.random_state(np.random.default_rng(0), 4, rank)
    for time, state in zip([0.5, 7], rj.evolve(NETWORK, [0.5, 7], start), strict=True):
        assert_allclose(
            state, reference.solve(hamiltonian_of(NETWORK), [], time, start), atol=1e-11
        )


def test_diagonalisation_serves_closed_arrays_too():
    system = paper_array(4).replace(jumps=[], phase=0.4)
    state = rj.evolve(system, 1e4, solver=rj.solvers.Diagonalisation())
    assert_allclose(state, reference.evolve(system, 1e4), atol=1e-9)


def test_haar_unitaries_and_random_states_have_their_known_moments():
    keys = jax.random.split(KEY, 4000)
    traces = jax.vmap(lambda key: rj.spins.haar_unitary(key, 1).matrix.trace())(keys)
    assert abs(traces.mean()) < 0.05
    assert np.mean(abs(traces) ** 2) == pytest.approx(1, abs=0.06)
    mixed = jax.vmap(lambda key: rj.states.random_density_matrix(key, 2))(keys)
    assert np.sum(abs(mixed) ** 2) / 4000 == pytest.approx(8 / 17, abs=0.005)


@pytest.mark.core
def test_features_by_linearity_equal_evolving_each_state():
    system, states, strings = paper_array(3, rate=20), mixed_states(3, 2), ["IXI", "ZZY"]
    assert_allclose(rj.states.inject(states[0], [2, 0], 3), on_sites_2_and_0(states[0]))
    expected = [
        [
            reference.expect(strings, reference.evolve(system, t, on_sites_2_and_0(state)))
            for t in (1, 4)
        ]
        for state in states
    ]

    def run(system, **options):
        return rj.qelm.features(
            system, [1, 4], states, sites=[2, 0], observables=strings, **options
        )

    assert_allclose(run(system), expected, atol=1e-5, rtol=0)
    assert_allclose(jax.jit(run)(system), expected, atol=1e-5, rtol=0)
    values, errors, _ = run(
        system, measurement=FixedBases(10**5, ["X", "ZZY"], errors=True), key=KEY
    )
    assert 0.5 < np.std((values - np.array(expected)) / errors) < 1.7


def test_single_step_injects_a_state_of_its_own_into_each_sample():
    reservoir = rj.Reservoir(paper_array(3), rj.encodings.LocalDetuning(1), 4.0)
    states, inputs = mixed_states(3, 2), [0.4, 1.0, 4.0]
    found = rj.single_step(reservoir, inputs, inject=states, sites=[2, 0])
    for x, state, row in zip(inputs, states, found, strict=True):
        final = reference.evolve(
            reservoir.system.replace(detuning=x - 0.5), 4, on_sites_2_and_0(state)
        )
        assert_allclose(row, reference.expect(reservoir.observables, final), atol=1e-5, rtol=0)


def test_an_injected_mixed_state_in_an_array_large_enough_for_a_guide():
    system, states = paper_array(6), mixed_states(1, 1)
    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(1), 4.0, rj.paulis(6, "XYZ"))
    found = rj.single_step(reservoir, [0.0], inject=states, sites=[3])[0]
    final = reference.evolve(system, 4, rj.states.inject(states[0], [3], 6))
    assert_allclose(found, reference.expect(reservoir.observables, final), atol=1e-5, rtol=0)


def test_otoc_and_holevo_information_follow_their_definitions():
    def entropy(rho):
        values = np.linalg.eigvalsh(rho)
        return -values @ np.log(values)

    unitary = expm(-0.7j * hamiltonian_of(NETWORK))
    correlators, information = [], np.zeros(3)
    for node in range(3):
        z = unitary.conj().T @ on_atom(PAULI["Z"], node, 4) @ unitary
        for sigma in SIGMA:
            probe = on_atom(sigma, 3, 4)
            correlators.append(np.trace(z @ probe @ z @ probe).real / 16)
            kets = (unitary[:, :2] @ np.linalg.eigh(sigma)[1]).T.reshape(2, 2**node, 2, -1)
            marginals = np.einsum("sxay,sxby->sab", kets, kets.conj())
            information[node] += (
                entropy(marginals.mean(0)) - np.mean([*map(entropy, marginals)])
            ) / 3

    assert_allclose(
        rj.qelm.averaged_otoc(NETWORK, [0, 0.7]), [0, 1 - np.mean(correlators)], atol=1e-12
    )
    holevo = rj.qelm.holevo_information(NETWORK, [0, 0.7])  # at time 0 every node is pure
    assert_allclose(holevo.per_node, [np.zeros(3), information], atol=1e-12)
    assert_allclose(holevo.mean, [0, information.mean()], atol=1e-12)


def test_a_swap_hands_over_one_whole_bit():
    swap = rj.spins.Unitary(jax.numpy.eye(4, dtype=complex)[np.array([0, 2, 1, 3])])
    assert rj.qelm.holevo_information(swap).mean == pytest.approx(np.log(2))
    # ⟨Z⟩ is read directly, so its error is one observable's shot noise: (1 - 1/3) / shots.
    result = rj.qelm.state_tomography(KEY, swap, shots=10**4, targets="Z0", train=500, test=5000)
    assert result.mse == pytest.approx(2 / 3e4, rel=0.08)


def test_exact_tomography_needs_four_features_and_takes_any_targets():
    assert rj.qelm.state_tomography(KEY, NETWORK, 5.0).mse > 1e-3
    network, target = rj.spins.random_network(KEY, 4, "full"), np.array([[2, 1j], [-1j, 0]])
    states = mixed_states(12, 1)
    result = rj.qelm.state_tomography(KEY, network, 5.0, targets=[target], train=states)
    assert result.mse < 1e-20
    features = rj.qelm.features(network, 5.0, states)
    assert_allclose(features @ result.weights[:, 0], np.einsum("ab,sba->s", target, states).real)
    assert result.condition_number == pytest.approx(np.linalg.cond(features))


def test_scrambled_networks_estimate_as_well_as_haar_unitaries_through_sweep():
    def errors(key):
        first, second = jax.random.split(key)
        network, haar = (
            rj.spins.random_network(first, 5, "ring", "multi"),
            rj.spins.haar_unitary(first, 5),
        )
        return [
            rj.qelm.state_tomography(second, *case, shots=10**6).mse
            for case in [(network, 5.0), (haar, None)]
        ]

    network, haar = np.median(rj.sweep(errors, {"key": jax.random.split(KEY, 200)}).values, axis=1)
    assert 1e-5 < haar < 1e-3
    assert network == pytest.approx(haar, rel=0.3)


def test_werner_states_are_entangled_above_a_third_and_alpha_finds_that_edge():
    singlet = np.array([0, 1, -1, 0]) / np.sqrt(2)
    shares = np.array([0.1, 0.32, 0.35, 0.9])
    states = [p * np.outer(singlet, singlet) + (1 - p) * np.eye(4) / 4 for p in shares]
    assert_array_equal(rj.tasks.is_entangled(states), shares > 1 / 3)
    edges = rj.tasks.convex_hull_alpha(KEY, states) * shares
    assert np.all((edges > 0.32) & (edges <= 1 / 3))


def test_column_generation_solves_the_whole_linear_programme():
    rng = np.random.default_rng(0)
    hull, point = rng.normal(size=(800, 15)), rng.normal(size=15)
    equalities = np.block([[-point[:, None], hull.T], [0, np.ones(800)]])
    whole = linprog(np.r_[-1, np.zeros(800)], A_eq=equalities, b_eq=np.eye(16)[-1])
    assert _largest_scale(point, hull) == pytest.approx(-whole.fun, rel=1e-7)


def test_the_entanglement_data_set():
    _, alpha, entangled = rj.tasks.entanglement(KEY, 200)
    assert 0.25 < 1 - entangled.mean() < 0.45
    assert not entangled[alpha >= 1].any()
    assert rj.metrics.accuracy(entangled, alpha < 1) > 0.9


RESERVOIR = rj.Reservoir(paper_array(3), rj.encodings.LocalDetuning(1), 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.qelm.features(NETWORK, 1, np.eye(4)), r"\(samples, 2\) or \(samples, 2, 2\)"),
        (lambda: rj.qelm.features(NETWORK, 1, [np.eye(2) / 2, np.eye(2)]), "normalised.*index 1"),
        (lambda: rj.qelm.features(NETWORK, 1, [[[0.5, 1], [1, 0.5]]]), "positive semi-definite"),
        (lambda: rj.qelm.features(NETWORK, 1, np.eye(4), sites=[1, 1]), "each once"),
        (lambda: rj.qelm.features(NETWORK, 1, np.eye(2), sites=[]), "one or more atoms"),
        (lambda: rj.qelm.features(NETWORK, 1, np.eye(2), sites=[4]), "from 0 to 3"),
        (lambda: rj.states.inject([1, 0], [0, 1], 3), "must have shape"),
        (lambda: rj.single_step(RESERVOIR, [0], inject=[[1, 0]]), "given together"),
        (lambda: rj.single_step(RESERVOIR, [0, 1], inject=[[1, 0]], sites=[0]), "each of the 2"),
        (lambda: rj.qelm.state_tomography(KEY, NETWORK, 1, shots=0), "`shots` must be"),
        (lambda: rj.qelm.state_tomography(KEY, NETWORK), "`times` must be"),
        (
            lambda: rj.qelm.state_tomography(KEY, NETWORK, 1, targets=[[[0, 1], [0, 0]]]),
            "Hermitian",
        ),
        (lambda: rj.spins.random_network(KEY, 3, "star"), "`topology` must be one of"),
        (lambda: rj.evolve(NETWORK, 1, solver=rj.solvers.SplitStep()), "must be a Diagonalisation"),
        (
            lambda: rj.evolve(paper_array(2), 1, solver=rj.solvers.Diagonalisation()),
            "without jumps",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
