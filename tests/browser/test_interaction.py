"""The workbench's sliders, panels and code."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.browser import looks
from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_each_tab_draws_its_own_layers(pad):
    viewer = pad.show("viewer = wb.explore(ball, target=sphere)")
    for tab, shown in ("Sampling", "Samples"), ("Gradients", "Descent"):
        viewer.button(tab).click()
        poll(lambda shown=shown: shown in viewer.layers(), shown)
    assert "Samples" not in viewer.layers()
    viewer.button("Neighbors").click()
    viewer.root.get_by_label("Normals estimated from K").click()
    poll(lambda: "Normals" in viewer.layers(), "the normals")
    viewer.press("k", "End")
    poll(lambda: viewer.box("k").input_value() == "4096", "K to reach its end")
    viewer.button("Smoothing").click()
    viewer.button("Tune to the target").click()
    poll(lambda: viewer.box("lam").input_value() != "0.5", "the tuning")
    assert viewer.messages() == ""


def test_dragging_k_has_a_visible_effect_even_with_nothing_selected(pad):
    viewer = pad.show("viewer = wb.explore(ball)\nviewer.selected = None")
    before = viewer.pixels()
    viewer.drag("k", 25)
    viewer.expect("details", "Smoothing follows the mesh's edges, not K.")
    poll(lambda: f"neighbor {pad.python('viewer.k')}" in viewer.text("legend"), "the legend to follow")
    assert pad.python("viewer.k") > 16
    assert looks.changed(viewer.pixels(), before) > 0.05

    over_edges = viewer.positions()
    viewer.button("Smooth over the K nearest").click()
    poll(lambda: not np.array_equal(viewer.positions(), over_edges), "K to reach the smoothing")


def test_before_after_and_both(pad):
    viewer = pad.show("viewer = wb.explore(ball)")
    noisy, smooth = pad.python("[ball.verts.tolist(), wb.taubin_smooth(ball).verts.tolist()]")
    assert viewer.positions().tolist() == smooth
    viewer.button("Before").click()
    poll(lambda: viewer.positions().tolist() == noisy, "the input")
    assert "This is the input" in viewer.text("legend")

    viewer.button("Both").click()
    poll(lambda: viewer.layers("before"), "the grid")
    assert viewer.positions(structure="before").tolist() == noisy
    assert viewer.positions(structure="mesh").tolist() == smooth
    assert viewer.root.locator(".wb-cell-title").all_inner_texts() == ["Before", "After smoothing"]

    viewer.button("After").click()
    poll(lambda: not viewer.layers("before"), "the grid to go")
    assert viewer.positions().tolist() == smooth


def test_the_code_runs_as_pasted_on_this_input_and_in_its_numbering(pad):
    viewer = pad.show(
        """
        verts = ball.verts.clone()
        verts[0] = torch.nan
        scan, mesh = wb.Mesh(verts, ball.faces), sphere
        viewer = wb.explore(scan)
        """
    )
    viewer.button("Repair").click()
    viewer.expect("code", "wb.repair(")
    viewer.button("Neighbors").click()
    viewer.expect("code", "wb.knn(")
    pad.run("scan = sphere")
    pad.run(viewer.root.locator(".wb-source").inner_text())

    assert pad.python("result.verts.tolist()") == viewer.positions().tolist()
    kept = np.array(pad.python("ball.verts[1:].tolist()"))
    assert pad.python("near_idx.tolist()") == (1 + KDTree(kept).query(kept, 17)[1][:, 1:]).tolist()


def test_the_upright_axis_is_linked_both_ways(pad):
    def highest():
        """The axis whose end of the sphere is highest on screen."""
        return "xyz"[np.argmin([viewer.project(end)[1] for end in ends])]

    viewer = pad.show("viewer = wb.show(sphere)")
    ends = pad.python("sphere.verts.argmax(0).tolist()")
    assert highest() == "z"
    viewer.button("z up").click()
    poll(lambda: highest() == "y", "y to be up")
    pad.expect("viewer.up", "y")
    pad.run("viewer.up = 'z'")
    poll(lambda: highest() == "z", "z to be up")
    viewer.button("z up").wait_for()


def test_each_filter_has_its_own_slider_and_a_tangle_is_announced(pad):
    viewer = pad.show(
        """
        outer, inner = wb.examples.sphere(1), wb.examples.sphere(3)  # The coarse one shrinks into the other.
        faces = torch.cat([outer.faces, inner.faces + len(outer.verts)])
        viewer = wb.explore((torch.cat([outer.verts, 0.89 * inner.verts]), faces))
        viewer.panel = "smoothing"
        """
    )
    viewer.button("Bilateral").click()
    viewer.press("sigma", "End")
    pad.expect("viewer.sigma", 1)
    viewer.button("Implicit").click()
    poll(lambda: viewer.box("lam").input_value() == "10", "the implicit filter's own lambda")
    viewer.press("lam", "End")
    pad.expect("viewer.lam", 1000)
    pad.run("viewer.lam = 0.7")
    viewer.expect("summary", "new self-intersecting faces")
    viewer.button("Taubin").click()
    poll(lambda: viewer.box("lam").input_value() == "0.5", "Taubin's lambda to come back")
    assert viewer.messages() == ""
