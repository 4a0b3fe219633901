"""The CPU's kernels for training through smoothing and through cotangent weights."""

from typing import Any

from torch import Tensor

from workbench.dispatch.batching import flatten, flatten_optional
from workbench.dispatch.cpu_op import cpu_op
from workbench.dispatch.dispatcher import load_module
from workbench.dispatch.memory import check_memory
from workbench.dispatch.smoothing import flat_graph

_STEPS = (
    "Tensor? weights, Tensor rates, Tensor? pinned, Tensor offsets, Tensor neighbors, Tensor edge_ids, "
    "bool inverse_distance, int steps"
)
_MESH = "Tensor verts, Tensor faces, Tensor? valid, Tensor face_edges"


@cpu_op(f"smooth_forward(Tensor x, bool keep_states, {_STEPS}) -> (Tensor, Tensor)")
def smooth_forward(x: Tensor, keep_states: bool, *steps: Any) -> tuple[Tensor, Tensor]:
    """`smoothing.smooth` with its R rates as (..., R, 1 or V), and the states that `smooth_backward` reads.

    The states are the positions before each half step. Without `keep_states` that tensor is empty.
    """
    arguments = _flat_arguments(x, *steps)
    if keep_states:
        *_, rates, _, num_steps = arguments
        num_states = num_steps * len(rates)
        check_memory(num_states * x.nbytes, x.device, f"The backward pass of {num_steps:,} smoothing steps")
        result, states = load_module("cpu", "fused_smoothing").smooth_with_states(*arguments)
    else:
        result, states = load_module("cpu", "smoothing").smooth(*arguments), x.new_empty(0)
    # Detached, because autograd forbids in-place edits of a view that a Function returns.
    return result.view(x.shape).detach(), states


@cpu_op(
    f"smooth_backward(Tensor grad, Tensor states, bool for_weights, bool for_rates, {_STEPS})"
    " -> (Tensor, Tensor, Tensor)"
)
def smooth_backward(
    grad: Tensor, states: Tensor, for_weights: bool, for_rates: bool, *steps: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Each item's gradients of the positions (..., V, 3), the weights (..., E) and the rates (..., R, V)."""
    grad_x, grad_weights, grad_rates = load_module("cpu", "fused_smoothing").smooth_backward(
        *_flat_arguments(grad, *steps), states if len(states) else None, for_weights, for_rates
    )
    batch = grad.shape[:-2]
    return (
        grad_x.view(grad.shape),
        grad_weights.view(*batch, grad_weights.shape[1]),
        grad_rates.movedim(0, 1).view(*batch, len(grad_rates), grad_rates.shape[2]),
    )


def _flat_arguments(
    x: Tensor,
    weights: Tensor | None,
    rates: Tensor,
    pinned: Tensor | None,
    offsets: Tensor,
    neighbors: Tensor,
    edge_ids: Tensor,
    inverse_distance: bool,
    steps: int,
) -> tuple[Any, ...]:
    """The arguments of `portable.smoothing.smooth`."""
    batch = tuple(x.shape[:-2])
    graph = flat_graph((offsets, neighbors, edge_ids), weights, batch)
    flat_rates = list(flatten(rates, batch, 2, allow_shared=True).unbind(1))
    return (
        flatten(x, batch, 2),
        *graph,
        inverse_distance,
        flat_rates,
        flatten_optional(pinned, batch, 1),
        steps,
    )


@cpu_op(f"cotangents_forward({_MESH}, int num_edges) -> Tensor")
def cotangents_forward(
    verts: Tensor, faces: Tensor, valid: Tensor | None, face_edges: Tensor, num_edges: int
) -> Tensor:
    """`cpu.cotangents.half_cotangents` for `verts` (..., V, 3), to whose batch `valid` broadcasts."""
    batch = tuple(verts.shape[:-2])
    mesh = flatten(verts, batch, 2), faces, flatten_optional(valid, batch, 1), face_edges
    return load_module("cpu", "cotangents").half_cotangents(*mesh, num_edges).view(*batch, num_edges)


@cpu_op(f"cotangents_backward(Tensor grad, {_MESH}) -> Tensor")
def cotangents_backward(
    grad: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, face_edges: Tensor
) -> Tensor:
    """The gradient of the vertices, from that of `cotangents_forward`."""
    batch = tuple(verts.shape[:-2])
    mesh = flatten(verts, batch, 2), faces, flatten_optional(valid, batch, 1), face_edges
    kernel = load_module("cpu", "cotangents").half_cotangents_backward
    return kernel(flatten(grad, batch, 1), *mesh).view(verts.shape)
