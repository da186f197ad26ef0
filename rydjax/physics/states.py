"""Kets and density matrices, as plain complex arrays."""

from collections.abc import Iterable
from functools import partial, reduce

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._memory import require_memory
from rydjax.physics.rydberg import occupations

_HALF = np.sqrt(0.5)
_ONE_ATOM = {
    "g": (1, 0),
    "0": (1, 0),
    "r": (0, 1),
    "1": (0, 1),
    "+": (_HALF, _HALF),
    "-": (_HALF, -_HALF),
    "i": (_HALF, 1j * _HALF),
    "j": (_HALF, -1j * _HALF),
}
_ROUNDING = 5e-6  # lets states that were rounded to single precision through
_NEGATIVITY = 1e-3  # solvers return eigenvalues as negative as their error


def product(letters: str) -> Complex[Array, " basis"]:
    """A product ket with one letter per atom, atom 0 first.

    `g` or `0` and `r` or `1` are the levels; `+` and `-` have X = ±1; `i` and `j` have Y = ±1.

    >>> rj.states.product("gr").real.tolist()
    [0.0, 1.0, 0.0, 0.0]
    """
    if not isinstance(letters, str) or not letters or set(letters) - _ONE_ATOM.keys():
        raise ValueError(f"`letters` must be a string of {''.join(_ONE_ATOM)!r}, got {letters!r}.")
    _require_room(len(letters))
    return jnp.asarray(reduce(np.kron, [np.array(_ONE_ATOM[x], dtype=complex) for x in letters]))


def ground(atoms: int) -> Complex[Array, " basis"]:
    """The ket with every atom in g."""
    return product("g" * _checks.count(atoms, "atoms"))


def random_ket(key: PRNGKeyArray, atoms: int) -> Complex[Array, " basis"]:
    """A Haar-random ket."""
    _require_room(_checks.count(atoms, "atoms"))
    ket = jax.random.normal(_checks.random_key(key), (2**atoms,), complex)
    return ket / jnp.linalg.norm(ket)


def random_density_matrix(
    key: PRNGKeyArray, atoms: int, rank: int | None = None
) -> Complex[Array, "basis basis"]:
    """A mixed state of the given rank. At the default full rank it is Hilbert-Schmidt uniform."""
    _require_room(2 * _checks.count(atoms, "atoms"))
    columns = _checks.count(2**atoms if rank is None else rank, "rank")
    root = jax.random.normal(_checks.random_key(key), (2**atoms, columns), complex)
    return root @ root.conj().T / jnp.sum(abs(root) ** 2)


def inject(state: Numeric, sites: Iterable[int], atoms: int) -> Array:
    """The state of `atoms` atoms that has `state` on the sites, in their order, and g elsewhere.

    >>> rj.states.inject(rj.states.product("r"), sites=[1], atoms=2).real.tolist()
    [0.0, 1.0, 0.0, 0.0]
    """
    sites = _checks.sites(sites, "sites", _checks.count(atoms, "atoms"))
    state = as_state(state, len(sites), positive=True)
    _require_room(state.ndim * atoms)
    return embed(state, sites, atoms)


def or_ground(state: Array | None, atoms: int) -> Array:
    """What a solver starts from. Unlike `ground`, it puts no large constant in a program."""
    return jnp.zeros(2**atoms, complex).at[0].set(1) if state is None else state


def embed(state: Array, sites: tuple[int, ...], atoms: int) -> Array:
    """`inject` without its checks."""
    # A product, since jax 0.7.2 folds a masked lookup in a batch of constants wrongly.
    places = occupations(len(sites)).astype(int) @ 2 ** (atoms - 1 - np.array(sites))
    isometry = jax.nn.one_hot(places, 2**atoms, axis=0, dtype=complex)
    return isometry @ state if state.ndim == 1 else isometry @ state @ isometry.T


def density_matrix(state: Numeric) -> Complex[Array, "basis basis"]:
    """|ψ⟩⟨ψ| of a ket. A density matrix is returned as it is."""
    state = as_state(state)
    if state.ndim == 2:
        return state
    _require_room(2 * count_atoms(state))
    return jnp.outer(state, state.conj())


