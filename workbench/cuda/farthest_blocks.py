"""The state of farthest-point sampling, in compact blocks of points, so that a pick skips distant blocks.

A point's `min_dist` is its squared distance to the nearest pick, or -1 if it is picked or not valid. Each
block keeps its largest one, `max_dist`, and the lowest index of a point that has it, `farthest_id`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import partition
from workbench.cuda.distances import point_distances
from workbench.cuda.launch import (
    Kernel,
    ceil_div,
    clamp_index,
    cost,
    load_mask,
    program_index,
    tensor_or_null,
)
from workbench.cuda.partition import BLOCK
from workbench.cuda.top_k import NO_INDEX

GROUPS = tl.constexpr(128)
WARPS = 8

_PICKS_AT_ONCE = tl.constexpr(256)


class BlockState(NamedTuple):
    """The points in the order of `partition.order_into_blocks`, with their distances.

    Attributes:
        coords: (N, blocks, D, BLOCK).
        boxes: (N, D, 2, blocks) each block's range along each axis.
        min_dists: (N, GROUPS, blocks * BLOCK / GROUPS). The points are interleaved over the groups, so that
            each group has an even share of every region.
        ids: The points' indices, int32, in the same layout.
        max_dists: (N, blocks).
        farthest_ids: (N, blocks) int32.
        block_of_point: (N, P) int32.
    """

    coords: Tensor
    boxes: Tensor
    min_dists: Tensor
    ids: Tensor
    max_dists: Tensor
    farthest_ids: Tensor
    block_of_point: Tensor


def initial_state(points: Tensor, valid: Tensor | None, start: Tensor) -> BlockState:
    """The state after the first pick, from contiguous `points` (N, P, D) and that pick's index (N,)."""
    items, count, dims = points.shape
    order, blocks = partition.order_into_blocks(points, valid), ceil_div(count, BLOCK.value)
    interleaved = items, GROUPS.value, blocks * BLOCK.value // GROUPS.value
    state = BlockState(
        points.new_empty((items, blocks, dims, BLOCK.value)),
        points.new_empty((items, dims, 2, blocks)),
        points.new_empty(interleaved),
        order.new_empty(interleaved),
        points.new_empty((items, blocks)),
        order.new_empty((items, blocks)),
        order.new_empty((items, count)),
    )
    _fill_blocks.launch(
        items * blocks,
        cost(points, 32 * BLOCK.value * dims),
        *(points, tensor_or_null(valid, torch.bool, points.device), start.contiguous(), order, *state),
        *(count, dims, order.shape[1]),
        warps=WARPS,
    )
    return state


@Kernel
def _fill_blocks(
    first_program: tl.int64,
    points: tl.tensor,
    valid: tl.tensor,
    start: tl.tensor,
    order: tl.tensor,
    coords: tl.tensor,
    boxes: tl.tensor,
    min_dists: tl.tensor,
    ids: tl.tensor,
    max_dists: tl.tensor,
    farthest_ids: tl.tensor,
    block_of_point: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    width: tl.int64,
) -> None:
    """One program writes one block's part of every tensor of the `BlockState`."""
    program, blocks, lanes = program_index(first_program), tl.cdiv(count, BLOCK), tl.arange(0, BLOCK)
    item, block = program // blocks, program % blocks
    in_bounds = block * BLOCK + lanes < count
    point_ids = tl.load(order + item * width + block * BLOCK + lanes, in_bounds, NO_INDEX)
    present = load_mask(valid, item * count + point_ids, in_bounds)
    pick, distances = tl.load(start + item).to(tl.int32), tl.zeros((BLOCK,), min_dists.dtype.element_ty)
    for axis in range(dims):
        values = tl.load(points + (item * count + point_ids) * dims + axis, present, 0)
        difference = tl.load(points + (item * count + clamp_index(pick, count)) * dims + axis) - values
        distances += difference * difference
        tl.store(coords + (program * dims + axis) * BLOCK + lanes, values)
        box = boxes + (item * dims + axis) * 2 * blocks + block
        tl.store(box, tl.min(tl.where(present, values, float("inf")), 0))
        tl.store(box + blocks, tl.max(tl.where(present, values, -float("inf")), 0))
    min_dist = update_min_dists(
        tl.where(present, float("inf"), -1).to(distances.dtype), point_ids, pick, distances
    )
    max_dist, farthest_id = argmax(min_dist, point_ids)
    tl.store(min_dists + item * blocks * BLOCK + _interleaved_slots(block, blocks), min_dist)
    tl.store(ids + item * blocks * BLOCK + _interleaved_slots(block, blocks), point_ids)
    tl.store(max_dists + program, max_dist)
    tl.store(farthest_ids + program, farthest_id)
    tl.store(block_of_point + item * count + point_ids, block, in_bounds)


