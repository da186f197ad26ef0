"""Saved reservoirs."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import paper_array
from rydjax.encodings import GlobalDetuning, LocalDetuning, Spacing
from rydjax.waveforms import Function, PiecewiseConstant, PiecewiseLinear

import rydjax as rj

X = np.linspace(-1, 1, 8)
RESERVOIR = rj.Reservoir(paper_array(2), LocalDetuning(0.5), 2.0)


def wave(time, height):
    return height * jnp.cos(time)


class Drive(eqx.Module):
    gain: jax.Array

    def __call__(self, system, x):
        return system.replace(rabi=self.gain * x)


def models():
    """Between them, every class that a file can hold."""
    ramp, steps = PiecewiseLinear([0, 3], [[0, 1], [2, 3]]), PiecewiseConstant([0, 1, 3], [1, 2])
    system = paper_array(2).replace(rabi=ramp * steps + 1, phase=Function(wave, 0.3, knots=[1]))
    values = jnp.arange(6.0).reshape(3, 2)
    readout = rj.Readout(values, values[0], values[1, 0])
    projections = [
        rj.denoising.Projection(values[:, 0], values),
        rj.denoising.Eigentasks(values[:, 0], values, values[:, 1]),
    ]
    return [
        (rj.Reservoir(system, encoding, [1, 2], ["X0", "ZZ"], solver=solver), fitted)
        for encoding, solver, fitted in [
            (LocalDetuning([0.5], [1]), rj.solvers.SplitStep(precision="single"), readout),
            (GlobalDetuning(2, 3, "constant"), rj.solvers.Trajectories(9), (*projections, readout)),
            (Spacing(0.1), rj.solvers.ClassicalSpins(1e-4), rj.Classifier(readout, ("a", "b"))),
            (Drive(jnp.array(0.7)), rj.solvers.Dynamiqs(1e-6), None),
            (LocalDetuning(1), rj.solvers.Diagonalisation(), None),
        ]
    ]


@pytest.mark.core
@pytest.mark.parametrize("index", range(5))
def test_everything_comes_back_from_new_files_and_from_format_1(index, tmp_path):
    model = models()[index]
    rj.save(tmp_path / "new.npz", *model)
    for path in (tmp_path / "new.npz", Path(__file__).parent / f"model_format_1/{index}.npz"):
        loaded = rj.load(path, custom=[wave, Drive(jnp.zeros(()))])
        assert jax.tree.structure(loaded) == jax.tree.structure(model)
        jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-14), loaded, model)


@pytest.mark.slow
def test_a_new_process_predicts_the_same(tmp_path):
    # Both are new, since importing dynamiqs, as other tests do, changes JAX's settings.
    def predictions(setup):
        predict = f"print(readout.predict(rj.single_step(reservoir, {X.tolist()})).tolist())"
        program = f"import rydjax as rj\n{setup}\n{predict}"
        return json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))

    saving = f"""
atoms = rj.RydbergArray([0, 1.1], detuning=-0.5, jumps=[rj.noise.paper()])
reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(0.5), 2.0)
readout = rj.fit_ridge(rj.single_step(reservoir, {X.tolist()}), {(X**2).tolist()})
rj.save("model", reservoir, readout)"""
    assert predictions(saving) == predictions('reservoir, readout = rj.load("model")')


def test_own_code_must_be_given_again(tmp_path):
    rj.save(tmp_path / "model", RESERVOIR.replace(encoding=Drive(jnp.ones(2))))
    for custom in ([], [Drive(jnp.ones(3))]):
        with pytest.raises(ValueError, match="`custom` must hold the 'Drive'"):
            rj.load(tmp_path / "model", custom)
    system = paper_array(2).replace(rabi=lambda t: t)
    with pytest.raises(ValueError, match="two different functions"):
        rj.save(tmp_path / "model", rj.Reservoir(system, lambda s, x: s, 1))


def test_damage_is_reported_or_harmless(tmp_path):
    rj.save(path := tmp_path / "model", RESERVOIR)
    whole, refused = path.read_bytes(), 0
    flipped = (whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(0, len(whole), 61))
    for damaged in [b"", whole[:-30], *flipped]:
        path.write_bytes(damaged)
        try:
            assert eqx.tree_equal(rj.load(path)[0], RESERVOIR)
        except ValueError as error:
            refused += "is damaged" in str(error)
    assert refused > len(whole) / 61 / 2


def test_a_newer_format_is_refused(tmp_path):
    np.savez(tmp_path / "new.npz", model=json.dumps({"format": 2}))
    with pytest.raises(ValueError, match=r"has format 2.*Upgrade rydjax"):
        rj.load(tmp_path / "new.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    rj.save(path := tmp_path / "model", RESERVOIR)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        rj.save(path, RESERVOIR.replace(times=9))
    assert rj.load(path)[0].times == 2
    assert list(tmp_path.iterdir()) == [path]


def test_operators_labels_and_bound_arguments_survive(tmp_path):
    def drive(system, x, gain=1.0):
        return system.replace(rabi=gain * x)

    solver, bound = rj.solvers.Dynamiqs(hamiltonian=np.diag([0, 1, 2, 5])), partial(drive, gain=3.0)
    classifier = rj.Classifier(models()[0][1], (b"a", b"b"))
    rj.save(tmp_path / "model", RESERVOIR.replace(encoding=bound, solver=solver), classifier)
    reservoir, classifier = rj.load(tmp_path / "model", {partial(drive, gain=3.0)})
    assert_array_equal(reservoir.solver.hamiltonian.to_jax(), np.diag([0, 1, 2, 5]))
    assert classifier.classes == (b"a", b"b")
    with pytest.raises(ValueError, match="'gain': 3"):
        rj.load(tmp_path / "model", [drive])
