"""What is timed, and beside what."""

# ruff: noqa: E501  (the tables have a row per line)

from collections.abc import Callable
from typing import Any, NamedTuple

import analyses
import numpy as np
import ours
import peers
from analyses import Task
from jobs import Job

TOLERANCES = [3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8, 1e-9]


class Peer(NamedTuple):
    name: str
    build: Callable
    ladders: tuple = ((None,),)
    """For each method, its settings from the loosest to the tightest."""
    per_core: bool = False
    """It uses one core, so a row with many samples or steps runs a copy on each."""


class Row(NamedTuple):
    name: str
    job: Any
    peers: tuple
    reference: tuple | None = (peers.qutip, ("vern9", True, 1e-10))
    build: Callable = ours.rydjax
    modes: tuple = ("eager", "jit")
    tuned_on: str | None = None
    """A smaller row whose peer and setting are kept, where every try would take a minute."""
    counts: Callable | None = None
    """Gives the work that sets the hardware's floor."""


def ladders(*methods, tolerances=TOLERANCES):
    return tuple(tuple((*method, tolerance) for tolerance in tolerances) for method in methods)


_QUTIP_METHODS = [("vern7", True), ("tsit5", True), ("vern9", True), ("adams", True)]
QUTIP = Peer("QuTiP", peers.qutip, ladders(*_QUTIP_METHODS, ("vern7", False)), per_core=True)
DYNAMIQS = Peer("dynamiqs", peers.dynamiqs, ladders(("Tsit5",), ("Dopri8",)))
EMU_SV = Peer("emu-sv", peers.emu_sv, ladders((5,), (10,)))
MCSOLVE = QUTIP._replace(ladders=ladders(*_QUTIP_METHODS, tolerances=[1e-5]))
SCIPY = Peer("SciPy", peers.scipy, ladders(("DOP853",), ("RK45",)), per_core=True)
BOTH, TIGHT_GRADIENT = (QUTIP, DYNAMIQS), (peers.dynamiqs, ("Dopri8", 1e-9))

PAPER_JUMP, DECAY = np.array([[0.08, 0.025], [0, 0]]), np.array([[0.0, 1], [0, 0]])
GENERAL = (np.array([[0.3j, 1], [0.2, -0.4]]), 0.05), (np.array([[0, 0.5], [0.7j, 1]]), 0.03)
RAMP = (0, 1, 9, 10), (0, 1, 1, 0), (3, 3, -2, -2)


def lattice(atoms, spacing=1.0):
    """The first paper's triangular lattice and disorder, continued to any size."""
    sites = [(x - y % 2 / 2, y * 3**0.5 / 2) for y in range(9) for x in range(3 + y % 2)]
    return spacing * np.array(sites[:atoms]) + np.random.default_rng(0).normal(0, 0.04, (atoms, 2))


def chain(atoms, spacing=1.0):
    return spacing * np.arange(atoms)[:, None] * [1, 0]


def uniform(samples, width, scale=0.1):
    return np.random.default_rng(1).uniform(-scale, scale, (samples, width))


def closed(atoms, **changes):
    return Job(lattice(atoms))._replace(**changes)


def paper(atoms, rate=0.95, **changes):
    return closed(atoms, jumps=((PAPER_JUMP, rate),))._replace(**changes)


def single(atoms, samples, **changes):
    return paper(atoms, call="single_step", inputs=uniform(samples, atoms))._replace(**changes)


def multi(atoms, steps, **changes):
    return paper(atoms, call="multi_step", inputs=uniform(steps, 1))._replace(**changes)


def santa_fe(windows):
    """QuEra's tutorial reservoir, with inputs of the range that its series has."""
    positions, times = chain(10, 10 / (2 * np.pi * 862690) ** (1 / 6)), tuple(np.arange(1, 9) / 2)
    inputs = 1.4 - 6 * np.random.default_rng(1).beta(1.2, 4, (windows, 10))
    return Job(positions, "single_step", 2 * np.pi, 0.0, times=times, inputs=inputs)


def trajectories(atoms, count, rate):
    return closed(atoms, jumps=((DECAY, rate),), trajectories=count, weight=1)


def density_reference(job, setting):
    """What trajectories average to."""
    exact = job._replace(trajectories=0)
    return lambda: np.ravel(peers.qutip(exact, setting)())[1::2]


def analysis(name, task, build, peer, reference=None, **changes):
    return Row(name, task, (peer,), reference and (reference, None), build)._replace(**changes)


def numpy(build, per_core=False):
    return Peer("NumPy", build, per_core=per_core)


