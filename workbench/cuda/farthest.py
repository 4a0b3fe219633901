"""Exact farthest-point sampling: one pass over the points for each pick, or else `farthest_rounds`."""

from typing import Literal

import torch
import triton.language as tl
from torch import Tensor

from workbench.cuda import farthest_blocks, farthest_rounds, launch
from workbench.cuda.distances import fixed_dims, scan_layout, tile_distances
from workbench.cuda.launch import Kernel, clamp_index, cost, program_index

Method = Literal["passes", "rounds"]

_TILE = tl.constexpr(2048)
_MAX_WORK_FOR_PASSES = 1 << 26  # One block does this in about the time that the rounds take to launch.


def farthest_points(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """See `portable.farthest.farthest_points`."""
    return farthest_points_by(choose(points, n), points, valid, start, n)


def choose(points: Tensor, n: int) -> Method:
    """The method expected to be quicker. Both give the same results."""
    _, count, dims = points.shape
    is_long = min(n, count) * count * (dims + 8) > _MAX_WORK_FOR_PASSES
    return "rounds" if is_long and count > farthest_rounds.CANDIDATES.value else "passes"


def farthest_points_by(method: Method, points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """`farthest_points` by one method."""
    idx = start.new_full((len(points), n), -1)
    idx[:, 0] = start
    if method == "rounds":
        farthest_rounds.pick(points.contiguous(), valid, start, idx)
    else:
        _pick_by_passes(points.contiguous(), valid, idx)
    return idx


def _pick_by_passes(points: Tensor, valid: Tensor | None, idx: Tensor) -> None:
    (items, count, dims), n = points.shape, idx.shape[1]
    min_dists = points.new_full((items, count), torch.inf)
    if valid is not None:
        min_dists.masked_fill_(~valid, -1)
    scan_points, picks, work = scan_layout(points), min(n, count), cost(points, count * (dims + 8))
    steps_per_launch = launch.steps_per_program(points.device, work, picks)
    for step in range(1, picks, steps_per_launch):
        _pick.launch(
            items,
            work * steps_per_launch,
            *(points, scan_points, min_dists, idx, count, dims, n, step, min(step + steps_per_launch, picks)),
            DIMS=fixed_dims(points),
            warps=16,
        )


@Kernel
def _pick(
    first_program: tl.int64,
    points: tl.tensor,
    scan_points: tl.tensor,
    min_dists: tl.tensor,
    idx: tl.tensor,
    count: tl.int64,
    dims: tl.int64,
    n: tl.int64,
    first_step: tl.int64,
    last_step: tl.int64,
    DIMS: tl.constexpr,
) -> None:
    """One block makes the picks `first_step` to `last_step` of one item, into `idx` (N, n).

    `min_dists` (N, P) has each point's squared distance to the nearest pick, or -1 if it is picked or not
    valid. Each step updates it for the latest pick, and takes its first maximum as the next pick.
    """
    item, lanes = program_index(first_program), tl.arange(0, _TILE)
    cloud, item_dists = scan_points + item * count * dims, min_dists + item * count
    pick = tl.load(idx + item * n + first_step - 1).to(tl.int32)
    for step in range(first_step, last_step):
        origin = points + (item * count + clamp_index(pick, count)) * dims
        best, best_ids = tl.full((_TILE,), -1, points.dtype.element_ty), tl.zeros((_TILE,), tl.int32)
        for start in range(0, count, _TILE):
            tile_dists, present = tile_distances(origin, pick >= 0, cloud, start, lanes, count, dims, 0, DIMS)
            ids = (start + lanes).to(tl.int32)
            min_dist = farthest_blocks.update_min_dists(
                tl.load(item_dists + ids, present, -1), ids, pick, tile_dists
            )
            tl.store(item_dists + ids, min_dist, present)
            best, best_ids = tl.maximum(min_dist, best), tl.where(min_dist > best, ids, best_ids)
        tl.debug_barrier()  # The next step reads these distances.
        _, pick = farthest_blocks.argmax(best, best_ids)
        tl.store(idx + item * n + step, pick)