def count_atoms(state: Array) -> int:
    return state.shape[-1].bit_length() - 1


def as_state(state: Numeric, atoms: int | None = None, *, positive: bool = False) -> Array:
    """Convert to a ket or a density matrix, and check it. A column counts as a ket.

    `positive` also checks a density matrix's eigenvalues, at the cost of a factorisation.
    """
    state = _checks.as_array(state, "state", complex)
    if state.ndim == 2 and state.shape[1] == 1:
        state = state[:, 0]
    size = 2 ** (atoms or max(count_atoms(state), 1)) if state.ndim else 2
    if state.shape not in [(size,), (size, size)]:
        expected = (
            f"({size},) or ({size}, {size}) for {atoms} atoms" if atoms else "(2^N,) or (2^N, 2^N)"
        )
        raise ValueError(f"`state` must have shape {expected}, got shape {state.shape}.")

    return _checked(state, _defects(state, positive), "state")


def as_states(states: Numeric, atoms: int, name: str = "states") -> Array:
    """Convert to a stack of kets or of density matrices, and check them all."""
    states, size = _checks.as_array(states, name, complex), 2**atoms
    if states.shape[1:] not in [(size,), (size, size)] or not states.size:
        raise ValueError(
            f"`{name}` must have shape (samples, {size}) or (samples, {size}, {size}) for {atoms} "
            f"atoms, got shape {states.shape}."
        )
    return _checked(states, jax.vmap(lambda x: _defects(x, True), out_axes=1)(states), name)


def as_matrices(states: Array) -> Complex[Array, "samples basis basis"]:
    """A stack from `as_states` as density matrices."""
    return states if states.ndim == 3 else states[:, :, None] * states[:, None, :].conj()


def _checked(states: Array, defects: Array, name: str) -> Array:
    weight, asymmetry, negative = defects if _checks.is_traced(defects) else np.asarray(defects)
    for defect, expected in [
        (weight - 1, "finite and normalised (norm or trace 1)"),
        (asymmetry, "Hermitian"),
        (negative, "positive semi-definite"),
    ]:
        message, failing = f"`{name}` must be {expected}", ~(abs(defect) <= _ROUNDING)
        if _checks.is_traced(defect):
            states += eqx.error_if(jnp.zeros(()), failing.any(), message + ".")  # spares a copy
        elif failing.any():
            index = np.argmax(failing)
            size = f"one off by {np.ravel(defect)[index]:.3g}"
            place = f" at index {index}" if failing.ndim else ""
            found = "a negative eigenvalue" if defect is negative else size
            raise ValueError(f"{message}, got {found}{place}.")
    return states


@partial(jax.jit, static_argnums=1)
def _defects(state: Array, positive: bool) -> Array:
    """The total probability, the size of ρ − ρ†, and 1 if an eigenvalue is negative."""
    state = jax.lax.stop_gradient(state)
    if state.ndim == 1:
        return jnp.array([jnp.sum(state.real**2 + state.imag**2), 0.0, 0.0])
    probe = np.exp(1j * np.arange(len(state)) ** 2.5)  # two products are faster than a transpose
    asymmetry = abs(state @ probe - (probe.conj() @ state).conj())
    diagonal = jnp.diagonal(state).real
    if positive:  # the Cholesky factor of an indefinite matrix is NaN
        factor = jnp.linalg.cholesky(state + _NEGATIVITY * jnp.eye(len(state), dtype=complex))
        negative = jnp.isnan(factor[-1, -1])
    else:
        negative = diagonal.min() < -_NEGATIVITY
    asymmetry = jnp.where(jnp.isnan(asymmetry), jnp.inf, asymmetry).max()
    return jnp.stack([diagonal.sum(), asymmetry, negative.astype(float)])


def _require_room(bits: int) -> None:
    require_memory(2 * 16 * 2**bits, "This state", "Use fewer atoms.")
