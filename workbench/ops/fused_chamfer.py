"""The two-way chamfer distance of whole clouds in ordinary training, in a few operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.modes import may_need_derivative
from workbench.dispatch.neighbors import search
from workbench.ops.masks import nan_factor, unsqueeze_right
from workbench.ops.numerics import direction
from workbench.ops.options import Metric


def fused_chamfer(x: Tensor, y: Tensor, metric: Metric, *, mean: bool, propagate: bool) -> Tensor:
    """(...) the two directions' means or sums, added, for clouds (..., P, D) and (..., Q, D) with points.

    The clouds must be finite, unless `propagate` is set. Then an item that has a bad point is NaN. So are
    all the gradients of the cloud that holds it, while the other cloud gets none from that item.
    """
    if propagate:
        (a, bad_x), (b, bad_y) = _finite_copy(x), _finite_copy(y)
        return _Chamfer.apply(a, b, metric, mean, (bad_x, bad_y))
    if may_need_derivative(x, y):  # The caller is free to edit the originals before the backward pass.
        x, y = x.clone(), y.clone()
    return _Chamfer.apply(x, y, metric, mean, None)


def _finite_copy(cloud: Tensor) -> tuple[Tensor, Tensor]:
    """A copy with zeros for bad values, through which gradients still pass, and the items that had any."""
    if may_need_derivative(cloud):
        copy = cloud.clone()
        with torch.no_grad():
            copy.nan_to_num_(0, 0, 0)
    else:
        copy = cloud.nan_to_num(0, 0, 0)
    return copy, (copy != cloud).any((-2, -1))


class _Direction(NamedTuple):
    """The derivative of each distance by its query is `slopes * scale`, and by its neighbor the opposite.

    Attributes:
        slopes: (..., P, D).
        rows: (..., P, D) each query's neighbor, once for each axis.
    """

    slopes: Tensor
    scale: float
    rows: Tensor


class _Chamfer(torch.autograd.Function):
    """The backward pass is plain torch, so it can be differentiated in turn."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, y: Tensor, metric: Metric, mean: bool, bad: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        # The search wants a batch dimension. Adding it here serves both directions.
        single = x.ndim == y.ndim == 2
        a, b = (x[None], y[None]) if single else (x, y)
        there, nearest_y = search(a, None, b, None, 1, metric, None)
        back, nearest_x = search(b, None, a, None, 1, metric, None)
        reduce = torch.mean if mean else torch.sum
        dims = (-3, -2, -1) if single else (-2, -1)
        there, back = reduce(there, dims), reduce(back, dims)
        if single:
            nearest_y, nearest_x = nearest_y[0], nearest_x[0]
        nan_items = x_marker = y_marker = None
        if bad is not None:
            nan_items = bad[0] | bad[1]
            there.masked_fill_(nan_items, torch.nan)
            x_marker = nan_factor(bad[0], x.dtype) if ctx.needs_input_grad[0] else None
            y_marker = nan_factor(bad[1], y.dtype) if ctx.needs_input_grad[1] else None
        ctx.save_for_backward(x, y, nearest_y, nearest_x, nan_items, x_marker, y_marker)
        ctx.metric, ctx.mean = metric, mean
        return there + back

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, nearest_y, nearest_x, nan_items, x_marker, y_marker = ctx.saved_tensors
        grad = unsqueeze_right(grad if nan_items is None else grad.masked_fill(nan_items, 0), 2)
        there = _direction(x, y, nearest_y, ctx.metric, ctx.mean)
        back = _direction(y, x, nearest_x, ctx.metric, ctx.mean)
        grad_x = _gradient(x, there, back, grad, x_marker) if ctx.needs_input_grad[0] else None
        grad_y = _gradient(y, back, there, grad, y_marker) if ctx.needs_input_grad[1] else None
        return grad_x, grad_y, None, None, None


def _direction(query: Tensor, points: Tensor, nearest: Tensor, metric: Metric, mean: bool) -> _Direction:
    batch = nearest.shape[:-2]
    if points.shape[:-2] != batch:
        points = points.expand(*batch, -1, -1)
    rows = nearest.expand(*batch, *query.shape[-2:])
    gaps = query - points.gather(-2, rows)
    scale = 1 / query.shape[-2] if mean else 1
    if metric == "sqeuclidean":
        return _Direction(gaps, 2 * scale, rows)
    if metric == "cityblock":
        return _Direction(gaps.sign(), scale, rows)
    return _Direction(direction(gaps), scale, rows)


def _gradient(
    cloud: Tensor, own: _Direction, other: _Direction, grad: Tensor, marker: Tensor | None
) -> Tensor:
    """For a cloud that is the query in its `own` direction, and holds the neighbors in the `other`."""
    sums = (own.slopes * own.scale).scatter_add(-2, other.rows, other.slopes * -other.scale)
    gradient = (sums * grad).sum_to_size(cloud.shape)
    return gradient if marker is None else gradient * unsqueeze_right(marker, 2)
