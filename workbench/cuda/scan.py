"""Every query against every point, keeping only shortlists: for small clouds, few queries or many axes."""

from functools import partial

import triton.language as tl

from workbench.cuda import launch, shortlist
from workbench.cuda.device import processors
from workbench.cuda.distances import as_keys, fixed_dims, for_scanning, limit_key, tile_distances
from workbench.cuda.launch import Kernel, ceil_div, cost, program_number, selected
from workbench.cuda.request import SCRATCH, Found, Request

LARGEST_K = 128  # Beyond this, filling the list costs more than selecting from a table.

_TILE = tl.constexpr(128)
_SHUFFLE = tl.constexpr(1_000_003)  # A prime above any number of tiles.
_POINTS_PER_ENTRY = 64  # A part with fewer points for each of its k results is not worth its merging.


def search(request: Request) -> Found:
    """The cloud is cut into parts where the queries alone would not fill the device, or a warp would take
    too long over the whole of it."""
    (items, queries, dims), count, k = request.query.shape, request.points.shape[1], request.k
    # With many axes, several queries share each point that a warp loads.
    rows = launch.rows_per_program(queries, 1 if fixed_dims(request.points) else 4)
    work_per_point = rows * (cost(request.points, dims) + 4 * k)  # At worst, k entries from every tile.
    warps = launch.WARPS_PER_PROCESSOR
    to_fill = processors(request.query.device) * warps // (items * ceil_div(queries, rows))
    parts = max(
        min(to_fill, count // (_POINTS_PER_ENTRY * max(k, 16))),
        ceil_div(count * work_per_point * warps, launch.WORK_PER_PROCESSOR),
    )
    span = ceil_div(count, parts * _TILE.value) * _TILE.value
    laid_out = request._replace(points=for_scanning(request.points))
    parts = ceil_div(count, span)
    answer = partial(_answer, count=count, rows=rows, span=span, work=span * work_per_point)
    return answer(laid_out) if parts == 1 else laid_out.in_tiles(SCRATCH // (4 * parts * k), answer)


def _answer(request: Request, count: int, rows: int, span: int, work: int) -> Found:
    (items, queries, dims), k, parts = request.query.shape, request.k, ceil_div(count, span)
    limit, depth = limit_key(request.limit, request.query.dtype), shortlist.depth_for(k)
    found = request.results(parts)
    _scan.launch(
        items * ceil_div(queries, rows) * parts,
        work,
        request.query.contiguous(),
        request.mask(request.query_mask),
        request.points,
        request.mask(request.valid),
        *found,
        *(queries, count, dims, span, k, int(request.cityblock), limit),
        DIMS=fixed_dims(request.query),
        ROWS=rows,
        DEPTH=depth,
    )
    if parts == 1:
        return found
    merged, rows = request.results(), launch.rows_per_program(items * queries, 1)
    _merge.launch(
        ceil_div(items * queries, rows),
        rows * parts * k * 4 * k,
        *found,
        *merged,
        *(items * queries, parts * k, k, limit),
        ROWS=rows,
        DEPTH=depth,
    )
    return merged


@Kernel
def _scan(
    first: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
    points: tl.tensor,
    valid: tl.tensor,
    dists: tl.tensor,
    idx: tl.tensor,
    queries: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    span: tl.int64,
    k: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One warp takes ROWS queries of one item through `span` of its points, into (N, Q, parts, k).

    The tiles come in a shuffled order: along a sorted cloud, each would replace the whole list.
    """
    program, parts, groups = program_number(first), tl.cdiv(count, span), tl.cdiv(queries, ROWS)
    item, part = program // parts // groups, program % parts
    own = program // parts % groups * ROWS + tl.arange(0, ROWS)[:, None]
    rows, inside = item * queries + own, own < queries
    asking = selected(query_mask, rows, inside)
    found = shortlist.empty(asking, limit, k, dists, DEPTH)
    tiles = tl.cdiv(tl.minimum(span, count - part * span), _TILE)
    own_query, cloud, lanes = query + rows * dims, points + item * count * dims, tl.arange(0, _TILE)[None, :]
    stride, tile = _SHUFFLE % tiles, tl.zeros((), tl.int64)
    for _ in range(tiles):
        start = part * span + tile * _TILE
        near, present = tile_distances(own_query, asking, cloud, start, lanes, count, dims, cityblock, DIMS)
        present = selected(valid, item * count + start + lanes, present)
        found = shortlist.offer(found, shortlist.unless(~present, as_keys(near)), start.to(tl.int32) + lanes)
        tile += tl.where(tile + stride < tiles, stride, stride - tiles)
    place = (rows * parts + part) * k
    shortlist.write_out(found, dists + place, idx + place, inside, k)


@Kernel
def _merge(
    first: tl.int64,
    part_dists: tl.tensor,
    part_idx: tl.tensor,
    dists: tl.tensor,
    idx: tl.tensor,
    queries: tl.int64,
    width: tl.int64,
    k: tl.int64,
    limit: tl.int64,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The best k of each query's `width` results from all the parts."""
    rows = program_number(first) * ROWS + tl.arange(0, ROWS)[:, None]
    inside = rows < queries
    found = shortlist.empty(inside, limit, k, dists, DEPTH)
    for start in range(0, width, _TILE):
        columns = start + tl.arange(0, _TILE)[None, :]
        present = inside & (columns < width)
        ids = tl.load(part_idx + rows * width + columns, present, -1).to(tl.int32)
        keys = as_keys(tl.load(part_dists + rows * width + columns, present, 0))
        found = shortlist.offer(found, shortlist.unless(ids < 0, keys), ids)
    shortlist.write_out(found, dists + rows * k, idx + rows * k, inside, k)
