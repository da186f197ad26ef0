"""Encodings, lab units, forecasts and baselines."""

import jax
import numpy as np
import pytest
import reference
import scipy.integrate
from numpy.testing import assert_allclose
from reference import paper_array
from rydjax.encodings import GlobalDetuning, LocalDetuning, Spacing
from rydjax.waveforms import PiecewiseConstant, PiecewiseLinear

import rydjax as rj

CHAIN = rj.RydbergArray(rj.lattices.chain(3), detuning=-0.5)


@pytest.mark.parametrize(
    ("encoding", "x", "changes"),
    [
        (LocalDetuning(2, [2, 0]), [0.5, -1], {"detuning": [-2.5, -0.5, 0.5]}),
        (
            GlobalDetuning(2, 3),
            [1, -1, 0],
            {"detuning": PiecewiseLinear([0, 1.5, 3], [1.5, -2.5, -0.5])},
        ),
        (
            GlobalDetuning(2, 3, "constant"),
            [1, -1],
            {"detuning": PiecewiseConstant([0, 1.5, 3], [1.5, -2.5])},
        ),
        (Spacing(0.5), [2, -1], {"positions": np.cumsum([0, 2 ** (-1 / 6), 2 ** (1 / 6)])}),
    ],
    ids=["local", "linear", "constant", "spacing"],
)
def test_each_encoding_equals_the_system_built_by_hand(encoding, x, changes):
    reservoir = rj.Reservoir(CHAIN, encoding, [1, 3])
    expected = rj.evolve(CHAIN.replace(**changes), [1, 3], observables=rj.paulis(3))
    assert_allclose(
        rj.single_step(reservoir, [x, np.zeros(len(x))])[0], expected.ravel(), atol=2e-5
    )


def test_spacing_refuses_a_negative_interaction():
    with pytest.raises(ValueError, match="above -1"):
        rj.single_step(rj.Reservoir(CHAIN, Spacing(1), 1), [0.5, -1.5])


def test_lab_units():
    assert rj.lab.rubidium_c6(70) == pytest.approx(2 * np.pi * 862690, rel=1e-4)  # QuEra's value
    assert rj.lab.blockade_radius(64 * 5, 3, 4) == pytest.approx(2)
    atom = rj.RydbergArray([0], rabi=0, jumps=rj.noise.from_lifetimes(t1=4, t2=3))
    x, z = rj.evolve(atom, 2, rj.states.product("+"), observables=["X", "Z"])
    assert_allclose([x, 1 - z], np.exp([-2 / 3, -2 / 4]), atol=1e-5)
    with pytest.raises(ValueError, match="at most twice"):
        rj.noise.from_lifetimes(1, 2.1)


@pytest.mark.parametrize("noise", ["none", "general"])
def test_classical_spins_are_exact_without_interactions(noise):
    system = reference.random_case(np.random.default_rng(1), 3, noise).system
    system = system.replace(c6=0, rabi=PiecewiseLinear([0, 1, 2], [0, 3, 1]))
    quantum = rj.Reservoir(system, LocalDetuning(1), [1, 2], rj.paulis(3, "XYZ", 3))
    classical, start = quantum.replace(solver=rj.solvers.ClassicalSpins()), rj.states.product("+ir")
    (expected, exact), (found, state) = (
        rj.multi_step(reservoir, [0.2, -1], start) for reservoir in (quantum, classical)
    )
    assert_allclose(found, expected, atol=2e-5)
    assert reference.pauli_error(state, exact) < 2e-5


def test_classical_spins_feel_the_mean_field():
    def velocity(_, ket):  # two equal atoms with V = 2
        return -1j * np.array([[0, 0.5], [0.5, -0.5 + 2 * abs(ket[1]) ** 2]]) @ ket

    ket = scipy.integrate.solve_ivp(velocity, (0, 5), [1 + 0j, 0], rtol=1e-10, atol=1e-12).y[:, -1]
    pair = rj.RydbergArray([0, 1], detuning=-0.5, c6=2)
    found = rj.evolve(pair, 5, solver=rj.solvers.ClassicalSpins())
    assert reference.pauli_error(found, np.kron(ket, ket)) < 1e-5


@pytest.mark.parametrize("carried", [False, True], ids=["single_step", "multi_step"])
def test_a_forecast_equals_a_loop_by_hand_and_follows_a_sine(carried):
    system = paper_array(3).replace(jumps=rj.noise.decay(0.5))
    reservoir, sine = rj.Reservoir(system, LocalDetuning(0.1), 2), np.sin(0.3 * np.arange(500))
    architecture = rj.multi_step if carried else rj.single_step
    known = sine[:300]
    shaken = known + np.random.default_rng(0).normal(0, 1e-3, 300)  # keeps the loop stable
    if carried:
        features = rj.multi_step(reservoir, shaken)[0]
    else:
        features = rj.single_step(reservoir, rj.windows(shaken, 3))
    readout = rj.fit_ridge(features[50:-1], known[51:], penalty=1e-10)
    history = known if carried else known[-3:]
    found = rj.forecast(reservoir, readout, history, 200, architecture=architecture)
    assert abs(found - sine[300:]).max() < 0.02

    series, state = list(known), rj.multi_step(reservoir, known[:-1])[1] if carried else None
    for _ in range(12):
        if carried:
            features, state = rj.multi_step(reservoir, series[-1:], state)
        else:
            features = rj.single_step(reservoir, [series[-3:]])
        series.append(float(readout.predict(features)[0]))
    assert_allclose(found[:12], series[300:], atol=1e-9)


