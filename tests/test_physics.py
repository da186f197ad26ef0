"""Lattices, states and Pauli strings."""

from itertools import product

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import rydjax as rj

pytestmark = pytest.mark.core


def test_the_papers_lattice_is_numbered_as_by_its_authors():
    x = [0, 1, 2, -0.5, 0.5, 1.5, 2.5, 0, 1, 2]
    y = np.repeat([0, 1, 2], [3, 4, 3]) * np.sqrt(3) / 2
    assert_allclose(rj.lattices.triangular(rows=(3, 4, 3), spacing=2), 2 * np.c_[x, y])


@pytest.mark.parametrize(
    ("positions", "bonds"),
    [
        (rj.lattices.chain(5, 1.5), 4),
        (rj.lattices.ring(5, 1.5), 5),
        (rj.lattices.ring(2, 1.5), 1),
        (rj.lattices.square(2, 3, spacing=1.5), 7),
        (rj.lattices.square(3, spacing=1.5), 12),
        (rj.lattices.triangular((3, 3, 3), 1.5), 16),
        (rj.lattices.triangular((3, 2, 1), 1.5), 9),
    ],
)
def test_neighbours_are_one_spacing_apart(positions, bonds):
    distances = pdist(positions)
    assert distances.min() == pytest.approx(1.5)
    assert np.isclose(distances, 1.5).sum() == bonds


def test_disorder_is_a_length_and_each_realisation_has_its_own_key():
    key, ideal = jax.random.key(0), rj.lattices.chain(10, spacing=5)
    stack = rj.lattices.disorder(key, ideal, sigma=0.04, realisations=500)
    assert np.std(np.asarray(stack) - np.asarray(ideal)) == pytest.approx(0.04, rel=0.03)
    assert_allclose(stack[7], rj.lattices.disorder(jax.random.fold_in(key, 7), ideal, 0.04))


@pytest.mark.parametrize("rank", [None, 3], ids=["ket", "mixed"])
@pytest.mark.parametrize("atoms", [1, 3, 4])
def test_every_pauli_string_matches_its_matrix(atoms, rank):
    rng = np.random.default_rng(atoms)
    state = reference.random_state(rng, atoms, rank)
    strings = ["".join(letters) for letters in product("IXYZ", repeat=atoms)]
    strings = [*rng.permutation(strings), *strings[:3]]  # any order, with repeats
    assert_allclose(rj.expect(strings, state), reference.expect(strings, state), atol=1e-14)


def test_product_states_and_both_spellings():
    state = rj.states.product("g+ir-j")
    assert_allclose(rj.expect(["Z0", "X1", "Y2", "Z3", "X4", "Y5"], state), [1, 1, 1, -1, -1, -1])
    assert_allclose(rj.expect(["Z3 X1", "X1Z3", "IXIZII"], rj.states.density_matrix(state)), -1)


def test_expect_on_a_stack_of_kets_with_a_density_matrixs_shape():
    values = jax.vmap(lambda ket: rj.expect(["Z0", "Z1"], ket))(np.eye(4))
    assert_array_equal(values, [[1, 1], [1, -1], [-1, 1], [-1, -1]])


def test_paulis_on_chosen_sites():
    assert rj.paulis(5, "Z", 3, sites=[4, 1]) == ["Z1", "Z4", "Z1 Z4"]
    assert len(rj.paulis(10, sites=range(2, 10))) == 128
