from functools import reduce

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import PAULI, paper_array
from rydjax.diagnostics import (
    convergence,
    level_spacing_ratio,
    otoc,
    trace_distance,
    washout_length,
)
from scipy.linalg import expm

import rydjax as rj


def test_otoc_matches_the_value_published_with_the_papers_code():
    assert otoc(paper_array(10, seed=0), 10) == pytest.approx(0.5712641411286604, abs=1e-9)


def otoc_by_definition(hamiltonian, time, beta, evolved, probes):
    w, *vs = (reduce(np.kron, map(PAULI.get, string)) for string in (evolved, *probes))
    u, thermal = expm(-1j * time * hamiltonian), expm(-beta * hamiltonian)
    w = u.conj().T @ w @ u
    return np.mean([np.trace(thermal @ w @ v @ w @ v).real for v in vs]) / np.trace(thermal).real


@pytest.mark.core
@pytest.mark.parametrize("beta", [0.0, 1.3])
@pytest.mark.parametrize(
    ("phase", "evolved", "probes"),
    [(0.7, "ZII", ["IZI", "IIZ"]), (0.0, "IYI", ["XIZ", "IIY"]), (0.7, "XYI", ["IYX", "ZII"])],
)
def test_otoc_follows_its_definition(phase, evolved, probes, beta):
    system, times = paper_array(3).replace(phase=phase), [0.0, 1.5, 6.0]
    hamiltonian = reference.operators(system)[0]
    expected = [otoc_by_definition(hamiltonian, t, beta, evolved, probes) for t in times]

    def run(system):
        return otoc(system, times, beta=beta, evolved=evolved, probes=probes)

    for found in (run(system), run(hamiltonian), jax.jit(run)(system)):
        assert_allclose(found, expected, atol=1e-12)


def test_spacing_ratio_of_poisson_and_goe_spectra():
    rng = np.random.default_rng(0)
    assert level_spacing_ratio(rng.uniform(size=400_000)) == pytest.approx(
        2 * np.log(2) - 1, abs=0.002
    )
    matrices = rng.normal(size=(40, 500, 500))
    ratios = jax.vmap(level_spacing_ratio)(matrices + matrices.swapaxes(1, 2))
    assert ratios.mean() == pytest.approx(0.5307, abs=0.006)


@pytest.mark.core
def test_spacing_ratio_of_an_array_and_of_degenerate_levels():
    system = paper_array(5).replace(phase=[0.1, 1, 2, 0, -1])
    gaps = np.diff(np.linalg.eigvalsh(reference.operators(system)[0]))
    expected = np.mean(np.minimum(gaps[1:] / gaps[:-1], gaps[:-1] / gaps[1:]))
    assert level_spacing_ratio(system) == pytest.approx(expected)
    assert level_spacing_ratio([0, 0, 0, 2, 3]) == pytest.approx(0.25)


def test_trace_distance_in_closed_form():
    plus = rj.states.product("+")
    for second in (plus, rj.states.density_matrix(plus)):
        assert trace_distance([1, 0], second) == pytest.approx(0.5**0.5)
    assert trace_distance(np.diag([0.1, 0.2, 0.3, 0.4]), np.eye(4) / 4) == pytest.approx(0.2)


@pytest.mark.parametrize("solver", ["SplitStep", "Dynamiqs", "ClassicalSpins"])
def test_a_decaying_atom_forgets_exponentially(solver):
    atom = rj.RydbergArray([0], rabi=0, jumps=rj.noise.decay(0.2))
    encoding, solver = rj.encodings.LocalDetuning(1), getattr(rj.solvers, solver)()
    distances = convergence(rj.Reservoir(atom, encoding, 1.0, solver=solver), np.ones(30))
    assert_allclose(distances, 0.5 * np.exp(-0.2 * np.arange(1, 31)))
    assert washout_length(distances, threshold=0.01) == 19  # ln 50 / 0.2 = 19.6 steps reach it


def test_convergence_agrees_with_the_reference():
    reservoir = rj.Reservoir(paper_array(3, rate=20), rj.encodings.LocalDetuning(0.5), 2.0)
    inputs, states = (
        [0.3, -1.0, 0.8],
        [np.eye(8)[7], reference.random_state(np.random.default_rng(0), 3, 2)],
    )
    for u, found in zip(
        inputs, jax.jit(convergence)(reservoir, np.array(inputs), *states), strict=True
    ):
        states = [
            reference.evolve(reservoir.system.replace(detuning=0.5 * u - 0.5), 2, s) for s in states
        ]
        assert found == pytest.approx(np.linalg.norm(states[0] - states[1], "nuc") / 2, abs=5e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: otoc([[0, 1], [0, 0]], 1), "Hermitian"),
        (lambda: otoc(np.eye(3), 1), r"\(2\^N, 2\^N\)"),
        (lambda: otoc(rj.RydbergArray([0]), 1), "`probes` must be given"),
        (
            lambda: level_spacing_ratio(rj.RydbergArray(np.arange(30))),
            "Diagonalising 30 atoms needs",
        ),
        (lambda: level_spacing_ratio([1, 1, 1]), "levels that differ"),
        (lambda: trace_distance([1, 0], [1, 0, 0, 0]), "must have shape"),
        (lambda: washout_length([0.5, 0.4]), "Run more steps"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_convergence_in_single_precision_follows_a_distance_far_below_its_tolerance():
    atom = rj.RydbergArray([0], rabi=0, jumps=rj.noise.decay(0.2))
    solver = rj.solvers.SplitStep(precision="single")
    reservoir = rj.Reservoir(atom, rj.encodings.LocalDetuning(1), 1.0, solver=solver)
    assert_allclose(convergence(reservoir, np.ones(45)), np.exp(-0.2 * np.r_[1:46]) / 2, rtol=0.02)


@pytest.mark.core
def test_large_matrices_give_numpys_levels_and_their_gradient():
    def numpys(detuning):
        gaps = np.diff(np.linalg.eigvalsh(reference_hamiltonian(detuning)))
        return np.mean(np.minimum(gaps[1:], gaps[:-1]) / np.maximum(gaps[1:], gaps[:-1]))

    def reference_hamiltonian(detuning):
        return np.asarray(paper_array(8).replace(detuning=detuning).hamiltonian())

    def ours(detuning):
        return level_spacing_ratio(paper_array(8).replace(detuning=detuning))

    assert ours(-0.5) == pytest.approx(numpys(-0.5), abs=1e-9)
    slope = (numpys(-0.5 + 1e-8) - numpys(-0.5 - 1e-8)) / 2e-8
    assert jax.grad(ours)(-0.5) == pytest.approx(slope, rel=1e-3)
    first, second = (reference.random_state(np.random.default_rng(i), 8, 2) for i in (0, 1))
    assert trace_distance(first, second) == pytest.approx(np.linalg.norm(first - second, "nuc") / 2)
