"""Right answers at the ends of each dtype's range. A power of two is exact, so it changes no bit or tie."""

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import workbench as wb
from tests import oracles
from tests.ops.shapes import crumpled
from workbench.compat import loss, ops, structures

F32, F64 = torch.float32, torch.float64
every_scale = pytest.mark.parametrize(
    ("dtype", "power"), [(F32, -100), (F32, -68), (F32, 73), (F32, 110), (F64, -900), (F64, -200), (F64, 900)]
)


def cloud(count, dtype=F32, seed=0):
    """On a lattice, so with ties and copies, which must come out as they do at scale 1."""
    return torch.from_numpy(np.random.default_rng(seed).integers(-6, 7, (count, 3)) / 7).to(dtype)


def assert_scaled(actual, expected, unit):
    assert torch.equal(actual.idx, expected.idx)
    assert torch.equal(actual.dists / unit, expected.dists)


@every_scale
def test_searches_give_the_unscaled_clouds_neighbors(backend, dtype, power):
    query, points, unit = cloud(70, dtype), cloud(200, dtype, 1), 2.0**power
    x, y = query * unit, points * unit
    index = wb.PointIndex(y)
    assert_scaled(wb.knn(x, y, 5), wb.knn(query, points, 5), unit)
    assert_scaled(index.knn(x[:3], 201), wb.knn(query[:3], points, 201), unit)
    assert_scaled(wb.knn(y, y, 3, exclude_self=True), wb.knn(points, points, 3, exclude_self=True), unit)
    for radius in (0.3, torch.inf):
        expected = wb.ball_query(query, points, radius, 4)
        assert_scaled(wb.ball_query(x, y, radius * unit, 4), expected, unit)
        assert_scaled(index.ball_query(x, radius * unit, 4), expected, unit)
    assert torch.equal(wb.farthest_points(y, 50), wb.farthest_points(points, 50))
    assert 0 < wb.f_score(x, y, 0.2 * unit) == wb.f_score(query, points, 0.2) < 1


@pytest.mark.parametrize("unit", [1e-24, 1e22])
def test_float32_knn_agrees_with_scipy_in_float64(unit):
    points = torch.rand(300, 3) * unit
    dists, idx = cKDTree(points.double()).query(points.double(), 3)
    found = wb.knn(points, points, 3)
    assert found.idx.tolist() == idx.tolist()
    np.testing.assert_allclose(found.dists, dists, rtol=1e-6)


@every_scale
@pytest.mark.parametrize("options", [{}, {"one_way": True}], ids=["fused", "one way"])
def test_chamfer_and_its_gradient_in_every_mode(dtype, power, options):
    x, y, unit = cloud(20, dtype), cloud(30, dtype, 1), 2.0**power

    def distance(x, unit):
        return wb.chamfer(x, y * unit, metric="euclidean", **options)

    expected = torch.func.grad(distance)(x, 1)
    scaled = (x * unit).requires_grad_()
    torch.testing.assert_close(distance(scaled, unit) / unit, distance(x, 1))
    torch.testing.assert_close(torch.func.grad(distance)(scaled, unit), expected)
    for create_graph in (False, True):
        (gradient,) = torch.autograd.grad(distance(scaled, unit), scaled, create_graph=create_graph)
        torch.testing.assert_close(gradient, expected)


def test_each_item_has_its_own_scale_beside_padding_and_under_vmap():
    points, units = cloud(80), torch.tensor([2.0**-80, 1, 2.0**75])[:, None, None]
    batch = points * units
    expected = wb.knn(points, points, 4)
    mapped = torch.vmap(lambda x: wb.knn(x, x, 4))(batch)
    padded = torch.cat([batch, torch.full((3, 9, 3), torch.nan)], 1)
    ragged = wb.knn(batch, padded, 4, points_lengths=[80] * 3)
    picks = wb.farthest_points(padded, 30, lengths=[80] * 3)
    for item, unit in enumerate(units):
        for found in (mapped, ragged):
            assert_scaled(wb.Neighbors(found.dists[item], found.idx[item]), expected, unit)
        assert picks[item].tolist() == oracles.farthest(points, 30)


