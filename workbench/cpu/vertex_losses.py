"""The edge loss and the uniform Laplacian loss as sums over the vertices, with their gradients.

Both functions take positions (..., V, 3) and the adjacency that they share. They return each vertex's cost
and count (2, ..., V), whose sums' quotient is the loss, and the gradient (..., V, 3) of the costs' sum.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, kernel, unsigned
from workbench.cpu.smoothing import Adjacency, as_adjacency, for_all_vertices, laplacian, neighbor_sum
from workbench.cpu.vectors import add_scaled, as_vector, dot, scaled, subtract


def edge_terms(x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], target: float) -> tuple[Tensor, Tensor]:
    """Half of each edge belongs to either end."""
    points, graph = as_array(x).reshape(-1, *x.shape[-2:]), as_adjacency(adjacency)
    terms, gradient = np.empty((2, *points.shape[:2]), points.dtype), np.empty_like(points)
    for_all_vertices(partial(_measure_edges, points, graph, target, terms, gradient), graph, len(points))
    return torch.from_numpy(terms.reshape(2, *x.shape[:-1])), torch.from_numpy(gradient.reshape(x.shape))


def laplacian_terms(
    x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], needs_gradient: bool
) -> tuple[Tensor, Tensor | None]:
    """A vertex counts if it has a neighbor."""
    points, graph = as_array(x).reshape(-1, *x.shape[-2:]), as_adjacency(adjacency)
    terms, grad_sums = np.empty((2, *points.shape[:2]), points.dtype), np.empty_like(points)
    for_all_vertices(partial(_measure_offsets, points, graph, terms, grad_sums), graph, len(points))
    # The Laplacian is symmetric, so it is its own transpose.
    gradient = (
        laplacian(torch.from_numpy(grad_sums), adjacency, None).view(x.shape) if needs_gradient else None
    )
    return torch.from_numpy(terms.reshape(2, *x.shape[:-1])), gradient


@kernel
def _measure_edges(
    x: np.ndarray,
    graph: Adjacency,
    target: float,
    terms: np.ndarray,
    gradient: np.ndarray,
    start: int,
    stop: int,
) -> None:
    count, offsets, neighbors = x.shape[1], graph.offsets[0], graph.neighbors[0]
    for item in range(start // count, (stop - 1) // count + 1):
        points = x[item]
        for i in range(unsigned(max(start - item * count, 0)), unsigned(min(stop - item * count, count))):
            first, last = offsets[i], offsets[i + unsigned(1)]
            center, sums, cost = as_vector(points[i]), (0.0, 0.0, 0.0), 0.0
            for entry in range(first, last):
                side = subtract(as_vector(points[neighbors[entry]]), center)
                squared, weight = dot(side, side), 1.0
                if target:
                    length = np.sqrt(squared)
                    squared, weight = (length - target) ** 2, 1 - target / (1.0 if length == 0 else length)
                sums, cost = add_scaled(sums, weight, side), cost + squared
            terms[0, item, i], terms[1, item, i] = cost / 2, (last - first) / 2
            gradient[item, i, 0], gradient[item, i, 1], gradient[item, i, 2] = scaled(-2.0, sums)


@kernel
def _measure_offsets(
    x: np.ndarray, graph: Adjacency, terms: np.ndarray, grad_sums: np.ndarray, start: int, stop: int
) -> None:
    """Write the terms, and into `grad_sums` each cost's gradient by its vertex's `neighbor_sum`."""
    count, offsets, neighbors, edge_ids = x.shape[1], graph.offsets[0], graph.neighbors[0], graph.edge_ids[0]
    for item in range(start // count, (stop - 1) // count + 1):
        points, out = x[item], grad_sums[item]
        for i in range(unsigned(max(start - item * count, 0)), unsigned(min(stop - item * count, count))):
            sx, sy, sz, degree = neighbor_sum(points, i, offsets, neighbors, edge_ids, None, 0, None)
            share = 1 / max(np.float64(degree), 1.0)
            to_mean = scaled(share, (sx, sy, sz))
            terms[0, item, i], terms[1, item, i] = dot(to_mean, to_mean), degree > 0
            out[i, 0], out[i, 1], out[i, 2] = scaled(2 * share, to_mean)
