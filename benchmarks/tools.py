"""The paper's workload in rydjax, QuTiP and dynamiqs, behind one signature.

Each `run_*(job, inputs, setting)` returns the features, and is called in a process of its own. The
peers build their operators themselves, once, outside the timing.
"""

from functools import cache, reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

DETUNING, SCALE, RATE, DURATION = -0.5, 0.1, 0.95, 10.0
JUMP = np.array([[0.08, 0.025], [0, 0]])
AXES = {"X": np.array([[0.0, 1], [1, 0]]), "Z": np.diag([1.0, -1])}


class Job(NamedTuple):
    atoms: int
    carried: bool
    """True for a multi-step run."""


def positions(atoms):
    sites = [(x - y % 2 / 2, y * 3**0.5 / 2) for y in range(3) for x in range(3 + y % 2)]
    return (sites + np.random.default_rng(0).normal(0, 0.04, (10, 2)))[:atoms]


def inputs_for(job, samples):
    """One row of detuning inputs per sample; a multi-step run drives all atoms alike."""
    values = np.random.default_rng(1).uniform(-1, 1, (samples, job.atoms))
    return values[:, :1].repeat(job.atoms, axis=1) if job.carried else values


def paper_reservoir(atoms, precision="double"):
    import rydjax as rj

    system = rj.RydbergArray(positions(atoms), detuning=DETUNING, jumps=rj.Jump(JUMP, RATE))
    solver = rj.solvers.SplitStep(precision=precision)
    return rj.Reservoir(system, rj.encodings.LocalDetuning(SCALE), DURATION, solver=solver)


def run_rydjax(job, inputs, precision):
    import rydjax as rj

    reservoir = paper_reservoir(job.atoms, precision)
    if job.carried:
        return np.asarray(rj.multi_step(reservoir, inputs[:, 0])[0])
    return np.asarray(rj.single_step(reservoir, inputs))


@cache
def sparse_model(atoms):
    """The Hamiltonian without inputs, the occupations, the jumps, and the features' matrix."""

    def embed(matrices):
        factors = [sp.csr_array(matrices.get(atom, np.eye(2))) for atom in range(atoms)]
        return reduce(lambda a, b: sp.kron(a, b, format="csr"), factors)

    sites = positions(atoms)
    n = [embed({i: np.diag([0.0, 1])}) for i in range(atoms)]
    hamiltonian = sum(DETUNING * n[i] + embed({i: AXES["X"] / 2}) for i in range(atoms))
    for i, j in combinations(range(atoms), 2):
        hamiltonian += n[i] @ n[j] / np.linalg.norm(sites[i] - sites[j]) ** 6
    jumps = [embed({i: np.sqrt(RATE) * JUMP}) for i in range(atoms)]
    strings = [
        embed(dict(zip(support, letters, strict=True))).reshape(1, -1)
        for weight in (1, 2)
        for support in combinations(range(atoms), weight)
        for letters in product(AXES.values(), repeat=weight)
    ]
    occupations = np.array([operator.diagonal() for operator in n])
    return hamiltonian, occupations, jumps, sp.vstack(strings, format="csr")


@cache
def qutip_arguments(atoms, setting):
    import qutip

    method, matrix_form, tolerance = setting
    hamiltonian, _, jumps, _ = sparse_model(atoms)
    options = {"method": method, "matrix_form": matrix_form, "nsteps": 10**6}
    options |= {"rtol": tolerance, "atol": tolerance / 100, "normalize_output": False}
    return hamiltonian, [qutip.Qobj(sp.csr_matrix(jump)) for jump in jumps], options


def run_qutip(job, inputs, setting):
    import qutip

    hamiltonian, jumps, options = qutip_arguments(job.atoms, setting)
    _, occupations, _, strings = sparse_model(job.atoms)
    state = ground = qutip.fock_dm(2**job.atoms, 0, dtype="dense")
    features = []
    for x in inputs:
        encoded = qutip.Qobj(sp.csr_matrix(hamiltonian + sp.diags_array(SCALE * x @ occupations)))
        start = state if job.carried else ground
        state = qutip.mesolve(encoded, start, [0, DURATION], jumps, options=options).final_state
        features.append((strings @ state.full().ravel()).real)
    return np.array(features)


@cache
def dynamiqs_program(job, method):
    import dynamiqs as dq
    import jax
    import jax.numpy as jnp

    dq.set_precision("double")
    hamiltonian, occupations, jumps, strings = sparse_model(job.atoms)
    hamiltonian, *jumps = (dq.asqarray(x.toarray(), layout=dq.dia) for x in [hamiltonian, *jumps])
    columns, signs = (x.reshape(strings.shape[0], -1) for x in (strings.indices, strings.data))

    @jax.jit
    def program(inputs, tolerance):
        def step(state, x):
            result = dq.mesolve(
                hamiltonian + dq.sparsedia_from_dict({0: SCALE * x @ occupations}),
                jumps,
                state,
                jnp.array([0, DURATION]),
                method=getattr(dq.method, method)(rtol=tolerance, atol=tolerance / 100),
                save_states=False,
                progress_meter=False,
            )
            state = result.final_state.to_jax()
            return state, jnp.sum(state.real.ravel()[columns] * signs, axis=1)

        ground = jnp.zeros(hamiltonian.shape, complex).at[0, 0].set(1)
        if job.carried:
            return jax.lax.scan(step, ground, inputs)[1]
        return jax.vmap(lambda x: step(ground, x)[1])(inputs)

    return program


def run_dynamiqs(job, inputs, setting):
    method, tolerance = setting
    return np.asarray(dynamiqs_program(job, method)(inputs, tolerance))
