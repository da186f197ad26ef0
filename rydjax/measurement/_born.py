"""Draw joint outcomes from a state, with any Pauli basis for each atom and shot.

Atoms are measured in turn, each conditioned on the earlier ones. For the first few, the *head*, all
branches are computed once and shared by the shots, which only walk down that tree. For the rest, a
shot follows its own branch. The split between the two is chosen to cost least.

A branch is what is left of the state: a ket's amplitudes, or a density matrix's Pauli values.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from rydjax.measurement._interface import View
from rydjax.physics._tensors import interleaved_indices, spread_bits, take
from rydjax.physics.pauli import all_values

Prefixes = Callable[[int], Int[np.ndarray, "settings head"]]
"""The distinct bases that the first so many atoms can have, sorted, with 0 to 2 for X to Z."""

_LARGEST_TREE = 2**25  # entries in one level, unless the state itself is larger
_OWN_BRANCH_COST = 4  # of an entry that a shot handles by itself, against one in the tree

# [basis, outcome] of one atom: the bra that projects a ket, and the weights of I, X, Y and Z.
_BRAS = np.array([[[1, 1], [1, -1]], [[1, -1j], [1, 1j]], np.sqrt(2) * np.eye(2)]) / np.sqrt(2)
_PROJECTORS = np.array([[np.r_[1, sign * axis] / 2 for sign in (1, -1)] for axis in np.eye(3)])

_apart = lax.optimization_barrier  # or XLA would compute a result again in each later lookup


class Split(NamedTuple):
    head: int
    tree_entries: int
    """In the tree's largest level."""
    shot_entries: int
    """In a shot's own branch."""


def cheapest_split(prefixes: Prefixes, atoms: int, mixed: bool, shots: int) -> Split:
    digit = 4 if mixed else 2
    options, built, largest = [], 0, digit**atoms
    for head in range(atoms + 1):
        level = len(prefixes(head)) * 2**head * digit ** (atoms - head)
        if level > max(_LARGEST_TREE, 2 * digit**atoms):
            break
        built, largest, own = built + level, max(largest, level), 2 ** (atoms - head)
        options.append((built + _OWN_BRANCH_COST * shots * own, Split(head, largest, own)))
    return min(options)[1]


def sampler(
    state: View, atoms: int, prefixes: Prefixes, head: int
) -> Callable[[Int[Array, "atoms shots"], Float[Array, " shots"]], Int[Array, "atoms shots"]]:
    """A function from bases, and a uniform number for each shot, to bits."""
    mixed = state.ket is None
    if state.ket is None:
        root = all_values(state.entries(*interleaved_indices(atoms)).astype(float))
    else:
        root = state.ket.astype(complex)
    maps = _PROJECTORS if mixed else _BRAS

    def weight(branches: Array, axis: int) -> Array:
        if mixed:  # the value of the identity; rounding can leave it just below zero
            return jnp.maximum(jnp.take(branches, 0, axis=axis), 0.0)
        return jnp.sum(branches.real**2 + branches.imag**2, axis=axis)

    # Each branch owns a part of [0, 1), which its two outcomes divide.
    tree, levels = _apart(root)[None, None], []  # (settings, outcomes, entries)
    lower, width = jnp.zeros((1, 1)), jnp.ones((1, 1))
    for atom in range(head):
        parents, axes, children = _links(prefixes(atom), prefixes(atom + 1))
        digits = take(tree, parents).reshape(len(parents), 2**atom, 1, maps.shape[-1], -1)
        terms = [
            digits[..., d, :] * maps[axes, :, d][:, None, :, None] for d in range(maps.shape[-1])
        ]
        tree = _apart(reduce(jnp.add, terms))
        chance = _apart(_chance_of_zero(jnp.moveaxis(weight(tree, -1), -1, 0)))
        lower, width = take(lower, parents), take(width, parents)
        divide = lower + width * chance
        levels.append((children, jnp.select([chance >= 1, chance <= 0], [2.0, -1.0], divide)))
        lower, width = (
            _apart(jnp.stack(pair, axis=-1)).reshape(len(parents), -1)
            for pair in [(lower, divide), (width * chance, width * (1 - chance))]
        )
        tree = tree.reshape(len(parents), 2 ** (atom + 1), -1)

    def draw(bases: Array, uniform: Array) -> Array:
        setting = outcome = jnp.zeros(len(uniform), np.int32)
        for atom, (children, divides) in enumerate(levels):
            if len(divides) > 1:
                setting = take(jnp.asarray(children), 3 * setting + bases[atom])
            bit = uniform >= take(divides.ravel(), (setting << atom) + outcome)
            outcome = _apart(2 * outcome + bit)
        bits = [outcome >> shift & 1 for shift in reversed(range(head))]
        leaf = (setting << head) + outcome
        uniform = jnp.maximum(uniform - take(lower.ravel(), leaf), 0.0) / take(width.ravel(), leaf)

        tail = atoms - head
        if mixed:  # in a known basis, only strings of its letters and I matter
            code = sum((bases[head + i] + 1) << 2 * (tail - 1 - i) for i in range(tail))
            offsets = jnp.asarray(3 * spread_bits(tail))[:, None] & jnp.atleast_2d(code)
        else:
            offsets = jnp.arange(2**tail)[:, None]
        starts = leaf.astype(int) * tree.shape[-1]
        branch = take(tree.ravel(), starts[None] + offsets)  # (entries, shots)
        for atom in range(head, atoms):
            first, second = branch.reshape(2, -1, len(uniform))
            if mixed:
                options = [first + second, first - second]
            else:
                bras = take(jnp.asarray(_BRAS), bases[atom])[None]
                options = [bras[..., o, 0] * first + bras[..., o, 1] * second for o in (0, 1)]
            bit, uniform = _decide(_chance_of_zero([weight(x, 0) for x in options]), uniform)
            branch = jnp.where(bit[None], options[1], options[0])
            bits.append(bit)
        return jnp.stack(bits)

    return draw


def _links(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each longer prefix's parent and last basis, and the child of each (parent, basis)."""
    place = 3 ** np.arange(above.shape[1])[::-1]
    parents, axes = np.searchsorted(above @ place, below[:, :-1] @ place), below[:, -1]
    children = np.zeros(3 * len(above), np.int32)
    children[3 * parents + axes] = np.arange(len(below))
    return parents, axes, children


def _chance_of_zero(weights: Array | list[Array]) -> Array:
    zero, one = weights
    return jnp.where(one > 0, zero / (zero + one), 1.0)


def _decide(chance: Array, uniform: Array) -> tuple[Array, Array]:
    """A bit, and what is left of the uniform number, stretched back to [0, 1)."""
    bit = (uniform >= chance) & (chance < 1)
    return bit.astype(np.int32), jnp.where(bit, (uniform - chance) / (1 - chance), uniform / chance)
