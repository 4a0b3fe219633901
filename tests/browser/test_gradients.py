"""The Gradients panel, with a loss of the user's."""

import re

import pytest

from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = "<img src=x><i>mine</i>"


def test_an_error_in_the_loss_shows_as_text_and_the_widget_keeps_working(pad):
    viewer = pad.show(
        f"""
        failures = [{MARKUP!r}]
        def loss(mesh):
            if failures:
                raise KeyError(failures[0])
            return {{{MARKUP!r}: mesh.verts.sum(), "size": mesh.verts.square().sum()}}
        viewer = wb.explore(ball, loss=loss)
        """
    )
    assert f"The loss failed. KeyError: '{MARKUP}' In loss, line" in viewer.messages()
    pad.run("failures.clear()")
    viewer.press("steps", "ArrowRight")
    poll(lambda: "Descent" in viewer.layers(), "the gradient")
    assert viewer.messages() == ""
    viewer.root.locator("button.wb-term", has_text=MARKUP).click()
    viewer.expect("legend", f"|gradient| of {MARKUP}")
    assert viewer.root.locator("img").count() == 0


def test_a_changed_weight_counts_once_the_loss_is_assigned_again_or_recomputed(pad):
    viewer = pad.show(
        """
        weight = None
        def loss(mesh):
            return weight * (1 + 0 * mesh.verts.sum())
        viewer = wb.explore(ball, loss=loss)
        """
    )
    assert "TypeError" in viewer.messages()
    pad.run("weight = 123\nviewer.loss = loss")
    viewer.expect("details", "Loss 123 ")
    poll(lambda: viewer.messages() == "", "the error to go")
    pad.run("weight = 456\nviewer.loss = loss")
    viewer.expect("details", "Loss 456 ")
    pad.run("weight = 789")
    viewer.button("Recompute").click()
    viewer.expect("details", "Loss 789 ")


def test_the_largest_gradients_of_a_scan_are_listed_and_a_click_flies_there(pad, shared_data):
    viewer = pad.show(
        f"""
        scan = wb.load({str(shared_data / "models" / "nefertiti-lowres.obj")!r})
        viewer = wb.explore(scan, loss=wb.laplacian_loss)
        """
    )
    pad.run(
        """
        verts = scan.verts.clone().requires_grad_()
        wb.laplacian_loss(wb.taubin_smooth(scan.with_verts(verts))).backward()
        """
    )
    largest = pad.python("verts.grad.norm(dim=-1).topk(3).indices.tolist()")
    assert [int(vertex) for vertex in re.findall(r"Vertex (\d+)", viewer.text("details"))[:3]] == largest

    overview = viewer.camera()
    viewer.root.get_by_title(f"Fly to vertex {largest[0]}", exact=True).click()
    viewer.expect("card", f"Vertex {largest[0]} ")
    poll(lambda: viewer.project(largest[0]) == pytest.approx(viewer.point(), abs=1), "the flight")
    assert viewer.resting_camera()["distance"] < 0.3 * overview["distance"]
