"""Exact farthest points of a large cloud, many to a round of three launches.

A round lists the points with the largest gaps, picks among those for as long as no other point could be
farther, and then lowers the gaps of the whole cloud once. How many picks a round makes depends on the values,
which the host does not read. So it launches as many rounds as usual clouds need, of which the last few do
nothing, and then a kernel that makes whatever picks are left, one by one.
"""

from collections.abc import Iterator
from math import log2

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import gaps, launch, shortlist
from workbench.cuda.distances import as_keys, limit_key, point_distances
from workbench.cuda.gaps import GROUPS, WARPS
from workbench.cuda.launch import Kernel, clamped, cost, program_number
from workbench.cuda.partition import BLOCK
from workbench.cuda.readback import Readback
from workbench.cuda.shortlist import LANES, NOBODY

CANDIDATES = tl.constexpr(GROUPS.value * LANES.value)

_TILE = tl.constexpr(256)
_LEFT_OVER = 2  # Picks that no round makes, so that the self-check sees the last kernel at work too.


def pick(points: Tensor, valid: Tensor | None, start: Tensor, idx: Tensor) -> None:
    """Fill `idx` (N, n), which holds `start` and then -1, from contiguous `points` (N, P, D)."""
    (items, count, dims), n = points.shape, idx.shape[1]
    state, picks = gaps.after_first_pick(points, valid, start), min(n, count)
    blocks, rows = state.reaches.shape[1], launch.rows_per_program(GROUPS.value, 1)
    progress = idx.new_ones((items, 2))  # Where the latest round's picks begin and end.
    listed = points.new_empty((items, CANDIDATES.value)), idx.new_empty((items, CANDIDATES.value))
    scratch = points.new_empty((items, dims, CANDIDATES.value))
    shared = points, *state, idx, progress, count, dims, n
    goal, infinity, work = picks - _LEFT_OVER, limit_key(torch.inf, points.dtype), cost(points, dims + 8)
    most = min(picks, CANDIDATES.value)  # Picks in one round.

    for _ in range(min(scheduled_rounds(count, picks), goal - 1)):
        _list_candidates.launch(
            items * GROUPS.value // rows,
            rows * 8 * count,
            *(state.gaps, state.ids, progress, *listed, state.gaps.shape[2], goal, infinity),
            ROWS=rows,
        )
        _pick_candidates.launch(
            items,
            work * CANDIDATES.value * most,
            *(points, *listed, scratch, idx, progress, count, dims, n, goal, infinity),
            warps=16,
        )
        _update.launch(items * blocks, work * BLOCK.value * most, *shared, warps=WARPS)
    run = launch.steps_per_program(points.device, work * count, picks)
    for stop in _stops(progress, run, picks):
        _pick_singly.launch(items, work * count * run, *shared, stop, warps=WARPS)


def _stops(progress: Tensor, run: int, picks: int) -> Iterator[int]:
    """Where each launch of `run` single picks ends. Once the host learns which are made, it skips those."""
    if run < picks:
        readback = Readback(picks - progress[:, 1].min())
        for stop in range(run, picks, run):
            left = readback.poll()
            if left is None or stop > picks - left:
                yield stop
    yield picks


def scheduled_rounds(count: int, picks: int) -> int:
    """A fit to simulations of scanned surfaces, which need more rounds than volumes do.

    While the candidates crowd into a few holes, each doubling of the picks takes the same number of rounds.
    Once they are spread out, the picks of a round are limited by the number of candidates instead.
    """
    per_doubling = max(0.645 * (count / CANDIDATES.value) ** (1 / 3), 2)
    return round(per_doubling * max(log2(picks) - 1, 1) + picks / 2300)


