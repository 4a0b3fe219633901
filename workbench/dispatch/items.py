"""Reductions over the items of a packed batch, from its sorted `item_ids` alone.

No size depends on the number of items, so nothing synchronizes, and the ids may be as large as they like.
"""

from typing import Literal

import torch
from torch import Tensor


def item_ranks(item_ids: Tensor) -> Tensor:
    """(..., P) for each row, how many items that have rows come before its own."""
    return (item_ids.diff(prepend=item_ids[..., :1]) != 0).cumsum(-1)


def reduce_items(values: Tensor, item_ids: Tensor | None, reduce: Literal["sum", "amax"]) -> Tensor:
    """For each row of `values` (..., P), the sum or the maximum over its item.

    Without `item_ids` (..., P), all the rows are one item, and the result is (..., 1).
    """
    if values.shape[-1] == 0:
        return values
    if item_ids is None:
        return values.sum(-1, keepdim=True) if reduce == "sum" else values.amax(-1, keepdim=True)
    values, ranks = torch.broadcast_tensors(values, item_ranks(item_ids))
    totals = torch.zeros_like(values).scatter_reduce(-1, ranks, values, reduce, include_self=False)
    return totals.gather(-1, ranks)


def item_has_any(flags: Tensor, item_ids: Tensor, wanted_ids: Tensor) -> Tensor:
    """(..., M) whether any of `flags` (..., P) is set in each of the items `wanted_ids` (M,)."""
    counts = torch.nn.functional.pad(flags.cumsum(-1), (1, 0))
    first, end = (torch.searchsorted(item_ids, wanted_ids, right=side) for side in (False, True))
    return counts[..., end] > counts[..., first]
