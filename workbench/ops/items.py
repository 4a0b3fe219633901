"""The `batch` vector of packed points, which gives the item of each row: converting and checking it."""

from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.mesh.tensors import TensorLike, as_indices
from workbench.ops.guard import NanGuard


def as_item_ids(function: str, name: str, value: TensorLike, points_name: str, coords: Tensor) -> Tensor:
    """The argument `name` as (P,) int64, for the points `coords` (..., P, D)."""
    item_ids = as_indices(value, f"{function}: {name}", coords.device)
    if item_ids.shape != coords.shape[-2:-1]:
        hint = " Points with a batch dimension need no batch vector." if coords.ndim > 2 else ""
        raise ValueError(
            f"{function}: {name} must give the item of each row of {points_name}, whose shape is "
            f"{tuple(coords.shape)}, but its own shape is {tuple(item_ids.shape)}.{hint}"
        )
    return item_ids.contiguous()


def validate_item_ids(guard: NanGuard, item_ids: Tensor, name: str) -> None:
    """Raise unless they ascend from 0. On a device, "propagate" makes the whole result NaN instead."""
    if item_ids.is_cpu and is_concrete(item_ids):  # Without torch's threads: see `dispatch.extremes`.
        ids = item_ids.numpy()
        if (ids[:1] >= 0).all() and (ids[1:] >= ids[:-1]).all():
            return
    is_lower = item_ids.diff(prepend=item_ids.new_zeros(1)) < 0
    if item_ids.is_cpu:
        guard.raise_if_any(is_lower, "unsorted_batch", name)
    else:
        guard.raise_or_mark(is_lower, "unsorted_batch", name)
