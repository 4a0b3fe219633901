import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import workbench as wb
from tests import oracles
from tests.ops.shapes import assert_near, crumpled, doubles, rand, tetrahedron

pytestmark = pytest.mark.usefixtures("backend")

TRIANGLE = wb.Mesh(doubles([[0, 0, 0], [4, 0, 0], [0, 4, 0]]), [[0, 1, 2]])

# A query, its closest point, and the projection onto the directions in which that point can slide.
REGIONS = {
    "inside": ([1, 2, 5], [1, 2, 0], np.diag([1, 1, 0])),
    "corner 0": ([-3, -4, 1], [0, 0, 0], np.zeros((3, 3))),
    "corner 1": ([7, -1, 1], [4, 0, 0], np.zeros((3, 3))),
    "corner 2": ([-1, 9, 1], [0, 4, 0], np.zeros((3, 3))),
    "side 0": ([1, -2, 1], [1, 0, 0], np.diag([1, 0, 0])),
    "side 1": ([5, 3, 1], [3, 1, 0], np.outer([1, -1, 0], [1, -1, 0]) / 2),
    "side 2": ([-2, 3, 1], [0, 3, 0], np.diag([0, 1, 0])),
}
every_region = pytest.mark.parametrize(("query", "point", "slide"), REGIONS.values(), ids=REGIONS)


@every_region
def test_each_region_of_a_triangle(query, point, slide):
    found, squared = wb.closest_point([query], TRIANGLE), (np.subtract(query, point) ** 2).sum()
    assert_near(found.points, [point])
    assert_near(found.bary, [[1 - (point[0] + point[1]) / 4, point[0] / 4, point[1] / 4]])
    assert_near(found.dists, [squared**0.5])
    assert_near(wb.closest_point([query], TRIANGLE, metric="sqeuclidean").dists, [squared])
    assert_near(
        torch.func.jacrev(lambda q: wb.closest_point(q[None], TRIANGLE).points[0])(doubles(query)), slide
    )


@every_region
def test_derivatives_in_the_vertices_match_finite_differences(query, point, slide):
    def closest(verts):
        found = wb.closest_point([query], TRIANGLE.with_verts(verts))
        return found.points, found.dists, found.bary

    assert torch.autograd.gradcheck(closest, TRIANGLE.verts.clone().requires_grad_(), fast_mode=True)


def test_a_query_on_the_surface_has_distance_zero_and_gradient_zero():
    query = doubles([[1, 1, 0], [0, 0, 0], [2, 0, 0]]).requires_grad_()
    dists = wb.closest_point(query, TRIANGLE).dists
    assert dists.tolist() == [0, 0, 0]
    assert_near(torch.autograd.grad(dists.sum(), query)[0], np.zeros((3, 3)))


def test_a_degenerate_face_is_the_segment_or_point_that_it_is():
    verts = doubles([[0, 0, 0], [1, 0, 0], [3, 0, 0], [9, 9, 9]]).requires_grad_()
    found = wb.closest_point([[2, 1, 0], [9, 9, 7]], (verts, [[0, 1, 2], [3, 3, 3]]))
    assert_near(found.points, [[2, 0, 0], [9, 9, 9]])
    assert torch.autograd.grad(found.dists.sum(), verts)[0].isfinite().all()


@pytest.mark.parametrize("corners", [[0, 1, 2], [1, 2, 0], [2, 0, 1]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_face_stretched_by_one_far_vertex_is_still_exact_near_the_others(corners, dtype):
    turn = torch.from_numpy(Rotation.random(rng=0).as_matrix())
    verts = (doubles([[1e9, 0, 0], [0, 0, 0], [0, 1, 0]]) @ turn).to(dtype)
    found = wb.closest_point((doubles([[2, 0.5, 0.25]]) @ turn).to(dtype), (verts, [corners]))
    assert_near(found.dists, [0.25], 1e-6)
    assert_near(found.points, doubles([[2, 0.5, 0]]) @ turn, 1e-6)


@pytest.mark.parametrize("width", [1e-4, 1e-8, 1e-11, 1e-14])
def test_a_nearly_collinear_face_keeps_half_the_digits_at_worst(width):
    turn = torch.from_numpy(Rotation.random(rng=0).as_matrix())
    verts = doubles([[0, 0, 0], [1, 0, 0], [0.4, width, 0]]) @ turn
    query = rand(200, 3).softmax(-1) @ verts + width * turn[2]
    assert_near(wb.closest_point(query, (verts, [[0, 1, 2]])).dists, np.full(200, width), 1e-8)


def test_rounding_never_decides_between_the_two_faces_at_an_edge():
    mesh = crumpled()
    found, owners = wb.closest_point(8 * rand(1000, 3) - 2, mesh), oracles.faces_at_edges(mesh.faces)
    on_edge = (found.bary.abs() < 1e-14).sum(1) == 1
    ends = mesh.faces[found.face_idx][on_edge][found.bary[on_edge] > 1e-14].view(-1, 2).sort().values
    assert len(ends) > 100
    assert found.face_idx[on_edge].tolist() == [owners[tuple(edge)][0] for edge in ends.tolist()]


def test_packed_meshes_number_their_own_faces_and_share_unbatched_queries():
    meshes, query = [crumpled(4), tetrahedron(), crumpled(5)], 4 * rand(30, 3)
    found = wb.closest_point(query, wb.MeshBatch(meshes))
    for i, mesh in enumerate(meshes):
        table = oracles.triangle_distances(query, mesh.verts[mesh.faces])
        assert_near(found.dists[i], table.min(1))
        assert_near(table[np.arange(30), found.face_idx[i]], table.min(1))


def test_padding_gets_no_face():
    found = wb.closest_point([[[1, 1, 2], [torch.nan] * 3]], TRIANGLE, query_lengths=[1])
    assert (found.face_idx.tolist(), found.dists.tolist()) == ([[0, -1]], [[2, torch.inf]])
    assert found.points[0, 1].tolist() == found.bary[0, 1].tolist() == [0, 0, 0]


def test_omit_measures_to_the_sound_faces_by_their_original_numbers():
    mesh = tetrahedron()
    mesh.verts[0] = torch.nan
    found = wb.closest_point([[0, 0, 0]], mesh, nan_policy="omit")
    assert found.face_idx.tolist() == [3]
    assert_near(found.dists, [6 / 7])
