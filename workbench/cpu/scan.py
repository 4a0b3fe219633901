"""The k nearest points by brute force: for few queries, or so many axes that a tree would rule out little."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import shortlist, simd
from workbench.cpu.distances import BLOCK, axis_term, lanes_within
from workbench.cpu.jit import kernel, unsigned
from workbench.cpu.shortlist import SearchJob
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import item_at

_TILE = 16  # Queries that share one pass over the points.
_GROUP = 4  # Queries that share each load of a coordinate.
_WIDTH = 16  # The points that a group measures at once. With more, the sums would not fit AVX2's registers.


def scan(
    job: SearchJob, points: np.ndarray, valid: np.ndarray, offsets: np.ndarray, k: int, pairs: int
) -> None:
    """Write up to k neighbors into `job`, from the rows of `points` (T, D), which `offsets` split into items.

    `pairs` is the number of distances that this takes.
    """
    dims, large_k = points.shape[1], shortlist.large_k_argument(k)
    blocks = simd.aligned_empty((-(-len(points) // BLOCK), dims, BLOCK), points.dtype)
    parallel_for(lambda *span: _fill_blocks(*span, points, valid, blocks), len(blocks), 8192 // dims)

    def work(start: int, stop: int) -> None:
        shortlists = shortlist.allocate(k, large_k, points.dtype, min(_TILE, stop - start))
        scratch = np.empty((_GROUP, BLOCK), points.dtype), np.empty(BLOCK, np.uint32)
        _scan(start, stop, job, blocks, offsets, k, large_k, *shortlists, *scratch)

    grain = 2_000_000 // (pairs * dims // len(job.query) + 200 * k)
    parallel_for(work, len(job.query), -(-grain // _GROUP) * _GROUP)


@kernel
def _fill_blocks(start: int, stop: int, points: np.ndarray, valid: np.ndarray, blocks: np.ndarray) -> None:
    """Copy `points` (T, D) into `blocks` (T / BLOCK, D, BLOCK). Unused lanes get NaN, within no bound."""
    for block in range(unsigned(start), unsigned(stop)):
        for lane in range(unsigned(BLOCK)):
            row = block * unsigned(BLOCK) + lane
            is_used = row < len(points) and (len(valid) == 0 or valid[row])
            for axis in range(unsigned(points.shape[1])):
                blocks[block, axis, lane] = points[row, axis] if is_used else np.nan


@kernel
def _scan(
    start: int,
    stop: int,
    job: SearchJob,
    blocks: np.ndarray,
    offsets: np.ndarray,
    k: int,
    large_k: int | None,
    best_dists: np.ndarray,
    best_ids: np.ndarray,
    table: np.ndarray,
    ids: np.ndarray,
) -> None:
    """Compare the queries `start:stop` with every block that holds points of their item, a tile at a time.

    `best_dists` and `best_ids` hold a shortlist for each query of a tile. `table` (_GROUP, BLOCK) and `ids`
    (BLOCK,) are scratch space for one block's distances and indices.
    """
    while start < stop:
        item = item_at(job.offsets, start)
        tile = min(_TILE, stop - start, job.offsets[item + 1] - start)
        first, end = offsets[item], offsets[item + 1]
        for i in range(tile):
            shortlist.reset(best_dists[i], best_ids[i], k, large_k, job.limit)
        for block in range(first // BLOCK, (end + BLOCK - 1) // BLOCK):
            row = block * BLOCK
            in_item = (1 << min(end - row, BLOCK)) - (1 << max(first - row, 0))
            for lane in range(BLOCK):
                ids[lane] = row + lane - first
            for group in range(0, tile, _GROUP):
                count = min(_GROUP, tile - group)
                _group_distances(
                    blocks[block], job.query[start + group], count, blocks.shape[1], job.cityblock, table
                )
                for i in range(group, group + count):
                    lanes = in_item & lanes_within(table[i - group], best_dists[i, 0])
                    shortlist.add_candidates(
                        best_dists[i], best_ids[i], large_k, lanes, table[i - group], ids
                    )
        for i in range(tile):
            result = job.dists[start + i], job.idx[start + i], job.first_indices[item]
            shortlist.write_result(best_dists[i], best_ids[i], k, large_k, *result)
        start += tile


@intrinsic
def _group_distances(
    _: Any, block: Any, query: Any, count: Any, dims: Any, cityblock: Any, table: Any
) -> Any:
    """Write the distances from `count` consecutive queries to the points of `block` (D, BLOCK) into `table`.

    The axes are added in order, as in `distances`. Several sums at once hide the latency of each addition.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, query, table = simd.array_pointers(context, builder, signature, args, 0, 1, 5)
        count, dims, cityblock = args[2:5]
        constant, zeros = dims.type, ir.VectorType(block.element_type, _WIDTH)(None)
        rows = [
            builder.select(builder.icmp_signed("<", constant(i), count), constant(i), constant(0))
            for i in range(_GROUP)
        ]
        queries = [simd.advance(builder, query, builder.mul(row, dims)) for row in rows]

        def measure(first_lane: int, is_squared: bool) -> None:
            totals = [cgutils.alloca_once_value(builder, zeros) for _ in queries]
            with cgutils.for_range(builder, dims) as loop:
                start = builder.add(builder.mul(loop.index, constant(BLOCK)), constant(first_lane))
                coords = simd.load_vector(builder, block, start, _WIDTH)
                for point, total in zip(queries, totals, strict=True):
                    own = simd.broadcast(builder, simd.load(builder, point, loop.index), _WIDTH)
                    term = axis_term(builder, builder.fsub(coords, own), is_squared)
                    builder.store(builder.fadd(builder.load(total), term), total)
            for i, total in enumerate(totals):
                simd.store_vector(builder, builder.load(total), table, constant(i * BLOCK + first_lane))

        with builder.if_else(cityblock) as branches:
            for branch, is_squared in zip(branches, (False, True), strict=True):
                with branch:
                    for first_lane in range(0, BLOCK, _WIDTH):
                        measure(first_lane, is_squared)

    return types.void(block, query, types.intp, types.intp, types.boolean, table), generate
