from collections import Counter

import numpy as np
import pytest

import rydjax as rj
from rydjax import _workers

PAIR, ALONE = [None, None], [None]


@pytest.mark.parametrize(("seconds", "winner"), [({1: 5, 2: 3}, 2), ({1: 2, 2: 3}, 1)])
def test_the_faster_team_gets_nearly_every_chunk(monkeypatch, seconds, winner):
    clock, taken, order = [0.0], Counter(), []
    monkeypatch.setattr(_workers, "perf_counter", lambda: clock[0])
    for team, part in _workers._shifts(list(range(100)), [PAIR, ALONE]):
        clock[0] += seconds[len(team)] * len(part)
        taken[len(team)] += len(part)
        order += part
    assert order == list(range(100))
    assert taken[winner] >= 98


def test_teams_fit_the_cores_and_the_memory(monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setattr(_workers, "capacity", lambda: 2**34)
    sizes = [[len(team) for team in _workers.teams_for(2**power)] for power in (20, 27, 30, 34)]
    assert sizes == [[16], [16, 4], [4], [1]]


def test_features_do_not_depend_on_the_teams(monkeypatch):
    atoms = rj.RydbergArray(rj.lattices.chain(3), jumps=[rj.noise.decay(0.1)])
    reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(0.5), times=2.0)
    inputs = np.random.default_rng(0).uniform(-1, 1, (23, 3))
    monkeypatch.setattr("rydjax._memory._CHUNK_BYTES", {"cpu": 1024, "gpu": 1024})
    found = []
    for teams in [ALONE], [PAIR, ALONE]:
        monkeypatch.setattr("rydjax._chunks.teams_for", lambda _, teams=teams: teams)
        found.append(rj.single_step(reservoir, inputs))
    np.testing.assert_array_equal(*found)


def test_an_error_in_a_chunk_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(_workers.share_out(lambda x: 1 / x, [1, 2, 0, 3], [PAIR, ALONE]))
