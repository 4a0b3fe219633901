"""Exact farthest-point sampling of a large cloud, in rounds of three launches that each make many picks.

A round lists the points with the largest `min_dist` (see `farthest_blocks`), picks among those for as long as
no other point could be farther, and then updates the whole cloud once. How many picks a round makes depends
on the values, which the host does not read. So it launches as many rounds as usual clouds need, of which the
last few do nothing, and then a kernel that makes any remaining picks one by one.
"""

from collections.abc import Iterator
from math import log2

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import farthest_blocks, launch, top_k
from workbench.cuda.distances import as_keys, limit_key, point_distances
from workbench.cuda.farthest_blocks import GROUPS, WARPS
from workbench.cuda.launch import Kernel, clamp_index, cost, program_index
from workbench.cuda.partition import BLOCK
from workbench.cuda.readback import Readback
from workbench.cuda.top_k import LANES, NO_INDEX

CANDIDATES = tl.constexpr(GROUPS.value * LANES.value)

_TILE = tl.constexpr(256)
_FINAL_PICKS = 2  # Picks that no round makes, so that the self-check sees the last kernel at work too.


def pick(points: Tensor, valid: Tensor | None, start: Tensor, idx: Tensor) -> None:
    """Fill `idx` (N, n), which holds `start` and then -1, from contiguous `points` (N, P, D)."""
    (items, count, dims), n = points.shape, idx.shape[1]
    state, picks = farthest_blocks.initial_state(points, valid, start), min(n, count)
    blocks, rows = state.max_dists.shape[1], launch.rows_per_program(GROUPS.value, 1)
    progress = idx.new_ones((items, 2))  # Where the latest round's picks begin and end.
    candidates = points.new_empty((items, CANDIDATES.value)), idx.new_empty((items, CANDIDATES.value))
    scratch = points.new_empty((items, dims, CANDIDATES.value))
    common_args = points, *state, idx, progress, count, dims, n
    round_picks, infinity, work = (
        picks - _FINAL_PICKS,
        limit_key(torch.inf, points.dtype),
        cost(points, dims + 8),
    )
    max_round_picks = min(picks, CANDIDATES.value)
    for _ in range(min(scheduled_rounds(count, picks), round_picks - 1)):
        _list_candidates.launch(
            items * GROUPS.value // rows,
            rows * 8 * count,
            *(
                state.min_dists,
                state.ids,
                progress,
                *candidates,
                state.min_dists.shape[2],
                round_picks,
                infinity,
            ),
            ROWS=rows,
        )
        _pick_candidates.launch(
            items,
            work * CANDIDATES.value * max_round_picks,
            *(points, *candidates, scratch, idx, progress, count, dims, n, round_picks, infinity),
            warps=16,
        )
        _update_blocks.launch(items * blocks, work * BLOCK.value * max_round_picks, *common_args, warps=WARPS)
    run = launch.steps_per_program(points.device, work * count, picks)
    for stop in _launch_ends(progress, run, picks):
        _pick_singly.launch(items, work * count * run, *common_args, stop, warps=WARPS)


def _launch_ends(progress: Tensor, run: int, picks: int) -> Iterator[int]:
    """The last step of each launch of `run` single picks. Finished ones are skipped once the host knows."""
    if run < picks:
        readback = Readback(picks - progress[:, 1].min())
        for stop in range(run, picks, run):
            remaining = readback.poll()
            if remaining is None or stop > picks - remaining:
                yield stop
    yield picks


def scheduled_rounds(count: int, picks: int) -> int:
    """How many rounds to launch. This is fitted to simulations of surfaces, which need more than volumes.

    While the candidates crowd into a few holes, each doubling of the picks takes the same number of rounds.
    Once they are spread out, the picks of a round are limited by the number of candidates instead.
    """
    per_doubling = max(0.645 * (count / CANDIDATES.value) ** (1 / 3), 2)
    return round(per_doubling * max(log2(picks) - 1, 1) + picks / 2300)


