"""Sweeps on disk: interrupted, resumed, refused, and read by xarray."""

import errno
import json
import shutil
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sweep_job
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from test_sweep import start_job

import rydjax as rj

AXES = {"x": np.linspace(0, 1, 37), "y": np.arange(31)}
TABLE = np.arange(5000.0)


def plane(table=TABLE, slope=2.0):
    return lambda x, y: {
        "height": slope * x + jnp.asarray(table)[y],
        "pair": jnp.array([x, 1j * y]),
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def finished(store):
    return zarr.open_array(store / "finished", mode="r")[...]


@pytest.mark.core
def test_xarray_opens_a_store_and_a_second_run_computes_nothing(tmp_path):
    grid = rj.sweep(sweep_job.score, sweep_job.axes(), store=tmp_path / "a")
    data = xarray.open_zarr(tmp_path / "a", chunks=None)
    xarray.testing.assert_equal(data.drop_vars("finished").load(), grid.to_xarray())
    assert data["finished"].all()
    assert (data.attrs["rydjax_format"], data.attrs["rydjax_version"]) == (1, rj.__version__)

    again = rj.sweep(sweep_job.score, sweep_job.axes(), store=tmp_path / "a")
    assert not again.shares
    assert again.errors == grid.errors
    assert_array_equal(again.values["exact"], grid.values["exact"])


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_a_sweep_killed_at_a_random_moment_resumes(seed, tmp_path):
    store, axes, rng = tmp_path / "store", sweep_job.axes(15), np.random.default_rng(seed)
    job, wanted = start_job("--store", store, "--detunings", 15), rng.integers(1, 90)
    try:
        while not store.exists() or finished(store).sum() < wanted:
            assert job.poll() is None
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.02))
    finally:
        job.kill()
        job.communicate()

    saved = finished(store).sum()
    assert wanted <= saved < 135
    resumed, fresh = rj.sweep(sweep_job.score, axes, store=store), rj.sweep(sweep_job.score, axes)
    assert sum(resumed.shares.values()) == 135 - saved
    assert resumed.errors == fresh.errors
    for name in fresh.values:
        assert_allclose(resumed.values[name], fresh.values[name], atol=1e-12)


@pytest.mark.parametrize("writes_left", [3, 60, 61, 62])
def test_a_full_disk_is_a_clear_error_and_leaves_the_store_readable(
    writes_left, tmp_path, monkeypatch
):
    real_open, budget = Path.open, iter(range(writes_left))

    def open_on_a_filling_disk(path, mode="r", *arguments, **options):
        file = real_open(path, mode, *arguments, **options)
        if "r" not in mode and next(budget, None) is None:
            with file:
                file.write(b"half a chu")
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_a_filling_disk)
        with pytest.raises(OSError, match=r"No space left.*run the sweep again"):
            rj.sweep(plane(), AXES, store=tmp_path / "store")

    expected = 2 * AXES["x"][:, None] + AXES["y"]
    if writes_left > 3:
        data = xarray.open_zarr(tmp_path / "store", chunks=None).load()
        assert 0 < data["finished"].sum() < expected.size
        assert_allclose(data["height"].values[data["finished"]], expected[data["finished"]])
    assert_allclose(rj.sweep(plane(), AXES, store=tmp_path / "store").values["height"], expected)


@pytest.fixture(scope="module")
def made_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("made") / "store"
    rj.sweep(plane(), AXES, store=path)
    return path


def edit_attributes(store, **changes):
    attributes = json.loads((store / ".zattrs").read_text())
    (store / ".zattrs").write_text(json.dumps(attributes | changes))
    zarr.consolidate_metadata(store, zarr_format=2)


@pytest.mark.core
@pytest.mark.parametrize(
    ("function", "axes", "attributes", "message"),
    [
        (plane(), AXES | {"x": AXES["x"] + 1e-12}, {}, "other axes"),
        (plane(), AXES | {"y": np.arange(32)}, {}, "other axes"),
        (plane(), dict(reversed(AXES.items())), {}, "other axes"),
        (lambda x, y: x, AXES, {}, "another function"),
        (plane(slope=2.0000001), AXES, {}, "another function"),
        (plane(table=np.where(TABLE == 2500, 0, TABLE)), AXES, {}, "another function"),
        (plane(slope=3.0), AXES, {"jax_version": "0.1"}, "another function"),
        (plane(), AXES, {"rydjax_format": 2}, "needs a newer rydjax"),
    ],
)
def test_another_sweeps_store_is_refused_and_untouched(
    function, axes, attributes, message, made_store, tmp_path
):
    store = shutil.copytree(made_store, tmp_path / "store")
    edit_attributes(store, **attributes)
    before = contents(store)
    with pytest.raises(ValueError, match=message):
        rj.sweep(function, axes, store=store)
    assert contents(store) == before


