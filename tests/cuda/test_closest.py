"""The walk finds the very faces and regions that `portable/` finds by trying them all."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.cuda.support import (
    DEVICE,
    assert_matches_portable,
    both_dtypes,
    gpu_only,
    interpreter_only,
    lattice,
    moved,
)
from workbench.portable.closest import closest_faces as brute_force

pytest.importorskip("triton")

from workbench.cuda import closest

every_method = pytest.mark.parametrize("method", ["walk", "sorted walk"])


def check(method, query, verts, faces, valid=None, offsets=None):
    ours, offsets = partial(closest.closest_faces_by, method), torch.tensor(offsets or [0, len(faces)])
    return assert_matches_portable(ours, brute_force, query, verts, faces, valid, offsets)


def test_the_seven_regions_of_a_triangle():
    mesh = wb.Mesh([[0.0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]]).to(DEVICE)
    query = torch.tensor([[1.0, 1], [-1, -1], [6, -1], [-1, 6], [2, -1], [-1, 2], [3, 3]])
    with wb.use_backend("cuda"):
        found = wb.closest_point(torch.nn.functional.pad(query, (0, 1), value=5).to(DEVICE), mesh).points
    assert found[:, :2].tolist() == [[1, 1], [0, 0], [4, 0], [0, 4], [2, 0], [0, 2], [2, 2]]


@every_method
@both_dtypes
def test_shared_edges_and_corners_go_to_the_lower_face(method, dtype):
    mesh = wb.examples.sphere(2).to(dtype)
    query = torch.cat([mesh.verts[:9] * 1.5, mesh.verts[mesh.faces[:9, :2]].mean(1), mesh.verts[:1] * 0])
    check(method, query[None, None], mesh.verts[None], mesh.faces)


@every_method
def test_packed_meshes_that_overlap_are_empty_or_have_no_valid_face(method):
    verts, faces = lattice(2, 60, 3), torch.randint(60, (150, 3))
    valid = (faces != 5).all(1).repeat(2, 1)
    verts[:, 5], valid[1, 41:50] = torch.nan, False
    face, _ = check(method, lattice(2, 5, 3, 3), verts, faces, valid, [0, 0, 41, 50, 150, 150])
    assert (face[1] < 0).all(1).tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e-3, 5e3), (1e18, 0)])
def test_any_scale(scale, offset):
    query, verts = (lattice(*shape) * scale + offset for shape in ((1, 1, 9, 3), (1, 40, 3)))
    check("walk", query, verts, torch.randint(40, (70, 3)))


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_a_query_within_rounding_of_an_edge_gets_the_same_face_whatever_is_visited_first(backend):
    """Subtracting a corner rounds the query's offset away, so a face seems nearer than its own box."""
    steps = torch.arange(-12, 13) / 7
    verts = torch.cartesian_prod(steps, steps, steps[12:13])
    corners = (torch.arange(24)[:, None] * 25 + torch.arange(24)).view(-1, 1, 1)
    faces = (corners + torch.tensor([[0, 1, 25], [1, 26, 25]])).view(-1, 3)[torch.randperm(1152)]
    faces = faces.gather(1, (torch.arange(3) + torch.randint(3, (1152, 1))) % 3)
    query = torch.stack([torch.randn(500) * 1e-17, torch.rand(500) * 3 - 1.5, torch.zeros(500)], 1)
    with wb.use_backend("portable"):
        expected = wb.closest_point(query, (verts, faces)).face_idx
    with wb.use_backend(backend):
        query, mesh = moved((query, (verts, faces)), DEVICE if backend == "cuda" else "cpu")
        assert torch.equal(wb.closest_point(query, mesh).face_idx.cpu(), expected)


@interpreter_only
def test_padding_and_omitted_queries_read_no_leaf(monkeypatch, gpu_shapes):
    query, mesh = torch.tensor([[[torch.nan, 0, 0], [0, 0, 0]]]), wb.examples.sphere(1)
    with wb.use_backend("cuda"):
        wb.closest_point(query[:, 1:] + 1, mesh)  # The self-check reads leaves.
        monkeypatch.delattr(closest, "distance_to_triangle")
        found = wb.closest_point(query, mesh, query_lengths=[1], nan_policy="omit")
    assert found.face_idx.tolist() == [[-1, -1]]


@interpreter_only
@pytest.mark.parametrize("collapsed", [False, True])
def test_a_query_reads_few_of_the_leaves(collapsed, monkeypatch, gpu_shapes):
    mesh, reads, distance_to_triangle = wb.examples.sphere(4), [], closest.distance_to_triangle
    monkeypatch.setattr(
        closest, "distance_to_triangle", lambda *args: reads.append(1) or distance_to_triangle(*args)
    )
    check("walk", torch.tensor([[[[0.3, 0.5, 0.9]]]]), mesh.verts[None] * (not collapsed), mesh.faces)
    assert 1 <= len(reads) <= (1 if collapsed else len(mesh.faces) // 32 // 20)


@every_method
def test_bad_values_indices_and_offsets_end_within_bounds(method):
    verts, faces, query = torch.rand(1, 20, 3), torch.randint(-5, 30, (50, 3)), torch.rand(1, 2, 4, 3)
    verts[0, ::3, 0], verts[0, ::5, 1], query[0, :, 0], query[0, :, 1] = [torch.nan, torch.inf] * 2
    face, _ = closest.closest_faces_by(method, *moved((query, verts, faces, None, torch.tensor([0, 90, 7]))))
    assert -1 <= face.min() <= face.max() < 50


@pytest.mark.slow
@every_method
def test_packed_meshes_over_several_blocks_with_a_gpu_s_program_shapes(method, gpu_shapes):
    batch = wb.MeshBatch([wb.examples.sphere(1), wb.examples.sphere(4), wb.examples.sphere(3)])
    check(method, torch.randn(1, 3, 3, 3), batch.verts[None], batch.faces, None, [0, 80, 5200, 6480])


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data())
def test_random_meshes(data):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    items, meshes, count, side = (data.draw(st.integers(1, most)) for most in (2, 3, 1500, 30))
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    corners = lattice(items, count, 1, 3, side=side, dtype=dtype) + lattice(items, count, 3, 3, side=3)
    check(
        data.draw(st.sampled_from(["walk", "sorted walk"])),
        lattice(items, meshes, 6, 3, side=side + 3, dtype=dtype),
        corners.flatten(1, 2),
        torch.arange(3 * count).view(count, 3),
        data.draw(st.sampled_from([None, torch.rand(items, count) > torch.rand(items, 1)])),
        [0, *torch.randint(count + 1, (meshes - 1,)).sort().values.tolist(), count],
    )


@gpu_only
@pytest.mark.parametrize(("levels", "queries"), [([8], 1_000_000), ([6, 0, 7], 3000)])
def test_full_sizes_equal_the_cpu(levels, queries):
    batch = wb.MeshBatch([wb.examples.noisy(wb.examples.sphere(level)) for level in levels])
    query = torch.nn.functional.normalize(torch.randn(queries, 3)) * (0.95 + 0.1 * torch.rand(queries, 1))
    with wb.use_backend("cuda"):
        actual = wb.closest_point(query.to(DEVICE), batch.to(DEVICE))
    expected = wb.closest_point(query, batch)
    assert torch.equal(actual.face_idx.cpu(), expected.face_idx)
    torch.testing.assert_close(actual.points.cpu(), expected.points)
