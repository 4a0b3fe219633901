"""A click on a mesh or a cloud, and what its card then says."""

import re

import numpy as np
import pytest

from tests.browser import looks
from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def numbers_after(label, text):
    return [float(number) for number in re.search(rf"{label} ([-+\d.e, ]+)", text)[1].split(",")]


def click_the_front_face(pad, viewer):
    """Click the middle of a face of `ball` that is in plain sight. Returns its index and that spot."""
    face = pad.python("int((ball.verts[ball.faces].mean(1) @ toward_camera).argmax())")
    spot = np.mean([viewer.project(corner) for corner in pad.python(f"ball.faces[{face}].tolist()")], axis=0)
    pad.page.mouse.click(*spot)
    viewer.expect("card", f"Face {face} ")
    return face, spot


def test_a_click_on_a_color_for_each_face_gives_the_face_and_its_color(pad):
    viewer = pad.show("colors = torch.rand(320, 3)\nviewer = wb.show(ball, values=colors)")
    face, _ = click_the_front_face(pad, viewer)
    color = pad.python(f"colors[{face}].tolist()")
    assert numbers_after("Value", viewer.text("card")) == pytest.approx(color, rel=1e-3)
    assert pad.python("viewer.selected") == ["face", face]
    assert viewer.messages() == ""


def test_shift_gives_the_face_of_any_mesh_and_the_card_can_be_closed(pad):
    viewer = pad.show("viewer = wb.show(ball)")
    pad.page.keyboard.down("Shift")
    try:
        click_the_front_face(pad, viewer)
    finally:
        pad.page.keyboard.up("Shift")
    poll(lambda: "Selected: outline" in viewer.layers(), "the face to be outlined")
    viewer.root.get_by_title("Clear the selection").click()
    poll(lambda: "Selected" not in viewer.layers(), "the selection to go")
    assert viewer.text("card") == ""


def test_the_card_has_exact_integers_enough_digits_and_the_field_on_show(pad):
    viewer = pad.show(
        """
        fields = {f"field {number}": ball.verts[:, 0] + number for number in range(8)}
        fields["count"] = 5598 + torch.arange(162) - front
        fields["height"] = 349.6 + 0.1 * (torch.arange(162) - front)
        viewer = wb.show(wb.Mesh(ball.verts, ball.faces, vertex_data=fields), values="count")
        """
    )
    front = pad.python("front")
    pad.page.mouse.click(*viewer.project(front))
    viewer.expect("card", f"Vertex {front} ")
    assert numbers_after("count", viewer.text("card")) == [5598]
    viewer.choose("quantity", "height")
    viewer.expect("card", "height")
    assert numbers_after("height", viewer.text("card")) == [349.6]


def test_a_click_on_the_faint_mark_of_a_defect_on_the_far_side_gives_the_defect(pad):
    viewer = pad.show(
        """
        verts, back = sphere.verts.clone(), int((sphere.verts @ toward_camera).argmin())
        verts[back] = torch.nan
        viewer = wb.show((verts, sphere.faces))
        """
    )
    spot = viewer.project(0, "Non-finite vertices")
    red, _, blue = viewer.color_at(spot)
    assert red > blue + 10
    assert blue > 100, "the surface in front should dim it"
    pad.page.mouse.click(*spot)
    viewer.expect("card", f"Vertex {pad.python('back')} ")
    assert "non-finite vertex" in viewer.text("card")


def test_a_point_of_a_survey_can_be_zoomed_to_and_flown_to_and_has_its_normal(pad, shared_data):
    def spread():
        """How many pixels the neighbors reach from the selected point."""
        selected = np.array(viewer.project(0, "Selected"))
        return max(np.linalg.norm(viewer.project(row, "Neighbors") - selected) for row in range(16))

    viewer = pad.show(f"viewer = wb.explore({str(shared_data / 'models' / 'samp11-utm.pcd')!r})")
    pad.page.mouse.click(*viewer.point(0.42, 0.62))
    opening = pad.python("viewer.selected[1]")
    point = viewer.click("vertex", other_than=opening)
    viewer.expect("card", f"Vertex {point} ")
    normal = numbers_after("Normal", viewer.text("card"))
    assert np.linalg.norm(normal) == pytest.approx(1, abs=0.01)

    overview, spot, at_first = viewer.resting_camera(), viewer.project(0, "Selected"), spread()
    pad.page.mouse.move(*spot)
    for _ in range(3):
        pad.page.mouse.wheel(0, -400)
    poll(lambda: viewer.camera()["distance"] < 0.5 * overview["distance"], "the wheel to zoom")
    viewer.resting_camera()
    assert spread() > 1.9 * at_first
    assert viewer.project(0, "Selected") == pytest.approx(spot, abs=12)

    viewer.button("Fly to").click()
    poll(lambda: viewer.project(0, "Selected") == pytest.approx(viewer.point(), abs=1), "the flight")
    viewer.resting_camera()
    assert spread() > 25
    assert looks.drawn(viewer.pixels()).mean() > 0.02
