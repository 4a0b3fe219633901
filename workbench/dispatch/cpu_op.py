"""Torch operators around the kernels that only `cpu/` has, for fused paths. Formulas serve all else.

They are operators so that `trace_nan` sees what they write, and so that autograd can loop over a batch of
gradients. No graph or transform meets them, so they have no rules for those.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.dispatch.custom_op import LIBRARY
from workbench.dispatch.dispatcher import runs_on_cpu
from workbench.dispatch.modes import is_plain_autograd


def can_use_cpu_op(x: Tensor) -> bool:
    """Whether such an operator may take the positions `x`."""
    return is_plain_autograd(x) and runs_on_cpu(x) and x.numel() > 0


def cpu_op(schema: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make the decorated function the body of a torch operator for CPU tensors, and return that operator."""

    def register(body: Callable[..., Any]) -> Callable[..., Any]:
        name = LIBRARY.define(schema)
        LIBRARY.impl(name, body, "CPU")
        return getattr(torch.ops.workbench, name).default

    return register
