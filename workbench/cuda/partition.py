"""The order of points in a k-d tree, found on the device.

Each round arranges every segment of the points along its own longest axis, which cuts it into equal pieces.
Splitting by rank needs no grid, so clusters, lines and far outliers collapse nothing, and the tree's shape
depends on the number of points alone: it needs no pointers, and no size has to be read back from the device.

Long segments are sorted by torch, and cut about eight ways. Within a block, one kernel does all the halving
that is left. Every round is stable, so copies of a point stay in index order and a search can skip the later
ones. The order decides only how quick a search is, never what it finds.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.launch import Kernel, ceil_div, cost, given, optional, program_number, selected

BLOCK = tl.constexpr(2048)
MOST_POINTS = 1 << 30

_ABSENT = tl.constexpr(MOST_POINTS)  # An index that no point has.
_HALVINGS = tl.constexpr(6)  # From a block to leaves of 32.
_BISECTIONS = tl.constexpr(14)  # Each halves the range in which a segment's median lies.
_SAMPLE = tl.constexpr(256)  # Points that choose a long segment's axis.
_GOLDEN = tl.constexpr(40503)  # 2^16 over the golden ratio. Its multiples fall in step with no grid.


def into_blocks(points: Tensor, valid: Tensor | None, owners: Tensor | None = None) -> Tensor:
    """(N, at least P) int32: in its first P columns, an order of `points` (N, P, D) with compact BLOCKs.

    Args:
        valid: (N, P) the points that count; None for all. The others may hold anything, and come last.
        owners: (P,) int32, ascending: which of several clouds, end to end, each point belongs to. Each cloud
            then keeps its own range of the order.
    """
    items, count, dims = points.shape
    if count > MOST_POINTS:
        raise ValueError(f"On a GPU, an item may have {MOST_POINTS:,} points or faces, not {count:,}.")
    pieces, points = _piece_sizes(count), points.contiguous()
    width = ceil_div(count, pieces[0]) * pieces[0] if pieces else count
    order = torch.arange(width, dtype=torch.int32, device=points.device).expand(items, -1).contiguous()
    keys, mask = points.new_empty(order.shape), optional(valid, torch.bool, points.device)
    if owners is not None:
        owners = torch.cat([owners, owners[-1:].expand(width - count)])
    rows = launch.rows_per_program(order.numel() // BLOCK.value, 1)
    for size in [width, *pieces][:-1]:
        _sort_keys.launch(
            ceil_div(order.numel(), rows * BLOCK.value),
            cost(points, BLOCK.value * 32 * (dims + 8)),
            *(points, mask, order, keys, items, count, dims, width, size),
            ROWS=rows,
            warps=8,
        )
        moves = keys.view(items, -1, size).argsort(stable=True)
        if owners is not None:
            moved_owners = owners.view(-1, size).expand_as(moves).gather(2, moves)
            moves = moves.gather(2, moved_owners.argsort(stable=True))
        order = order.view(moves.shape).gather(2, moves).view(items, width)
    return order


def into_leaves(points: Tensor, valid: Tensor | None, owners: Tensor | None = None) -> Tensor:
    """As `into_blocks`, down to compact runs of 32."""
    (items, count, dims), device, points = points.shape, points.device, points.contiguous()
    order, blocks = into_blocks(points, valid, owners), items * ceil_div(count, BLOCK.value)
    rows = launch.rows_per_program(blocks, 1)
    _halve_blocks.launch(
        ceil_div(blocks, rows),
        cost(points, BLOCK.value * 256 * (dims + 8)),
        *(points, optional(valid, torch.bool, device), optional(owners, torch.int32, device), order),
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
    first: tl.int64,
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
    """For a block of `order`, each point's coordinate along the longest axis of its segment of `size`.

    The blocks of a segment all look at the same sample of it, so they agree on that axis.
    """
    start = (program_number(first) * ROWS + tl.arange(0, ROWS)[:, None]) * BLOCK
    item, segment = start // width, start % width // size * size
    inside, cloud = item < items, (points + item * count * dims, valid, item * count, count, dims)
    fractions = tl.arange(0, _SAMPLE)[None, :].to(tl.int64) * _GOLDEN & 0xFFFF
    sample = item * width + segment + (fractions * tl.minimum(size, count - segment) >> 16)
    axis, _, _ = _longest_axis(_locate(cloud, tl.load(order + sample, inside, _ABSENT)), dims)
    places = start + tl.arange(0, BLOCK)[None, :]
    tl.store(keys + places, _along(_locate(cloud, tl.load(order + places, inside, _ABSENT)), axis), inside)


@Kernel
def _halve_blocks(
    first: tl.int64,
    points: tl.tensor,
    valid: tl.tensor,
    owners: tl.tensor,
    order: tl.tensor,
    items: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Halve a block of `order` in place, then its halves, and so on. Each row of a round is one segment."""
    for depth in tl.static_range(_HALVINGS):
        row = (program_number(first) * ROWS << depth) + tl.arange(0, ROWS << depth)[:, None]
        segments = tl.cdiv(count, BLOCK) << depth
        item, start = row // segments, row % segments * (BLOCK >> depth)
        own_count = tl.where(item < items, count, 0)
        cloud = points + item * count * dims, valid, item * count, own_count, dims
        _halve(cloud, owners, order + item * width, start, BLOCK >> depth)


