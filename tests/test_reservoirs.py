import io

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import paper_array, pauli_error
from rydjax.encodings import LocalDetuning

import rydjax as rj
from rydjax import _memory, _progress
from rydjax.reservoirs._batch import prepare

RESERVOIR = rj.Reservoir(paper_array(3), LocalDetuning(0.1), times=10.0)
SERIES = np.random.default_rng(0).uniform(-1, 1, 100)


def exact_features(reservoir, system, state=None):
    times = np.atleast_1d(reservoir.times)
    states = [reference.evolve(system, time, state) for time in times]
    return np.concatenate([reference.expect(reservoir.observables, s) for s in states]), states[-1]


def multi_step_features(*arguments, **options):
    return rj.multi_step(*arguments, **options)[0]


both_architectures = pytest.mark.parametrize("run", [rj.single_step, multi_step_features])


@pytest.mark.core
def test_single_step_follows_the_papers_encoding():
    inputs = rj.windows(SERIES[:4], 3)
    systems = [RESERVOIR.system.replace(detuning=-0.5 + 0.1 * x) for x in inputs]
    expected = [exact_features(RESERVOIR, system)[0] for system in systems]
    assert_allclose(rj.single_step(RESERVOIR, inputs), expected, atol=1e-5, rtol=0)


@pytest.mark.core
def test_multi_step_carries_the_state_and_orders_features_by_probe_time():
    reservoir = RESERVOIR.replace(times=[1.0, 4.0])
    features, last = rj.multi_step(reservoir, SERIES[:3])
    state = None
    for step, u in enumerate(SERIES[:3]):
        system = reservoir.system.replace(detuning=-0.5 + 0.1 * u)
        expected, state = exact_features(reservoir, system, state)
        assert_allclose(features[step], expected, atol=1e-5 * (step + 1), rtol=0)
    assert pauli_error(last, state) < 3e-5


