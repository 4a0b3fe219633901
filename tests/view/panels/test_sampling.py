import re

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import workbench as wb
from tests.view.looking import click, control, text, trace, xyz


@pytest.mark.parametrize("method", ["random", "even", "farthest"])
@pytest.mark.parametrize("cloud", [False, True])
def test_the_samples_are_those_of_the_code_and_their_gap_is_stated(ball, cloud, method):
    state, scope = torch.get_rng_state(), {}
    lab = wb.explore(wb.Mesh(ball.verts) if cloud else ball)
    lab.panel, lab.sampling = "sampling", method
    control(lab, "num_samples").children[0].value = 50
    exec(lab.code, scope)
    expected = scope["samples"].points if "samples" in scope else scope["result"].verts[scope["idx"]]
    assert len(expected) == 50
    np.testing.assert_array_equal(xyz(trace(lab, "Samples")), expected)
    least = KDTree(expected).query(expected, [2])[0].min()
    assert float(re.search(r"Least (\S+)", text(lab))[1]) == pytest.approx(least, rel=0.01)
    assert (least > 0.25) == (method != "random")
    assert torch.equal(state, torch.get_rng_state())


def test_a_click_on_a_sample_gives_its_face(ball):
    lab = wb.explore(ball)
    lab.panel = "sampling"
    click(lab, 17, "sample")
    samples = wb.sample_surface(lab.result, 2000, generator=torch.Generator().manual_seed(0))
    assert "Sample 17 " in text(lab)
    assert f"Face {samples.face_idx[17]} Weights {samples.bary[17, 0]:.3g}" in text(lab)
    lab.num_samples = 10
    assert lab.selected is None


def test_more_farthest_points_than_vertices_gives_each_finite_one(ball):
    ball.verts[0] = torch.nan
    lab = wb.explore(ball)
    lab.panel, lab.sampling = "sampling", "farthest"
    assert sorted(trace(lab, "Samples").customdata) == list(range(1, 162))
    assert "only 161 finite points" in text(lab)
