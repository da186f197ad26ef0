"""Is a system chaotic, how fast does it scramble, and how fast does it forget?"""

from collections.abc import Iterable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, with_clock
from rydjax._memory import require_memory
from rydjax.physics import pauli, states
from rydjax.physics.rydberg import RydbergArray
from rydjax.reservoirs._batch import prepare
from rydjax.reservoirs._multi_step import run_series
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.solvers._interface import Layout


def level_spacing_ratio(system: RydbergArray | Numeric) -> Float[Array, ""]:
    """The mean ratio of the smaller to the larger of adjacent level spacings.

    It is about 0.386 for a localised system and 0.53 for an ergodic one. A symmetric lattice mixes
    the levels of independent sectors and so looks localised: add disorder. Ratios of two
    spacings that both vanish are left out.

    Args:
        system: An array, whose jumps are ignored; a Hermitian matrix; or a vector of levels.
    """
    if isinstance(system, RydbergArray):  # the drive's phase does not move the levels
        system = _hamiltonian(system.replace(phase=0.0)).real
    elif np.ndim(system) == 2 and np.shape(system)[1] > 1:
        system = _hamiltonian(system)
    else:
        system = _checks.finite(_checks.vector(system, "system"), "system")
    if len(system) < 3:
        raise ValueError(f"`system` must have at least 3 levels, got {len(system)}.")
    ratio = with_clock("diagonalising", _spacing_ratio, system)
    return _checks.unless(jnp.isnan(ratio), ratio, "`system` must have levels that differ.")


@eqx.filter_jit
def _spacing_ratio(system: Array) -> Array:
    levels = jnp.linalg.eigvalsh(system) if system.ndim == 2 else jnp.sort(system)
    spacings = jnp.diff(levels)
    smaller, larger = (f(spacings[1:], spacings[:-1]) for f in (jnp.minimum, jnp.maximum))
    defined = larger > 1e-13 * abs(levels).max()
    return jnp.mean(smaller / jnp.where(defined, larger, 1.0), where=defined)


def otoc(
    system: RydbergArray | Numeric,
    times: Numeric,
    *,
    beta: Numeric = 0.0,
    evolved: str = "Z0",
    probes: str | Iterable[str] | None = None,
) -> Float[Array, "*times"]:
    """The out-of-time-order correlator F(t) = Re ⟨W(t) V W(t) V⟩, averaged over the probes V.

    The defaults give Eq. 9 of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*.

    Args:
        system: An array, whose jumps are ignored, or the Hamiltonian of some qubits as a matrix.
        times: One time or several.
        beta: The inverse temperature of the average; 0 is infinite temperature.
        evolved: The Pauli string W.
        probes: Pauli strings; by default Z on each atom that W leaves alone.
    """
    hamiltonian = _hamiltonian(system)
    atoms = states.count_atoms(hamiltonian)
    if len(hamiltonian) != 2**atoms or not atoms:
        raise ValueError(f"`system` must have shape (2^N, 2^N), got shape {hamiltonian.shape}.")
    _checks.instance(evolved, str, "evolved")
    (evolved,) = pauli.as_strings(evolved, atoms)
    if probes is None:
        probes = [f"Z{atom}" for atom in range(atoms) if evolved[atom] == "I"]
        if not probes:
            raise ValueError("`probes` must be given when `evolved` acts on every atom, got None.")
    probes = pauli.as_strings(probes, atoms)
    times = _checks.finite(_checks.scalar_or_vector(times, "times"), "times")
    beta = _checks.finite(_checks.scalar(beta, "beta"), "beta")

    # A real problem takes a quarter of the work, and infinite temperature half.
    if not _checks.is_traced(hamiltonian) and not np.asarray(hamiltonian).imag.any():
        hamiltonian = hamiltonian.real
    elif isinstance(system, RydbergArray) and set(evolved + "".join(probes)) <= set("IZ"):
        hamiltonian = _hamiltonian(system.replace(phase=0.0)).real  # turns about z commute with Z
    thermal = _checks.is_traced(beta) or float(beta) != 0
    spectrum = with_clock("diagonalising", _diagonalise, hamiltonian, evolved)

    def correlate(times: Array) -> Array:
        return _correlate(*spectrum, beta if thermal else None, probes, times[0])[None]

    # Beside a traced spectrum, concrete times would unroll the loop.
    rows = times.ravel() + 0 * spectrum[0][0]
    return map_chunks(correlate, rows, 1, "otoc").reshape(times.shape)


@eqx.filter_jit
def _diagonalise(hamiltonian: Array, string: str) -> tuple[Array, Array, Array]:
    """The levels, the eigenvectors, and the Pauli string in their basis, up to a power of i."""
    levels, vectors = jnp.linalg.eigh(hamiltonian)
    flipped, signs = pauli.action(string)
    operator = vectors.conj().T @ (signs[:, None] * vectors)[flipped]
    return levels, vectors, operator


@eqx.filter_jit
def _correlate(
    levels: Array,
    vectors: Array,
    operator: Array,
    beta: Array | None,
    probes: tuple[str, ...],
    time: Array,
) -> Array:
    def in_lab_basis(matrix: Array) -> Array:
        if jnp.iscomplexobj(vectors):
            return vectors @ matrix @ vectors.conj().T
        return lax.complex(*(vectors @ part @ vectors.T for part in (matrix.real, matrix.imag)))

    phases = jnp.exp(1j * levels * time)
    turned = phases[:, None] * operator * phases.conj()[None]
    evolved = in_lab_basis(turned)
    if beta is None:
        weighted = evolved / len(levels)
    else:
        weights = jnp.exp(-beta * levels - jnp.max(-beta * levels))
        weighted = in_lab_basis((weights / weights.sum())[:, None] * turned)

    # Tr[ρW · V W† V]. Taking W† for the second W cancels the power of i.
    total = jnp.zeros(())
    for probe in probes:
        flipped, signs = pauli.action(probe)
        conjugated = evolved if set(probe) <= set("IZ") else evolved[flipped][:, flipped]
        total += signs @ (weighted * conjugated.conj()).real @ signs
    return total / len(probes)


def _hamiltonian(system: RydbergArray | Numeric) -> Array:
    advice = "Exact diagonalisation needs the whole matrix, so try fewer atoms."
    if isinstance(system, RydbergArray):
        require_memory(128 * 4**system.n_atoms, f"Diagonalising {system.n_atoms} atoms", advice)
        return system.checked().hamiltonian()
    matrix = _checks.finite(_checks.as_array(system, "system", complex), "system")
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(
            f"`system` must be a RydbergArray or a square matrix, got shape {matrix.shape}."
        )
    asymmetric = abs(matrix - matrix.conj().T).max() > 1e-6 * abs(matrix).max()
    return _checks.unless(
        asymmetric, matrix, "`system` must be Hermitian, got a matrix that is not."
    )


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
    return jnp.sum(abs(jnp.linalg.eigvalsh(first - second))) / 2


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
    starts = [states.density_matrix(states.as_state(x, atoms)) for x in (first, second)]
    # Two realisations with the same positions run side by side.
    positions = jnp.stack([reservoir.system.positions] * 2)
    reservoir = reservoir.replace(observables="I0")
    batch = prepare(reservoir, inputs, jnp.stack(starts), positions, carried=True)
    return run_series(batch.evolution, batch.samples, batch.states, _distance_between)[1]


def _distance_between(layout: Layout, packed: Array, _: object) -> Array:
    return _trace_distance(*(layout.unpack(state).astype(complex) for state in packed))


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
