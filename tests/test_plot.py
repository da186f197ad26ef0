import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import rydjax as rj


@pytest.fixture
def ax():
    return Figure().subplots()


def test_layout_puts_a_line_of_atoms_on_the_x_axis(ax):
    assert rj.plot.layout(rj.RydbergArray([0, 1.1]), ideal=[0, 1], ax=ax) is ax
    assert_allclose(ax.collections[1].get_offsets(), [[0, 0], [1.1, 0]])
    assert [text.get_text() for text in ax.texts] == ["0", "1"]


def test_phase_diagram_has_x_across_and_skips_failed_realisations(ax):
    values = np.linspace(0.38, 0.53, 6).reshape(3, 2, 1).repeat(2, axis=2)
    values[1, 1, 0] = np.nan
    assert rj.plot.phase_diagram([1, 2, 3], [0, 1], values, ax=ax) is ax
    mesh, boundary = ax.collections
    assert_allclose(mesh.get_array().filled(), values[..., 1].T)
    assert_allclose(boundary.levels, [0.46])
    with pytest.raises(ValueError, match=r"shape \(2, 3"):
        rj.plot.phase_diagram([0, 1], [1, 2, 3], values, ax=ax)


def test_capacity_bars_stack_by_degree(ax):
    assert rj.plot.capacity_bars([0.1, 10.0], {2: [5, 6], 1: [[1, 3], [4, 4]]}, ax=ax) is ax
    assert [(bar.get_y(), bar.get_height()) for bar in ax.patches] == [
        (0, 2),
        (0, 4),
        (2, 5),
        (4, 6),
    ]


def test_band_spans_one_standard_deviation(ax):
    assert rj.plot.band([0, 1], [[1, 3], [5, 5]], ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata(), [2, 5])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 3, 5}


def test_predictions_are_named(ax):
    assert rj.plot.predictions([1, 2], {"ours": [1, 3]}, ax=ax) is ax
    assert [(line.get_label(), list(line.get_ydata())) for line in ax.lines] == [
        ("target", [1, 2]),
        ("ours", [1, 3]),
    ]
