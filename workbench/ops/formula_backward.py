"""The backward pass of a fused path where its kernel does not serve: through the formula, run once more."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from workbench.dispatch.backends import force_backend
from workbench.dispatch.modes import is_plain_autograd


def needs_formula(grad: Tensor) -> bool:
    """Whether the running backward pass will be differentiated in turn, or is traced or transformed."""
    return torch.is_grad_enabled() or not is_plain_autograd(grad)


def formula_backward(
    formula: Callable[..., Tensor], inputs: Sequence[Tensor | None], is_needed: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """The gradient of each needed input, from the gradient `grad` of `formula(*inputs)`. CPU only."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), force_backend("cpu"):
        # Aliases, or an input that was computed from another would pass its gradient on twice.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        result = formula(*aliases)
    wanted = [alias for alias, needed in zip(aliases, is_needed, strict=True) if needed and alias is not None]
    gradients = iter(torch.autograd.grad(result, wanted, grad, create_graph=create_graph))
    return [next(gradients) if needed else None for needed in is_needed]
