"""The exact first and second moments of outcomes in one shot."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rydjax._memory import require_memory
from rydjax.measurement._readout_error import average_as_operator
from rydjax.physics import pauli


class _Expansion(NamedTuple):
    """Products of pairs of strings, each written as a sum of terms."""

    strings: tuple[str, ...]
    """The distinct strings among the terms."""
    string_of_term: np.ndarray
    pair_of_term: np.ndarray
    """A flat index into the upper triangle of the matrix of pairs."""
    uses: np.ndarray
    """(terms, atoms): how many of the pair's two strings have a letter on the atom."""
    present: np.ndarray
    """(terms, atoms): whether the term has."""


def outcome_moments(
    strings: tuple[str, ...], entries: pauli.Entries, bit_values: Array, chances: Array | None
) -> tuple[Float[Array, " strings"], Float[Array, "strings strings"]]:
    """Each string's mean outcome, and each pair's mean product, in shots that match them.

    A pair that no shot can match gets 0.
    """
    atoms, size = len(strings[0]), len(strings) + 1
    expansion = _expand(("I" * atoms, *strings), misread=chances is not None)
    terms = pauli.expectations(expansion.strings, entries)[expansion.string_of_term]
    if chances is not None:  # each atom contributes a + b·P, which depends on the value's power
        factors = jnp.stack([average_as_operator(bit_values**k, chances) for k in range(3)])
        factors = jnp.broadcast_to(factors, (3, 2, atoms))
        for atom in range(atoms):
            terms *= factors[:, :, atom].ravel()[
                2 * expansion.uses[:, atom] + expansion.present[:, atom]
            ]
    upper = jax.ops.segment_sum(terms, expansion.pair_of_term, size**2).reshape(size, size)
    moments = upper + jnp.triu(upper, 1).T
    return moments[0, 1:], moments[1:, 1:]


@lru_cache(maxsize=16)
def _expand(strings: tuple[str, ...], misread: bool) -> _Expansion:
    codes = pauli.as_codes(strings)
    pairs = np.triu_indices(len(codes))
    first, second = codes[pairs[0]], codes[pairs[1]]
    rows = np.flatnonzero(((first == second) | (first == 0) | (second == 0)).all(axis=1))
    letters, uses = np.maximum(first, second), (first > 0).astype(np.int8) + (second > 0)

    if misread:  # every subset of the pair's letters is a term
        terms = int(np.sum(2.0 ** np.sum(uses[rows] > 0, axis=1)))
        require_memory(
            terms * (64 + 8 * codes.shape[1]),
            "The covariance of these observables under readout error",
            "Try fewer or shorter strings, or real shots.",
        )
        present = np.zeros_like(uses[rows])
        for atom, unit in enumerate(np.eye(codes.shape[1], dtype=np.int8)):
            used = uses[rows, atom] > 0
            rows, present = np.r_[rows, rows[used]], np.r_[present, present[used] + unit]
    else:  # letters that both strings have square to 1
        present = (uses[rows] == 1).astype(np.int8)

    term_codes = letters[rows] * present
    numbers = term_codes @ 4 ** np.arange(codes.shape[1])
    _, distinct, string_of_term = np.unique(numbers, return_index=True, return_inverse=True)
    spelt = tuple("".join("IXYZ"[code] for code in row) for row in term_codes[distinct])
    return _Expansion(
        spelt, string_of_term, (pairs[0] * len(codes) + pairs[1])[rows], uses[rows], present
    )
