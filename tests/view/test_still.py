import struct
import zlib

import numpy as np
import pytest

from workbench.view import palette
from workbench.view.frame import Frame
from workbench.view.scene import Lines, Points, Scene, Surface
from workbench.view.still import HEIGHT, WIDTH, render, still

# Seen from -y, so that x runs right and z up.
FRAME = Frame(np.zeros(3), 1.0, np.array([0.0, -1.0, 0.0]))
RED, BLUE = "#ff0000", "#0000ff"


def square(colour, *, y=0.0, tilt=0.0):
    corners = np.array([[x, y + tilt * x, z] for x in (-0.5, 0.5) for z in (-0.5, 0.5)])
    return Surface("square", corners, np.array([[0, 1, 2], [1, 2, 3]]), np.arange(4), colour)


def dot(position, *, xray=False):
    return Points("dot", np.array([position]), np.array([0]), palette.Marker(RED, "circle", 10), xray=xray)


def is_red(pixels):
    return (pixels[..., 0] > 100) & (pixels[..., 2] < 10)


def test_a_square_covers_a_square_of_pixels_whichever_way_its_faces_wind():
    covered = render(Scene(FRAME, [square(RED)]))[..., 3] / 255
    assert covered.sum() == pytest.approx(covered.max(0).sum() ** 2, rel=0.01)
    assert covered.sum() == pytest.approx((HEIGHT / 2) ** 2, rel=0.1)


def test_where_two_squares_cross_the_nearer_half_of_each_shows():
    row = render(Scene(FRAME, [square(RED, tilt=0.3), square(BLUE, tilt=-0.3)]))[HEIGHT // 2]
    assert is_red(row[WIDTH // 2 - 80 : WIDTH // 2 - 1]).all()
    assert not is_red(row[WIDTH // 2 + 1 :]).any()


def test_up_is_up_and_right_is_right():
    rows, columns = np.nonzero(is_red(render(Scene(FRAME, [dot([0.5, 0, 0.5])]))))
    assert rows.max() < HEIGHT / 2
    assert columns.min() > WIDTH / 2


@pytest.mark.parametrize("xray", [False, True])
def test_only_an_xray_mark_shows_from_behind_the_surface(xray):
    assert is_red(render(Scene(FRAME, [square(BLUE), dot([0, 0.5, 0], xray=xray)]))).any() == xray


def test_a_line_is_unbroken():
    line = Lines("line", np.array([[[-0.9, 0, -0.2], [0.9, 0, 0.3]]]), RED, width=2)
    columns = np.flatnonzero(render(Scene(FRAME, [line]))[..., 3].any(0))
    assert len(columns) == np.ptp(columns) + 1 > 0.8 * HEIGHT


def test_a_mesh_of_huge_overlapping_faces_is_still_drawn():
    rng = np.random.default_rng(0)
    tangle = Surface(
        "tangle", rng.uniform(-1, 1, (300, 3)), rng.integers(300, size=(2000, 3)), np.arange(300), RED
    )
    assert is_red(render(Scene(FRAME, [tangle]))).mean() > 0.4


def test_the_png_decodes_to_the_pixels():
    scene = Scene(FRAME, [square(BLUE), dot([0, -0.5, 0])])
    png = still(scene)
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    assert struct.unpack(">II", png[16:24]) == (WIDTH, HEIGHT)
    data = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
    rows = np.frombuffer(data, dtype=np.uint8).reshape(HEIGHT, -1)
    assert (rows[:, 0] == 1).all()
    np.testing.assert_array_equal(
        rows[:, 1:].reshape(HEIGHT, WIDTH, 4).cumsum(1, dtype=np.uint8), render(scene)
    )
