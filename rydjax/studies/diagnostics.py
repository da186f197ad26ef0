"""Is a system chaotic, how fast does it scramble, and how fast does it forget?"""

from functools import reduce

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._progress import with_clock
from rydjax.physics import _spectral, states
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.spins import SpinNetwork
from rydjax.reservoirs._batch import prepare
from rydjax.reservoirs._multi_step import run_series
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.solvers._interface import Layout
from rydjax.studies._otoc import dense_hamiltonian, otoc

__all__ = ["convergence", "level_spacing_ratio", "otoc", "trace_distance", "washout_length"]


def level_spacing_ratio(system: RydbergArray | Numeric) -> Float[Array, ""]:
    """The mean ratio of the smaller to the larger of adjacent level spacings.

    It is about 0.386 for a localised system and 0.53 for an ergodic one. A symmetric lattice mixes
    the levels of independent sectors and so looks localised: add disorder. Ratios of two
    spacings that both vanish are left out.

    Args:
        system: An array, whose jumps are ignored; a spin network; a Hermitian matrix; or levels.
    """
    if isinstance(system, RydbergArray):  # the drive's phase does not move the levels
        system = dense_hamiltonian(system.replace(phase=0.0)).real
    elif isinstance(system, SpinNetwork) or (np.ndim(system) == 2 and np.shape(system)[1] > 1):
        system = dense_hamiltonian(system)
    else:
        system = _checks.finite(_checks.vector(system, "system"), "system")
    if len(system) < 3:
        raise ValueError(f"`system` must have at least 3 levels, got {len(system)}.")
    ratio = with_clock("diagonalising", _spacing_ratio, system)
    return _checks.unless(jnp.isnan(ratio), ratio, "`system` must have levels that differ.")


@eqx.filter_jit
def _spacing_ratio(system: Array) -> Array:
    levels = _spectral.levels_of(system) if system.ndim == 2 else jnp.sort(system)
    spacings = jnp.diff(levels)
    smaller, larger = (f(spacings[1:], spacings[:-1]) for f in (jnp.minimum, jnp.maximum))
    defined = larger > 1e-13 * abs(levels).max()
    return jnp.mean(smaller / jnp.where(defined, larger, 1.0), where=defined)


def trace_distance(first: Numeric, second: Numeric) -> Float[Array, ""]:
    """½‖ρ − σ‖₁ of two kets or density matrices.

    >>> print(f"{rj.diagnostics.trace_distance([1, 0], [[0.5, 0], [0, 0.5]]):.2f}")
    0.50
    """
    first = states.as_state(first)
    second = states.as_state(second, states.count_atoms(first))
    if first.ndim != second.ndim:
        first, second = states.density_matrix(first), states.density_matrix(second)
    return _trace_distance(first, second)


@eqx.filter_jit
def _trace_distance(first: Array, second: Array) -> Array:
    if first.ndim == 1:
        return jnp.linalg.norm(second - first * jnp.sum(first.conj() * second))
    return jnp.sum(abs(_spectral.levels_of(first - second))) / 2


def convergence(
    reservoir: Reservoir,
    inputs: Numeric,
    first: Numeric | None = None,
    second: Numeric | None = None,
) -> Float[Array, " steps"]:
    """The trace distance after each step between two multi-step runs on the same inputs.

    This is Eq. 10 of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*. By default
    one run starts with all atoms in g, and the other from the maximally mixed state.
    """
    _checks.instance(reservoir, Reservoir, "reservoir")
    atoms = reservoir.system.n_atoms
    reservoir.solver.layout(reservoir.system, mixed=True).require_room(1, 8 * 16 * 4**atoms)
    first = states.ground(atoms) if first is None else first
    second = jnp.eye(2**atoms) / 2**atoms if second is None else second
    one, other = (
        states.density_matrix(states.as_state(x, atoms, positive=True)) for x in (first, second)
    )
    starts = jnp.stack([one - other] if reservoir.solver.is_linear else [one, other])
    positions, probed = (
        jnp.stack([x] * len(starts)) for x in (reservoir.system.positions, (one + other) / 2)
    )
    batch = prepare(reservoir.replace(observables="I0"), inputs, probed, positions, carried=True)
    return run_series(batch.evolution, batch.samples, starts, _distance_left)[1]


def _distance_left(layout: Layout, packed: Array, _: object) -> Array:
    """From both states, or from their difference."""
    difference = reduce(jnp.subtract, map(layout.unpack, packed))
    return jnp.sum(abs(_spectral.levels_of(difference)), dtype=float) / 2


def washout_length(distances: Numeric, threshold: Numeric = 0.01) -> Int[Array, ""]:
    """How many leading steps to drop so that a `convergence` curve stays below the threshold.

    >>> int(rj.diagnostics.washout_length([0.5, 0.1, 0.005, 0.001]))
    2
    """
    distances = _checks.non_negative(_checks.vector(distances, "distances"), "distances")
    above = distances > _checks.positive(_checks.scalar(threshold, "threshold"), "threshold")
    length = jnp.max(jnp.where(above, jnp.arange(len(above)) + 1, 0))
    message = (
        "`distances` must end below the `threshold`, but do not. Run more steps, or add noise."
    )
    return _checks.unless(above[-1], length, message)