@pytest.mark.parametrize("noise", ["none", "general"])
def test_shared_step_counts_meet_the_tolerance_for_inputs_of_any_size(noise):
    rng = np.random.default_rng(3)
    for _ in range(10):
        system, time, state = reference.random_case(rng, 3, noise)
        reservoir = rj.Reservoir(system, LocalDetuning(1), time, rj.paulis(3, "XYZ", 3))
        inputs = rng.uniform(-1, 1, (4, 3)) * [[0.02], [0.3], [2], [10]]
        for x, features in zip(inputs, rj.single_step(reservoir, inputs, state), strict=True):
            expected = exact_features(
                reservoir, system.replace(detuning=system.detuning + x), state
            )
            assert_allclose(features, expected[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("carried", [False, True])
def test_a_users_encoding_may_change_anything(carried):
    def stretch(system, x):
        return system.replace(positions=system.positions * x, rabi=1 / x)

    reservoir = RESERVOIR.replace(encoding=stretch, times=2.0)
    inputs, state = np.array([1.5, 0.55, 1.0]), None
    features = jax.jit(multi_step_features if carried else rj.single_step)(reservoir, inputs)
    for x, found in zip(inputs, features, strict=True):
        expected, last = exact_features(reservoir, stretch(reservoir.system, x), state)
        assert_allclose(found, expected, atol=1e-5 * (1 + 2 * carried), rtol=0)
        state = last if carried else None


def test_the_batch_does_not_matter(monkeypatch):
    inputs = np.array(rj.windows(SERIES[:13], 3))
    inputs[5] = 200  # needs far more steps than its neighbours
    together = rj.single_step(RESERVOIR, inputs)
    alone = [rj.single_step(RESERVOIR, x[None])[0] for x in inputs]
    assert_allclose(together, alone, atol=1e-12)
    monkeypatch.setattr(_memory, "_CHUNK_BYTES", {"cpu": 2048, "gpu": 2048})
    assert_allclose(rj.single_step(RESERVOIR, inputs), together, atol=1e-12)
    assert_allclose(jax.jit(rj.single_step)(RESERVOIR, inputs), together, atol=1e-12)


@pytest.mark.parametrize("jumps", [[], [rj.noise.paper()]])
def test_a_run_can_be_cut_and_resumed(jumps):
    reservoir = RESERVOIR.replace(system=RESERVOIR.system.replace(jumps=jumps))
    whole, end = rj.multi_step(reservoir, SERIES)
    first, middle = rj.multi_step(reservoir, SERIES[:60])
    second, resumed_end = rj.multi_step(reservoir, SERIES[60:], state=middle)
    assert_allclose(np.concatenate([first, second]), whole, atol=1e-11)
    assert_allclose(resumed_end, end, atol=1e-11)


@both_architectures
def test_disorder_realisations_in_one_call_or_under_vmap(run):
    stack = rj.lattices.disorder(jax.random.key(0), RESERVOIR.system.positions, 0.1, realisations=3)
    states = np.eye(8)[[0, 3, 5]]

    def one(positions, state):
        system = RESERVOIR.system.replace(positions=positions)
        return run(RESERVOIR.replace(system=system), SERIES[:4], state)

    expected = np.array([one(*pair) for pair in zip(stack, states, strict=True)])
    assert_allclose(run(RESERVOIR, SERIES[:4], states, positions=stack), expected, atol=1e-11)
    assert_allclose(jax.jit(jax.vmap(one))(stack, states), expected, atol=1e-11)


@both_architectures
def test_single_precision(run):
    single = RESERVOIR.replace(solver=rj.solvers.SplitStep(precision="single"))
    features = run(single, SERIES[:4])
    assert features.dtype == np.float64
    assert_allclose(features, run(RESERVOIR, SERIES[:4]), atol=2e-4, rtol=0)


@both_architectures
def test_lists_integers_columns_and_pandas_just_work(run):
    values = [1, 0, -1, 1]
    expected = run(RESERVOIR, np.array(values, float))
    for inputs in (values, np.c_[values], pd.Series(values), pd.DataFrame({"u": values})):
        assert_array_equal(run(RESERVOIR, inputs), expected)


@both_architectures
def test_new_values_and_new_encodings_never_recompile(run, compilations):
    def call(value):
        system = paper_array(3, rate=value).replace(detuning=value)
        run(rj.Reservoir(system, LocalDetuning(value), 1 + value), value * SERIES[:4])
        run(rj.Reservoir(system, lambda s, x: s.replace(detuning=value * x), 2), SERIES[:4])

    call(0.05)
    compilations.clear()
    for value in np.linspace(0.1, 5, 20).tolist():
        call(value)
    assert not compilations


def test_memory_does_not_grow_with_the_number_of_samples():
    reservoir = rj.Reservoir(paper_array(8), LocalDetuning(0.1), 10.0)

    def working_bytes(samples):
        compiled = jax.jit(rj.single_step).lower(reservoir, np.zeros(samples)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    growth = (working_bytes(2560) - working_bytes(256)) / (2560 - 256)
    assert growth < 2 * 8 * reservoir.n_features  # a copy of the result; a state is 250 times this


@both_architectures
def test_only_long_eager_work_shows_progress(run, monkeypatch, capsys):
    run(RESERVOIR, SERIES[:4])
    capsys.readouterr()
    run(RESERVOIR, SERIES[:4])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    jax.make_jaxpr(lambda: run(RESERVOIR, SERIES[:4]))()
    assert capsys.readouterr().err == ""
    run(RESERVOIR, SERIES[:4])
    assert "0/4" in capsys.readouterr().err
    rj.evolve(RESERVOIR.system, 1)
    assert "evolving 3 atoms" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "x", "change"),
    [
        (LocalDetuning(2), 1, [2, 2, 2]),
        (LocalDetuning(2), [1], [2, 2, 2]),
        (LocalDetuning(2), [1, 3], [2, 6, 0]),
        (LocalDetuning(2, sites=[2, 0]), 1, [2, 0, 2]),
        (LocalDetuning([1, 10], sites=[2, 0]), [1, 3], [30, 0, 1]),
    ],
)
def test_local_detuning(encoding, x, change):
    assert_allclose(encoding(RESERVOIR.system, x).detuning + 0.5, change)


def test_windows_of_several_columns():
    assert_array_equal(rj.windows([[1, 2], [3, 4]], 2), [[0, 0, 1, 2], [1, 2, 3, 4]])


@pytest.mark.parametrize(("detuning", "scale", "time"), [(-1.5, 0.8, 1.3), (-0.9, 0.85, 1.6)])
def test_a_probe_that_lands_on_resonance_does_not_hide_the_error_elsewhere(detuning, scale, time):
    atom = rj.RydbergArray([0], detuning=detuning)
    reservoir = rj.Reservoir(atom, LocalDetuning(scale), time, ["X", "Y", "Z"])
    expected = exact_features(reservoir, atom.replace(detuning=detuning - scale))[0]
    assert_allclose(rj.single_step(reservoir, [-1])[0], expected, atol=1e-5, rtol=0)


def test_a_users_encoding_takes_a_column():
    reservoir = RESERVOIR.replace(encoding=lambda system, x: system.replace(detuning=0.1 * x - 0.5))
    found = rj.single_step(reservoir, SERIES[:4, None])
    assert_allclose(found, rj.single_step(RESERVOIR, SERIES[:4]), atol=1e-12)


def test_plain_noise_takes_no_extra_stages_under_jit():
    reservoir = RESERVOIR.replace(system=RESERVOIR.system.replace(jumps=rj.noise.decay(0.1)))
    layouts = []
    jax.eval_shape(
        lambda x: layouts.append(prepare(reservoir, x, None, None, False).evolution.layout), SERIES
    )
    assert not layouts[0].has_remainder


def test_a_long_closed_run_stays_normalised():
    reservoir = rj.Reservoir(rj.RydbergArray([0, 1, 2]), rj.encodings.LocalDetuning(0.1), 50.0)
    state = rj.multi_step(reservoir, np.cos(np.arange(500)))[1]
    assert np.linalg.norm(state) == pytest.approx(1, abs=1e-12)


def test_a_closed_pipe_neither_ends_nor_blocks_the_work(monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            if text:
                raise BrokenPipeError

    expected = rj.single_step(RESERVOIR, SERIES[:4])
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", ClosedPipe())
    np.testing.assert_array_equal(rj.single_step(RESERVOIR, SERIES[:4]), expected)
