"""Going to defects, and repairing them."""

import numpy as np
import pytest

import workbench as wb
from tests.browser import looks
from tests.browser.harness import poll
from tests.browser.scratchpad import WINDOW
from workbench.view.scene import palette

pytestmark = [pytest.mark.browser, pytest.mark.slow]

# "Repair" drops the NaN vertex. The far one is left for "Repair the warnings".
SPIKED = """
verts = ball.verts.clone()
verts[front], verts[front - 40] = 1e6 * verts[front], torch.nan
viewer = wb.explore((verts, ball.faces))
"""


def visit(viewer, kind):
    viewer.root.locator(".wb-row", has_text=kind).click()
    wait_for_flight(viewer)


def wait_for_flight(viewer):
    """Until the selected element is in the middle of the view."""

    def has_arrived():
        is_marked = "Selected" in viewer.layers()
        return is_marked and viewer.project(0, "Selected") == pytest.approx(viewer.point(), abs=1)

    poll(has_arrived, "the camera to arrive")
    return viewer.resting_camera()


def test_next_flies_to_a_defect_that_a_click_in_the_middle_then_finds(pad):
    viewer = pad.show("viewer = wb.explore(damaged)")
    overview = viewer.camera()
    visit(viewer, "Degenerate faces")
    viewer.expect("walk", "1 of 6")
    viewer.button("Next").click()
    face = pad.python("int(wb.diagnose(damaged)['degenerate_faces'][1])")
    viewer.expect("card", f"Face {face} ")
    viewer.wait_until_at_rest()
    assert np.linalg.norm(wait_for_flight(viewer)["center"]) > 0.9

    viewer.root.get_by_title("Clear the selection").click()
    poll(lambda: "Selected" not in viewer.layers(), "the selection to go")
    assert viewer.click("face") == face
    viewer.expect("card", f"Face {face} ")
    viewer.button("Reset view").click()
    poll(lambda: viewer.camera()["center"] == pytest.approx(overview["center"]), "the camera to return")


def test_the_ticks_the_repair_button_and_the_menu_of_items(pad):
    viewer = pad.show("viewer = wb.explore([ball, damaged])")
    assert "Duplicate faces" in viewer.layers()
    viewer.root.get_by_title("Mark the duplicate faces").click()
    poll(lambda: "Duplicate faces" not in viewer.layers(), "the marks to go")
    viewer.button("Repair").click()
    poll(lambda: "Non-finite vertices" not in viewer.layers(), "the repair")
    viewer.expect("code", "wb.repair(given.mesh[1])")
    viewer.choose("item", "Item 0")
    poll(lambda: viewer.layers()["surface"]["triangles"] == 320, "the other item")


def test_a_double_click_on_repair_repairs_once(pad):
    viewer = pad.show(SPIKED)
    viewer.button("Repair").hover()
    mouse = pad.page.mouse
    mouse.down()
    mouse.up()
    # The worst case: the page has changed by the time of the second click.
    viewer.expect("code", "wb.repair(")
    poll(viewer.button("Repair the warnings").is_enabled, "the next repair to be on offer")
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    # The kernel answers in order, so it has had both clicks once it has had this key.
    viewer.press("steps", "ArrowRight")
    viewer.expect("code", "steps=11")
    assert "wb.repair(given.mesh)" in viewer.text("code")
    assert viewer.button("Repair the warnings").is_enabled()


def test_after_a_repair_the_view_shows_what_the_result_holds(pad):
    viewer = pad.show(SPIKED)
    visit(viewer, "Non-finite vertices")
    viewer.expect("legend", "This is the input")
    viewer.button("Repair").click()
    poll(lambda: "Non-finite vertices" not in viewer.layers(), "the repair")
    assert "This is the input" not in viewer.text("legend")
    assert pad.python("viewer.before") is False
    assert viewer.positions().tolist() == pad.python("viewer.result.verts.tolist()")
    assert np.abs(viewer.positions()).max() > 1000
    assert "the result has a spike" in viewer.messages()

    viewer.button("Repair the warnings").click()
    poll(lambda: np.abs(viewer.positions()).max() < 2, "the spike to go")
    assert viewer.positions().tolist() == pad.python("viewer.result.verts.tolist()")
    assert looks.drawn(viewer.pixels()).mean() > 0.1
    assert viewer.messages() == ""


def count_walls(mesh, vertex, camera):
    """How many faces lie between a vertex and the camera that looks at it."""
    verts = mesh.verts.double().numpy()
    radius = np.linalg.norm(verts - (verts.min(0) + verts.max(0)) / 2, axis=-1).max()
    a, b, c = (verts[mesh.faces.numpy()] - verts[vertex]).transpose(1, 0, 2)
    weights = np.cross([b, c, a], [c, a, b]) @ (radius * camera["distance"] * np.array(camera["eye"]))
    is_pierced = (weights > 0).all(0) | (weights < 0).all(0)
    shares_of_the_way = (a * np.cross(b, c)).sum(-1)[is_pierced] / weights.sum(0)[is_pierced]
    return int(((shares_of_the_way > 0.02) & (shares_of_the_way < 1)).sum())


def test_what_hides_a_defect_inside_a_machine_part_is_cut_away(pad, shared_data):
    path = shared_data / "models" / "cycloidal.ply"
    viewer = pad.show(f"viewer = wb.explore({str(path)!r})")
    visit(viewer, "Non-manifold vertices")
    assert count_walls(wb.load(path), pad.python("viewer.selected[1]"), viewer.camera()) > 0
    # Through a wall, all of the mark would be faint. The edges that meet at it cross some of its pixels.
    mark = palette.rgb(palette.DEFECTS["nonmanifold_vertices"].color)
    picture = viewer.pixels()
    row, column = np.array(picture.shape[:2]) // 2
    middle = picture[row - 4 : row + 4, column - 4 : column + 4, :3]
    assert (np.abs(middle - mark).max(-1) <= 4).sum() >= 8


@pytest.mark.parametrize("has_file_browser", [False, True])
def test_the_picture_and_next_fit_together_in_a_small_window(pad, has_file_browser):
    pad.page.set_viewport_size({"width": 900, "height": 800})
    if has_file_browser:
        pad.notebook.command("application:toggle-left-area")
    try:
        viewer = pad.show("viewer = wb.explore(damaged)")
        viewer.root.evaluate("root => root.scrollIntoView({block: 'start'})")
        window = pad.page.locator(".jp-WindowedPanel-outer").bounding_box()
        picture, button = viewer.root.locator(".wb-plot").bounding_box(), viewer.button("Next").bounding_box()
        assert min(picture["width"], picture["height"]) > 200
        for box in picture, button:
            for start, size in ("x", "width"), ("y", "height"):
                assert window[start] <= box[start]
                assert box[start] + box[size] <= window[start] + window[size]
        pad.page.mouse.click(button["x"] + button["width"] / 2, button["y"] + button["height"] / 2)
        viewer.expect("walk", "1 of ")
    finally:
        if has_file_browser:
            pad.notebook.command("application:toggle-left-area")
        pad.page.set_viewport_size(WINDOW)
