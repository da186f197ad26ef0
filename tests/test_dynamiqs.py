import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import PAULI, on_atom, paper_array, pauli_error

import rydjax as rj


@pytest.fixture(autouse=True)
def _dynamiqs_broadcasts_freely():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.core
def test_conversion_gives_the_same_operators():
    jump = rj.Jump([[0.1, 0.3j], [0.2, -0.4]], [0.5, 0.0, 2.0])
    system = paper_array(3).replace(rabi=[1, 2, 3], phase=[0.3, 0, -1], jumps=jump)
    hamiltonian, jumps = rj.solvers.to_dynamiqs(system)
    expected, channels = reference.operators(system)
    assert_allclose(hamiltonian.to_jax(), expected, atol=1e-12)
    assert_allclose([j.to_jax() for j in jumps], [np.sqrt(r) * a for r, a in channels], atol=1e-12)


@pytest.mark.parametrize("noise", ["none", "general"])
def test_random_systems_meet_the_tolerance(noise):
    rng = np.random.default_rng(0)
    for _ in range(8):
        case = reference.random_case(rng, 2, noise)
        state = rj.evolve(*case, solver=rj.solvers.Dynamiqs())
        assert pauli_error(state, reference.evolve(*case)) < 1e-5
        assert rj.expect("II", state) == pytest.approx(1, abs=1e-6)


def test_extra_terms_and_collective_jumps_in_a_multi_step_run():
    exchange = 0.4 * np.kron(PAULI["X"], PAULI["X"])
    collective = 0.3 * sum(on_atom([[0, 1], [0, 0]], i, 2) for i in range(2))
    solver = rj.solvers.Dynamiqs(hamiltonian=exchange, jumps=[collective])
    system = paper_array(2).replace(jumps=[])
    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(1), [1.0, 2.0], solver=solver)
    features, last = rj.multi_step(reservoir, [0.5, -1.0])

    state, expected = np.eye(4)[0], []
    for x in (0.5, -1.0):
        hamiltonian = reference.operators(system.replace(detuning=x - 0.5))[0] + exchange
        for _ in range(2):
            state = reference.solve(hamiltonian, [(1, collective)], 1, state)
            expected.append(reference.expect(reservoir.observables, state))
    assert_allclose(features, np.reshape(expected, (2, -1)), atol=1e-5)
    assert pauli_error(last, state) < 1e-5


def test_a_time_dependent_term_in_a_single_step_batch():
    import dynamiqs as dq

    ramp = dq.modulated(lambda t: t / 2, dq.sigmax())
    reservoir = rj.Reservoir(
        rj.RydbergArray([0]),
        lambda system, x: system.replace(rabi=x),
        2.0,
        "Z0",
        solver=rj.solvers.Dynamiqs(hamiltonian=ramp),
    )
    rabi = np.array([0.0, 0.7, 1.0])
    assert_allclose(rj.single_step(reservoir, rabi)[:, 0], np.cos(2 * rabi + 2), atol=1e-5)


def test_bad_terms_and_hopeless_systems_are_refused():
    with pytest.raises(ValueError, match="Hermitian"):
        rj.solvers.Dynamiqs(hamiltonian=[[0, 1], [0, 0]])
    with pytest.raises(ValueError, match=r"`jumps` must have shape \(4, 4\)"):
        rj.evolve(paper_array(2), 1, solver=rj.solvers.Dynamiqs(jumps=[np.eye(2)]))
    with pytest.raises(ValueError, match="very close"):
        rj.evolve(rj.RydbergArray([0, 0.01]), 1, np.eye(4)[0], solver=rj.solvers.Dynamiqs())
