import base64
import io

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from workbench.view.scene import palette
from workbench.view.model.camera import Camera
from workbench.view.model.frame import Frame
from workbench.view.render.raster import HEIGHT, WIDTH, render
from workbench.view.scene.layers import Drawing, Lines, Points, Scene, Surface

# Seen from -y, so that x runs right and z up.
FRAME = Frame(np.zeros(3), 1.0, {"z": Camera(np.array([0.0, -1.0, 0.0]), 3)})
RED, BLUE = "#ff0000", "#0000ff"


def scene(*layers):
    return Scene(FRAME, Drawing(list(layers)))


def square(color, *, y=0.0, tilt=0.0):
    corners = np.array([[x, y + tilt * x, z] for x in (-0.5, 0.5) for z in (-0.5, 0.5)])
    return Surface("square", corners, np.array([[0, 1, 2], [1, 2, 3]]), np.arange(4), np.arange(2), color)


def dot(position, *, xray=False):
    return Points("dot", np.array([position]), np.array([0]), palette.Marker(RED, "circle", 10), xray=xray)


def is_red(pixels):
    return pixels[..., 0] > pixels[..., 2].astype(int) + 100


def test_a_square_covers_a_square_of_pixels_whichever_way_its_faces_wind():
    covered = render(scene(square(RED)))[..., 3] / 255
    assert covered.sum() == pytest.approx(covered.max(0).sum() ** 2, rel=0.01)
    assert 0.5 * HEIGHT < covered.max(0).sum() < HEIGHT


def test_where_two_squares_cross_the_nearer_half_of_each_shows():
    row = render(scene(square(RED, tilt=0.3), square(BLUE, tilt=-0.3)))[HEIGHT // 2]
    assert is_red(row[WIDTH // 2 - 80 : WIDTH // 2 - 1]).all()
    assert not is_red(row[WIDTH // 2 + 1 :]).any()


def test_up_is_up_and_right_is_right():
    rows, columns = np.nonzero(is_red(render(scene(dot([0.5, 0, 0.5])))))
    assert rows.max() < HEIGHT / 2
    assert columns.min() > WIDTH / 2


@pytest.mark.parametrize("xray", [False, True])
def test_only_an_xray_mark_shows_from_behind_the_surface(xray):
    assert is_red(render(scene(square(BLUE), dot([0, 0.5, 0], xray=xray)))).any() == xray


def test_a_line_is_unbroken():
    line = Lines("line", np.array([[[-0.9, 0, -0.2], [0.9, 0, 0.3]]]), RED, width=2)
    columns = np.flatnonzero(render(scene(line))[..., 3].any(0))
    assert len(columns) == np.ptp(columns) + 1 > 0.8 * HEIGHT


def test_a_mesh_of_huge_overlapping_faces_is_still_drawn():
    rng = np.random.default_rng(0)
    tangle = Surface(
        "tangle",
        rng.uniform(-1, 1, (300, 3)),
        rng.integers(300, size=(2000, 3)),
        np.arange(300),
        np.arange(2000),
        RED,
    )
    assert is_red(render(scene(tangle))).mean() > 0.4


def picture(viewer):
    png = base64.b64decode(viewer._repr_mimebundle_()["image/png"])
    return np.array(Image.open(io.BytesIO(png))).astype(int)


@pytest.mark.parametrize("viewer", [wb.show, wb.explore])
def test_a_viewers_picture_is_shaded_and_has_its_defects_marked_and_explained(viewer):
    pixels = picture(viewer(wb.examples.damaged(wb.examples.sphere(3))))
    view, legend = pixels[:, :WIDTH], pixels[:, WIDTH:]
    assert len(np.unique(view[HEIGHT // 2, :, 2])) > 15
    for key in "nonfinite_vertices", "invalid_index_faces", "degenerate_faces", "duplicate_faces":
        for part in view, legend:
            assert (np.abs(part - palette.rgb(palette.DEFECTS[key].color)).max(-1) < 8).any()


def test_a_close_up_has_its_defect_in_the_middle():
    viewer = wb.show(wb.examples.damaged(wb.examples.knot(resolution=16)))
    viewer.marks = []
    for position in range(6):
        viewer.defect = "degenerate_faces", position
        middle = picture(viewer)[HEIGHT // 2, WIDTH // 2]
        assert middle.tolist() == palette.rgb(palette.DEFECTS["degenerate_faces"].color).tolist()
