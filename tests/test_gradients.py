"""Gradients at default settings against finite differences of the SciPy reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import paper_array

import rydjax as rj


def differences(function, point, step=1e-4):
    """Second-order one-sided differences, which also work at a rate or duration of zero."""
    moves = step * np.eye(len(point))
    at = function(point)
    return np.array(
        [(4 * function(point + m) - function(point + 2 * m) - 3 * at) / (2 * step) for m in moves]
    )


def problem(parameters, noisy):
    x, rabi, detuning, phase, rate, duration, angle = parameters
    positions = rj.lattices.ring(3).at[0, 0].add(x)
    jumps = [rj.noise.paper(rate, alpha=0.2, beta=0.3)] if noisy else []
    system = rj.RydbergArray(positions, rabi, detuning * np.array([1, 1, 0.5]), phase, jumps=jumps)
    state = jnp.zeros(8, complex).at[0].set(jnp.cos(angle)).at[2].set(1j * jnp.sin(angle))
    return system, duration, state


@pytest.mark.core
@pytest.mark.parametrize("noisy", [False, True])
def test_jit_vmap_grad_with_automatic_steps(noisy):
    def value(parameters):
        return rj.evolve(*problem(parameters, noisy), observables="XZY")

    def exact(parameters):
        return reference.expect(["XZY"], reference.evolve(*problem(parameters, noisy)))[0]

    points = np.array(
        [
            [0.1, 1.0, -0.5, 0.3, 0.95, 6.0, 0.4],
            [0.0, 1.0, 0.0, 0.0, 0.0, 4.0, 0.0],  # symmetric, and at zero rate
            [-0.3, 1.5, 3.0, -1.0, 100.0, 2.0, 1.0],
            [0.0, 1.0, 1.0, 0.5, 1.0, 0.0, 0.3],  # no time at all
        ]
    )
    gradients = jax.jit(jax.vmap(jax.grad(value)))(points)
    assert_allclose(gradients, [differences(exact, p, 1e-5) for p in points], atol=1e-4, rtol=1e-4)


def test_decay_from_the_rydberg_state_at_zero_rate():
    def population(rate, solver):
        atom = rj.RydbergArray([0], rabi=0, jumps=rj.noise.paper(rate))
        return (1 - rj.evolve(atom, 3, [0, 1], observables="Z0", solver=solver)) / 2

    assert jax.grad(population)(0.0, None) == pytest.approx(-(0.025**2) * 3)
    with jax.numpy_rank_promotion("allow"):
        assert jax.grad(population)(0.0, rj.solvers.Dynamiqs()) == pytest.approx(-(0.025**2) * 3)


def test_gradient_through_a_guide_and_many_output_times():
    times = np.linspace(0.2, 2, 10)

    def value(detuning):
        return rj.evolve(paper_array(7).replace(detuning=detuning), times, observables="Z3")[-1]

    def exact(detuning):
        state = reference.evolve(paper_array(7).replace(detuning=detuning[0]), 2)
        return reference.expect(["IIIZIII"], state)[0]

    assert jax.grad(value)(-0.5) == pytest.approx(differences(exact, np.array([-0.5]))[0], abs=2e-5)


@pytest.mark.parametrize("carried", [False, True], ids=["single_step", "multi_step"])
def test_gradient_through_a_reservoir(carried):
    def reservoir(scale):
        return rj.Reservoir(paper_array(2), rj.encodings.LocalDetuning(scale), 3.0, ["XZ"])

    def value(parameters):
        arguments = reservoir(parameters[0]), parameters[1:]
        return (rj.multi_step(*arguments)[0] if carried else rj.single_step(*arguments)).sum()

    def exact(parameters):
        total, state = 0, None
        for x in parameters[1:]:
            system = paper_array(2).replace(detuning=-0.5 + parameters[0] * x)
            state = reference.evolve(system, 3, state if carried else None)
            total += reference.expect(["XZ"], state)[0]
        return total

    point = np.array([0.7, 0.3, -1.0, 2.0])
    assert_allclose(jax.jit(jax.grad(value))(point), differences(exact, point), atol=1e-4)


@pytest.mark.parametrize("carried", [False, True], ids=["single_step", "multi_step"])
@pytest.mark.parametrize("argument", ["times", "state"])
def test_eager_gradient_of_what_all_samples_share(argument, carried):
    def arguments(value):
        angle = value if argument == "state" else 0.3
        return value if argument == "times" else 2.0, jnp.array([jnp.cos(angle), jnp.sin(angle)])

    def total(value):
        time, state = arguments(value)
        reservoir = rj.Reservoir(paper_array(1), rj.encodings.LocalDetuning(1), time, "X")
        found = (rj.multi_step if carried else rj.single_step)(reservoir, [0.0], state)
        return found[0].sum()

    def exact(value):
        return reference.expect(["X"], reference.evolve(paper_array(1), *arguments(value[0])))[0]

    assert jax.grad(total)(1.0) == pytest.approx(differences(exact, np.ones(1))[0], abs=1e-4)


@pytest.mark.parametrize("c6", [0.0, 1.0])
def test_diagonalisation_has_gradients_at_equal_levels(c6):
    def value(parameters):
        tilt, time, beta = parameters
        system = rj.RydbergArray(rj.lattices.ring(4), detuning=-0.5 + tilt * np.eye(4)[1], c6=c6)
        mixed = np.diag(np.arange(16) / 120)
        evolved = rj.evolve(
            system, time, mixed, observables="X1", solver=rj.solvers.Diagonalisation()
        )
        return evolved + rj.diagnostics.otoc(system, time, beta=beta, probes=["Z0", "X1"])

    point = np.array([0.0, 5.0, 0.7])
    assert_allclose(jax.grad(value)(point), differences(value, point, 1e-5), atol=1e-6)
