"""Integers and Python numbers keep their digits on the way in."""

from functools import partial

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.compat import loss, ops, structures

FAR = 410_000_000
LINE = np.array([[FAR, 0, 0], [FAR + 3, 0, 0], [FAR + 10, 0, 0]])
TRIANGLE = np.array([[0, 0, 0], [3, 0, 0], [0, 4, 0]]) + FAR
FORMS = {
    "int32 tensor": lambda x: torch.from_numpy(x).int(),
    "uint32 tensor": lambda x: torch.from_numpy(x.astype(np.uint32)),
    "array": lambda x: x,
    "integers": lambda x: x.tolist(),
    "floats": lambda x: (x + 0.0).tolist(),
    "rows": lambda x: list(torch.from_numpy(x)),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@every_form
def test_searches(form):
    points = form(LINE)
    assert wb.knn(points, points, 1, exclude_self=True).dists.tolist() == [[3], [3], [7]]
    assert wb.ball_query(points, wb.Mesh(points), 4, 2).idx.tolist() == [[0, 1], [1, 0], [2, -1]]
    assert wb.PointIndex(points).knn(form(LINE[:1]), 3).dists.tolist() == [[0, 3, 10]]
    assert wb.farthest_points(points, 3).tolist() == [0, 2, 1]
    assert wb.chamfer(points, form(LINE[:1]), point_reduction="sum") == 109
    assert wb.gather(points, [1]).tolist() == [[FAR + 3, 0, 0]]
    assert len(wb.diagnose(points)["duplicate_vertices"]) == 0


@every_form
def test_beside_float32(form):
    narrow = torch.tensor([[FAR, 0, 0]], dtype=torch.float32)
    assert wb.knn(narrow, form(LINE), 3).dists.tolist() == [[0, 3, 10]]
    assert wb.knn(form(LINE), narrow, 1).dists.tolist() == [[0], [3], [10]]
    assert wb.PointIndex(narrow).knn(form(LINE), 1).dists.tolist() == [[0], [3], [10]]
    assert wb.Mesh(torch.eye(3)).with_verts(form(LINE)).verts.tolist() == LINE.tolist()
    assert wb.MeshBatch([form(LINE), narrow])[0].verts.tolist() == LINE.tolist()
    stacked = [torch.from_numpy(LINE), narrow.expand(3, 3)]
    assert wb.knn(narrow, stacked, 3).dists[0].tolist() == [[0, 3, 10]]


@every_form
def test_meshes(form):
    mesh = form(TRIANGLE), [[0, 1, 2]]
    assert wb.edge_loss(mesh).item() == pytest.approx(50 / 3)
    assert wb.closest_point(form(TRIANGLE[:1] + np.array([1, 1, 5])), mesh).dists.tolist() == [5]
    samples = wb.sample_surface((torch.eye(3), mesh[1]), 1, uniforms=[[0, 0.25, 0.5]])
    assert samples.interpolate(mesh[0]).tolist() == [[FAR + 0.75, FAR + 2, FAR]]


def test_compat():
    points, faces = torch.from_numpy(LINE).int()[None], torch.tensor([[0, 1, 2]])
    assert ops.knn_points(points, points, K=2).dists[0, :, 1].tolist() == [9, 9, 49]
    assert ops.ball_query(points, points, K=2, radius=4).dists[0, 0].tolist() == [0, 9]
    assert loss.chamfer_distance(points, points[:, :1], point_reduction="sum")[0] == 109
    assert ops.norm_laplacian(points[0], faces[:, :2], 0).values().tolist() == [1 / 3] * 2
    assert structures.Meshes([torch.from_numpy(TRIANGLE)], [faces]).faces_areas_packed().tolist() == [6]
    clouds = structures.Pointclouds(points)
    assert clouds.offset(torch.ones(3)).points_packed().tolist() == (LINE + 1).tolist()
    assert clouds.scale(0.5).points_packed().tolist() == (LINE / 2).tolist()
    assert structures.Pointclouds([points[0], torch.eye(3)]).points_list()[0].tolist() == LINE.tolist()


@pytest.mark.parametrize(
    "points",
    [
        [[512_700.123, 5_403_547.456, 300.1]],
        [[8.541_234_5, 47.376_543_2, 408.0], [8.541_334_5, 47.376_643_2, 409.0]],
        [[1e-60, 0, 0], [2e-60, 0, 0]],
        [[torch.nan, 0, 0], [5_403_547.456, 0, 0]],
    ],
    ids=["UTM", "degrees", "tiny", "after NaN"],
)
def test_python_floats_that_float32_would_move(points):
    np.testing.assert_array_equal(wb.Mesh(points).verts, points)


@every_form
def test_small_numbers_keep_the_usual_dtype(form):
    points = form(LINE - [FAR, 0, 0])
    assert wb.knn(points, points, 1).dists.dtype == torch.float32
    assert torch.vmap(lambda x: wb.knn(x, points, 1).dists)(torch.rand(2, 4, 3)).dtype == torch.float32
    assert wb.knn(torch.eye(3).double(), points, 1).dists.dtype == torch.float64


def test_large_weights_do_not_change_the_dtype():
    assert wb.chamfer(torch.eye(3), torch.eye(3), x_weights=[10**9, 1, 1]).dtype == torch.float32


@pytest.mark.slow
def test_under_vmap_and_compile():
    def gaps(x):
        return wb.knn(x, x, 1, exclude_self=True).dists[:, 0]

    points = torch.from_numpy(LINE).int()
    assert torch.vmap(gaps)(points[None]).tolist() == [[3, 3, 7]]
    assert torch.compile(gaps, fullgraph=True, backend="eager")(points).tolist() == [3, 3, 7]
    for rows, dtype in (([[FAR + 0.5, 0, 0]], torch.float64), ([[0.1, 0, 0]], torch.float32)):
        search = torch.compile(partial(wb.knn, rows, k=1), fullgraph=True, dynamic=False, backend="eager")
        assert search(torch.zeros(1, 3)).dists.equal(torch.tensor(rows, dtype=dtype)[:, :1])


@pytest.mark.parametrize("form", [torch.from_numpy, np.asarray, np.ndarray.tolist])
def test_integers_that_even_float64_would_round_are_refused(form):
    times = form(np.array([[2**60], [2**60 + 1]]))
    with pytest.raises(ValueError, match=r"knn: .* Subtract an origin"):
        wb.knn(times, times, 1)
