"""Exact farthest-point sampling on the point tree."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.distances import BLOCK, block_distances, box_distance, generic_dims
from workbench.cpu.jit import array, inline, kernel, mask_array, signed
from workbench.cpu.threads import in_parallel, in_sequence
from workbench.cpu.tree import LEFT, START, STOP, Forest, point_forest, root

_AHEAD = 12  # Nodes between asking for a leaf's memory and using it.


class _State(NamedTuple):
    """What carries over from one pick to the next, laid out as the forest is."""

    gaps: np.ndarray  # at each position, and BLOCK spare: the squared distance to the nearest pick, or -1
    leaders: np.ndarray  # for each node, the position of its farthest point
    reaches: np.ndarray  # for each node, that point's gap
    visited: np.ndarray  # scratch: the nodes that one pick touches


def farthest_points(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """See `portable.farthest.farthest_points`."""
    cloud = array(points)
    items, count, dims = cloud.shape
    forest = point_forest(cloud, mask_array(valid))
    nodes, coords = len(forest.nodes), forest.rows.reshape(-1)
    state = _State(
        np.full((items, count + BLOCK), np.inf, cloud.dtype),
        np.empty(nodes, np.uint32),
        np.empty(nodes, cloud.dtype),
        np.empty(nodes, np.uint32),
    )
    idx = np.full((items, n), -1)
    idx[:, 0] = array(start)

    def work(steps: tuple[int, int], first: int, last: int) -> None:
        block = np.empty(BLOCK, cloud.dtype)
        _pick(first, last, *steps, cloud, forest, coords, generic_dims(dims), state, block, idx)

    for steps in in_sequence(min(n, count) - 1, 8_000_000 // cloud.size):
        in_parallel(partial(work, steps), items, 20_000 // count)
    return torch.from_numpy(idx)


@kernel
def _pick(
    first_item: int,
    last_item: int,
    first_step: int,
    last_step: int,
    points: np.ndarray,
    forest: Forest,
    coords: np.ndarray,
    any_dims: int | None,
    state: _State,
    block: np.ndarray,
    idx: np.ndarray,
) -> None:
    """Each step lowers the gaps around the last pick and reads the next one off the root. A node whose box
    is no nearer to the pick than the node's largest gap cannot change, and is skipped."""
    dims = 3 if any_dims is None else any_dims
    for item in range(first_item, last_item):
        base, offset = root(forest.offsets, item), forest.offsets[item]
        nodes, boxes, ids = forest.nodes[base:], forest.boxes[base:], forest.ids[offset:]
        gaps = state.gaps[item]
        leaders, reaches, visited = state.leaders[base:], state.reaches[base:], state.visited[base:]
        for step in range(first_step, min(last_step, signed(nodes[0, STOP]) - 1)):
            picked = signed(leaders[0]) if step else _position(ids, idx[item, 0])
            point, gaps[picked] = points[item, idx[item, step]], -1
            visited[0], count, done = 0, 1, 0
            while done < count:
                left = signed(nodes[visited[done], LEFT])
                done += 1
                for child in range(left, left + 2 if left else left):
                    holds_pick = nodes[child, START] <= picked < nodes[child, STOP]
                    if step == 0 or holds_pick or box_distance(boxes[child], point, dims) < reaches[child]:
                        visited[count] = child
                        count += 1
                        below = signed(nodes[child, LEFT])
                        if below:
                            simd.prefetch(nodes, below)
                            simd.prefetch(boxes, below)
                            simd.prefetch(boxes, below + 1)
                            simd.prefetch(reaches, below)
                            simd.prefetch(leaders, below)
            for i in range(count + _AHEAD - 1, -1, -1):
                if i >= _AHEAD and nodes[visited[i - _AHEAD], LEFT] == 0:
                    first = signed(nodes[visited[i - _AHEAD], START])
                    for line in range(0, BLOCK * dims, 16):
                        simd.prefetch(coords, (offset + first) * dims + line)
                    simd.prefetch(gaps, first)
                    simd.prefetch(gaps, first + 16)
                if i >= count:
                    continue
                node = visited[i]
                left = signed(nodes[node, LEFT])
                if left:
                    a, b = leaders[left], leaders[left + 1]
                    right_leads = reaches[left + 1] > reaches[left]
                    if reaches[left + 1] == reaches[left]:
                        right_leads = ids[b] < ids[a]
                    leaders[node], reaches[node] = leaders[left + right_leads], reaches[left + right_leads]
                    continue
                first = signed(nodes[node, START])
                size = nodes[node, STOP] - first
                block_distances(coords, (offset + first) * dims, size, point, dims, False, 0.0, block)
                lanes = _lower_gaps(gaps, first, size, block)
                leader = first + signed(simd.lowest_bit(lanes))
                while lanes := lanes & lanes - 1:
                    tied = first + signed(simd.lowest_bit(lanes))
                    leader = tied if ids[tied] < ids[leader] else leader
                leaders[node], reaches[node] = leader, gaps[leader]
            idx[item, step + 1] = ids[leaders[0]]


@intrinsic
def _lower_gaps(_: Any, gaps: Any, first: Any, size: Any, block: Any) -> Any:
    """Lower `size` gaps to the distances in `block`; return a bit for each that is then the largest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (gaps, block), (_, first, size, _) = simd.data(context, builder, signature, args, 0, 3), args
        own, inside = simd.load(builder, gaps, first, BLOCK), simd.first_lanes(builder, size, BLOCK)
        distances = simd.load(builder, block, first.type(0), BLOCK)
        distances = builder.select(inside, distances, own.type([np.inf] * BLOCK))
        # Not `simd.smaller`, which LLVM would turn into a masked store: AMD's processors are slow at those.
        lowered = simd.call(builder, "minnum", own.type, own, distances)
        simd.store(builder, lowered, gaps, first)
        rivals = builder.select(inside, lowered, own.type([-2.0] * BLOCK))
        largest = simd.call(builder, "vector.reduce.fmax", own.type.element, rivals)
        return simd.bits(builder, builder.fcmp_ordered("==", rivals, simd.spread(builder, largest, BLOCK)))

    return types.int64(gaps, types.intp, types.int32, block), generate


@inline
def _position(ids: np.ndarray, index: int) -> int:
    position = 0
    while ids[position] != index:
        position += 1
    return position
