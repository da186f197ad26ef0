"""Conventions, closed forms and edge cases of `evolve`."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import paper_array, pauli_error

import rydjax as rj

pytestmark = pytest.mark.core


def test_rabi_oscillation():
    times = np.array([0, 3, 6, 9])
    z = rj.evolve(rj.RydbergArray([0], rabi=2), times, observables="Z0")
    assert_allclose((1 - z) / 2, np.sin(times) ** 2, atol=1e-9)


def test_the_detuning_has_a_plus_sign():
    atom = rj.RydbergArray([0], rabi=0, detuning=1)
    assert rj.evolve(atom, np.pi / 2, rj.states.product("+"), observables="Y0") == pytest.approx(-1)


def test_presets_decay_at_their_stated_rates():
    atom = rj.RydbergArray([0], rabi=0, jumps=[rj.noise.decay(0.3), rj.noise.dephasing(0.2)])
    x, z = rj.evolve(atom, 2, rj.states.product("+"), observables=["X0", "Z0"])
    assert (1 - z) / 2 == pytest.approx(0.5 * np.exp(-0.3 * 2))
    assert x == pytest.approx(np.exp(-(0.3 / 2 + 0.2) * 2))


def test_the_result_is_a_ket_only_without_jumps_and_from_a_ket():
    closed = paper_array(2).replace(jumps=[])
    assert rj.evolve(closed, 1).shape == (4,)
    assert rj.evolve(closed, [1]).shape == (1, 4)
    assert rj.evolve(closed, 1, np.eye(4) / 4).shape == (4, 4)
    assert rj.evolve(paper_array(2, rate=0), 1).shape == (4, 4)


def test_no_jumps_and_zero_rates_agree():
    ket = rj.evolve(paper_array(2).replace(jumps=[]), 10)
    zero, tiny = (rj.evolve(paper_array(2, rate=rate), 10) for rate in (0, 1e-12))
    assert pauli_error(zero, tiny) < 1e-10
    assert pauli_error(zero, ket) < 1e-5


@pytest.mark.parametrize("rank", [None, 3])
def test_zero_duration_returns_the_initial_state(rank):
    state = reference.random_state(np.random.default_rng(0), 2, rank)
    assert_allclose(rj.evolve(paper_array(2), 0, state), reference.density(state), atol=1e-14)


def test_permuting_the_atoms_permutes_the_values():
    system, order = paper_array(3).replace(detuning=[0.5, -1, 2]), np.array([2, 0, 1])
    permuted = system.replace(positions=system.positions[order], detuning=system.detuning[order])
    values, shuffled = (
        rj.evolve(s, 5, observables=rj.paulis(3, "Z", 1)) for s in (system, permuted)
    )
    assert np.ptp(values) > 0.1
    assert_allclose(shuffled, values[order], atol=1e-12)


def test_a_batch_under_vmap_equals_its_members_alone():
    spacings = np.array([0.6, 1.0, 2.0])  # very different step counts

    def run(spacing):
        return rj.evolve(paper_array(2).replace(positions=rj.lattices.chain(2, spacing)), 10)

    assert_allclose(jax.jit(jax.vmap(run))(spacings), [run(s) for s in spacings], atol=1e-12)


def test_a_traced_jump_operator_loses_no_term():
    def run(operator):
        return rj.evolve(paper_array(2).replace(jumps=rj.Jump(operator, 0.5)), 3)

    operator = np.array([[0.4, 1], [0.2j, 0]])
    expected = reference.evolve(paper_array(2).replace(jumps=rj.Jump(operator, 0.5)), 3)
    assert pauli_error(jax.jit(run)(operator), expected) < 1e-5


def test_new_values_never_recompile(compilations):
    def run(value):
        jump = rj.Jump([[value, 1], [0, 0]], 3 * value)
        return rj.evolve(rj.RydbergArray([0, 1 + value], 1, value, value, 1, jump), 9 * value)

    run(0.05)
    compilations.clear()
    for value in np.linspace(0.1, 2, 20).tolist():
        run(value)
    run(1)
    assert not compilations
    rj.evolve(paper_array(2), np.arange(7))
    assert compilations
