"""The graph Laplacian as a differentiable operator, and whole smoothing runs where no derivative is needed.

`laplacian` is symmetric and linear in the positions, and linear in the weights, so its derivatives of any
order are more calls of itself. To work under every transform it has three layers: a raw operator around the
kernel; an autograd.Function that adds forward mode; and an outer operator that hides the Function from
Dynamo, which refuses one that has a `jvp`.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.dispatch.batching import Shape, batch_shape, flatten, flatten_optional
from workbench.dispatch.custom_op import LIBRARY, custom_op
from workbench.dispatch.graph import Adjacency
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.tangents import add
from workbench.torch_internals import BEFORE_TRANSFORMS_KEY

_SIGNATURE = (
    "(Tensor x, Tensor? weights, Tensor edges, Tensor offsets, Tensor neighbours, Tensor edge_ids) -> Tensor"
)


def flat_graph(adjacency: Adjacency, weights: Tensor | None, batch: Shape) -> tuple[Adjacency, Tensor | None]:
    """The adjacency and the weights with one batch dimension, as the kernels take them."""
    offsets, neighbors, edge_ids = (flatten(part, batch, 1, allow_shared=True) for part in adjacency)
    return (offsets, neighbors, edge_ids), flatten_optional(weights, batch, 1, allow_shared=True)


def _empty_sums(x: Tensor, weights: Tensor | None, edges: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty((*batch_shape((x, 2), (weights, 1), (edges, 2)), *x.shape[-2:]))


@custom_op("raw_laplacian" + _SIGNATURE, fake=_empty_sums, core_dims=(2, 1, 2, 1, 1, 1))
def _raw_laplacian(
    x: Tensor, weights: Tensor | None, edges: Tensor, offsets: Tensor, neighbors: Tensor, edge_ids: Tensor
) -> Tensor:
    batch = batch_shape((x, 2), (weights, 1), (edges, 2))
    shape = (*batch, *x.shape[-2:])
    if prod(shape) == 0:
        return x.new_empty(shape)
    graph = flat_graph((offsets, neighbors, edge_ids), weights, batch)
    # Detached, because autograd forbids in-place edits of a view that a Function returns.
    return kernels.laplacian(flatten(x, batch, 2), *graph).view(shape).detach()


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, *graph = inputs
    ctx.backend, ctx.shape = forced_backend(), x.shape
    saved = (None if weights is None else x), weights, *graph
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weights, edges, *adjacency = ctx.saved_tensors
    grad_x = grad_weights = None
    if ctx.needs_input_grad[0]:
        with force_backend(ctx.backend):
            grad_x = laplacian(grad, weights, edges, *adjacency).sum_to_size(ctx.shape)
    if ctx.needs_input_grad[1]:
        grad_weights = (
            -(edge_vectors(grad, edges) * edge_vectors(x, edges)).sum(-1).sum_to_size(weights.shape)
        )
    return grad_x, grad_weights, None, None, None, None


class Laplacian(torch.autograd.Function):
    """`laplacian`, in the form that a `jvp` must call."""

    generate_vmap_rule = True
    setup_context = staticmethod(_setup_context)
    backward = staticmethod(_backward)

    @staticmethod
    def forward(
        x: Tensor, weights: Any, edges: Tensor, offsets: Tensor, neighbors: Tensor, edge_ids: Tensor
    ) -> Tensor:
        return _raw_laplacian(x, weights, edges, offsets, neighbors, edge_ids)

    @staticmethod
    def jvp(ctx: Any, x_tangent: Tensor, weights_tangent: Tensor | None, *_: Any) -> Tensor:
        x, weights, *graph = ctx.saved_tensors
        tangent = Laplacian.apply(x_tangent, weights, *graph)
        if weights is None:
            return tangent
        return add(tangent, Laplacian.apply(x, weights_tangent, *graph))


torch.library.register_autograd(
    "workbench::raw_laplacian", _backward, setup_context=_setup_context, lib=LIBRARY
)
LIBRARY.define("laplacian" + _SIGNATURE)
LIBRARY.impl("laplacian", Laplacian.apply, "CompositeImplicitAutograd")
if BEFORE_TRANSFORMS_KEY is not None:
    LIBRARY.impl("laplacian", Laplacian.apply, BEFORE_TRANSFORMS_KEY)

# laplacian(x, weights, edges, *adjacency): `portable.smoothing.laplacian`, with batches that broadcast.
laplacian = torch.ops.workbench.laplacian.default


def edge_vectors(x: Tensor, edges: Tensor) -> Tensor:
    """(..., E, 3) from each edge's first vertex to its second."""
    return take_rows(x, edges[..., 1]) - take_rows(x, edges[..., 0])


def smooth(
    x: Tensor,
    adjacency: Adjacency,
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """`portable.smoothing.smooth` for `x` (..., V, 3), to whose batch all else broadcasts. Eager only."""
    if x.numel() == 0 or steps == 0:
        return x.detach().clone()
    batch = tuple(x.shape[:-2])
    return kernels.smooth(
        flatten(x.detach(), batch, 2),
        *flat_graph(adjacency, weights, batch),
        inverse_distance,
        [flatten(rate, batch, 1, allow_shared=True) for rate in rates],
        flatten_optional(pinned, batch, 1),
        steps,
    ).view(x.shape)
