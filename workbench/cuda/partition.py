"""Orders points as a k-d tree would hold them, entirely on the device.

Each round sorts every segment of the points along its own longest axis, and cuts it into equal pieces.
Splitting by rank needs no grid, so clusters, lines and far outliers do not unbalance it. The tree's shape
depends only on the number of points: it needs no pointers, and no size has to be read back from the device.

Long segments are sorted by torch, and cut about eight ways. Within a block, one kernel does all the remaining
halving. Every round is stable, so copies of a point stay in index order and a search can skip the later ones.
The order decides only how fast a search is, never what it finds.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.launch import Kernel, ceil_div, cost, is_given, load_mask, program_index, tensor_or_null

BLOCK = tl.constexpr(2048)
MAX_POINTS = 1 << 30

_PADDING_ID = tl.constexpr(MAX_POINTS)  # An index that no point has.
_HALVINGS = tl.constexpr(6)  # From a block to leaves of 32.
_BISECTIONS = tl.constexpr(14)  # Each halves the range in which a segment's median lies.
_SAMPLE_SIZE = tl.constexpr(256)  # The points from which a long segment's axis is chosen.
_GOLDEN_STRIDE = tl.constexpr(40503)  # 2^16 over the golden ratio. It aliases with no regular grid.


def order_into_blocks(points: Tensor, valid: Tensor | None, segment_ids: Tensor | None = None) -> Tensor:
    """An order of `points` (N, P, D) in which each run of BLOCK points is spatially compact.

    Args:
        valid: (N, P) the points to use, or None for all. The others may hold anything, and come last.
        segment_ids: (P,) int32, ascending: for packed clouds, the cloud of each point. Each cloud then keeps
            its own range of the order.

    Returns:
        (N, at least P) int32. The columns after the first P are padding.
    """
    items, count, dims = points.shape
    if count > MAX_POINTS:
        raise ValueError(f"On a GPU, an item may have {MAX_POINTS:,} points or faces, not {count:,}.")
    pieces, points = _piece_sizes(count), points.contiguous()
    width = ceil_div(count, pieces[0]) * pieces[0] if pieces else count
    order = torch.arange(width, dtype=torch.int32, device=points.device).expand(items, -1).contiguous()
    keys, mask = points.new_empty(order.shape), tensor_or_null(valid, torch.bool, points.device)
    if segment_ids is not None:
        segment_ids = torch.cat([segment_ids, segment_ids[-1:].expand(width - count)])
    rows = launch.rows_per_program(order.numel() // BLOCK.value, 1)
    for size in [width, *pieces][:-1]:
        _sort_keys.launch(
            ceil_div(order.numel(), rows * BLOCK.value),
            cost(points, BLOCK.value * 32 * (dims + 8)),
            *(points, mask, order, keys, items, count, dims, width, size),
            ROWS=rows,
            warps=8,
        )
        permutation = keys.view(items, -1, size).argsort(stable=True)
        if segment_ids is not None:
            permuted_ids = segment_ids.view(-1, size).expand_as(permutation).gather(2, permutation)
            permutation = permutation.gather(2, permuted_ids.argsort(stable=True))
        order = order.view(permutation.shape).gather(2, permutation).view(items, width)
    return order


def order_into_leaves(points: Tensor, valid: Tensor | None, segment_ids: Tensor | None = None) -> Tensor:
    """Like `order_into_blocks`, but each run of 32 points is compact too."""
    (items, count, dims), device, points = points.shape, points.device, points.contiguous()
    order, blocks = order_into_blocks(points, valid, segment_ids), items * ceil_div(count, BLOCK.value)
    rows = launch.rows_per_program(blocks, 1)
    _halve_blocks.launch(
        ceil_div(blocks, rows),
        cost(points, BLOCK.value * 256 * (dims + 8)),
        *(
            points,
            tensor_or_null(valid, torch.bool, device),
            tensor_or_null(segment_ids, torch.int32, device),
            order,
        ),
        *(items, count, dims, order.shape[1]),
        ROWS=rows,
        warps=8,
    )
    return order


def _piece_sizes(count: int) -> list[int]:
    """The size of the pieces that each sorting round leaves. The last is BLOCK."""
    halvings = (ceil_div(count, BLOCK.value) - 1).bit_length()
    rounds = max(round(halvings / 3), min(halvings, 1))
    return [BLOCK.value << halvings * below // rounds for below in reversed(range(rounds))]


@Kernel
def _sort_keys(
    first_program: tl.int64,
    points: tl.tensor,
    valid: tl.tensor,
    order: tl.tensor,
    keys: tl.tensor,
    items: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    width: tl.int64,
    size: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """For a block of `order`, store each point's coordinate along the longest axis of its segment.

    A segment has `size` points. All its blocks look at the same sample of it, so they agree on that axis.
    """
    start = (program_index(first_program) * ROWS + tl.arange(0, ROWS)[:, None]) * BLOCK
    item, segment = start // width, start % width // size * size
    in_bounds, cloud = item < items, (points + item * count * dims, valid, item * count, count, dims)
    fractions = tl.arange(0, _SAMPLE_SIZE)[None, :].to(tl.int64) * _GOLDEN_STRIDE & 0xFFFF
    sample = item * width + segment + (fractions * tl.minimum(size, count - segment) >> 16)
    axis, _, _ = _longest_axis(_point_pointers(cloud, tl.load(order + sample, in_bounds, _PADDING_ID)), dims)
    slots = start + tl.arange(0, BLOCK)[None, :]
    tl.store(
        keys + slots,
        _load_keys(_point_pointers(cloud, tl.load(order + slots, in_bounds, _PADDING_ID)), axis),
        in_bounds,
    )


@Kernel
def _halve_blocks(
    first_program: tl.int64,
    points: tl.tensor,
    valid: tl.tensor,
    segment_ids: tl.tensor,
    order: tl.tensor,
    items: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Halve a block of `order` in place, then its halves, and so on. Each row of a round is one segment."""
    for depth in tl.static_range(_HALVINGS):
        row = (program_index(first_program) * ROWS << depth) + tl.arange(0, ROWS << depth)[:, None]
        segments = tl.cdiv(count, BLOCK) << depth
        item, start = row // segments, row % segments * (BLOCK >> depth)
        item_count = tl.where(item < items, count, 0)
        cloud = points + item * count * dims, valid, item * count, item_count, dims
        _halve(cloud, segment_ids, order + item * width, start, BLOCK >> depth)


