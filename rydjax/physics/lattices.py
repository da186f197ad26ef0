"""Atom positions, as arrays of shape (atoms, 2).

Any other array of shape (atoms,) or (atoms, 1 to 3) serves as positions too.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric


def chain(atoms: int, spacing: Numeric = 1.0) -> Float[Array, "atoms 2"]:
    """Atoms along the x axis."""
    return square(1, _checks.count(atoms, "atoms"), spacing=spacing)


def ring(atoms: int, spacing: Numeric = 1.0) -> Float[Array, "atoms 2"]:
    """A regular polygon about the origin whose neighbours are `spacing` apart."""
    atoms = _checks.count(atoms, "atoms")
    angles = 2 * np.pi * np.arange(atoms) / atoms
    radius = 0.5 / np.sin(np.pi / atoms) if atoms > 1 else 0.0
    return _scaled(radius * np.column_stack([np.cos(angles), np.sin(angles)]), spacing)


def square(
    rows: int, columns: int | None = None, *, spacing: Numeric = 1.0
) -> Float[Array, "atoms 2"]:
    """A square grid, numbered row by row. `columns` defaults to `rows`."""
    rows = _checks.count(rows, "rows")
    columns = rows if columns is None else _checks.count(columns, "columns")
    return _scaled([(x, y) for y in range(rows) for x in range(columns)], spacing)


def triangular(rows: Sequence[int] = (3, 4, 3), spacing: Numeric = 1.0) -> Float[Array, "atoms 2"]:
    """A triangular lattice with the given row lengths, numbered row by row.

    Atom 0 is at the origin. Each row is centred over the first, or half a spacing to the right
    where centring would leave the lattice. The default is the array of *Practical Quantum
    Reservoir Computing in Rydberg Atom Arrays*.

    >>> rj.lattices.triangular(rows=(3, 4, 3)).shape
    (10, 2)
    """
    if np.ndim(rows) != 1 or not len(rows):
        raise ValueError(f"`rows` must list the atoms in each row, like (3, 4, 3), got {rows!r}.")
    lengths = [_checks.count(length, "rows") for length in rows]
    sites = []
    for y, length in enumerate(lengths):
        excess = length - lengths[0]
        left = ((excess + y) % 2 - excess) / 2
        sites += [(left + x, y * np.sqrt(3) / 2) for x in range(length)]
    return _scaled(sites, spacing)


def disorder(
    key: PRNGKeyArray, positions: Numeric, sigma: Numeric, *, realisations: int | None = None
) -> Float[Array, "*realisations atoms dimensions"]:
    """Displace every coordinate by Gaussian noise of standard deviation `sigma`, a length.

    `realisations` adds a leading axis, whose entry i is drawn from `fold_in(key, i)`.
    """
    key = _checks.random_key(key)
    positions = _checks.finite(as_positions(positions), "positions")
    sigma = _checks.non_negative(_checks.scalar(sigma, "sigma"), "sigma")

    def draw(key: PRNGKeyArray) -> Array:
        return positions + sigma * jax.random.normal(key, positions.shape)

    if realisations is None:
        return draw(key)
    indices = jnp.arange(_checks.count(realisations, "realisations"))
    return jax.vmap(lambda i: draw(jax.random.fold_in(key, i)))(indices)


def as_positions(positions: Numeric) -> Float[Array, "atoms dimensions"]:
    """Convert to one row of coordinates per atom. A vector places atoms on a line."""
    array = _checks.as_array(positions, "positions")
    if array.ndim not in (1, 2) or not array.size or array.size > 3 * len(array):
        raise ValueError(
            f"`positions` must have shape (atoms,) or (atoms, 1 to 3), got shape {array.shape}."
        )
    with jax.ensure_compile_time_eval():
        return array if array.ndim == 2 else array[:, None]


def _scaled(sites: np.ndarray | list, spacing: Numeric) -> Array:
    spacing = _checks.positive(_checks.scalar(spacing, "spacing"), "spacing")
    return spacing * np.asarray(sites, dtype=float)
