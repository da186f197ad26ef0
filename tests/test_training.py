"""Training, and its limits."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import paper_array
from scipy.spatial.distance import pdist

import rydjax as rj

pytestmark = pytest.mark.slow

U = np.random.default_rng(0).uniform(-1, 1, 120)
X, Y = rj.windows(U, 2), U * rj.windows(U, 2)[:, 0]
START = rj.Reservoir(paper_array(2).replace(jumps=()), rj.encodings.LocalDetuning(0.05), 2.0)
SHOTS = {"measurement": rj.measurement.DerandomizedShadow(10_000), "key": jax.random.key(0)}


def test_training_lowers_the_error_with_real_shots_and_keeps_the_limits():
    limits = {"scale": (None, 0.4), "times": (1, 2.5), "positions": (-0.5, 1.5)}
    names = ["positions", "encoding", "times", "detuning"]
    result = rj.train(START, X, Y, names, limits=limits, min_spacing=1.3, steps=40, **SHOTS)
    best = result.reservoir
    assert len(result.history) == 41
    assert (best.encoding.scale, best.system.rabi) == (0.4, 1)
    assert 1 <= best.times <= 2.5
    assert pdist(best.system.positions) >= 1.3
    assert abs(best.system.positions - 0.5).max() <= 1

    before = rj.fit_ridge(features := rj.single_step(START, X, **SHOTS), Y).predict(features)
    after = result.readout.predict(rj.single_step(best, X, **SHOTS))
    assert rj.metrics.nmse(Y, after) < rj.metrics.nmse(Y, before) / 10


@pytest.mark.parametrize("optimiser", [optax.sgd(3.0), optax.lbfgs()], ids=["too fast", "lbfgs"])
def test_the_best_reservoir_is_returned(optimiser):
    reservoir = START.replace(system=paper_array(2).replace(jumps=rj.noise.decay(1.0)))
    options = {"architecture": rj.multi_step, "washout": 20, "validation": 0.5, "penalty": 1e-4}
    limits = {"rate": (None, 5)}
    result = rj.train(
        reservoir, U, X[:, 0], "rate", optimiser=optimiser, limits=limits, steps=4, **options
    )
    features = rj.multi_step(result.reservoir, U)[0]
    predictions = rj.fit_ridge(features[20:70], X[20:70, 0], 1e-4).predict(features[70:])
    assert_allclose(rj.metrics.nmse(X[70:, 0], predictions), result.history.min(), rtol=1e-3)
    assert np.ptp(result.history) > 0.01
    assert 0 <= result.reservoir.system.jumps[0].rate <= 5


def test_a_failing_step_keeps_the_work_so_far():
    reservoir = START.replace(solver=rj.solvers.SplitStep(max_steps=10))
    with pytest.warns(UserWarning, match="stopped early, at step 1: Reaching a tolerance"):
        result = rj.train(reservoir, X, Y, "detuning", optimiser=optax.adam(1e3))
    assert len(result.history) == 1
    assert_array_equal(result.reservoir.system.detuning, START.system.detuning)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainable": "detunning"}, "system.detuning"),
        ({"limits": {"times": (1, 2)}}, "that are trained"),
        ({"limits": {"rabi": (2, 1)}}, "not empty"),
        ({"min_spacing": 1}, "needs 'positions'"),
        ({"validation": 1.0}, "two samples or more"),
        ({"targets": Y[1:]}, "one row for each"),
        ({"measurement": SHOTS["measurement"]}, "`key`"),
        ({"trainable": "positions", "min_spacing": 2, "limits": {"positions": (0, 1)}}, "room"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        rj.train(**{"reservoir": START, "inputs": X, "targets": Y, "trainable": "rabi"} | options)


def test_the_duration_stays_within_a_pulse():
    reservoir = START.replace(encoding=rj.encodings.GlobalDetuning(1.0, 1.0), times=0.98)
    targets = rj.single_step(
        reservoir.replace(encoding=rj.encodings.GlobalDetuning(1.0, 3.0), times=3), X
    )
    result = rj.train(reservoir, X, targets[:, 1], ["encoding", "times"], steps=5, **SHOTS)
    assert len(result.history) == 6
    assert result.reservoir.times <= result.reservoir.encoding.duration == 1
