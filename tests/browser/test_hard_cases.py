"""Inputs that a plain 3D plot draws wrongly without complaint."""

import numpy as np
import pytest

from tests.browser import looks
from tests.browser.harness import poll
from workbench.view.scene import palette

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_coordinates_near_1e7_give_the_same_picture(pad):
    plain = pad.show("viewer = wb.show(ball, vectors=ball.verts)").pixels()
    far = pad.show("viewer = wb.show((ball.verts.double() + 1e7, ball.faces), vectors=ball.verts)").pixels()
    assert looks.drawn(plain).mean() > 0.1
    assert looks.changed(plain, far) < 0.01


@pytest.mark.parametrize(("length", "factor"), [(1, "0.1"), (1e-6, "100000")])
def test_vectors_of_any_length_are_drawn_and_their_scale_is_stated(pad, length, factor):
    viewer = pad.show(f"viewer = wb.show(ball, vectors={length} * ball.verts)")
    assert looks.colored(viewer.pixels(), palette.HEAD).sum() > 300
    assert f"Vectors {factor} \N{MULTIPLICATION SIGN} vector" in viewer.text("legend")


def test_a_far_outlier_leaves_the_mesh_visible(pad):
    viewer = pad.show("viewer = wb.show((torch.cat([ball.verts, torch.full((1, 3), 1e9)]), ball.faces))")
    assert looks.drawn(viewer.pixels()).mean() > 0.1
    assert viewer.layers()["Far vertices"]["points"] == 1


def test_bad_indices_cost_only_their_faces_and_a_nan_vertex_is_a_bold_patch(pad):
    viewer = pad.show(
        """
        broken = wb.Mesh(ball.verts.clone(), ball.faces.clone())
        broken.verts[front], broken.faces[0, 0], broken.faces[1, 0] = torch.nan, -1, 162
        viewer = wb.show(broken)
        """
    )
    holed = pad.python("int((ball.faces == front).sum())")
    assert viewer.layers()["surface"]["triangles"] == 320 - 2 - holed
    pixels = viewer.pixels()
    red, _, blue, _ = pixels[looks.drawn(pixels)].T
    assert (red > blue + 60).mean() > 0.02

    assert viewer.layers()["Faces with an invalid index"]["points"] == 2
    for face in 0, 1:
        pad.page.mouse.click(*viewer.project(face, "Faces with an invalid index"))
        pad.expect("viewer.selected", ["face", face])


def test_nan_and_infinite_values_are_painted_in_their_own_color(pad):
    pixels = pad.show(
        """
        unknown = torch.tensor([torch.nan, torch.inf]).repeat(81)
        viewer = wb.show(ball, values=torch.where(ball.verts[:, 2] > 0, unknown, ball.verts[:, 0]))
        """
    ).pixels()
    drawn = looks.drawn(pixels)
    magenta = (pixels[..., 0] > 2 * pixels[..., 1]) & (pixels[..., 2] > 2 * pixels[..., 1])
    rows = np.flatnonzero(drawn.any(1))
    top, bottom = rows[: 2 * len(rows) // 5], rows[-len(rows) // 10 :]
    assert magenta[top].sum() > 0.9 * drawn[top].sum()
    assert magenta[bottom].sum() < 0.2 * drawn[bottom].sum()


def test_half_precision_and_masks_are_drawn_and_colors_leave_no_trace(pad):
    viewer = pad.show(
        """
        is_top = (ball.verts[:, 2] > 0)[ball.faces].all(-1)
        viewer = wb.show(ball.to(torch.float16), values=is_top)
        """
    )
    assert viewer.positions().tolist() == pad.python("ball.verts.half().tolist()")
    assert f"True {pad.python('int(is_top.sum())')}" in viewer.text("legend")
    assert all(looks.share(viewer.pixels(), color) > 0.2 for color in palette.CLASSES[:2])
    viewer.root.get_by_label("Color", exact=True).click()
    poll(lambda: looks.share(viewer.pixels(), palette.SURFACE) > 0.99, "the colors to go")


def test_a_clouds_own_colors_are_drawn(pad):
    viewer = pad.show(
        "viewer = wb.show(wb.Mesh(ball.verts, vertex_data={'colors': torch.eye(3)[[0] * 162]}))"
    )
    assert viewer.layers()["points"]["points"] == 162
    assert looks.colored(viewer.pixels(), "#ff0000", 70).sum() > 10 * 162


def test_a_damaged_scan_is_drawn_marked_and_tunable(pad, shared_data):
    viewer = pad.show(
        f"""
        scan = wb.load({str(shared_data / "models" / "nefertiti-lowres.obj")!r})
        scan.verts[[100, 9000, 20000]] = torch.nan
        scan.faces[500, 1] = 35002
        viewer = wb.explore(scan)
        viewer.selected = None
        """
    )
    lost = pad.python("int(torch.isin(scan.faces, torch.tensor([100, 9000, 20000, 35002])).any(1).sum())")
    assert viewer.layers()["surface"]["triangles"] == 70_000 - lost
    assert "Non-finite vertices 3 Faces with an invalid index 1" in viewer.text("details")
    # Warm hues belong to the marks alone, and show faintly even from the far side of the head.
    pixels = viewer.pixels()
    assert (looks.drawn(pixels) & (pixels[..., 0] > pixels[..., 2] + 10)).sum() > 100
    for row, vertex in enumerate([100, 9000, 20000]):
        pad.page.mouse.move(*viewer.project(row, "Non-finite vertices"))
        viewer.expect("hover", f"vertex {vertex}")

    before = viewer.positions()
    viewer.press("steps", "ArrowRight")
    poll(lambda: not np.array_equal(viewer.positions(), before, equal_nan=True), "the geometry to change")
    assert viewer.layers()["Non-finite vertices"]["points"] == 3
    assert viewer.messages() == ""
