"""The k nearest points in a tree, for a packet of BLOCK queries at a time: one in each vector lane.

Queries come in the order of their own tree, so those in a packet are close together and share most box
tests. Where they part ways, each still visits its nearer child first, so a scattered packet reads no more
leaves than its queries would alone.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from workbench.cpu import shortlist, simd
from workbench.cpu.distances import BLOCK, add_axes, block_distances, generic_dims, least_lanes
from workbench.cpu.jit import kernel, unsigned
from workbench.cpu.shortlist import NOBODY, Job
from workbench.cpu.threads import in_parallel
from workbench.cpu.tree import FIRST, LEFT, START, STOP, Forest, root


class _Packet(NamedTuple):
    """Scratch space, with an entry for each lane."""

    rows: np.ndarray  # the query's row in the job
    columns: np.ndarray  # (D, BLOCK) its coordinates
    bounds: np.ndarray  # the distance that a newcomer to its list has to beat
    bound_ids: np.ndarray  # and the index
    gaps: np.ndarray  # (2 depth, BLOCK) its distances to the two children at each level of the current path
    stack: np.ndarray  # shared: a node, the lanes that are to visit it, and its row of `gaps`


def walk(job: Job, forest: Forest, order: Forest, k: int) -> None:
    """Answer the queries that are in the tree `order`, with up to k neighbors from `forest`."""
    dims, dtype, depth = job.query.shape[1], job.query.dtype, max(forest.depths.tolist())

    def work(start: int, stop: int) -> None:
        packet = _Packet(
            np.empty(BLOCK, np.uint64),
            np.zeros((dims, BLOCK), dtype),
            np.zeros(BLOCK, dtype),
            np.zeros(BLOCK, np.uint32),
            np.zeros((2 * depth, BLOCK), dtype),
            np.empty((2 * depth + 2, 3), np.uint32),
        )
        best = k, shortlist.long_k(k), *shortlist.allocate(k, dtype, BLOCK)
        points = forest, forest.rows.reshape(-1), generic_dims(dims)
        _walk(start, stop, job, order, *points, *best, packet, np.empty(BLOCK, dtype))

    in_parallel(work, len(job.query), 32768 // (k + 4) // max(dims - 3, 1) ** 2)


@kernel
def _walk(
    start: int,
    stop: int,
    job: Job,
    order: Forest,
    forest: Forest,
    coords: np.ndarray,
    any_dims: int | None,
    k: int,
    long: int | None,
    best_dists: np.ndarray,
    best_ids: np.ndarray,
    packet: _Packet,
    block: np.ndarray,
) -> None:
    query, cityblock, limit, dists, idx = job
    rows, columns, bounds, bound_ids, gaps, stack = packet
    dims, queries, one = 3 if any_dims is None else any_dims, order.offsets[1], unsigned(1)
    for item in range(start // queries, (stop - 1) // queries + 1):
        base, offset, first_row = root(forest.offsets, item), forest.offsets[item], item * queries
        nodes, boxes = forest.nodes[base:], forest.boxes[base:]
        last = min(stop, first_row + order.nodes[root(order.offsets, item), STOP])
        for position in range(max(start, first_row), last, BLOCK):
            count = min(BLOCK, last - position)
            for lane in range(count):
                rows[lane] = row = first_row + order.ids[position + lane]
                simd.prefetch(query, first_row + order.ids[min(position + lane + BLOCK, last - 1)])
                simd.prefetch(dists, row)
                simd.prefetch(idx, row)
                for axis in range(dims):
                    columns[axis, lane] = query[row, axis]
                shortlist.reset(best_dists[lane], best_ids[lane], k, long, limit)
                bounds[lane], bound_ids[lane] = limit, NOBODY

            stack[0, 0], stack[0, 1], stack[0, 2], height = 0, (1 << count) - 1, 0, one
            while height:
                height -= one
                node, slot = stack[height, 0], stack[height, 2]
                # Among equally distant points only a lower index wins, which bounds the work on copies.
                lanes = stack[height, 1] & _hopeful(gaps, slot, nodes[node, FIRST], bounds, bound_ids)
                left = nodes[node, LEFT]
                if lanes and left:
                    # The left child is visited twice: before the right one by the lanes that are nearer to
                    # it, and afterwards by the others.
                    below = (slot | 1) + 1
                    later = lanes & _measure_children(boxes, left, columns, dims, cityblock, gaps, below)
                    stack[height, 0], stack[height, 1], stack[height, 2] = left, later, below
                    height += unsigned(later != 0)
                    stack[height, 0], stack[height, 1], stack[height, 2] = left + 1, lanes, below + 1
                    height += one
                    stack[height, 0], stack[height, 1], stack[height, 2] = left, lanes ^ later, below
                    height += unsigned(lanes != later)
                    continue
                first = offset + nodes[node, START]
                size, ids = offset + nodes[node, STOP] - first, forest.ids[first:]
                while lanes:
                    own = simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    point, bound = query[rows[own]], bounds[own]
                    near = block_distances(coords, first * dims, size, point, dims, cityblock, bound, block)
                    if k == 1:
                        near = least_lanes(block, size)
                    shortlist.offer(best_dists[own], best_ids[own], long, near & (1 << size) - 1, block, ids)
                    bounds[own], bound_ids[own] = best_dists[own, 0], best_ids[own, 0]

            for lane in range(count):
                shortlist.write_out(
                    best_dists[lane], best_ids[lane], k, long, dists[rows[lane]], idx[rows[lane]]
                )


@intrinsic
def _measure_children(
    _: Any, boxes: Any, left: Any, columns: Any, dims: Any, cityblock: Any, gaps: Any, slot: Any
) -> Any:
    """Write each lane's distances to the box `left` and the next into `gaps[slot]` and the next row.

    Returns a bit for each lane that is nearer to the second.
    """
    signature = types.int64(boxes, types.intp, columns, types.intp, types.boolean, gaps, types.intp)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, left, _, dims, cityblock, _, slot = args
        boxes, columns, gaps = simd.data(context, builder, signature, args, 0, 2, 5)
        width = dims.type(BLOCK)

        def measure(child: Any) -> Any:
            box = builder.gep(boxes, [builder.mul(builder.add(left, child), builder.add(dims, dims))])

            def gap(axis: Any) -> Any:
                own = simd.load(builder, columns, builder.mul(axis, width), BLOCK)
                lower, upper = (
                    simd.spread(builder, builder.load(builder.gep(box, [at])), BLOCK)
                    for at in (axis, builder.add(axis, dims))
                )
                return builder.fsub(simd.smaller(builder, simd.larger(builder, own, lower), upper), own)

            total = add_axes(builder, gap, ir.VectorType(boxes.type.pointee, BLOCK), dims, cityblock)
            simd.store(builder, total, gaps, builder.mul(builder.add(slot, child), width))
            return total

        return simd.bits(builder, builder.fcmp_ordered(">", measure(dims.type(0)), measure(dims.type(1))))

    return signature, generate


@intrinsic
def _hopeful(_: Any, gaps: Any, slot: Any, first: Any, bounds: Any, bound_ids: Any) -> Any:
    """A bit for each lane whose bound a point at `gaps[slot]` with the index `first` would beat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        gaps, *bounds = simd.data(context, builder, signature, args, 0, 3, 4)
        slot, first = args[1], simd.spread(builder, args[2], BLOCK)
        nearest = simd.load(builder, gaps, builder.mul(slot, slot.type(BLOCK)), BLOCK)
        rivals = (simd.load(builder, array, slot.type(0), BLOCK) for array in bounds)
        return simd.bits(builder, simd.beats(builder, nearest, first, *rivals))

    return types.int64(gaps, types.intp, types.uint32, bounds, bound_ids), generate
