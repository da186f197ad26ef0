"""The random spin networks of *State estimation with quantum extreme learning machines beyond the
scrambling time*. The input qubit is the last one."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._memory import require_memory
from rydjax.physics.rydberg import atom_pairs, occupations

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class SpinNetwork(eqx.Module):
    """H = Σ_edges Σ_ab Jᵃᵇ σᵢᵃ σⱼᵇ + Σᵢ Σ_a Δᵢᵃ σᵢᵃ, with a and b over X, Y and Z.

    Args:
        edges: Pairs of qubits (i, j).
        couplings: J, with shape (edges, 3, 3).
        fields: Δ, with shape (qubits, 3).
    """

    edges: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    couplings: Float[Array, "edges 3 3"]
    fields: Float[Array, "qubits 3"]

    def __init__(self, edges: Numeric, couplings: Numeric, fields: Numeric) -> None:
        self.couplings = _checks.as_array(couplings, "couplings")
        self.fields = _checks.as_array(fields, "fields")
        if self.fields.shape[1:] != (3,) or not self.fields.size:
            raise ValueError(f"`fields` must have shape (qubits, 3), got {self.fields.shape}.")
        self.edges = tuple(_checks.sites(edge, "edges", len(self.fields)) for edge in edges)

    def __check_init__(self) -> None:
        if any(len(edge) != 2 for edge in self.edges):
            raise ValueError(f"`edges` must be pairs of qubits, got {self.edges}.")
        if self.couplings.shape != (len(self.edges), 3, 3):
            raise ValueError(
                f"`couplings` must have shape ({len(self.edges)}, 3, 3), "
                f"got shape {self.couplings.shape}."
            )
        if not _checks.is_traced(self):
            self.checked()

    def checked(self) -> "SpinNetwork":
        """This network, once its values have passed their checks."""
        values = _checks.finite(self.couplings, "couplings"), _checks.finite(self.fields, "fields")
        return jax.tree.unflatten(jax.tree.structure(self), values)

    @property
    def n_atoms(self) -> int:
        """The number of qubits, the input included."""
        return len(self.fields)

    @eqx.filter_jit
    def hamiltonian(self) -> Complex[Array, "basis basis"]:
        """The dense Hamiltonian."""
        qubits, (first, second) = self.n_atoms, np.reshape(self.edges, (-1, 2)).astype(int).T
        bits = occupations(qubits).astype(int).T
        # ⟨row|σ|row with the bit kept or flipped⟩: [axis, qubit, flipped, row]
        entries = np.stack([_PAULIS[:, bits, bits], _PAULIS[:, bits, 1 - bits]], axis=2)
        flips = np.outer(1 << np.arange(qubits)[::-1], [0, 1])
        singles = jnp.einsum("ia,aifr->ifr", self.fields, entries)
        pairs = jnp.einsum(
            "eab,aefr,begr->efgr", self.couplings, entries[:, first], entries[:, second]
        )
        masks = np.append(flips, flips[first][:, :, None] + flips[second][:, None])
        values = jnp.concatenate([singles.reshape(-1, 2**qubits), pairs.reshape(-1, 2**qubits)])

        # Sum the terms that flip the same bits, then look each entry up by the bits that it flips.
        distinct, line_of_term = np.unique(masks, return_inverse=True)
        lines = np.eye(len(distinct) + 1)[:, line_of_term] @ values
        line_of_flip = np.full(2**qubits, len(distinct))
        line_of_flip[distinct] = np.arange(len(distinct))
        rows, columns = jnp.ogrid[: 2**qubits, : 2**qubits]
        return jnp.asarray(lines)[jnp.asarray(line_of_flip)[rows ^ columns], rows]


class Unitary(eqx.Module):
    """A fixed unitary on some qubits, which takes the place of a system and its times."""

    matrix: Complex[Array, "basis basis"]

    @property
    def n_atoms(self) -> int:
        return len(self.matrix).bit_length() - 1


def random_network(
    key: PRNGKeyArray,
    qubits: int,
    topology: Literal["chain", "ring", "full"] = "chain",
    coupling: Literal["single", "multi"] = "single",
) -> SpinNetwork:
    """A reservoir of `qubits`, plus an input qubit linked to the first of them or to all.

    Couplings are uniform on [−1, 1]. Fields are uniform on [−0.1, 0.1], and spare the input.

    >>> rj.spins.random_network(jax.random.key(0), 3, topology="ring").edges
    ((0, 1), (1, 2), (0, 2), (0, 3))
    """
    qubits = _checks.count(qubits, "qubits")
    chain = [(i, i + 1) for i in range(qubits - 1)]
    inner = {
        "chain": chain,
        "ring": chain + [(0, qubits - 1)] * (qubits > 2),
        "full": atom_pairs(qubits),
    }
    linked = {"single": 1, "multi": qubits}
    for name, value, options in [("topology", topology, inner), ("coupling", coupling, linked)]:
        if value not in options:
            raise ValueError(f"`{name}` must be one of {list(options)}, got {value!r}.")
    edges = inner[topology] + [(i, qubits) for i in range(linked[coupling])]
    for_couplings, for_fields = jax.random.split(_checks.random_key(key))
    couplings = jax.random.uniform(for_couplings, (len(edges), 3, 3), minval=-1, maxval=1)
    fields = jax.random.uniform(for_fields, (qubits, 3), minval=-0.1, maxval=0.1)
    return SpinNetwork(edges, couplings, jnp.pad(fields, ((0, 1), (0, 0))))


def haar_unitary(key: PRNGKeyArray, qubits: int) -> Unitary:
    """A Haar-random unitary on a reservoir of `qubits` plus an input qubit."""
    size = 2 ** (_checks.count(qubits, "qubits") + 1)
    require_memory(64 * size**2, f"A unitary on {qubits + 1} qubits", "Use fewer.")
    return Unitary(random_unitary(_checks.random_key(key), size))


def random_unitary(key: PRNGKeyArray, size: int) -> Complex[Array, "size size"]:
    # QR alone is not Haar-distributed: the phases of R's diagonal must be taken out.
    q, r = jnp.linalg.qr(jax.random.normal(key, (size, size), complex))
    return q * (jnp.diagonal(r) / abs(jnp.diagonal(r)))[None]
