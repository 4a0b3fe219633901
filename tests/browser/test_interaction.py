"""Viewers worked with the mouse, from a training loop, and as exported files."""

import numpy as np
import pytest

from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SET_UP = """
import pathlib, time
import torch
import workbench as wb
ball = wb.examples.noisy(wb.examples.sphere(2))
damaged = wb.examples.damaged(wb.examples.sphere(3))
recorder = wb.Recorder()
for step in range(0, 120, 10):
    verts = ball.verts * (1 - step / 300)
    verts[3] *= torch.nan if step >= 70 else 1
    recorder.log((verts, ball.faces), {"fit": 1 / (1 + step), "</script>": 0.1}, step=step)
"""
CASES = {
    "lab": "lab = wb.explore([ball, damaged], target=wb.examples.sphere(2)); lab",
    "faces": "faces = wb.show(ball, values=torch.arange(320) * 10); faces",
    "live": "live = wb.show(ball); live",
    "replay": "replay = wb.show(recorder); replay",
    "colors": "wb.show(wb.Mesh(ball.verts, vertex_data={'colors': torch.eye(3)[[0] * 162]}))",
    "large": "large = wb.explore(wb.examples.damaged(wb.examples.sphere(7))); large",
    "cloud": "wb.show(wb.examples.sphere(7).verts)",
}


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.notebook("interaction", [SET_UP, *CASES.values()]) as notebook:
        notebook.python("None")
        yield notebook


def case(notebook, name):
    return notebook.viewer(list(CASES).index(name))


def center(viewer):
    return viewer.scene("const {x, y, z} = scene.getCamera().center; return [x, y, z];")


def test_next_flies_to_a_defect_that_a_click_in_the_middle_then_finds(notebook):
    viewer = case(notebook, "lab")
    viewer.root.locator(".wb-row", has_text="Degenerate faces").click()
    poll(lambda: "1 of 6" in viewer.text("walk"), "the first")
    viewer.button("Next").click()
    face = notebook.python("int(wb.diagnose(damaged)['degenerate_faces'][1])")
    poll(lambda: f"Face {face} " in viewer.text("card"), "the second")
    goal = notebook.python("[lab.figure.layout.scene.camera.center[axis] for axis in 'xyz']")
    poll(lambda: center(viewer) == pytest.approx(goal, abs=1e-4), "the camera to arrive")
    assert np.linalg.norm(goal) > 0.9

    viewer.root.get_by_title("Clear the selection").click()
    poll(lambda: "Selected" not in viewer.traces(), "the selection to go")
    assert viewer.click("face") == face
    poll(lambda: f"Face {face} " in viewer.text("card"), "the click to be answered")
    viewer.button("Reset view").click()
    poll(lambda: center(viewer) == pytest.approx([0, 0, 0], abs=1e-4), "the camera to return")


def test_toggles_the_repair_button_and_the_item_selector(notebook):
    viewer = case(notebook, "lab")
    viewer.root.get_by_title("Mark the duplicate faces").click()
    poll(lambda: "Duplicate faces" not in viewer.traces(), "the marks to go")
    viewer.button("Repair").click()
    poll(lambda: "Non-finite vertices" not in viewer.traces(), "the repair")
    assert "wb.repair(mesh[1])" in viewer.text("code")
    viewer.root.locator(".wb-set-item select").select_option(label="Item 0")
    poll(lambda: viewer.traces()["surface"]["triangles"] == 320, "the other item")


def test_each_tab_draws_its_own_layers(notebook):
    viewer = case(notebook, "lab")
    for tab, shown in ("Sampling", "Samples"), ("Gradients", "Descent"):
        viewer.button(tab).click()
        poll(lambda shown=shown: shown in viewer.traces(), shown)
    assert "Samples" not in viewer.traces()
    viewer.button("Neighbors").click()
    viewer.root.get_by_label("Normals estimated from K").click()
    poll(lambda: "Normals" in viewer.traces(), "the normals")
    viewer.press("k", "End")
    poll(lambda: viewer.box("k").input_value() == "4096", "K to reach its end")
    viewer.button("Smoothing").click()
    viewer.button("Tune to the target").click()
    poll(lambda: viewer.box("lam").input_value() != "0.5", "the tuning")
    assert viewer.text("messages") == ""


def test_a_click_gives_a_faces_value_and_shift_gives_the_face_of_any_mesh(notebook):
    viewer = case(notebook, "faces")
    face = viewer.click("face")
    poll(lambda: f"Face {face} " in viewer.text("card"), "the click to be answered")
    assert float(viewer.text("card").split("Value ")[1]) == pytest.approx(10 * face, rel=0.005)

    viewer = case(notebook, "live")
    notebook.page.keyboard.down("Shift")
    vertex = viewer.click("vertex")
    notebook.page.keyboard.up("Shift")
    poll(lambda: viewer.text("card").startswith("Face"), "the click to be answered")
    assert vertex in notebook.python("ball.faces[live.selected[1]].tolist()")


