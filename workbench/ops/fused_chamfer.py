"""The fused path of `chamfer`: two directions, no padding and no weights, in a few operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.dispatch import chamfer
from workbench.dispatch.modes import may_need_derivative
from workbench.ops.masks import nan_factor, unsqueeze_right
from workbench.ops.numerics import safe_normalize
from workbench.ops.options import Metric


def fused_chamfer(x: Tensor, y: Tensor, metric: Metric, *, mean: bool, propagate: bool) -> Tensor:
    """(...) the mean or sum from x (..., P, D) to y (..., Q, D), plus that from y to x. Neither is empty.

    The clouds must be finite, unless `propagate` is set. Then an item that has a bad point is NaN. So are
    all the gradients of the cloud that holds it, while the other cloud gets none from that item.
    """
    bad_items = None
    if propagate:
        (x, bad_x), (y, bad_y) = _finite_copy(x), _finite_copy(y)
        bad_items = bad_x, bad_y
    with torch.no_grad():
        # The search needs a batch dimension. Adding it here serves both directions.
        found = chamfer.nearest_both_ways(*((x[None], y[None]) if x.ndim == y.ndim == 2 else (x, y)), metric)
    if not propagate and may_need_derivative(x, y):
        x, y = x.clone(), y.clone()  # The caller is free to edit the originals before the backward pass.
    return _Chamfer.apply(x, y, found, metric, mean, bad_items)


def _finite_copy(cloud: Tensor) -> tuple[Tensor, Tensor]:
    """A copy with zeros for non-finite values, which passes gradients on, and the items that had any."""
    if may_need_derivative(cloud):
        copy = cloud.clone()
        with torch.no_grad():
            copy.nan_to_num_(0, 0, 0)
    else:
        copy = cloud.nan_to_num(0, 0, 0)
    return copy, (copy != cloud).any((-2, -1))


class _OneWayGradient(NamedTuple):
    """The derivative of each distance is `derivatives * scale` by its query, and minus that by its neighbor.

    Attributes:
        derivatives: (..., P, D).
        rows: (..., P, D) the index of each query's neighbor, repeated for each axis.
    """

    derivatives: Tensor
    scale: float
    rows: Tensor


class _Chamfer(torch.autograd.Function):
    """Both directions as one node. A backward pass that will be differentiated in turn is plain torch."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        y: Tensor,
        found: list[tuple[Tensor, Tensor]],
        metric: Metric,
        mean: bool,
        bad_items: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        ((x_to_y, nearest_y), (y_to_x, nearest_x)), is_unbatched = found, x.ndim == y.ndim == 2
        reduce = torch.mean if mean else torch.sum
        dims = (-3, -2, -1) if is_unbatched else (-2, -1)
        x_to_y, y_to_x = reduce(x_to_y, dims), reduce(y_to_x, dims)
        if is_unbatched:
            nearest_y, nearest_x = nearest_y[0], nearest_x[0]
        nan_items = x_nan_factor = y_nan_factor = None
        if bad_items is not None:
            nan_items = bad_items[0] | bad_items[1]
            x_to_y.masked_fill_(nan_items, torch.nan)
            x_nan_factor = nan_factor(bad_items[0], x.dtype) if ctx.needs_input_grad[0] else None
            y_nan_factor = nan_factor(bad_items[1], y.dtype) if ctx.needs_input_grad[1] else None
        ctx.save_for_backward(x, y, nearest_y, nearest_x, nan_items, x_nan_factor, y_nan_factor)
        ctx.metric, ctx.mean = metric, mean
        ctx.has_kernel = metric == "sqeuclidean" and bad_items is None and chamfer.has_cpu_kernels(x, y)
        return x_to_y + y_to_x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, nearest_y, nearest_x, nan_items, x_nan_factor, y_nan_factor = ctx.saved_tensors
        grad = unsqueeze_right(grad if nan_items is None else grad.masked_fill(nan_items, 0), 2)
        if ctx.has_kernel and not may_need_derivative(x, y):
            sides = (x, y, nearest_y, nearest_x), (y, x, nearest_x, nearest_y)
            grads = [
                chamfer.squared_gradient(*side, ctx.mean) * grad if is_needed else None
                for side, is_needed in zip(sides, ctx.needs_input_grad, strict=False)
            ]
            return *grads, None, None, None, None
        x_to_y = _one_way_gradient(x, y, nearest_y, ctx.metric, ctx.mean)
        y_to_x = _one_way_gradient(y, x, nearest_x, ctx.metric, ctx.mean)
        grad_x = _cloud_gradient(x, x_to_y, y_to_x, grad, x_nan_factor) if ctx.needs_input_grad[0] else None
        grad_y = _cloud_gradient(y, y_to_x, x_to_y, grad, y_nan_factor) if ctx.needs_input_grad[1] else None
        return grad_x, grad_y, None, None, None, None


def _one_way_gradient(
    query: Tensor, points: Tensor, nearest: Tensor, metric: Metric, mean: bool
) -> _OneWayGradient:
    batch = nearest.shape[:-2]
    if points.shape[:-2] != batch:
        points = points.expand(*batch, -1, -1)
    rows = nearest.expand(*batch, *query.shape[-2:])
    differences = query - points.gather(-2, rows)
    scale = 1 / query.shape[-2] if mean else 1
    if metric == "sqeuclidean":
        return _OneWayGradient(differences, 2 * scale, rows)
    if metric == "cityblock":
        return _OneWayGradient(differences.sign(), scale, rows)
    return _OneWayGradient(safe_normalize(differences), scale, rows)


def _cloud_gradient(
    cloud: Tensor,
    as_query: _OneWayGradient,
    as_neighbor: _OneWayGradient,
    grad: Tensor,
    nan_or_one: Tensor | None,
) -> Tensor:
    """The gradient of a cloud, which holds the queries in one direction and the neighbors in the other."""
    sums = as_query.derivatives * as_query.scale
    sums = sums.scatter_add(-2, as_neighbor.rows, as_neighbor.derivatives * -as_neighbor.scale)
    gradient = (sums * grad).sum_to_size(cloud.shape)
    return gradient if nan_or_one is None else gradient * unsqueeze_right(nan_or_one, 2)
