"""A cloud's gaps while its farthest points are picked, in compact blocks that a distant pick passes by.

A point's gap is its squared distance to the nearest pick, or -1 once it is picked or if it is not valid. The
leader of some points is the first of those with the largest gap, and that gap is their reach.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import partition
from workbench.cuda.distances import point_distances
from workbench.cuda.launch import Kernel, ceil_div, clamped, cost, optional, program_number, selected
from workbench.cuda.partition import BLOCK
from workbench.cuda.shortlist import NOBODY

GROUPS = tl.constexpr(128)
WARPS = 8

_PICKS_AT_ONCE = tl.constexpr(256)


class Gaps(NamedTuple):
    """The points in the order of `partition.into_blocks`.

    Attributes:
        coords: (N, blocks, D, BLOCK).
        boxes: (N, D, 2, blocks) each block's range along each axis.
        gaps: (N, GROUPS, blocks * BLOCK / GROUPS). The points are dealt out to the groups in turn, so that
            each group has an even share of every region.
        ids: Likewise, int32: the points' indices.
        reaches: (N, blocks).
        leaders: (N, blocks) int32.
        homes: (N, P) int32, the block of each point.
    """

    coords: Tensor
    boxes: Tensor
    gaps: Tensor
    ids: Tensor
    reaches: Tensor
    leaders: Tensor
    homes: Tensor


def after_first_pick(points: Tensor, valid: Tensor | None, start: Tensor) -> Gaps:
    """For contiguous `points` (N, P, D), and the index (N,) of each item's first pick."""
    items, count, dims = points.shape
    order, blocks = partition.into_blocks(points, valid), ceil_div(count, BLOCK.value)
    dealt = items, GROUPS.value, blocks * BLOCK.value // GROUPS.value
    state = Gaps(
        points.new_empty((items, blocks, dims, BLOCK.value)),
        points.new_empty((items, dims, 2, blocks)),
        points.new_empty(dealt),
        order.new_empty(dealt),
        points.new_empty((items, blocks)),
        order.new_empty((items, blocks)),
        order.new_empty((items, count)),
    )
    _fill_blocks.launch(
        items * blocks,
        cost(points, 32 * BLOCK.value * dims),
        *(points, optional(valid, torch.bool, points.device), start.contiguous(), order, *state),
        *(count, dims, order.shape[1]),
        warps=WARPS,
    )
    return state


@Kernel
def _fill_blocks(
    first: tl.int64,
    points: tl.tensor,
    valid: tl.tensor,
    start: tl.tensor,
    order: tl.tensor,
    coords: tl.tensor,
    boxes: tl.tensor,
    gaps: tl.tensor,
    ids: tl.tensor,
    reaches: tl.tensor,
    leaders: tl.tensor,
    homes: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    width: tl.int64,
) -> None:
    program, blocks, lanes = program_number(first), tl.cdiv(count, BLOCK), tl.arange(0, BLOCK)
    item, block = program // blocks, program % blocks
    inside = block * BLOCK + lanes < count
    own = tl.load(order + item * width + block * BLOCK + lanes, inside, NOBODY)
    present = selected(valid, item * count + own, inside)
    pick, distances = tl.load(start + item).to(tl.int32), tl.zeros((BLOCK,), gaps.dtype.element_ty)
    for axis in range(dims):
        values = tl.load(points + (item * count + own) * dims + axis, present, 0)
        difference = tl.load(points + (item * count + clamped(pick, count)) * dims + axis) - values
        distances += difference * difference
        tl.store(coords + (program * dims + axis) * BLOCK + lanes, values)
        box = boxes + (item * dims + axis) * 2 * blocks + block
        tl.store(box, tl.min(tl.where(present, values, float("inf")), 0))
        tl.store(box + blocks, tl.max(tl.where(present, values, -float("inf")), 0))
    gap = lowered(tl.where(present, float("inf"), -1).to(distances.dtype), own, pick, distances)
    reach, leader = farthest(gap, own)
    tl.store(gaps + item * blocks * BLOCK + _dealt(block, blocks), gap)
    tl.store(ids + item * blocks * BLOCK + _dealt(block, blocks), own)
    tl.store(reaches + program, reach)
    tl.store(leaders + program, leader)
    tl.store(homes + item * count + own, block, inside)


