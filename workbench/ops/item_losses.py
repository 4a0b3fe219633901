"""Reducing a loss between two clouds: over each item's rows, and then over the items."""

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.indexing import scatter_sum
from workbench.dispatch.memory import check_memory
from workbench.dispatch.modes import is_concrete
from workbench.ops.cloud import Cloud, raise_or_mark_rows
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import Reduction

_BYTES_PER_SLOT = 32  # The counts and the sums of both clouds.


class ItemLosses:
    """The reductions for clouds whose items lie along their batch dimensions."""

    def __init__(self, guard: NanGuard, reduction: Reduction) -> None:
        self._guard, self._reduction = guard, reduction

    def count(self, cloud: Cloud) -> Tensor:
        """The number of valid points in each item."""
        return cloud.valid_mask().sum(-1)

    def sum(self, cloud: Cloud, values: Tensor) -> Tensor:
        """Each item's sum of the cloud's `values` (..., P), which are 0 where a point is not valid."""
        return values.sum(-1)

    def mean(self, cloud: Cloud, values: Tensor) -> Tensor:
        """As `sum`, over the number of valid points."""
        if cloud.valid is None and cloud.item_ids is None:
            return values.mean(-1)
        return self.sum(cloud, values) / safe_divisor(self.count(cloud))

    def max(self, cloud: Cloud, values: Tensor) -> Tensor:
        """Each item's largest value. None is negative, and the first of the largest gets the gradient."""
        return values.max(-1).values

    def reduce(self, losses: Tensor) -> Tensor:
        """The operator's result, from one loss for each item."""
        return self._guard.reduce(losses, self._reduction)


class PackedLosses(ItemLosses):
    """The reductions for packed clouds x and y. Each item has a slot in results (..., S), and others are 0.

    An item that only one cloud has is an error. A number that neither has is no item, and does not count,
    unless the result has an entry for every number.
    """

    def __init__(self, guard: NanGuard, reduction: Reduction, x: Cloud, y: Cloud) -> None:
        super().__init__(guard, reduction)
        assert x.item_ids is not None
        assert y.item_ids is not None
        self._clouds = x, y
        self._slots, self._size = _assign_slots(x.item_ids, y.item_ids, reduction == "none")
        self._is_item = self._count(x, None) + self._count(y, None) > 0
        for cloud, other, other_name in (x, y, "y"), (y, x, "x"):
            is_empty = self.count(other) == 0
            raise_or_mark_rows(
                guard, cloud, is_empty[..., self._slots_of(cloud)], "packed_no_points", other_name
            )
        if reduction == "none" and guard.policy != "propagate":
            numbers = torch.arange(self._size, device=x.raw.device)
            guard.raise_if_any(~self._is_item, "packed_no_points", "x", labels=numbers)

    def count(self, cloud: Cloud) -> Tensor:
        return self._count(cloud, cloud.valid)

    def sum(self, cloud: Cloud, values: Tensor) -> Tensor:
        wide = values.to(widest_float(values.device))  # A long sum in sequence would lose digits in float32.
        return scatter_sum(wide, self._slots_of(cloud), self._size).to(values.dtype)

    def max(self, cloud: Cloud, values: Tensor) -> Tensor:
        slots, count = self._slots_of(cloud).expand_as(values), values.shape[-1]
        zeros = values.new_zeros((*values.shape[:-1], self._size))
        is_largest = values == zeros.scatter_reduce(-1, slots, values.detach(), "amax").gather(-1, slots)
        rows = torch.where(is_largest, torch.arange(count, device=values.device), count)
        first = torch.full_like(zeros, count, dtype=torch.int64).scatter_reduce(-1, slots, rows, "amin")
        return torch.nn.functional.pad(values, (0, 1)).gather(-1, first)

    def reduce(self, losses: Tensor) -> Tensor:
        for cloud in self._clouds:
            if cloud.nan_rows is not None:
                losses = fill_nan(losses, self._count(cloud, cloud.nan_rows) > 0, 0)
        if self._reduction == "none":
            if self._guard.policy == "propagate":
                losses = fill_nan(losses, ~self._is_item, 0)
            return self._guard.finish(losses, 1)
        total = losses.sum(-1)
        return self._guard.reduce(
            total / self._is_item.sum() if self._reduction == "mean" else total, self._reduction
        )

    def _slots_of(self, cloud: Cloud) -> Tensor:
        return self._slots[0 if cloud is self._clouds[0] else 1]

    def _count(self, cloud: Cloud, mask: Tensor | None) -> Tensor:
        slots = self._slots_of(cloud)
        return scatter_sum(torch.ones_like(slots) if mask is None else mask.long(), slots, self._size)


def _assign_slots(x_ids: Tensor, y_ids: Tensor, by_number: bool) -> tuple[list[Tensor], int]:
    """The slot of each row of the two clouds, and the number of slots.

    With `by_number`, an item's slot is its number. That reads the largest, and so synchronizes a device.
    """
    rows = len(x_ids) + len(y_ids)
    if by_number or (x_ids.is_cpu and is_concrete(x_ids, y_ids)):
        size: int = torch.cat([x_ids[-1:] + 1, y_ids[-1:] + 1, x_ids.new_zeros(1)]).max().item()  # type: ignore[assignment]
        if by_number and is_concrete(x_ids, y_ids):
            check_memory(size * _BYTES_PER_SLOT, x_ids.device, f"A loss for each of the {size} item numbers")
        if by_number or size <= rows:
            return [ids.clamp(0, size - 1) for ids in (x_ids, y_ids)], size
    # The rows of both clouds that come before an item are as many for no other item.
    return [
        torch.searchsorted(x_ids, ids) + torch.searchsorted(y_ids, ids) for ids in (x_ids, y_ids)
    ], rows + 1
