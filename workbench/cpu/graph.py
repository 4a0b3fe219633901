"""Edges from faces and adjacency from edges, by counting sorts: linear time whatever the valences."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import array, kernel, signed
from workbench.cpu.threads import in_parallel


def mesh_edges(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    """See `portable.graph.mesh_edges`."""
    corners = array(faces)
    starts = np.zeros((2, num_verts + 2), np.uint32)
    by_high, by_low = np.empty((2, corners.size, 2), np.uint32)
    _sort_sides(corners, starts[0], starts[1], by_high, by_low)
    edges, face_edges = np.empty((corners.size, 2), np.int64), np.full(corners.shape, -1)
    count = np.zeros(1, np.int64)
    _number_edges(starts[0], by_low, edges, face_edges.reshape(-1), count)
    edges.resize((count[0], 2), refcheck=False)
    return torch.from_numpy(edges), torch.from_numpy(face_edges)


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `portable.graph.adjacency`."""
    pairs = array(edges)
    items, count, _ = pairs.shape
    offsets = np.zeros((items, num_verts + 1), np.int64)
    neighbours, edge_ids = np.zeros((items, 2 * count), np.int32), np.zeros((items, 2 * count), np.int32)
    in_parallel(lambda a, b: _link(a, b, pairs, offsets, neighbours, edge_ids), items, 16384 // max(count, 1))
    return torch.from_numpy(offsets), torch.from_numpy(neighbours), torch.from_numpy(edge_ids)


@kernel
def _sort_sides(
    faces: np.ndarray,
    low_starts: np.ndarray,
    high_starts: np.ndarray,
    by_high: np.ndarray,
    by_low: np.ndarray,
) -> None:
    """Sort the faces' sides by higher vertex, then by lower. A row is (the other vertex, 3 * face + side)."""
    num_verts = len(low_starts) - 2
    for placing in (False, True):
        for face in range(len(faces)):
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            if min(a, b, c) < 0 or max(a, b, c) >= num_verts:
                continue
            for side in range(3):
                low, high = min(a, b), max(a, b)
                a, b, c = b, c, a
                if low == high:
                    continue
                if placing:
                    slot = high_starts[high + 1]
                    high_starts[high + 1] = slot + 1
                    by_high[slot, 0], by_high[slot, 1] = low, 3 * face + side
                else:
                    low_starts[low + 2] += 1
                    high_starts[high + 2] += 1
        for vertex in range(0 if placing else num_verts):
            low_starts[vertex + 2] += low_starts[vertex + 1]
            high_starts[vertex + 2] += high_starts[vertex + 1]
    for high in range(num_verts):
        for row in range(high_starts[high], high_starts[high + 1]):
            slot = low_starts[by_high[row, 0] + 1]
            low_starts[by_high[row, 0] + 1] = slot + 1
            by_low[slot, 0], by_low[slot, 1] = high, by_high[row, 1]


@kernel
def _number_edges(
    starts: np.ndarray, sides: np.ndarray, edges: np.ndarray, face_edges: np.ndarray, count: np.ndarray
) -> None:
    edge = -1
    for low in range(len(starts) - 2):
        previous = -1
        for row in range(starts[low], starts[low + 1]):
            high = signed(sides[row, 0])
            edge += high != previous
            edges[edge, 0], edges[edge, 1], face_edges[sides[row, 1]] = low, high, edge
            previous = high
    count[0] = edge + 1


@kernel
def _link(
    start: int,
    stop: int,
    edges: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    for item in range(start, stop):
        pairs, ends = edges[item], offsets[item]
        for edge in range(len(pairs)):
            if pairs[edge, 0] != pairs[edge, 1]:
                ends[pairs[edge, 0]] += 1
                ends[pairs[edge, 1]] += 1
        for vertex in range(len(ends) - 1):
            ends[vertex + 1] += ends[vertex]
        # Filling each row from its end leaves the offsets at the rows' starts.
        for edge in range(len(pairs) - 1, -1, -1):
            a, b = pairs[edge, 0], pairs[edge, 1]
            if a != b:
                for vertex, other in ((a, b), (b, a)):
                    ends[vertex] -= 1
                    neighbours[item, ends[vertex]], edge_ids[item, ends[vertex]] = other, edge
