"""Whether numbers that have no floating-point dtype of their own would lose digits in a narrow one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.modes import is_tracing
from workbench.torch_internals import numpy_view

# Python floats nearly always round in float32. That matters where they lie far out, as survey data does.
_FAR_OUT = 2.0**14  # From here on they round by a thousandth,
_FAR_OUT_IN_SPREADS = 2.0**8  # and from here on by over 1e-5 of their spread.


def needs_float64(value: Any, dtype: torch.dtype, name: str) -> bool:
    """Whether a tensor, an array or nested lists of real numbers have digits that `dtype` would round away.

    Integers whose values cannot be read, or not without synchronizing, count as large.

    Raises:
        ValueError: Even float64 would round some integers.
    """
    if isinstance(value, np.ndarray) and torch.compiler.is_dynamo_compiling():
        value = torch.as_tensor(value)
    if isinstance(value, Tensor):
        if value.is_floating_point() or torch.iinfo(value.dtype).max <= _largest_integer(dtype):
            return False
        value = numpy_view(value) if value.is_cpu and not is_tracing() else None
        if value is None:
            return True
    if isinstance(value, np.ndarray):
        is_whole = value.dtype.kind in "iu" and value.size > 0
        return is_whole and _integers_need_float64(int(value.min()), int(value.max()), dtype, name)
    return _lists_need_float64([value], dtype, name)


def _lists_need_float64(items: list[Any], dtype: torch.dtype, name: str) -> bool:
    """In plain Python, which a compiler can run while it traces."""
    width, kinds = 1, {type(item) for item in items}
    while kinds and all(issubclass(kind, (list, tuple)) for kind in kinds):
        items, width = [item for row in items for item in row], len(items[0])
        kinds = {type(item) for item in items}
    if any(issubclass(kind, (Tensor, np.ndarray)) for kind in kinds):
        return any(needs_float64(item, dtype, name) for item in items)
    if not items or not all(issubclass(kind, (int, float, np.number)) for kind in kinds):
        return False
    if all(issubclass(kind, (int, np.integer)) for kind in kinds):
        return _integers_need_float64(int(min(items)), int(max(items)), dtype, name)
    return dtype != torch.float64 and any(_floats_need_float64(items[axis::width]) for axis in range(width))


def _integers_need_float64(least: int, most: int, dtype: torch.dtype, name: str) -> bool:
    size = max(-least, most)
    if size > _largest_integer(torch.float64):
        raise ValueError(
            f"{name} has integers as large as {size:,}, which even float64 would round. "
            "Subtract an origin from them first."
        )
    return size > _largest_integer(dtype)


def _floats_need_float64(column: list[float]) -> bool:
    finite = [x for x in column if -torch.inf < x < torch.inf]
    if not finite:
        return False
    least, most = float(min(finite)), float(max(finite))
    size = max(-least, most)
    underflows = 0 < size < torch.finfo(torch.float32).tiny
    return underflows or size >= _FAR_OUT or 0 < (most - least) * _FAR_OUT_IN_SPREADS < size


def _largest_integer(dtype: torch.dtype) -> int:
    """Up to which a floating-point dtype holds them all."""
    return int(2 / torch.finfo(dtype).eps)
