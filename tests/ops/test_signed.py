import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.ops.shapes import assert_near, doubles, grid, rand, tetrahedron, with_extra


def cube(subdivisions=2):
    """From -1 to 1."""
    box = trimesh.creation.box([2, 2, 2])
    for _ in range(subdivisions):
        box = box.subdivide()
    return wb.Mesh(np.array(box.vertices), np.array(box.faces))


def distance_to_cube(query):
    gaps = query.abs() - 1
    return gaps.clamp(min=0).norm(dim=-1) + gaps.amax(-1).clamp(max=0)


def around(count=300):
    return torch.from_numpy(np.random.default_rng(count).uniform(-1.6, 1.6, (count, 3)))


def winding_numbers(query, mesh):
    """By Girard's theorem: a spherical triangle's area is the sum of its angles, less pi."""
    rays = (mesh.verts[mesh.faces] - query[:, None, None]).numpy()
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    ahead, behind = np.cross(rays, np.roll(rays, -1, 2)), np.cross(rays, np.roll(rays, 1, 2))
    angles = np.arctan2(np.linalg.norm(np.cross(ahead, behind), axis=-1), (ahead * behind).sum(-1))
    return (np.sign(np.linalg.det(rays)) * (angles.sum(-1) - np.pi)).sum(-1) / (4 * np.pi)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("kind", ["plain", "inside out", "split", "degenerate faces"])
def test_a_cube_has_its_exact_distances(kind):
    mesh = cube()
    # The lattice has queries on faces, edges and corners, and in the planes of faces.
    query = torch.cat([around(), torch.cartesian_prod(*[doubles([-1.5, -1, 0, 0.3, 1])] * 3)])
    if kind == "inside out":
        mesh = wb.Mesh(mesh.verts, mesh.faces.flip(1))
    elif kind == "split":
        mesh = wb.Mesh(mesh.verts[mesh.faces.flatten()], torch.arange(mesh.faces.numel()).view(-1, 3))
    elif kind == "degenerate faces":
        mesh = with_extra(mesh, [[0, 0, 0]], [[5, 5, 5], mesh.faces[0, [0, 0, 1]].tolist()])
    assert_near(wb.signed_distance(query, mesh), distance_to_cube(query))


@pytest.mark.usefixtures("backend")
def test_the_sign_is_right_beside_sharp_edges_and_corners():
    mesh = tetrahedron()
    query = (mesh.verts[:, None] + 0.2 * around()).flatten(0, 1)
    is_inside = (query > 0).all(-1) & (query @ doubles([1, 1 / 2, 1 / 3]) < 1)
    assert torch.equal(wb.signed_distance(query, mesh) < 0, is_inside)


def test_small_holes_do_not_flip_the_sign():
    mesh, query = cube(3), around(2000)
    query = query[distance_to_cube(query).abs() > 0.1]
    holed = wb.Mesh(mesh.verts, mesh.faces[torch.arange(len(mesh.faces)) % 17 > 0])
    assert torch.equal(wb.signed_distance(query, holed).sign(), distance_to_cube(query).sign())


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("kind", ["bowl", "soup"])
def test_an_open_mesh_has_the_signs_of_its_winding_numbers(kind):
    mesh, query, rng = cube(), around(), np.random.default_rng(0)
    if kind == "bowl":
        mesh = wb.Mesh(mesh.verts, mesh.faces[mesh.verts[mesh.faces].sum((1, 2)) < 2])
    else:
        mesh = wb.Mesh(rng.normal(size=(600, 3)) / 2 + rng.normal(size=(200, 3)).repeat(3, 0) / 2)
        mesh = wb.Mesh(mesh.verts, torch.arange(600).view(-1, 3))
    turns = np.abs(winding_numbers(query, mesh))
    is_clear = np.abs(turns - 0.5) > 0.01
    assert (turns[is_clear] > 0.5).sum() > 10
    np.testing.assert_array_equal((wb.signed_distance(query, mesh) < 0)[is_clear], turns[is_clear] > 0.5)


def test_an_overlap_is_inside_and_a_cavity_is_outside():
    mesh = cube(0)
    verts, inner = torch.cat([mesh.verts, mesh.verts / 2]), mesh.faces + len(mesh.verts)
    for faces, expected in (inner, -0.4), (inner.flip(1), 0.4):
        assert_near(wb.signed_distance([[0.1, 0, 0]], (verts, torch.cat([mesh.faces, faces]))), [expected])


def test_a_flat_sheet_and_a_collapsed_mesh_have_no_inside():
    assert_near(wb.signed_distance([[1.2, 1.5, 0.5], [1.2, 1.5, -0.5]], grid(4)), [0.5, 0.5])
    assert_near(wb.signed_distance(around(), cube().with_verts(0 * cube().verts)), around().norm(dim=-1))


def test_the_gradient_points_outwards_on_both_sides_and_on_the_surface():
    query = doubles([[0.1, 0.2, 0.7], [0.1, 0.2, 1], [0.1, 0.2, 1.5], [4, 5, 0]]).requires_grad_()
    wb.signed_distance(query, cube()).sum().backward()
    assert_near(query.grad, [[0, 0, 1]] * 3 + [[0.6, 0.8, 0]])


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-600, 0), (2.0**600, 0), (1, 1e7)])
def test_the_result_is_the_same_at_any_scale_and_place(scale, offset):
    moved = cube().with_verts(scale * cube().verts + offset)
    found = wb.signed_distance(scale * around() + offset, moved)
    assert_near(found / scale, distance_to_cube(around()), 1e-8)


@pytest.mark.usefixtures("backend")
def test_each_item_of_a_batch_has_its_own_inside_and_padding_gets_inf():
    batch = wb.MeshBatch([cube(0), cube(1).with_verts(cube(1).verts + 1)])
    query = 2 * rand(2, 50, 3)
    expected = distance_to_cube(query - doubles([0, 1])[:, None, None])
    query[1, 30:], expected[1, 30:] = torch.nan, torch.inf
    assert_near(wb.signed_distance(query, batch, query_lengths=[50, 30]), expected)


def test_a_bad_vertex_that_is_omitted_leaves_only_a_small_hole():
    mesh = cube()
    mesh.verts[-1] = torch.nan
    assert_near(wb.signed_distance([[0, 0, 0], [0, 0, 3]], mesh, nan_policy="omit").sign(), [-1, 1])


def test_a_cloud_is_refused():
    with pytest.raises(ValueError, match="A cloud has no inside"):
        wb.signed_distance(around(), around())
