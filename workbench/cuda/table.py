"""Brute-force search for any k, by selection from a full table of distances.

Each step spreads even one query over the whole device. `torch.topk` breaks ties arbitrarily, so it only finds
each row's k-th smallest key. The entries below that key, and the first of those equal to it, are then
collected in index order and sorted stably.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda import launch
from workbench.cuda.distances import (
    KEY_TYPES,
    as_keys,
    fixed_dims,
    limit_key,
    scan_layout,
    tile_distances,
)
from workbench.cuda.launch import Kernel, ceil_div, cost, load_mask, program_index
from workbench.cuda.search_args import MAX_SCRATCH_ELEMENTS, SearchArgs, SearchResult

_TILE = tl.constexpr(512)
_CHUNK = tl.constexpr(2048)
_SHORT_ROW = 2048  # Sorting one takes a single launch, where selecting takes a dozen.


def search(args: SearchArgs) -> SearchResult:
    count = args.points.shape[1]
    scan_points = args._replace(points=scan_layout(args.points))
    # Sorting an entry takes several times its own memory.
    rows = MAX_SCRATCH_ELEMENTS // (count + 8 * (count if _is_sorted_whole(count, args.k) else args.k))
    return scan_points.in_tiles(rows, lambda tile: _search_tile(tile, count))


def _is_sorted_whole(count: int, k: int) -> bool:
    return count <= max(2 * k, _SHORT_ROW)


def _search_tile(args: SearchArgs, count: int) -> SearchResult:
    (items, queries, dims), dtype, k = args.query.shape, args.query.dtype, args.k
    infinity, rows = limit_key(torch.inf, dtype), launch.rows_per_program(queries, 4)
    keys = args.query.new_empty((items, queries, count), dtype=KEY_TYPES[dtype])
    _fill_table.launch(
        items * ceil_div(queries, rows) * ceil_div(count, _TILE.value),
        cost(args.points, rows * _TILE.value * dims),
        args.query.contiguous(),
        args.mask_or_null(args.query_mask),
        args.points,
        args.mask_or_null(args.valid),
        keys,
        *(queries, count, dims, int(args.cityblock), limit_key(args.limit, dtype), infinity + 1),
        DIMS=fixed_dims(args.query),
        ROWS=rows,
        warps=4,
    )
    if _is_sorted_whole(count, k):
        keys, idx = (part[..., :k] for part in keys.sort(stable=True))
    else:
        keys, ids = _smallest(keys, k)
        keys, order = keys.sort(stable=True)
        idx = ids.gather(-1, order)
    return keys.clamp(max=infinity).view(dtype), idx.masked_fill(keys > infinity, -1)


def _smallest(keys: Tensor, k: int) -> SearchResult:
    """Each row's k smallest keys and their columns, with equal keys in the order of their columns."""
    *batch, count = keys.shape
    rows, chunks = batch[0] * batch[1], ceil_div(count, _CHUNK.value)
    kth_key = keys.topk(k, largest=False, sorted=False).values.amax(-1).contiguous()
    chunk_counts = keys.new_empty((rows, 2, chunks), dtype=torch.int64)
    _count_keys.launch(rows * chunks, 8 * _CHUNK.value, keys, kth_key, chunk_counts, count, warps=8)
    kept, ids = keys.new_empty((*batch, k)), keys.new_empty((*batch, k), dtype=torch.int64)
    totals = chunk_counts.view(rows, -1).cumsum(1)
    _collect_keys.launch(
        rows * chunks, 32 * _CHUNK.value, keys, kth_key, totals, kept, ids, count, k, warps=8
    )
    return kept, ids


