"""Exact farthest-point sampling: a pass over the points for each pick or, where that takes long, `rounds`."""

from typing import Literal

import torch
import triton.language as tl
from torch import Tensor

from workbench.cuda import gaps, launch, rounds
from workbench.cuda.distances import fixed_dims, for_scanning, tile_distances
from workbench.cuda.launch import Kernel, clamped, cost, program_number

Method = Literal["passes", "rounds"]

_TILE = tl.constexpr(2048)
_MOST_FOR_PASSES = 1 << 26  # Work that one block should do in about the time that the rounds take to launch.


def farthest_points(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """See `portable.farthest.farthest_points`."""
    return farthest_points_by(choose(points, n), points, valid, start, n)


def choose(points: Tensor, n: int) -> Method:
    """The method expected to be quicker. Both give the same results."""
    _, count, dims = points.shape
    is_long = min(n, count) * count * (dims + 8) > _MOST_FOR_PASSES
    return "rounds" if is_long and count > rounds.CANDIDATES.value else "passes"


def farthest_points_by(method: Method, points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """`farthest_points` by one method."""
    idx = start.new_full((len(points), n), -1)
    idx[:, 0] = start
    if method == "rounds":
        rounds.pick(points.contiguous(), valid, start, idx)
    else:
        _pick_by_passes(points.contiguous(), valid, idx)
    return idx


def _pick_by_passes(points: Tensor, valid: Tensor | None, idx: Tensor) -> None:
    (items, count, dims), n = points.shape, idx.shape[1]
    all_gaps = points.new_full((items, count), torch.inf)
    if valid is not None:
        all_gaps.masked_fill_(~valid, -1)
    laid_out, picks, work = for_scanning(points), min(n, count), cost(points, count * (dims + 8))
    run = launch.steps_per_program(points.device, work, picks)
    for step in range(1, picks, run):
        _pick.launch(
            items,
            work * run,
            *(points, laid_out, all_gaps, idx, count, dims, n, step, min(step + run, picks)),
            DIMS=fixed_dims(points),
            warps=16,
        )


@Kernel
def _pick(
    first: tl.int64,
    points: tl.tensor,
    laid_out: tl.tensor,
    all_gaps: tl.tensor,
    idx: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
    first_step: tl.int64,
    last_step: tl.int64,
    DIMS: tl.constexpr,
) -> None:
    """One block has one item. At each step it lowers all gaps (N, P) by the last pick, and finds the next."""
    item, lanes = program_number(first), tl.arange(0, _TILE)
    cloud, own_gaps = laid_out + item * count * dims, all_gaps + item * count
    leader = tl.load(idx + item * n + first_step - 1).to(tl.int32)
    for step in range(first_step, last_step):
        origin = points + (item * count + clamped(leader, count)) * dims
        best, best_ids = tl.full((_TILE,), -1, points.dtype.element_ty), tl.zeros((_TILE,), tl.int32)
        for start in range(0, count, _TILE):
            near, present = tile_distances(origin, leader >= 0, cloud, start, lanes, count, dims, 0, DIMS)
            ids = (start + lanes).to(tl.int32)
            gap = gaps.lowered(tl.load(own_gaps + ids, present, -1), ids, leader, near)
            tl.store(own_gaps + ids, gap, present)
            best, best_ids = tl.maximum(gap, best), tl.where(gap > best, ids, best_ids)
        tl.debug_barrier()  # The next step reads these gaps.
        _, leader = gaps.farthest(best, best_ids)
        tl.store(idx + item * n + step, leader)
