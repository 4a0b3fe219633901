"""Files made from a viewer: the page of `save_html`, opened with no network, and the PNG button's picture."""

import numpy as np
import pytest
from PIL import Image

from tests.browser import looks
from tests.browser.harness import poll
from tests.browser.replays import REPLAY, work_the_timeline
from workbench.view.scene import palette

pytestmark = [pytest.mark.browser, pytest.mark.slow]

WINDOW = {"width": 900, "height": 700}


def test_an_exported_page_has_the_turned_view_and_answers_clicks(pad, lab):
    live = pad.show(
        """
        def loss(mesh):
            return {"size": mesh.verts.square().sum(), "lift": 7 * mesh.verts[:, 2].sum()}
        viewer = wb.explore(ball, loss=loss)
        viewer.steps, viewer.selected = 0, None
        """
    )
    camera = live.turn()
    # The kernel answers in order, so it has the camera once it has had this click.
    vertex = live.click("vertex")
    live.expect("card", f"Vertex {vertex} ")
    pad.run("viewer.selected = None\nviewer.save_html('turned.html')")

    with lab.exported(pad.folder / "turned.html", viewport=WINDOW) as (viewer, _):
        viewer.wait_until_at_rest()
        for name, value in camera.items():
            assert viewer.camera()[name] == pytest.approx(value, abs=1e-4)
        viewer.page.mouse.click(*viewer.project(vertex))
        viewer.expect("card", f"Vertex {vertex} ")
        assert f"{pad.python(f'ball.verts[{vertex}, 0].item()'):.2f}"[:-1] in viewer.text("card")
        size = pad.python(f"float((2 * ball.verts[{vertex}] + torch.tensor([0, 0, 7])).norm())")
        assert f" {size:.4g}" in viewer.text("card")

        before = viewer.pixels()
        viewer.root.locator("button.wb-term", has_text="lift").click()
        viewer.expect("legend", "|gradient| of lift")
        poll(lambda: looks.changed(viewer.pixels(), before) > 0.02, "that term's gradient")


def test_an_exported_replay_works_offline(pad, lab):
    pad.run(REPLAY.replace("viewer = wb.show(recorder)", "wb.show(recorder).save_html('replay.html')"))
    with lab.exported(pad.folder / "replay.html", viewport=WINDOW) as (viewer, _):
        viewer.wait_until_at_rest()
        work_the_timeline(viewer)


def test_an_exported_workbench_is_whole_offline_follows_the_theme_and_needs_no_scripts(pad, lab):
    pad.run("wb.explore(damaged).save_html('lab.html')")
    with lab.exported(pad.folder / "lab.html", viewport=WINDOW, color_scheme="dark") as (viewer, requests):
        assert poll(viewer.layers, "the exported view")["Non-finite vertices"]["points"] > 0
        viewer.hover("vertex")
        assert "Degenerate faces 6" in viewer.text("side")
        assert "wb.taubin_smooth" in viewer.text("code")
        assert np.median(viewer.screenshot("header")) < 60
        assert [url for url in requests if not url.startswith(("file:", "blob:", "data:"))] == []
    with lab.exported(pad.folder / "lab.html", viewport=WINDOW, java_script_enabled=False) as (viewer, _):
        assert viewer.root.locator("img").bounding_box()["width"] > 400


def test_the_png_button_downloads_the_turned_view_with_its_legend(pad):
    viewer = pad.show("viewer = wb.show(ball, values=2 + ball.verts[:, 0])")
    viewer.turn()
    with pad.page.expect_download() as download:
        viewer.button("PNG").click()
    assert download.value.suggested_filename.endswith(".png")
    saved = np.array(Image.open(download.value.path()).convert("RGB")).astype(int)

    pad.page.mouse.move(0, 0)
    on_page = viewer.screenshot("plot")
    rows, columns = np.array(on_page.shape[:2]) - 2
    assert looks.changed(saved[:rows, :columns], on_page[:rows, :columns]) < 0.04
    legend = saved[rows:]
    assert all((np.abs(legend - palette.rgb(color)).max(-1) < 8).any() for color in palette.RAMP)
