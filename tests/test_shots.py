"""Real shots against the Born rule and the statistics that follow from it."""

from functools import reduce
from itertools import product

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import PAULI
from scipy.stats import chi2

import rydjax as rj
from rydjax.measurement import (
    DerandomizedShadow,
    FixedBases,
    Gaussian,
    RandomShadow,
    Record,
    _born,
)

KEY = jax.random.key(0)
STRINGS = ["XII", "IZI", "XZI", "IZY", "XIY", "ZZI", "XZY", "IYX", "III"]
MISREADING = np.array([[0.02, 0.1, 0.0], [0.15, 0.05, 0.2]])


def entangled(rank=None, atoms=3):
    return reference.random_state(np.random.default_rng(5), atoms, rank)


def born(state, bases, chances=None):
    """The chance of every read bit string, from projectors and a confusion matrix."""
    projectors = [[(np.eye(2) + s * PAULI["XYZ"[b]]) / 2 for s in (1, -1)] for b in bases]
    rho = reference.density(state)
    true = np.array([np.sum(reduce(np.kron, p) * rho.T).real for p in product(*projectors)])
    if chances is None:
        return true
    return reduce(np.kron, [[[1 - a, b], [a, 1 - b]] for a, b in chances.T]) @ true


def goodness_of_fit(record, state, chances=None):
    """The p-value of the bits, given the bases."""
    bases, bits = np.asarray(record.bases), np.asarray(record.bits)
    outcomes = bits @ 2 ** np.arange(bits.shape[1])[::-1]
    statistic = freedom = 0
    for setting in np.unique(bases, axis=0):
        seen = np.bincount(outcomes[(bases == setting).all(1)], minlength=2 ** len(setting))
        expected = seen.sum() * born(state, setting, chances)
        if expected.min() > 2:
            statistic += np.sum((seen - expected) ** 2 / expected)
            freedom += len(seen) - 1
    assert freedom
    return chi2.sf(statistic, freedom)


PROTOCOLS = {
    "random": lambda shots, **options: RandomShadow(shots, **options),
    "derandomized": lambda shots, **options: DerandomizedShadow(shots, **options),
    "fixed": lambda shots, **options: FixedBases(shots, ["XZY", "Z", "XYX"], **options),
}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


@pytest.mark.core
@each_protocol
@pytest.mark.parametrize(("rank", "chances"), [(None, None), (2, MISREADING)], ids=["ket", "mixed"])
def test_outcomes_follow_the_born_rule(protocol, rank, chances):
    measurement = protocol(100_000, record=True, readout_error=chances)
    record = rj.expect(STRINGS, entangled(rank), measurement=measurement, key=KEY).record
    assert goodness_of_fit(record, entangled(rank), chances) > 1e-3
    assert (
        goodness_of_fit(record, 0.9 * reference.density(entangled(rank)) + np.eye(8) / 80, chances)
        < 1e-6
    )


@pytest.mark.parametrize("axes", ["XYZ", "ZX"])
def test_random_bases_are_uniform_and_independent(axes):
    shadow = RandomShadow(50_000, axes, record=True)
    bases = np.asarray(rj.expect("X0", entangled(), measurement=shadow, key=KEY).record.bases)
    settings, seen = np.unique(bases, axis=0, return_counts=True)
    assert {"XYZ"[b] for b in settings.ravel()} == set(axes)
    assert len(seen) == len(axes) ** 3
    assert chi2.sf(np.sum((seen - seen.mean()) ** 2) / seen.mean(), len(seen) - 1) > 1e-3


@pytest.mark.parametrize("rank", [None, 2], ids=["ket", "mixed"])
def test_draws_do_not_depend_on_how_the_work_is_split(rank):
    state = jax.numpy.asarray(entangled(rank, atoms=4))
    rng = np.random.default_rng(0)
    bases, uniform = rng.integers(3, size=(4, 500), dtype=np.int32), rng.random(500)

    @jax.jit
    def every_split(state):
        view, shadow = rj.measurement._interface.view_of(state), RandomShadow(1)
        samplers = [
            _born.sampler(view, 4, lambda n: shadow.prefixes((), n), head) for head in range(5)
        ]
        return [draw(jax.numpy.asarray(bases), uniform) for draw in samplers]

    first, *others = every_split(state)
    for bits in others:
        assert_array_equal(bits, first)


def enumerated_moments(protocol, state):
    """The estimator's mean and covariance, by summing over every basis and outcome."""
    chances = None if protocol.readout_error is None else np.asarray(protocol.readout_error)
    values = 1.0 - 2 * np.array(list(product([0, 1], repeat=3)))
    if protocol.correct_readout:
        values = (values - (chances[1] - chances[0])) / (1 - chances.sum(0))
    letters = np.array([list(s) for s in STRINGS])
    outcomes = np.where(letters != "I", values[:, None], 1).prod(axis=2)

    def one_shot(bases):
        hit = ((letters == "I") | (letters == np.array(list("XYZ"))[list(bases)])).all(axis=1)
        p, x = born(state, bases, chances), outcomes * hit
        return hit, p @ x, x.T @ (p[:, None] * x)

    if isinstance(protocol, RandomShadow):
        _, mean, second = (
            np.mean(x, 0) for x in zip(*map(one_shot, product(range(3), repeat=3)), strict=True)
        )
        scale = 3.0 ** (letters != "I").sum(axis=1)
        return scale * mean, np.outer(scale, scale) * (
            second - np.outer(mean, mean)
        ) / protocol.shots
    shots = [one_shot(bases) for bases in protocol.schedule(STRINGS, 3)]
    hits = sum(hit for hit, _, _ in shots)
    covariance = sum(second - np.outer(mean, mean) for _, mean, second in shots)
    return sum(mean for _, mean, _ in shots) / hits, covariance / np.outer(hits, hits)


