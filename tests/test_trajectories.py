"""Trajectories against the density matrix."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import paper_array

import rydjax as rj
from rydjax.physics.pauli import as_strings
from rydjax.solvers import Trajectories

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
STRINGS = list(as_strings(rj.paulis(3, "XYZ"), 3))


def assert_within_errors(found, exact):
    scores = (found.values - exact) / found.errors
    assert abs(scores).max() < 4.5
    assert 0.6 < np.sqrt(np.mean(scores**2)) < 1.5


@pytest.mark.parametrize(
    "jumps",
    [
        rj.noise.from_lifetimes([1.0, 4.0, 9.0], 1.5),
        [rj.Jump([[0.3 + 0.2j, 0.5], [-0.4j, 0.1]], 2.0)],
    ],
    ids=["lifetimes", "general"],
)
def test_means_and_errors_agree_with_scipy(jumps):
    system, times = paper_array(3).replace(jumps=jumps, phase=0.7), [1, 2, 4]
    found = rj.evolve(system, times, observables=STRINGS, solver=Trajectories(4000), key=KEY)
    exact = [reference.expect(STRINGS, reference.evolve(system, time)) for time in times]
    assert_within_errors(found, np.array(exact))


def test_strong_decay_under_a_ramp():
    ramp = rj.waveforms.PiecewiseLinear([0, 0.4, 1], [0, 12, 5])
    system = paper_array(3).replace(rabi=ramp, phase=ramp / 9, jumps=rj.noise.decay(20))
    found = rj.evolve(system, [0.5, 1], observables=STRINGS, solver=Trajectories(500), key=KEY)
    assert_within_errors(found, rj.evolve(system, [0.5, 1], observables=STRINGS))


def test_a_rate_of_zero_leaves_the_closed_system():
    system = paper_array(3, rate=0)
    kets = rj.evolve(system, 5, solver=Trajectories(2), key=KEY)
    assert reference.pauli_error(kets[1], reference.evolve(system, 5)) < 1e-4


def test_reservoirs():
    system, inputs = paper_array(3).replace(jumps=rj.noise.decay(1.0)), [0.5, -1.0, 0.5]
    exact = rj.Reservoir(system, rj.encodings.LocalDetuning(1), [2, 3], STRINGS)
    sampled = exact.replace(solver=Trajectories(512))
    stack = np.stack([system.positions, 1.2 * system.positions])

    found = rj.single_step(sampled, inputs, positions=stack, key=KEY)
    assert_within_errors(found, rj.single_step(exact, inputs, positions=stack))
    assert abs(found.values[0, 0] - found.values[0, 2]).max() > 1e-3  # equal inputs
    assert_allclose(
        rj.single_step(sampled, inputs[:1], key=KEY).values, found.values[0, :1], atol=1e-12
    )

    keys = jax.random.split(KEY, 3)
    whole, kets = rj.multi_step(sampled, inputs, key=keys)
    assert_within_errors(whole, rj.multi_step(exact, inputs)[0])
    kets = rj.multi_step(sampled, inputs[:2], key=keys[:2])[1]
    rest = rj.multi_step(sampled, inputs[2:], kets, key=keys[2:])[0]
    assert_allclose(rest.values, whole.values[2:], atol=1e-12)


def test_one_shot_per_trajectory_is_an_experiment():
    system = paper_array(2).replace(jumps=rj.noise.decay(0.4))
    exact = rj.Reservoir(system, rj.encodings.LocalDetuning(1), 2, ["ZI", "ZZ"])
    shot = rj.measurement.FixedBases(1)
    found = rj.single_step(
        exact.replace(solver=Trajectories(2000)), [0.3], measurement=shot, key=KEY
    )
    values = rj.single_step(exact, [0.3])
    assert_allclose(found.errors, np.sqrt((1 - values**2) / 2000), rtol=0.1)
    assert (abs(found.values - values) < 4 * found.errors).all()


def test_jit_draws_the_same_and_gradients_are_refused():
    def z(rate):
        system = rj.RydbergArray([0], jumps=rj.noise.decay(rate))
        return rj.evolve(system, 3, observables="Z0", solver=Trajectories(16), key=KEY).values

    assert_array_equal(np.round(jax.jit(z)(0.5), 12), np.round(z(0.5), 12))
    with pytest.raises(ValueError, match="through trajectories would be wrong"):
        jax.grad(z)(0.5)
    with pytest.raises(ValueError, match="`key` is needed"):
        rj.evolve(paper_array(1), 1, solver=Trajectories(2))
    with pytest.raises(ValueError, match="must be a ket"):
        rj.evolve(paper_array(1), 1, np.eye(2) / 2, solver=Trajectories(2), key=KEY)


def test_shots_that_miss_an_observable_are_refused():
    reservoir = rj.Reservoir(
        paper_array(1), rj.encodings.LocalDetuning(1), 1, solver=Trajectories(9)
    )
    with pytest.raises(ValueError, match="must reach every observable"):
        rj.single_step(reservoir, [0], measurement=rj.measurement.DerandomizedShadow(1), key=KEY)
