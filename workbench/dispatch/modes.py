"""What torch is doing to the running code. Shortcuts are safe only where it is doing nothing."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_tracing() -> bool:
    """Whether the code is being recorded into a graph that will later run on other values."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    keys, mode = torch._C._TorchDispatchModeKey, torch._C._get_dispatch_mode
    return mode(keys.PROXY) is not None or mode(keys.FAKE) is not None


def is_transforming() -> bool:
    """Whether a `torch.func` transform, such as vmap or grad, is running."""
    return torch._C._are_functorch_transforms_active()


def is_concrete(*tensors: Tensor) -> bool:
    """Whether Python may look at these tensors' values and branch on them."""
    return not (is_tracing() or is_transforming() or any(tensor.is_meta for tensor in tensors))


def is_plain_autograd(*tensors: Tensor) -> bool:
    """Whether an ordinary backward pass is the only way to ask for a derivative."""
    return is_concrete(*tensors) and forward_ad._current_level < 0


def may_need_derivative(*tensors: Tensor) -> bool:
    """Whether anyone could ask for a derivative of what is computed from these tensors."""
    if not is_plain_autograd(*tensors):
        return True
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
