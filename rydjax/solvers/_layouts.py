"""Kets and density matrices as flat real vectors, and the two operations of a stage on them."""

from abc import abstractmethod
from functools import reduce
from itertools import accumulate
from math import ceil

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from rydjax.physics.pauli import Entries
from rydjax.solvers._interface import Layout

CHECKPOINTS = 8
"""At most this many output times are used to estimate the error."""

_INNER_ATOMS = 4  # phase tables are expanded over these, to give XLA long contiguous loops
_TO_PAULI = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1, -1, 0], [1, 0, 0, -1]], dtype=float)


class RealLayout(Layout):
    dtype: np.dtype = eqx.field(static=True)
    has_remainder: bool = eqx.field(static=True)

    @abstractmethod
    def phase_table(self, cos: Float[Array, " basis"], sin: Float[Array, " basis"]) -> Array:
        """What `rotate` needs to multiply each basis ket by cos + i sin."""

    @abstractmethod
    def rotate(self, packed: Array, table: Array) -> Array:
        """Apply a diagonal unitary."""

    @abstractmethod
    def factors(self, maps: Float[Array, "*atoms n n"]) -> list[Array]:
        """Join the atoms' maps into a few Kronecker factors for `apply`."""

    @abstractmethod
    def distance(self, first: Array, second: Array) -> Float[Array, ""]:
        """The largest difference in the value of any Pauli string, or a bound on it."""

    @abstractmethod
    def norm(self, packed: Array) -> Float[Array, ""]:
        """The divisor that normalises the state."""

    def apply(self, packed: Array, factors: list[Array]) -> Array:
        """Multiply by the Kronecker product of the factors.

        Each product moves the leading axis to the end, so nothing is ever transposed.
        """
        for factor in factors:
            packed = lax.dot_general(
                packed.reshape(len(factor), -1),
                factor,
                (((0,), (0,)), ((), ())),
                precision=lax.Precision.HIGHEST,
            ).ravel()
        return packed

    def _joined(self, sites: list[Array], sizes: list[int]) -> list[Array]:
        return [
            reduce(jnp.kron, sites[end - size : end]).T.astype(self.dtype)
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]

    def _per_atom(self, maps: Array) -> list[Array]:
        return [maps] * self.atoms if maps.ndim == 2 else list(maps)


class KetLayout(RealLayout):
    """A ket's real parts, then its imaginary parts."""

    def pack(self, state: Array | None) -> Array:
        if state is None:
            return jnp.zeros(2 ** (self.atoms + 1), self.dtype).at[0].set(1)
        return jnp.concatenate([state.real, state.imag]).astype(self.dtype)

    def unpack(self, packed: Array) -> Array:
        return lax.complex(*packed.reshape(2, -1))

    def entries(self, packed: Array) -> Entries:
        real, imaginary = packed.reshape(2, -1)
        total, difference = real + imaginary, real - imaginary
        return lambda rows, columns: total[rows] * real[columns] - difference[rows] * imaginary[columns]

    def state_bytes(self) -> int:
        return 2 ** (self.atoms + 1) * self.dtype.itemsize

    def working_bytes(self, times: int) -> int:
        return (24 + 2 * min(times, CHECKPOINTS)) * self.state_bytes()

    def phase_table(self, cos: Array, sin: Array) -> Array:
        return jnp.stack([cos, sin]).astype(self.dtype)

    def rotate(self, packed: Array, table: Array) -> Array:
        parts, signs = packed.reshape(2, -1), np.array([[-1], [1]], self.dtype)
        return (table[:1] * parts + signs * table[1:] * parts[::-1]).ravel()

    def factors(self, maps: Array) -> list[Array]:
        sites = [jnp.eye(2), *self._per_atom(maps)]
        return self._joined(sites, _even_split(len(sites), ceil(len(sites) / 5)))

    def distance(self, first: Array, second: Array) -> Array:
        # A change along the ket is a global phase: it moves amplitudes, but no Pauli value.
        ket, change = self.unpack(first), self.unpack(second - first)
        across = change - ket * jnp.sum(ket.conj() * change)
        return jnp.maximum(2 * jnp.linalg.norm(across), jnp.linalg.norm(change)).astype(float)

    def norm(self, packed: Array) -> Array:
        return jnp.linalg.norm(packed.astype(float))


