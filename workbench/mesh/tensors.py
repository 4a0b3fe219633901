"""Tensors from arrays and nested lists, with errors that name the argument."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.mesh.precision import needs_float64

TensorLike: TypeAlias = Tensor | np.ndarray | Sequence[Any]


def as_tensor(value: Any, name: str, *, dtype: torch.dtype | None = None) -> Tensor:
    """`value` as a dense tensor. `dtype` applies to Python numbers only, which have none of their own."""
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(f"{name} must be a dense tensor; pad a nested one, or call .to_dense().")
        return value
    try:
        if isinstance(value, np.ndarray):
            if torch.compiler.is_dynamo_compiling():
                return torch.as_tensor(value)
            # torch takes no read-only, reversed or byte-swapped array.
            return torch.from_numpy(np.array(value, dtype=value.dtype.newbyteorder("="), order="C"))
        if isinstance(value, list | tuple) and _has_arrays(value):
            return concat([as_tensor(item, name, dtype=dtype)[None] for item in value])
        return torch.tensor(value, dtype=dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        is_list = isinstance(value, list | tuple)
        is_cloud_list = is_list and all(getattr(item, "ndim", 0) == 2 for item in value)
        hint = " For clouds of different sizes, use wb.MeshBatch(clouds)." if is_cloud_list else ""
        error_type = ValueError if is_list else TypeError
        raise error_type(
            f"{name} must be a tensor, an array or evenly nested lists of numbers, "
            f"but this {type(value).__name__} is not: {str(error).rstrip('.')}.{hint}"
        ) from None


def as_floats(value: Any, name: str, *, dtype: torch.dtype | None = None) -> Tensor:
    """`value` as a floating-point tensor that has lost no digits.

    Integers and Python numbers take `dtype`, or torch's default, if that is known to hold them, and otherwise
    float64.
    """
    dtype = dtype or torch.get_default_dtype()
    tensor = _as_real(value, name, dtype)
    if isinstance(value, Tensor) and value.is_floating_point():
        return value
    widest = widest_float(tensor.device)
    if not needs_float64(value, dtype, name):
        return tensor if tensor.is_floating_point() else tensor.to(dtype)
    if isinstance(value, list | tuple) and _has_arrays(value):
        return concat([as_floats(item, name, dtype=widest)[None] for item in value])
    return as_tensor(value, name, dtype=widest).to(widest)


def as_weights(value: Any, name: str, dtype: torch.dtype) -> Tensor:
    """As `as_floats`, but never widened. Weights are only multiplied, so `dtype` is always enough."""
    tensor = _as_real(value, name, dtype)
    return tensor if tensor.is_floating_point() else tensor.to(dtype)


def as_indices(value: Any, name: str, device: torch.device) -> Tensor:
    """`value` as an int64 tensor on `device`."""
    tensor = as_tensor(value, name)
    if (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool) and tensor.numel():
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}.")
    if tensor.dtype == torch.int64 and tensor.device == device:
        return tensor  # The same object, because derived connectivity is cached by its identity.
    return tensor.to(device, torch.int64)


def concat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat` outside the CPU's autocast, which refuses float16 in bfloat16 mode and vice versa."""
    with torch.autocast("cpu", enabled=False):
        return torch.cat(list(parts), dim)


def row_axis(
    values: Tensor, batch_shape: Sequence[int], count: int, name: str, element: str = "vertex"
) -> int:
    """The axis of `values` that runs over the `count` vertices or faces.

    It follows the batch dimensions, or is 0 if all items of the batch share the values.
    """
    batch_dims = len(batch_shape)
    if tuple(values.shape[: batch_dims + 1]) == (*batch_shape, count):
        return batch_dims
    if values.ndim and values.shape[0] == count:
        return 0
    expected = f"({count}, ...)"
    if batch_dims:
        expected += f" or {(*batch_shape, count)} + (...)"
    raise ValueError(
        f"{name} needs a row for each {element}, of shape {expected}, not {tuple(values.shape)}."
    )


def _as_real(value: Any, name: str, dtype: torch.dtype) -> Tensor:
    tensor = as_tensor(value, name, dtype=dtype)
    if tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} must hold real numbers, not {tensor.dtype}.")
    return tensor


def _has_arrays(value: Any) -> bool:
    """Whether a nested list has a tensor or an array anywhere. `torch.tensor` would drop its gradient."""
    while value:
        types = {type(item) for item in value}
        if any(issubclass(item_type, (Tensor, np.ndarray)) for item_type in types):
            return True
        if not all(issubclass(item_type, (list, tuple)) for item_type in types):
            return False
        value = [item for row in value for item in row]
    return False
