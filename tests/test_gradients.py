"""Gradients at default settings against finite differences of the SciPy reference."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.linalg
from numpy.testing import assert_allclose
from reference import differences, paper_array
from sklearn.linear_model import Ridge

import rydjax as rj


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


@pytest.mark.parametrize("noisy", [False, True])
def test_forward_mode_and_second_derivatives(noisy):
    def value(parameters):
        return rj.evolve(*problem(parameters, noisy), observables="XZY")

    def exact(parameters):
        return reference.expect(["XZY"], reference.evolve(*problem(parameters, noisy)))[0]

    point = np.array([0.1, 1.0, -0.5, 0.3, 0.95, 2.0, 0.4])
    assert_allclose(jax.jit(jax.jacfwd(value))(point), differences(exact, point), atol=1e-4)
    curvature = jax.jit(jax.hessian(value))(point)[1]
    expected = differences(lambda p: differences(exact, p)[1], point, 1e-3)
    assert_allclose(curvature, expected, atol=1e-3)


@pytest.mark.parametrize("precision", ["double", "single"])
def test_gradients_stay_stable_through_strong_decay(precision):
    """Undoing these steps without recomputing the state would magnify rounding by e^1000."""
    solver = rj.solvers.SplitStep(1e-5 if precision == "double" else 1e-3, precision=precision)

    def system(p):
        return paper_array(4).replace(rabi=p[0], detuning=p[1], jumps=rj.noise.decay(p[2]))

    def exact(p):
        return reference.expect(["YIIZ"], reference.evolve(system(p), 2.5))[0]

    slope = jax.grad(lambda p: rj.evolve(system(p), 2.5, observables="YIIZ", solver=solver))
    points = np.array([[30.0, 20.0, 100.0], [1.0, 0.5, 0.1]])
    expected = [differences(exact, p) for p in points]
    assert_allclose(jax.jit(jax.vmap(slope))(points), expected, rtol=2e-3, atol=solver.tolerance)


@pytest.mark.parametrize(
    ("carried", "rate"),
    [(False, None), (False, 0.0), (True, 100.0)],
    ids=["closed", "zero", "strong"],
)
def test_gradient_through_shots_and_the_readout_on_a_symmetric_lattice(carried, rate):
    strings, shots, key = ["ZII", "IZI", "ZIZ", "ZZZ"], 200, jax.random.key(0)
    inputs, targets = np.linspace(-1, 1, 8), np.cos(np.arange(8))
    model = rj.measurement.Gaussian(rj.measurement.FixedBases(shots))

    def system(p):
        jumps = [] if rate is None else [rj.noise.paper(rate + p[0])]
        positions = rj.lattices.ring(3).at[1, 1].add(p[1])
        return rj.RydbergArray(positions, 1 + p[2] * np.eye(3)[0], p[3], p[4], jumps=jumps)

    def loss(p):
        reservoir = rj.Reservoir(system(p), rj.encodings.LocalDetuning(1 + p[5]), 2 + p[6], strings)
        run = rj.multi_step if carried else rj.single_step
        found = run(reservoir, inputs + p[7] * np.eye(8)[2], measurement=model, key=key)
        features = found[0] if carried else found
        return jnp.sum((rj.fit_ridge(features, targets, 0.01).predict(features) - targets) ** 2)

    row_keys = (jax.random.fold_in(jax.random.fold_in(key, row), 0) for row in range(8))
    normals = [np.asarray(jax.random.normal(own, (1, 4)))[0] for own in row_keys]
    signs = np.array([np.diag(reduce(np.kron, map(reference.PAULI.get, s))) for s in strings])

    def exact(p):
        rows, state = [], None
        for x, normal in zip(inputs + p[7] * np.eye(8)[2], normals, strict=True):
            encoded = system(p).replace(detuning=p[3] + (1 + p[5]) * x)
            state = reference.evolve(encoded, 2 + p[6], state if carried else None)
            chances = np.diag(reference.density(state)).real
            means = signs @ chances
            covariance = signs * chances @ signs.T - np.outer(means, means)
            rows.append(means + normal @ scipy.linalg.sqrtm(covariance / shots).real)
        return np.sum((Ridge(0.01).fit(rows, targets).predict(rows) - targets) ** 2)

    expected = differences(exact, np.zeros(8), 1e-5)
    assert_allclose(jax.jit(jax.grad(loss))(np.zeros(8)), expected, rtol=2e-3, atol=2e-3)


def test_a_long_runs_gradient_is_the_same_in_groups_and_its_memory_grows_slowly(monkeypatch):
    def compiled(steps):
        def total(scale):
            reservoir = rj.Reservoir(paper_array(8), rj.encodings.LocalDetuning(scale), 0.1, "Z0")
            return rj.multi_step(reservoir, np.cos(np.arange(steps)))[0].sum()

        return jax.jit(jax.grad(total)).lower(1.0).compile()

    whole = float(compiled(11)(1.0))
    monkeypatch.setattr("rydjax._chunks._KEPT_BYTES", 2**20)
    assert compiled(11)(1.0) == pytest.approx(whole, rel=1e-9)
    assert compiled(1600).memory_analysis().temp_size_in_bytes < 250 * 8 * 4**8


@pytest.mark.parametrize("precision", ["double", "single"])
def test_a_lone_large_ket_and_its_gradient(precision):
    solver = rj.solvers.SplitStep(precision=precision)

    def system(p):
        return paper_array(8).replace(jumps=(), rabi=p[0], detuning=p[1], phase=p[2])

    def value(p):
        return rj.evolve(system(p), p[3], observables="YIIXIIIZ", solver=solver)

    def exact(p):
        return reference.expect(["YIIXIIIZ"], reference.evolve(system(p), p[3]))[0]

    point = np.array([1.2, -0.5, 0.4, 2.0])
    found, slopes = jax.jit(jax.value_and_grad(value))(point)
    assert found == pytest.approx(exact(point), abs=solver.tolerance)
    assert_allclose(slopes, differences(exact, point), atol=10 * solver.tolerance)


def test_gradient_of_a_batch_whose_samples_check_their_own_errors():
    """With as many samples as times, swapped axes would go unnoticed by their shapes."""
    inputs, times = np.array([0.5, 2.0]), [0.7, 1.5]
    weights = np.array([[1, 2], [-3, 5]])

    def value(gain):
        reservoir = rj.Reservoir(paper_array(2), lambda s, x: s.replace(rabi=gain * x), times, "ZI")
        return jnp.sum(weights * rj.single_step(reservoir, inputs))

    def exact(gain):
        systems = [paper_array(2).replace(rabi=gain[0] * x) for x in inputs]
        states = [reference.evolve(system, time) for system in systems for time in times]
        return weights.ravel() @ np.ravel([reference.expect(["ZI"], state) for state in states])

    expected = exact([1.0]), differences(exact, np.ones(1))[0]
    assert_allclose(jax.jit(jax.value_and_grad(value))(1.0), expected, atol=2e-4)
