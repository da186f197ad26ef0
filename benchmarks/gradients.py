"""Time the gradient of the open evolution beside the evolution itself, and beside dynamiqs's.

The function is the sum of the squares of the paper's features. It is differentiated with respect to
the positions, the Rabi frequency, the detunings and the rate. Every row runs in a fresh process.
dynamiqs has the method and tolerance that reservoirs.py finds fastest at an error of 1e-5, and
enough checkpoints never to recompute a step.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from multiprocessing import get_context

import numpy as np
from tools import DETUNING, DURATION, JUMP, RATE, SCALE, Job, inputs_for, positions, sparse_model


def rydjax_loss(atoms, call, samples):
    import rydjax as rj

    def loss(sites, rabi, detuning, rate):
        system = rj.RydbergArray(sites, rabi, detuning, jumps=rj.Jump(JUMP, rate))
        if call == "evolve":
            return (rj.evolve(system, DURATION, observables=rj.paulis(atoms)) ** 2).sum()
        reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(SCALE), DURATION)
        inputs = inputs_for(Job(atoms, call == "multi_step"), samples)
        found = getattr(rj, call)(reservoir, inputs)
        return ((found[0] if call == "multi_step" else found) ** 2).sum()

    return loss


def dynamiqs_loss(atoms, call, samples):
    import dynamiqs as dq
    import jax.numpy as jnp

    dq.set_precision("double")
    hamiltonian, occupations, jumps, strings = sparse_model(atoms)
    drive = hamiltonian.toarray() - np.diag(hamiltonian.diagonal())
    drive, *jumps = (dq.asqarray(x, layout=dq.dia) for x in [drive, *(j.toarray() for j in jumps)])
    columns, signs = (x.reshape(strings.shape[0], -1) for x in (strings.indices, strings.data))
    first, second = np.array(list(combinations(range(atoms), 2))).T

    def loss(sites, rabi, detuning, rate):
        couplings = jnp.sum((sites[first] - sites[second]) ** 2, axis=1) ** -3
        energies = detuning @ occupations + couplings @ (occupations[first] * occupations[second])
        result = dq.mesolve(
            rabi * drive + dq.sparsedia_from_dict({0: energies}),
            [jnp.sqrt(rate / RATE) * jump for jump in jumps],
            jnp.zeros(drive.shape, complex).at[0, 0].set(1),
            jnp.array([0, DURATION]),
            method=getattr(dq.method, METHOD)(TOLERANCE, TOLERANCE / 100, max_steps=1000),
            gradient=dq.gradient.BackwardCheckpointed(128),
            save_states=False,
            progress_meter=False,
        )
        return (
            jnp.sum(result.final_state.to_jax().real.ravel()[columns] * signs, axis=1) ** 2
        ).sum()

    return loss


METHOD, TOLERANCE = "Tsit5", 3e-6


def measure(tool, atoms, call, samples, rounds):
    """Seconds of the function and its gradient, of compiling; the peak memory; the gradient."""
    import jax

    loss = tool(atoms, call, samples)
    point = positions(atoms), 1.0, np.full(atoms, DETUNING), RATE
    start = time.perf_counter()
    programs = [jax.jit(jax.grad(loss, range(4))).lower(*point).compile()]
    compilation = time.perf_counter() - start
    if tool is rydjax_loss:
        programs.insert(0, jax.jit(loss).lower(*point).compile())
    seconds = np.zeros((rounds, len(programs)))
    for index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        result = jax.block_until_ready(programs[index[1]](*point))
        seconds[index] = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9
    return np.median(seconds, axis=0), compilation, peak, np.concatenate([*map(np.ravel, result)])


def report(tool, atoms, call, samples=1, rounds=3):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = pool.submit(measure, tool, atoms, call, samples, rounds).result()
    (*forward, backward), compilation, peak, gradient = found[0], *found[1:]
    cost = f" = {backward / forward[0]:.1f} × {forward[0]:.3g} s" if forward else ""
    name = f"{tool.__name__.removesuffix('_loss')} {call}, {atoms} atoms, {samples} samples"
    print(
        f"{name}: {backward:.3g} s{cost}, compiling {compilation:.1f} s, {peak:.2f} GB", flush=True
    )
    return backward, gradient


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[8, 10])
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    for atoms in options.atoms:
        ours, gradient = report(rydjax_loss, atoms, "evolve")
        report(rydjax_loss, atoms, "single_step", 2 ** (26 - 2 * atoms) // 8, rounds=1)
        if atoms <= 8:
            report(rydjax_loss, atoms, "multi_step", 200, rounds=1)
        if not options.no_peer:
            theirs, other = report(dynamiqs_loss, atoms, "evolve", rounds=1)
            difference = abs(gradient - other).max() / abs(other).max()
            print(
                f"  {theirs / ours:.0f}× as fast; relative difference {difference:.0e}", flush=True
            )
