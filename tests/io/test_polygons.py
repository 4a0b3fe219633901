import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import workbench as wb
from workbench.io import concave

L_SHAPE = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
DART = [(0, 0), (2, 1), (0, 2), (1, 1)]
U_SHAPE = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
SQUARE_WITH_MIDPOINTS = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
KEYHOLE = [(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]


@pytest.fixture(params=["earcut", "sweep"])
def either_method(request, monkeypatch):
    if request.param == "sweep":
        monkeypatch.setattr(concave, "_MAX_EARCUT_CORNERS", 0)


def comb(size):
    teeth = [[(x, 1), (x, 9), (x + 1, 9), (x + 1, 1)] for x in range(0, size // 2, 2)]
    return np.vstack([*teeth, [(size // 2, 1), (size // 2, 0), (-1, 0), (-1, 1)]])[::-1]


def spiral(size):
    """With four corners a turn, which is the worst case of ear clipping."""
    angles = np.arange(4, size // 2 + 4) * np.pi / 2
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([directions * (angles[:, None] + 3), (directions * angles[:, None])[::-1]])


def subdivided(size):
    """Long straight runs, and a corner of the notch on the line between two others."""
    corners, steps = np.array(L_SHAPE), np.arange(size // 6)[:, None] / (size // 6)
    return np.vstack([a + (b - a) * steps for a, b in zip(corners, np.roll(corners, -1, 0), strict=True)])


def shoelace(outline):
    x, y = outline.T
    return (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2


def signed_areas(read, outline, seed):
    """The areas of the triangles that an outline becomes, once turned and moved anywhere in space."""
    turn = Rotation.from_rotvec(np.random.default_rng(seed).normal(size=3))
    verts = turn.apply(np.pad(np.array(outline, float), [(0, 0), (0, 1)])) + 1000
    text = "".join(f"v {x} {y} {z}\n" for x, y, z in verts.tolist())
    faces = read("obj", text + "f " + " ".join(str(i + 1) for i in range(len(verts)))).faces.numpy()
    a, b, c = verts[faces].swapaxes(0, 1)
    return np.cross(b - a, c - a) @ turn.apply([0, 0, 1]) / 2


@pytest.mark.parametrize(
    ("outline", "area"), [(L_SHAPE, 3), (DART, 1), (U_SHAPE, 5), (SQUARE_WITH_MIDPOINTS, 4), (KEYHOLE, 8)]
)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.usefixtures("either_method")
def test_triangles_cover_a_polygon_exactly_from_any_first_corner(read, outline, area, direction):
    for first in range(len(outline)):
        areas = direction * signed_areas(read, np.roll(outline, first, axis=0)[::direction], seed=first)
        assert len(areas) == len(outline) - 2
        assert areas.min() > 0.1
        assert areas.sum() == pytest.approx(area)


@pytest.mark.parametrize("size", [5, 9, 40, 300])
@pytest.mark.usefixtures("either_method")
def test_jagged_stars_have_the_area_of_their_wedges(read, size):
    for seed in range(5):
        radii, angles = np.random.default_rng(seed).uniform(0.1, 1, size), np.arange(size) * 2 * np.pi / size
        areas = signed_areas(read, np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]), seed)
        assert areas.min() > 0
        assert areas.sum() == pytest.approx((radii * np.roll(radii, 1)).sum() * np.sin(angles[1]) / 2)


@pytest.mark.parametrize("outline", [[(0, 0)] * 6, [(0, 0), (3, 2), (3, 0), (0, 3), (2, 4), (1, -1)]])
def test_a_polygon_without_a_proper_inside_still_gives_all_its_triangles(read, outline):
    assert len(signed_areas(read, outline, seed=0)) == 4


@pytest.mark.parametrize("shape", [comb, spiral, subdivided])
@pytest.mark.parametrize("size", [240, 6000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_large_polygons_are_covered_without_a_flat_triangle(read, shape, size):
    outline = shape(size)
    areas = signed_areas(read, outline, seed=size)
    assert len(areas) == len(outline) - 2
    assert areas.min() > 1e-10
    assert areas.sum() == pytest.approx(shoelace(outline))


@pytest.mark.usefixtures("either_method")
def test_straight_and_repeated_corners_leave_no_crack(read):
    outline = np.repeat(comb(24), [1, 2, 1, 1] * 7, axis=0)
    text = "".join(f"v {x} {y} 0\n" for x, y in outline)
    faces = read("obj", text + "f " + " ".join(str(i + 1) for i in range(len(outline)))).faces.tolist()
    sides = [(face[i - 1], face[i]) for face in faces for i in range(3)]
    assert len(set(sides)) == len(sides)
    assert {(a, b) for a, b in sides if (b, a) not in sides} == {(i, (i + 1) % 35) for i in range(35)}
    assert abs(signed_areas(read, outline, seed=0)).sum() == pytest.approx(shoelace(outline))


@pytest.mark.parametrize("shape", [comb, spiral])
def test_the_work_for_a_large_polygon_is_nearly_linear(read, shape, monkeypatch):
    area, calls = concave._LinkedPolygon.area, []
    monkeypatch.setattr(concave._LinkedPolygon, "area", lambda *args: calls.append(None) or area(*args))
    signed_areas(read, shape(8000), seed=0)
    assert 8000 < len(calls) < 20 * 8000


def test_a_polygon_past_a_limit_is_refused(read, monkeypatch):
    with pytest.raises(wb.FileFormatError, match=r"5,000 corners crosses itself.*limit for those is 4,000"):
        signed_areas(read, np.random.default_rng(0).random((5000, 2)), seed=0)
    monkeypatch.setattr(concave, "_MAX_CORNERS", 50)
    with pytest.raises(wb.FileFormatError, match="has 104 corners, and the limit is 50"):
        signed_areas(read, comb(100), seed=0)