def from_cold(name, job, build, setting, *others):
    rivals = [Peer(tool, analyses.from_cold, ((arguments,),)) for tool, *arguments in others]
    return Row(name, job, rivals, None, analyses.from_cold, ((build, setting),))


EAGER, FLOOR = {"modes": ("eager",)}, {"counts": ours.stage_counts}
EXACT, AVERAGE = analyses.exact_values, (density_reference, ("vern9", True, 1e-8))
DIAGNOSTIC = analyses.diagnostic, numpy(analyses.numpy_diagnostic), analyses.numpy_diagnostic

# fmt: off
ROWS = [
    Row("single_step, 3 atoms", single(3, 4096), BOTH),
    Row("single_step, 5 atoms", single(5, 2048), BOTH),
    Row("single_step, 7 atoms", single(7, 256), BOTH, **FLOOR),
    Row("single_step, 9 atoms", single(9, 48), BOTH, tuned_on="single_step, 7 atoms", **FLOOR),
    Row("single_step, 10 atoms", single(10, 64), BOTH, tuned_on="single_step, 7 atoms", **FLOOR),
    Row("single_step, 7 atoms, GlobalDetuning", single(7, 32, encoding="pulse", inputs=uniform(32, 6, 1)), BOTH),
    Row("single_step, 9 closed atoms, Spacing", closed(9, positions=chain(9), call="single_step", encoding="spacing", inputs=uniform(1024, 8, 0.5)), BOTH),
    Row("single_step, 10 closed atoms, 8 probes", santa_fe(1024), BOTH),
    Row("single_step, 11 classical spins", closed(11, call="classical", inputs=uniform(1024, 11, 1)), (SCIPY,), (peers.scipy, ("DOP853", 1e-11))),
    Row("multi_step, 3 atoms", multi(3, 2000), BOTH),
    Row("multi_step, 5 atoms", multi(5, 500), BOTH),
    Row("multi_step, 7 atoms", multi(7, 100), BOTH, **FLOOR),
    Row("multi_step, 10 atoms", multi(10, 32), BOTH, tuned_on="single_step, 7 atoms", **FLOOR),
    Row("evolve, 3 atoms", paper(3), BOTH),
    Row("evolve, 7 atoms", paper(7), BOTH),
    Row("evolve, 7 atoms, spacing 0.7", paper(7, positions=lattice(7, 0.7)), BOTH),
    Row("evolve, 7 atoms, detuning -9", paper(7, detuning=-9.0), BOTH),
    Row("evolve, 7 atoms, rate 100", paper(7, 100), BOTH),
    Row("evolve, 7 atoms, two complex jumps", paper(7, jumps=GENERAL), BOTH),
    Row("evolve, 7 atoms, ramps", paper(7, ramp=RAMP), BOTH),
    Row("evolve, 7 atoms, 200 times", paper(7, times=tuple(np.arange(1, 201) / 20)), BOTH),
    Row("evolve, ket of 5", closed(5), BOTH),
    Row("evolve, ket of 13", closed(13), BOTH),
    Row("evolve, ket of 17", closed(17, weight=1), (QUTIP, EMU_SV)),
    Row("evolve, ket of 9, ramps", closed(9, ramp=RAMP), BOTH),
    Row("evolve, ket of 15, ramps", closed(15, ramp=RAMP, weight=1), BOTH),
    Row("trajectories, 7 atoms, rate 0.02", trajectories(7, 1024, 0.02), (MCSOLVE,), AVERAGE),
    Row("trajectories, 7 atoms, rate 1", trajectories(7, 256, 1.0), (MCSOLVE,), AVERAGE),
    Row("trajectories, 13 atoms, rate 0.1", trajectories(13, 32, 0.1), (MCSOLVE,), None),
    Row("gradient of evolve, 3 atoms", paper(3, call="gradient"), (DYNAMIQS,), TIGHT_GRADIENT),
    Row("gradient of evolve, 7 atoms", paper(7, call="gradient"), (DYNAMIQS,), TIGHT_GRADIENT),
    Row("gradient of evolve, 10 atoms", paper(10, call="gradient"), (), None),
    Row("gradient of single_step, 5 atoms", single(5, 16, call="gradient"), (DYNAMIQS,), TIGHT_GRADIENT),
    Row("sweep, 5 atoms", paper(5, call="sweep", inputs=uniform(1000, 1, 2)), BOTH, **EAGER),
    Row("sweep with a store, 5 atoms", paper(5, call="stored sweep", inputs=uniform(1000, 1, 2)), BOTH, tuned_on="sweep, 5 atoms", **EAGER),
    Row("ReservoirTransformer, 7 closed atoms", closed(7, call="transformer", times=(2, 4, 6), inputs=uniform(4096, 7, 1)), BOTH, **EAGER),
    Row("convergence, 7 atoms", multi(7, 50, call="convergence"), (QUTIP,)),
    Row("forecast, 5 atoms", single(5, 200, call="forecast"), (Peer("a loop of single_step", analyses.forecast, (("loop",),)),), (analyses.forecast, "loop"), analyses.forecast),
    analysis("expect, 9 atoms, exact", Task(9), analyses.expect, Peer("QuTiP", analyses.qutip_expect), EXACT),
    analysis("expect, ket of 11, 1e5 Z shots", Task(11, 10**5, "Z"), analyses.expect, numpy(analyses.numpy_shots), EXACT),
    analysis("expect, ket of 9, 1e4 random shots", Task(9, 10**4, "random"), analyses.expect, Peer("PennyLane", analyses.pennylane), EXACT),
    analysis("expect, 10 atoms, 2e5 derandomized shots", Task(10, 200_000, "derandomized"), analyses.expect, numpy(analyses.numpy_shadow), EXACT),
    analysis("ipc, 200 features, 1000 steps", Task(200, 1000, precision="single"), analyses.capacity, numpy(analyses.numpy_capacity), counts=analyses.capacity_counts),
    analysis("fit_ridge, 5000 × 300", Task(300, 5000), analyses.ridge, Peer("scikit-learn", analyses.sklearn_ridge)),
    analysis("level_spacing_ratio, 11 atoms", closed(11, call="levels"), *DIAGNOSTIC),
    analysis("otoc, 9 atoms, 21 times", closed(9, call="otoc", times=tuple(np.geomspace(1, 100, 21))), *DIAGNOSTIC),
    analysis("tomography, OTOC and Holevo, 7 qubits", Task(7, 21, units=8), analyses.scrambling, numpy(analyses.numpy_scrambling, per_core=True), analyses.numpy_scrambling, **EAGER),
    from_cold("import", Task(0), analyses.imported, "rydjax", ("QuTiP", analyses.imported, "qutip"), ("dynamiqs", analyses.imported, "dynamiqs")),
    from_cold("import and first evolve, 7 atoms", paper(7), ours.rydjax, "eager", ("QuTiP", peers.qutip, ("tsit5", True, 1e-5)), ("dynamiqs", peers.dynamiqs, ("Tsit5", 3e-6))),
]

