"""Expectation values of one state."""

from collections.abc import Iterable

import equinox as eqx
from jaxtyping import Array, Float

from rydjax._checks import Numeric
from rydjax.physics import pauli
from rydjax.physics.states import as_state, count_atoms


def expect(observables: str | Iterable[str], state: Numeric) -> Float[Array, "*observables"]:
    """The values of Pauli strings in one ket or density matrix. Use `jax.vmap` for a stack.

    Args:
        observables: One string or several, spelt like "X0 Z3" or "XIIZ".
        state: A ket or a density matrix.

    >>> rj.expect(["Z0", "IZ", "Z0 Z1"], rj.states.product("gr")).tolist()
    [1.0, -1.0, -1.0]
    """
    state = as_state(state)
    values = _exact(pauli.as_strings(observables, count_atoms(state)), state)
    return values[0] if isinstance(observables, str) else values


@eqx.filter_jit
def _exact(strings: tuple[str, ...], state: Array) -> Array:
    return pauli.expectations(strings, pauli.state_entries(state))