@Kernel
def _list_candidates(
    first: tl.int64,
    all_gaps: tl.tensor,
    all_ids: tl.tensor,
    progress: tl.tensor,
    listed_keys: tl.tensor,
    listed_ids: tl.tensor,
    width: tl.int64,
    goal: tl.int64,
    infinity: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """The 32 farthest points of a group, in order. A key is that of infinity less that of the gap."""
    program = program_number(first) * ROWS
    if tl.load(progress + program // GROUPS * 2 + 1) < goal:
        rows = program + tl.arange(0, ROWS)[:, None]
        found = shortlist.empty(rows >= 0, infinity, LANES, listed_keys, 1)
        for start in range(0, width, _TILE):
            columns = start + tl.arange(0, _TILE)[None, :].to(tl.int64)
            gap = tl.load(all_gaps + rows * width + columns, columns < width, -1)
            keys = shortlist.unless(gap < 0, infinity.to(found[0].dtype) - as_keys(gap))
            found = shortlist.offer(
                found, keys, tl.load(all_ids + rows * width + columns, columns < width, 0)
            )
        shortlist.write_out(found, listed_keys + rows * LANES, listed_ids + rows * LANES, rows >= 0, LANES)


@Kernel
def _pick_candidates(
    first: tl.int64,
    points: tl.tensor,
    listed_keys: tl.tensor,
    listed_ids: tl.tensor,
    scratch: tl.tensor,
    idx: tl.tensor,
    progress: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
    goal: tl.int64,
    infinity: tl.int64,
) -> None:
    """Pick among one item's candidates while their leader is not behind the last one listed by any group.

    Every point that is not listed is behind that one, and gaps only fall. Ties are settled by index here too.
    """
    item, lanes = program_number(first), tl.arange(0, CANDIDATES)
    begin = tl.load(progress + item * 2 + 1)
    step = begin
    if begin < goal:
        ids = tl.load(listed_ids + item * CANDIDATES + lanes).to(tl.int32)
        keys = as_keys(tl.load(listed_keys + item * CANDIDATES + lanes))
        gap = tl.where(
            ids < 0, -1, (infinity.to(keys.dtype) - keys).to(points.dtype.element_ty, bitcast=True)
        )
        bound, last = gaps.farthest(tl.where(lanes & (LANES - 1) == LANES - 1, gap, -1), ids)
        cloud, coords = points + item * count * dims, scratch + item * dims * CANDIDATES + lanes
        for axis in range(dims):
            tl.store(coords + axis * CANDIDATES, tl.load(cloud + clamped(ids, count) * dims + axis))
        tl.debug_barrier()
        reach, leader = gaps.farthest(gap, ids)
        while (step < goal) & (leader >= 0) & ~_is_farther(bound, last, reach, leader):
            tl.store(idx + item * n + step, leader)
            origin = cloud + leader * dims
            distances = point_distances(origin, leader >= 0, coords, ids >= 0, CANDIDATES, dims, 0)
            gap = gaps.lowered(gap, ids, leader, distances)
            reach, leader = gaps.farthest(gap, ids)
            step += 1
        step = tl.where((leader < 0) & (last < 0), goal, step)  # No point is left.
    tl.debug_barrier()
    tl.store(progress + item * 2, begin)
    tl.store(progress + item * 2 + 1, step)


@Kernel
def _update(
    first: tl.int64,
    points: tl.tensor,
    coords: tl.tensor,
    boxes: tl.tensor,
    all_gaps: tl.tensor,
    ids: tl.tensor,
    reaches: tl.tensor,
    leaders: tl.tensor,
    homes: tl.tensor,
    idx: tl.tensor,
    progress: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
) -> None:
    """Take account of the latest picks in one block."""
    program, blocks = program_number(first), tl.cdiv(count, BLOCK)
    item = program // blocks
    cloud = gaps.of_item(points, (coords, boxes, all_gaps, ids, reaches, leaders, homes), item, count, dims)
    begin, end = tl.load(progress + item * 2), tl.load(progress + item * 2 + 1)
    gaps.update_block(cloud, program % blocks, idx + item * n, begin, end)


@Kernel
def _pick_singly(
    first: tl.int64,
    points: tl.tensor,
    coords: tl.tensor,
    boxes: tl.tensor,
    all_gaps: tl.tensor,
    ids: tl.tensor,
    reaches: tl.tensor,
    leaders: tl.tensor,
    homes: tl.tensor,
    idx: tl.tensor,
    progress: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
    stop: tl.int64,
) -> None:
    """Make one item's picks up to `stop`: each is the first among the blocks' leaders, and updates the few
    blocks that it touches."""
    item, blocks, lanes = program_number(first), tl.cdiv(count, BLOCK), tl.arange(0, _TILE).to(tl.int64)
    cloud = gaps.of_item(points, (coords, boxes, all_gaps, ids, reaches, leaders, homes), item, count, dims)
    begin, picks = tl.load(progress + item * 2 + 1), idx + item * n
    for step in range(begin, stop):
        leader = _first_leader(reaches + item * blocks, leaders + item * blocks, blocks)
        tl.store(picks + step, leader)
        tl.debug_barrier()
        for start in range(0, tl.where(leader < 0, 0, blocks), _TILE):
            own = start + lanes
            touched = tl.where(gaps.touches(cloud, leader, own, own < blocks), own, -1)
            block = tl.max(touched, 0)
            while block >= 0:
                gaps.update_block(cloud, block, picks, step, step + 1)
                block = tl.max(tl.where(touched < block, touched, -1), 0)
    tl.debug_barrier()
    tl.store(progress + item * 2 + 1, tl.maximum(begin, stop))


@triton.jit
def _is_farther(gap: tl.tensor, index: tl.tensor, other_gap: tl.tensor, other_index: tl.tensor) -> tl.tensor:
    return (gap > other_gap) | ((gap == other_gap) & (index < other_index))


@triton.jit
def _first_leader(reaches: tl.tensor, leaders: tl.tensor, blocks: tl.tensor) -> tl.tensor:
    best, best_ids = tl.full((_TILE,), -1, reaches.dtype.element_ty), tl.full((_TILE,), NOBODY, tl.int32)
    for start in range(0, blocks, _TILE):
        own = start + tl.arange(0, _TILE).to(tl.int64)
        reach, leader = tl.load(reaches + own, own < blocks, -1), tl.load(leaders + own, own < blocks, NOBODY)
        better = _is_farther(reach, leader, best, best_ids)
        best, best_ids = tl.where(better, reach, best), tl.where(better, leader, best_ids)
    return gaps.farthest(best, best_ids)[1]
