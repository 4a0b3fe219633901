from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import workbench as wb
from tests import oracles
from tests.ops.shapes import assert_near, crumpled, doubles, grid, rand


@pytest.mark.parametrize(("dims", "k"), [(2, 4), (3, 16), (5, 8), (3, 100)])
def test_covariances_equal_numpys(backend, dims, k):
    points = rand(70, dims)
    assert_near(wb.estimate_covariances(points, k), oracles.covariances(points, k))


def test_k_counts_the_point_itself():
    assert wb.estimate_covariances([[0], [2], [10]], 1).flatten().tolist() == [0, 0, 0]
    assert wb.estimate_covariances([[0], [2], [10]], 2).flatten().tolist() == [1, 1, 16]


def test_plane_eps_replaces_the_variances_as_gicp_does():
    points = crumpled().verts
    axes = np.linalg.eigh(oracles.covariances(points, 8)).eigenvectors
    expected = axes @ np.diag([1e-3, 1, 1]) @ axes.transpose(0, 2, 1)
    assert_near(wb.estimate_covariances(points, 8, plane_eps=1e-3), expected)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("dims", [2, 3, 5])
def test_normals_are_the_least_axes_and_can_face_away_from_the_centroid(backend, grad, dims):
    points = rand(50, dims)
    axes = np.linalg.eigh(oracles.covariances(points, 10)).eigenvectors[..., 0]
    signs = np.sign((axes * (points - points.mean(0)).numpy()).sum(1, keepdims=True))
    assert_near(wb.estimate_normals(points.requires_grad_(grad), 10, orient="centroid"), axes * signs, 1e-10)


@pytest.mark.parametrize("orient", ["consistent", None])
def test_orienting_changes_only_the_signs_of_values_and_gradients(orient):
    points, weights = crumpled().verts.requires_grad_(), torch.randn_like(crumpled().verts)
    normals, reference = (wb.estimate_normals(points, 8, orient=way) for way in (orient, "centroid"))
    signs = (normals * reference).detach().sum(-1, keepdim=True).sign()
    assert torch.equal(normals, signs * reference)
    gradients = [torch.autograd.grad(x, points, weights)[0] for x in (normals, signs * reference)]
    assert torch.equal(*gradients)


def test_an_unknown_orientation_is_refused():
    with pytest.raises(ValueError, match=r"orient must be one of .*'centroid'.*not 'outward'"):
        wb.estimate_normals(rand(5, 3), orient="outward")


@pytest.mark.parametrize("side", [1, -1])
def test_a_viewpoint_just_off_a_georeferenced_wall_decides(side):
    wall = (grid(6).verts[:, [0, 2, 1]] + doubles([5e5, 5.4e6, 300])).float()
    normals = wb.estimate_normals(wall, 9, viewpoint=[5e5, 5.4e6 + 1.5 * side, 300])
    assert_near(normals[:, 1], np.full(36, side))


def test_far_from_the_origin_only_the_inputs_rounding_matters():
    far = (100 * rand(200, 3) + doubles([5e5, 5.4e6, 300])).float()
    near = far.double() - far[0]
    assert_near(wb.estimate_normals(far), wb.estimate_normals(near), 1e-6)
    assert_near(wb.estimate_covariances(far) / 100, wb.estimate_covariances(near) / 100, 1e-6)


@pytest.mark.parametrize(
    ("dtype", "power"),
    [(torch.float32, -80), (torch.float32, 73), (torch.float64, -450), (torch.float64, 450)],
)
def test_normals_and_their_gradients_hold_at_any_scale(backend, dtype, power):
    points = rand(40, 3).to(dtype).requires_grad_()
    for estimate in (wb.estimate_normals, partial(wb.estimate_covariances, plane_eps=0.01)):
        results = estimate(points * 2.0**power, 8), estimate(points, 8)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), points) for x in results))


def test_normals_face_one_viewpoint_or_one_for_each_item_or_point():
    sheets, up = grid(4).verts.expand(2, 16, 3), doubles([0, 0, 1])
    each_point = torch.randn(2, 16, 1).sign()
    for signs in (-torch.ones(1), torch.tensor([[1], [-1]]), each_point):
        expected = (signs if signs.ndim != 2 else signs[:, None]) * up
        assert_near(wb.estimate_normals(sheets, 6, viewpoint=5 * signs * up), expected.expand(2, 16, 3))


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 0), (torch.float64, 0), (torch.float64, 5e6)])
@pytest.mark.parametrize("orient", ["consistent", "centroid"])
def test_on_a_plane_through_the_centroid_all_take_one_side(dtype, offset, orient):
    for turn in torch.from_numpy(Rotation.random(12, rng=0).as_matrix()):
        normals = wb.estimate_normals((grid(9).verts @ turn.T + offset).to(dtype), 9, orient=orient)
        assert_near((normals.double() @ turn[:, 2]).mean().abs(), 1, 1e-6)


def test_on_a_flat_patch_the_gradient_is_the_true_one():
    points = grid(3).verts.requires_grad_()
    assert torch.autograd.gradcheck(lambda x: wb.estimate_normals(x, 9, viewpoint=[1, 1, 9]), points)
    assert torch.autograd.gradcheck(lambda x: wb.estimate_covariances(x, 9, plane_eps=0.01), points)
    # Raising the side at x = 2 tilts a fitted plane by (x - 1) / 6 for each point.
    wb.estimate_normals(points, 9, viewpoint=[1, 1, 9])[4, 0].backward()
    assert_near(points.grad[:, 2], -(points[:, 0] - 1) / 6)


@pytest.mark.parametrize("step", [[1, 2, 3], [0, 0, 0]], ids=["line", "copies"])
def test_without_a_least_axis_the_normal_is_still_a_finite_unit_vector(step):
    points = (torch.arange(6.0)[:, None] * doubles(step)).requires_grad_()
    normals = wb.estimate_normals(points, 4)
    assert_near(normals.norm(dim=-1), np.ones(6))
    assert_near(normals @ doubles(step), np.zeros(6))
    assert torch.autograd.grad(normals.sum(), points)[0].isfinite().all()


@pytest.mark.parametrize("estimate", [wb.estimate_normals, wb.estimate_covariances])
def test_padding_gets_zeros_and_is_nobodys_neighbor(estimate):
    points = rand(1, 12, 3)
    points[0, 7:] = torch.nan
    for options in ({"lengths": [7]}, {"nan_policy": "omit"}):
        result = estimate(points, 9, **options)[0]
        assert_near(result[:7], estimate(points[0, :7], 9))
        assert (result[7:] == 0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_in_a_large_batch_a_plane_through_the_viewpoint_takes_one_side_and_others_face_it(dtype):
    turn = torch.from_numpy(Rotation.random(rng=0).as_matrix())
    sheets = torch.stack([grid(40).verts + doubles([0, 0, height]) for height in (0, 3, -3)]) @ turn.T
    sides = wb.estimate_normals(sheets.to(dtype), 9, viewpoint=[0, 0, 0]).double() @ turn[:, 2]
    assert_near(sides, doubles([[sides[0, 0].sign()], [-1], [1]]).expand(3, 1600), 1e-6)


def test_a_normal_does_not_depend_on_the_points_that_are_fitted_beside_it():
    line, rough = torch.arange(7.0)[:, None] * doubles([1, 2, 3]), rand(50, 3) + 1000
    together = wb.estimate_normals(torch.cat([rough, line]), 4, orient=None)
    assert torch.equal(together[50:], wb.estimate_normals(line, 4, orient=None))
