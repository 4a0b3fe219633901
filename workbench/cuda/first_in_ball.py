"""The first points, by index, inside a ball around each query: a scan that stops when it has enough."""

import torch
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.distances import as_keys, fixed_dims, limit_key, scan_layout, tile_distances
from workbench.cuda.launch import Kernel, ceil_div, cost, load_mask, program_index, tensor_or_null

MAX_SCAN_PER_NEIGHBOR = 4096  # See `portable.first_in_ball`.

_TILE = tl.constexpr(128)


def first_in_ball(
    query: Tensor, query_mask: Tensor, points: Tensor, valid: Tensor | None, k: int, limit: float
) -> Tensor:
    """See `portable.first_in_ball.first_in_ball`."""
    (items, queries, dims), count = query.shape, points.shape[1]
    idx = query.new_full((items, queries, k), -1, dtype=torch.int64)
    rows = launch.rows_per_program(queries, 1)
    _fill_balls.launch(
        items * ceil_div(queries, rows),
        rows * count * (cost(points, dims) + 8),
        *(query.contiguous(), query_mask.contiguous(), scan_layout(points)),
        *(tensor_or_null(valid, torch.bool, query.device), idx),
        *(queries, count, dims, k, limit_key(limit, query.dtype)),
        DIMS=fixed_dims(points),
        ROWS=rows,
    )
    return idx


@Kernel
def _fill_balls(
    first_program: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
    points: tl.tensor,
    valid: tl.tensor,
    idx: tl.tensor,
    queries: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    k: tl.int64,
    limit: tl.int64,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """One warp takes ROWS queries of one item through its points in order, until each has k or none is left.

    A running count across the lanes gives each point inside a ball its slot in `idx` (N, Q, k).
    """
    program, groups = program_index(first_program), tl.cdiv(queries, ROWS)
    item, local_rows = program // groups, program % groups * ROWS + tl.arange(0, ROWS)[:, None]
    rows, lanes = item * queries + local_rows, tl.arange(0, _TILE)[None, :]
    is_active = load_mask(query_mask, rows, local_rows < queries)
    centers, cloud = query + rows * dims, points + item * count * dims
    num_found, start = tl.where(is_active, 0, k), tl.zeros((), tl.int64)
    while (start < count) & (tl.min(num_found) < k):
        dists, present = tile_distances(centers, is_active, cloud, start, lanes, count, dims, 0, DIMS)
        in_ball = load_mask(valid, item * count + start + lanes, present) & (as_keys(dists) <= limit)
        slots = num_found + tl.cumsum(in_ball.to(tl.int32), 1) - 1
        tl.store(idx + rows * k + slots, start + lanes, in_ball & (slots < k))
        num_found += tl.sum(in_ball.to(tl.int32), 1)[:, None]
        start += _TILE