@Kernel
def _fill_table(
    first_program: tl.int64,
    query: tl.tensor,
    query_mask: tl.tensor,
    points: tl.tensor,
    valid: tl.tensor,
    keys: tl.tensor,
    queries: tl.int64,
    count: tl.int64,
    dims: tl.int64,
    cityblock: tl.int32,
    limit: tl.int64,
    missing: tl.int64,
    DIMS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Write one tile of the table of keys (N, Q, P), with `missing` for masked or too distant pairs."""
    program, groups, tiles = program_index(first_program), tl.cdiv(queries, ROWS), tl.cdiv(count, _TILE)
    item = program // groups // tiles
    local_rows = program % groups * ROWS + tl.arange(0, ROWS)[:, None]
    start, lanes = program // groups % tiles * _TILE, tl.arange(0, _TILE)[None, :]
    rows, in_bounds = item * queries + local_rows, local_rows < queries
    query_pointers, cloud = query + rows * dims, points + item * count * dims
    tile_dists, present = tile_distances(
        query_pointers, in_bounds, cloud, start, lanes, count, dims, cityblock, DIMS
    )
    tile = as_keys(tile_dists)
    allowed = load_mask(query_mask, rows, in_bounds) & load_mask(valid, item * count + start + lanes, present)
    tile = tl.where(allowed & (tile <= limit.to(tile.dtype)), tile, missing.to(tile.dtype))
    tl.store(keys + rows * count + start + lanes, tile, in_bounds & present)


@triton.jit
def _compare_chunk(program: tl.tensor, keys: tl.tensor, kth_key: tl.tensor, count: tl.tensor) -> tl.tuple:
    """A program's chunk of a row: its columns, its keys, and which are below and equal to `kth_key`."""
    chunks = tl.cdiv(count, _CHUNK)
    row, columns = program // chunks, program % chunks * _CHUNK + tl.arange(0, _CHUNK)
    chunk_keys, bound = tl.load(keys + row * count + columns, columns < count, 0), tl.load(kth_key + row)
    return (
        columns,
        chunk_keys,
        (columns < count) & (chunk_keys < bound),
        (columns < count) & (chunk_keys == bound),
    )


@Kernel
def _count_keys(
    first_program: tl.int64, keys: tl.tensor, kth_key: tl.tensor, chunk_counts: tl.tensor, count: tl.int64
) -> None:
    """Write `chunk_counts` (rows, 2, chunks): how many keys are below `kth_key`, and how many equal it."""
    program, chunks = program_index(first_program), tl.cdiv(count, _CHUNK)
    _, _, below, equal = _compare_chunk(program, keys, kth_key, count)
    chunk_count = chunk_counts + program // chunks * 2 * chunks + program % chunks
    tl.store(chunk_count, tl.sum(below.to(tl.int32), 0))
    tl.store(chunk_count + chunks, tl.sum(equal.to(tl.int32), 0))


@Kernel
def _collect_keys(
    first_program: tl.int64,
    keys: tl.tensor,
    kth_key: tl.tensor,
    totals: tl.tensor,
    kept: tl.tensor,
    ids: tl.tensor,
    count: tl.int64,
    k: tl.int64,
) -> None:
    """Compact the k smallest keys into `kept` (rows, k), and their columns into `ids`.

    `totals` is the cumulative sum of `chunk_counts`, so the keys below `kth_key` come before the equal ones.
    """
    program, chunks = program_index(first_program), tl.cdiv(count, _CHUNK)
    columns, chunk_keys, below, equal = _compare_chunk(program, keys, kth_key, count)
    row = program // chunks
    total = totals + row * 2 * chunks + program % chunks
    # Two counts in one scan. Each stays below 2^16.
    counts = tl.cumsum(below.to(tl.int32) + (equal.to(tl.int32) << 16), 0)
    before_below, before_equal = tl.load(total - 1, program % chunks > 0, 0), tl.load(total + chunks - 1)
    slots = tl.where(below, before_below + (counts & 0xFFFF), before_equal + (counts >> 16)) - 1
    is_kept = (below | equal) & (slots < k)
    tl.store(kept + row * k + slots, chunk_keys, is_kept)
    tl.store(ids + row * k + slots, columns, is_kept)
