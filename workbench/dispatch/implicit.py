"""The solve of implicit smoothing as a differentiable operator.

A derivative of a solve is another solve, with the same matrix or its transpose. So nothing of the iterations
is stored, and derivatives of any order are more calls of this operator. It has the same three layers as
`smoothing.laplacian`, for the same reasons.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.dispatch.batching import Shape, batch_shape, flatten
from workbench.dispatch.custom_op import LIBRARY, custom_op
from workbench.dispatch.smoothing import Laplacian, edge_vectors, flat_graph, laplacian
from workbench.dispatch.tangents import add, multiply
from workbench.torch_internals import BEFORE_TRANSFORMS_KEY

_SIGNATURE = (
    "(Tensor values, Tensor diagonal, Tensor rates, Tensor? weights, Tensor edges, Tensor offsets, "
    "Tensor neighbors, Tensor edge_ids, bool transposed, float tolerance, SymInt max_iterations) -> Tensor"
)


def _batch(values: Tensor, diagonal: Tensor, rates: Tensor, weights: Tensor | None, edges: Tensor) -> Shape:
    return batch_shape((values, 2), (diagonal, 2), (rates, 2), (weights, 1), (edges, 2))


def _empty_solution(values: Tensor, *args: Any) -> Tensor:
    return values.new_empty((*_batch(values, *args[:4]), *values.shape[-2:]))


@custom_op(
    "raw_implicit_solve" + _SIGNATURE,
    fake=_empty_solution,
    core_dims=(2, 2, 2, 1, 2, 1, 1, 1),
    capturable=False,
)
def _raw_solve(
    values: Tensor,
    diagonal: Tensor,
    rates: Tensor,
    weights: Tensor | None,
    edges: Tensor,
    offsets: Tensor,
    neighbors: Tensor,
    edge_ids: Tensor,
    transposed: bool,
    tolerance: float,
    max_iterations: int,
) -> Tensor:
    batch = _batch(values, diagonal, rates, weights, edges)
    shape = (*batch, *values.shape[-2:])
    if prod(shape) == 0:
        return values.new_empty(shape)
    x, converged = kernels.implicit_solve(
        flatten(values, batch, 2),
        *flat_graph((offsets, neighbors, edge_ids), weights, batch),
        flatten(diagonal, batch, 2),
        flatten(rates, batch, 2),
        transposed,
        tolerance,
        max_iterations,
        kernels.laplacian,
    )
    if not converged:
        raise torch.linalg.LinAlgError(
            f"implicit_smooth: the solve{' for a gradient' if transposed else ''} did not converge within "
            f"{max_iterations:,} iterations.\nRaise max_iterations, or lower lam. Slivers slow down weighted "
            'smoothing: remove them with wb.repair, or pass weighting="uniform".'
        )
    # Detached, because autograd forbids in-place edits of a view that a Function returns.
    return x.contiguous().view(shape).detach()


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, *tensors, ctx.transposed, tolerance, max_iterations = inputs
    ctx.backend, ctx.shape, ctx.limits = forced_backend(), values.shape, (tolerance, max_iterations)
    ctx.save_for_backward(output, *tensors)
    ctx.save_for_forward(output, *tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    solution, diagonal, rates, weights, edges, *adjacency = ctx.saved_tensors
    grads: list[Tensor | None] = [None] * 11
    with force_backend(ctx.backend):
        adjoint = implicit_solve(
            grad, diagonal, rates, weights, edges, *adjacency, not ctx.transposed, *ctx.limits
        )
        # The gradient of the matrix is minus the outer product of these two.
        left, right = (solution, adjoint) if ctx.transposed else (adjoint, solution)
        if ctx.needs_input_grad[0]:
            grads[0] = adjoint.sum_to_size(ctx.shape)
        if ctx.needs_input_grad[1]:
            grads[1] = -(left * right).sum_to_size(diagonal.shape)
        if ctx.needs_input_grad[2]:
            grads[2] = (left * laplacian(right, weights, edges, *adjacency)).sum_to_size(rates.shape)
        if ctx.needs_input_grad[3]:
            products = edge_vectors(rates * left, edges) * edge_vectors(right, edges)
            grads[3] = -products.sum(-1).sum_to_size(weights.shape)
    return tuple(grads)


class _Solve(torch.autograd.Function):
    generate_vmap_rule = True
    setup_context = staticmethod(_setup_context)
    backward = staticmethod(_backward)

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return _raw_solve(*args)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        values_tangent, diagonal_tangent, rates_tangent, weights_tangent = tangents[:4]
        x, diagonal, rates, weights, *graph = ctx.saved_tensors

        def smoothing_term(rates: Tensor, weights: Tensor | None) -> Tensor:
            if ctx.transposed:
                return Laplacian.apply(multiply(rates, x), weights, *graph)
            return multiply(rates, Laplacian.apply(x, weights, *graph))

        change = add(values_tangent, multiply(diagonal_tangent, x, -1))
        change = add(change, smoothing_term(rates_tangent, weights))
        if weights is not None:
            change = add(change, smoothing_term(rates, weights_tangent))
        return _Solve.apply(change, diagonal, rates, weights, *graph, ctx.transposed, *ctx.limits)


torch.library.register_autograd(
    "workbench::raw_implicit_solve", _backward, setup_context=_setup_context, lib=LIBRARY
)
LIBRARY.define("implicit_solve" + _SIGNATURE)
LIBRARY.impl("implicit_solve", _Solve.apply, "CompositeImplicitAutograd")
if BEFORE_TRANSFORMS_KEY is not None:
    LIBRARY.impl("implicit_solve", _Solve.apply, BEFORE_TRANSFORMS_KEY)

# implicit_solve(values, diagonal, rates, weights, edges, *adjacency, transposed, tolerance, max_iterations):
# `portable.implicit.implicit_solve`, with batches that broadcast. It raises unless the solve converges.
implicit_solve = torch.ops.workbench.implicit_solve.default