def test_a_forecast_of_two_columns_with_shots_and_bounds():
    reservoir = rj.Reservoir(
        rj.RydbergArray(rj.lattices.chain(4)), LocalDetuning(1), 2, ["Z0", "Z3"]
    )
    shots, key = rj.measurement.FixedBases(100), jax.random.key(3)
    series = [np.array([0.1, 0.2]), np.array([0.3, -0.4])]
    options = {"bounds": (-0.3, [1, 0.1]), "measurement": shots, "key": key}
    found = rj.forecast(reservoir, lambda features: 2 * features, series, 3, **options)
    for step in range(3):
        window, own = rj.windows(series, 2)[-1:], jax.random.fold_in(key, step)[None]
        features = rj.single_step(reservoir, window, measurement=shots, key=own)
        series.append(np.clip(2 * features[0], -0.3, [1, 0.1]))
    assert_allclose(found, series[2:], atol=1e-12)


def test_baselines_share_the_splits():
    series = rj.tasks.mackey_glass(400)
    inputs, targets, train, test = series[:-6], series[6:], slice(20, 300), np.arange(300, 394)
    reservoir = rj.Reservoir(CHAIN.replace(c6=0), LocalDetuning(1), [2, 4], rj.paulis(3, "Z"))
    network = {"echo state": rj.baselines.echo_state(inputs, 50)}
    errors = rj.baselines.compare(reservoir, inputs, targets, train, test, window=3, others=network)

    design = np.column_stack([rj.windows(inputs, 3), np.ones(394)])
    residuals = design[test] @ np.linalg.lstsq(design[train], targets[train])[0] - targets[test]
    errors, expected = jax.tree.map(float, (errors, np.mean(residuals**2) / targets[test].var()))
    assert errors["linear"] == pytest.approx(expected, rel=0.05)
    assert errors["classical spins"] == pytest.approx(errors["quantum"], rel=0.02)
    assert errors["echo state"] < errors["linear"]


def test_queras_santa_fe_embedding():
    """The values that QuEra's QRC tutorial prints. Its detuning has the opposite sign."""
    mhz, window = rj.lab.MHZ, rj.tasks.santa_fe()[None, 1400:1410] - 0.23470616448
    atoms = rj.RydbergArray(rj.lattices.chain(10, 10.0), rabi=mhz, c6=862690 * mhz)
    found = rj.single_step(rj.Reservoir(atoms, LocalDetuning(-6), 0.5, rj.paulis(10, "Z")), window)
    assert_allclose(found[0, :4], [-0.77139, -0.0698057, 0.113474, 0.144195], atol=1e-5)


def test_classical_spins_refuse_what_they_would_get_wrong():
    pair, solver = rj.RydbergArray([0, 1]), rj.solvers.ClassicalSpins()
    with pytest.raises(ValueError, match="must be linear"):
        rj.qelm.features(pair, 1, [[0, 1]], solver=solver)
    with pytest.raises(RuntimeError, match="needs a product ket"):
        rj.evolve(pair, 1, [0.6, 0, 0, 0.8], solver=solver)


def test_baselines_classify_with_labels_of_any_kind():
    points = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    labels = np.where(points.prod(axis=1) > 0, "alike", "opposite")
    reservoir = rj.Reservoir(CHAIN, LocalDetuning(1), [2, 4], rj.paulis(3, "Z"))
    split, options = (slice(150), slice(150, None)), {"window": 1, "metric": rj.metrics.accuracy}
    scores = rj.baselines.compare(reservoir, points, labels, *split, **options)
    assert 0.2 < scores["linear"] < 0.8 < scores["quantum"]
    assert rj.baselines.compare(reservoir, points, 1 * (labels > "b"), *split, **options) == scores
    with pytest.raises(ValueError, match="`labels` must be numbers inside"):
        jax.jit(lambda x: rj.fit_classifier(x, labels).predict(x))(points)


def test_classical_spins_take_empty_intervals_and_agree_in_a_batch():
    system = paper_array(4).replace(rabi=PiecewiseLinear([0, 1, 3], [0, 2, 1]))
    solver, times = rj.solvers.ClassicalSpins(), [0, 0, 1, 1, 1 + 1e-13, 3]
    reservoir = rj.Reservoir(system, LocalDetuning(1), times, "Z1", solver=solver)
    inputs = np.random.default_rng(0).uniform(-3, 3, (5, 4))
    for x, found in zip(inputs, rj.single_step(reservoir, inputs), strict=True):
        alone = rj.evolve(reservoir.encoding(system, x), [1, 3], observables="Z1", solver=solver)
        assert_allclose(found, [1, 1, alone[0], alone[0], *alone], atol=1e-7)


def test_classical_spins_spend_no_allowed_steps_on_output_times_and_move_from_time_zero():
    def y(times):
        solver = rj.solvers.ClassicalSpins(max_steps=100)
        return rj.evolve(rj.RydbergArray([0]), times, observables="Y0", solver=solver)

    times = np.linspace(0, 3, 200)
    assert_allclose(y(times), -np.sin(times), atol=1e-7)
    assert_allclose(jax.value_and_grad(y)(0.0), [0, -1], atol=1e-7)


@pytest.mark.core
def test_classical_spins_have_gradients_in_their_fields_and_output_times():
    def z(rabi, time):
        options = {"observables": "Z0 Z1", "solver": rj.solvers.ClassicalSpins()}
        return rj.evolve(rj.RydbergArray([0, 1], rabi, c6=0), [time, 2 * time], **options).sum()

    value, slopes = jax.vmap(jax.value_and_grad(z, (0, 1)), (0, None))(np.full(2, 1.3), 2.0)
    assert_allclose(value, np.cos(2.6) ** 2 + np.cos(5.2) ** 2, atol=1e-6)
    for slope, other in zip(slopes, [2.0, 1.3], strict=True):
        assert_allclose(slope, -(np.sin(5.2) + 2 * np.sin(10.4)) * other, atol=1e-5)
