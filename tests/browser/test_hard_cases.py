"""Inputs that plotly draws wrongly without complaint, and the faults of its stock widget."""

import numpy as np
import pytest

from tests.browser.harness import poll
from workbench.view.scene import palette

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = "<img src=x><i>mine</i>"
SET_UP = f"""
import torch
import workbench as wb
ball = wb.examples.noisy(wb.examples.sphere(2))
top, unknown = ball.verts[:, 2] > 0, torch.tensor([torch.nan, torch.inf]).repeat(81)
broken = wb.Mesh(ball.verts.clone(), ball.faces.clone())
front = int((ball.verts @ torch.tensor([0.55, -1, 0.5])).argmax())
broken.verts[front], broken.faces[0, 0], broken.faces[1, 0] = torch.nan, -1, 162
failures = [{MARKUP!r}]
def loss(mesh):
    if failures:
        raise KeyError(failures[0])
    return {{{MARKUP!r}: mesh.verts.sum(), "size": mesh.verts.square().sum()}}
"""
# A busy machine: the widgets' state takes longer to digest than JupyterLab lets an output wait for it.
SLOW_RESTORE = """window.WebSocket = class extends WebSocket {
    constructor(...args) {
        super(...args);
        this.addEventListener("message", ({data}) => {
            for (const end = Date.now() + (data.byteLength > 1e6 ? 2200 : 0); Date.now() < end; );
        });
    }
}"""
CASES = {
    "plain": "plain = wb.show(ball, vectors=ball.verts); plain",
    "georeferenced": "wb.show(ball.with_verts(ball.verts.double() + 1e7), vectors=ball.verts)",
    "tiny_vectors": "wb.show(ball, vectors=1e-6 * ball.verts)",
    "outlier": "wb.show((torch.cat([ball.verts, torch.full((1, 3), 1e9)]), ball.faces))",
    "broken": "wb.show(broken)",
    "nan_values": "wb.show(ball, values=torch.where(top, unknown, ball.verts[:, 0]))",
    "dtypes": "dtypes = wb.show(ball.to(torch.float16), values=top[ball.faces].all(-1)); dtypes",
    "loss": "lab = wb.explore(ball, loss=loss); lab",
}


@pytest.fixture(scope="module")
def notebook(lab):
    with lab.notebook("cases", [SET_UP, *CASES.values()]) as notebook:
        notebook.python("None")
        yield notebook


def case(notebook, name):
    return notebook.viewer(list(CASES).index(name))


def opaque(viewer):
    """The red, green and blue (3, N) of whatever is drawn."""
    pixels = viewer.pixels().astype(int)
    return pixels[pixels[..., 3] == 255][:, :3].T


def test_coordinates_near_1e7_give_the_same_picture(notebook):
    plain, far = (case(notebook, name).pixels().astype(int) for name in ("plain", "georeferenced"))
    assert (plain[..., 3] > 0).mean() > 0.1
    assert (np.abs(plain - far).max(-1) > 8).mean() < 0.01


def test_tiny_vectors_are_drawn_and_their_scale_is_stated(notebook):
    for name, factor in ("plain", "0.1"), ("tiny_vectors", "100000"):
        viewer = case(notebook, name)
        assert (np.abs(opaque(viewer).T - palette.rgb(palette.HEAD)).max(-1) < 20).sum() > 300
        assert f"Vectors {factor} \N{MULTIPLICATION SIGN} vector" in viewer.text("legend")


def test_a_far_outlier_leaves_the_mesh_visible(notebook):
    viewer = case(notebook, "outlier")
    assert (viewer.pixels()[..., 3] > 0).mean() > 0.1
    assert viewer.traces()["Far vertices"]["points"] == 1


def test_bad_indices_cost_only_their_faces_and_a_nan_vertex_is_a_bold_patch(notebook):
    viewer = case(notebook, "broken")
    holed = notebook.python("int((ball.faces == front).sum())")
    assert viewer.traces()["surface"]["triangles"] == 320 - 2 - holed
    assert viewer.values("Faces with an invalid index", "customdata") == [0, 1]
    red, _, blue = opaque(viewer)
    assert (red > blue + 60).mean() > 0.02


