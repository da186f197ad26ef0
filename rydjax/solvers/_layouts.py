"""Kets and density matrices as flat real vectors, and the two operations of a stage on them."""

from abc import abstractmethod
from functools import reduce
from itertools import accumulate
from math import ceil

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from rydjax.physics._tensors import (
    in_own_shape,
    interleaved_indices,
    kronecker_apply,
    split_bits,
    spread_bits,
    take,
    transposed_product,
)
from rydjax.physics.pauli import Entries, all_values
from rydjax.physics.states import or_ground
from rydjax.solvers._circle import cos_sin
from rydjax.solvers._interface import Layout, Span, Start

CHECKPOINTS = 10
"""At most this many output times are used to estimate the error."""

_GUIDED_FROM = {"cpu": 5, "gpu": 12}  # atoms from which a guide saves more time than it takes
_KET_GROUP, _DENSITY_GROUP = 4, 2  # sites per Kronecker factor: 16×16 matrices for both
_INNER_ATOMS = 2  # phases are expanded over these, to give XLA contiguous loops


class RealLayout(Layout):
    dtype: np.dtype = eqx.field(static=True)
    has_remainder: bool = eqx.field(static=True)

    @abstractmethod
    def rotate(self, packed: Array, table: Float[Array, "2 basis"]) -> Array:
        """Apply the diagonal unitary whose cosines and sines are `table`."""

    @abstractmethod
    def angle_cotangent(self, packed: Array, cotangent: Array) -> Float[Array, " basis"]:
        """The cotangent of the angles in `rotate`. It is the same before and after the turn."""

    @abstractmethod
    def factors(self, maps: Float[Array, "*atoms n n"]) -> list[Array]:
        """Join the atoms' maps into a few Kronecker factors for `kronecker_apply`."""

    @abstractmethod
    def distance(self, first: Array, second: Array) -> Float[Array, ""]:
        """The largest difference in the value of any Pauli string, or a bound on it."""

    @abstractmethod
    def norm(self, packed: Array) -> Float[Array, ""]:
        """The divisor that normalises the state."""

    def table(self, angles: Float[Array, "*phases basis"]) -> Float[Array, "*phases 2 basis"]:
        """What `rotate` takes."""
        return jnp.stack(cos_sin(angles), axis=-2).astype(self.dtype)

    def _joined(self, sites: list[Array], most: int) -> list[Array]:
        """Transposed Kronecker products of groups of at most `most` sites, as even as can be."""
        groups = ceil(len(sites) / most)
        sizes = [(len(sites) + group) // groups for group in range(groups)]
        return [
            reduce(_kron, [site.T for site in sites[end - size : end]][::-1]).astype(self.dtype)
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
        return lambda rows, columns: (
            total[rows] * real[columns] - difference[rows] * imaginary[columns]
        )

    def state_bytes(self) -> int:
        return 2 ** (self.atoms + 1) * self.dtype.itemsize

    def working_bytes(self, times: int) -> int:
        return (24 + 2 * min(times, CHECKPOINTS)) * self.state_bytes()

    def rotate(self, packed: Array, table: Array) -> Array:
        (real, imaginary), (cos, sin) = packed.reshape(2, -1), table
        turned = jnp.concatenate([cos * real - sin * imaginary, cos * imaginary + sin * real])
        return in_own_shape(turned)

    def angle_cotangent(self, packed: Array, cotangent: Array) -> Array:
        (real, imaginary), (by_real, by_imaginary) = packed.reshape(2, -1), cotangent.reshape(2, -1)
        return by_imaginary * real - by_real * imaginary

    def factors(self, maps: Array) -> list[Array]:
        sites = [jnp.eye(2), *self._per_atom(maps)]
        return self._joined(sites, _KET_GROUP)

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
        if state.ndim == 1:
            return self.mixture(_pure(state))
        # The Hermitian part, which makes gradients Hermitian too.
        return self._interleave((state.real + state.imag + (state.real - state.imag).T) / 2)

    def mixture(self, span: Span) -> Array:
        """Pack a state of low rank."""
        kets, mixed = span.kets, span.mixing.T @ span.kets
        left = jnp.concatenate([mixed.real + mixed.imag, mixed.imag - mixed.real])
        return self._interleave(left.T @ jnp.concatenate([kets.real, kets.imag]))

    def start(self, state: Array | None, span: Span | None = None) -> Start:
        if state is None or state.ndim == 1:
            span = _pure(or_ground(state, self.atoms))
        fewest = _GUIDED_FROM.get(jax.default_backend(), _GUIDED_FROM["gpu"])
        worthwhile = span is not None and len(span.kets) << fewest <= 2**self.atoms
        return Start(self.pack(state), span if worthwhile else None)

    def unpack(self, packed: Array) -> Array:
        index, entries = jnp.arange(2**self.atoms), self.entries(packed)
        matrix, transpose = (
            entries(index[:, None], index[None]),
            entries(index[None], index[:, None]),
        )
        return lax.complex(matrix + transpose, matrix - transpose) / 2

    def entries(self, packed: Array) -> Entries:
        spread = jnp.asarray(spread_bits(self.atoms))
        return lambda rows, columns: take(packed, 2 * spread[rows] + spread[columns])

    def state_bytes(self) -> int:
        return 4**self.atoms * self.dtype.itemsize

    def working_bytes(self, times: int) -> int:
        return (12 + 2 * min(times, CHECKPOINTS)) * self.state_bytes()

    def rotate(self, packed: Array, table: Array) -> Array:
        # Entry (r, c) turns by θ = θᵣ − θ_c, which takes M to cos θ · M + sin θ · Mᵀ. Expanding the
        # table by a product, which XLA cannot fuse, lets it vectorise the loop over the state.
        inner = self._inner
        expansion = np.eye(2**inner, dtype=self.dtype)[:, np.concatenate(split_bits(inner))]
        table = transposed_product(table.reshape(-1, 2**inner).T, jnp.asarray(expansion))
        table = table.reshape(2, -1, 2, 4**inner)
        rows, columns = split_bits(self.atoms - inner)
        cos_r, sin_r = take(table[0, :, 0], rows), take(table[1, :, 0], rows)
        cos_c, sin_c = take(table[0, :, 1], columns), take(table[1, :, 1], columns)
        cos, sin = cos_r * cos_c + sin_r * sin_c, sin_r * cos_c - cos_r * sin_c
        matrix, transpose = self._with_transpose(packed)
        return in_own_shape(cos * matrix + sin * transpose)

    def angle_cotangent(self, packed: Array, cotangent: Array) -> Array:
        (matrix, transpose), (pull, pull_transpose) = map(self._with_transpose, (packed, cotangent))
        by_entry = in_own_shape(pull * transpose - matrix * pull_transpose)
        pairs, odd = divmod(self.atoms, 2)
        row_sums = [np.eye(2**size)[split_bits(size)[0]] for size in [2] * pairs + [1] * odd]
        return kronecker_apply(by_entry, [jnp.asarray(sums, self.dtype) for sums in row_sums])

    def factors(self, maps: Array) -> list[Array]:
        return self._joined(self._per_atom(maps), _DENSITY_GROUP)

    def distance(self, first: Array, second: Array) -> Array:
        values = all_values(second - first)
        return jnp.where(jnp.isnan(values), jnp.inf, abs(values)).max().astype(float)

    def norm(self, packed: Array) -> Array:
        return jnp.sum(packed[3 * spread_bits(self.atoms)].astype(float))

    @property
    def _inner(self) -> int:
        return min(self.atoms, _INNER_ATOMS)

    def _with_transpose(self, packed: Array) -> tuple[Array, Array]:
        """M and Mᵀ, each with a row for all the entries of the inner atoms."""
        blocks = packed.reshape(-1, 4**self._inner)
        row = lax.iota(np.uint32, len(blocks))
        mirrored = take(blocks, ((row & 0x55555555) << 1) | ((row >> 1) & 0x55555555))
        return blocks, _reorder_bits(mirrored, np.arange(2 * self._inner) ^ 1)

    def _interleave(self, matrix: Array) -> Array:
        inner, outer = self._inner, self.atoms - self._inner
        rows, columns = interleaved_indices(outer)
        blocks = matrix.reshape(2**outer, 2**inner, 2**outer, -1).swapaxes(1, 2)
        blocks = take(blocks.reshape(4**outer, -1), rows << outer | columns).astype(self.dtype)
        return in_own_shape(_reorder_bits(blocks, np.arange(2 * inner).reshape(2, -1).T.ravel()))


def _reorder_bits(blocks: Array, order: np.ndarray) -> Array:
    """Permute the bits of the column index."""
    return blocks.reshape(-1, *[2] * len(order)).transpose(0, *1 + order).reshape(blocks.shape)


def _pure(ket: Array) -> Span:
    return Span(ket[None], jnp.ones((1, 1), complex))


def _kron(inner: Array, outer: Array) -> Array:
    """outer ⊗ inner, from widened copies, so that the loop over entries vectorises."""
    size, copies = len(inner), len(outer)
    tiled = inner @ np.tile(np.eye(size), copies)
    repeated = outer @ np.eye(copies).repeat(size, axis=1)
    return (repeated[:, None] * tiled[None]).reshape(copies * size, -1)
