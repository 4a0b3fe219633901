"""Defects in a viewer: their marks, the walk through them, their repair, and the card of a click."""

import numpy as np
import pytest
import torch

import workbench as wb
from tests.diagnostics.defective_meshes import inverted_wedge
from tests.diagnostics.solids import box, welded
from tests.view.looking import MARKUP, click, looked_at, names, of_class, press, text, trace, xyz
from workbench.diagnostics.defects import DEFECTS
from workbench.view.scene.defects import defect_label, defect_sign


@pytest.fixture
def wreck():
    """A ball with every kind of defect."""
    ball = wb.examples.sphere(2)
    a, b, _ = ball.faces[200].tolist()
    extra = [[1e9, 0, 0], ball.verts[50].tolist(), (ball.verts[[a, b]].mean(0) * 1.001).tolist()]
    verts = torch.cat([ball.verts, torch.tensor(extra), ball.verts[[80, 80]] * 1.3 + torch.eye(3)[:2] / 5])
    added = torch.tensor([[0, 1, 999], [3, 4, -1], [20, 21, 21], [a, b, 164], [80, 165, 166]])
    faces = torch.cat([ball.faces, added, ball.faces[300:301]])
    faces[100] = faces[100].flip(0)
    verts[[5, 9]] = torch.tensor([torch.nan, torch.inf])[:, None]
    wedge = inverted_wedge()
    faces, verts = torch.cat([faces, wedge.faces + len(verts)]), torch.cat([verts, wedge.verts])
    heat = torch.zeros(len(verts)).index_fill(0, torch.tensor(30), torch.nan)
    return wb.Mesh(verts, faces, vertex_data={"heat": heat})


@pytest.mark.parametrize("viewer", [wb.explore, wb.show])
def test_each_kind_is_counted_and_marked_with_its_original_indices(wreck, viewer):
    shown = viewer(wreck)
    for key, ids in wb.diagnose(wreck).items():
        assert len(ids), f"the fixture lacks {key}"
        assert trace(shown, defect_label(key)).customdata.tolist() == ids.tolist()
        assert f"{defect_label(key)} {len(ids)}" in text(shown)
    assert shown.error is None


def test_no_two_kinds_look_alike():
    signs = [defect_sign(key) for key in DEFECTS]
    assert len({(sign.symbol, sign.color) for sign in signs}) == len(DEFECTS)


def test_a_toggle_hides_one_kind(wreck):
    lab = wb.explore(wreck)
    press(lab, "Mark the degenerate faces")
    assert set(DEFECTS) - set(lab.marks) == {"degenerate_faces"}
    assert {"Degenerate faces", "Duplicate faces"} & set(names(lab)) == {"Duplicate faces"}


def test_next_and_previous_visit_each_marked_defect_and_center_the_camera_on_it(wreck):
    lab, report = wb.explore(wreck), wb.diagnose(wreck)
    lab.marks = ["nonfinite_vertices", "duplicate_faces", "nonmanifold_edges"]
    expected = [(key, i) for key in lab.marks for i in range(len(report[key]))]
    for key, position in [*expected, expected[0]]:
        press(lab, "Fly to the next defect")
        index = report[key][position].tolist()
        assert lab.defect == (key, position)
        assert lab.selected == (DEFECTS[key].element, tuple(index) if isinstance(index, list) else index)
        np.testing.assert_allclose(looked_at(lab), xyz(trace(lab, defect_label(key)))[position], atol=1e-5)
    press(lab, "Fly to the previous defect")
    assert lab.defect == expected[-1]
    lab.defect = None
    assert lab.figure.layout.scene.camera.center.x == 0


def test_a_flight_shows_the_input_until_the_smoothing_is_touched(wreck):
    lab = wb.explore(wb.repair(wreck, fix="far_vertices").mesh)
    assert not lab.before
    lab.defect = "sliver_faces"
    assert lab.before
    lab.lam = 0.4
    assert (lab.before, lab.defect) == (False, ("sliver_faces", 0))
    lab.before, lab.lam = True, 0.3
    assert lab.before


def test_the_camera_sees_a_defect_from_outside():
    lab = wb.explore(wb.examples.damaged(wb.examples.sphere(3)))
    for position in range(6):
        lab.defect = "degenerate_faces", position
        camera = lab.figure.layout.scene.camera
        eye, center = (np.array([point[axis] for axis in "xyz"]) for point in (camera.eye, camera.center))
        assert (eye - center) @ center / np.linalg.norm(eye - center) > 0.8


def test_a_nan_vertex_is_marked_amid_its_neighbors(ball):
    ring = ball.faces[(ball.faces == 30).any(-1)].unique()
    ball.verts[30] = torch.nan
    marked = xyz(trace(wb.show(ball), "Non-finite vertices"))
    np.testing.assert_allclose(marked[0], ball.verts[ring].nanmean(0), atol=1e-6)


def test_nan_points_of_a_cloud_are_counted_though_they_have_no_place(ball):
    ball.verts[:3] = torch.nan
    lab = wb.explore(ball.verts)
    lab.defect = "nonfinite_vertices"
    assert "Marked 0 of 3 non-finite vertices: nothing gives the rest a position." in text(lab)
    assert (lab.selected, lab.error) == (("vertex", 0), None)


