"""Filling holes in the Defects panel."""

import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import card, click, control, layer, of_class, press, text


@pytest.fixture
def wreck(ball):
    """A NaN vertex takes five faces with it, and face 200 has an index out of range."""
    ball.verts[0], ball.faces[200, 0] = torch.nan, 999
    return ball


@pytest.fixture
def lab(wreck):
    lab = wb.explore(wreck)
    lab.steps = 0
    press(lab, "Repair")
    press(lab, "Fill holes")
    return lab


def run(code):
    exec(code, scope := {})
    return scope


def test_the_button_closes_what_the_repair_opened_and_can_be_undone(lab, wreck):
    assert lab.result.to_trimesh().is_watertight
    assert "Filled holes with 4 new faces." in text(lab)
    assert "boundary" not in text(lab)
    press(lab, "Undo")
    assert torch.equal(lab.result.faces, wreck.faces)


def test_the_new_faces_are_marked_and_numbered_after_those_of_the_input(lab, wreck):
    assert layer(lab, "New faces").face_ids.tolist() == [320, 321, 322, 323]
    click(lab, 323, "face")
    assert "Corners {}, {}, {}".format(*(lab.result.faces[-1] + 1).tolist()) in card(lab)
    click(lab, 319, "face")
    assert "Corners {}, {}, {}".format(*wreck.faces[319].tolist()) in card(lab)


def test_the_code_numbers_the_faces_of_samples_as_the_view_does(lab, wreck):
    lab.panel = "sampling"
    scope = run(lab.code)
    faces = torch.cat([wreck.faces, scope["original"][lab.result.faces[-4:]]])
    corners, samples = wreck.verts[faces[scope["face_idx"]]], scope["samples"]
    assert scope["face_idx"].max() == 323
    torch.testing.assert_close((samples.bary[..., None] * corners).sum(1), samples.points)


@pytest.mark.parametrize(
    ("settings", "num_faces", "note"),
    [
        ({"max_hole_edges": 4}, 315, "left is a hole of over 4 edges"),
        ({"repairs": ()}, 321, "1 new face."),
        ({"steps": 3}, 318, "4 new faces"),
    ],
)
def test_the_code_gives_the_result(lab, settings, num_faces, note):
    for name, value in settings.items():
        setattr(lab, name, value)
    result = run(lab.code)["result"]
    assert torch.equal(result.faces, lab.result.faces)
    torch.testing.assert_close(result.verts, lab.result.verts, rtol=0, atol=0, equal_nan=True)
    assert len(result.faces) == num_faces
    assert note in text(lab)


def test_the_menu_reopens_the_larger_holes():
    lab = wb.explore(wb.examples.garment(resolution=12))
    lab.panel = "defects"
    press(lab, "Fill holes")
    assert lab.result.to_trimesh().is_watertight
    control(lab, "max_hole_edges").value = 10
    assert (lab.max_hole_edges, "No hole was filled." in text(lab)) == (10, True)
    control(lab, "max_hole_edges").index = 0
    assert lab.max_hole_edges is None
    with pytest.raises(traitlets.TraitError, match="max_hole_edges must be an integer of at least 3"):
        lab.max_hole_edges = 2


def test_a_hole_without_a_sound_patch_is_reported():
    skirt = wb.examples.garment(resolution=12)
    rod = wb.examples.sphere(0)
    both = wb.MeshBatch([skirt, rod.with_verts(rod.verts * torch.tensor([0.05, 0.05, 3]))])
    lab = wb.explore((both.verts, both.faces))
    lab.panel, lab.fill_holes = "defects", True
    assert "Left open: 2 holes" in text(lab)


def test_a_closed_mesh_and_a_cloud_have_nothing_to_fill(ball):
    for thing in wb.examples.sphere(1), ball.verts:
        lab = wb.explore(thing)
        lab.panel = "defects"
        assert of_class(lab, "actions") == []
        lab.fill_holes = True
        assert torch.equal(run(lab.code)["result"].verts, lab.result.verts)
        assert lab.error is None