@triton.jit
def _dealt(block: tl.tensor, blocks: tl.tensor) -> tl.tensor:
    """Where the points of a block lie among an item's `gaps` and `ids`."""
    lanes = tl.arange(0, BLOCK).to(tl.int64)
    return ((lanes & (GROUPS - 1)) * blocks + block) * (BLOCK // GROUPS) + lanes // GROUPS


@triton.jit
def farthest(gaps: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """The reach and the leader, which is -1 if no point is left. Integers are quicker to reduce."""
    keys = gaps.to(tl.int32 if gaps.dtype == tl.float32 else tl.int64, bitcast=True)
    reach = tl.max(keys, 0)
    leader = tl.min(tl.where(keys == reach, ids, NOBODY), 0)
    return reach.to(gaps.dtype, bitcast=True), tl.where(reach < 0, -1, leader)


@triton.jit
def lowered(gaps: tl.tensor, ids: tl.tensor, pick: tl.tensor, distances: tl.tensor) -> tl.tensor:
    return tl.where(ids == pick, -1, tl.where(distances < gaps, distances, gaps))


@triton.jit
def of_item(
    points: tl.tensor, state: tl.tuple, item: tl.tensor, count: tl.tensor, dims: tl.tensor
) -> tl.tuple:
    """One item's points, the parts of its `Gaps`, and the numbers of its points, axes and blocks."""
    coords, boxes, gaps, ids, reaches, leaders, homes = state
    blocks = tl.cdiv(count, BLOCK)
    own = (
        coords + item * blocks * dims * BLOCK,
        boxes + item * dims * 2 * blocks,
        gaps + item * blocks * BLOCK,
        ids + item * blocks * BLOCK,
        reaches + item * blocks,
        leaders + item * blocks,
        homes + item * count,
    )
    return points + item * count * dims, own, count, dims, blocks


@triton.jit
def touches(cloud: tl.tuple, pick: tl.tensor, block: tl.tensor, present: tl.tensor) -> tl.tensor:
    """Whether picks can change any gap in blocks: they lie there, or are nearer to the box than its reach."""
    points, state, count, dims, blocks = cloud
    pick, block = tl.broadcast_to(clamped(pick, count), present.shape), tl.broadcast_to(block, present.shape)
    total = tl.zeros(present.shape, points.dtype.element_ty)
    for axis in range(dims):
        at, box = tl.load(points + pick * dims + axis, present, 0), state[1] + axis * 2 * blocks + block
        gap = tl.maximum(tl.maximum(tl.load(box, present, 0) - at, at - tl.load(box + blocks, present, 0)), 0)
        total += gap * gap
    is_home = tl.load(state[6] + pick, present, -1) == block
    return is_home | (total < tl.load(state[4] + block, present, -1))


@triton.jit
def update_block(
    cloud: tl.tuple, block: tl.tensor, picks: tl.tensor, begin: tl.tensor, end: tl.tensor
) -> None:
    """Take account of `picks[begin:end]` in one block's gaps, reach and leader."""
    points, state, count, dims, blocks = cloud
    coords, _, gaps, ids, reaches, leaders, _ = state
    own_coords, places = coords + block * dims * BLOCK + tl.arange(0, BLOCK), _dealt(block, blocks)
    for start in range(begin, end, _PICKS_AT_ONCE):
        steps = start + tl.arange(0, _PICKS_AT_ONCE).to(tl.int64)
        new = tl.load(picks + steps, steps < end, -1)
        new = tl.where(touches(cloud, new, block, new >= 0), new.to(tl.int32), -1)
        pick = tl.max(new, 0)
        if pick >= 0:
            gap, own = tl.load(gaps + places), tl.load(ids + places)
            while pick >= 0:
                origin = points + clamped(pick, count) * dims
                distances = point_distances(origin, pick >= 0, own_coords, own != NOBODY, BLOCK, dims, 0)
                gap = lowered(gap, own, pick, distances)
                pick = tl.max(tl.where(new < pick, new, -1), 0)
            reach, leader = farthest(gap, own)
            tl.debug_barrier()
            tl.store(gaps + places, gap)
            tl.store(reaches + block, reach)
            tl.store(leaders + block, leader)
            tl.debug_barrier()
