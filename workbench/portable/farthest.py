"""Exact farthest-point sampling, with one pass over the points for each pick."""

import torch
from torch import Tensor

from workbench.portable.vectors import distances


def farthest_points(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """(N, n) indices into `points` (N, P, D), each the farthest from those before it, ties to the lower.

    Args:
        valid: (N, P) the points to consider; None for all.
        start: (N,) the first pick, which is valid; -1 in an item that has no valid point.

    No index repeats, and -1 follows the last point.
    """
    items, count, _ = points.shape
    min_dists = points.new_full((items, count), torch.inf)
    if valid is not None:
        min_dists.masked_fill_(~valid, -1)
    idx = start.new_full((items, n), -1)
    idx[:, 0] = start
    rows, columns = torch.arange(items, device=points.device), torch.arange(count, device=points.device)
    for step in range(1, min(n, count)):
        last = idx[:, step - 1]
        min_dists = torch.minimum(min_dists, distances(points, points[rows, last, None]))
        min_dists.masked_fill_(columns == last[:, None], -1)
        largest, farthest = min_dists.max(-1)
        idx[:, step] = farthest.masked_fill(largest < 0, -1)
    return idx
