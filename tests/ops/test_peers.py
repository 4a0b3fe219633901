"""Agreement with SciPy and trimesh, on a real scan and on a generated shape."""

import numpy as np
import pytest
import torch
import trimesh
from scipy import stats
from scipy.spatial import cKDTree

import workbench as wb
from tests import oracles
from tests.ops.shapes import assert_near


@pytest.fixture(scope="module", params=["scan", "generated"])
def mesh(request):
    if request.param == "generated":
        return wb.examples.noisy(wb.examples.knot(resolution=16)).to(torch.float64)
    return wb.load(
        request.getfixturevalue("shared_data") / "models/nefertiti-lowres.obj", dtype=torch.float64
    )


def as_trimesh(mesh):
    return trimesh.Trimesh(mesh.verts.numpy().copy(), mesh.faces.numpy(), process=False)


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("cityblock", 1)])
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float64, 1e-14), (torch.float32, 3e-7)])
def test_knn_distances_equal_scipys(mesh, metric, p, dtype, rtol):
    points = mesh.verts.to(dtype)
    expected = cKDTree(points).query(points, 16, p=p)[0]
    found = wb.knn(points, points, 16, metric=metric)
    np.testing.assert_allclose(found.dists, expected, rtol=rtol)
    np.testing.assert_allclose(
        (points[found.idx] - points[:, None]).double().norm(p, -1), expected, rtol=rtol
    )


def test_ten_uniform_taubin_steps_equal_twenty_of_trimeshs_iterations(mesh):
    expected = trimesh.smoothing.filter_taubin(as_trimesh(mesh), lamb=0.5, nu=0.53, iterations=20).vertices
    size = np.abs(expected).max()
    for name in ("cpu", "portable"):
        with wb.use_backend(name):
            assert_near(wb.taubin_smooth(mesh).verts / size, expected / size)
    assert_near(wb.taubin_smooth(mesh.to(torch.float32)).verts / size, expected / size, 1e-6)


def test_laplacian_smoothing_equals_trimeshs(mesh):
    expected = trimesh.smoothing.filter_laplacian(as_trimesh(mesh), 0.5, 10, volume_constraint=False).vertices
    size = np.abs(expected).max()
    assert_near(wb.laplacian_smooth(mesh).verts / size, expected / size)


def test_samples_pass_a_chi_square_test_against_face_areas(mesh, backend):
    n, areas = 400_000, oracles.face_areas(mesh.verts, mesh.faces)
    counts = np.bincount(wb.sample_surface(mesh, n).face_idx, minlength=len(areas))
    # Faces of like size are pooled, so that a bias by area adds up and every bin expects many samples.
    bins = np.array_split(np.argsort(areas), 500)
    observed, expected = (
        [values[faces].sum() for faces in bins] for values in (counts, areas * n / areas.sum())
    )
    assert min(expected) > 5
    assert stats.chisquare(observed, expected).pvalue > 1e-3
    ample = areas * n / areas.sum() >= 5
    assert (
        stats.chisquare(counts[ample], areas[ample] * counts[ample].sum() / areas[ample].sum()).pvalue > 1e-3
    )


def test_closest_points_equal_trimeshs(mesh):
    query = mesh.verts[torch.randint(len(mesh.verts), (8,))] + 0.1 * mesh.verts.std() * torch.randn(8, 3)
    points, dists, _ = trimesh.proximity.closest_point_naive(as_trimesh(mesh), query.numpy())
    found = wb.closest_point(query, mesh)
    assert_near(found.dists, dists, 1e-9)
    assert_near(found.points, points, 1e-9)
