"""The outliers in the Neighbors panel, against SciPy's neighbors."""

import numpy as np
import pytest
import torch
import traitlets
from scipy.spatial import KDTree

import workbench as wb
from tests.view.looking import control, layer, layer_names, text


@pytest.fixture
def points():
    """A sphere of 642 points, a lone stray, and a clump of four."""
    clump = torch.tensor([0, 0, -1.6]) + 0.01 * torch.eye(4, 3)
    return torch.cat([wb.examples.sphere(3).verts, torch.tensor([[0, 1.6, 0]]), clump])


@pytest.fixture
def lab(points):
    lab = wb.explore(points)
    lab.panel = "neighbors"
    return lab


def run(code):
    exec(code, scope := {})
    return scope


def test_they_follow_k_and_the_code_finds_the_same(lab):
    for k, expected in (3, [642]), (16, [642, 643, 644, 645, 646]):
        control(lab, "k").children[0].value = k
        assert layer(lab, "Outliers").ids.tolist() == expected
        assert f"Outliers {len(expected)}" in text(lab)
        scope = run(lab.code)
        assert scope["outliers"].nonzero()[:, 0].tolist() == expected
        assert len(scope["inliers"].verts) == 647 - len(expected)


def test_they_follow_sigma_and_can_be_turned_off(lab, points):
    control(lab, "outlier_sigma").children[0].value = 1
    spacings = KDTree(points).query(points, 17)[0][:, 1:].mean(1)
    expected = np.flatnonzero(spacings > spacings.mean() + 0.1 * spacings.std(ddof=1))
    assert layer(lab, "Outliers").ids.tolist() == expected.tolist()
    lab.outlier_sigma = 100
    assert "No outliers." in text(lab)
    with pytest.raises(traitlets.TraitError, match="outlier_sigma must be at least 0"):
        lab.outlier_sigma = -1
    lab.outlier_sigma, control(lab, "outliers").value = 2, False
    assert ("Outliers" in layer_names(lab), "find_outliers" in lab.code) == (False, False)


def test_they_are_marked_where_they_were_before_smoothing_pulled_them_in(lab, points):
    np.testing.assert_array_equal(layer(lab, "Outliers").positions, points[642:])
    assert "where they were before smoothing" in text(lab)
    lab.before = True
    assert "where they were before smoothing" not in text(lab)


def test_a_nan_point_is_not_counted_and_a_repair_keeps_the_numbering(points):
    points[0] = torch.nan
    lab = wb.explore(points)
    lab.panel, lab.k = "neighbors", 3
    assert "1 outlier (0.15%)." in text(lab)
    assert run(lab.code)["inliers"].verts.isfinite().all()
    lab.repairs = True
    assert layer(lab, "Outliers").ids.tolist() == run(lab.code)["outlier_idx"].tolist() == [642]


def test_a_k_that_is_too_slow_for_a_slider_is_left_to_the_code(lab, monkeypatch):
    monkeypatch.setattr("workbench.view.panels.outliers._MAX_NEIGHBORS", 647 * 50)
    lab.k = 51
    assert "Above K = 50" in text(lab)
    assert "Outliers" not in layer_names(lab)
    assert run(lab.code)["outliers"][642:].all()