def test_a_running_loop_is_drawn_live_and_does_not_undo_a_drag(notebook, lab):
    viewer, mouse = case(notebook, "live"), notebook.page.mouse
    first = viewer.resting_camera()
    loop = """
step = 0
while not pathlib.Path("stop").exists():
    live.update(ball.verts * (1 + step % 97 / 1000))
    step += 1
    time.sleep(0.01)
live.update(0.75 * ball.verts)
"""
    notebook.page.evaluate(f"(code) => void {notebook.SESSION}.session.kernel.requestExecute({{code}})", loop)

    def wait_for_frames_of_the_loop():
        for _ in range(2):
            before = viewer.values("surface", "x")
            poll(lambda before=before: viewer.values("surface", "x") != before, "the loop's next frame")

    try:
        wait_for_frames_of_the_loop()
        mouse.move(*viewer.point(0.1, 0.5))
        mouse.down()
        mouse.move(*viewer.point(0.2, 0.5), steps=3)
        poll(lambda: viewer.camera() != pytest.approx(first, abs=0.1), "the drag to turn the camera")
        turned = viewer.resting_camera()
        wait_for_frames_of_the_loop()
        assert viewer.camera() == pytest.approx(turned, abs=1e-3)
        mouse.move(*viewer.point(0.3, 0.5), steps=3)
        poll(lambda: viewer.camera() != pytest.approx(turned, abs=0.1), "the same drag to turn it further")
    finally:
        mouse.up()
        (lab.root / "stop").touch()
    last = notebook.python("(0.75 * ball.verts[:, 0]).tolist()")
    poll(lambda: viewer.values("surface", "x") == last, "the last update")


def test_the_upright_axis_is_linked_both_ways(notebook):
    viewer = case(notebook, "live")
    viewer.button("z up").click()
    poll(lambda: viewer.scene("return scene.getCamera().up.y > 0.5"), "y to be up")
    poll(lambda: notebook.python("live.up") == "y", "the kernel to follow")
    notebook.python("setattr(live, 'up', 'z')")
    poll(lambda: viewer.scene("return scene.getCamera().up.z > 0.5"), "z to be up")


def work_the_timeline(viewer):
    def at(step):
        poll(lambda: viewer.text("status").startswith(f"Step {step} "), f"step {step}")

    at(70)
    assert "</script> 0.1" in viewer.text("status")
    assert viewer.root.locator(".wb-curves g").count() == 2
    viewer.root.get_by_role("slider", name="Step").press("ArrowLeft")
    at(60)
    poll(lambda: "Non-finite vertices" not in viewer.traces(), "the last good mesh")
    viewer.root.get_by_role("slider", name="Step").press("Home")
    at(0)
    viewer.button("Play").click()
    at(110)
    viewer.button("Play").wait_for()
    viewer.button("First bad step").click()
    at(70)
    poll(lambda: viewer.values("Non-finite vertices", "customdata") == [3], "the bad vertex")
    poll(lambda: "step 70" in viewer.text("heading"), "the header to follow")


def test_the_timeline_steps_plays_and_jumps(notebook):
    viewer = case(notebook, "replay")
    work_the_timeline(viewer)
    notebook.python("setattr(replay, 'playing', True)")
    poll(lambda: notebook.python("[replay.step, replay.playing]") == [110, False], "the end")
    notebook.python("setattr(replay, 'step', 70)")


def test_exported_files_work_offline(notebook, lab):
    notebook.python("[replay.save_html('replay.html'), wb.explore(damaged).save_html('lab.html')]")
    with lab.exported(lab.root / "replay.html") as (viewer, _):
        poll(viewer.traces, "the exported replay")
        work_the_timeline(viewer)
    with lab.exported(lab.root / "lab.html", color_scheme="dark") as (viewer, requests):
        assert poll(viewer.traces, "the exported view")["Non-finite vertices"]["points"] > 0
        viewer.hover("vertex")
        assert "Degenerate faces 6" in viewer.text("legend")
        assert "wb.taubin_smooth" in viewer.text("code")
        assert np.median(viewer.screenshot("header")) < 60
        assert [url for url in requests if not url.startswith(("file:", "blob:", "data:"))] == []
    with lab.exported(lab.root / "lab.html", java_script_enabled=False) as (viewer, _):
        assert viewer.root.locator("img").bounding_box()["width"] > 400


def test_a_clouds_own_colors_are_drawn(notebook):
    pixels = case(notebook, "colors").pixels().astype(int)
    assert np.median(pixels[pixels[..., 3] == 255], axis=0).tolist() == [255, 0, 0, 255]


def test_a_large_mesh_is_reduced_but_for_its_defects_and_the_clicked_spot(notebook):
    viewer = case(notebook, "large")
    assert 10_000 < viewer.traces()["surface"]["triangles"] < 80_000
    assert "Reduced to" in viewer.text("legend")
    assert viewer.traces()["Degenerate faces"]["points"] == 6
    notebook.python("setattr(large, 'selected', None)")
    poll(lambda: "Neighbors" not in viewer.traces(), "the selection to go")
    coarse = set(viewer.values("surface", "customdata"))
    viewer.click("vertex")
    near = poll(lambda: set(viewer.values("Neighbors", "customdata")), "the neighbors")
    assert not near <= coarse
    assert near <= set(viewer.values("surface", "customdata"))
    assert notebook.python("len(large.result.verts)") == 163_842


def test_a_large_cloud_is_reduced(notebook):
    viewer = case(notebook, "cloud")
    assert f"Reduced to {viewer.traces()['points']['points']:,} of 163,842 points" in viewer.text("legend")
    assert (viewer.pixels()[..., 3] > 0).mean() > 0.05
