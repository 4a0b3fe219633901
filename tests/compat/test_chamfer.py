from itertools import product

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from tests.compat import plain
from tests.compat.inputs import TheirPointclouds, assert_same, rand, with_nan_padding
from workbench.compat.loss import chamfer_distance
from workbench.compat.structures import Pointclouds

X_LENGTHS, Y_LENGTHS = torch.tensor([5, 2, 4]), torch.tensor([3, 6, 1])
REDUCTIONS = [*product(["mean", "sum", None], ["mean", "sum", "max"]), (None, None)]


def reduced(directions, weights, batch, point):
    """From each direction's list of each item's costs."""
    directions = [[costs * w for costs, w in zip(items, weights, strict=True)] for items in directions]
    if point is None:
        return torch.cat([pad_sequence(items, batch_first=True) for items in directions], 1)
    each = torch.stack([torch.stack([getattr(costs, point)() for costs in items]) for items in directions])
    losses = each.amax(0) if point == "max" else each.sum(0)
    return losses if batch is None else losses.sum() / (weights.sum() if batch == "mean" else 1)


@pytest.mark.parametrize(("batch", "point"), REDUCTIONS)
@pytest.mark.parametrize("single", [False, True])
def test_every_option_equals_brute_force(batch, point, single):
    x, y, x_normals, y_normals = rand(3, 5, 3), rand(3, 6, 3), rand(3, 5, 3), rand(3, 6, 3)
    clouds = [(x, X_LENGTHS), (y, Y_LENGTHS), (x_normals - 0.5, X_LENGTHS), (y_normals - 0.5, Y_LENGTHS)]
    padded = [with_nan_padding(*cloud) for cloud in clouds]
    items = [[values[n, : lengths[n]] for values, lengths in clouds] for n in range(3)]
    normals = [None, None] if point == "max" else padded[2:]
    for norm, abs_cosine, weights in product([1, 2], [True, False], [None, rand(3)]):
        options = weights, batch, point, norm, single, abs_cosine
        found = chamfer_distance(*padded[:2], X_LENGTHS, Y_LENGTHS, *normals, *options)
        there = [plain.one_way(a, b, m, n, norm, abs_cosine) for a, b, m, n in items]
        back = [plain.one_way(b, a, n, m, norm, abs_cosine) for a, b, m, n in items]
        for term, inputs in enumerate([[x, y], [x_normals, y_normals]]):
            if term and point == "max":
                assert found[term] is None
                continue
            directions = [[costs[term] for costs in way] for way in ([there] if single else [there, back])]
            expected = reduced(directions, torch.ones(3) if weights is None else weights, batch, point)
            loss = torch.cat(found[term], 1) if point is None and not single else found[term]
            assert_same(loss, expected, inputs + [weights] * (weights is not None))


@pytest.mark.parametrize("point", ["mean", "sum", "max"])
def test_an_empty_cloud_costs_nothing(point):
    x, y = rand(3, 4, 3), rand(3, 5, 3)
    options = {"batch_reduction": None, "point_reduction": point}
    losses, _ = chamfer_distance(x, y, torch.tensor([0, 4, 4]), torch.tensor([5, 0, 5]), **options)
    expected = torch.cat([x.new_zeros(2), chamfer_distance(x[2:], y[2:], **options)[0]])
    assert_same(losses, expected, [x, y])
    assert chamfer_distance(x[:, :0], y, point_reduction=point)[0] == 0
    assert chamfer_distance(x[:0], y[:0], point_reduction=point)[0] == 0


@pytest.mark.parametrize(("batch", "point"), REDUCTIONS)
@pytest.mark.parametrize("single", [False, True])
def test_weights_of_zero_give_zeros_with_a_gradient_for_both_losses(batch, point, single):
    x, y = rand(2, 4, 3), rand(2, 5, 3)
    options = {"batch_reduction": batch, "point_reduction": point, "single_directional": single}
    usual, normals = chamfer_distance(x, y, weights=torch.tensor([0.0, 1.0]), **options)
    assert normals is None
    losses = chamfer_distance(x, y, weights=torch.zeros(2), **options)
    if point == "max" and not single:
        assert losses[1] is None
        losses = losses[:1]
    for loss in losses:
        for part, like in zip(loss, usual, strict=True) if isinstance(usual, tuple) else [(loss, usual)]:
            assert_same(part, 0 * like, x)


@pytest.mark.parametrize("kind", [Pointclouds, TheirPointclouds])
def test_pointclouds_bring_their_lengths_and_normals(kind):
    x, y = (kind([rand(n, 3) for n in sizes], [rand(n, 3) for n in sizes]) for sizes in ([2, 5], [4, 3]))
    tensors = [getattr(c, name)() for name in ("points_padded", "num_points_per_cloud") for c in (x, y)]
    assert_close(chamfer_distance(x, y), chamfer_distance(*tensors, x.normals_padded(), y.normals_padded()))


P = torch.zeros(2, 4, 3)


def test_an_argument_without_effect_is_warned_of():
    with pytest.warns(UserWarning, match="only one cloud has normals"):
        assert chamfer_distance(P, P, x_normals=P)[1] is None
    with pytest.warns(UserWarning, match="not y_lengths or y_normals"):
        chamfer_distance(P, Pointclouds(P), y_lengths=torch.tensor([1, 1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_reduction": "max"}, "batch_reduction must be"),
        ({"point_reduction": "none"}, "point_reduction must be"),
        ({"point_reduction": None}, "needs batch_reduction=None"),
        ({"point_reduction": "max", "x_normals": P}, "takes no normals"),
        ({"norm": 3}, "norm must be 1 or 2"),
        ({"x": P[0]}, r"x must be a tensor of shape \(N, P, D\)"),
        ({"x": [P[0]]}, "not list"),
        ({"y": P[:1]}, r"y must be a tensor of shape \(2, P2, 3\)"),
        ({"y": P / 0}, "chamfer_distance: y, item 0 of 2, has 4 non-finite points"),
        ({"x_lengths": torch.tensor([1, 5])}, "chamfer_distance: x_lengths, item 1 of 2"),
        ({"y_lengths": torch.tensor([-1, 2])}, "chamfer_distance: y_lengths, item 0 of 2"),
        ({"x_lengths": torch.tensor([[1, 2]])}, r"x_lengths must be a tensor of shape \(2,\)"),
        ({"x_normals": P[:, :2], "y_normals": P}, "x_normals must be a tensor"),
        ({"x_normals": P, "y_normals": P[..., :2]}, "y_normals must be a tensor"),
        ({"weights": torch.ones(3)}, r"weights must be a tensor of shape \(2,\)"),
        ({"weights": torch.tensor([1.0, -1.0])}, r"weights has 1 negative or non-finite value \(1\)"),
    ],
)
def test_a_bad_argument_is_a_value_error_that_names_it(options, message):
    with pytest.raises(ValueError, match=message):
        chamfer_distance(**{"x": P, "y": P} | options)
