"""The method itself: its order, its economy and its arithmetic."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import paper_array, pauli_error

import rydjax as rj
from rydjax.reservoirs._batch import prepare
from rydjax.solvers._circle import cos_sin
from rydjax.solvers._interface import Span, Start
from rydjax.solvers._propagate import Steps, propagate


@eqx.filter_jit
def fixed_steps(system, count, thorough, guided, brief):
    layout = rj.solvers.SplitStep().layout(system, mixed=False)
    guide = Span(rj.states.ground(system.n_atoms)[None], jnp.ones((1, 1), complex))
    start = Start(layout.pack(None), guide if guided else None)
    steps = Steps(count[None], thorough, brief)
    return layout.unpack(
        propagate(layout, system, jnp.array([5.0]), start, steps, lambda *_: None)[0]
    )


def error(system, count, thorough=False, guided=False, brief=None):
    state = fixed_steps(system, jnp.array(count), jnp.array(thorough), guided, brief)
    return pauli_error(state, reference.evolve(system, 5))


GENERAL = rj.Jump([[0.3 + 0.2j, 0.5], [-0.4j, 0.1]], 2.0)


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize(
    ("jump", "thorough"),
    [(rj.noise.decay(0.5), False), (rj.noise.paper(0.1), False), (GENERAL, True)],
    ids=["plain", "light", "thorough"],
)
def test_every_composition_is_of_fourth_order(jump, thorough, guided):
    system = paper_array(3).replace(jumps=jump, phase=0.7)
    ratio = error(system, 16, thorough, guided) / error(system, 32, thorough, guided)
    assert np.log2(ratio) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("jump", [rj.noise.decay(0.5), rj.noise.paper(0.1)], ids=["plain", "light"])
def test_brief_steps_are_of_fourth_order_and_as_good_at_their_refinement(jump):
    system = paper_array(3).replace(jumps=jump, phase=0.7)
    coarse, fine = (error(system, count, brief=jnp.array(True)) for count in (56, 112))
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.1)
    assert error(system, 56, brief=jnp.array(False)) < coarse < error(system, 16)


@pytest.mark.core
@pytest.mark.parametrize("rabi", [1.0, rj.waveforms.PiecewiseLinear([0, 1.3, 5], [0, 1, 0.5])])
def test_dense_outputs_have_the_values_and_gradients_of_sparse_ones(rabi):
    def last(detuning, times):
        system = paper_array(2).replace(rabi=rabi, detuning=detuning)
        return rj.evolve(system, times, observables="X0 Z1")[-1]

    # The first takes brief steps, and the second is too fast for them.
    both = jax.vmap(jax.value_and_grad(last), (0, None))
    dense, sparse = (both(np.array([0.3, 9.0]), np.linspace(0, 5, n)) for n in (60, 2))
    np.testing.assert_allclose(dense[0], sparse[0], atol=1e-5)
    np.testing.assert_allclose(dense[1], sparse[1], atol=5e-5)


def test_the_rounding_of_many_output_times_is_refused():
    solver, times = rj.solvers.SplitStep(precision="single"), np.linspace(0, 10, 3000)
    reservoir = rj.Reservoir(paper_array(2), rj.encodings.LocalDetuning(1), times, solver=solver)
    with pytest.raises(ValueError, match="Rounding in float32"):
        rj.evolve(reservoir.system, times, solver=solver)
    with pytest.raises(ValueError, match="Rounding in float32"):
        rj.single_step(reservoir, [0.1])
    kets = rj.solvers.Trajectories(2, precision="single")
    with pytest.raises(ValueError, match="Rounding in float32"):
        rj.evolve(reservoir.system, times, solver=kets, key=jax.random.key(0))


def test_brief_steps_are_not_taken_where_their_rounding_would_be_refused():
    system = rj.RydbergArray(rj.lattices.chain(3), detuning=-0.5, jumps=rj.noise.decay(0.1))
    times, solver = np.geomspace(0.05, 50, 160), rj.solvers.SplitStep(precision="single")
    found = rj.evolve(system, times, solver=solver)[-1]
    assert pauli_error(found, reference.evolve(system, 50)) < 1e-4


def test_an_early_error_is_seen_before_strong_noise_hides_it():
    jump = rj.Jump([[-0.12 + 0.64j, 0.45 - 0.31j], [0.2 - 0.11j, 0.67 + 0.43j]], 53)
    system = rj.RydbergArray([0, 0.87], detuning=0.07, phase=-2.14, jumps=jump)
    times, start = np.linspace(0, 14, 120), rj.states.product("rr")
    for time, found in zip(times[:20], rj.evolve(system, times, start), strict=False):
        assert pauli_error(found, reference.evolve(system, time, start)) < 1e-5


def test_the_guide_cancels_most_of_a_weakly_open_systems_error():
    system = paper_array(3).replace(jumps=rj.noise.decay(0.003), phase=0.7)
    assert error(system, 5, guided=True) < error(system, 5) / 10


def test_the_planned_steps_waste_little_of_the_tolerance():
    reservoir = rj.Reservoir(paper_array(4), rj.encodings.LocalDetuning(0.1), 5.0)
    count = int(prepare(reservoir, [0.0], None, None, carried=False).samples.plan.counts.max())
    assert error(reservoir.system, count) < 1e-5 < error(reservoir.system, int(0.7 * count))


@pytest.mark.core
@pytest.mark.parametrize("changes", [{}, {"jumps": ()}, {"jumps": (), "rabi": jnp.cos}])
def test_single_precision_products_never_use_tf32(changes):
    def products(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                yield equation
            for value in jax.tree.leaves(list(equation.params.values())):
                if hasattr(inner := getattr(value, "jaxpr", value), "eqns"):
                    yield from products(inner)

    solver = rj.solvers.SplitStep(precision="single")
    with jax.default_matmul_precision("default"):  # importing dynamiqs changes it
        program = jax.make_jaxpr(lambda s: rj.evolve(s, 1.0, observables="X0", solver=solver))(
            paper_array(10).replace(**changes)
        )
    single = [
        e for e in products(program.jaxpr) if e.outvars[0].aval.dtype in ("float32", "complex64")
    ]
    assert single
    assert {e.params["precision"] for e in single} == {(jax.lax.Precision.HIGHEST,) * 2}


@pytest.mark.core
def test_single_precision_stays_close_to_double_where_products_are_large():
    system, strings = paper_array(7), rj.paulis(7, "XYZ")
    single, double = (
        rj.evolve(system, 10, observables=strings, solver=rj.solvers.SplitStep(precision=precision))
        for precision in ("single", "double")
    )
    assert 1e-9 < abs(single - double).max() < 1e-4  # TF32 would give 1e-3 or more


@pytest.mark.core
def test_cosines_and_sines_are_exact_but_for_the_rounding_of_the_angle():
    rng = np.random.default_rng(0)
    angles = np.append(rng.normal(size=999) * np.geomspace(1e-9, 1e6, 999), np.r_[-9:9] * np.pi / 4)
    cos, sin = map(np.asarray, jax.jit(cos_sin)(angles))
    assert np.all(abs(cos + 1j * sin - np.exp(1j * angles)) < 4e-16 * (1 + abs(angles)))
    assert abs(cos**2 + sin**2 - 1).max() < 5e-16


@pytest.mark.parametrize("times", [10.0, np.linspace(0.5, 10, 20)], ids=["guided", "unguided"])
def test_weakly_open_arrays_keep_the_tolerance_in_few_steps(times):
    system = paper_array(5)
    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(0.1), times, rj.paulis(5, "XYZ", 5))
    exact = reference.expect(reservoir.observables, reference.evolve(system, 10))
    assert abs(rj.single_step(reservoir, [0.0])[0, -len(exact) :] - exact).max() < 1e-5
    counts = prepare(reservoir, [0.0], None, None, carried=False).samples.plan.counts
    assert counts.sum() <= 10 + np.size(times)
