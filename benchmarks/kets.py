"""Time closed arrays beside QuTiP, dynamiqs and emu-sv.

There are two workloads: the features of QuEra's Santa Fe reservoir (10 atoms, 8 probes, 2000
windows), and ⟨Zᵢ⟩ after one evolution of a large array at the first paper's parameters. Each tool
runs in its own process. QuTiP, which uses one core, is credited with perfect scaling to all. A peer
gets its fastest setting whose error is within 1e-5, found on the smaller size; the reference is
QuTiP at 1e-10, or for the largest size emu-sv, whose interpreter can be given to `--emu-sv`.
"""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import time
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Job(NamedTuple):
    positions: np.ndarray
    rabi: float
    detunings: np.ndarray
    """A row per sample. C₆ is 1."""
    times: np.ndarray
    weight: int
    """Of the Z strings."""


def santa_fe():
    import rydjax as rj

    detunings = -6 * (np.asarray(rj.windows(rj.tasks.santa_fe()[:2009], 10))[9:] - 0.23470616448)
    spacing = 10 / (2 * np.pi * 862690) ** (1 / 6)
    return Job(
        np.asarray(rj.lattices.chain(10, spacing)), 2 * np.pi, detunings, np.arange(1, 9) / 2, 2
    )


def large(atoms):
    sites = [(x % 4 + x // 4 % 2 / 2, x // 4 * 3**0.5 / 2) for x in range(atoms)]
    positions = sites + np.random.default_rng(0).normal(0, 0.04, (atoms, 2))
    return Job(positions, 1.0, np.full((1, atoms), -0.5), np.array([10.0]), 1)


def operators(job):
    """Each atom's occupation, the interaction energies, the drive, and the signs of the strings."""
    atoms = len(job.positions)
    basis = np.arange(2**atoms)
    n = np.array([basis >> (atoms - 1 - i) & 1 for i in range(atoms)], float)
    pairs = list(combinations(range(atoms), 2))
    energies = sum(
        n[i] * n[j] / np.linalg.norm(job.positions[i] - job.positions[j]) ** 6 for i, j in pairs
    )
    drive = {}
    for i in range(atoms):
        offset = 2 ** (atoms - 1 - i)
        drive[offset] = drive[-offset] = job.rabi / 2 * (1 - n[i, :-offset])
    z = 1 - 2 * n
    return n, energies, drive, np.array([*z, *(z[i] * z[j] for i, j in pairs if job.weight == 2)])


def rydjax(job):
    import rydjax as rj

    system = rj.RydbergArray(job.positions, job.rabi)
    strings = rj.paulis(system.n_atoms, "Z", job.weight)
    if len(job.detunings) == 1:
        system = system.replace(detuning=job.detunings[0])
        return lambda _: rj.evolve(system, job.times, observables=strings)
    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(1), job.times, strings)
    return lambda _: rj.single_step(reservoir, job.detunings)


def qutip(job):
    import qutip

    n, energies, drive, signs = operators(job)
    drive = qutip.Qobj(sp.csr_matrix(sp.diags(list(drive.values()), list(drive))))

    def one(detuning, method, tolerance):
        hamiltonian = drive + qutip.qdiags(energies + detuning @ n, 0, dtype="csr")
        options = {"method": method, "rtol": tolerance, "atol": tolerance / 100, "nsteps": 10**6}
        states = qutip.sesolve(
            hamiltonian, qutip.basis(len(energies)), [0, *job.times], options=options
        )
        return [signs @ abs(state.full().ravel()) ** 2 for state in states.states[1:]]

    return lambda setting: [one(detuning, *setting) for detuning in job.detunings]


def dynamiqs(job):
    import dynamiqs as dq
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    dq.set_precision("double")
    n, energies, drive, signs = operators(job)
    arrays = jax.tree.map(jnp.asarray, (n, energies, dq.sparsedia_from_dict(drive), signs))

    @eqx.filter_jit
    def run(method, tolerance, n, energies, drive, signs):
        def one(detuning):
            result = dq.sesolve(
                drive + dq.sparsedia_from_dict({0: energies + detuning @ n}),
                jnp.zeros((len(energies), 1), complex).at[0].set(1),
                job.times,
                method=getattr(dq.method, method)(tolerance, tolerance / 100),
                t0=0.0,
                progress_meter=False,
            )
            return abs(result.states.to_jax()[..., 0]) ** 2 @ signs.T

        return jax.vmap(one)(job.detunings)

    return lambda setting: run(setting[0], jnp.array(setting[1]), *arrays)


def emu_sv(job):
    import emu_sv
    import pulser

    device = pulser.MockDevice
    radius = device.interaction_coeff ** (1 / 6)
    sequence = pulser.Sequence(
        pulser.Register.from_coordinates(job.positions * radius, prefix="q"), device
    )
    sequence.declare_channel("drive", "rydberg_global")
    nanoseconds = round(1000 * job.times[-1])
    sequence.add(
        pulser.Pulse.ConstantPulse(nanoseconds, job.rabi, -job.detunings[0, 0], 0), "drive"
    )

    def run(setting):
        config = emu_sv.SVConfig(
            dt=nanoseconds / setting[0],
            krylov_tolerance=setting[1],
            gpu=False,
            observables=[emu_sv.Occupation(evaluation_times=[1.0])],
            log_level=50,
        )
        return 1 - 2 * np.asarray(emu_sv.SVBackend(sequence, config=config).run().occupation[-1])

    return run


TOLERANCES = [1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8]
METHODS = {"qutip": ["vern7", "vern9"], "dynamiqs": ["Tsit5", "Dopri8"], "emu_sv": [5, 10]}


def serve():
    """In a tool's own process: time each method at the loosest tolerance that is accurate."""
    tool, job, methods, tolerances, exact, rounds = pickle.load(sys.stdin.buffer)
    run, found = globals()[tool](Job(*job)), []
    for method, tolerance in product(methods, tolerances):
        if any(setting[0] == method for _, setting, *_ in found):
            continue
        seconds = []
        for _ in range(rounds):
            start = time.perf_counter()
            values = np.ravel(run((method, tolerance)))
            seconds.append(time.perf_counter() - start)
            error = 0 if exact is None else abs(values[: len(exact)] - exact[: len(values)]).max()
            if error > 1e-5 and tolerance != tolerances[-1]:
                break
        else:
            found.append((min(seconds), (method, tolerance), error, values.tolist()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9
    pickle.dump((*min(found), peak), sys.stdout.buffer)


def measure(tool, job, exact, setting=None, rounds=3):
    """Seconds per sample, the setting, and the values."""
    methods, tolerances = ([x] for x in setting) if setting else (METHODS[tool], TOLERANCES)
    request = pickle.dumps((tool, tuple(job), methods, tolerances, exact, rounds))
    python = options.emu_sv if tool == "emu_sv" else sys.executable
    reply = subprocess.check_output([python, __file__, "--serve"], input=request)
    seconds, setting, error, values, peak = pickle.loads(reply)
    seconds /= len(job.detunings) * (os.cpu_count() if tool == "qutip" else 1)
    print(
        f"  {tool:9}{1e3 * seconds:10.3f} ms  error {error:.0e}  {peak:.2f} GB  {setting}",
        flush=True,
    )
    return seconds, setting, np.array(values)


def compare(name, job, peers, reference, settings=None):
    print(f"{name}; the first row is the reference")
    few = job._replace(detunings=job.detunings[:: max(len(job.detunings) // 32, 1)])
    job = job._replace(
        detunings=np.concatenate([few.detunings, job.detunings])[: len(job.detunings)]
    )
    exact = measure(reference[0], few, None, reference[1:], rounds=1)[2]
    ours = measure("rydjax", job, exact, ("default", None))[0]
    found = {
        peer: measure(peer, few, exact, *((settings[peer], 1) if settings else (None, 2)))
        for peer in peers
    }
    print(f"  {min(x[0] for x in found.values()) / ours:.1f}× the fastest peer")
    return {peer: x[1] for peer, x in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emu-sv", default=sys.executable)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
    else:
        tight = "qutip", "vern9", 1e-10
        compare("Santa Fe", santa_fe(), ["qutip", "dynamiqs"], tight)
        tuned = compare("16 atoms", large(16), list(METHODS), tight)
        compare("20 atoms", large(20), list(METHODS), ("emu_sv", 10, 1e-10), tuned)
