"""Exact farthest-point sampling, with one pass over the points for each pick.

A small cloud belongs to one block, which makes many picks in a launch. A large one is spread over many
blocks, and the end of a launch is their barrier: no block ever waits for another.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.distances import fixed_dims, for_scanning, tile_distances
from workbench.cuda.launch import Kernel, ceil_div, clamped, cost, program_number

_BLOCK = tl.constexpr(2048)
_MOST_PARTS = 512  # At most a block's width, as every block compares the leaders of them all.
_ONE_BLOCK = 3 << 15  # A block passes over this many coordinates in about the time of one launch.


def farthest_points(points: Tensor, sound: Tensor | None, start: Tensor, n: int) -> Tensor:
    """See `portable.farthest.farthest_points`."""
    items, count, dims = points.shape
    parts = 1 if count * dims <= _ONE_BLOCK else _MOST_PARTS
    span = ceil_div(count, parts * _BLOCK.value) * _BLOCK.value
    parts, work = ceil_div(count, span), cost(points, span * (dims + 8))
    gaps = points.new_full((items, count), torch.inf)
    if sound is not None:
        gaps.masked_fill_(~sound, -1)
    idx = start.new_full((items, n), -1)
    reaches, leaders = points.new_zeros((2, items, parts)), start[:, None].repeat(2, 1, parts)
    points, picks = points.contiguous(), min(n, count)
    laid_out = for_scanning(points)
    run = 1 if parts > 1 else max(launch.WORK_PER_PROCESSOR // 4 // work, 1)
    for turn, step in enumerate(range(0, picks, run)):
        _pick.launch(
            items * parts,
            work * min(run, picks),
            *(points, laid_out, gaps, reaches, leaders, idx),
            *(items, count, dims, span, n, step, min(step + run, picks), turn % 2),
            DIMS=fixed_dims(points),
            warps=16,
        )
    return idx


@Kernel
def _pick(
    first: tl.int64,
    points: tl.tensor,
    laid_out: tl.tensor,
    gaps: tl.tensor,
    reaches: tl.tensor,
    leaders: tl.tensor,
    idx: tl.tensor,
    items: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    span: tl.int64,
    n: tl.int64,
    first_step: tl.int64,
    last_step: tl.int64,
    side: tl.int64,
    DIMS: tl.constexpr,
) -> None:
    """Pick the farthest of the parts' leaders, then lower the gaps in one part and find its next leader.

    `gaps` (N, P) are squared distances to the nearest pick; -1 once picked. `leaders` and their gaps,
    `reaches`, are (2, N, parts): a launch reads one `side` and writes the other, so blocks never race.
    """
    program, parts = program_number(first), tl.cdiv(count, span)
    item, part = program // parts, program % parts
    lanes = tl.arange(0, _BLOCK)
    before = (side * items + item) * parts + lanes
    reach, leader = _farthest(
        tl.load(reaches + before, lanes < parts, -1), tl.load(leaders + before, lanes < parts, 0), count
    )
    cloud, own_gaps = laid_out + item * count * dims, gaps + item * count
    for step in range(first_step, last_step):
        tl.store(idx + item * n + step, leader, part == 0)
        origin = points + (item * count + clamped(leader, count)) * dims
        best, best_ids = tl.full((_BLOCK,), -1, reach.dtype), tl.zeros((_BLOCK,), tl.int64)
        for start in range(part * span, tl.minimum((part + 1) * span, count), _BLOCK):
            near, present = tile_distances(origin, leader >= 0, cloud, start, lanes, count, dims, 0, DIMS)
            ids = start + lanes.to(tl.int64)
            gap = tl.load(own_gaps + ids, present, -1)
            gap = tl.where(ids == leader, -1, tl.where(near < gap, near, gap))
            tl.store(own_gaps + ids, gap, present)
            best, best_ids = tl.maximum(gap, best), tl.where(gap > best, ids, best_ids)
        tl.debug_barrier()  # The next step reads these gaps.
        reach, leader = _farthest(best, best_ids, count)
    after = ((1 - side) * items + item) * parts + part
    tl.store(reaches + after, reach)
    tl.store(leaders + after, leader)


@triton.jit
def _farthest(gaps: tl.tensor, ids: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The largest gap and the first point that has it; -1 if no point is left."""
    reach = tl.max(gaps, 0)
    return reach, tl.where(reach < 0, -1, tl.min(tl.where(gaps == reach, ids, count), 0))