@pytest.mark.parametrize("stray", [1.0, 1e30, 3e38])
@pytest.mark.parametrize("unit", [1, 1e-24])
def test_stray_points_spoil_no_others_and_find_their_own_neighbors(backend, stray, unit):
    points = torch.cat([torch.rand(100, 3) * unit, torch.tensor([[0.9 * stray, 0, 0], [stray, 0, 0]])])
    dists, idx = cKDTree(points.double()).query(points.double(), 2)
    found = wb.knn(points, points, 2)
    assert found.idx.tolist() == idx.tolist()
    np.testing.assert_allclose(found.dists, dists, rtol=1e-6)
    assert wb.farthest_points(points, 20).tolist() == oracles.farthest(points.double(), 20)


def test_tiny_coordinates_in_an_ordinary_cloud_cost_no_second_search(monkeypatch):
    points = torch.rand(200, 3)
    points[:, 2] *= 1e-30
    monkeypatch.setattr("workbench.dispatch.scaling.saturating_multiply", None)
    assert wb.knn(points, points, 4).idx.tolist() == oracles.nearest(points, points, 4)[1].tolist()


@every_scale
def test_closest_points_and_their_gradients(backend, dtype, power):
    mesh, query, unit = crumpled().to(dtype), 5 * cloud(40, dtype).abs(), 2.0**power

    def run(unit):
        verts = (mesh.verts * unit).requires_grad_()
        found = wb.closest_point(query * unit, mesh.with_verts(verts))
        gradient = torch.autograd.grad(found.dists.sum(), verts)
        return found.points / unit, found.dists / unit, found.face_idx, found.bary, gradient

    torch.testing.assert_close(run(unit), run(1))


@pytest.mark.parametrize("stray", [1e60, 1e300])
def test_a_stray_vertex_or_query_in_float64(backend, stray):
    verts = torch.tensor([[0, 0, 0], [4, 0, 0], [0, 4, 0], [0, -stray, 0]], dtype=F64)
    query = torch.tensor([[1, 1, 5], [1, 1, stray], [1, 1, 1 / stray]], dtype=F64)
    found = wb.closest_point(query, (verts, [[0, 1, 2], [0, 3, 1]]))
    torch.testing.assert_close(found.dists, query[:, 2], rtol=1e-12, atol=0)


@every_scale
@pytest.mark.parametrize("even", [False, True])
def test_samples_of_a_batch_of_meshes_at_different_scales(backend, dtype, power, even):
    mesh, uniforms, unit = crumpled().to(dtype), torch.rand(30, 3, dtype=F64), 2.0**power
    batch = wb.MeshBatch([mesh, mesh.with_verts(mesh.verts * unit)])
    samples = wb.sample_surface(batch, 30, uniforms=uniforms, even=even)
    assert torch.equal(samples.face_idx[1], samples.face_idx[0])
    assert torch.equal(samples.points[1] / unit, samples.points[0])
    torch.testing.assert_close(samples.normals[1], samples.normals[0])
    found = wb.closest_point(samples, batch)
    assert torch.equal(found.face_idx, samples.face_idx)


@every_scale
def test_smoothing_over_the_nearest(dtype, power):
    points, unit = torch.rand(60, 3, dtype=dtype), 2.0**power
    smoothed = wb.laplacian_smooth(points * unit, k=4).verts
    torch.testing.assert_close(smoothed / unit, wb.laplacian_smooth(points, k=4).verts)