@each_protocol
@pytest.mark.parametrize(
    "options",
    [{}, {"readout_error": MISREADING}, {"readout_error": MISREADING, "correct_readout": True}],
    ids=["ideal", "misread", "corrected"],
)
def test_shots_and_their_gaussian_model_have_the_theoretical_moments(protocol, options):
    state, repeats = entangled(2), 4000
    protocol = protocol(200, repetitions=repeats, errors=True, **options)
    mean, covariance = enumerated_moments(protocol, state)
    assert_allclose(protocol.covariance(STRINGS, state), covariance, atol=1e-14)
    if options.get("correct_readout", not options):
        assert_allclose(mean, reference.expect(STRINGS, state), atol=1e-12)

    spread = np.sqrt(np.diag(covariance).clip(0))
    for measurement in (protocol, Gaussian(protocol)):
        values, errors, _ = map(
            np.asarray, rj.expect(STRINGS, state, measurement=measurement, key=KEY)
        )
        assert np.all(abs(values.mean(0) - mean) <= 4 * spread / repeats**0.5 + 1e-9)
        slack = 4.5 * np.outer(spread, spread) * (2 / repeats) ** 0.5
        assert np.all(abs(np.cov(values.T) - covariance) <= slack + 1e-12)
        assert_allclose(np.sqrt(np.mean(errors**2, axis=0)), spread, rtol=0.03, atol=1e-7)


@each_protocol
def test_correction_removes_a_planted_five_per_cent_error(protocol):
    state, strings = rj.states.product("+ri"), ["XII", "IZI", "XZY"]
    raw, corrected = (
        rj.expect(
            strings,
            state,
            measurement=protocol(10**6, readout_error=0.05, correct_readout=c),
            key=KEY,
        )
        for c in (False, True)
    )
    assert_allclose(raw, [0.9, -0.9, -(0.9**3)], atol=0.015)
    assert_allclose(corrected, [1, -1, -1], atol=0.02)


@each_protocol
def test_a_record_gives_the_estimates_of_the_run_that_made_it(protocol):
    protocol = protocol(3001, record=True, readout_error=(0.02, 0.1), correct_readout=True)
    run = rj.expect(STRINGS, entangled(2), measurement=protocol, key=KEY)
    as_text = Record(
        ["".join("XYZ"[b] for b in shot) for shot in run.record.bases.tolist()],
        ["".join(map(str, shot)) for shot in run.record.bits.tolist()],
    )
    for record in (run.record, as_text):
        assert_allclose(protocol.estimate(STRINGS, record)[:2], run[:2], atol=1e-12)


def test_estimators_by_hand_on_a_record_too_wide_to_simulate():
    bits = np.zeros((4, 100), int)
    bits[0, 99] = 1
    values, errors, _ = DerandomizedShadow(4).estimate(["Z0", "Z0 Z99", "X5"], Record("Z", bits))
    assert_allclose(values, [1, 0.5, 0])
    assert_allclose(errors, [0, 0.5, 1])


def test_long_strings_and_the_median_of_means_match_plain_numpy():
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list("IIXYZ"), 6)) for _ in range(150)]
    shadow = RandomShadow(7001, groups=5, record=True)
    run = rj.expect(strings, entangled(atoms=6), measurement=shadow, key=KEY)
    bases, bits = (np.asarray(x)[:, None] for x in run.record)
    letters = np.array([["XYZ".find(letter) for letter in s] for s in strings])
    snapshots = np.where(letters < 0, 1, 3 * (bases == letters) * (1 - 2 * bits)).prod(axis=2)
    means = [group.mean(0) for group in np.split(snapshots, [1400, 2800, 4200, 5600])]
    assert_allclose(run.values, np.median(means, axis=0), atol=1e-12)


def test_eigenstates_of_different_paulis_alone_and_under_vmap():
    states = np.array([rj.states.product(letters) for letters in ("+igj-", "-jri+")])
    strings, shadow = ["X0", "Y1", "Z2", "Y3", "X4"], RandomShadow(20_000)
    keys = jax.random.split(KEY)
    batched = jax.vmap(lambda s, k: rj.expect(strings, s, measurement=shadow, key=k))(states, keys)
    assert_allclose(batched, [[1, 1, 1, -1, -1], [-1, -1, -1, 1, 1]], atol=0.04)
    assert_allclose(batched[1], rj.expect(strings, states[1], measurement=shadow, key=keys[1]))


