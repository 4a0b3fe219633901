"""Exact farthest-point sampling: on the point tree, or by `farthest_passes` if all the items are small."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.distances import BLOCK, block_distances, box_distance, dims_argument
from workbench.cpu.farthest_passes import MAX_COORDINATES, pick_by_passes
from workbench.cpu.jit import as_array, as_flat_mask, inline, kernel, signed
from workbench.cpu.threads import parallel_for, sequential_ranges
from workbench.cpu.tree import LEFT, START, STOP, Forest, point_forest, root_node

_PREFETCH_DISTANCE = 12  # The number of nodes between prefetching a leaf and using it.


class _State(NamedTuple):
    """What carries over from one pick to the next. Positions and nodes are those of the forest."""

    min_dists: np.ndarray  # The squared distance to the nearest pick, or -1 if picked. BLOCK spare per item.
    farthest: np.ndarray  # For each node, the position of the point with the largest of `min_dists`.
    max_dists: np.ndarray  # For each node, that largest value.
    visited: np.ndarray  # Scratch space for the nodes that one pick may change.


def farthest_points(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """See `portable.farthest.farthest_points`."""
    (items, count, dims), numbers = points.shape, np.arange(len(points) + 1)
    idx = _pick(
        as_array(points).reshape(-1, dims), as_flat_mask(valid), numbers * count, as_array(start), numbers * n
    )
    return torch.from_numpy(idx.reshape(items, n))


def farthest_packed(
    points: Tensor, valid: Tensor | None, offsets: Tensor, start: Tensor, counts: Tensor
) -> Tensor:
    """The rows of `points` (T, D) that are picked: `counts` (N,) from each item, which has as many valid."""
    starts, pick_offsets = as_array(offsets), np.concatenate([[0], as_array(counts).cumsum()])
    idx = _pick(as_array(points), as_flat_mask(valid), starts, as_array(start), pick_offsets)
    return torch.from_numpy(idx + starts[:-1].repeat(as_array(counts)))


def _pick(
    points: np.ndarray, valid: np.ndarray, offsets: np.ndarray, start: np.ndarray, pick_offsets: np.ndarray
) -> np.ndarray:
    """`farthest_points` for the items of `points` (T, D), of any sizes. Indices count within their item.

    `offsets` and `pick_offsets` (N + 1,) say where each item starts in the points and in the result.
    """
    (total, dims), items = points.shape, len(start)
    sizes, counts = np.diff(offsets), np.diff(pick_offsets)
    idx = np.full(pick_offsets[-1], -1)
    idx[pick_offsets[:-1][counts > 0]] = start[counts > 0]
    if sizes.max() * dims <= MAX_COORDINATES:
        pick_by_passes(points, valid, offsets, pick_offsets, idx)
        return idx
    forest = point_forest(points, offsets, valid)
    num_nodes, coords = len(forest.nodes), forest.rows.reshape(-1)
    state = _State(
        np.full(total + items * BLOCK, np.inf, points.dtype),
        np.empty(num_nodes, np.uint32),
        np.empty(num_nodes, points.dtype),
        np.empty(num_nodes, np.uint32),
    )

    def work(steps: tuple[int, int], first: int, last: int) -> None:
        scratch = state, np.empty(BLOCK, points.dtype)
        _pick_points(
            first, last, *steps, points, forest, coords, dims_argument(dims), *scratch, pick_offsets, idx
        )

    for steps in sequential_ranges(int(np.minimum(counts, sizes).max()) - 1, 8_000_000 // points.size):
        parallel_for(partial(work, steps), items, 20_000 * items // total)
    return idx


@kernel
def _pick_points(
    first_item: int,
    last_item: int,
    first_step: int,
    last_step: int,
    points: np.ndarray,
    forest: Forest,
    coords: np.ndarray,
    runtime_dims: int | None,
    state: _State,
    block: np.ndarray,
    pick_offsets: np.ndarray,
    idx: np.ndarray,
) -> None:
    """Write the picks that follow the steps `first_step:last_step` into `idx`, for a range of items.

    Each step updates the distances around the last pick, and reads the next pick off the root. A node whose
    box is no nearer to the last pick than the node's largest distance cannot change, and is skipped.
    """
    dims = 3 if runtime_dims is None else runtime_dims
    for item in range(first_item, last_item):
        root, offset = root_node(forest.offsets, item), forest.offsets[item]
        nodes, boxes, ids = forest.nodes[root:], forest.boxes[root:], forest.ids[offset:]
        min_dists = state.min_dists[offset + item * BLOCK :]
        picks = idx[pick_offsets[item] : pick_offsets[item + 1]]
        farthest, max_dists, visited = state.farthest[root:], state.max_dists[root:], state.visited[root:]
        for step in range(first_step, min(last_step, len(picks) - 1, signed(nodes[0, STOP]) - 1)):
            picked = signed(farthest[0]) if step else _position_of(ids, picks[0])
            point, min_dists[picked] = points[offset + picks[step]], -1
            # Top down: list the nodes that may change.
            visited[0], count, num_expanded = 0, 1, 0
            while num_expanded < count:
                left = signed(nodes[visited[num_expanded], LEFT])
                num_expanded += 1
                for child in range(left, left + 2 if left else left):
                    holds_pick = nodes[child, START] <= picked < nodes[child, STOP]
                    if step == 0 or holds_pick or box_distance(boxes[child], point, dims) < max_dists[child]:
                        visited[count] = child
                        count += 1
                        grandchild = signed(nodes[child, LEFT])
                        if grandchild:
                            simd.prefetch(nodes, grandchild)
                            simd.prefetch(boxes, grandchild)
                            simd.prefetch(boxes, grandchild + 1)
                            simd.prefetch(max_dists, grandchild)
                            simd.prefetch(farthest, grandchild)
            # Bottom up: update the leaves' distances, then each parent from its children.
            for i in range(count + _PREFETCH_DISTANCE - 1, -1, -1):
                if i >= _PREFETCH_DISTANCE and nodes[visited[i - _PREFETCH_DISTANCE], LEFT] == 0:
                    first = signed(nodes[visited[i - _PREFETCH_DISTANCE], START])
                    for cache_line in range(0, BLOCK * dims, 16):
                        simd.prefetch(coords, (offset + first) * dims + cache_line)
                    simd.prefetch(min_dists, first)
                    simd.prefetch(min_dists, first + 16)
                if i >= count:
                    continue
                node = visited[i]
                left = signed(nodes[node, LEFT])
                if left:
                    a, b = farthest[left], farthest[left + 1]
                    is_right_farther = max_dists[left + 1] > max_dists[left]
                    if max_dists[left + 1] == max_dists[left]:
                        is_right_farther = ids[b] < ids[a]
                    farther_child = left + is_right_farther
                    farthest[node], max_dists[node] = farthest[farther_child], max_dists[farther_child]
                    continue
                first = signed(nodes[node, START])
                size = nodes[node, STOP] - first
                block_distances(coords, (offset + first) * dims, size, point, dims, False, 0.0, block)
                lanes = _update_min_dists(min_dists, first, size, block)
                best = first + signed(simd.lowest_bit(lanes))
                while lanes := lanes & lanes - 1:
                    tied = first + signed(simd.lowest_bit(lanes))
                    best = tied if ids[tied] < ids[best] else best
                farthest[node], max_dists[node] = best, min_dists[best]
            picks[step + 1] = ids[farthest[0]]


@intrinsic
def _update_min_dists(_: Any, min_dists: Any, first: Any, size: Any, block: Any) -> Any:
    """Set `min_dists[first : first + size]` to its minimum with `block`.

    Returns the lane mask of the largest of the new values.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        min_dists, block = simd.array_pointers(context, builder, signature, args, 0, 3)
        _, first, size, _ = args
        old = simd.load_vector(builder, min_dists, first, BLOCK)
        in_use = simd.first_lanes(builder, size, BLOCK)
        distances = simd.load_vector(builder, block, first.type(0), BLOCK)
        distances = builder.select(in_use, distances, old.type([np.inf] * BLOCK))
        # Not `simd.minimum`, which LLVM would turn into a masked store: AMD's processors are slow at those.
        new = simd.call_llvm(builder, "minnum", old.type, old, distances)
        simd.store_vector(builder, new, min_dists, first)
        candidates = builder.select(in_use, new, old.type([-2.0] * BLOCK))
        largest = simd.call_llvm(builder, "vector.reduce.fmax", old.type.element, candidates)
        is_largest = builder.fcmp_ordered("==", candidates, simd.broadcast(builder, largest, BLOCK))
        return simd.lane_mask(builder, is_largest)

    return types.int64(min_dists, types.intp, types.int32, block), generate


@inline
def _position_of(ids: np.ndarray, index: int) -> int:
    position = 0
    while ids[position] != index:
        position += 1
    return position
