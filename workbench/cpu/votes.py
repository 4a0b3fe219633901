"""Votes on whether neighboring normals point to the same side. `portable.votes` explains the quantities.

There are three passes, since each reads what the previous one computed at the neighbors. In all of them
the batch is flattened, and `count` is the number of points in one item.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, inline, kernel, unsigned
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import parallel_for

# As in `portable.votes`.
_MAX_VOTE = 1 << 14
_TWO_LAYER_BLUR, _ONE_LAYER_BLUR = 0.5, 1.1
_FLAT_VARIANCE = 1e-4

# The columns of `table` (N P, 8), which holds the statistics of each point's neighborhood.
_PLANARITY, _SQUARED_RADIUS, _VARIANCE, _BLUR, _THICKNESS, _LAYERED, _AREA, _MEAN_PLANARITY = range(8)


def orientation_votes(
    points: Tensor, idx: Tensor, normals: Tensor, planarity: Tensor, mirror_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `portable.votes.orientation_votes`."""
    coords, input_normals = (
        as_array(x.flatten(0, 1)).astype(np.float64, copy=False) for x in (points, normals)
    )
    neighbors, count = as_array(idx.flatten(0, 1)), idx.shape[1]
    table = np.zeros((len(coords), 8))
    smoothed = np.zeros_like(input_normals)
    votes = np.zeros(neighbors.shape, np.int16)
    table[:, _PLANARITY] = as_array(planarity.flatten())
    axes = tuple(range(points.shape[-1]))  # A tuple's length is a compile-time constant.
    for run_pass in (
        partial(_measure_neighborhoods, count, neighbors, table, axes, coords, input_normals, smoothed),
        partial(_average_neighborhoods, count, neighbors, table),
        partial(
            _compute_votes,
            count,
            neighbors,
            table,
            axes,
            coords,
            smoothed,
            as_array(mirror_weight.double().flatten()),
            votes,
        ),
    ):
        parallel_for(run_pass, len(coords), 1024)
    return (
        torch.from_numpy(smoothed).view(points.shape).to(points.dtype),
        torch.from_numpy(votes).view(idx.shape),
        torch.from_numpy(table[:, _AREA].copy()).view(planarity.shape).to(points.dtype),
        torch.from_numpy(table[:, _MEAN_PLANARITY].copy()).view(planarity.shape).to(points.dtype),
    )


