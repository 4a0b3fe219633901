import numpy as np
import pytest
from scipy.spatial.transform import Rotation

L_SHAPE = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
DART = [(0, 0), (2, 1), (0, 2), (1, 1)]
U_SHAPE = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
SQUARE_WITH_MIDPOINTS = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
KEYHOLE = [(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]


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
def test_triangles_cover_a_polygon_exactly_from_any_first_corner(read, outline, area, direction):
    for first in range(len(outline)):
        areas = direction * signed_areas(read, np.roll(outline, first, axis=0)[::direction], seed=first)
        assert len(areas) == len(outline) - 2
        assert areas.min() > 0.1
        assert areas.sum() == pytest.approx(area)


@pytest.mark.parametrize("size", [5, 9, 40, 300])
def test_jagged_stars_have_the_area_of_their_wedges(read, size):
    for seed in range(5):
        radii, angles = np.random.default_rng(seed).uniform(0.1, 1, size), np.arange(size) * 2 * np.pi / size
        areas = signed_areas(read, np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]), seed)
        assert areas.min() > 0
        assert areas.sum() == pytest.approx((radii * np.roll(radii, 1)).sum() * np.sin(angles[1]) / 2)


@pytest.mark.parametrize("outline", [[(0, 0)] * 6, [(0, 0), (3, 2), (3, 0), (0, 3), (2, 4), (1, -1)]])
def test_a_polygon_without_a_proper_inside_still_gives_all_its_triangles(read, outline):
    assert len(signed_areas(read, outline, seed=0)) == 4
