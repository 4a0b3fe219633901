"""The first points, by index, inside a ball around each query."""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.portable.vectors import TILE, distances, tiles_at_once

LONGEST_SCAN = 64  # Times k. Among more points than this, a search of the whole ball is quicker.


def first_inside(
    query: Tensor, wanted: Tensor, points: Tensor, sound: Tensor | None, k: int, limit: float
) -> Tensor:
    """(N, Q, k) the lowest indices of the points within the squared distance `limit`, padded with -1.

    The arguments are as in `neighbours.search`, and none is empty. Rows that are not `wanted` are all -1.
    """
    count = points.shape[1]
    idx = torch.full((*wanted.shape, k), -1, device=query.device)
    ranks = torch.arange(1, k + 1, dtype=torch.int32, device=query.device)
    for items, rows in tiles(wanted, TILE * tiles_at_once(query.device) // count):
        inside = distances(query[items, rows][:, :, None], points[:, None], False) <= limit
        seen = (inside if sound is None else inside & sound[:, None]).cumsum(-1, dtype=torch.int32)
        found = torch.searchsorted(seen, ranks.repeat(*rows.shape, 1))
        idx[items, rows] = torch.where(wanted[items, rows][..., None] & (found < count), found, -1)
    return idx


def tiles(wanted: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Items and rows (N, M), about `size` at a time, that cover `wanted` (N, Q) and few others."""
    items = torch.arange(len(wanted), device=wanted.device)[:, None]
    order = wanted.argsort(descending=True, stable=True)[:, : int(wanted.sum(-1).max())]
    for rows in order.split(max(size // len(wanted), 1), -1):
        yield items.expand_as(rows), rows