@kernel
def _measure_neighborhoods(
    count: int,
    idx: np.ndarray,
    table: np.ndarray,
    axes: tuple[int, ...],
    points: np.ndarray,
    normals: np.ndarray,
    smoothed: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Smooth each normal, and compute the radius and the moments of the neighbors' heights along it."""
    dims = len(axes)
    for i in range(start, stop):
        first, num_neighbors = i - i % count, 0
        while num_neighbors < idx.shape[1] and idx[i, num_neighbors] >= 0:
            j, cos = unsigned(first + idx[i, num_neighbors]), 0.0
            _prefetch_point(first + idx[min(i + 2, stop - 1), num_neighbors], table, points, normals)
            for a in range(dims):
                cos += normals[i, a] * normals[j, a]
            weight = cos * table[j, _PLANARITY] * table[j, _PLANARITY]
            for a in range(dims):
                smoothed[i, a] += weight * normals[j, a]
            num_neighbors += 1
        length = 0.0
        for a in range(dims):
            length += smoothed[i, a] * smoothed[i, a]
        for a in range(dims):
            smoothed[i, a] = smoothed[i, a] / np.sqrt(length) if length > 0 else 0.0
        squared_radius = m1 = m2 = m3 = m4 = 0.0
        for n in range(num_neighbors):
            j, squared, height = unsigned(first + idx[i, n]), 0.0, 0.0
            for a in range(dims):
                difference = points[j, a] - points[i, a]
                squared += difference * difference
                height += difference * smoothed[i, a]
            squared_radius, square = max(squared_radius, squared), height * height
            m1, m2, m3, m4 = m1 + height, m2 + square, m3 + square * height, m4 + square * square
        # Central moments from raw ones. Little cancels, since the point's own height of 0 is among them.
        m1, m2, m3, m4 = m1 / num_neighbors, m2 / num_neighbors, m3 / num_neighbors, m4 / num_neighbors
        variance = m2 - m1 * m1
        skew = (m3 - m1 * (m2 + 2 * variance)) / variance
        fourth = m4 - m1 * (4 * m3 - 3 * m1 * (m2 + variance))
        table[i, _SQUARED_RADIUS] = squared_radius
        if variance > 0:
            table[i, _VARIANCE], table[i, _BLUR] = variance, fourth / variance - skew * skew - variance


@kernel
def _average_neighborhoods(count: int, idx: np.ndarray, table: np.ndarray, start: int, stop: int) -> None:
    """Average the neighbors' statistics into each point's thickness, layering, area and mean planarity."""
    for i in range(start, stop):
        first, num_neighbors = i - i % count, 0
        planarity = variance = blur = density = 0.0
        while num_neighbors < idx.shape[1] and idx[i, num_neighbors] >= 0:
            j = unsigned(first + idx[i, num_neighbors])
            planarity += table[j, _PLANARITY]
            variance += table[j, _VARIANCE]
            blur += table[j, _BLUR]
            density += 1 / table[j, _SQUARED_RADIUS]
            num_neighbors += 1
        squared_radius = table[i, _SQUARED_RADIUS]
        table[i, _MEAN_PLANARITY] = planarity / max(num_neighbors, 1)
        if squared_radius > 0:
            thickness, harmonic_mean = (
                variance / num_neighbors + _FLAT_VARIANCE * squared_radius,
                num_neighbors / density,
            )
            blur = (blur / num_neighbors + _FLAT_VARIANCE * squared_radius) / thickness
            table[i, _THICKNESS] = thickness
            table[i, _AREA] = harmonic_mean * min(4 * harmonic_mean / squared_radius, 1.0)
            layered = (_ONE_LAYER_BLUR - blur) / (_ONE_LAYER_BLUR - _TWO_LAYER_BLUR)
            table[i, _LAYERED] = min(max(layered, 0.0), 1.0)


@kernel
def _compute_votes(
    count: int,
    idx: np.ndarray,
    table: np.ndarray,
    axes: tuple[int, ...],
    points: np.ndarray,
    normals: np.ndarray,
    mirror_weight: np.ndarray,
    votes: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Write the vote on each edge from a point to a neighbor into `votes` (N P, k)."""
    for i in range(start, stop):
        local_index, strength = i % count, 1 + mirror_weight[i]
        for n in range(idx.shape[1]):
            if idx[i, n] < 0:
                break
            j = unsigned(i - local_index + idx[i, n])
            _prefetch_point(i - local_index + idx[min(i + 2, stop - 1), n], table, points, normals)
            squared = height = neighbor_height = cos = 0.0
            for a in range(len(axes)):
                difference = points[j, a] - points[i, a]
                squared += difference * difference
                height += difference * normals[i, a]
                neighbor_height += difference * normals[j, a]
                cos += normals[i, a] * normals[j, a]
            layered = max(table[i, _LAYERED], table[j, _LAYERED])
            thickness = max(table[i, _THICKNESS], table[j, _THICKNESS])
            across = min(squared, max(height * height, neighbor_height * neighbor_height) + 2 * thickness)
            mirror = strength * (1 - layered) / squared + 2 * layered / across
            agreement = min(max(cos - mirror * height * neighbor_height, -1.0), 1.0)
            vote = _MAX_VOTE * agreement * abs(agreement) * table[i, _PLANARITY] * table[j, _PLANARITY]
            has_vote = (squared > 0) & ((idx[i, n] > local_index) | (squared >= table[j, _SQUARED_RADIUS]))
            votes[i, n] = np.rint(vote) if has_vote & (abs(vote) <= 2 * _MAX_VOTE) else 0.0


@inline
def _prefetch_point(row: int, table: np.ndarray, points: np.ndarray, normals: np.ndarray) -> None:
    """Prefetch a later point's neighbor. Samples come in no order, so it is seldom in the cache."""
    prefetch(table, row)
    prefetch(points, row)
    prefetch(normals, row)
