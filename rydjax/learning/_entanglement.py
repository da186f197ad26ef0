"""The two-qubit entanglement task, after Lu et al., *A separability-entanglement classifier via
machine learning*."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._progress import progress
from rydjax.physics import pauli
from rydjax.physics.spins import random_unitary
from rydjax.physics.states import as_matrices, as_states

_STRINGS = pauli.as_strings(pauli.paulis(2, "XYZ"), 2)
_NEW_COLUMNS = 60  # per round of the linear programme


class EntanglementData(NamedTuple):
    states: Complex[Array, "samples 4 4"]
    alpha: Float[Array, " samples"]
    entangled: Bool[Array, " samples"]


def entanglement(
    key: PRNGKeyArray, samples: int = 1000, *, vertices: int = 10_000
) -> EntanglementData:
    """Random two-qubit states, with their `convex_hull_alpha` and `is_entangled` labels.

    Eigenvectors are Haar-random, and eigenvalues are Dirichlet with concentration 1/2. About 35%
    of the states are separable.
    """
    for_values, for_vectors, for_hull = jax.random.split(_checks.random_key(key), 3)
    samples = _checks.count(samples, "samples")
    values = jax.random.dirichlet(for_values, jnp.full((1, 4), 0.5), (samples,))
    vectors = jax.vmap(lambda key: random_unitary(key, 4))(jax.random.split(for_vectors, samples))
    states = jnp.einsum("sak,sk,sbk->sab", vectors, values, vectors.conj())
    return EntanglementData(
        states, convex_hull_alpha(for_hull, states, vertices), is_entangled(states)
    )


def is_entangled(states: Numeric) -> Bool[Array, " samples"]:
    """Whether each of a stack of two-qubit states has a partial transpose that is not positive."""
    matrices = as_matrices(as_states(states, 2)).reshape(-1, 2, 2, 2, 2)
    return jnp.linalg.eigvalsh(matrices.swapaxes(2, 4).reshape(-1, 4, 4))[:, 0] < -1e-12


def convex_hull_alpha(
    key: PRNGKeyArray, states: Numeric, vertices: int = 10_000
) -> Float[Array, " samples"]:
    """How far each state's Bloch vector can be scaled within a hull of random pure product states.

    α ≥ 1 proves a state separable. SciPy solves the linear programmes, so this cannot be traced.
    """
    matrices = as_matrices(as_states(states, 2))
    if _checks.is_traced((key, matrices)):
        raise ValueError(
            "`convex_hull_alpha` runs on the host, so its arguments must not be traced."
        )
    points = jax.vmap(lambda state: pauli.expectations(_STRINGS, pauli.state_entries(state)))(
        matrices
    )
    normal = jax.random.normal(
        _checks.random_key(key), (2, _checks.count(vertices, "vertices", 100), 3)
    )
    first, second = np.asarray(normal) / np.linalg.norm(normal, axis=-1, keepdims=True)
    hull = np.column_stack([first, second, (first[:, :, None] * second[:, None]).reshape(-1, 9)])
    alphas = []
    with progress("convex hull", len(points)) as bar:
        for point in np.asarray(points):
            alphas.append(_largest_scale(point, hull))
            bar.update()
    return jnp.array(alphas)


def _largest_scale(point: np.ndarray, hull: np.ndarray) -> float:
    """1/α is the least total weight of vertices that add up to the point, since the hull holds 0.

    Few vertices matter, so they are brought in as the dual solution asks for them.
    """
    from scipy.optimize import linprog  # slow to import

    if not (length := np.linalg.norm(point)):
        return np.inf
    direction = point / length
    escape = np.r_[np.eye(15), -np.eye(15)] / 1e3  # costly, but feasible from the first round
    chosen = np.argsort(hull @ direction)[-_NEW_COLUMNS:]
    while True:
        columns = np.r_[hull[chosen], escape].T
        best = linprog(np.ones(columns.shape[1]), A_eq=columns, b_eq=direction)
        worth = hull @ best.eqlin.marginals
        new = np.setdiff1d(np.argsort(worth)[-_NEW_COLUMNS:], chosen)
        if not (new := new[worth[new] > 1 + 1e-9]).size:
            return 1 / (best.fun * length)
        chosen = np.append(chosen, new)
