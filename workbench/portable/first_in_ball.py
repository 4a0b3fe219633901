"""The first points, by index, inside a ball around each query."""

import torch
from torch import Tensor

from workbench.portable.vectors import TILE, distances, tile_multiplier

MAX_SCAN_PER_NEIGHBOR = 64  # Times k. Among more points than this, a search of the whole ball is quicker.


def first_in_ball(
    query: Tensor, query_mask: Tensor, points: Tensor, valid: Tensor | None, k: int, limit: float
) -> Tensor:
    """(N, Q, k) the lowest indices of the points within the squared distance `limit`, padded with -1.

    The arguments are as in `neighbors.search`, and none is empty. Rows that are not `query_mask` are all -1.
    """
    count = points.shape[1]
    idx = torch.full((*query_mask.shape, k), -1, device=query.device)
    ranks = torch.arange(1, k + 1, dtype=torch.int32, device=query.device)
    height = max(TILE * tile_multiplier(query.device) // (len(query) * count), 1)
    for row in range(0, query.shape[1], height):
        rows = slice(row, row + height)
        inside = distances(query[:, rows, None], points[:, None], False) <= limit
        seen = (inside if valid is None else inside & valid[:, None]).cumsum(-1, dtype=torch.int32)
        found = torch.searchsorted(seen, ranks.repeat(*seen.shape[:2], 1))
        idx[:, rows] = torch.where(query_mask[:, rows, None] & (found < count), found, -1)
    return idx
