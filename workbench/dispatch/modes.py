"""Which of torch's tracers, transforms and autograd modes are active, and so which fast paths are safe."""

import torch
from torch import Tensor

from workbench.torch_internals import is_forward_ad_active, is_tracing_mode_active, is_transform_active


def is_tracing() -> bool:
    """Whether the code is being recorded into a graph that will later run on other values."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    return is_tracing_mode_active()


def is_concrete(*tensors: Tensor) -> bool:
    """Whether these tensors have real values, which Python may read and branch on."""
    return not (is_tracing() or is_transform_active() or any(tensor.is_meta for tensor in tensors))


def is_plain_autograd(*tensors: Tensor) -> bool:
    """Whether an ordinary backward pass is the only way to ask for a derivative."""
    return is_concrete(*tensors) and not is_forward_ad_active()


def may_need_derivative(*tensors: Tensor) -> bool:
    """Whether a derivative of any kind could be taken through what is computed from these tensors."""
    if not is_plain_autograd(*tensors):
        return True
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
