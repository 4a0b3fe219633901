"""Sums over each vertex's neighbors."""

import torch
from torch import Tensor

from workbench.portable.vectors import dot


def laplacian(x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], weights: Tensor | None) -> Tensor:
    """For each vertex i of `x` (N, V, 3), the sum over its neighbors j of w_ij (x_j - x_i). NaN spreads.

    Args:
        adjacency: From `graph.adjacency`, for one item that the batch shares or for all N.
        weights: (1 or N, E) for each edge; None for all 1.
    """
    return _sums(x, *flat_entries(x, adjacency, weights), inverse_distance=False)[0]


def smooth(
    x: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """`steps` times, for each of `rates`: move every vertex by that share of the way to its neighbors' mean.

    Args:
        inverse_distance: Divide the weights by the edges' current lengths. An edge of no length has none.
        rates: Each (1 or N, 1 or V).
        pinned: (N, V) the vertices that stay as they are.
    """
    entries = flat_entries(x, adjacency, weights)
    for rate in rates * steps:
        sums, totals = _sums(x, *entries, inverse_distance=inverse_distance)
        moved = x + (rate / totals.masked_fill(totals == 0, 1))[..., None] * sums
        x = moved if pinned is None else torch.where(pinned[..., None], x, moved)
    return x


def flat_entries(
    x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Flat rows, columns and weights. Entries past the last offset go to a spare vertex of their item."""
    offsets, neighbors, edge_ids = adjacency
    items, count, _ = x.shape
    positions = torch.arange(neighbors.shape[1], device=x.device).repeat(len(offsets), 1)
    first = torch.arange(items, device=x.device)[:, None] * (count + 1)
    rows = first + torch.searchsorted(offsets.contiguous(), positions, right=True) - 1
    if weights is None:
        return rows.flatten(), (first + neighbors).flatten(), x.new_ones(rows.numel())
    entries = weights.expand(items, -1).gather(1, edge_ids.long().expand(items, -1))
    return rows.flatten(), (first + neighbors).flatten(), entries.flatten()


def _sums(
    x: Tensor, rows: Tensor, columns: Tensor, weights: Tensor, *, inverse_distance: bool
) -> tuple[Tensor, Tensor]:
    flat = torch.nn.functional.pad(x, (0, 0, 0, 1)).flatten(0, 1)
    differences = flat.index_select(0, columns) - flat.index_select(0, rows)
    if inverse_distance:
        squared = dot(differences, differences)
        lengths = squared.sqrt().masked_fill(squared <= torch.finfo(x.dtype).tiny, torch.inf)
        weights = weights / lengths
    sums = torch.zeros_like(flat).index_add_(0, rows, weights[:, None] * differences)
    totals = flat.new_zeros(len(flat)).index_add_(0, rows, weights)
    return sums.view(len(x), -1, 3)[:, :-1].contiguous(), totals.view(len(x), -1)[:, :-1]
