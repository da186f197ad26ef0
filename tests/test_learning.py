import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import rydjax as rj
from rydjax.learning._cross_validation import held_out_errors

pytestmark = pytest.mark.core


def regression(samples, features, targets=2, noise=0.5):
    rng = np.random.default_rng(samples)
    x = rng.normal(size=(samples, features)) + 3
    return x, x @ rng.normal(size=(features, targets)) + noise * rng.normal(size=(samples, targets))


@pytest.mark.parametrize("shape", [(40, 5), (10, 30)])
def test_ridge_agrees_with_scikit_learn(shape):
    x, y = regression(*shape)
    readout, peer = rj.fit_ridge(pd.DataFrame(x), y.tolist(), 0.3), Ridge(0.3).fit(x, y)
    assert_allclose(readout.weights, peer.coef_.T, atol=1e-11)
    assert_allclose(readout.predict(x[:3]), peer.predict(x[:3]))
    assert_allclose(readout.predict(x[0]), peer.predict(x[:1])[0])


def test_ill_conditioned_features_keep_their_digits():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=shape))[0] for shape in [(200, 20), (20, 20)])
    x, y = left * np.logspace(3, -3, 20) @ right, rng.normal(size=200)
    x = np.c_[x, x[:, 0]]
    # The repeated column shares its weight equally, which is one column scaled by √2.
    scale = np.r_[np.sqrt(2), np.ones(19)]
    stacked = np.r_[(x[:, :20] - x[:, :20].mean(0)) * scale, 1e-4 * np.eye(20)]
    weights = np.linalg.lstsq(stacked, np.r_[y - y.mean(), np.zeros(20)])[0] / scale
    expected = np.r_[weights, weights[0]]
    error = np.linalg.norm(rj.fit_ridge(x, y, 1e-8).weights - expected)
    assert error < 1e-6 * np.linalg.norm(expected)


def test_zero_penalty_gives_the_least_norm_solution():
    x, y = regression(30, 3)
    x = np.c_[x, x[:, 0], np.full(30, 0.7)]
    expected = np.linalg.pinv(x - x.mean(0), rtol=1e-10) @ (y - y.mean(0))
    assert_allclose(rj.fit_ridge(x, y, 0).weights, expected, atol=1e-10)


def test_the_intercept_is_not_penalised():
    x, y = regression(40, 5)
    for penalty in (None, 1e3):
        plain, shifted = (rj.fit_ridge(x, y + offset, penalty).predict(x) for offset in (0, 100))
        assert_allclose(shifted, plain + 100)


@pytest.mark.parametrize(
    ("samples", "features", "blocks"),
    [(43, 3, 5), (43, 20, 5), (43, 3, 43), (13, 30, 4), (13, 30, 13)],
)
def test_held_out_errors_equal_refitting(samples, features, blocks):
    x, y = regression(samples, features)
    penalties, expected = np.array([1e-9, 0.1, 100]), np.zeros(3)
    edges = np.linspace(0, samples, blocks + 1).round().astype(int)
    for held in np.split(np.arange(samples), edges[1:-1]):
        for i, penalty in enumerate(penalties):
            fit = Ridge(penalty, solver="svd").fit(np.delete(x, held, 0), np.delete(y, held, 0))
            expected[i] += np.sum((fit.predict(x[held]) - y[held]) ** 2)
    left, singular, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    real = singular > 1e-10
    errors = held_out_errors(left * real, singular * real, y - y.mean(0), blocks, penalties)
    assert_allclose(errors, expected, rtol=1e-6)


def test_the_chosen_penalty_follows_the_noise():
    clean, noisy = (rj.fit_ridge(*regression(60, 30, noise=noise)) for noise in (0, 5))
    assert clean.penalty < 1e-6
    assert 3 < noisy.penalty < 300  # the optimum is the noise variance, 25


def test_constant_features_predict_the_mean():
    assert_allclose(rj.fit_ridge(np.ones((4, 2)), [1, 2, 3, 6]).predict(np.ones((1, 2))), 3)


@pytest.mark.parametrize("shape", [(20, 4), (6, 9)])
def test_gradients_are_right_with_two_zero_columns(shape):
    x, y = regression(*shape)
    x[:, :2] = 0
    probe = np.random.default_rng(1).normal(size=(shape[1], 2))

    def normal_equations(x, y, penalty):
        x, y = x - x.mean(0, keepdims=True), y - y.mean(0, keepdims=True)
        return jnp.sum(probe * jnp.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y))

    def ours(*arguments):
        return jnp.sum(probe * rj.fit_ridge(*arguments).weights)

    found, expected = (jax.jit(jax.grad(f, (0, 1, 2)))(x, y, 0.2) for f in (ours, normal_equations))
    for pair in zip(found, expected, strict=True):
        assert_allclose(*pair, atol=1e-9)


def test_classifier_takes_any_labels_and_works_under_jit():
    x, species = rj.tasks.iris()
    x = np.c_[x, x**2]
    names = pd.Series(np.array(["setosa", "versicolor", "virginica"])[species])
    predicted = rj.fit_classifier(x, names).predict(x)
    assert rj.metrics.accuracy(names, predicted) > 0.95
    traced = jax.jit(lambda y: rj.fit_classifier(x, y, classes=[3, 4, 5]).predict(x))(species + 3)
    assert_array_equal(names[50 * (np.asarray(traced) - 3)], predicted)


def test_metrics_by_hand():
    targets, predictions = [0, 2, 4, 2], np.c_[[1, 2, 1, 2]]
    assert rj.metrics.nrmse(targets, predictions) == pytest.approx(np.sqrt(10 / 4) / 4)
    assert rj.metrics.nmse(targets, predictions) == pytest.approx(10 / 4 / 2)
    assert rj.metrics.accuracy(targets, predictions) == 0.5


@pytest.mark.parametrize("order", [2, 10, 20])
def test_narma_follows_its_recurrence(order):
    inputs = np.random.default_rng(0).uniform(-1, 1, 60)
    u, y = (
        np.r_[np.zeros(order), (inputs + 1) / 2 * (0.2 if order == 2 else 0.5)],
        np.zeros(61 + order),
    )
    for m in range(order, 60 + order):
        if order == 2:
            y[m + 1] = 0.4 * y[m] + 0.4 * y[m] * y[m - 1] + 0.6 * u[m] ** 3 + 0.1
        else:
            memory = 0.3 * y[m] + 0.05 * y[m] * y[m - order + 1 : m + 1].sum()
            value = memory + 1.5 * u[m - order + 1] * u[m] + 0.1
            y[m + 1] = np.tanh(value) if order > 10 else value
    assert_allclose(rj.tasks.narma(inputs, order), y[order + 1 :])
