"""Exact farthest-point sampling of small clouds, with one vectorized pass over the points for each pick."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.distances import dims_argument
from workbench.cpu.jit import kernel, unsigned
from workbench.cpu.threads import parallel_for

MAX_COORDINATES = 3 << 12  # In one item. With more, a tree skips enough of each pass to be quicker.

_WIDTH = 16


def pick_by_passes(
    points: np.ndarray, valid: np.ndarray, offsets: np.ndarray, pick_offsets: np.ndarray, idx: np.ndarray
) -> None:
    """Fill in `idx` after each item's first pick. See `farthest._pick`."""
    dims, sizes = points.shape[1], np.diff(offsets)
    shape = -(-int(sizes.max()) // _WIDTH), dims + 1, _WIDTH

    def work(start: int, stop: int) -> None:
        blocks = simd.aligned_empty(shape, points.dtype)
        _pick(start, stop, points, valid, offsets, dims_argument(dims), blocks, pick_offsets, idx)

    steps = int(sizes @ np.minimum(np.diff(pick_offsets), sizes))
    parallel_for(work, len(sizes), 12_000_000 * len(sizes) // (dims * steps + 100 * len(points) + 1))


@kernel
def _pick(
    start: int,
    stop: int,
    points: np.ndarray,
    valid: np.ndarray,
    offsets: np.ndarray,
    runtime_dims: int | None,
    blocks: np.ndarray,
    pick_offsets: np.ndarray,
    idx: np.ndarray,
) -> None:
    """Make all the picks of the items `start:stop`.

    `blocks` (any, D + 1, _WIDTH) is scratch space for one item's points, axis by axis. After the axes comes
    each point's squared distance to the nearest pick, or -1 if it is picked or not valid.
    """
    dims = 3 if runtime_dims is None else runtime_dims
    for item in range(start, stop):
        offset, size = offsets[item], offsets[item + 1] - offsets[item]
        picks, num_blocks, num_valid = idx[pick_offsets[item] : pick_offsets[item + 1]], -(-size // _WIDTH), 0
        for i in range(num_blocks * _WIDTH):
            is_used = i < size and (len(valid) == 0 or valid[offset + i])
            block, lane = unsigned(i // _WIDTH), unsigned(i % _WIDTH)
            for axis in range(dims):
                blocks[block, axis, lane] = points[unsigned(offset + i), axis] if is_used else 0
            blocks[block, dims, lane] = np.inf if is_used else -1
            num_valid += is_used
        for step in range(min(len(picks), num_valid) - 1):
            last = picks[step]
            blocks[last // _WIDTH, dims, last % _WIDTH] = -1
            picks[step + 1] = _update_and_find_farthest(blocks, num_blocks, points[offset + last], dims)


@intrinsic
def _update_and_find_farthest(_: Any, blocks: Any, num_blocks: Any, point: Any, dims: Any) -> Any:
    """Lower the distances in `blocks` to those from `point`. Return the index of the first of the largest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blocks, point = simd.array_pointers(context, builder, signature, args, 0, 2)
        num_blocks, dims = args[1], args[3]
        floats, integers = ir.VectorType(blocks.element_type, _WIDTH), ir.VectorType(cgutils.int32_t, _WIDTH)
        width = dims.type(_WIDTH)
        largest = cgutils.alloca_once_value(builder, floats([-1.0] * _WIDTH))
        farthest = cgutils.alloca_once_value(builder, integers(None))
        ids = cgutils.alloca_once_value(builder, integers([*range(_WIDTH)]))
        with cgutils.for_range(builder, num_blocks) as outer:
            start = builder.mul(builder.mul(outer.index, builder.add(dims, dims.type(1))), width)
            block = simd.advance(builder, blocks, start)
            total = cgutils.alloca_once_value(builder, floats([-0.0] * _WIDTH))  # Adding to -0 costs nothing.
            with cgutils.for_range(builder, dims) as inner:
                coords = simd.load_vector(builder, block, builder.mul(inner.index, width), _WIDTH)
                own = simd.broadcast(builder, simd.load(builder, point, inner.index), _WIDTH)
                difference = builder.fsub(coords, own)
                builder.store(builder.fadd(builder.load(total), builder.fmul(difference, difference)), total)
            old = simd.load_vector(builder, block, builder.mul(dims, width), _WIDTH)
            # Not `simd.minimum`, which would become a masked store: AMD's processors are slow at those.
            new = simd.call_llvm(builder, "minnum", floats, old, builder.load(total))
            simd.store_vector(builder, new, block, builder.mul(dims, width))
            is_farther = builder.fcmp_ordered(">", new, builder.load(largest))
            builder.store(builder.select(is_farther, builder.load(ids), builder.load(farthest)), farthest)
            builder.store(simd.call_llvm(builder, "maxnum", floats, new, builder.load(largest)), largest)
            builder.store(builder.add(builder.load(ids), integers([_WIDTH] * _WIDTH)), ids)
        maximum = simd.call_llvm(builder, "vector.reduce.fmax", floats.element, builder.load(largest))
        is_largest = builder.fcmp_ordered(
            "==", builder.load(largest), simd.broadcast(builder, maximum, _WIDTH)
        )
        candidates = builder.select(is_largest, builder.load(farthest), integers([2**31 - 1] * _WIDTH))
        return simd.call_llvm(builder, "vector.reduce.smin", integers.element, candidates)

    return types.int32(blocks, types.intp, point, types.intp), generate
