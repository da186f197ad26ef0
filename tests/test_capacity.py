"""Capacity on reservoirs whose capacity is known."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import eval_legendre

import rydjax as rj
from rydjax.learning._legendre import targets_of

LIMITS = {1: 40, 2: 30, 3: 15, 4: 8, 5: 6, 6: 5}


def draw(seed, steps=1000):
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(-1, 1, steps)


def term(u, *factors):
    """A product of (order, delay) Legendre polynomials with unit variance."""
    return np.prod([(2 * k + 1) ** 0.5 * eval_legendre(k, np.roll(u, d)) for k, d in factors], 0)


def known_features(u):
    """Three linear, two quadratic and one cubic function."""
    terms = [[(1, 0)], [(1, 1)], [(1, 7)], [(2, 2)], [(1, 0), (1, 3)], [(2, 1), (1, 7)]]
    return np.column_stack([term(u, *factors) for factors in terms])


def test_the_papers_limits_give_its_number_of_targets():
    limits = {1: 200, 2: 180, 3: 100, 4: 50, 5: 20, 6: 15}
    factors = [targets_of(degree, 1, last, 7).factors for degree, last in limits.items()]
    assert sum(map(len, factors)) == 562_279
    assert len(np.unique(factors[-1], axis=0)) == len(factors[-1])


@pytest.mark.core
def test_known_capacity_by_degree_and_delay():
    _, u = draw(0)
    capacity = rj.ipc(known_features(u), u, limits=LIMITS)
    assert_allclose(list(capacity.by_degree.values()), [3, 2, 1, 0, 0, 0], atol=1e-9)
    assert_allclose(capacity.by_delay[:9], [1, 1, 1, 1, 0, 0, 0, 2, 0], atol=1e-9)
    assert capacity.rank == 6


def test_a_delay_line_has_capacity_five_all_linear_over_many_seeds():
    totals = []
    for seed in range(40):
        _, u = draw(seed)
        capacity = rj.ipc(rj.windows(u, 5), u, limits=LIMITS)
        assert capacity.total <= 5 + 1e-9
        totals.append(capacity.by_degree[1])
    assert_allclose(totals, 5, atol=0.1)
    assert np.isclose(totals, 5).sum() >= 38


def test_pure_noise_scores_nothing_and_false_positives_keep_to_their_rate():
    def totals(rate):
        draws = map(draw, range(60))
        return np.array(
            [
                rj.ipc(r.normal(size=(1000, 200)), u, limits=LIMITS, false_positive_rate=rate).total
                for r, u in draws
            ]
        )

    with warnings.catch_warnings(action="ignore"):
        assert np.count_nonzero(totals(0.01)) <= 2
        assert 3 <= np.count_nonzero(totals(0.5)) <= 35


def test_known_capacity_hidden_among_190_noise_features():
    totals = []
    for seed in range(8):
        rng, u = draw(seed)
        halves = [term(u, (1, delay)) + rng.normal(size=1000) for delay in (10, 11, 12, 13)]
        features = np.column_stack([known_features(u), *halves, rng.normal(size=(1000, 190))])
        capacity = rj.ipc(features @ rng.normal(size=(200, 200)), u, limits=LIMITS)
        assert_allclose([capacity.by_degree[d] for d in range(2, 7)], [2, 1, 0, 0, 0], atol=1e-6)
        totals.append(capacity.total)
    assert np.mean(totals) == pytest.approx(6 + 4 / 2, abs=0.08)  # uncorrected, it would be 8.5


def test_no_total_exceeds_the_rank():
    for seed in range(10):
        rng, u = draw(seed)
        mixed = np.asarray(rj.windows(u, 6)) @ rng.normal(size=(6, 2))
        capacity = rj.ipc(np.c_[mixed, mixed.sum(1), np.ones(1000)], u, limits=LIMITS)
        assert capacity.rank == 2
        assert 1.8 < capacity.total <= 2 + 1e-12


def test_memory_curve_of_a_leaky_integrator():
    _, u = draw(0, steps=20_000)
    leaky = np.convolve(u, 0.7 ** np.arange(100))[: len(u)]
    curve = rj.memory_capacity(leaky, u, washout=100).by_delay
    assert_allclose(curve[:6], (1 - 0.49) * 0.49 ** np.arange(6), atol=0.012)


def test_the_papers_protocol_omits_delay_zero_and_keeps_the_bias():
    rng, u = draw(0)
    half = term(u, (1, 9)) + rng.normal(size=1000)
    features = np.column_stack([known_features(u), half, rng.normal(size=(1000, 193))])
    capacity = rj.ipc(features, u, limits=LIMITS, protocol="paper")
    design = np.c_[features[200:], np.ones(800)]
    target = term(u, (1, 9))[200:]
    fitted = 1 - np.linalg.lstsq(design, target)[1][0] / (800 * target.var())
    assert_allclose(capacity.by_delay[:10], [0, 1, 1, 0, 0, 0, 0, 2, 0, fitted], atol=1e-9)


def test_it_says_when_its_limits_cut_capacity_off():
    _, u = draw(0)
    with pytest.warns(UserWarning, match="longest delays"):
        assert rj.ipc(rj.windows(u, 12), u, limits={1: 8, 2: 8}).cut_by_delay
    with pytest.warns(UserWarning, match="highest degrees"):
        assert rj.ipc(known_features(u), u, limits={1: 20, 2: 20}).cut_by_degree
    with warnings.catch_warnings(action="error"):
        rj.ipc(
            np.c_[known_features(u), np.random.default_rng(1).normal(size=1000)], u, limits=LIMITS
        )


def test_capacity_composes_with_jit_vmap_and_grad():
    rng, u = draw(0)
    noise = rng.normal(size=1000)

    def total(level):
        return rj.ipc(
            jax.numpy.c_[term(u, (1, 0)) + level * noise, np.ones((1000, 2))],
            u,
            limits={1: 20, 2: 5},
        ).total

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(np.array([0.5, 1.0]))
    assert_allclose(values, [0.8, 0.5], atol=0.04)
    assert slopes[1] == pytest.approx(float(total(1.001) - total(0.999)) / 0.002, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda u: 2 * u, "between -1 and 1"),
        (lambda u: (u + 1) / 10, "uniform on"),
        (np.sign, "uniform on"),
        (lambda u: np.repeat(u[:500], 2), "correlated in time"),
        (lambda u: u[1:], "one row for each of the 999"),
    ],
)
def test_inputs_that_do_not_fit_the_basis_are_refused(change, message):
    _, u = draw(0)
    with pytest.raises(ValueError, match=message):
        rj.ipc(rj.windows(u, 3), change(u), limits=LIMITS)


def test_too_few_steps_and_too_long_delays_are_refused():
    rng, u = draw(0)
    with pytest.raises(ValueError, match="fit any target"):
        rj.ipc(rng.normal(size=(1000, 800)), u)
    with pytest.raises(ValueError, match="above the `washout`"):
        rj.ipc(u, u, washout=10, limits=LIMITS)


def test_a_short_run_estimates_the_capacity_of_a_long_one_without_bias():
    # Nearly polynomial features have uneven leverage; taking r/T as the bias would give too much.
    rng, u = draw(0, steps=20_000)
    waves = np.sin(
        np.asarray(rj.windows(u, 10)) @ rng.normal(0, 0.2, (10, 600)) + rng.uniform(0, 7, 600)
    )
    features, limits = waves @ rng.normal(size=(600, 200)), {1: 9, 2: 9, 3: 9}
    with warnings.catch_warnings(action="ignore"):
        short, long = (
            float(rj.ipc(features[:n], u[:n], limits=limits).total) for n in (1000, 20_000)
        )
    assert short == pytest.approx(long, abs=4)


def test_second_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, 500)
    mixed = np.array(rj.windows(inputs, 3)) @ rng.normal(size=(3, 3))
    mixed = np.column_stack([mixed, mixed[:, 0]])  # one direction short of full rank

    def total(gain):
        return rj.memory_capacity(jnp.tanh(gain * mixed), inputs, 5).total

    curvature = (total(1.001) - 2 * total(1.0) + total(0.999)) / 1e-6
    assert jax.hessian(total)(1.0) == pytest.approx(float(curvature), rel=1e-4)
