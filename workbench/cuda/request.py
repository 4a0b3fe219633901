"""One neighbor search, as the three methods take it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.cuda.launch import optional

Found = tuple[Tensor, Tensor]

# Elements in one temporary of a search.
SCRATCH = 1 << 26


class Request(NamedTuple):
    """The arguments of `portable.neighbors.search`, with k at most the number of points."""

    query: Tensor
    query_mask: Tensor | None
    points: Tensor
    valid: Tensor | None
    k: int
    cityblock: bool
    limit: float

    def results(self, parts: int = 1) -> Found:
        """Room for k distances and indices from each of `parts` for every query."""
        dists = self.query.new_empty((*self.query.shape[:2], parts * self.k))
        return dists, torch.empty_like(dists, dtype=torch.int64)

    def mask(self, flags: Tensor | None) -> Tensor:
        return optional(flags, torch.bool, self.query.device)

    def in_tiles(self, rows: int, answer: Callable[["Request"], Found]) -> Found:
        """Answer at most `rows` queries at a time, and at least one."""
        (items, queries, _), rows = self.query.shape, max(rows, 1)
        if items * queries <= rows:
            return answer(self)
        dists, idx = self.results()
        group = max(rows // queries, 1)
        for item in range(0, items, group):
            batch = slice(item, item + group)
            clouds = self._replace(points=self.points[batch], valid=_part(self.valid, batch))
            for row in range(0, queries, rows):
                tile = batch, slice(row, row + rows)
                dists[tile], idx[tile] = answer(
                    clouds._replace(query=self.query[tile], query_mask=_part(self.query_mask, tile))
                )
        return dists, idx


def _part(mask: Tensor | None, where: slice | tuple[slice, slice]) -> Tensor | None:
    return None if mask is None else mask[where]
