"""A bounding volume hierarchy over points or triangles, with one child for each of a warp's 32 lanes.

Level 1 has the boxes of the leaves, level 2 the boxes around 32 of those, and so on up to a level with at
most 32 boxes. A group is 32 sibling boxes. Box i of a level encloses the boxes or elements 32 i to 32 i + 31
of the level below.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch, partition
from workbench.cuda.launch import Kernel, ceil_div, cost, load_mask, program_index, tensor_or_null
from workbench.cuda.top_k import LANES, NO_INDEX

LEVELS = tl.constexpr(5)  # Enough for `partition.MAX_POINTS`.
MAX_DIMS = 8  # Beyond this, boxes rule out too little.


class Tree(NamedTuple):
    """One tree for each batch item, with `padded_dims` axes.

    Attributes:
        coords: (N, leaves, corners * axes, 32) the elements, corner by corner; inf where there is none.
        ids: (N, leaves, 32) int32, their indices; NO_INDEX where there is none.
        boxes: (N, groups, 2 * axes, 32) lower and then upper corners, level by level from the first.
        min_ids: (N, groups, 32) int32, the lowest index in each box; NO_INDEX if it is empty.
        order: (N, at least P) int32, the indices of all elements, valid or not, as the leaves hold them.
    """

    coords: Tensor
    ids: Tensor
    boxes: Tensor
    min_ids: Tensor
    order: Tensor

    def arguments(self) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int]:
        """The kernel arguments that describe the tree, in the order that `traversal.item_tree` takes."""
        return self.coords, self.ids, self.boxes, self.min_ids, self.ids.shape[1], self.boxes.shape[1]


def padded_dims(dims: int) -> int:
    """Axes of zeros change no distance, and let two binaries serve for any number."""
    return 3 if dims <= 3 else MAX_DIMS


def group_counts(leaves: int) -> list[int]:
    """How many groups of boxes each level has, from the first."""
    groups = [ceil_div(leaves, LANES.value)]
    while groups[-1] > 1:
        groups.append(ceil_div(groups[-1], LANES.value))
    return groups


def build(elements: Tensor, valid: Tensor | None, segment_ids: Tensor | None = None) -> Tree:
    """Build the trees of points (N, P, D) or triangles (N, P, 3, D). See `partition.order_into_blocks`."""
    items, count, dims = len(elements), elements.shape[1], elements.shape[-1]
    elements, axes, lanes = elements.contiguous(), padded_dims(dims), LANES.value
    centers, corners = (elements, 1) if elements.ndim == 3 else (elements.mean(2), elements.shape[2])
    order = partition.order_into_leaves(centers, valid, segment_ids)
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
        *(elements, tensor_or_null(valid, torch.bool, elements.device), order, *tree.arguments()),
        *(items, count, order.shape[1], corners, dims, axes),
        ROWS=rows * lanes,
        warps=8,
    )
    for level in range(1, len(groups)):
        _join_boxes.launch(
            items * groups[level],
            work,
            *(tree.boxes, tree.min_ids, sum(groups), sum(groups[: level - 1]), groups[level - 1], axes),
            warps=8,
        )
    return tree


@Kernel
def _fill_leaves(
    first_program: tl.int64,
    elements: tl.tensor,
    valid: tl.tensor,
    order: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    min_ids: tl.tensor,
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
    """Each row copies the 32 elements of one leaf from their `order` into `coords`, and writes their box."""
    rows, lanes = (
        program_index(first_program) * ROWS + tl.arange(0, ROWS)[:, None],
        tl.arange(0, LANES)[None, :],
    )
    padded_leaves = tl.cdiv(leaves, LANES) * LANES
    item, leaf = rows // padded_leaves, rows % padded_leaves
    in_bounds, slots = item < items, leaf * LANES + lanes
    element_ids = tl.load(order + item * width + slots, in_bounds & (slots < count), NO_INDEX)
    present, is_leaf = (
        load_mask(valid, item * count + element_ids, element_ids != NO_INDEX),
        in_bounds & (leaf < leaves),
    )
    source = elements + (item * count + element_ids) * corners * dims
    target = coords + (item * leaves + leaf) * corners * axes * LANES + lanes
    group, element_ids = item * groups + leaf // LANES, tl.where(present, element_ids, NO_INDEX)
    tl.store(ids + item * leaves * LANES + slots, element_ids, is_leaf)
    tl.store(min_ids + group * LANES + leaf % LANES, tl.min(element_ids, 1, keep_dims=True), in_bounds)
    for axis in range(axes):
        lower = tl.full((ROWS, LANES), float("inf"), coords.dtype.element_ty)
        upper = -lower
        for corner in range(corners):
            values = tl.load(source + corner * dims + axis, present & (axis < dims), 0)
            tl.store(
                target + (corner * axes + axis) * LANES, tl.where(present, values, float("inf")), is_leaf
            )
            lower = tl.where(present & (values < lower), values, lower)
            upper = tl.where(present & (values > upper), values, upper)
        _store_range(boxes + (group * 2 * axes + axis) * LANES + leaf % LANES, axes, lower, upper, in_bounds)


@Kernel
def _join_boxes(
    first_program: tl.int64,
    boxes: tl.tensor,
    min_ids: tl.tensor,
    groups: tl.int64,
    start: tl.int64,
    count: tl.int64,
    axes: tl.int64,
) -> None:
    """Write one group of the level above the `count` groups from `start`. Each row reduces one of those."""
    program, parents = program_index(first_program), tl.cdiv(count, LANES)
    rows, lanes = tl.arange(0, LANES)[:, None], tl.arange(0, LANES)[None, :]
    base, parent_group = program // parents * groups + start, program % parents
    parent, child, present = (
        base + count + parent_group,
        base + parent_group * LANES + rows,
        parent_group * LANES + rows < count,
    )
    ids = tl.load(min_ids + child * LANES + lanes, present, NO_INDEX)
    tl.store(min_ids + parent * LANES + rows, tl.min(ids, 1, keep_dims=True))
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
