import json
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import sweep_job
from numpy.testing import assert_allclose, assert_array_equal

import rydjax as rj


@pytest.fixture(scope="module")
def grid():
    return rj.sweep(sweep_job.score, sweep_job.axes())


@pytest.mark.core
def test_a_failed_point_is_flagged_and_the_rest_stay_right(grid):
    axes = sweep_job.axes()
    for i, j, k in np.ndindex(2, 3, 3):
        positions = (
            rj.lattices.disorder(axes["key"][k], rj.lattices.chain(2), 0.04) * axes["spacing"][i]
        )
        system = rj.RydbergArray(positions, detuning=axes["detuning"][j], jumps=rj.noise.decay(0.1))
        expected = reference.expect(["XI", "IZ"], reference.evolve(system, 3))
        assert_allclose(grid.values["exact"][i, j, k], expected, atol=1e-5)
    assert list(grid.errors) == [(2, *index) for index in np.ndindex(3, 3)]
    assert "atoms 0 and 1 are so close" in grid.errors[2, 0, 0]
    assert np.isnan(grid.values["noisy"][2]).all()


@pytest.mark.parametrize("vectorise", [1, 4])
def test_a_failure_inside_a_long_chunk_spares_its_neighbours(vectorise):
    def run(rate):
        atom = rj.RydbergArray([0], rabi=0, jumps=rj.noise.decay(rate))
        return rj.evolve(atom, 1, [0, 1], observables="Z0") + 0 * jnp.log(abs(rate - 2))

    rates = np.linspace(0, 1, 203)
    rates[[100, 150]] = -1, 2
    grid = rj.sweep(run, {"rate": rates}, vectorise=vectorise)
    assert grid.errors == {
        (100,): "`rate` must be finite and not negative.",
        (150,): "The result holds NaN.",
    }
    expected = np.where(np.isin(np.arange(203), [100, 150]), np.nan, 1 - 2 * np.exp(-rates))
    assert_allclose(grid.values, expected, atol=1e-6)


@pytest.mark.core
def test_it_compiles_once_for_each_static_value(compilations):
    traces = []

    def run(scale, atoms, shape, offset):
        traces.append((atoms, shape))
        return getattr(jnp, shape)(atoms).sum() * scale + offset, {"count": atoms}

    axes = {"scale": range(300), "atoms": [2, 3], "shape": ["ones", "arange"], "offset": np.eye(2)}
    grid = rj.sweep(run, axes, static=["atoms", "shape"])
    assert len(traces) == len(compilations) == 4
    assert_array_equal(grid.values[0][7, :, :, 0], [[[15, 14], [8, 7]], [[22, 21], [22, 21]]])
    assert_array_equal(grid.values[1]["count"][0, :, 0, 0], [2, 3])

    data = grid.to_xarray()
    assert data["0"].sel(scale=7, atoms=2, shape="ones", offset=1).values.tolist() == [14, 15]
    assert data["1.count"].dims == ("scale", "atoms", "shape", "offset")
    assert_array_equal(data["offset_values"], np.eye(2))


def test_a_static_value_that_is_refused_only_fails_its_own_points():
    def run(time, atoms):
        return rj.evolve(rj.RydbergArray(9 * np.arange(atoms)), time, observables="Z0")

    grid = rj.sweep(run, {"time": [1.0, 2.0], "atoms": [45, 1]}, static="atoms")
    assert_allclose(grid.values, [[np.nan, np.cos(1)], [np.nan, np.cos(2)]])
    assert list(grid.errors) == [(0, 0), (1, 0)]
    assert "45 atoms as a ket needs" in grid.errors[0, 0]
    with pytest.raises(ValueError, match="45 atoms"):
        rj.sweep(run, {"time": [1.0], "atoms": [45]}, static="atoms")


def test_a_cheap_point_does_only_its_own_work():
    iterations = []

    def count_to(limit):
        def step(i):
            jax.debug.callback(iterations.append, i)
            return i + 1

        return jax.lax.while_loop(lambda i: i < limit, step, 0)

    limits = np.tile([1, 1, 1, 30], 10)
    assert_array_equal(rj.sweep(count_to, {"limit": limits}).values, limits)
    jax.effects_barrier()
    assert len(iterations) == limits.sum()


def test_the_data_set_has_labels_keys_and_reasons(grid):
    data = grid.to_xarray()
    assert data["exact"].dims == ("spacing", "detuning", "key", "exact_dim_0")
    assert data["noisy"].sel(spacing=0.6, detuning=1.0, key=2) == grid.values["noisy"][1, 2, 2]
    assert_array_equal(data["key_values"], jax.random.key_data(sweep_job.axes()["key"]))
    assert (data["failure"] != "").sum() == 9


def test_results_may_share_a_name_with_an_axis():
    data = rj.sweep(lambda x: {"x": 2 * x, "failure": x}, {"x": [1, 2]}).to_xarray()
    assert data["x_"].values.tolist() == [2, 4]
    assert data["failure_"].values.tolist() == [1, 2]


def start_job(*arguments):
    command = [sys.executable, sweep_job.__file__, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def check_job(job, grid):
    report = json.loads(job.communicate(timeout=300)[0].splitlines()[-1])
    for name, values in grid.values.items():
        assert_allclose(report["values"][name], values, atol=1e-12)
    assert list(map(tuple, report["failed"])) == list(grid.errors)
    assert_allclose(report["batches"], sweep_job.batches(), atol=1e-12)
    return report


@pytest.mark.slow
def test_four_devices_give_the_same_values_and_each_does_a_share(grid):
    report = check_job(start_job("--devices", 4), grid)
    assert len(report["shares"]) == len(report["batch_devices"]) == 4
    assert sum(report["shares"].values()) == 27


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.slow
def test_two_processes_give_the_same_values_and_each_does_a_share(grid, stored, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    store = ["--store", tmp_path / "store"] * stored
    jobs = [start_job("--process", port, index, *store) for index in (0, 1)]
    try:
        reports = [check_job(job, grid) for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    assert [sum(report["shares"].values()) for report in reports] == [14, 13]
    assert all(report["batch_devices"] for report in reports)
    if stored:
        assert not rj.sweep(sweep_job.score, sweep_job.axes(), store=tmp_path / "store").shares


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axes": {}}, "`axes` must map"),
        ({"axes": {"x": []}}, "non-empty"),
        ({"axes": {"x": 3.0}}, "non-empty"),
        ({"axes": {"x": ["a", "b"]}}, "named in `static`"),
        ({"axes": {"x": [1]}, "static": "y"}, "`static` must name"),
        ({"axes": {"x": [1, 2]}, "static": "x"}, "same structure, shapes and types"),
    ],
)
def test_bad_axes_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        rj.sweep(lambda x: jnp.zeros(x), **arguments)