def test_nan_and_infinite_values_are_painted_in_their_own_color(notebook):
    pixels = case(notebook, "nan_values").pixels().astype(int)
    rows = np.flatnonzero((pixels[..., 3] == 255).any(1))
    magenta = (pixels[..., 0] > 2 * pixels[..., 1]) & (pixels[..., 2] > 2 * pixels[..., 1])
    drawn, fifth = pixels[..., 3] == 255, len(rows) // 5
    assert magenta[rows[-2 * fifth :]].sum() > 0.95 * drawn[rows[-2 * fifth :]].sum()
    assert magenta[rows[: fifth // 2]].sum() < 0.2 * drawn[rows[: fifth // 2]].sum()


def test_half_precision_and_masks_travel_as_binary_and_colors_leave_no_trace(notebook):
    viewer = case(notebook, "dtypes")
    kinds = viewer.scene("return ['x', 'i', 'intensity'].map((key) => plot.data[0][key].constructor.name);")
    assert kinds == ["Float32Array", "Int32Array", "Float32Array"]
    assert sum(viewer.values("surface", "intensity")) == notebook.python("int(top[ball.faces].all(-1).sum())")
    assert np.ptp(opaque(viewer), axis=0).max() > 60
    viewer.root.get_by_label("Color").click()
    poll(lambda: not viewer.values("surface", "intensity"), "the colors to go")
    assert np.ptp(opaque(viewer), axis=0).max() < 30


def test_an_error_in_the_loss_shows_as_text_and_the_widget_keeps_working(notebook):
    viewer = case(notebook, "loss")
    assert f"The loss failed. KeyError: '{MARKUP}' In loss, line" in viewer.text("messages")
    notebook.python("failures.clear()")
    viewer.press("steps", "ArrowRight")
    poll(lambda: "Descent" in viewer.traces(), "the gradient")
    assert viewer.text("messages") == ""
    viewer.root.locator("button.wb-term", has_text=MARKUP).click()
    poll(lambda: f"|gradient| of {MARKUP}" in viewer.text("legend"), "the term to be chosen")
    assert viewer.root.locator("img").count() == 0


def test_a_reload_shows_the_current_state_and_fetches_plotly_once(notebook):
    viewer = case(notebook, "loss")
    notebook.python("[setattr(lab, *each) for each in dict(lam=0.333, mu=-1.25, k=123457, steps=2).items()]")
    poll(lambda: viewer.box("steps").input_value() == "2", "the controls to follow")
    notebook.command("docmanager:save")
    sizes = []
    notebook.page.on(
        "websocket", lambda socket: socket.on("framereceived", lambda data: sizes.append(len(data)))
    )
    notebook.page.add_init_script(SLOW_RESTORE)
    notebook.page.reload()
    notebook.wait_for_kernel()

    viewer = case(notebook, "loss")
    assert viewer.values("surface", "x") == notebook.python("lab.result.verts[:, 0].tolist()")
    assert [viewer.box(name).input_value() for name in ("lam", "mu", "k")] == ["0.333", "-1.25", "123457"]
    assert notebook.python("[lab.lam, lab.mu, lab.k]") == [0.333, -1.25, 123457]
    script = notebook.python("len(lab._canvas.script.gzipped)")
    assert script < sum(sizes) < 2 * script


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
    assert viewer.values("Non-finite vertices", "customdata") == [100, 9000, 20000]
    assert viewer.values("Faces with an invalid index", "customdata") == [500]
    assert "Non-finite vertices 3 Faces with an invalid index 1" in viewer.text("defects")
    # Warm hues belong to the marks alone, and show faintly even from the far side of the head.
    pixels = viewer.pixels().astype(int)
    assert (pixels[..., 0] > pixels[..., 2] + 10).sum() > 100

    before = viewer.values("surface", "x")
    viewer.press("steps", "ArrowRight")
    poll(lambda: viewer.values("surface", "x") != before, "the geometry to change")
    assert viewer.traces()["Non-finite vertices"]["points"] == 3
    assert viewer.text("messages") == ""
