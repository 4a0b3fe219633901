"""Work on rows that each stand for a different number of items, such as the samples of a span."""

from collections.abc import Iterator

import numpy as np

from workbench.view.model.arrays import Indices


def owners(counts: Indices) -> Indices:
    """The row of each item. Taking values by it is several times faster than repeating them."""
    return np.repeat(np.arange(len(counts)), counts)


def expand(counts: Indices) -> tuple[Indices, Indices]:
    """The row of each item, and its place within that row."""
    rows = owners(counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def chunks(costs: Indices, limit: int) -> Iterator[slice]:
    """Consecutive rows whose costs add up to about `limit`. One that costs more comes with few others."""
    totals = np.cumsum(costs)
    total = int(totals[-1]) if len(totals) else 0
    ends = np.searchsorted(totals, np.arange(limit, total, limit), side="right")
    bounds = np.unique([0, *ends, len(costs)]).tolist()
    return map(slice, bounds, bounds[1:])
