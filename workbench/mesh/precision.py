"""Deciding whether integers and Python numbers need float64 in order to keep their digits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.modes import is_tracing
from workbench.torch_internals import numpy_view

# Python floats nearly always round in float32. That matters only far from the origin, as in survey data.
# From this magnitude on, they round by a thousandth.
_LARGE_MAGNITUDE = 2.0**14
# From this ratio of their magnitude to their range on, they round by over 1e-5 of that range.
_LARGE_OFFSET_RATIO = 2.0**8


def needs_float64(value: Any, dtype: torch.dtype, name: str) -> bool:
    """Whether a tensor, an array or nested lists of real numbers have digits that `dtype` would round away.

    Integers whose values cannot be read, or not without synchronizing, count as large.

    Raises:
        ValueError: Even float64 would round some integers.
    """
    if isinstance(value, np.ndarray) and torch.compiler.is_dynamo_compiling():
        value = torch.as_tensor(value)
    if isinstance(value, Tensor):
        if value.is_floating_point() or torch.iinfo(value.dtype).max <= _max_exact_integer(dtype):
            return False
        value = numpy_view(value) if value.is_cpu and not is_tracing() else None
        if value is None:
            return True
    if isinstance(value, np.ndarray):
        is_integer = value.dtype.kind in "iu" and value.size > 0
        return is_integer and _integers_need_float64(int(value.min()), int(value.max()), dtype, name)
    return _lists_need_float64([value], dtype, name)


def _lists_need_float64(items: list[Any], dtype: torch.dtype, name: str) -> bool:
    """`needs_float64` for nested lists. It is plain Python, which a compiler can run while it traces."""
    width = 1  # The length of the innermost lists.
    types = {type(item) for item in items}
    while types and all(issubclass(item_type, (list, tuple)) for item_type in types):
        width = len(items[0])
        items = [item for row in items for item in row]
        types = {type(item) for item in items}
    if any(issubclass(item_type, (Tensor, np.ndarray)) for item_type in types):
        return any(needs_float64(item, dtype, name) for item in items)
    if not items or not all(issubclass(item_type, (int, float, np.number)) for item_type in types):
        return False
    if all(issubclass(item_type, (int, np.integer)) for item_type in types):
        return _integers_need_float64(int(min(items)), int(max(items)), dtype, name)
    return dtype != torch.float64 and any(_floats_need_float64(items[axis::width]) for axis in range(width))


def _integers_need_float64(low: int, high: int, dtype: torch.dtype, name: str) -> bool:
    magnitude = max(-low, high)
    if magnitude > _max_exact_integer(torch.float64):
        raise ValueError(
            f"{name} has integers as large as {magnitude:,}, which even float64 would round. "
            "Subtract an origin from them first."
        )
    return magnitude > _max_exact_integer(dtype)


def _floats_need_float64(column: list[float]) -> bool:
    finite = [x for x in column if -torch.inf < x < torch.inf]
    if not finite:
        return False
    low, high = float(min(finite)), float(max(finite))
    magnitude = max(-low, high)
    underflows = 0 < magnitude < torch.finfo(torch.float32).tiny
    is_far_for_its_range = 0 < (high - low) * _LARGE_OFFSET_RATIO < magnitude
    return underflows or magnitude >= _LARGE_MAGNITUDE or is_far_for_its_range


def _max_exact_integer(dtype: torch.dtype) -> int:
    """The integer up to which a floating-point dtype represents every integer exactly."""
    return int(2 / torch.finfo(dtype).eps)
