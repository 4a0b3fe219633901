"""Arithmetic for the `jvp` of an autograd.Function.

There a plain + or * drops the tangents of any outer jvp, but another Function passes them on.
"""

from typing import Any

import torch
from torch import Tensor


class _Sum(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:
        return a + b

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad

    @staticmethod
    def jvp(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        return add(a, b)


class _Product(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor, factor: int) -> Tensor:
        return a * b * factor

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        a, b, ctx.factor = inputs
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        a, b = ctx.saved_tensors
        return (
            (grad * b * ctx.factor).sum_to_size(a.shape),
            (grad * a * ctx.factor).sum_to_size(b.shape),
            None,
        )

    @staticmethod
    def jvp(ctx: Any, a_tangent: Tensor, b_tangent: Tensor, _: None) -> Tensor:
        a, b = ctx.saved_tensors
        return add(multiply(a_tangent, b, ctx.factor), multiply(a, b_tangent, ctx.factor))


def add(a: Tensor, b: Tensor) -> Tensor:
    return _Sum.apply(a, b)


def multiply(a: Tensor, b: Tensor, factor: int = 1) -> Tensor:
    """`a * b * factor`."""
    return _Product.apply(a, b, factor)
