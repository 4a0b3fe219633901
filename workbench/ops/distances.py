"""The distances to neighbors that a kernel has chosen, with their derivatives."""

from typing import Any

import torch
from torch import Tensor

from workbench.dispatch.indexing import flat_row_indices, take_rows
from workbench.dispatch.memory import check_memory
from workbench.dispatch.modes import is_plain_autograd
from workbench.ops.masks import masked
from workbench.ops.numerics import safe_norm, safe_normalize
from workbench.ops.options import Metric

# `_Distances` needs a copy of the cloud. If that has more coordinates than this for each neighbor found,
# it is cheaper to recompute the distances.
_MAX_COPIED_PER_NEIGHBOR = 256


def differentiable_distances(
    query: Tensor, points: Tensor, kernel_dists: Tensor, idx: Tensor, mask: Tensor | None, metric: Metric
) -> Tensor:
    """The kernel's distances `kernel_dists` (..., Q, k), as a function of `query` and of `points`.

    `mask` marks the entries of `idx` that are neighbors; None for all.
    """
    safe_idx = masked(idx, mask)
    if is_plain_autograd(query, points) and 0 < points.numel() <= _MAX_COPIED_PER_NEIGHBOR * idx.numel():
        # Copies, as the caller is free to edit the originals before the backward pass.
        copies = query.clone(), points.clone(memory_format=torch.contiguous_format), safe_idx.clone()
        return _Distances.apply(*copies, mask, metric, kernel_dists)
    neighbors = take_rows(points, safe_idx.flatten(-2)).unflatten(-2, idx.shape[-2:])
    differences = masked(query[..., None, :] - neighbors, mask, 1)
    if metric == "euclidean":
        dists = safe_norm(differences)
    else:
        dists = (differences.abs() if metric == "cityblock" else differences * differences).sum(-1)
    # Take on the kernel's rounding, so that the values are in order and do not depend on the grad mode.
    return dists + (kernel_dists - dists.detach().clamp(max=torch.finfo(dists.dtype).max))


class _Distances(torch.autograd.Function):
    """The fast path for ordinary training: the forward pass computes nothing, and saves no differences.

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
        # A new tensor, as the caller is free to edit `dists`. Dividing by inf makes the gradient 0 at 0.
        divisors = dists.masked_fill(dists == 0, torch.inf) if metric == "euclidean" else None
        ctx.save_for_backward(query, points, idx, mask, divisors)
        ctx.metric = metric
        return dists.detach()  # Not a view, which autograd would not let the caller edit in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, points, idx, mask, divisors = ctx.saved_tensors
        dims = points.shape[-1]
        shape = (dims, *idx.shape)  # Coordinates first: torch is several times slower over rows of three.
        num_bytes = 3 * dims * idx.numel() * points.element_size()
        check_memory(num_bytes, idx.device, f"Gradients of shape {shape}")
        points_by_axis = points.flatten(0, -2).T
        rows = flat_row_indices(points, idx.flatten(-2)).flatten().expand(dims, -1)
        query_by_axis = query.expand(*idx.shape[:-1], dims).movedim(-1, 0).contiguous()
        differences = masked(query_by_axis[..., None] - points_by_axis.gather(1, rows).view(shape), mask)
        grad = masked(grad, mask)
        if ctx.metric == "sqeuclidean":
            grad_differences = differences * (2 * grad)
        elif ctx.metric == "cityblock":
            grad_differences = differences.sign() * grad
        elif torch.is_grad_enabled():  # A higher derivative cannot use the saved distances, which have none.
            grad_differences = safe_normalize(differences, 0) * grad
        else:
            grad_differences = differences / divisors * grad
        grad_query = grad_points = None
        if ctx.needs_input_grad[0]:
            grad_query = grad_differences.sum(-1).movedim(0, -1).sum_to_size(query.shape).contiguous()
        if ctx.needs_input_grad[1]:
            sums = points_by_axis.new_zeros(points_by_axis.shape)
            sums = sums.scatter_add(1, rows, grad_differences.reshape(rows.shape))
            grad_points = -sums.t().contiguous().view(points.shape)
        return grad_query, grad_points, None, None, None, None
