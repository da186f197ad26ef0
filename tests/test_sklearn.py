"""The scikit-learn transformer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import rydjax as rj
from rydjax.sklearn import ReservoirTransformer

ROWS = np.random.default_rng(0).uniform(-1, 1, (60, 2))
RESERVOIR = rj.Reservoir(rj.RydbergArray([0, 1]), rj.encodings.LocalDetuning(1), 3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks():
    check_estimator(ReservoirTransformer())


def test_a_grid_search_finds_the_parameters_that_made_the_targets():
    targets = rj.single_step(RESERVOIR.replace(encoding=rj.encodings.LocalDetuning(2)), ROWS)[:, 0]
    pipeline = make_pipeline(ReservoirTransformer(RESERVOIR), Ridge(1e-9))
    grid = {"reservoirtransformer__scale": [1, 2], "reservoirtransformer__times": [3, 5]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(ROWS, targets)
    assert list(search.best_params_.values()) == [2, 3]
    assert search.best_estimator_[0].get_feature_names_out()[-1] == "Z0 Z1 at 3"


def test_shots_are_seeded_and_belong_to_their_rows():
    model = ReservoirTransformer(RESERVOIR, measurement=rj.measurement.DerandomizedShadow(400))
    found = model.fit_transform(ROWS)
    assert_array_equal(clone(model).fit_transform(ROWS[::-1]), found[::-1])
    assert_allclose(np.std(found - rj.single_step(RESERVOIR, ROWS)), 0.075, rtol=0.3)
    assert (clone(model).set_params(random_state=1).fit_transform(ROWS) != found).mean() > 0.8
    assert len(np.unique(model.transform(ROWS[[0] * 60]), axis=0)) == 60