def test_a_far_outlier_opens_on_the_result_and_warns_of_the_spike(ball):
    ball.verts[11] = 1e9
    lab = wb.explore(ball)
    assert (lab.before, "the result has a spike" in text(lab)) == (False, True)
    lab.steps = 1
    assert "Moved out of view" in names(lab)
    lab.before = True
    assert trace(lab, "Far vertices").customdata.tolist() == [11]
    assert len(trace(lab, "surface").x) == 161
    assert np.ptp(lab.figure.layout.scene.xaxis.range) < 10


def test_the_spike_of_a_cloud_is_warned_of_too(ball):
    ball.verts[11] = 1e3
    lab = wb.explore(ball.verts)
    assert lab.result.verts.norm(dim=-1).sort().values[-2] > 5
    assert "the result has a spike" in text(lab)
    lab.steps = 0
    assert "spike" not in text(lab)


def test_the_view_does_not_hide_a_spike_that_the_default_repairs_leave(ball):
    ball.verts[11] = 1e3
    lab = wb.explore(wb.Mesh(ball.verts, torch.cat([ball.faces, ball.faces[:1]])))
    lab.defect = "duplicate_faces"
    press(lab, "Repair")
    assert (lab.before, "the result has a spike" in text(lab)) == (False, True)
    surface = trace(lab, "surface")
    np.testing.assert_array_equal(xyz(surface), lab.result.verts[surface.customdata.copy()])
    press(lab, "Repair the warnings")
    assert "spike" not in text(lab)
    assert lab.result.verts.norm(dim=-1).max() < 1.2


def test_a_georeferenced_mesh_keeps_its_detail(ball):
    lab = wb.explore(ball.with_verts(ball.verts.double() + 1e7))
    restored = xyz(trace(lab, "surface")) + np.array(lab.figure.layout.meta["origin"])
    np.testing.assert_allclose(restored, lab.result.verts, rtol=0, atol=1e-6)


def test_the_repair_button_fixes_the_defaults_then_the_rest_and_can_be_undone(wreck):
    lab = wb.explore(wreck)
    lab.steps = 0
    press(lab, "Repair")
    assert torch.equal(lab.result.faces, wb.repair(wreck).mesh.faces)
    assert "Fixed: " in text(lab)
    press(lab, "Repair the warnings")
    assert not len(wb.diagnose(lab.result)["flipped_faces"])
    press(lab, "Undo")
    assert torch.equal(lab.result.faces, wreck.faces)


def test_a_double_click_on_repair_repairs_once(wreck):
    lab = wb.explore(wreck)
    buttons = of_class(lab, "button")
    (repair,) = [button for button in buttons if button.description == "Repair"]
    repair.click()
    once = lab.repairs
    repair.click()  # The page sent it before it heard that the button was disabled.
    assert (lab.repairs, repair.disabled, of_class(lab, "button")) == (once, True, buttons)
    assert torch.equal(lab.result.faces, wb.repair(wreck).mesh.faces)


def test_the_button_cuts_nothing_and_does_not_call_fixed_what_is_left():
    plate, fin = box([0, 0, 0], [1, 1, 0.005]), box([1, 1, 0], [1, 1, 0.005])
    lab = wb.explore(welded(plate, fin))
    lab.steps = 0
    press(lab, "Repair the warnings")
    assert lab.repairs == ("sliver_faces",)
    assert "Left: 16 slivers" in text(lab)
    assert "Fixed" not in text(lab)
    report = wb.diagnose(lab.result)
    assert (len(report["boundary_edges"]), len(report["nonmanifold_edges"])) == (0, 1)


def test_indices_stay_those_of_the_input_after_a_repair(wreck):
    lab = wb.explore(wreck)
    lab.steps, lab.repairs = 0, True
    surface = trace(lab, "surface")
    np.testing.assert_array_equal(xyz(surface), wreck.verts[surface.customdata.copy()])
    lab.defect = "flipped_faces"
    assert lab.selected == ("face", 100)
    assert "Corners {}, {}, {}".format(*wreck.faces[100].tolist()) in text(lab)


def test_a_click_shows_an_elements_index_values_and_defects():
    verts = [[0, 0, 0], [3, 0, 0], [0, 4, 0], [torch.nan, 1, 2]]
    viewer = wb.show(
        wb.Mesh(verts, [[0, 1, 2], [0, 1, 7], [1, 3, 2]], vertex_data={MARKUP: [5, 6, 2**40 + 1, 8]})
    )
    for element, index, expected in [
        ("vertex", 2, f"Position 0, 4, 0 Normal 0, 0, 1 {MARKUP} 1099511627777"),
        ("vertex", 3, "non-finite vertex Position nan, 1, 2"),
        ("face", 0, "Corners 0, 1, 2 Area 6"),
        ("face", 1, "face with an invalid index Corners 0, 1, 7"),
        ("edge", [2, 0], "boundary edge Length 4"),
    ]:
        click(viewer, index, element)
        assert f"{element.capitalize()} {'0-2' if element == 'edge' else index} " in text(viewer)
        assert expected in text(viewer)
    press(viewer, "Clear the selection")
    assert viewer.selected is None
    assert "Selected" not in names(viewer)