@triton.jit
def _interleaved_slots(block: tl.tensor, blocks: tl.tensor) -> tl.tensor:
    """Where the points of a block lie among an item's `min_dists` and `ids`."""
    lanes = tl.arange(0, BLOCK).to(tl.int64)
    return ((lanes & (GROUPS - 1)) * blocks + block) * (BLOCK // GROUPS) + lanes // GROUPS


@triton.jit
def argmax(min_dists: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """The largest distance and the lowest id that has it, or -1 if no point is left.

    The distances are compared as integers, which are faster to reduce.
    """
    keys = min_dists.to(tl.int32 if min_dists.dtype == tl.float32 else tl.int64, bitcast=True)
    max_dist = tl.max(keys, 0)
    farthest_id = tl.min(tl.where(keys == max_dist, ids, NO_INDEX), 0)
    return max_dist.to(min_dists.dtype, bitcast=True), tl.where(max_dist < 0, -1, farthest_id)


@triton.jit
def update_min_dists(
    min_dists: tl.tensor, ids: tl.tensor, pick: tl.tensor, distances: tl.tensor
) -> tl.tensor:
    return tl.where(ids == pick, -1, tl.where(distances < min_dists, distances, min_dists))


@triton.jit
def item_state(
    points: tl.tensor, state: tl.tuple, item: tl.tensor, count: tl.tensor, dims: tl.tensor
) -> tl.tuple:
    """Pointers to one item's points and `BlockState`, and the numbers of its points, axes and blocks."""
    coords, boxes, min_dists, ids, max_dists, farthest_ids, block_of_point = state
    blocks = tl.cdiv(count, BLOCK)
    pointers = (
        coords + item * blocks * dims * BLOCK,
        boxes + item * dims * 2 * blocks,
        min_dists + item * blocks * BLOCK,
        ids + item * blocks * BLOCK,
        max_dists + item * blocks,
        farthest_ids + item * blocks,
        block_of_point + item * count,
    )
    return points + item * count * dims, pointers, count, dims, blocks


@triton.jit
def may_affect(cloud: tl.tuple, pick: tl.tensor, block: tl.tensor, present: tl.tensor) -> tl.tensor:
    """Whether a pick can change a block: it lies in it, or is nearer to its box than its `max_dist`."""
    points, state, count, dims, blocks = cloud
    pick, block = (
        tl.broadcast_to(clamp_index(pick, count), present.shape),
        tl.broadcast_to(block, present.shape),
    )
    total = tl.zeros(present.shape, points.dtype.element_ty)
    for axis in range(dims):
        coordinate, box = (
            tl.load(points + pick * dims + axis, present, 0),
            state[1] + axis * 2 * blocks + block,
        )
        outside = tl.maximum(
            tl.maximum(tl.load(box, present, 0) - coordinate, coordinate - tl.load(box + blocks, present, 0)),
            0,
        )
        total += outside * outside
    contains_pick = tl.load(state[6] + pick, present, -1) == block
    return contains_pick | (total < tl.load(state[4] + block, present, -1))


@triton.jit
def update_block(
    cloud: tl.tuple, block: tl.tensor, picks: tl.tensor, begin: tl.tensor, end: tl.tensor
) -> None:
    """Update one block's distances, `max_dist` and `farthest_id` for the picks `picks[begin:end]`."""
    points, state, count, dims, blocks = cloud
    coords, _, min_dists, ids, max_dists, farthest_ids, _ = state
    block_coords, slots = (
        coords + block * dims * BLOCK + tl.arange(0, BLOCK),
        _interleaved_slots(block, blocks),
    )
    for start in range(begin, end, _PICKS_AT_ONCE):
        steps = start + tl.arange(0, _PICKS_AT_ONCE).to(tl.int64)
        new_picks = tl.load(picks + steps, steps < end, -1)
        new_picks = tl.where(may_affect(cloud, new_picks, block, new_picks >= 0), new_picks.to(tl.int32), -1)
        pick = tl.max(new_picks, 0)
        if pick >= 0:
            min_dist, point_ids = tl.load(min_dists + slots), tl.load(ids + slots)
            while pick >= 0:
                origin = points + clamp_index(pick, count) * dims
                distances = point_distances(
                    origin, pick >= 0, block_coords, point_ids != NO_INDEX, BLOCK, dims, 0
                )
                min_dist = update_min_dists(min_dist, point_ids, pick, distances)
                pick = tl.max(tl.where(new_picks < pick, new_picks, -1), 0)
            max_dist, farthest_id = argmax(min_dist, point_ids)
            tl.debug_barrier()
            tl.store(min_dists + slots, min_dist)
            tl.store(max_dists + block, max_dist)
            tl.store(farthest_ids + block, farthest_id)
            tl.debug_barrier()
