import warnings

import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from tests.compat.inputs import rand
from workbench.compat.ops import corresponding_points_alignment, iterative_closest_point
from workbench.compat.ops.points_alignment import SimilarityTransform
from workbench.compat.structures import Pointclouds

CUBE = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.float64)] * 3)[None]


def random_transform(size, dims=3, angle=3.0):
    turns = angle * (rand(size, dims, dims).detach() - 0.5)
    shifts, scales = rand(size, dims).detach(), rand(size).detach()
    return SimilarityTransform((turns - turns.mT).matrix_exp(), angle * shifts, 1 + angle * scales)


def apply(transform, points):
    return transform.s[:, None, None] * points @ transform.R + transform.T[:, None]


@pytest.mark.parametrize("dims", [1, 2, 3, 7])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_known_transform_is_recovered(dims, mirrored):
    points, truth = rand(4, 20, dims), random_transform(4, dims)
    if mirrored:
        truth.R[:, 0] *= -1
    assert_close(
        corresponding_points_alignment(points, apply(truth, points), rand(4, 20), True, mirrored), truth
    )


def test_unrelated_ragged_clouds_get_the_rotation_that_scipy_finds():
    sizes = [5, 9, 4, 7, 6, 8]
    xs, ys, weights = [rand(n, 3) for n in sizes], [rand(n, 3) for n in sizes], [rand(n) for n in sizes]
    R, T, s = corresponding_points_alignment(Pointclouds(xs), Pointclouds(ys), weights)
    assert (s == 1).all()
    for i, item in enumerate(zip(xs, ys, weights, strict=True)):
        x, y, w = (part.detach() for part in item)
        x_mean, y_mean = w @ x / w.sum(), w @ y / w.sum()
        rotation, _ = Rotation.align_vectors((y - y_mean).numpy(), (x - x_mean).numpy(), w.square().numpy())
        expected = torch.from_numpy(rotation.as_matrix().T)
        assert_close((R[i], T[i]), (expected, y_mean - x_mean @ expected))


@pytest.mark.parametrize("points", [CUBE, CUBE * torch.tensor([1, 1, 0])], ids=["cube", "square"])
def test_symmetric_and_flat_shapes_have_true_derivatives_and_no_warning(points):
    def align(x, y, weights):
        return corresponding_points_alignment(x, y, weights, estimate_scale=True)

    inputs = [
        x.requires_grad_()
        for x in (points.clone(), apply(random_transform(1), points), torch.ones(1, 8).double())
    ]
    with warnings.catch_warnings(action="error"):
        assert torch.autograd.gradcheck(align, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(align, inputs, fast_mode=True)


@pytest.mark.parametrize("size", [1e-200, 1e-6, 1e200])
def test_the_scale_is_right_for_clouds_of_any_size(size):
    points, truth = rand(2, 9, 3), random_transform(2)
    R, T, s = corresponding_points_alignment(size * points, size * apply(truth, points), estimate_scale=True)
    assert_close((R, T / size, s), tuple(truth))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_points_still_fit_and_warn(count):
    x = rand(1, count, 3)
    y = apply(random_transform(1), x)
    with pytest.warns(UserWarning, match="unique rotation for cloud 0") as caught:
        found = corresponding_points_alignment(x, y, estimate_scale=True)
    assert caught[0].filename == __file__
    assert_close(apply(found, x), y)
    assert_close(found.R.det(), x.new_ones(1))
    assert torch.autograd.grad(found.T.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("sizes", [(60, 60), (60, 35)])
def test_icp_recovers_a_small_motion_of_shuffled_clouds(sizes):
    points, truth = rand(2, 60, 3).detach() + 1, random_transform(2, angle=0.01)
    goal = apply(truth, points)
    X = Pointclouds([p[:n] for p, n in zip(points, sizes, strict=True)], features=[rand(n, 1) for n in sizes])
    Y = Pointclouds([p[torch.randperm(n)] for p, n in zip(goal, sizes, strict=True)])
    found = iterative_closest_point(X, Y, estimate_scale=True)
    assert found.converged is True
    assert_close((found.RTs, found.t_history[-1]), (truth, truth))
    assert_close(found.rmse, points.new_zeros(2))
    assert_close(found.Xt.points_list(), [p[:n] for p, n in zip(goal, sizes, strict=True)])
    assert_close(found.Xt.features_list(), X.features_list())


def test_each_iteration_aligns_with_the_nearest_points(capsys):
    x, y, transform = rand(2, 30, 3), rand(2, 40, 3), random_transform(2, angle=0.3)
    found = iterative_closest_point(x, y, transform, max_iterations=2, verbose=True)
    assert (found.converged, len(found.t_history)) == (False, 2)
    assert capsys.readouterr().out.endswith("not converged in 2 iterations.\n")
    for step in found.t_history:
        partners = y.take_along_dim(torch.cdist(apply(transform, x), y).argmin(2, keepdim=True), 1)
        transform = corresponding_points_alignment(x, partners)
        assert_close(step, transform)
    rmse = (apply(transform, x) - partners).square().sum(2).mean(1).sqrt()
    assert_close((found.Xt, found.rmse), (apply(transform, x), rmse))
    assert_close(*(torch.autograd.grad(error.sum(), [x, y]) for error in (found.rmse, rmse)))


def test_icp_stops_at_an_error_of_zero_and_may_run_no_iteration():
    found = iterative_closest_point(CUBE, CUBE)
    assert (found.converged, len(found.t_history), found.rmse.item()) == (True, 2, 0)
    start = random_transform(1)
    found = iterative_closest_point(CUBE, CUBE, start, max_iterations=0)
    assert (found.converged, found.rmse, found.t_history) == (False, None, [])
    assert_close((found.Xt, found.RTs), (apply(start, CUBE), start))


def test_icp_warns_once_of_points_on_a_line():
    line = CUBE * torch.tensor([1, 0, 0])
    with pytest.warns(UserWarning, match="unique rotation") as caught:
        iterative_closest_point(line, line + 0.1)
    assert [warning.filename for warning in caught] == [__file__]


P, START = torch.rand(2, 5, 3), random_transform(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: corresponding_points_alignment(P, P[:, :4]), "same numbers of points"),
        (lambda: corresponding_points_alignment(P, Pointclouds([P[0], P[1, :4]])), "Y has 5, 4"),
        (lambda: corresponding_points_alignment(P[0], P[0]), r"X must be a tensor of shape \(N, P, D\)"),
        (lambda: corresponding_points_alignment(P, P / 0), "Y, item 0 of 2, has 5 non-finite points"),
        (lambda: corresponding_points_alignment(P, P, P[0]), r"weights must be a tensor of shape \(2, 5\)"),
        (lambda: corresponding_points_alignment(P, P, [P[0, 0]] * 2), r"weights\[0\] must be"),
        (lambda: corresponding_points_alignment(P, P, -P[..., 0]), "5 negative or non-finite values"),
        (lambda: iterative_closest_point(P, P[..., :2]), r"Y must be a tensor of shape \(2, P, 3\)"),
        (lambda: iterative_closest_point(P, P[:, :0]), "cloud 0 of Y is empty"),
        (lambda: iterative_closest_point(P, P, START[:2]), "must be a SimilarityTransform"),
        (lambda: iterative_closest_point(P, P, START._replace(s=1.0)), r"init_transform.s must be"),
        (lambda: iterative_closest_point(P, P, START._replace(T=P[:, 0] / 0)), "init_transform.T has 6"),
    ],
)
def test_a_bad_argument_is_a_value_error_that_names_it(call, message):
    with pytest.raises(ValueError, match=message):
        call()
