"""Any k, by selection from a table of distances. Each step spreads even one query over the whole device.

`topk` breaks ties as it likes, so it only finds each row's k-th smallest key. The entries below that, and the
first of those equal to it, are then collected in index order and sorted stably.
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
    for_scanning,
    limit_key,
    tile_distances,
)
from workbench.cuda.launch import Kernel, ceil_div, cost, program_number, selected
from workbench.cuda.request import SCRATCH, Found, Request

_TILE = tl.constexpr(512)
_CHUNK = tl.constexpr(2048)
_SHORT_ROW = 2048  # Sorting one takes a single launch, where selecting takes a dozen.


def search(request: Request) -> Found:
    count = request.points.shape[1]
    laid_out = request._replace(points=for_scanning(request.points))
    # An entry that gets sorted takes several times its own room.
    rows = SCRATCH // (count + 8 * (count if _sorts_all(count, request.k) else request.k))
    return laid_out.in_tiles(rows, lambda tile: _answer(tile, count))


def _sorts_all(count: int, k: int) -> bool:
    return count <= max(2 * k, _SHORT_ROW)


def _answer(request: Request, count: int) -> Found:
    (items, queries, dims), dtype, k = request.query.shape, request.query.dtype, request.k
    infinity, rows = limit_key(torch.inf, dtype), launch.rows_per_program(queries, 4)
    keys = request.query.new_empty((items, queries, count), dtype=KEY_TYPES[dtype])
    _tabulate.launch(
        items * ceil_div(queries, rows) * ceil_div(count, _TILE.value),
        cost(request.points, rows * _TILE.value * dims),
        request.query.contiguous(),
        request.mask(request.query_mask),
        request.points,
        request.mask(request.valid),
        keys,
        *(queries, count, dims, int(request.cityblock), limit_key(request.limit, dtype), infinity + 1),
        DIMS=fixed_dims(request.query),
        ROWS=rows,
        warps=4,
    )
    if _sorts_all(count, k):
        keys, idx = (part[..., :k] for part in keys.sort(stable=True))
    else:
        keys, ids = _smallest(keys, k)
        keys, order = keys.sort(stable=True)
        idx = ids.gather(-1, order)
    return keys.clamp(max=infinity).view(dtype), idx.masked_fill(keys > infinity, -1)


def _smallest(keys: Tensor, k: int) -> Found:
    """Each row's k smallest keys and their columns, with equal keys in the order of their columns."""
    *batch, count = keys.shape
    rows, chunks = batch[0] * batch[1], ceil_div(count, _CHUNK.value)
    last = keys.topk(k, largest=False, sorted=False).values.amax(-1).contiguous()
    tallies = keys.new_empty((rows, 2, chunks), dtype=torch.int64)
    _tally.launch(rows * chunks, 8 * _CHUNK.value, keys, last, tallies, count, warps=8)
    kept, ids = keys.new_empty((*batch, k)), keys.new_empty((*batch, k), dtype=torch.int64)
    totals = tallies.view(rows, -1).cumsum(1)
    _collect.launch(rows * chunks, 32 * _CHUNK.value, keys, last, totals, kept, ids, count, k, warps=8)
    return kept, ids


@Kernel
def _tabulate(
    first: tl.int64,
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
    """One tile of the table (N, Q, P), with `missing` for the pairs that are not allowed."""
    program, groups, tiles = program_number(first), tl.cdiv(queries, ROWS), tl.cdiv(count, _TILE)
    item = program // groups // tiles
    own = program % groups * ROWS + tl.arange(0, ROWS)[:, None]
    start, lanes = program // groups % tiles * _TILE, tl.arange(0, _TILE)[None, :]
    rows, inside = item * queries + own, own < queries
    own_query, cloud = query + rows * dims, points + item * count * dims
    near, present = tile_distances(own_query, inside, cloud, start, lanes, count, dims, cityblock, DIMS)
    tile = as_keys(near)
    allowed = selected(query_mask, rows, inside) & selected(valid, item * count + start + lanes, present)
    tile = tl.where(allowed & (tile <= limit.to(tile.dtype)), tile, missing.to(tile.dtype))
    tl.store(keys + rows * count + start + lanes, tile, inside & present)


@triton.jit
def _compare(program: tl.tensor, keys: tl.tensor, last: tl.tensor, count: tl.tensor) -> tl.tuple:
    """A program's chunk of a row: columns, keys, and which keys are below and equal to the row's `last`."""
    chunks = tl.cdiv(count, _CHUNK)
    row, columns = program // chunks, program % chunks * _CHUNK + tl.arange(0, _CHUNK)
    own, bound = tl.load(keys + row * count + columns, columns < count, 0), tl.load(last + row)
    return columns, own, (columns < count) & (own < bound), (columns < count) & (own == bound)


@Kernel
def _tally(first: tl.int64, keys: tl.tensor, last: tl.tensor, tallies: tl.tensor, count: tl.int64) -> None:
    """(rows, 2, chunks) how many keys of each chunk are below the last one to keep, and how many equal it."""
    program, chunks = program_number(first), tl.cdiv(count, _CHUNK)
    _, _, below, level = _compare(program, keys, last, count)
    tally = tallies + program // chunks * 2 * chunks + program % chunks
    tl.store(tally, tl.sum(below.to(tl.int32), 0))
    tl.store(tally + chunks, tl.sum(level.to(tl.int32), 0))


@Kernel
def _collect(
    first: tl.int64,
    keys: tl.tensor,
    last: tl.tensor,
    totals: tl.tensor,
    kept: tl.tensor,
    ids: tl.tensor,
    count: tl.int64,
    k: tl.int64,
) -> None:
    """The running `totals` of the tallies give each key its place: first all below, then the equal ones."""
    program, chunks = program_number(first), tl.cdiv(count, _CHUNK)
    columns, own, below, level = _compare(program, keys, last, count)
    row = program // chunks
    total = totals + row * 2 * chunks + program % chunks
    # Two counts in one scan. Each stays below 2^16.
    counts = tl.cumsum(below.to(tl.int32) + (level.to(tl.int32) << 16), 0)
    before_below, before_level = tl.load(total - 1, program % chunks > 0, 0), tl.load(total + chunks - 1)
    places = tl.where(below, before_below + (counts & 0xFFFF), before_level + (counts >> 16)) - 1
    keeping = (below | level) & (places < k)
    tl.store(kept + row * k + places, own, keeping)
    tl.store(ids + row * k + places, columns, keeping)