@triton.jit
def _halve(
    cloud: tl.tuple, owners: tl.tensor, order: tl.tensor, start: tl.tensor, SIZE: tl.constexpr
) -> None:
    """Bracket the median by bisection, and put the points below, within and above the bracket in that order.

    Where a segment holds several clouds, only the one that straddles its middle moves.
    """
    count, dims, columns = cloud[3], cloud[4], tl.arange(0, SIZE)[None, :]
    places, middle = start + columns, start + SIZE // 2
    ids = tl.load(order + places, places < count, _ABSENT)
    owner = tl.load(owners + places, given(owners) & (places < count), 0)
    cut = tl.load(owners + tl.minimum(middle, count - 1), given(owners) & (count > 0), 0)
    located = _locate(cloud, tl.where(owner == cut, ids, _ABSENT))
    axis, low, high = _longest_axis(located, dims)
    values = tl.where((owner < cut) & (places < count), -float("inf"), _along(located, axis))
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
    tl.store(order + start + (ranks - 1), ids, places < count)
    tl.debug_barrier()


@triton.jit
def _locate(cloud: tl.tuple, ids: tl.tensor) -> tl.tuple:
    """Pointers to some of a cloud's points, and which of those exist and are valid."""
    points, valid, offset, count, dims = cloud
    return points + ids * dims, selected(valid, offset + ids, ids < count)


@triton.jit
def _along(located: tl.tuple, axis: tl.tensor) -> tl.tensor:
    """Sort keys. A NaN would come after the padding, and take a point's place with it."""
    values = tl.load(located[0] + axis, located[1], float("inf"))
    return tl.where(values < float("inf"), values, float("inf"))


@triton.jit
def _longest_axis(located: tl.tuple, dims: tl.tensor) -> tl.tuple:
    """For each row of points, the axis along which they spread most, and their range along it."""
    pointers, present = located
    longest = tl.zeros((pointers.shape[0], 1), tl.int32)
    low = tl.full(longest.shape, 1, pointers.dtype.element_ty)
    high = -low
    for axis in range(dims.to(tl.int32)):
        values = tl.load(pointers + axis, present, 0)
        finite = present & (tl.abs(values) < float("inf"))
        least = tl.min(tl.where(finite, values, float("inf")), 1, keep_dims=True)
        most = tl.max(tl.where(finite, values, -float("inf")), 1, keep_dims=True)
        longer = most - least > high - low
        longest = tl.where(longer, axis, longest)
        low, high = tl.where(longer, least, low), tl.where(longer, most, high)
    return longest, low, high
