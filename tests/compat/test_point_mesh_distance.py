import pytest
import torch
from torch.testing import assert_close

import workbench as wb
from tests.compat import plain
from tests.compat.inputs import (
    BOOK,
    NO_FACES,
    TheirMeshes,
    TheirPointclouds,
    assert_same,
    ragged_meshes,
    rand,
)
from workbench.compat.loss import point_mesh_edge_distance, point_mesh_face_distance
from workbench.compat.loss.point_mesh_distance import (
    edge_point_distance,
    face_point_distance,
    point_edge_distance,
    point_face_distance,
)
from workbench.compat.structures import Meshes, Pointclouds
from workbench.dispatch import nearest_to_faces

FIRST = torch.tensor([0])


def both_ways(table):
    return table.min(1).values.mean() + table.min(0).values.mean()


def uniform(*shape):
    return rand(*shape).detach()


def directions(count):
    return torch.nn.functional.normalize(torch.randn(count, 3, dtype=torch.float64))


@pytest.mark.parametrize(("meshes", "clouds"), [(Meshes, Pointclouds), (TheirMeshes, TheirPointclouds)])
def test_both_losses_equal_brute_force_on_ragged_batches(meshes, clouds):
    (verts, faces), points = ragged_meshes(), [rand(2, 3), rand(40, 3)]
    items, arguments = list(zip(verts, faces, points, strict=True)), (meshes(verts, faces), clouds(points))
    for min_area in 0, 0.15, 9:
        expected = sum(both_ways(plain.to_triangles(p, v[f], min_area)) for v, f, p in items) / 2
        assert_same(point_mesh_face_distance(*arguments, min_area), expected, verts + points)
    tables = [plain.to_segments(p, *v[torch.tensor(plain.edges(f)).T]) for v, f, p in items]
    assert_same(point_mesh_edge_distance(*arguments), sum(map(both_ways, tables)) / 2, verts + points)


def test_the_packed_functions_give_each_rows_distance():
    points, shapes = rand(9, 3), rand(7, 3, 3)
    point_starts, shape_starts = torch.tensor([0, 2, 2, 8]), torch.tensor([0, 3, 5, 7])
    for functions, rows, table in (
        ((point_face_distance, face_point_distance), shapes, plain.to_triangles(points, shapes, 0.005)),
        (
            (point_edge_distance, edge_point_distance),
            shapes[:, :2],
            plain.to_segments(points, shapes[:, 0], shapes[:, 1]),
        ),
    ):
        first, third, zeros = table[:2, :3], table[2:8, 5:], table.new_zeros(2)
        found = [function(points, point_starts, rows, shape_starts, 6) for function in functions]
        assert_same(found[0], torch.cat([first.amin(1), third.amin(1), zeros[:1]]), [points, shapes])
        assert_same(found[1], torch.cat([first.amin(0), zeros, third.amin(0)]), [points, shapes])


def slivers():
    starts, ends = uniform(60, 1, 3), uniform(60, 1, 3)
    return torch.lerp(starts, ends, uniform(60, 3, 1)) + 10 ** (-18 * uniform(60, 1, 1)) * uniform(60, 3, 3)


def lattice(*shape):
    return torch.randint(6, shape).double()


# Each gives triangles and points.
HARD = {
    "large faces in a dense cloud": lambda: (uniform(40, 3, 3), uniform(2000, 3)),
    "a far cloud": lambda: (uniform(40, 3, 3), 30 * directions(1000)),
    "slivers and collinear faces": lambda: (slivers(), uniform(1000, 3)),
    "ties, duplicates and degenerate faces": lambda: (lattice(200, 3, 3) // 2, lattice(60, 3) + 0.5),
    "a parallel sheet": lambda: (
        uniform(20, 3, 3) * torch.tensor([1, 1, 0]),
        uniform(900, 3).index_fill(1, FIRST + 2, 1),
    ),
    "a ring around an edge": lambda: (torch.tensor([[[0, 0, -1.0], [0, 0, 2], [0, 0, 2]]]).double(), ring()),
    "one point many times": lambda: (uniform(40, 3, 3), uniform(1, 3).expand(500, 3)),
    "one distant outlier": lambda: (uniform(40, 3, 3), torch.cat([uniform(500, 3), 1e30 * uniform(1, 3)])),
}


def ring():
    angles = torch.arange(50.0).double()
    return torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)


@pytest.mark.parametrize("case", HARD)
def test_the_nearest_point_of_every_face_is_found(case, monkeypatch):
    monkeypatch.setattr(nearest_to_faces, "_PIECES_PER_ROUND", 150)
    triangles, points = HARD[case]()
    expected = plain.to_triangles(points, triangles).amin(0)
    assert_close(face_point_distance(points, FIRST, triangles, FIRST, 0, 0), expected, rtol=1e-7, atol=1e-16)