@triton.jit
def _halve(
    cloud: tl.tuple, segment_ids: tl.tensor, order: tl.tensor, start: tl.tensor, SIZE: tl.constexpr
) -> None:
    """Bracket the median by bisection, and put the points below, within and above the bracket in that order.

    Where a segment holds several clouds, only the one that straddles its middle moves.
    """
    count, dims, columns = cloud[3], cloud[4], tl.arange(0, SIZE)[None, :]
    slots, middle = start + columns, start + SIZE // 2
    ids = tl.load(order + slots, slots < count, _PADDING_ID)
    cloud_id = tl.load(segment_ids + slots, is_given(segment_ids) & (slots < count), 0)
    middle_cloud = tl.load(
        segment_ids + tl.minimum(middle, count - 1), is_given(segment_ids) & (count > 0), 0
    )
    refs = _point_pointers(cloud, tl.where(cloud_id == middle_cloud, ids, _PADDING_ID))
    axis, low, high = _longest_axis(refs, dims)
    values = tl.where((cloud_id < middle_cloud) & (slots < count), -float("inf"), _load_keys(refs, axis))
    for _ in range(_BISECTIONS):
        pivot = low * 0.5 + high * 0.5
        too_high = tl.sum((values < pivot).to(tl.int32), 1, keep_dims=True) > SIZE // 2
        low, high = tl.where(too_high, low, pivot), tl.where(too_high, pivot, high)
    below = (values < low) | (values == -float("inf"))
    within = ~below & (values <= high)
    flags = below.to(tl.int32) + (within.to(tl.int32) << 16)  # Two counts in one scan.
    counts, totals = tl.cumsum(flags, 1), tl.sum(flags, 1, keep_dims=True)
    after = columns + ((totals - counts) & 0xFFFF) + ((totals - counts) >> 16) + 1
    ranks = tl.where(below, counts & 0xFFFF, tl.where(within, (totals & 0xFFFF) + (counts >> 16), after))
    tl.debug_barrier()
    tl.store(order + start + (ranks - 1), ids, slots < count)
    tl.debug_barrier()


@triton.jit
def _point_pointers(cloud: tl.tuple, ids: tl.tensor) -> tl.tuple:
    """Pointers to some of a cloud's points, and which of those exist and are valid."""
    points, valid, offset, count, dims = cloud
    return points + ids * dims, load_mask(valid, offset + ids, ids < count)


@triton.jit
def _load_keys(refs: tl.tuple, axis: tl.tensor) -> tl.tensor:
    """The points' coordinates along an axis. NaN becomes inf, or it would sort after the padding."""
    values = tl.load(refs[0] + axis, refs[1], float("inf"))
    return tl.where(values < float("inf"), values, float("inf"))


@triton.jit
def _longest_axis(refs: tl.tuple, dims: tl.tensor) -> tl.tuple:
    """For each row of points, the axis along which they spread most, and their range along it."""
    pointers, present = refs
    longest = tl.zeros((pointers.shape[0], 1), tl.int32)
    low = tl.full(longest.shape, 1, pointers.dtype.element_ty)
    high = -low
    for axis in range(dims.to(tl.int32)):
        values = tl.load(pointers + axis, present, 0)
        finite = present & (tl.abs(values) < float("inf"))
        axis_min = tl.min(tl.where(finite, values, float("inf")), 1, keep_dims=True)
        axis_max = tl.max(tl.where(finite, values, -float("inf")), 1, keep_dims=True)
        longer = axis_max - axis_min > high - low
        longest = tl.where(longer, axis, longest)
        low, high = tl.where(longer, axis_min, low), tl.where(longer, axis_max, high)
    return longest, low, high
