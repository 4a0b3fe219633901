import pytest
import torch
from torch.testing import assert_close

import workbench as wb
from tests.compat.inputs import TheirPointclouds, assert_same, rand
from workbench.compat.ops import (
    estimate_pointcloud_local_coord_frames,
    estimate_pointcloud_normals,
    points_normals,
)
from workbench.compat.structures import Pointclouds


def plain_frames(points, k):
    """By `eigh`. With an even k, the points other than the center cannot tie in their vote."""
    neighbors = points[torch.cdist(points, points).topk(k, largest=False).indices]
    variances, axes = torch.linalg.eigh(torch.stack([rows.T.cov(correction=0) for rows in neighbors]))
    ahead = ((neighbors - points[:, None]) @ axes > 0).sum(1, keepdim=True)
    first, _, last = torch.where(ahead >= k / 2, axes, -axes).unbind(-1)
    return variances, torch.stack([first, torch.linalg.cross(first, last), last], -1)


@pytest.mark.parametrize("kind", [Pointclouds, TheirPointclouds])
def test_frames_and_normals_equal_an_eigendecomposition(kind, monkeypatch):
    monkeypatch.setattr(points_normals, "_NEIGHBORS_PER_CHUNK", 100)
    points = [rand(30, 3), rand(11, 3)]
    clouds = kind(points)
    found = *estimate_pointcloud_local_coord_frames(clouds, 8), estimate_pointcloud_normals(clouds, 8)
    for i, cloud in enumerate(points):
        variances, axes = plain_frames(cloud, 8)
        for result, expected in zip(found, (variances, axes, axes[..., 0]), strict=True):
            assert_same(result[i, : len(cloud)], expected, cloud)
            assert not result[i, len(cloud) :].any()
    with torch.no_grad():
        assert_close(estimate_pointcloud_local_coord_frames(clouds, 8), found[:2])
        assert_close(estimate_pointcloud_local_coord_frames(clouds, 8, False)[1].abs(), found[1].abs())


def test_the_normals_of_a_sphere_point_inwards():
    points = wb.examples.sphere(3).verts
    assert (estimate_pointcloud_normals(points[None])[0] * points).sum(-1).max() < -0.99


@pytest.mark.parametrize(("scale", "shift"), [(1e-120, 0), (1e120, 0), (1, 5e6)])
def test_scale_and_place_change_nothing(scale, shift):
    points = rand(30, 3).detach()
    variances, axes = estimate_pointcloud_local_coord_frames(points[None] * scale + shift, 8)
    assert_close((variances[0] / scale**2, axes[0]), plain_frames(points, 8))


@pytest.mark.parametrize("spans", [(1.0, 1, 0), (1.0, 0, 0), (0.0, 0, 0)], ids=["plane", "line", "point"])
def test_a_flat_cloud_has_orthonormal_frames_and_finite_gradients(spans):
    grid = torch.cartesian_prod(torch.arange(5.0), torch.arange(5.0), torch.ones(1))
    points = (grid * torch.tensor(spans)).requires_grad_()
    variances, axes = estimate_pointcloud_local_coord_frames(points[None], 9)
    assert_close(axes[0].mT @ axes[0], torch.eye(3).expand(25, 3, 3))
    assert_close(axes[0, :, :, 0] @ points.T, torch.zeros(25, 25))
    (gradient,) = torch.autograd.grad(variances.sum() + (axes * torch.randn_like(axes)).sum(), points)
    assert gradient.abs().max() < 100


@pytest.mark.parametrize(
    ("clouds", "size", "message"),
    [
        (torch.rand(1, 9, 2), 4, r"shape \(N, P, 3\)"),
        (Pointclouds([torch.rand(9, 3), torch.rand(4, 3)]), 4, "it is 4 and cloud 1 has 4"),
        (torch.rand(1, 9, 3), 0, "neighborhood_size must be at least 1"),
        (torch.rand(1, 9, 3) / 0, 4, "normals: pointclouds, item 0 of 1, has 9 non-finite points"),
    ],
)
def test_a_bad_argument_is_named(clouds, size, message):
    with pytest.raises(ValueError, match=message):
        estimate_pointcloud_normals(clouds, size)
