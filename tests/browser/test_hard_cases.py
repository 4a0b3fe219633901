"""Inputs that plotly draws wrongly without complaint, and what a page puts a viewer through."""

import numpy as np
import pytest

from tests.browser.harness import poll

pytestmark = pytest.mark.browser

SET_UP = """
import torch
import workbench as wb
ball = wb.examples.noisy(wb.examples.sphere(2))
"""
CASES = {
    "plain": "lab = wb.explore(ball); lab",
    "georeferenced": "wb.explore(ball.with_verts(ball.verts.double() + 1e7))",
    "outlier": "wb.explore((torch.cat([ball.verts, torch.full((1, 3), 1e9)]), ball.faces))",
    "nan_gradient": "wb.explore(ball, loss=lambda mesh: (0 * mesh.verts).sqrt().sum())",
    "markup": "wb.explore(ball, loss=lambda mesh: {}['<img src=x><i>mine</i>'])",
    "cloud": "wb.explore(ball.verts)",
}


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.notebook("cases", [SET_UP, *CASES.values()]) as notebook:
        notebook.python("None")
        yield notebook


def case(notebook, name):
    return notebook.viewer(list(CASES).index(name))


def test_coordinates_near_1e7_give_the_same_picture(notebook):
    plain, far = (case(notebook, name).pixels().astype(int) for name in ("plain", "georeferenced"))
    assert (plain[..., 3] > 0).mean() > 0.2
    assert (np.abs(plain - far).max(-1) > 8).mean() < 0.01


def test_a_far_outlier_leaves_the_mesh_visible(notebook):
    viewer = case(notebook, "outlier")
    assert (viewer.pixels()[..., 3] > 0).mean() > 0.2
    assert viewer.traces()["Vertices too far out to draw"]["points"] == 1


def test_nan_gradients_are_painted_in_their_own_colour(notebook):
    pixels = case(notebook, "nan_gradient").pixels().astype(int)
    red, green, blue, _ = pixels[pixels[..., 3] == 255].T
    assert ((red > 1.5 * green) & (blue > 1.5 * green)).mean() > 0.9


def test_markup_in_an_error_stays_text(notebook):
    viewer = case(notebook, "markup")
    assert "<img src=x><i>mine</i>" in viewer.text("messages")
    assert viewer.root.locator("img").count() == 0


def test_a_cloud_is_drawn_and_a_view_off_screen_gives_up_its_context(notebook):
    first = case(notebook, "plain")
    first.scene("window.firstContext = scene.glplot.gl;")
    assert case(notebook, "cloud").traces()["points"]["points"] == 162
    notebook.page.wait_for_function("firstContext.isContextLost()")
    assert case(notebook, "plain").traces()["surface"]["triangles"] == 320


def test_values_from_python_survive_the_sliders_and_a_reload(notebook):
    viewer = case(notebook, "plain")
    notebook.python("[setattr(lab, *each) for each in dict(lam=0.333, mu=-1.25, k=123457, steps=2).items()]")
    poll(lambda: viewer.box("steps").input_value() == "2", "the controls to follow")
    notebook.command("docmanager:save")
    notebook.page.reload()
    notebook.wait_for_kernel()

    viewer = case(notebook, "plain")
    assert viewer.values("surface", "x") == notebook.python("lab.result.verts[:, 0].tolist()")
    assert [viewer.box(name).input_value() for name in ("lam", "mu", "k")] == ["0.333", "-1.25", "123457"]
    assert notebook.python("[lab.lam, lab.mu, lab.k]") == [0.333, -1.25, 123457]


def test_a_damaged_scan_is_drawn_marked_and_tunable(notebook, shared_data):
    notebook.append_cell(
        f"""
scan = wb.load({str(shared_data / "models" / "nefertiti-lowres.obj")!r})
scan.verts[[100, 9000, 20000]] = torch.nan
scan.faces[500, 1] = 35002
wb.explore(scan)
"""
    )
    viewer = notebook.viewer(len(CASES))
    lost = notebook.python(
        "int(torch.isin(scan.faces, torch.tensor([100, 9000, 20000, 35002])).any(1).sum())"
    )
    assert viewer.traces()["surface"]["triangles"] == 70_000 - lost
    assert viewer.values("NaN or infinite vertices", "customdata") == [100, 9000, 20000]
    assert viewer.values("Faces with an invalid index", "customdata") == [500]
    assert "NaN or infinite vertices 3 Faces with an invalid index 1" in viewer.text("defects")
    # Warm hues belong to the marks alone, and show faintly even from the far side of the head.
    pixels = viewer.pixels().astype(int)
    assert (pixels[..., 0] > pixels[..., 2] + 10).sum() > 100

    before = viewer.values("surface", "x")
    viewer.press("steps", "ArrowRight")
    poll(lambda: viewer.values("surface", "x") != before, "the geometry to change")
    assert viewer.traces()["NaN or infinite vertices"]["points"] == 3
    assert viewer.text("messages") == ""
