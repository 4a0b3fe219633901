"""The distances to neighbors that a kernel has chosen, with their derivatives."""

from typing import Any

import torch
from torch import Tensor

from workbench.dispatch.indexing import flat_rows, take_rows
from workbench.dispatch.memory import check_memory
from workbench.dispatch.modes import is_plain_autograd
from workbench.ops.masks import masked
from workbench.ops.numerics import direction, length
from workbench.ops.options import Metric

_MOST_COPIED = 256  # Coordinates for each neighbor. Few neighbors in a huge cloud are cheaper to recompute.


def differentiable(
    query: Tensor, points: Tensor, found: Tensor, idx: Tensor, mask: Tensor | None, metric: Metric
) -> Tensor:
    """The kernel's distances `found` (..., Q, k), as a function of `query` and of `points`.

    `mask` marks the entries of `idx` that are neighbors; None for all.
    """
    chosen = masked(idx, mask)
    if is_plain_autograd(query, points) and 0 < points.numel() <= _MOST_COPIED * idx.numel():
        # Copies, as the caller is free to edit the originals before the backward pass.
        given = query.clone(), points.clone(memory_format=torch.contiguous_format), chosen.clone()
        return _Distances.apply(*given, mask, metric, found)
    ends = take_rows(points, chosen.flatten(-2)).unflatten(-2, idx.shape[-2:])
    gaps = masked(query[..., None, :] - ends, mask, 1)
    if metric == "euclidean":
        dists = length(gaps)
    else:
        dists = (gaps.abs() if metric == "cityblock" else gaps * gaps).sum(-1)
    # Take on the kernel's rounding, so that the values are in order and do not depend on the grad mode.
    return dists + (found - dists.detach().clamp(max=torch.finfo(dists.dtype).max))


class _Distances(torch.autograd.Function):
    """The same for ordinary training: nothing is recomputed on the way forward, and no differences are kept.

    The backward pass is plain torch, so it can be differentiated in turn.
    """

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        points: Tensor,
        idx: Tensor,
        mask: Tensor | None,
        metric: Metric,
        dists: Tensor,
    ) -> Tensor:
        # A copy, as the caller is free to edit the result.
        divisors = dists.masked_fill(dists == 0, torch.inf) if metric == "euclidean" else None
        ctx.save_for_backward(query, points, idx, mask, divisors)
        ctx.metric = metric
        return dists.detach()  # Not a view, which autograd would not let the caller edit in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, points, idx, mask, divisors = ctx.saved_tensors
        dims = points.shape[-1]
        shape = (dims, *idx.shape)  # Axis first: torch is several times slower over rows of three.
        check_memory(
            3 * dims * idx.numel() * points.element_size(), idx.device, f"Gradients of shape {shape}"
        )
        axes, rows = points.flatten(0, -2).T, flat_rows(points, idx.flatten(-2)).flatten().expand(dims, -1)
        starts = query.expand(*idx.shape[:-1], dims).movedim(-1, 0).contiguous()
        gaps, grad = masked(starts[..., None] - axes.gather(1, rows).view(shape), mask), masked(grad, mask)
        if ctx.metric == "euclidean":
            # The saved distances have no derivative, which only a higher one would miss.
            pulls = (direction(gaps, 0) if torch.is_grad_enabled() else gaps / divisors) * grad
        else:
            pulls = gaps.sign() * grad if ctx.metric == "cityblock" else gaps * (2 * grad)
        grad_query = grad_points = None
        if ctx.needs_input_grad[0]:
            grad_query = pulls.sum(-1).movedim(0, -1).sum_to_size(query.shape).contiguous()
        if ctx.needs_input_grad[1]:
            sums = axes.new_zeros(axes.shape).scatter_add(1, rows, pulls.reshape(rows.shape))
            grad_points = -sums.t().contiguous().view(points.shape)
        return grad_query, grad_points, None, None, None, None
