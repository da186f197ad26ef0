import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import paper_array

import rydjax as rj
from rydjax import _memory
from rydjax.measurement import DerandomizedShadow, FixedBases, Gaussian, RandomShadow

KEY = jax.random.key(1)
RESERVOIR = rj.Reservoir(paper_array(2), rj.encodings.LocalDetuning(1.0), 3.0)
INPUTS = np.array([0.3, 0.3, -0.4, 0.1, 0.2])


def multi_step_features(*arguments, **options):
    return rj.multi_step(*arguments, **options)[0]


both_architectures = pytest.mark.parametrize("run", [rj.single_step, multi_step_features])


@pytest.mark.core
@pytest.mark.parametrize("jumps", [[], [rj.noise.paper()]], ids=["ket", "mixed"])
def test_row_i_is_expect_with_the_key_folded_by_i(jumps):
    reservoir, shadow = (
        RESERVOIR.replace(system=RESERVOIR.system.replace(jumps=jumps)),
        RandomShadow(100),
    )
    features = rj.single_step(reservoir, INPUTS, measurement=shadow, key=KEY)
    for i, x in enumerate(INPUTS):
        state = rj.evolve(reservoir.encoding(reservoir.system, x), 3.0)
        key = jax.random.fold_in(KEY, i)
        assert_allclose(
            features[i],
            rj.expect(reservoir.observables, state, measurement=shadow, key=key),
            atol=1e-12,
        )
    assert abs(features[0] - features[1]).max() > 0.05  # equal inputs, independent noise


@both_architectures
def test_draws_are_the_same_in_any_chunks_under_jit_and_with_a_key_per_row(run, monkeypatch):
    shadow = DerandomizedShadow(300)
    features = run(RESERVOIR, INPUTS, measurement=shadow, key=KEY)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(KEY, np.arange(5))
    assert_array_equal(run(RESERVOIR, INPUTS, measurement=shadow, key=keys), features)
    assert_array_equal(
        run(RESERVOIR, INPUTS, measurement=shadow, key=jax.random.PRNGKey(1)), features
    )
    monkeypatch.setattr(_memory, "_CHUNK_BYTES", {"cpu": 256, "gpu": 256})
    jax.clear_caches()
    assert_allclose(
        jax.jit(run)(RESERVOIR, INPUTS, measurement=shadow, key=KEY), features, atol=1e-12
    )


@both_architectures
@pytest.mark.parametrize("wrap", [lambda protocol: protocol, Gaussian], ids=["shots", "gaussian"])
def test_axes_are_counts_repetitions_realisations_rows_features(run, wrap):
    reservoir = RESERVOIR.replace(times=[1.0, 2.0, 3.0])
    stack = rj.lattices.disorder(KEY, RESERVOIR.system.positions, 0.1, realisations=3)
    measurement = wrap(RandomShadow((100, 10_000), "XZ", repetitions=4, errors=True))
    values, errors, _ = run(reservoir, INPUTS, positions=stack, measurement=measurement, key=KEY)
    assert values.shape == errors.shape == (2, 4, 3, 5, 24)
    scores = (np.asarray(values) - np.asarray(run(reservoir, INPUTS, positions=stack))) / errors
    assert_allclose(np.sqrt(np.mean(scores.reshape(2, -1) ** 2, axis=1)), 1, atol=0.12)
    assert errors[0].mean() / errors[1].mean() == pytest.approx(10, rel=0.05)
    by_probe = np.moveaxis(scores[1].reshape(-1, 3, 8), 1, 0).reshape(3, -1)
    assert abs(np.corrcoef(by_probe) - np.eye(3)).max() < 0.25


@both_architectures
def test_a_reservoirs_record_gives_its_features(run):
    reservoir = RESERVOIR.replace(times=[1.0, 3.0], observables=rj.paulis(2, "Z"))
    shots = FixedBases(50, record=True)
    values, _, record = run(reservoir, INPUTS, measurement=shots, key=KEY)
    assert record.bits.shape == record.bases.shape == (5, 2, 50, 2)
    assert_allclose(shots.estimate(reservoir.observables, record).values.reshape(5, -1), values)


def test_noise_never_touches_the_carried_state():
    noisy = rj.multi_step(RESERVOIR, INPUTS, measurement=RandomShadow(3), key=KEY)[1]
    assert_allclose(noisy, rj.multi_step(RESERVOIR, INPUTS)[1], atol=1e-12)


@both_architectures
def test_gradients_need_the_gaussian_model(run):
    def total(inputs, measurement):
        return run(RESERVOIR, inputs, measurement=measurement, key=KEY).sum()

    model, step = Gaussian(DerandomizedShadow(50, readout_error=0.1)), 1e-4 * np.eye(5)[1]
    differences = (total(INPUTS + step, model) - total(INPUTS - step, model)) / 2e-4
    assert jax.grad(total)(INPUTS, model)[1] == pytest.approx(float(differences), rel=1e-5)
    with pytest.raises(ValueError, match="Gaussian"):
        jax.jit(jax.grad(total))(INPUTS, DerandomizedShadow(50))


def test_new_keys_and_readout_errors_never_recompile(compilations):
    for seed in range(4):
        if seed == 1:
            compilations.clear()
        shadow = DerandomizedShadow(10, readout_error=(0.01 * seed, 0.1))
        rj.single_step(RESERVOIR, INPUTS, measurement=shadow, key=jax.random.key(seed))
    assert not compilations


@pytest.mark.parametrize("carried", [False, True], ids=["single_step", "multi_step"])
def test_a_list_of_protocols_measures_the_same_states_independently(carried):
    reservoir = rj.Reservoir(rj.RydbergArray([0, 1]), rj.encodings.LocalDetuning(1), [1, 2])
    shadow, inputs = rj.measurement.DerandomizedShadow([100, 10_000]), np.linspace(-1, 1, 20)

    def run(**options):
        found = (rj.multi_step if carried else rj.single_step)(reservoir, inputs, **options)
        return found[0] if carried else found

    exact, first, second = run(measurement=[None, shadow, shadow], key=jax.random.key(0))
    assert_allclose(exact, run(), atol=1e-12)
    noise = [(found[1] - exact).ravel() for found in (first, second)]
    assert_allclose(np.std(noise, axis=1), 0.015, rtol=0.3)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.2