@Kernel
def _list_candidates(
    first_program: tl.int64,
    min_dists: tl.tensor,
    all_ids: tl.tensor,
    progress: tl.tensor,
    candidate_keys: tl.tensor,
    candidate_ids: tl.tensor,
    width: tl.int64,
    round_picks: tl.int64,
    infinity: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """One warp lists the 32 farthest points of a group, in order, into (N, GROUPS, 32).

    A `top_k` list keeps the smallest keys, so each key is the key of infinity minus that of the distance.
    """
    program = program_index(first_program) * ROWS
    if tl.load(progress + program // GROUPS * 2 + 1) < round_picks:
        rows = program + tl.arange(0, ROWS)[:, None]
        top = top_k.empty(rows >= 0, infinity, LANES, candidate_keys, 1)
        for start in range(0, width, _TILE):
            columns = start + tl.arange(0, _TILE)[None, :].to(tl.int64)
            min_dist = tl.load(min_dists + rows * width + columns, columns < width, -1)
            keys = top_k.mask_out(min_dist < 0, infinity.to(top[0].dtype) - as_keys(min_dist))
            top = top_k.insert(top, keys, tl.load(all_ids + rows * width + columns, columns < width, 0))
        top_k.store(top, candidate_keys + rows * LANES, candidate_ids + rows * LANES, rows >= 0, LANES)


@Kernel
def _pick_candidates(
    first_program: tl.int64,
    points: tl.tensor,
    candidate_keys: tl.tensor,
    candidate_ids: tl.tensor,
    scratch: tl.tensor,
    idx: tl.tensor,
    progress: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
    round_picks: tl.int64,
    infinity: tl.int64,
) -> None:
    """One block picks among one item's candidates, while no unlisted point could be farther.

    The bound is the farthest of the groups' last candidates: every unlisted point ranks after it, and
    distances only decrease. Ties go to the lower index. `progress` (N, 2) gets the range of the new picks.
    """
    item, lanes = program_index(first_program), tl.arange(0, CANDIDATES)
    begin = tl.load(progress + item * 2 + 1)
    step = begin
    if begin < round_picks:
        ids = tl.load(candidate_ids + item * CANDIDATES + lanes).to(tl.int32)
        keys = as_keys(tl.load(candidate_keys + item * CANDIDATES + lanes))
        min_dist = tl.where(
            ids < 0, -1, (infinity.to(keys.dtype) - keys).to(points.dtype.element_ty, bitcast=True)
        )
        bound_dist, bound_id = farthest_blocks.argmax(
            tl.where(lanes & (LANES - 1) == LANES - 1, min_dist, -1), ids
        )
        cloud, coords = points + item * count * dims, scratch + item * dims * CANDIDATES + lanes
        for axis in range(dims):
            tl.store(coords + axis * CANDIDATES, tl.load(cloud + clamp_index(ids, count) * dims + axis))
        tl.debug_barrier()
        max_dist, farthest_id = farthest_blocks.argmax(min_dist, ids)
        while (
            (step < round_picks)
            & (farthest_id >= 0)
            & ~_is_farther(bound_dist, bound_id, max_dist, farthest_id)
        ):
            tl.store(idx + item * n + step, farthest_id)
            origin = cloud + farthest_id * dims
            distances = point_distances(origin, farthest_id >= 0, coords, ids >= 0, CANDIDATES, dims, 0)
            min_dist = farthest_blocks.update_min_dists(min_dist, ids, farthest_id, distances)
            max_dist, farthest_id = farthest_blocks.argmax(min_dist, ids)
            step += 1
        step = tl.where((farthest_id < 0) & (bound_id < 0), round_picks, step)  # No point is left.
    tl.debug_barrier()
    tl.store(progress + item * 2, begin)
    tl.store(progress + item * 2 + 1, step)


@Kernel
def _update_blocks(
    first_program: tl.int64,
    points: tl.tensor,
    coords: tl.tensor,
    boxes: tl.tensor,
    min_dists: tl.tensor,
    ids: tl.tensor,
    max_dists: tl.tensor,
    farthest_ids: tl.tensor,
    block_of_point: tl.tensor,
    idx: tl.tensor,
    progress: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
) -> None:
    """One program updates one block of the `BlockState` for the latest round's picks."""
    program, blocks = program_index(first_program), tl.cdiv(count, BLOCK)
    item = program // blocks
    cloud = farthest_blocks.item_state(
        points, (coords, boxes, min_dists, ids, max_dists, farthest_ids, block_of_point), item, count, dims
    )
    begin, end = tl.load(progress + item * 2), tl.load(progress + item * 2 + 1)
    farthest_blocks.update_block(cloud, program % blocks, idx + item * n, begin, end)


@Kernel
def _pick_singly(
    first_program: tl.int64,
    points: tl.tensor,
    coords: tl.tensor,
    boxes: tl.tensor,
    min_dists: tl.tensor,
    ids: tl.tensor,
    max_dists: tl.tensor,
    farthest_ids: tl.tensor,
    block_of_point: tl.tensor,
    idx: tl.tensor,
    progress: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
    stop: tl.int64,
) -> None:
    """One block makes one item's picks up to `stop`, one at a time.

    Each pick is the farthest of the blocks' farthest points, and updates only the blocks that it may affect.
    """
    item, blocks, lanes = (
        program_index(first_program),
        tl.cdiv(count, BLOCK),
        tl.arange(0, _TILE).to(tl.int64),
    )
    cloud = farthest_blocks.item_state(
        points, (coords, boxes, min_dists, ids, max_dists, farthest_ids, block_of_point), item, count, dims
    )
    begin, picks = tl.load(progress + item * 2 + 1), idx + item * n
    for step in range(begin, stop):
        farthest_id = _farthest_of_blocks(max_dists + item * blocks, farthest_ids + item * blocks, blocks)
        tl.store(picks + step, farthest_id)
        tl.debug_barrier()
        for start in range(0, tl.where(farthest_id < 0, 0, blocks), _TILE):
            block_ids = start + lanes
            affected = tl.where(
                farthest_blocks.may_affect(cloud, farthest_id, block_ids, block_ids < blocks), block_ids, -1
            )
            block = tl.max(affected, 0)
            while block >= 0:
                farthest_blocks.update_block(cloud, block, picks, step, step + 1)
                block = tl.max(tl.where(affected < block, affected, -1), 0)
    tl.debug_barrier()
    tl.store(progress + item * 2 + 1, tl.maximum(begin, stop))


@triton.jit
def _is_farther(
    min_dist: tl.tensor, index: tl.tensor, other_dist: tl.tensor, other_index: tl.tensor
) -> tl.tensor:
    return (min_dist > other_dist) | ((min_dist == other_dist) & (index < other_index))


@triton.jit
def _farthest_of_blocks(max_dists: tl.tensor, farthest_ids: tl.tensor, blocks: tl.tensor) -> tl.tensor:
    best, best_ids = tl.full((_TILE,), -1, max_dists.dtype.element_ty), tl.full((_TILE,), NO_INDEX, tl.int32)
    for start in range(0, blocks, _TILE):
        block_ids = start + tl.arange(0, _TILE).to(tl.int64)
        max_dist, farthest_id = (
            tl.load(max_dists + block_ids, block_ids < blocks, -1),
            tl.load(farthest_ids + block_ids, block_ids < blocks, NO_INDEX),
        )
        better = _is_farther(max_dist, farthest_id, best, best_ids)
        best, best_ids = tl.where(better, max_dist, best), tl.where(better, farthest_id, best_ids)
    return farthest_blocks.argmax(best, best_ids)[1]
