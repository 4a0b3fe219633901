"""A viewer that a loop redraws, and the replay of a run."""

import numpy as np
import pytest

from tests.browser import looks
from tests.browser.harness import poll
from tests.browser.replays import REPLAY, work_the_timeline

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def wait_for_frames_of_the_loop(viewer):
    goal = viewer.status()["scenesDrawn"] + 2
    poll(lambda: viewer.status()["scenesDrawn"] >= goal, "the loop's next frames")


def test_a_running_loop_is_drawn_live_and_does_not_undo_a_drag(pad):
    viewer, mouse = pad.show("viewer = wb.show(ball)"), pad.page.mouse
    first = viewer.camera()["eye"]
    with pad.loop("viewer.update(ball.verts * (1 + step % 97 / 1000))"):
        wait_for_frames_of_the_loop(viewer)
        mouse.move(*viewer.point(0.1, 0.5))
        mouse.down()
        try:
            mouse.move(*viewer.point(0.2, 0.5))
            poll(lambda: viewer.camera()["eye"] != pytest.approx(first, abs=0.1), "the drag to turn the view")
            turned = viewer.camera()["eye"]
            wait_for_frames_of_the_loop(viewer)
            assert viewer.camera()["eye"] == pytest.approx(turned, abs=1e-3)
            mouse.move(*viewer.point(0.3, 0.5))
            poll(lambda: viewer.camera()["eye"] != pytest.approx(turned, abs=0.1), "it to turn further")
        finally:
            mouse.up()
    pad.run("viewer.update(0.9 * ball.verts)\nviewer.update(0.75 * ball.verts)")
    last = pad.python("(0.75 * ball.verts).tolist()")
    poll(lambda: viewer.positions().tolist() == last, "the last update")


def test_every_click_on_a_term_counts_while_a_loop_redraws_the_terms(pad):
    viewer = pad.show(
        """
        def flow(step):
            def loss(mesh):
                return {"fit": (1 + step) * mesh.verts.square().sum(), "lift": mesh.verts[:, 2].sum()}
            return wb.gradient_flow(loss, ball.with_verts(ball.verts * (1 + step % 97 / 1000)))
        viewer, chosen = wb.show(flow(0)), []
        viewer.observe(lambda change: chosen.append(change.new), "term")
        """
    )
    terms = ["fit", "lift", "fit", "lift"]
    rows = {term: viewer.root.locator("button.wb-term", has_text=term).bounding_box() for term in terms}
    with pad.loop("viewer.update(flow(step))"):
        for term in terms:
            pad.page.mouse.move(rows[term]["x"] + 20, rows[term]["y"] + rows[term]["height"] / 2)
            pad.page.mouse.down()
            wait_for_frames_of_the_loop(viewer)
            pad.page.mouse.up()
            wait_for_frames_of_the_loop(viewer)
    pad.expect("chosen", terms)
    viewer.expect("legend", "|gradient| of lift")


def test_growth_shows_against_a_scale(pad):
    def pixels_per_unit():
        return viewer.root.locator(".wb-scale-bar").bounding_box()["width"] / float(viewer.text("scale-bar"))

    def extent():
        """The sphere's width, in pixels."""
        return int(looks.drawn(viewer.pixels()).any(0).sum())

    viewer = pad.show("viewer = wb.show(sphere)")
    before, scale = extent(), pixels_per_unit()
    # Perspective widens the outline of a sphere a little.
    assert before / scale == pytest.approx(2, rel=0.1)
    pad.run("viewer.update(sphere.verts * 1.5)")
    poll(lambda: extent() > 1.45 * before, "the growth")
    assert pixels_per_unit() == pytest.approx(scale)

    pad.run("viewer.update(sphere.verts * 100)")
    poll(lambda: extent() / pixels_per_unit() == pytest.approx(200, rel=0.1), "the scale to follow")


def test_the_timeline_plots_the_tangles_and_jumps_to_the_first(pad):
    viewer = pad.show(
        """
        recorder = wb.Recorder()
        for step in range(8):
            verts = sphere.verts.clone()
            verts[: max(step - 2, 0)] *= -1.5
            recorder.log((verts, sphere.faces), 1 / (1 + step))
        viewer = wb.show(recorder)
        """
    )
    viewer.expect("status", "Step 7 ")
    poll(lambda: viewer.root.locator(".wb-curves .scatterlayer .js-fill").count() == 1, "the shaded curve")
    peak = viewer.root.locator(".wb-curves .y2tick text")
    assert peak.is_visible()
    assert peak.text_content() == str(pad.python("len(wb.self_intersections(recorder[7].mesh).unique())"))
    viewer.button("First tangled step").click()
    viewer.expect("status", "Step 3 ")
    count = pad.python("len(wb.self_intersections(recorder[3].mesh).unique())")
    poll(lambda: viewer.layers().get("Self-intersecting faces", {}).get("points") == count, "the marks")


def test_the_timeline_steps_plays_and_jumps(pad):
    viewer = pad.show(REPLAY)
    work_the_timeline(viewer)
    pad.run("viewer.playing = True")
    pad.expect("[viewer.step, viewer.playing]", [110, False])
    last = np.delete(pad.python("(ball.verts * (1 - 110 / 300)).tolist()"), 3, axis=0)
    poll(lambda: np.allclose(viewer.positions()[-100:], last[-100:]), "the last mesh")