@pytest.mark.parametrize(("side", "expected"), [(0.11, 0), (0.09, 0.02**2)])
def test_by_default_a_face_below_pytorch3ds_least_area_is_its_sides(side, expected):
    corners, point = side * torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]), torch.tensor([[0.02, 0.03, 0]])
    pair = Meshes([corners], [torch.tensor([[0, 1, 2]])]), Pointclouds([point])
    found = [point_mesh_face_distance(*pair) / 2, point_mesh_face_distance(*pair, 0.005) / 2]
    found += [f(point, FIRST, corners[None], FIRST, 1)[0] for f in (point_face_distance, face_point_distance)]
    assert_close(torch.stack(found), torch.full((4,), float(expected)), rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 5e6)])
def test_without_a_least_area_a_face_keeps_its_inside_at_any_scale(scale, shift):
    verts, points = uniform(6, 3), uniform(200, 3)
    found = point_mesh_face_distance(
        Meshes([verts * scale + shift], [BOOK]), Pointclouds([points * scale + shift]), 0
    )
    assert_close(found / scale**2, both_ways(plain.to_triangles(points, verts[BOOK])))


@pytest.mark.parametrize("radius", [1.0, 3.0])
def test_the_searches_grow_in_proportion_to_the_faces(radius, monkeypatch):
    queries, search = [], nearest_to_faces.search
    monkeypatch.setattr(
        nearest_to_faces, "search", lambda q, *rest: queries.append(len(q)) or search(q, *rest)
    )
    for level in 2, 4:
        sphere = wb.examples.sphere(level)
        triangles, points = sphere.verts[sphere.faces], radius * directions(len(sphere.faces))
        face_point_distance(points, FIRST, triangles, FIRST, 0, 0)
        assert 3 <= sum(queries) / len(triangles) < 6
        queries.clear()


def test_a_large_cloud_does_not_pad_the_small_ones():
    counts, sizes = [2000] + [2] * 100, []
    meshes, clouds = (
        Meshes(rand(101, 6, 3), BOOK.expand(101, 4, 3)),
        Pointclouds([rand(n, 3) for n in counts]),
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        point_mesh_face_distance(meshes, clouds)
    assert 0 < max(sizes) <= 9 * sum(counts)


@pytest.mark.parametrize("loss", [point_mesh_face_distance, point_mesh_edge_distance])
def test_a_pair_with_an_empty_side_counts_as_zero(loss):
    verts, points = rand(6, 3), rand(5, 3)
    meshes, clouds = Meshes([verts] * 3, [NO_FACES, BOOK, BOOK]), Pointclouds([points, points[:0], points])
    assert_same(loss(meshes, clouds), loss(meshes[2], clouds[2]) / 3, [verts, points])
    for i in 0, 1:
        assert_same(loss(meshes[i], clouds[i]), 0 * verts.sum() * points.sum(), [verts, points])
    assert loss(meshes[:0], clouds[:0]) == 0


V = torch.rand(6, 3)
M, P = Meshes([V, V], [BOOK, BOOK]), Pointclouds([V, V])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: point_mesh_face_distance(M, P[0]), ValueError, "equal sized batches, not 2 and 1"),
        (lambda: point_mesh_edge_distance(M, V), TypeError, "pcls must be a Pointclouds"),
        (lambda: point_mesh_face_distance(P, M), TypeError, "meshes must be a Meshes"),
        (lambda: point_mesh_face_distance(M, P, "small"), TypeError, "min_triangle_area"),
        (lambda: point_mesh_face_distance(M, P.to("meta")), ValueError, "pcls is on meta"),
        (
            lambda: point_mesh_face_distance(M, Pointclouds([V, V / 0])),
            wb.GeometryError,
            r"pcls, item 1 of 2, has 6 non-finite points .*\n.*trace_nan\(\).$",
        ),
        (
            lambda: point_mesh_edge_distance(Meshes([V, V[:5]], [BOOK] * 2), P),
            wb.GeometryError,
            "mesh 1 of 2",
        ),
        (lambda: point_face_distance(V, FIRST, V[BOOK] / 0, FIRST, 6), wb.GeometryError, "tris, item 0"),
        (lambda: point_face_distance(V, FIRST + 1, V[BOOK], FIRST, 6), ValueError, "must start at 0"),
        (lambda: point_edge_distance(V, FIRST, V[BOOK], FIRST, 6), ValueError, "segms must be"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
