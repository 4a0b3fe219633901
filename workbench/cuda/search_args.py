"""The arguments of one neighbor search, in the form that `walk`, `scan` and `table` take."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.cuda.launch import tensor_or_null

SearchResult = tuple[Tensor, Tensor]  # Distances and indices, both (N, Q, k)

# The size limit for each temporary tensor of a search.
MAX_SCRATCH_ELEMENTS = 1 << 26


class SearchArgs(NamedTuple):
    """The arguments of `portable.neighbors.search`, with k at most the number of points."""

    query: Tensor
    query_mask: Tensor | None
    points: Tensor
    valid: Tensor | None
    k: int
    cityblock: bool
    limit: float

    def new_result(self, parts: int = 1) -> SearchResult:
        """Uninitialized distances and indices (N, Q, parts * k)."""
        dists = self.query.new_empty((*self.query.shape[:2], parts * self.k))
        return dists, torch.empty_like(dists, dtype=torch.int64)

    def mask_or_null(self, flags: Tensor | None) -> Tensor:
        return tensor_or_null(flags, torch.bool, self.query.device)

    def in_tiles(self, rows: int, search: Callable[["SearchArgs"], SearchResult]) -> SearchResult:
        """Call `search` on at most `rows` queries at a time, but at least one, and join the results."""
        (items, queries, _), rows = self.query.shape, max(rows, 1)
        if items * queries <= rows:
            return search(self)
        dists, idx = self.new_result()
        items_per_tile = max(rows // queries, 1)
        for item in range(0, items, items_per_tile):
            batch = slice(item, item + items_per_tile)
            clouds = self._replace(points=self.points[batch], valid=_slice_mask(self.valid, batch))
            for row in range(0, queries, rows):
                tile = batch, slice(row, row + rows)
                dists[tile], idx[tile] = search(
                    clouds._replace(query=self.query[tile], query_mask=_slice_mask(self.query_mask, tile))
                )
        return dists, idx


def _slice_mask(mask: Tensor | None, where: slice | tuple[slice, slice]) -> Tensor | None:
    return None if mask is None else mask[where]