GPU_ROWS = [
    Row("single_step, 7 atoms", single(7, 4096, peer_entries=2**23), (DYNAMIQS,), **EAGER),
    *(Row(name, job._replace(peer_entries=2**23), (DYNAMIQS,), (peers.dynamiqs, ("Dopri8", 1e-9)), tuned_on="single_step, 7 atoms", **EAGER, **FLOOR) for name, job in [
        ("single_step, 10 atoms", single(10, 256)),
        ("single_step, 10 atoms, single precision", single(10, 256, precision="single")),
        ("multi_step, 10 atoms", multi(10, 200)),
    ]),
    *(Row(name, job, (), None, build, **EAGER) for name, job, build in [
        ("evolve, 12 atoms", paper(12), ours.rydjax),
        ("gradient of evolve, 10 atoms", paper(10, call="gradient"), ours.rydjax),
        ("expect, 10 atoms, 2e5 derandomized shots", Task(10, 200_000, "derandomized"), analyses.expect),
        ("level_spacing_ratio, 10 atoms", closed(10, call="levels"), analyses.diagnostic),
        ("evolve, ket of 26", closed(26, weight=1), ours.rydjax),
        ("evolve, 14 atoms", paper(14), ours.rydjax),
    ]),
]

# Each is run at its size, and at ten times that.
SCALING = {
    "single_step, 7 atoms: samples": (ours.rydjax, lambda n: single(7, 100 * n)),
    "multi_step, 7 atoms: steps": (ours.rydjax, lambda n: multi(7, 50 * n)),
    "gradient of single_step, 5 atoms: samples": (ours.rydjax, lambda n: single(5, 128 * n, call="gradient")),
    "trajectories, 11 atoms: count": (ours.rydjax, lambda n: trajectories(11, 64 * n, 0.02)),
    "random shadow, 9 atoms: shots": (analyses.expect, lambda n: Task(9, 10**6 * n, "random")),
}
# fmt: on
