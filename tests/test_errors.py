"""Bad input and impossible requests get an error that says what is wrong."""

import jax
import numpy as np
import pytest
from reference import paper_array
from rydjax.encodings import LocalDetuning

import rydjax as rj
from rydjax.measurement import DerandomizedShadow, FixedBases, Gaussian, RandomShadow, Record
from rydjax.solvers import SplitStep

pytestmark = pytest.mark.core

PAIR = paper_array(2)
RESERVOIR = rj.Reservoir(PAIR, LocalDetuning(0.1), 1.0)
THIRTY = rj.RydbergArray(rj.lattices.chain(30), jumps=rj.noise.decay(0.1))
NAN = float("nan")
KEY = jax.random.key(0)


def measure(measurement, observables="Z0", key=KEY):
    return rj.expect(observables, [1, 0, 0, 0], measurement=measurement, key=key)


BAD_CALLS = {
    r"`positions` must have shape .* got shape \(2, 4\)": lambda: rj.RydbergArray(np.eye(2, 4)),
    "`positions` must be finite, got nan at index 1, 0": lambda: rj.RydbergArray([0, NAN]),
    "`positions` must be an array of real numbers": lambda: rj.RydbergArray([[0, 1], [2]]),
    "atoms 0 and 2 do": lambda: rj.RydbergArray([1, 2, 1]),
    r"`detuning` .* 2 atoms, got shape \(3,\)": lambda: PAIR.replace(detuning=[1, 2, 3]),
    "`rabi` must be an array of real numbers": lambda: PAIR.replace(rabi=1j),
    "`rabi` must be finite": lambda: PAIR.replace(rabi=None),
    "`phase` must be an array of real numbers": lambda: PAIR.replace(phase=KEY),
    "`c6` must be finite, got inf": lambda: PAIR.replace(c6=np.inf),
    r"got \['omega'\]": lambda: PAIR.replace(omega=1),
    "must be a Jump": lambda: PAIR.replace(jumps=[np.eye(2)]),
    "`rate` must be one number or one for each": lambda: PAIR.replace(
        jumps=rj.noise.decay([1] * 3)
    ),
    "`rate` must be finite and not negative, got -1": lambda: rj.noise.decay(-1),
    "`operator` must be a 2×2 matrix": lambda: rj.Jump(np.eye(3)),
    "`spacing` must be finite and positive": lambda: rj.lattices.chain(3, 0),
    "`atoms` must be an integer": lambda: rj.lattices.ring(2.5),
    "`rows` must list": lambda: rj.lattices.triangular(3),
    "`key` must be a JAX random key": lambda: rj.lattices.disorder(0, [0, 1], 0.1),
    "`times` must be finite and not negative": lambda: rj.evolve(PAIR, -1),
    "`times` must be in increasing order": lambda: rj.evolve(PAIR, [1, 3, 2]),
    "`times` must be a non-empty vector": lambda: rj.evolve(PAIR, []),
    r"`state` must have shape \(4,\) or \(4, 4\)": lambda: rj.evolve(PAIR, 1, [1, 0]),
    "`state` must be finite and normalised": lambda: rj.evolve(PAIR, 1, [1, 1, 0, 0]),
    "normalised .* got one off by nan": lambda: rj.expect("Z0", [NAN, 0]),
    "`state` must be Hermitian": lambda: rj.expect("Z0", [[0.5, 0.5], [0, 0.5]]),
    "positive semi-definite": lambda: rj.evolve(PAIR, 1, np.eye(4) / 4 + np.eye(4)[::-1]),
    r"`state` must have shape \(2\^N,\)": lambda: rj.expect("Z0", [1, 0, 0]),
    "from 0 to 1, got 2": lambda: rj.evolve(PAIR, 1, observables="Z2"),
    "each once": lambda: rj.evolve(PAIR, 1, observables="Z0 X0"),
    "one letter for each of the 2 atoms": lambda: rj.evolve(PAIR, 1, observables=["ZZZ"]),
    "spelt like": lambda: rj.evolve(PAIR, 1, observables=["N0"]),
    "must be Pauli strings": lambda: rj.evolve(PAIR, 1, observables=[np.eye(4)]),
    "`axes` must be distinct letters": lambda: rj.paulis(3, "XW"),
    "`solver` must be a Solver": lambda: rj.evolve(PAIR, 1, solver=SplitStep),
    "`tolerance` must be finite and positive": lambda: SplitStep(0),
    "`precision` must be": lambda: SplitStep(precision="half"),
    "`encoding` must be a callable": lambda: rj.Reservoir(PAIR, 0.1, 1),
    "must be a RydbergArray": lambda: rj.single_step(
        RESERVOIR.replace(encoding=lambda s, x: x), [1]
    ),
    "atoms 0 and 1 do": lambda: rj.single_step(
        RESERVOIR.replace(encoding=lambda s, x: s.replace(positions=x * s.positions)), [1, 0]
    ),
    "2 encoding sites, got 3 values": lambda: rj.single_step(RESERVOIR, np.ones((5, 3))),
    "`inputs` must be finite, got nan at index 1": lambda: rj.multi_step(RESERVOIR, [0, NAN]),
    "`inputs` must have shape": lambda: rj.single_step(RESERVOIR, []),
    r"\(realisations, 2, 1 to 3\)": lambda: rj.single_step(RESERVOIR, [0], positions=np.eye(2)),
    "one row for each of the 3 samples": lambda: rj.fit_ridge(np.eye(3), [1, 2]),
    "`targets` must be finite": lambda: rj.fit_ridge(np.eye(2), [1, NAN]),
    "`penalty` must be finite and not negative": lambda: rj.fit_ridge(np.eye(2), [1, 2], -1),
    "the 2 columns": lambda: rj.fit_ridge(np.eye(2), [1, 2], 1).predict(np.eye(3)),
    "`labels` must be among": lambda: rj.fit_classifier(np.eye(2), [0, 5], classes=[0, 1]),
    "the targets' shape": lambda: rj.metrics.nrmse([1, 2], [1, 2, 3]),
    "divided by their spread": lambda: rj.metrics.nmse([1, 1], [1, 2]),
    "between -1 and 1": lambda: rj.tasks.narma([0, 2]),
    "diverge": lambda: rj.tasks.narma(np.ones(300), 10),
    "30 atoms as a density matrix needs about .*B.* Try fewer atoms": lambda: rj.evolve(THIRTY, 1),
    "30 atoms as a density": lambda: rj.single_step(rj.Reservoir(THIRTY, LocalDetuning(1), 1), [0]),
    "45 atoms as a ket": lambda: rj.evolve(rj.RydbergArray(np.arange(45)), 1),
    "atoms 1 and 2 are so close": lambda: rj.evolve(rj.RydbergArray([0, 1, 1.01]), 10),
    "atoms 0 and 1 are so close": lambda: rj.evolve(PAIR.replace(positions=[0, 1e-60]), 10),
    "atoms 0 and 1 are so": lambda: rj.multi_step(
        RESERVOIR, [0], positions=[[[0], [1]], [[0], [0.01]]]
    ),
    "the detuning is fast": lambda: rj.single_step(RESERVOIR, [0, 1e12]),
    "the noise is fast": lambda: rj.evolve(PAIR.replace(jumps=rj.noise.paper(1e12)), 10),
    "`shots` must be a positive whole number.* got 0": lambda: RandomShadow(0),
    r"`shots` must be .* got \(10, -5\)": lambda: DerandomizedShadow((10, -5)),
    "`shots` must be .* got 2.5": lambda: FixedBases(2.5),
    "at most 2\\^32": lambda: measure(FixedBases(10**12)),
    "`key` is needed, since RandomShadow": lambda: measure(RandomShadow(1), key=None),
    "`key` is needed, since Gaussian": lambda: rj.multi_step(
        RESERVOIR, [0], measurement=Gaussian(RandomShadow(1))
    ),
    r"one key or have shape \(2,\)": lambda: rj.single_step(
        RESERVOIR, [0, 1], measurement=RandomShadow(1), key=jax.random.split(KEY, 3)
    ),
    "never uses the bases that 'YI' needs": lambda: measure(RandomShadow(1, "XZ"), "Y0"),
    "never uses the bases that 'XZ' needs": lambda: measure(FixedBases(9, ["X", "Z"]), "XZ"),
    "never uses the bases that 'XI' needs": lambda: rj.single_step(
        RESERVOIR, [0], measurement=Gaussian(FixedBases(9)), key=KEY
    ),
    "`bases` must have one letter": lambda: measure(FixedBases(9, "XYZ")),
    "`weights` must have one value for each": lambda: measure(DerandomizedShadow(9, [1, 2])),
    "`weights` must be finite and positive": lambda: DerandomizedShadow(9, [1, 0]),
    "`groups` must be at most": lambda: RandomShadow(3, groups=4),
    "A median has no exact covariance": lambda: measure(Gaussian(RandomShadow(9, groups=3))),
    "add up to less than 1": lambda: FixedBases(9, readout_error=(0.5, 0.5)),
    r"\(2,\) or \(2, 2\)": lambda: measure(FixedBases(9, readout_error=np.zeros((2, 3)))),
    "needs the `readout_error`": lambda: FixedBases(9, correct_readout=True),
    "`measurement` must be a Measurement": lambda: measure(1000),
    "`bits` must be 0 or 1, got -1": lambda: FixedBases(1).estimate("Z0", Record("Z", [[1, -1]])),
    "`bases` must be X, Y, Z": lambda: FixedBases(1).estimate("Z0", Record("ZQ", [[1, 0]])),
    "bases that 'XI' needs. Drop": lambda: FixedBases(1).estimate("X0", Record("Z", ["00"])),
    "drawn evenly from XYZ": lambda: RandomShadow(1).estimate("Z0", Record("Z", ["00"] * 100)),
    "default kind": lambda: measure(RandomShadow(1), key=jax.random.key(0, impl="rbg")),
    "among the axes XZ": lambda: RandomShadow(1, "XZ").estimate("Z0", Record("ZY", [[1, 0]])),
    "recorded shots": lambda: rj.single_step(
        RESERVOIR, np.zeros(10**4), measurement=RandomShadow(10**9, record=True), key=KEY
    ),
    "2 or more repetitions": lambda: rj.denoising.fit_eigentasks(np.eye(3), 10),
    "`rank` must be at most 3": lambda: rj.denoising.fit_truncation(np.eye(3), 4),
    "Use precision='double'": lambda: rj.evolve(
        PAIR, 10, solver=SplitStep(1e-8, precision="single")
    ),
    "Rounding in float64": lambda: rj.evolve(PAIR, 10, solver=SplitStep(1e-15)),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls_raise_a_value_error(message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message]()


def test_traced_values_are_checked_when_the_program_runs():
    @jax.jit
    def run(distance, rate, time):
        return rj.evolve(rj.RydbergArray([0, distance], jumps=rj.noise.decay(rate)), time)

    for arguments, message in [
        ((0.0, 0.1, 1.0), "must not coincide"),
        ((NAN, 0.1, 1.0), "`positions` must be finite"),
        ((1.0, -0.1, 1.0), "`rate` must be finite and not negative"),
        ((1.0, 0.1, -1.0), "`times` must be finite and not negative"),
        ((0.01, 0.1, 1.0), "atoms 0 and 1 are so close"),
    ]:
        with pytest.raises(Exception, match=message):
            jax.block_until_ready(run(*arguments))


def test_leaving_64_bit_mode_is_an_error_not_a_loss_of_accuracy():
    jax.config.update("jax_enable_x64", False)
    try:
        with pytest.raises(ValueError, match="64-bit mode"):
            rj.evolve(PAIR, 1)
    finally:
        jax.config.update("jax_enable_x64", True)
