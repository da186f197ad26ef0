"""Out-of-time-order correlators of Pauli strings, by exact diagonalisation."""

from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._chunks import map_chunks
from rydjax._memory import require_memory
from rydjax._progress import with_clock
from rydjax.physics import _spectral, pauli
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.spins import SpinNetwork
from rydjax.physics.states import count_atoms


def otoc(
    system: RydbergArray | SpinNetwork | Numeric,
    times: Numeric,
    *,
    beta: Numeric = 0.0,
    evolved: str | Iterable[str] = "Z0",
    probes: str | Iterable[str] | None = None,
) -> Float[Array, "*times"]:
    """The out-of-time-order correlator F(t) = Re ⟨W(t) V W(t) V⟩, averaged over W and V.

    The defaults give Eq. 9 of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*.

    Args:
        system: An array, whose jumps are ignored; a spin network; or a Hamiltonian matrix.
        times: One time or several.
        beta: The inverse temperature of the average; 0 is infinite temperature.
        evolved: The Pauli strings W.
        probes: The Pauli strings V; by default Z on each atom that every W leaves alone.
    """
    hamiltonian = dense_hamiltonian(system)
    atoms = count_atoms(hamiltonian)
    if len(hamiltonian) != 2**atoms or not atoms:
        raise ValueError(f"`system` must have shape (2^N, 2^N), got shape {hamiltonian.shape}.")
    evolved = pauli.as_strings(evolved, atoms)
    if probes is None:
        probes = [f"Z{atom}" for atom in range(atoms) if all(w[atom] == "I" for w in evolved)]
        if not probes:
            raise ValueError("`probes` must be given when `evolved` acts on every atom, got None.")
    probes = pauli.as_strings(probes, atoms)
    times = _checks.finite(_checks.scalar_or_vector(times, "times"), "times")
    beta = _checks.finite(_checks.scalar(beta, "beta"), "beta")

    if isinstance(system, RydbergArray) and set("".join(evolved + probes)) <= set("IZ"):
        # Turns about z commute with Z, and a real matrix is much faster to diagonalise.
        hamiltonian = dense_hamiltonian(system.replace(phase=0.0)).real
    thermal = _checks.is_traced(beta) or float(beta) != 0
    prepared = with_clock(
        "diagonalising", _diagonalise, hamiltonian, evolved, beta if thermal else None
    )

    values = map_chunks(
        lambda time: _correlate(prepared, probes, time),
        times.ravel(),
        1,
        "otoc",
        also_traced=prepared,
    )
    return values.reshape(times.shape)


def dense_hamiltonian(system: RydbergArray | SpinNetwork | Numeric) -> Array:
    if isinstance(system, RydbergArray | SpinNetwork):
        advice = "Exact diagonalisation needs the whole matrix, so try fewer atoms."
        require_memory(128 * 4**system.n_atoms, f"Diagonalising {system.n_atoms} atoms", advice)
        return system.checked().hamiltonian()
    matrix = _checks.finite(_checks.as_array(system, "system", complex), "system")
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise ValueError(f"`system` must be a system or a square matrix, got shape {matrix.shape}.")
    asymmetric = abs(matrix - matrix.conj().T).max() > 1e-6 * abs(matrix).max()
    return _checks.unless(asymmetric, matrix, "`system` must be Hermitian, but is not.")


@eqx.filter_jit
def _diagonalise(hamiltonian: Array, evolved: tuple[str, ...], beta: Array | None) -> tuple:
    """The spectrum, an orthonormal basis of each W's +1 eigenspace, and the thermal state."""
    spectrum, basis = _spectral.diagonalise(hamiltonian), np.arange(len(hamiltonian))
    eigenspaces = []
    for string in evolved:
        flipped, signs = pauli.action(string)
        kept = np.flatnonzero(np.where(flipped == basis, signs > 0, basis < flipped))
        images = (1j ** string.count("Y") * signs[kept])[None] * _kets(flipped[kept], len(basis))
        kets = (_kets(kept, len(basis)) + images) / (2 if flipped[0] == 0 else np.sqrt(2))
        eigenspaces.append(_spectral.expand(spectrum, kets))
    if beta is None:
        return spectrum, eigenspaces, None
    identity, lowest = jnp.eye(len(basis)), jnp.where(beta > 0, *spectrum.levels[np.array([0, -1])])
    lowest = lax.stop_gradient(lowest)  # the shift only prevents overflow
    shifted = _spectral.Spectrum(
        hamiltonian - lowest * identity, spectrum.levels - lowest, spectrum.vectors
    )
    everything = _spectral.expand(shifted, identity.astype(complex))
    thermal = _spectral.exponential_times(shifted, -beta.astype(complex), everything)
    return spectrum, eigenspaces, thermal / jnp.trace(thermal)


def _kets(indices: np.ndarray, size: int) -> Array:
    return jax.nn.one_hot(indices, size, axis=0, dtype=complex)


@eqx.filter_jit
def _correlate(prepared: tuple, probes: tuple[str, ...], time: Float[Array, "1"]) -> Array:
    """Hermitian matrices are held as Re + Im, in which form Tr[AB] is a sum of products."""
    spectrum, eigenspaces, thermal = prepared
    size = len(spectrum.levels)
    by_flips: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for flipped, signs in map(pauli.action, probes):
        by_flips.setdefault(flipped[0], []).append((flipped, signs))

    total = jnp.zeros(1)
    for eigenspace in eigenspaces:
        # W(t) = 2GG† − 1, where G spans the evolved eigenspace and is half of W's size.
        spanning = _spectral.exponential_times(spectrum, 1j * time[0], eigenspace)
        real, imaginary = spanning.real, spanning.imag
        projector = (real + imaginary) @ real.T + (imaginary - real) @ imaginary.T
        evolved = 2 * projector - jnp.eye(size)
        if thermal is None:
            weighted = evolved / size
        else:  # the Hermitian part of ρW
            both = _spectral.product(thermal, lax.complex(evolved + evolved.T, evolved - evolved.T))
            weighted = (both.real + both.imag + (both.real - both.imag).T) / 4
        for flips, actions in by_flips.items():
            flipped, signs = actions[0][0], np.array([signs for _, signs in actions])
            conjugated = evolved[flipped][:, flipped] if flips else evolved
            total += jnp.sum(jnp.asarray(signs) @ (weighted * conjugated) * signs)
    return total / (len(eigenspaces) * len(probes))