def test_a_negative_probability_is_never_drawn():
    state = np.diag([0.5 + 5e-4, -5e-4, 0, 0.5])
    run = rj.expect("ZZ", state, measurement=FixedBases(100_000, record=True), key=KEY)
    assert_array_equal(np.unique(run.record.bits, axis=0), [[0, 0], [1, 1]])
    assert rj.expect("ZZ", state, measurement=Gaussian(FixedBases(10)), key=KEY) == pytest.approx(
        1, abs=2e-3
    )


@each_protocol
def test_an_observable_that_no_shot_hit_is_zero_with_a_large_error(protocol):
    values, errors, _ = rj.expect(
        ["XZY", "ZZZ", "XYX"], entangled(), measurement=protocol(1, errors=True), key=KEY
    )
    assert np.isfinite(values).all()
    assert (values == 0).sum() >= 2
    assert (errors >= 1).all()


def test_the_gaussian_model_treats_an_unhit_observable_alike():
    model = Gaussian(FixedBases((1, 2), ["Z", "X"], errors=True))
    values, errors, _ = rj.expect(["Z0", "X0"], [0.6, 0.8], measurement=model, key=KEY)
    assert values[0, 1] == 0
    assert_allclose(errors, [[0.96, 1], [0.96, 0.28]])


def test_only_one_of_the_two_readout_errors_may_differ_by_atom():
    assert_array_equal(
        FixedBases(1, readout_error=(0.1, [0.2, 0.3])).readout_error, [[0.1, 0.1], [0.2, 0.3]]
    )


def test_smaller_shot_counts_use_the_first_shots():
    together = rj.expect(STRINGS, entangled(), measurement=RandomShadow((5000, 30)), key=KEY)
    assert_allclose(
        together[1], rj.expect(STRINGS, entangled(), measurement=RandomShadow(30), key=KEY)
    )


def test_memory_does_not_grow_with_the_shots():
    def working_bytes(shots):
        def run(state):
            return rj.expect(rj.paulis(6), state, measurement=RandomShadow(shots), key=KEY)

        return jax.jit(run).lower(np.eye(64) / 64).compile().memory_analysis().temp_size_in_bytes

    assert working_bytes(10**7) < 1.2 * working_bytes(10**6) < 10**9


def literal_greedy_choice(letters, hits, weights, chosen):
    """The cost of each basis for the next atom, written out from its definition."""
    costs, nu = np.zeros(3), 1 - np.exp(-0.45)
    for basis, string, h, w in (
        (b, *row) for b in range(3) for row in zip(letters, hits, weights, strict=True)
    ):
        shot = [*chosen, "XYZ"[basis]]
        missed = any(a not in ("I", b) for a, b in zip(string, shot, strict=False))
        left = len(string[len(shot) :].replace("I", ""))
        costs[basis] += (np.exp(-0.45 * h) * (1 if missed else 1 - nu * 3.0**-left)) ** (1 / w)
    return costs


@pytest.mark.parametrize("weights", [None, np.linspace(1, 0.2, len(STRINGS) - 1)])
def test_every_choice_of_basis_minimises_the_cost(weights):
    strings = STRINGS[:-1]
    hits = np.zeros(len(strings))
    for shot in DerandomizedShadow(40, weights).schedule(strings, 3):
        letters = ["XYZ"[b] for b in shot]
        for atom in range(3):
            costs = literal_greedy_choice(
                strings, hits, np.ones(8) if weights is None else weights, letters[:atom]
            )
            assert costs[shot[atom]] <= costs.min() * (1 + 1e-12)
        hits += [all(a in ("I", b) for a, b in zip(s, letters, strict=True)) for s in strings]


def test_a_long_schedule_stays_balanced_and_follows_weights():
    schedule = DerandomizedShadow(20_000).schedule(rj.paulis(10), 10)
    x, z = (schedule == 0).astype(float), (schedule == 2).astype(float)
    assert not (schedule == 1).any()
    assert_allclose(x.mean(0), 0.5, atol=1e-3)
    assert_allclose((x.T @ z / len(x))[~np.eye(10, dtype=bool)], 0.25, atol=1e-3)
    weighted = DerandomizedShadow(4000, weights=[3, 1]).schedule(["Y", "Z"], 1)
    assert (weighted == 1).mean() == pytest.approx(0.75, abs=0.01)


def test_the_gaussian_model_has_gradients_and_real_shots_refuse_them():
    def value(angle, measurement):
        state = rj.evolve(rj.RydbergArray([0.0, 1.0], rabi=[1, 0]), angle)  # atom 1 is certain
        return rj.expect(["Z0", "Z1", "Z0 Z1"], state, measurement=measurement, key=KEY).sum()

    model = Gaussian(FixedBases(10))
    differences = (value(1.001, model) - value(0.999, model)) / 0.002
    assert jax.grad(value)(1.0, model) == pytest.approx(float(differences), rel=1e-4)
    assert abs(differences + 2 * np.sin(1)) > 1e-3  # the noise's size has a gradient too
    with pytest.raises(ValueError, match=r"rj\.measurement\.Gaussian"):
        jax.grad(value)(1.0, FixedBases(10))
