"""Applying boolean masks to values. A mask of None selects everything, and costs nothing."""

import torch
from torch import Tensor


def fill_nan(values: Tensor, bad: Tensor, trailing_dims: int) -> Tensor:
    """`values` with NaN, or -1 for integers, where `bad` is set. `bad` lacks their last `trailing_dims`.

    It multiplies rather than selects, so that the derivatives there are NaN too, and not a plausible zero.
    """
    bad = unsqueeze_right(bad, trailing_dims)
    if not values.is_floating_point():
        return values.masked_fill(bad, -1)
    return values * torch.where(bad, torch.nan, values.new_ones(()))


def unsqueeze_right(values: Tensor, count: int) -> Tensor:
    """`values` with `count` dimensions of size 1 added at its end. A scalar stays as it is."""
    return values.view(*values.shape, *[1] * count) if count and values.ndim else values


def nan_factor(bad: Tensor, dtype: torch.dtype) -> Tensor:
    """NaN where `bad` is set and 1 elsewhere, for a backward pass to multiply its gradient by.

    It is made in the forward pass, where `trace_nan` takes it for a deliberate marker and not for a fault.
    """
    return bad.new_ones(bad.shape, dtype=dtype).masked_fill_(bad, torch.nan)


def mask_and(a: Tensor | None, b: Tensor) -> Tensor:
    """The intersection of two masks, of which the first may be None for all."""
    return b if a is None else a & b


def mask_or(a: Tensor | None, b: Tensor) -> Tensor:
    """The union of two masks, of which the first may be None for none."""
    return b if a is None else a | b


def masked(values: Tensor, valid: Tensor | None, trailing_dims: int = 0) -> Tensor:
    """`values` with zeros and no gradient outside `valid`, which lacks their last `trailing_dims`."""
    return values if valid is None else torch.where(unsqueeze_right(valid, trailing_dims), values, 0)
