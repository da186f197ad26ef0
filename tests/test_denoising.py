import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rydjax as rj
from rydjax.measurement import FixedBases


def test_truncation_finds_a_planted_rank_and_removes_noise():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 60)) + 5
    noisy = signal + 0.5 * rng.normal(size=signal.shape)
    projection = rj.denoising.fit_truncation(noisy)
    assert projection.directions.shape == (60, 4)
    restored = np.asarray(projection.transform(noisy) @ projection.directions.T) + np.asarray(
        projection.mean
    )
    assert np.std(restored - signal) < 0.16
    assert jax.jit(lambda x: rj.denoising.fit_truncation(x, 2).transform(x))(noisy).shape == (
        300,
        2,
    )


def test_the_filter_is_causal_and_keeps_polynomials_of_its_degree():
    steps = np.arange(20.0)
    series = np.c_[steps, steps**2]
    filtered = rj.denoising.causal_filter(series, length=6, degree=2)
    assert_allclose(filtered[5:], series[5:])
    series[12:] = 0
    assert_allclose(rj.denoising.causal_filter(series, 6, 2)[:12], filtered[:12])


def test_eigentasks_of_one_atom_have_the_closed_form_ratio():
    # ⟨Z⟩ uniform on [-1, 1] has variance 1/3, and a shot adds 1 - ⟨Z⟩², or 2/3 on average.
    z = np.random.default_rng(0).uniform(-1, 1, 40_000)
    reservoir = rj.Reservoir(
        rj.RydbergArray([0]), lambda s, x: s.replace(rabi=x), 1.0, ["Z0", "I0"]
    )
    measurement = FixedBases(5, repetitions=2)
    features = rj.single_step(
        reservoir, np.arccos(z), measurement=measurement, key=jax.random.key(0)
    )
    for tasks in (
        rj.denoising.fit_eigentasks(features, shots=5),
        rj.denoising.fit_eigentasks(features[0], shots=5, noise=np.diag([2 / 3 / 5, 0])),
    ):
        assert_allclose(tasks.noise_to_signal, [2, np.inf], rtol=0.04)
        assert_allclose(tasks.capacity([2, 18]), [0.5, 0.9], rtol=0.02)
        assert tasks.transform(features[0]).shape == (40_000, 1)


def test_eigentasks_predict_the_capacity_sampled_at_other_shot_counts():
    system = rj.RydbergArray([0, 1.1, 2.0])
    reservoir = rj.Reservoir(
        system, rj.encodings.LocalDetuning([1, 0.5, -0.7]), 4.0, rj.paulis(3, "Z", 3)
    )
    u = np.random.default_rng(0).uniform(-1, 1, 4000)
    counts = (10, 100, 1000)
    features = rj.single_step(
        reservoir, u, measurement=FixedBases(counts, repetitions=2), key=jax.random.key(0)
    )
    predicted = rj.denoising.fit_eigentasks(features[2], shots=1000).capacity(counts)

    polynomials = np.linalg.qr(np.polynomial.legendre.legvander(u, 12))[0][:, 1:]
    for noisy, capacity in zip(np.asarray(features[:, 0]), predicted, strict=True):
        span = np.linalg.qr(noisy - noisy.mean(0))[0]
        assert np.sum((span.T @ polynomials) ** 2) == pytest.approx(float(capacity), abs=0.07)
    assert predicted[2] - predicted[0] > 1


@pytest.mark.parametrize(("samples", "eigentasks"), [(30, False), (5, False), (30, True)])
def test_constant_features_leave_gradients_right(samples, eigentasks):
    rng = np.random.default_rng(0)
    signal, direction = rng.normal(size=(2, samples, 6))

    def loss(step):
        features = jax.numpy.pad(signal + step * direction, ((0, 0), (0, 2)), constant_values=1)
        if eigentasks:
            fitted = rj.denoising.fit_eigentasks(features, 100, noise=0.01 * np.eye(8), rank=3)
        else:
            fitted = rj.denoising.fit_truncation(features, 3)
        return (fitted.transform(features) ** 4).sum()

    assert jax.grad(loss)(0.0) == pytest.approx(float(loss(1e-5) - loss(-1e-5)) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("jitter", [0, 1e-13, 1e-11])
def test_eigentasks_of_white_features_have_the_right_gradient(jitter):
    rng = np.random.default_rng(0)
    raw, noise = rng.normal(size=(2, 30, 4))
    white, noise = 5 * np.linalg.qr(raw - raw.mean(axis=0))[0], noise * [0.15, 0.3, 0.45, 0.6]
    direction, offset = rng.normal(size=(2, 2, 30, 4))

    def capacity(step):
        features = np.stack([white + noise, white - noise]) + jitter * offset + step * direction
        return rj.denoising.fit_eigentasks(features, 100, rank=2).capacity(100.0)

    slope = float(capacity(1e-6) - capacity(-1e-6)) / 2e-6
    assert jax.grad(capacity)(0.0) == pytest.approx(slope, rel=1e-4)
