"""A tree of bounding boxes over points or triangles, with 32 children to a node: one for each lane of a warp.

Level 1 has the boxes of the leaves, level 2 the boxes around 32 of those, and so on up to a level whose boxes
are one group of siblings. Box i of a level has the boxes or elements 32 i to 32 i + 31 below it.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch, partition
from workbench.cuda.launch import Kernel, ceil_div, cost, optional, program_number, selected
from workbench.cuda.shortlist import LANES, NOBODY

LEVELS = tl.constexpr(5)  # Enough for `partition.MOST_POINTS`.
MOST_DIMS = 8  # Beyond this, boxes rule out too little.


class Tree(NamedTuple):
    """One tree for each batch item, with `padded_dims` axes.

    Attributes:
        coords: (N, leaves, corners * axes, 32) the elements, corner by corner; inf where there is none.
        ids: (N, leaves, 32) int32, their indices; NOBODY where there is none.
        boxes: (N, groups, 2 * axes, 32) lower and then upper corners, level by level from the first.
        lowest: (N, groups, 32) int32, the first index in each box; NOBODY if it is empty.
        order: (N, at least P) int32, the indices of all elements, valid or not, as the leaves hold them.
    """

    coords: Tensor
    ids: Tensor
    boxes: Tensor
    lowest: Tensor
    order: Tensor

    def arguments(self) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int]:
        """What a kernel takes, and hands on to `traversal.of_item`."""
        return self.coords, self.ids, self.boxes, self.lowest, self.ids.shape[1], self.boxes.shape[1]


def padded_dims(dims: int) -> int:
    """Axes of zeros change no distance, and let two binaries serve for any number."""
    return 3 if dims <= 3 else MOST_DIMS


def group_counts(leaves: int) -> list[int]:
    """How many groups of boxes each level has, from the first."""
    groups = [ceil_div(leaves, LANES.value)]
    while groups[-1] > 1:
        groups.append(ceil_div(groups[-1], LANES.value))
    return groups


def build(elements: Tensor, valid: Tensor | None, owners: Tensor | None = None) -> Tree:
    """For points (N, P, D) or triangles (N, P, 3, D). The other arguments are `partition.into_blocks`'s."""
    items, count, dims = len(elements), elements.shape[1], elements.shape[-1]
    elements, axes, lanes = elements.contiguous(), padded_dims(dims), LANES.value
    centers, corners = (elements, 1) if elements.ndim == 3 else (elements.mean(2), elements.shape[2])
    order = partition.into_leaves(centers, valid, owners)
    leaves = ceil_div(count, lanes)
    groups = group_counts(leaves)
    tree = Tree(
        elements.new_empty((items, leaves, corners * axes, lanes)),
        order.new_empty((items, leaves, lanes)),
        elements.new_empty((items, sum(groups), 2 * axes, lanes)),
        order.new_empty((items, sum(groups), lanes)),
        order,
    )
    rows = launch.rows_per_program(items * groups[0], 1)
    work = cost(elements, lanes * lanes * 32 * corners * axes)
    _fill_leaves.launch(
        ceil_div(items * groups[0], rows),
        work,
        *(elements, optional(valid, torch.bool, elements.device), order, *tree.arguments()),
        *(items, count, order.shape[1], corners, dims, axes),
        ROWS=rows * lanes,
        warps=8,
    )
    for level in range(1, len(groups)):
        _join_boxes.launch(
            items * groups[level],
            work,
            *(tree.boxes, tree.lowest, sum(groups), sum(groups[: level - 1]), groups[level - 1], axes),
            warps=8,
        )
    return tree


@Kernel
def _fill_leaves(
    first: tl.int64,
    elements: tl.tensor,
    valid: tl.tensor,
    order: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    lowest: tl.tensor,
    leaves: tl.int64,
    groups: tl.int64,
    items: tl.int64,
    count: tl.int64,
    width: tl.int64,
    corners: tl.int64,
    dims: tl.int64,
    axes: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Each row copies one leaf's elements, and writes their box."""
    rows, lanes = program_number(first) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    slots = tl.cdiv(leaves, LANES) * LANES
    item, leaf = rows // slots, rows % slots
    inside, places = item < items, leaf * LANES + lanes
    own = tl.load(order + item * width + places, inside & (places < count), NOBODY)
    present, stored = selected(valid, item * count + own, own != NOBODY), inside & (leaf < leaves)
    source = elements + (item * count + own) * corners * dims
    target = coords + (item * leaves + leaf) * corners * axes * LANES + lanes
    group, own = item * groups + leaf // LANES, tl.where(present, own, NOBODY)
    tl.store(ids + item * leaves * LANES + places, own, stored)
    tl.store(lowest + group * LANES + leaf % LANES, tl.min(own, 1, keep_dims=True), inside)
    for axis in range(axes):
        lower = tl.full((ROWS, LANES), float("inf"), coords.dtype.element_ty)
        upper = -lower
        for corner in range(corners):
            values = tl.load(source + corner * dims + axis, present & (axis < dims), 0)
            tl.store(target + (corner * axes + axis) * LANES, tl.where(present, values, float("inf")), stored)
            lower = tl.where(present & (values < lower), values, lower)
            upper = tl.where(present & (values > upper), values, upper)
        _store_range(boxes + (group * 2 * axes + axis) * LANES + leaf % LANES, axes, lower, upper, inside)


@Kernel
def _join_boxes(
    first: tl.int64,
    boxes: tl.tensor,
    lowest: tl.tensor,
    groups: tl.int64,
    start: tl.int64,
    count: tl.int64,
    axes: tl.int64,
) -> None:
    """One group of the level above the `count` groups from `start`. Each row joins one of those."""
    program, parents = program_number(first), tl.cdiv(count, LANES)
    rows, lanes = tl.arange(0, LANES)[:, None], tl.arange(0, LANES)[None, :]
    base, own = program // parents * groups + start, program % parents
    parent, child, present = base + count + own, base + own * LANES + rows, own * LANES + rows < count
    ids = tl.load(lowest + child * LANES + lanes, present, NOBODY)
    tl.store(lowest + parent * LANES + rows, tl.min(ids, 1, keep_dims=True))
    for axis in range(axes):
        source = boxes + (child * 2 * axes + axis) * LANES + lanes
        lower = tl.load(source, present, float("inf"))
        upper = tl.load(source + axes * LANES, present, -float("inf"))
        _store_range(boxes + (parent * 2 * axes + axis) * LANES + rows, axes, lower, upper, rows >= 0)


@triton.jit
def _store_range(
    box: tl.tensor, axes: tl.tensor, lower: tl.tensor, upper: tl.tensor, mask: tl.tensor
) -> None:
    tl.store(box, tl.min(lower, 1, keep_dims=True), mask)
    tl.store(box + axes * LANES, tl.max(upper, 1, keep_dims=True), mask)
