"""Votes on whether neighboring normals lie on the same side. `portable.votes` explains them.

There are three passes, since each reads what the last one found at the neighbors.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import array, inline, kernel, unsigned
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import in_parallel

_FULL_VOTE = 1 << 14
_TWO_LAYERS, _ONE_LAYER = 0.5, 1.1
_FLAT = 1e-4

# The columns of the table (N * P, 8) of what is known about each point.
_PLANARITY, _REACH, _VARIANCE, _BLUR, _THICKNESS, _LAYERED, _AREA, _MEAN_PLANARITY = range(8)


def orientation_votes(
    points: Tensor, idx: Tensor, normals: Tensor, planarity: Tensor, mirroring: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `portable.votes.orientation_votes`."""
    coords, given = (array(x.flatten(0, 1)).astype(np.float64, copy=False) for x in (points, normals))
    neighbors, count = array(idx.flatten(0, 1)), idx.shape[1]
    table, smoothed, votes = (
        np.zeros((len(coords), 8)),
        np.zeros_like(given),
        np.zeros(neighbors.shape, np.int16),
    )
    table[:, _PLANARITY] = array(planarity.flatten())
    axes = tuple(range(points.shape[-1]))  # Its length is a constant to the compiler.
    for step in (
        partial(_measure, count, neighbors, table, axes, coords, given, smoothed),
        partial(_average, count, neighbors, table),
        partial(_vote, count, neighbors, table, axes, coords, smoothed, array(mirroring.double()), votes),
    ):
        in_parallel(step, len(coords), 1024)
    return (
        torch.from_numpy(smoothed).view(points.shape).to(points.dtype),
        torch.from_numpy(votes).view(idx.shape),
        torch.from_numpy(table[:, _AREA].copy()).view(planarity.shape).to(points.dtype),
        torch.from_numpy(table[:, _MEAN_PLANARITY].copy()).view(planarity.shape).to(points.dtype),
    )


@kernel
def _measure(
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
    """Smooth each normal, and take the moments of the neighbors' heights along it."""
    dims = len(axes)
    for i in range(start, stop):
        first, used = i - i % count, 0
        while used < idx.shape[1] and idx[i, used] >= 0:
            j, cos = unsigned(first + idx[i, used]), 0.0
            _fetch(first + idx[min(i + 2, stop - 1), used], table, points, normals)
            for a in range(dims):
                cos += normals[i, a] * normals[j, a]
            weight = cos * table[j, _PLANARITY] * table[j, _PLANARITY]
            for a in range(dims):
                smoothed[i, a] += weight * normals[j, a]
            used += 1
        length = 0.0
        for a in range(dims):
            length += smoothed[i, a] * smoothed[i, a]
        for a in range(dims):
            smoothed[i, a] = smoothed[i, a] / np.sqrt(length) if length > 0 else 0.0
        reach = m1 = m2 = m3 = m4 = 0.0
        for n in range(used):
            j, squared, height = unsigned(first + idx[i, n]), 0.0, 0.0
            for a in range(dims):
                gap = points[j, a] - points[i, a]
                squared += gap * gap
                height += gap * smoothed[i, a]
            reach, square = max(reach, squared), height * height
            m1, m2, m3, m4 = m1 + height, m2 + square, m3 + square * height, m4 + square * square
        # About the mean. Little cancels, since the point's own height of 0 is among them.
        m1, m2, m3, m4 = m1 / used, m2 / used, m3 / used, m4 / used
        variance = m2 - m1 * m1
        skew = (m3 - m1 * (m2 + 2 * variance)) / variance
        fourth = m4 - m1 * (4 * m3 - 3 * m1 * (m2 + variance))
        table[i, _REACH] = reach
        if variance > 0:
            table[i, _VARIANCE], table[i, _BLUR] = variance, fourth / variance - skew * skew - variance


@kernel
def _average(count: int, idx: np.ndarray, table: np.ndarray, start: int, stop: int) -> None:
    for i in range(start, stop):
        first, used = i - i % count, 0
        planarity = variance = blur = density = 0.0
        while used < idx.shape[1] and idx[i, used] >= 0:
            j = unsigned(first + idx[i, used])
            planarity += table[j, _PLANARITY]
            variance += table[j, _VARIANCE]
            blur += table[j, _BLUR]
            density += 1 / table[j, _REACH]
            used += 1
        reach = table[i, _REACH]
        table[i, _MEAN_PLANARITY] = planarity / max(used, 1)
        if reach > 0:
            thickness, usual = variance / used + _FLAT * reach, used / density
            blur = (blur / used + _FLAT * reach) / thickness
            table[i, _THICKNESS], table[i, _AREA] = thickness, usual * min(4 * usual / reach, 1.0)
            table[i, _LAYERED] = min(max((_ONE_LAYER - blur) / (_ONE_LAYER - _TWO_LAYERS), 0.0), 1.0)


@kernel
def _vote(
    count: int,
    idx: np.ndarray,
    table: np.ndarray,
    axes: tuple[int, ...],
    points: np.ndarray,
    normals: np.ndarray,
    mirroring: np.ndarray,
    votes: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for i in range(start, stop):
        own, strength = i % count, 1 + mirroring[i // count]
        for n in range(idx.shape[1]):
            if idx[i, n] < 0:
                break
            j = unsigned(i - own + idx[i, n])
            _fetch(i - own + idx[min(i + 2, stop - 1), n], table, points, normals)
            squared = height = far_height = cos = 0.0
            for a in range(len(axes)):
                gap = points[j, a] - points[i, a]
                squared += gap * gap
                height += gap * normals[i, a]
                far_height += gap * normals[j, a]
                cos += normals[i, a] * normals[j, a]
            layered = max(table[i, _LAYERED], table[j, _LAYERED])
            thickness = max(table[i, _THICKNESS], table[j, _THICKNESS])
            across = min(squared, max(height * height, far_height * far_height) + 2 * thickness)
            mirror = strength * (1 - layered) / squared + 2 * layered / across
            agreement = min(max(cos - mirror * height * far_height, -1.0), 1.0)
            vote = _FULL_VOTE * agreement * abs(agreement) * table[i, _PLANARITY] * table[j, _PLANARITY]
            is_voter = (squared > 0) & ((idx[i, n] > own) | (squared >= table[j, _REACH]))
            votes[i, n] = np.rint(vote) if is_voter & (abs(vote) <= 2 * _FULL_VOTE) else 0.0


@inline
def _fetch(row: int, table: np.ndarray, points: np.ndarray, normals: np.ndarray) -> None:
    """Start loading a later point's neighbor. Samples come in no order, so it is seldom in the cache."""
    prefetch(table, row)
    prefetch(points, row)
    prefetch(normals, row)
