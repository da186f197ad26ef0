"""Pauli strings, and their expectation values without operator matrices."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from itertools import combinations, product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from rydjax import _checks
from rydjax.physics._tensors import kronecker_apply, take

Entries = Callable[[Int[Array, " basis"], Int[Array, " basis"]], Float[Array, " basis"]]
"""Looks up Re ρ + Im ρ at given rows and columns. That real matrix determines ρ."""

_LOOKUPS_AT_ONCE = 2**20
_SIGN_BY_Y_COUNT = np.array([1.0, -1.0, -1.0, 1.0])  # modulo 4
_TO_PAULI = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1, -1, 0], [1, 0, 0, -1]]).T


class ProductEntries(NamedTuple):
    """The lookup of a product state, whose Pauli values need no sum over the basis."""

    lookup: Entries
    spins: Float[Array, "atoms 3"]

    def __call__(self, rows: Array, columns: Array) -> Array:
        return self.lookup(rows, columns)


def paulis(
    atoms: int, axes: str = "XZ", max_weight: int = 2, *, sites: Iterable[int] | None = None
) -> list[str]:
    """Every Pauli string with at most `max_weight` letters from `axes`.

    They are ordered by weight, then by sites, then by letters. `sites` restricts them to some
    of the atoms.

    >>> rj.paulis(2)
    ['X0', 'Z0', 'X1', 'Z1', 'X0 X1', 'X0 Z1', 'Z0 X1', 'Z0 Z1']
    >>> len(rj.paulis(10, axes="XZ", max_weight=2))
    200
    """
    atoms = _checks.count(atoms, "atoms")
    chosen = range(atoms) if sites is None else sorted(_checks.sites(sites, "sites", atoms))
    axes = as_axes(axes)
    return [
        " ".join(f"{letter}{site}" for letter, site in zip(letters, support, strict=True))
        for weight in range(1, min(_checks.count(max_weight, "max_weight"), atoms) + 1)
        for support in combinations(chosen, weight)
        for letters in product(axes, repeat=weight)
    ]


def as_axes(axes: str) -> str:
    if not isinstance(axes, str) or not axes or len(set(axes) & set("XYZ")) != len(axes):
        raise ValueError(f"`axes` must be distinct letters from 'XYZ', got {axes!r}.")
    return axes


def as_strings(observables: str | Iterable[str], atoms: int) -> tuple[str, ...]:
    """Check Pauli strings, and spell each with one letter per atom."""
    if isinstance(observables, str) or not isinstance(observables, Iterable):
        observables = [observables]
    strings = []
    for string in observables:
        if not isinstance(string, str):
            raise ValueError(
                f"`observables` must be Pauli strings like 'X0 Z3' or 'XIIZ', got {string!r:.80}."
            )
        strings.append(_spell_out(str(string), atoms))
    if not strings:
        raise ValueError("`observables` must hold at least one Pauli string, got none.")
    return tuple(strings)


@lru_cache(maxsize=2**14)
def _spell_out(string: str, atoms: int) -> str:
    if re.fullmatch(r"[IXYZ]+", string):
        if len(string) != atoms:
            raise ValueError(
                f"`observables`: {string!r} must have one letter for each of the {atoms} atoms, "
                f"got {len(string)}."
            )
        return string
    if not re.fullmatch(r"(\s*[IXYZ]\d+)+\s*", string):
        raise ValueError(f"`observables` must be spelt like 'X0 Z3' or 'XIIZ', got {string!r}.")
    letters, sites = zip(*re.findall(r"([IXYZ])(\d+)", string), strict=True)
    sites = _checks.sites(map(int, sites), f"observables: {string}", atoms)
    letter_at = dict(zip(sites, letters, strict=True))
    return "".join(letter_at.get(site, "I") for site in range(atoms))


def state_entries(state: Array) -> Entries:
    """The lookup for a ket or a density matrix."""

    def entries(rows: Array, columns: Array) -> Array:
        if state.ndim == 1:
            values = take(state, rows) * take(state, columns).conj()
        else:
            values = take(state.ravel(), rows.astype(int) * len(state) + columns)
        return values.real + values.imag

    return entries


def expectations(strings: tuple[str, ...], entries: Entries) -> Float[Array, " strings"]:
    """⟨P⟩ in double precision for strings with one letter per atom.

    A string that flips the bits f and signs the bits s has ⟨P⟩ = ± Σₐ (−1)^(a·s) M[a, a ⊕ f], with
    M = Re ρ + Im ρ. Strings with the same f share that line of M.
    """
    if isinstance(entries, ProductEntries):
        values = jnp.pad(entries.spins, ((0, 0), (1, 0)), constant_values=1)
        return reduce(jnp.multiply, values[factors(as_codes(strings))])

    atoms = len(strings[0])
    high, low = 2 ** (atoms // 2), 2 ** (atoms - atoms // 2)

    def signs(masks: Array, size: int) -> Array:
        parity = lax.population_count(masks[:, None] & jnp.arange(size)[None]) & 1
        return (1 - 2 * parity).astype(float)

    def sum_line(masks: tuple[Array, Array]) -> Array:
        flips, signed = masks
        rows = jnp.arange(2**atoms)
        line = entries(rows, rows ^ flips).astype(float).reshape(high, low)
        return jnp.sum(signs(signed // low, high) @ line * signs(signed % low, low), axis=1)

    groups, order = _group_by_flips(strings)
    at_once = max(_LOOKUPS_AT_ONCE >> atoms, 1)
    sums = [lax.map(sum_line, group, batch_size=at_once).ravel() for group in groups]
    y_counts = [string.count("Y") % 4 for string in strings]
    return jnp.concatenate(sums)[order] * _SIGN_BY_Y_COUNT[y_counts]


def all_values(interleaved: Float[Array, " entries"]) -> Float[Array, " strings"]:
    """⟨P⟩ for all 4^N strings, in base 4 with the digits I, X, Y, Z, from an interleaved M."""
    pairs, odd = divmod(interleaved.size.bit_length() // 2, 2)
    blocks = [np.kron(_TO_PAULI, _TO_PAULI)] * pairs + [_TO_PAULI] * odd
    values = kronecker_apply(interleaved, [jnp.asarray(f, interleaved.dtype) for f in blocks])
    index = lax.iota(np.uint32, values.size)
    y_count = lax.population_count(index >> 1 & ~index & 0x55555555)
    return jnp.where((y_count + 1) & 2, -values, values)


def action(string: str) -> tuple[Int[np.ndarray, " basis"], Float[np.ndarray, " basis"]]:
    """The string takes basis ket a to i^(number of Ys) · signs[a] times ket flipped[a]."""
    basis = np.arange(2 ** len(string))
    parity = np.bitwise_count(basis & _mask(string, "YZ")) & 1
    return basis ^ _mask(string, "XY"), 1.0 - 2.0 * parity


def _mask(string: str, letters: str) -> int:
    return int("".join("01"[letter in letters] for letter in string), 2)


def as_codes(strings: Iterable[str]) -> Int[np.ndarray, "strings atoms"]:
    """Strings of equal length as the digits 0 to 3 for I, X, Y and Z."""
    return np.array([["IXYZ".index(letter) for letter in string] for string in strings], np.int8)


def factors(codes: Int[np.ndarray, "strings atoms"]) -> tuple[np.ndarray, np.ndarray]:
    """The sites and the letters of each string, in columns that are filled up with I."""
    sites = np.argsort(codes == 0, axis=1)[:, : max(np.sum(codes > 0, axis=1).max(), 1)]
    return sites.T, np.take_along_axis(codes, sites, 1).T


def _group_by_flips(
    strings: tuple[str, ...],
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Rectangular groups of (flip masks, their sign masks), and each string's place in them."""

    sharing: dict[int, list[int]] = defaultdict(list)
    for index, string in enumerate(strings):
        sharing[_mask(string, "XY")].append(index)
    by_size: dict[int, list[int]] = defaultdict(list)
    for flips, members in sharing.items():
        by_size[len(members).bit_length()].append(flips)

    signed = np.array([_mask(string, "YZ") for string in strings])
    groups, slots = [], []
    for flips in by_size.values():
        width = max(len(sharing[flip]) for flip in flips)
        members = np.array([np.resize(sharing[flip], width) for flip in flips])
        groups.append((np.array(flips), signed[members]))
        slots.append(members.ravel())
    return groups, np.unique(np.concatenate(slots), return_index=True)[1]
