"""Features of quantum states that are injected into some sites of a system."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, vectorise
from rydjax._memory import chunk_size
from rydjax.measurement._interface import (
    Estimate,
    Measurement,
    View,
    as_measurement,
    key_at,
)
from rydjax.physics import pauli
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.spins import SpinNetwork, Unitary
from rydjax.physics.states import as_matrices, as_states, embed
from rydjax.solvers import ClassicalSpins, Solver, SplitStep
from rydjax.solvers._evolve import as_solver, as_times, checked_run, evolve_checked

System = RydbergArray | SpinNetwork | Unitary

# Four kets at the corners of a tetrahedron. Any state of a qubit is a combination of their
# projectors whose weights' sizes add up to at most 2, so errors grow by no more than that.
_CORNERS = np.array(
    [[1, 0], *([3**-0.5, (2 / 3) ** 0.5 * np.exp(2j * np.pi * k / 3)] for k in range(3))]
)
_DUALS = (3 * np.einsum("ka,kb->kab", _CORNERS, _CORNERS.conj()) - np.eye(2)) / 2


def features(
    system: System,
    times: Numeric | None,
    states: Numeric,
    *,
    sites: Iterable[int] | None = None,
    observables: Iterable[str] | None = None,
    measurement: Measurement | None = None,
    key: PRNGKeyArray | None = None,
    solver: Solver | None = None,
) -> Any:
    """Inject each state into the sites, with all others in g, evolve, and measure.

    Evolution is linear, so only a basis of 4^k inputs is evolved, however many states there are.

    Args:
        system: A Rydberg array, a spin network, or a `Unitary`.
        times: One time or increasing times; None for a `Unitary`.
        states: A stack of k-qubit kets (samples, 2^k) or density matrices (samples, 2^k, 2^k).
        sites: The k sites that take the input; by default the last one.
        observables: Pauli strings; by default Z on each other site.
        measurement: A protocol from `rj.measurement`; the default is exact.
        key: The random key of the shots, used as in `single_step`.
        solver: The default holds every feature within 1e-5.

    Returns:
        Shape (samples, times, observables), without the axis of times if only one is given.
    """
    if isinstance(solver, ClassicalSpins):
        raise ValueError(
            "`solver` must be linear here, unlike ClassicalSpins. Use single_step(inject=...)."
        )
    sites = input_sites(system, sites)
    strings = pauli.as_strings(readout_strings(system, sites, observables), system.n_atoms)
    weights = _weights(as_states(states, len(sites)), len(sites))
    protocol = as_measurement(measurement, strings)
    if measurement is None:
        return jnp.tensordot(weights, _evolved_corners(system, times, sites, strings, solver), 1)

    keys = protocol.keys(key, (len(weights),))
    corners = _evolved_corners(system, times, sites, None, solver)
    time_axes = np.shape(as_times(times)) if times is not None else ()
    corners = corners.reshape(len(corners), -1, *corners.shape[1 + len(time_axes) :])

    def run(rows: tuple[Array, Array]) -> Estimate:
        return _measure_combinations(protocol, strings, corners, rows)

    found = map_chunks(run, (weights, keys), 1, "measuring", also_traced=(corners, protocol))
    found = jax.tree.map(lambda x: x.reshape(len(x), *time_axes, *x.shape[2:]), found)
    return protocol.arrange(found, 1 + len(time_axes))


def input_sites(system: System, sites: Iterable[int] | None) -> tuple[int, ...]:
    if not isinstance(system, System):
        raise ValueError(
            f"`system` must be a RydbergArray, a SpinNetwork or a Unitary, got {system!r:.80}."
        )
    return _checks.sites([system.n_atoms - 1] if sites is None else sites, "sites", system.n_atoms)


def readout_strings(
    system: System, sites: tuple[int, ...], observables: Iterable[str] | None, axes: str = "Z"
) -> Iterable[str]:
    """The observables, or by default these axes of every site that takes no input."""
    if observables is not None:
        return observables
    if len(sites) == system.n_atoms:
        raise ValueError(f"`sites` must leave some atom to read out, got all {system.n_atoms}.")
    others = [site for site in range(system.n_atoms) if site not in sites]
    return pauli.paulis(system.n_atoms, axes, 1, sites=others)


def _product_basis(one_qubit: np.ndarray, qubits: int) -> np.ndarray:
    return reduce(np.kron, [one_qubit] * qubits)


@eqx.filter_jit
def _weights(states: Array, qubits: int) -> Array:
    """Each state as a combination of the corners' projectors."""
    return jnp.einsum("kab,sba->sk", _product_basis(_DUALS, qubits), as_matrices(states)).real


def _evolved_corners(
    system: System,
    times: Numeric | None,
    sites: tuple[int, ...],
    strings: tuple[str, ...] | None,
    solver: Solver | None,
) -> Array:
    """The values of the strings, or else the states, with leading axes (corners, times)."""
    atoms, corners = system.n_atoms, _product_basis(_CORNERS, len(sites))
    if isinstance(system, Unitary):
        if times is not None:
            raise ValueError(f"`times` must be None for a Unitary, got {times!r:.80}.")
        return _apply_unitary(system, corners, sites, strings)

    if solver is None and isinstance(system, RydbergArray):
        solver = SplitStep(1e-5 / 2 ** len(sites))
    solver, (system, times) = as_solver(solver, system), checked_run(system, as_times(times))
    layout = solver.layout(system, mixed=False)
    kept = layout.unpacked_bytes() if strings is None else 8 * len(strings)
    layout.require_room(times.size, 2 * len(corners) * times.size * kept)

    def run(kets: Array) -> Array:
        return solver.unless_failed(
            *_evolve(solver, layout, system, times, kets, sites, strings), atoms
        )

    size = chunk_size(len(corners), layout.state_bytes())
    return map_chunks(run, corners, size, "evolving a basis", also_traced=(system, times, solver))


@eqx.filter_jit
def _evolve(
    solver: Solver,
    layout: Any,
    system: System,
    times: Array,
    kets: Complex[Array, "corners basis"],
    sites: tuple[int, ...],
    strings: tuple[str, ...] | None,
) -> tuple[Array, Array]:
    def one(ket: Array) -> tuple[Array, Array]:
        return evolve_checked(
            solver, layout, system, times, embed(ket, sites, layout.atoms), strings
        )

    return vectorise(one, kets)


@eqx.filter_jit
def _apply_unitary(
    unitary: Unitary, kets: Any, sites: tuple[int, ...], strings: tuple[str, ...] | None
) -> Array:
    def one(ket: Array) -> Array:
        ket = unitary.matrix @ embed(ket, sites, unitary.n_atoms)
        return ket if strings is None else pauli.expectations(strings, pauli.state_entries(ket))

    return jax.vmap(one)(kets)


@eqx.filter_jit
def _measure_combinations(
    protocol: Measurement, strings: tuple[str, ...], corners: Array, rows: tuple[Array, Array]
) -> Estimate:
    def measure(weights: Array, key: Array, probe: Array) -> Estimate:
        def entries(rows: Array, columns: Array) -> Array:
            lookups = jax.vmap(lambda state: pauli.state_entries(state)(rows, columns))
            return weights @ lookups(corners[:, probe])

        return protocol.measure(strings, View(entries, None), key_at(key, probe))

    def at_every_probe(weights: Array, key: Array) -> Estimate:
        return lax.map(partial(measure, weights, key), jnp.arange(corners.shape[1]))

    return vectorise(at_every_probe, *rows)
