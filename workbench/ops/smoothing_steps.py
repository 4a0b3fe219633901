"""The steps of Taubin and Laplacian smoothing: in kernels where possible, or else by formula."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from workbench.dispatch.cpu_op import can_use_cpu_op
from workbench.dispatch.fused_smoothing import smooth_backward, smooth_forward
from workbench.dispatch.modes import may_need_derivative
from workbench.dispatch.smoothing import smooth
from workbench.ops.formula_backward import formula_backward, needs_formula
from workbench.ops.graph import Graph
from workbench.ops.numerics import safe_divisor

# Called with the number of steps done, and the tensor through which all later gradients then pass.
StepHook: TypeAlias = Callable[[int, Tensor], None]


def run_steps(
    x: Tensor,
    graph: Graph,
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
    after_step: StepHook | None,
) -> Tensor:
    """`portable.smoothing.smooth` for `x` (..., V, 3), to whose batch all else broadcasts; differentiable."""
    if after_step is None and not may_need_derivative(x, *rates):
        return smooth(x, graph.adjacency, weights, inverse_distance, rates, pinned, steps)
    if after_step is None and steps and can_use_cpu_op(x) and graph.edges.numel():
        # Copies, as the caller is free to edit the originals before the backward pass.
        x, stacked_rates = x.clone(), torch.stack(torch.broadcast_tensors(*rates), -2)
        return _Steps.apply(x, weights, stacked_rates, pinned, graph, inverse_distance, steps)
    return _by_formula(x, graph, weights, inverse_distance, rates, pinned, steps, after_step)


def _by_formula(
    x: Tensor,
    graph: Graph,
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
    after_step: StepHook | None = None,
) -> Tensor:
    """One half step at a time, in operators that work under any transform."""
    if not inverse_distance:
        degrees = safe_divisor(graph.weighted_degrees(weights))
        factors = [(rate / degrees)[..., None] for rate in rates]
    for step in range(steps):
        for half_step, rate in enumerate(rates):
            if inverse_distance:
                weights = graph.inverse_lengths(x)
                factor = (rate / safe_divisor(graph.weighted_degrees(weights)))[..., None]
            else:
                factor = factors[half_step]
            moved = x + factor * graph.laplacian(x, weights)
            x = moved if pinned is None else torch.where(pinned[..., None], x, moved)
        if after_step is not None:
            after_step(step + 1, x)
    return x if steps else x.clone()


class _Steps(torch.autograd.Function):
    """All the steps as one node. It keeps the positions before each half step, and nothing for each edge."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor | None,
        rates: Tensor,
        pinned: Tensor | None,
        graph: Graph,
        inverse_distance: bool,
        steps: int,
    ) -> Tensor:
        is_linear = not (inverse_distance or any(ctx.needs_input_grad[1:3]))
        tensors, ctx.options = (weights, rates, pinned, *graph.adjacency), (inverse_distance, steps)
        result, states = smooth_forward(x, not is_linear, *tensors, *ctx.options)
        ctx.save_for_backward(x, states, graph.edges, graph.valid, *tensors)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, states, edges, valid, *tensors = ctx.saved_tensors
        weights, rates, pinned, offsets, neighbors, edge_ids = tensors
        (inverse_distance, steps), is_needed = ctx.options, ctx.needs_input_grad[:3]

        def formula(x: Tensor, weights: Tensor | None, rates: Tensor) -> Tensor:
            graph = Graph(edges, (offsets, neighbors, edge_ids), valid)
            return _by_formula(x, graph, weights, inverse_distance, list(rates.unbind(-2)), pinned, steps)

        if needs_formula(grad):
            gradients = formula_backward(formula, (x, weights, rates), is_needed, grad)
        else:  # Autograd sums each gradient over the dimensions along which its input was broadcast.
            computed = smooth_backward(grad, states, *is_needed[1:], *tensors, *ctx.options)
            gradients = [each if needed else None for each, needed in zip(computed, is_needed, strict=True)]
        return *gradients, None, None, None, None
