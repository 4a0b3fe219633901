"""Exact farthest-point sampling on the point tree."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.distances import BLOCK, block_distances, box_distance, generic_dims
from workbench.cpu.jit import array, inline, kernel, mask_array, signed
from workbench.cpu.threads import in_parallel, in_sequence
from workbench.cpu.tree import LEFT, START, STOP, Forest, point_forest, root


class _State(NamedTuple):
    """What carries over from one pick to the next, laid out as the forest is."""

    gaps: np.ndarray  # at each position, the squared distance to the nearest pick; -1 once picked
    leaders: np.ndarray  # for each node, the position of its farthest point
    reaches: np.ndarray  # for each node, that point's gap
    visited: np.ndarray  # scratch: the nodes that one pick touches


def farthest_points(points: Tensor, sound: Tensor | None, start: Tensor, n: int) -> Tensor:
    """See `portable.farthest.farthest_points`."""
    cloud = array(points)
    items, count, dims = cloud.shape
    forest = point_forest(cloud, mask_array(sound))
    nodes, coords = len(forest.nodes), forest.rows.reshape(-1)
    state = _State(
        np.full(items * count, np.inf, cloud.dtype),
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
        nodes, boxes, ids, gaps = (
            forest.nodes[base:],
            forest.boxes[base:],
            forest.ids[offset:],
            state.gaps[offset:],
        )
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
                    if (
                        step == 0
                        or holds_pick
                        or box_distance(boxes[child], point, dims, False) < reaches[child]
                    ):
                        visited[count] = child
                        count += 1
            for i in range(count - 1, -1, -1):
                node = visited[i]
                left = signed(nodes[node, LEFT])
                if left:
                    leader = signed(leaders[left])
                    if _leads(signed(leaders[left + 1]), leader, gaps, ids):
                        leader = signed(leaders[left + 1])
                else:
                    leader = first = signed(nodes[node, START])
                    size = nodes[node, STOP] - first
                    block_distances(coords, (offset + first) * dims, size, point, dims, False, 0.0, block)
                    for lane in range(size):
                        gaps[first + lane] = min(gaps[first + lane], block[lane])
                        if _leads(first + lane, leader, gaps, ids):
                            leader = first + lane
                leaders[node], reaches[node] = leader, gaps[leader]
            idx[item, step + 1] = ids[leaders[0]]


@inline
def _leads(a: int, b: int, gaps: np.ndarray, ids: np.ndarray) -> bool:
    return gaps[a] > gaps[b] or (gaps[a] == gaps[b] and ids[a] < ids[b])


@inline
def _position(ids: np.ndarray, index: int) -> int:
    position = 0
    while ids[position] != index:
        position += 1
    return position
