"""Sums over each vertex's neighbours. One thread writes each vertex, so no result depends on their number."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import array, kernel, mask_array
from workbench.cpu.threads import in_parallel


class _Graph(NamedTuple):
    """Each array has one row that the batch shares, or a row for each item."""

    offsets: np.ndarray
    neighbours: np.ndarray
    edge_ids: np.ndarray


def laplacian(x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], weights: Tensor | None) -> Tensor:
    """See `portable.smoothing.laplacian`."""
    values = array(x)
    out = np.empty_like(values)
    no_rates = np.empty((1, 0), values.dtype)
    _sweep(
        values,
        _as_graph(adjacency),
        None if weights is None else array(weights),
        False,
        no_rates,
        mask_array(None),
        out,
    )
    return torch.from_numpy(out)


def smooth(
    x: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> Tensor:
    """See `portable.smoothing.smooth`."""
    values = array(x)
    graph = _as_graph(adjacency), None if weights is None else array(weights), inverse_distance
    mask, factors = mask_array(pinned), [array(rate) for rate in rates]
    buffers = np.empty_like(values), np.empty_like(values)
    for half_step in range(steps * len(factors)):
        _sweep(values, *graph, factors[half_step % len(factors)], mask, buffers[half_step % 2])
        values = buffers[half_step % 2]
    return torch.from_numpy(values)


def _as_graph(adjacency: tuple[Tensor, Tensor, Tensor]) -> _Graph:
    offsets, neighbours, edge_ids = (array(part) for part in adjacency)
    return _Graph(offsets.view(np.uint64), neighbours.view(np.uint32), edge_ids.view(np.uint32))


def _sweep(
    x: np.ndarray,
    graph: _Graph,
    weights: np.ndarray | None,
    inverse: bool,
    rates: np.ndarray,
    pinned: np.ndarray,
    out: np.ndarray,
) -> None:
    items, count, _ = x.shape
    grain = 100_000 * count // max(graph.neighbours.shape[1], count)
    tiny = np.finfo(x.dtype).tiny if inverse else None
    in_parallel(partial(_gather, x, graph, weights, tiny, rates, pinned, out), items * count, grain)


@kernel
def _gather(
    x: np.ndarray,
    graph: _Graph,
    weights: np.ndarray | None,
    tiny: float | None,
    rates: np.ndarray,
    pinned: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Weighted sums of the differences to the neighbours; given `rates`, a half step along their mean.

    Given `tiny`, the least squared length that counts, weights are divided by the lengths. numba compiles
    away the branches on None.
    """
    count, zero, one = x.shape[1], x.dtype.type(0), x.dtype.type(1)
    stepping = rates.size > 0
    for item in range(start // count, (stop - 1) // count + 1):
        points, row = x[item], item % len(graph.offsets)
        offsets, neighbours, edge_ids = graph.offsets[row], graph.neighbours[row], graph.edge_ids[row]
        item_rates = rates[item % len(rates)]
        for i in range(np.uint64(max(start - item * count, 0)), np.uint64(min(stop - item * count, count))):
            px, py, pz = points[i, 0], points[i, 1], points[i, 2]
            sx = sy = sz = total = zero
            for entry in range(offsets[i], offsets[i + np.uint64(1)]):
                j = neighbours[entry]
                dx, dy, dz = points[j, 0] - px, points[j, 1] - py, points[j, 2] - pz
                weight = one if weights is None else weights[min(item, len(weights) - 1), edge_ids[entry]]
                if tiny is not None:
                    squared = dx * dx + dy * dy + dz * dz
                    weight = zero if squared <= tiny else weight / np.sqrt(squared)
                sx, sy, sz, total = sx + weight * dx, sy + weight * dy, sz + weight * dz, total + weight
            if stepping and len(pinned) and pinned[np.uint64(item * count) + i]:
                sx, sy, sz = px, py, pz
            elif stepping:
                factor = item_rates[min(i, np.uint64(len(item_rates) - 1))] / (one if total == 0 else total)
                sx, sy, sz = px + factor * sx, py + factor * sy, pz + factor * sz
            out[item, i, 0], out[item, i, 1], out[item, i, 2] = sx, sy, sz
