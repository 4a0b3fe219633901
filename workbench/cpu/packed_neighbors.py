"""Exact k nearest neighbors within each item of a packed batch."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array
from workbench.cpu.neighbors import Items, search_items


def search_packed(
    query: Tensor,
    query_mask: Tensor | None,
    query_batch: Tensor,
    points: Tensor,
    valid: Tensor | None,
    points_batch: Tensor,
    k: int,
    cityblock: bool,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """See `portable.packed_neighbors.search_packed`."""
    batches = as_array(query_batch), as_array(points_batch)
    item_ids = np.union1d(*(batch[np.flatnonzero(batch[1:] != batch[:-1]) + 1] for batch in batches))
    item_ids = np.union1d(item_ids, [batch[0] for batch in batches])
    query_offsets, offsets = (_offsets(batch, item_ids) for batch in batches)
    sizes = np.diff(offsets)
    items = Items(query_offsets, offsets, offsets, int(sizes.max()), int(sizes @ np.diff(query_offsets)))
    dists, idx = search_items(query, query_mask, points, valid, items, k, cityblock, limit)
    return torch.from_numpy(dists), torch.from_numpy(idx)


def _offsets(batch: np.ndarray, item_ids: np.ndarray) -> np.ndarray:
    """Where each item starts. They ascend from 0 even in an unsorted batch, so the kernels stay in bounds."""
    return np.maximum.accumulate(np.concatenate([[0], batch.searchsorted(item_ids[1:]), [len(batch)]]))
