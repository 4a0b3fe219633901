"""Large meshes and clouds: drawn whole up to `max_faces`, and reduced above it."""

import numpy as np
import pytest

from tests.browser import looks
from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

NUM_VERTICES, NUM_FACES = 163_842, 327_680


def test_a_large_mesh_is_whole_at_rest_and_a_slider_sends_its_positions_but_no_faces(pad):
    viewer = pad.show("viewer = wb.explore(wb.examples.noisy(wb.examples.sphere(7)))")
    assert viewer.layers()["surface"]["triangles"] == NUM_FACES
    assert "Reduced" not in viewer.text("legend")
    assert 12 * NUM_FACES in pad.take_buffer_sizes()

    viewer.press("steps", "ArrowRight")
    viewer.expect("code", "steps=11")
    last = pad.python("viewer.result.verts[-1].tolist()")
    drawn_last = "return [...viewport.positions('mesh', 'surface').slice(-3)];"
    poll(lambda: viewer.viewport(drawn_last) == last, "the smoother mesh")
    viewer.wait_until_at_rest()
    assert viewer.layers()["surface"]["triangles"] == NUM_FACES
    *draft, whole = sorted(pad.take_buffer_sizes())
    assert whole == 12 * NUM_VERTICES
    assert sum(draft) < whole / 2


def test_noise_melts_in_the_drafts_while_lambda_moves(pad):
    def roughness_of_the_next_draft(act):
        before = viewer.status()["scenesDrawn"]
        act()
        poll(lambda: viewer.status()["scenesDrawn"] > before, "a draft")
        assert viewer.layers()["surface"]["triangles"] < NUM_FACES / 10
        assert not viewer.is_at_rest()
        gray = viewer.screenshot("plot").mean(-1)
        row, column = np.array(gray.shape) // 2
        return np.abs(np.diff(gray[row - 60 : row + 60, column - 60 : column + 60])).mean()

    viewer = pad.show(
        """
        viewer = wb.explore(wb.examples.noisy(wb.examples.sphere(7)))
        viewer.lam, viewer.mu, viewer.selected, viewer.marks, viewer.panel = 0, 0, None, [], "smoothing"
        viewer._widget()
        viewer._widgets[1]._complete = lambda content: None  # Holds each draft on screen.
        """
    )
    noisy = roughness_of_the_next_draft(lambda: viewer.press("lam", "ArrowRight"))
    assert roughness_of_the_next_draft(lambda: viewer.press("lam", "End")) < noisy / 2


def test_a_mesh_above_the_limit_is_reduced_but_for_its_defects_and_the_clicked_spot(pad):
    def rows(layer):
        return set(map(tuple, viewer.positions(layer)))

    viewer = pad.show(
        """
        viewer = wb.explore(wb.examples.damaged(wb.examples.sphere(5)), max_faces=10_000)
        viewer.selected = None
        """
    )
    assert 1000 < viewer.layers()["surface"]["triangles"] < 10_000
    assert "Reduced to" in viewer.text("legend")
    assert viewer.layers()["Degenerate faces"]["points"] == 6
    coarse = rows("surface")
    viewer.click("vertex")
    near = poll(lambda: rows("Neighbors"), "the neighbors")
    assert not near <= coarse
    assert near <= rows("surface")
    assert pad.python("len(viewer.result.verts)") == 10_242


def test_a_cloud_is_whole_up_to_the_limit_and_thinned_above_it(pad):
    viewer = pad.show("points = wb.examples.sphere(7).verts\nviewer = wb.show(points)")
    assert viewer.layers()["points"]["points"] == NUM_VERTICES
    viewer = pad.show("viewer = wb.show(points, max_faces=10_000)")
    count = viewer.layers()["points"]["points"]
    assert f"Reduced to {count:,} of {NUM_VERTICES:,} points" in viewer.text("legend")
    assert np.mean(looks.drawn(viewer.pixels())) > 0.05