@pytest.mark.core
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_arrays_captured_by_an_inner_compiled_function_count(convert, tmp_path):
    def weighted(weights):
        inner = jax.jit(lambda x: jax.lax.cond(x > 0, lambda: (x * weights).sum(), lambda: x))
        return rj.sweep(inner, {"x": [1.0, 2.0]}, store=tmp_path)

    weighted(convert(TABLE))
    assert not weighted(convert(TABLE)).shares
    with pytest.raises(ValueError, match="another function"):
        weighted(convert(TABLE + 1))


def test_importing_dynamiqs_between_two_runs_does_not_refuse_the_store(tmp_path):
    for precision, computed in [("default", 2), ("highest", 0)]:
        with jax.default_matmul_precision(precision):
            grid = rj.sweep(lambda x: x @ x, {"x": np.eye(2)}, store=tmp_path)
        assert sum(grid.shares.values()) == computed


def test_small_results_are_compared_on_their_own_scale_after_an_upgrade(tmp_path):
    rj.sweep(lambda x: 1e-9 * x, {"x": [1.0, 2.0]}, store=tmp_path)
    edit_attributes(tmp_path, jax_version="0.1")
    with pytest.raises(ValueError, match="another function"):
        rj.sweep(lambda x: 2e-9 * x, {"x": [1.0, 2.0]}, store=tmp_path)


def test_a_few_shots_that_fall_the_other_way_after_an_upgrade_do_not_refuse_the_store(tmp_path):
    def estimates(threshold):
        uniform = np.random.default_rng(0).random((300, 200))
        return lambda x: jnp.mean(uniform < threshold * x, axis=1)

    before = rj.sweep(estimates(0.5), {"x": [1.0]}, store=tmp_path).values
    edit_attributes(tmp_path, rydjax_version="0.2.0")
    assert abs(estimates(0.5001)(1.0) - before[0]).max() > 0.004
    assert_array_equal(rj.sweep(estimates(0.5001), {"x": [1.0]}, store=tmp_path).values, before)


def test_a_linked_folder_a_nan_on_an_axis_and_a_lost_file(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "scratch")
    axes = {"x": [1.0, np.nan, 3.0]}
    rj.sweep(lambda x: 2 * x, axes, store=tmp_path / "link")
    (tmp_path / "scratch/value/2").unlink()
    grid = rj.sweep(lambda x: 2 * x, axes, store=tmp_path / "link")
    assert_array_equal(grid.values, [2, np.nan, 6])
    assert (list(grid.errors), sum(grid.shares.values())) == ([(1,)], 1)


def test_other_keys_are_other_axes(tmp_path):
    def run(seed):
        keys = jax.random.split(jax.random.key(seed))
        return rj.sweep(lambda key: jax.random.normal(key), {"key": keys}, store=tmp_path)

    run(0)
    with pytest.raises(ValueError, match="other axes"):
        run(1)


@pytest.mark.parametrize("name", ["thesis.tex", "."])
def test_what_is_not_a_store_is_left_alone(name, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(ValueError, match="not a sweep store"):
        rj.sweep(plane(), AXES, store=tmp_path / name)
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"precious"}


@pytest.mark.core
def test_a_store_of_format_1_opens_and_resumes_under_other_versions(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "store_format_1.zip", tmp_path)
    edit_attributes(tmp_path, jax_version="0.1")
    axes = {
        "x": [1.0, 2.0, 3.0],
        "shape": ["sin", "cos"],
        "key": jax.random.split(jax.random.key(0)),
    }
    grid = rj.sweep(
        lambda x, shape, key: {"y": getattr(jnp, shape)(x)}, axes, static="shape", store=tmp_path
    )
    assert sum(grid.shares.values()) == 4
    assert_allclose(grid.values["y"][..., 1], np.c_[np.sin(axes["x"]), np.cos(axes["x"])])