@every_scale
def test_compat(dtype, power):
    mesh, points, unit = crumpled().to(dtype), cloud(90, dtype)[None], 2.0**power

    def run(unit):
        x, meshes = points * unit, structures.Meshes([mesh.verts * unit], [mesh.faces])
        return (
            ops.knn_points(x, x, K=3).idx,
            ops.ball_query(x, x, K=2, radius=0.5 * unit).idx,
            ops.sample_farthest_points(x, K=9)[1],
            ops.cot_laplacian(mesh.verts * unit, mesh.faces)[0].to_dense(),
            ops.taubin_smoothing(meshes, num_iter=2).verts_packed() / unit,
            meshes.verts_normals_packed(),
            meshes.faces_normals_packed(),
            loss.mesh_normal_consistency(meshes),
            loss.mesh_laplacian_smoothing(meshes) / unit,
            loss.mesh_laplacian_smoothing(meshes, "cot") / unit,
        )

    torch.testing.assert_close(run(unit), run(1))


UTM = torch.tensor([512_700.0, 5_403_547.0, 300.0])
UNIFORMS = torch.from_numpy(np.random.default_rng(0).random((200, 3)))


def as_meshes(mesh):
    return structures.Meshes([mesh.verts], [mesh.faces])


# fmt: off
FAR_OUT = {
    "knn": lambda m, x: wb.knn(x, m.verts, 1).dists,
    "chamfer": lambda m, x: wb.chamfer(x, m.verts),
    "sample points": lambda m, x: wb.sample_surface(m, 200, uniforms=UNIFORMS).points,
    "even points": lambda m, x: wb.sample_surface(m, 200, uniforms=UNIFORMS, even=True).points,
    "sample normals": lambda m, x: wb.sample_surface(m, 200, uniforms=UNIFORMS).normals,
    "interpolate": lambda m, x: wb.sample_surface(m, 200, uniforms=UNIFORMS).interpolate(m.verts),
    "closest points": lambda m, x: wb.closest_point(x, m).points,
    "closest distances": lambda m, x: wb.closest_point(x, m).dists,
    "signed distances": lambda m, x: wb.signed_distance(x, m),
    "chamfer_distance": lambda m, x: loss.chamfer_distance(x[None], m.verts[None])[0],
    "ball_query": lambda m, x: ops.ball_query(x[None], m.verts[None], K=3, radius=9.1).dists,
    "areas": lambda m, x: ops.mesh_face_areas_normals(m.verts, m.faces)[0],
    "vertex normals": lambda m, x: as_meshes(m).verts_normals_packed(),
    "mesh_edge_loss": lambda m, x: loss.mesh_edge_loss(as_meshes(m), torch.tensor(2.0)),
    "mesh_normal_consistency": lambda m, x: loss.mesh_normal_consistency(as_meshes(m)),
    "mesh_laplacian_smoothing": lambda m, x: loss.mesh_laplacian_smoothing(as_meshes(m), "cot"),
    "cot_laplacian": lambda m, x: ops.cot_laplacian(m.verts, m.faces)[0].values(),
}
# fmt: on


@pytest.mark.parametrize("name", FAR_OUT)
def test_float32_at_utm_offsets_differs_from_float64_by_the_final_rounding(name):
    mesh = crumpled()
    verts, query = (8 * mesh.verts + UTM).float(), 40 * torch.rand(50, 3) + UTM

    def run(dtype):
        given = verts.to(dtype, copy=True).requires_grad_()
        result = FAR_OUT[name](mesh.with_verts(given), query.to(dtype))
        weights = torch.linspace(0, 1, result.numel(), dtype=dtype).view(result.shape)
        return result, torch.autograd.grad(result, given, weights)[0]

    (narrow, narrow_gradient), (wide, wide_gradient) = run(F32), run(F64)
    if name in ("sample points", "even points", "interpolate", "closest points"):
        rounding = torch.tensor([2.0**-6, 2.0**-2, 2.0**-16]) + 1e-5  # Half a step of float32 on each axis.
        assert ((narrow - wide).abs() <= rounding).all()
    else:
        assert (narrow - wide).abs().max() <= 1e-5 * wide.abs().max()
    assert (narrow_gradient - wide_gradient).abs().max() <= 1e-5 * wide_gradient.abs().max()
