"""A table of each point's neighbors, as a list of edges."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, kernel, unsigned
from workbench.cpu.threads import parallel_for


def edge_list(idx: Tensor, loop: bool) -> Tensor:
    """(2, E) the neighbors and centers of `idx` (N, P, k), with the points of all items numbered through.

    Without `loop`, each row loses its own point or, if copies of that have crowded it out, its last one.
    """
    table, count = as_array(idx).reshape(-1, idx.shape[2]), idx.shape[1]
    offsets, grain = np.zeros(len(table) + 1, np.int64), 100_000 // idx.shape[2]
    parallel_for(lambda *span: _count_edges(*span, table, loop, offsets), len(table), 4 * grain)
    np.cumsum(offsets, out=offsets)
    edges = np.empty((2, offsets[-1]), np.int64)
    parallel_for(lambda *span: _fill_edges(*span, table, count, loop, offsets, edges), len(table), grain)
    return torch.from_numpy(edges)


@kernel
def _count_edges(start: int, stop: int, table: np.ndarray, loop: bool, offsets: np.ndarray) -> None:
    for row in range(start, stop):
        found = table.shape[1]
        while found and table[row, found - 1] < 0:
            found -= 1
        offsets[row + 1] = max(found - (not loop), 0)


@kernel
def _fill_edges(
    start: int, stop: int, table: np.ndarray, count: int, loop: bool, offsets: np.ndarray, edges: np.ndarray
) -> None:
    for row in range(start, stop):
        own, column = row % count, unsigned(0)
        for edge in range(unsigned(offsets[row]), unsigned(offsets[row + 1])):
            if not loop and table[row, column] == own:
                column += unsigned(1)
            edges[0, edge], edges[1, edge] = table[row, column] + row - own, row
            column += unsigned(1)
