"""Brute-force search that keeps only a `top_k` list: for small clouds, few queries or many axes."""

from functools import partial

import triton.language as tl

from workbench.cuda import launch, top_k
from workbench.cuda.device import num_processors
from workbench.cuda.distances import as_keys, fixed_dims, limit_key, scan_layout, tile_distances
from workbench.cuda.launch import Kernel, ceil_div, cost, load_mask, program_index
from workbench.cuda.search_args import MAX_SCRATCH_ELEMENTS, SearchArgs, SearchResult

MAX_K = 128  # Beyond this, filling the list costs more than selecting from a table.

_TILE = tl.constexpr(128)
_TILE_STRIDE = tl.constexpr(1_000_003)  # A prime above any number of tiles.
_POINTS_PER_ENTRY = 64  # With fewer points for each of its k results, a part is not worth merging.


def search(args: SearchArgs) -> SearchResult:
    """Compare every query with every point.

    The cloud is cut into parts if the queries alone would not fill the device, or if one warp would take too
    long over all of it. A second kernel then merges the parts' results.
    """
    (items, queries, dims), count, k = args.query.shape, args.points.shape[1], args.k
    # With many axes, several queries share each point that a warp loads.
    rows = launch.rows_per_program(queries, 1 if fixed_dims(args.points) else 4)
    work_per_point = rows * (cost(args.points, dims) + 4 * k)  # At worst, k entries from every tile.
    warps = launch.WARPS_PER_PROCESSOR
    parts_to_fill = num_processors(args.query.device) * warps // (items * ceil_div(queries, rows))
    parts = max(
        min(parts_to_fill, count // (_POINTS_PER_ENTRY * max(k, 16))),
        ceil_div(count * work_per_point * warps, launch.WORK_PER_PROCESSOR),
    )
    part_size = ceil_div(count, parts * _TILE.value) * _TILE.value
    scan_points = args._replace(points=scan_layout(args.points))
    parts = ceil_div(count, part_size)
    search_tile = partial(
        _search_tile, count=count, rows=rows, part_size=part_size, work=part_size * work_per_point
    )
    return (
        search_tile(scan_points)
        if parts == 1
        else scan_points.in_tiles(MAX_SCRATCH_ELEMENTS // (4 * parts * k), search_tile)
    )


def _search_tile(args: SearchArgs, count: int, rows: int, part_size: int, work: int) -> SearchResult:
    (items, queries, dims), k, parts = args.query.shape, args.k, ceil_div(count, part_size)
    limit, depth = limit_key(args.limit, args.query.dtype), top_k.depth_for(k)
    result = args.new_result(parts)
    _scan.launch(
        items * ceil_div(queries, rows) * parts,
        work,
        args.query.contiguous(),
        args.mask_or_null(args.query_mask),
        args.points,
        args.mask_or_null(args.valid),
        *result,
        *(queries, count, dims, part_size, k, int(args.cityblock), limit),
        DIMS=fixed_dims(args.query),
        ROWS=rows,
        DEPTH=depth,
    )
    if parts == 1:
        return result
    merged, rows = args.new_result(), launch.rows_per_program(items * queries, 1)
    _merge.launch(
        ceil_div(items * queries, rows),
        rows * parts * k * 4 * k,
        *result,
        *merged,
        *(items * queries, parts * k, k, limit),
        ROWS=rows,
        DEPTH=depth,
    )
    return merged


@Kernel
def _scan(
    first_program: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
    points: tl.tensor,
    valid: tl.tensor,
    dists: tl.tensor,
    idx: tl.tensor,
    queries: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    part_size: tl.int64,
    k: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One warp takes ROWS queries of one item through `part_size` of its points, into (N, Q, parts, k).

    The tiles come in a shuffled order: along a sorted cloud, each would replace the whole list.
    """
    program, parts, groups = program_index(first_program), tl.cdiv(count, part_size), tl.cdiv(queries, ROWS)
    item, part = program // parts // groups, program % parts
    local_rows = program // parts % groups * ROWS + tl.arange(0, ROWS)[:, None]
    rows, in_bounds = item * queries + local_rows, local_rows < queries
    is_active = load_mask(query_mask, rows, in_bounds)
    best = top_k.empty(is_active, limit, k, dists, DEPTH)
    tiles = tl.cdiv(tl.minimum(part_size, count - part * part_size), _TILE)
    query_pointers, cloud, lanes = (
        query + rows * dims,
        points + item * count * dims,
        tl.arange(0, _TILE)[None, :],
    )
    stride, tile = _TILE_STRIDE % tiles, tl.zeros((), tl.int64)
    for _ in range(tiles):
        start = part * part_size + tile * _TILE
        tile_dists, present = tile_distances(
            query_pointers, is_active, cloud, start, lanes, count, dims, cityblock, DIMS
        )
        present = load_mask(valid, item * count + start + lanes, present)
        best = top_k.insert(best, top_k.mask_out(~present, as_keys(tile_dists)), start.to(tl.int32) + lanes)
        tile += tl.where(tile + stride < tiles, stride, stride - tiles)
    slot = (rows * parts + part) * k
    top_k.store(best, dists + slot, idx + slot, in_bounds, k)


@Kernel
def _merge(
    first_program: tl.int64,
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
    rows = program_index(first_program) * ROWS + tl.arange(0, ROWS)[:, None]
    in_bounds = rows < queries
    best = top_k.empty(in_bounds, limit, k, dists, DEPTH)
    for start in range(0, width, _TILE):
        columns = start + tl.arange(0, _TILE)[None, :]
        present = in_bounds & (columns < width)
        ids = tl.load(part_idx + rows * width + columns, present, -1).to(tl.int32)
        keys = as_keys(tl.load(part_dists + rows * width + columns, present, 0))
        best = top_k.insert(best, top_k.mask_out(ids < 0, keys), ids)
    top_k.store(best, dists + rows * k, idx + rows * k, in_bounds, k)