class DensityLayout(RealLayout):
    """M = Re ρ + Im ρ, with each atom's row bit and column bit side by side."""

    def pack(self, state: Array | None) -> Array:
        if state is None:
            return jnp.zeros(4**self.atoms, self.dtype).at[0].set(1)
        rows, columns = self._basis_indices()
        if state.ndim == 1:
            values = state[rows] * state[columns].conj()
        else:  # the Hermitian part, which makes gradients Hermitian too
            values = (state[rows, columns] + state[columns, rows].conj()) / 2
        return (values.real + values.imag).astype(self.dtype).ravel()

    def unpack(self, packed: Array) -> Array:
        index, entries = jnp.arange(2**self.atoms), self.entries(packed)
        matrix, transpose = entries(index[:, None], index[None]), entries(index[None], index[:, None])
        return lax.complex(matrix + transpose, matrix - transpose) / 2

    def entries(self, packed: Array) -> Entries:
        spread = jnp.asarray(_spread_bits(self.atoms))
        return lambda rows, columns: _take(packed, 2 * spread[rows] + spread[columns])

    def state_bytes(self) -> int:
        return 4**self.atoms * self.dtype.itemsize

    def working_bytes(self, times: int) -> int:
        return (8 + 2 * min(times, CHECKPOINTS)) * self.state_bytes()

    def phase_table(self, cos: Array, sin: Array) -> Array:
        inner = min(self.atoms, _INNER_ATOMS)
        parts = jnp.stack([cos, sin]).astype(self.dtype).reshape(2, -1, 2**inner)
        return jnp.concatenate([parts[:, :, index] for index in _split_bits(inner)])

    def rotate(self, packed: Array, table: Array) -> Array:
        # Entry (r, c) turns by θ = θᵣ − θ_c, which takes M to cos θ · M + sin θ · Mᵀ.
        rows, columns = _split_bits(max(self.atoms - _INNER_ATOMS, 0))
        cos_r, sin_r = _take(table[0], rows), _take(table[1], rows)
        cos_c, sin_c = _take(table[2], columns), _take(table[3], columns)
        cos, sin = cos_r * cos_c + sin_r * sin_c, sin_r * cos_c - cos_r * sin_c
        index = lax.iota(np.uint32, packed.size)
        swapped = ((index & 0x55555555) << 1) | ((index >> 1) & 0x55555555)
        return cos.ravel() * packed + sin.ravel() * _take(packed, swapped)

    def factors(self, maps: Array) -> list[Array]:
        return self._joined(self._per_atom(maps), _even_split(self.atoms, max(self.atoms // 2, 1)))

    def distance(self, first: Array, second: Array) -> Array:
        # Up to signs, the values of all 4^N strings are one Kronecker transform of M.
        values = self.apply(second - first, self.factors(jnp.asarray(_TO_PAULI)))
        return jnp.where(jnp.isnan(values), jnp.inf, abs(values)).max().astype(float)

    def norm(self, packed: Array) -> Array:
        return jnp.sum(packed[3 * _spread_bits(self.atoms)].astype(float))

    def _basis_indices(self) -> tuple[Array, Array]:
        """The row and column of each packed entry, from tables of the square root of their size."""
        low = self.atoms // 2
        rows, columns = (
            jnp.asarray(outer << low)[:, None] + jnp.asarray(inner)[None]
            for outer, inner in zip(_split_bits(self.atoms - low), _split_bits(low), strict=True)
        )
        return rows, columns


def _take(array: Array, index: Array | np.ndarray) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _even_split(total: int, parts: int) -> list[int]:
    return [(total + part) // parts for part in range(parts)]


def _spread_bits(atoms: int) -> np.ndarray:
    """Each basis index with a zero put in front of every bit."""
    return (np.arange(2**atoms)[:, None] >> np.arange(atoms) & 1) @ 4 ** np.arange(atoms)


def _split_bits(atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each packed index."""
    digits = np.arange(4**atoms)[:, None] >> 2 * np.arange(atoms)
    weights = 2 ** np.arange(atoms)
    return ((digits >> 1 & 1) @ weights).astype(np.int32), ((digits & 1) @ weights).astype(np.int32)
