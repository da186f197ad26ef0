"""States held as they are, for solvers that need no packing."""

import jax.numpy as jnp
from jaxtyping import Array

from rydjax.physics.pauli import Entries, state_entries
from rydjax.physics.states import or_ground
from rydjax.solvers._interface import Layout


class DenseLayout(Layout):
    """The complex ket or density matrix itself."""

    def pack(self, state: Array | None) -> Array:
        state = or_ground(state, self.atoms)
        return jnp.outer(state, state.conj()) if self.mixed and state.ndim == 1 else state

    def unpack(self, packed: Array) -> Array:
        return packed

    def entries(self, packed: Array) -> Entries:
        return state_entries(packed)

    def state_bytes(self) -> int:
        return self.unpacked_bytes()

    def working_bytes(self, times: int) -> int:
        operators = 0 if self.mixed else 6 * self.atoms
        return (40 + operators) * self.state_bytes()
