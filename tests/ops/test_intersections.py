"""`self_intersections`, against clipping in rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import torch

import workbench as wb
from tests.diagnostics.solids import box, flat_shaded, side_by_side
from tests.ops.exact_intersections import exact_pairs
from tests.ops.long_faces import LONG_FACES, TILT
from workbench.cpu import face_tree, intersections, near_faces
from workbench.dispatch import memory
from workbench.ops.intersections import is_self_intersecting

FLOOR = [[0, 0, 0], [4, 0, 0], [0, 4, 0]]
TINY = 5e-324


@pytest.fixture
def everything_crowded(monkeypatch):
    monkeypatch.setattr(near_faces, "_MAX_STEPS", 0)


def assert_finds(mesh, expected):
    assert wb.self_intersections(mesh).tolist() == expected
    assert is_self_intersecting(mesh).nonzero()[:, 0].tolist() == np.unique(expected).tolist()


def flat_grid(side):
    x, y = torch.meshgrid(*[torch.arange(side, dtype=torch.float64)] * 2, indexing="ij")
    i = torch.arange(side * side).view(side, side)[:-1, :-1].flatten()
    faces = torch.cat([torch.stack([i, i + side, i + 1], 1), torch.stack([i + 1, i + side, i + side + 1], 1)])
    return wb.Mesh(torch.stack([x, y, 0 * x], -1).view(-1, 3), faces)


AGAINST_THE_FLOOR = [
    pytest.param([[1, 1, -1], [1, 1, 1], [9, 9, 0]], True, id="pierces"),
    pytest.param([[1, 1, 0], [1, 1, 1], [2, 1, 1]], True, id="rests a corner on it"),
    pytest.param([[1, 1, TINY], [1, 1, 1], [2, 1, 1]], False, id="hovers by the least float"),
    pytest.param([[0, 0, 0], [-1, 0, 1], [0, -1, -1]], False, id="shares a corner"),
    pytest.param([[0, 0, 0], [1, 1, 1], [1, 1, -1]], True, id="shares a corner and crosses"),
    pytest.param([[0, 0, 0], [-4, 0, 0], [0, -4, 0]], False, id="shares a corner, flat"),
    pytest.param([[0, 0, 0], [9, -1, 0], [-1, 9, 0]], True, id="shares a corner and covers it"),
    pytest.param([[0, 0, 0], [4, 0, 0], [1, -1, 0]], False, id="shares an edge, flat"),
    pytest.param([[0, 0, 0], [4, 0, 0], [1, 1, TINY]], False, id="shares an edge, nearly folded"),
    pytest.param([[0, 0, 0], [4, 0, 0], [1, 1, 0]], True, id="shares an edge, folded flat"),
    pytest.param([[0, 0, 0], [2, 0, 0], [1, -1, 0]], True, id="ends in the middle of an edge"),
    pytest.param([[1, 1, 0], [2, 1, 0], [1, 2, 0]], True, id="lies within it"),
    pytest.param([[3, 3, 0], [-1, 3, 0], [3, -1, 0]], True, id="overlaps it as a star"),
    pytest.param([[3, 3, 0], [2, 3, 0], [3, 2, 0]], False, id="lies beside it"),
    pytest.param(FLOOR[::-1], True, id="coincides"),
    pytest.param([[1, 1, -1], [1, 1, 0], [1, 1, 1]], False, id="has no area"),
]


@pytest.mark.parametrize(("other", "intersects"), AGAINST_THE_FLOOR)
def test_two_triangles(other, intersects):
    verts = torch.tensor(FLOOR + other, dtype=torch.float64)
    welded, faces = verts.unique(dim=0, return_inverse=True)
    for mesh in (verts, [[0, 1, 2], [3, 4, 5]]), (welded, faces.flip(0).view(2, 3)):
        assert_finds(mesh, [[0, 1]] * intersects)


# Each moves the points of a small lattice, among which most calls are close ones.
PLACEMENTS = {
    "as they are": lambda x: x,
    "in a tilted plane": lambda x: x @ x.new_tensor([[1, 0, 1], [0, 1, -1], [0, 0, 0]]),
    "rotated and rounded": lambda x: x @ TILT,
    "in float32, far from the origin": lambda x: (x * 0.3 + 5e5).float(),
    "huge": lambda x: (x - 1.5) * 1.1e308,
    "subnormal": lambda x: x * TINY,
    "a scale for each axis": lambda x: x * x.new_tensor([1e-310, 1e300, 0.1]),
    "a scale for each vertex": lambda x: x * 10 ** torch.randint(-150, 150, (len(x), 1)).double(),
}


@pytest.mark.parametrize("place", PLACEMENTS.values(), ids=PLACEMENTS)
def test_random_triangles_agree_with_rational_arithmetic(place, monkeypatch):
    verts, faces = place(torch.randint(4, (16, 3)).double()), torch.randint(16, (22, 3))
    expected = exact_pairs(verts, faces)
    assert 10 < len(expected) < 200
    assert_finds((verts, faces), expected)
    monkeypatch.setattr(near_faces, "_MAX_STEPS", 0)
    assert_finds((verts, faces), expected)


def test_the_exact_sign_of_nearly_flat_tetrahedra():
    random, signs = np.random.default_rng(0), set()
    for _ in range(300):
        points = (
            random.integers(-9, 9, (4, 3)) / random.choice([1, 10]) * 2.0 ** random.integers(-1070, 1000, 3)
        )
        points[3] = points[1] + points[2] - points[0]
        exact = np.vectorize(Fraction, [object])(points)
        u, v, w = exact[1:] - exact[0]
        # Two faces at an edge intersect exactly if they are folded into one plane.
        is_flat = np.cross(u, v) @ w == 0 and any(np.cross(u, v)) and any(np.cross(u, w))
        assert len(wb.self_intersections((points, [[0, 1, 2], [0, 1, 3]]))) == is_flat
        signs.add(is_flat)
    assert signs == {True, False}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_flat_neighbors_give_no_false_alarm(dtype):
    grid = flat_grid(30)
    for verts in grid.verts, grid.verts @ TILT, grid.verts @ TILT + 1e3:
        assert_finds(grid.with_verts(verts.to(dtype)), [])
        assert_finds(flat_shaded(grid.with_verts(verts.to(dtype)), seams=False), [])


@pytest.mark.slow
def test_a_scan_subdivided_twice_has_none(shared_data):
    import trimesh

    scan = wb.load(shared_data / "models" / "nefertiti-lowres.obj")
    verts, faces = scan.verts.double().numpy(), scan.faces.numpy()
    for _ in range(2):
        verts, faces = trimesh.remesh.subdivide(verts, faces)
    for dtype in np.float32, np.float64:
        assert len(wb.self_intersections((verts.astype(dtype), faces))) == 0


def test_a_crumpled_sphere_agrees_with_rational_arithmetic():
    mesh = wb.examples.noisy(wb.examples.sphere(1), amount=0.45)
    expected = exact_pairs(mesh.verts, mesh.faces)
    assert len(expected) > 10
    assert_finds(mesh, expected)


def test_both_searches_and_their_mixture_find_the_same(monkeypatch):
    """Spikes make some leaves crowded, and give the faces many sizes."""
    mesh = wb.examples.noisy(wb.examples.sphere(4), amount=0.4)
    mesh = mesh.with_verts(
        mesh.verts + (torch.rand(len(mesh.verts), 1) < 0.02) * torch.randn_like(mesh.verts)
    )
    num_crowded, search = [], intersections.crowd_search
    monkeypatch.setattr(intersections, "crowd_search", lambda *x: num_crowded.append(len(x[1])) or search(*x))
    expected = wb.self_intersections(mesh).tolist()
    assert 0 < num_crowded[0] < len(mesh.faces) < len(expected) * 4
    assert_finds(mesh, expected)
    monkeypatch.setattr(near_faces, "_MAX_STEPS", 0)
    assert_finds(mesh, expected)


@pytest.mark.parametrize("shape", LONG_FACES)
def test_a_needle_through_long_faces_is_found(shape):
    mesh = shape(2000)
    assert_finds(mesh, [])
    corners = mesh.verts[mesh.faces[700]]
    normal = torch.linalg.cross(corners[1] - corners[0], corners[2] - corners[0])
    needle = corners.mean(0) + 1e-7 * torch.stack([normal / normal.norm(), -normal / normal.norm(), TILT[0]])
    assert_finds(side_by_side(mesh, wb.Mesh(needle, [[0, 1, 2]])), [[700, 2000]])


@pytest.mark.usefixtures("everything_crowded")
@pytest.mark.parametrize("shape", LONG_FACES)
def test_jittered_long_faces_agree_with_a_test_of_every_pair(shape):
    mesh = shape(120)
    verts = mesh.verts + 0.03 * torch.randn_like(mesh.verts)
    pairs = torch.combinations(torch.arange(120))
    alone = wb.self_intersections((verts[mesh.faces[pairs]].view(-1, 6, 3), [[0, 1, 2], [3, 4, 5]]))
    assert_finds(mesh.with_verts(verts), pairs[(alone >= 0).flatten(1).any(1)].tolist())


def test_a_sphere_collapsed_to_a_point_a_line_or_a_plane():
    sphere = wb.examples.sphere(4)
    assert_finds(sphere.with_verts(sphere.verts * 0), [])
    assert_finds(sphere.with_verts(sphere.verts * torch.tensor([1, 0, 0])), [])
    flat = (sphere.verts.double() @ TILT) * torch.tensor([1, 1, 0])
    assert is_self_intersecting(sphere.with_verts(flat)).all()


def test_pairs_that_cannot_fit_are_refused_before_they_are_listed(monkeypatch):
    sphere = wb.examples.sphere(6)
    blob = sphere.with_verts(1 + 1e-4 * torch.randn_like(sphere.verts))
    monkeypatch.setattr(memory, "_host_limit", lambda _: 2e9)
    with pytest.raises(MemoryError, match="self_intersecting_faces"):
        wb.self_intersections(blob)
    assert is_self_intersecting(blob).float().mean() > 0.999


def test_more_pairs_than_a_buffer_holds(monkeypatch):
    monkeypatch.setattr(intersections, "_PAIRS_PER_RANGE", 7)
    copies = 3 * face_tree.MAX_LEAF_SIZE
    assert_finds((FLOOR, [[0, 1, 2]] * copies), torch.combinations(torch.arange(copies)).tolist())


def test_items_of_a_batch_do_not_meet_and_count_their_own_faces():
    crossed = side_by_side(box(), box((0.3, 0.4, 0.5)))
    expected = exact_pairs(crossed.verts, crossed.faces)
    empty = wb.Mesh(torch.zeros(0, 3).double(), torch.zeros(0, 3).long())
    pairs = wb.self_intersections(wb.MeshBatch([box(), empty, crossed, box(), empty]))
    assert pairs[2].tolist() == expected
    assert pairs.shape[0] == 5
    assert (pairs[[0, 1, 3, 4]] == -1).all()
    apart = side_by_side(box(), box((2, 0, 0))).verts
    pairs = wb.self_intersections(
        crossed.with_verts(torch.stack([apart, crossed.verts]).expand(3, -1, -1, -1))
    )
    assert pairs.tolist() == [[[[-1, -1]] * len(expected), expected]] * 3


def test_bad_faces_follow_the_policy():
    mesh = side_by_side(box(), box((0.3, 0.4, 0.5)))
    expected = [pair for pair in exact_pairs(mesh.verts, mesh.faces) if 7 not in mesh.faces[pair]]
    verts, faces = mesh.verts.clone(), torch.cat([mesh.faces, torch.tensor([[0, 9, 99]])])
    verts[7] = torch.nan
    assert wb.self_intersections((verts, faces), nan_policy="omit").tolist() == expected
    assert wb.self_intersections((verts, faces), nan_policy="propagate").tolist() == [[-1, -1]]
    assert is_self_intersecting((verts, faces)).nonzero()[:, 0].tolist() == np.unique(expected).tolist()


def test_copies_along_a_seam_are_one_vertex():
    split = flat_shaded(wb.examples.sphere(2))
    moved = split.verts + 1e-3 * torch.randn_like(split.verts)
    assert len(wb.self_intersections((moved, split.faces))) > 0
    assert_finds(split.with_verts(moved), [])


def test_a_cloud_is_refused():
    with pytest.raises(ValueError, match="point cloud"):
        wb.self_intersections(torch.rand(5, 3))
