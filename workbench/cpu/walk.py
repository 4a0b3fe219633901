"""The k nearest points by tree traversal, for a packet of BLOCK queries at a time: one in each lane.

The queries are sorted by a tree of their own, so those in a packet are close together and share most box
tests. Where they diverge, each still visits its nearer child first, so a scattered packet reads no more
leaves than its queries would alone.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from workbench.cpu import shortlist, simd
from workbench.cpu.distances import BLOCK, block_distances, dims_argument, minimum_lanes, sum_over_axes
from workbench.cpu.jit import kernel, unsigned
from workbench.cpu.shortlist import NO_INDEX, SearchJob
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, MIN_INDEX, START, STOP, Forest, item_at, root_node


class _Packet(NamedTuple):
    """Scratch space for the queries of one packet."""

    rows: np.ndarray  # (BLOCK,) each query's row in the job.
    columns: np.ndarray  # (D, BLOCK) the queries' coordinates.
    bounds: np.ndarray  # (BLOCK,) the distance in slot 0 of each query's shortlist.
    bound_ids: np.ndarray  # (BLOCK,) the index in that slot.
    box_dists: np.ndarray  # (2 depth, BLOCK) the distances to both children at each level of the path.
    stack: np.ndarray  # (2 depth + 2, 3) a node, the lanes that are to visit it, and its row of `box_dists`.


def walk(job: SearchJob, forest: Forest, query_forest: Forest, k: int) -> None:
    """Write up to k neighbors from `forest` into `job`, for each query that `query_forest` holds."""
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
        shortlists = k, shortlist.large_k_argument(k), *shortlist.allocate(k, dtype, BLOCK)
        points = forest, forest.rows.reshape(-1), dims_argument(dims)
        _walk(start, stop, job, query_forest, *points, *shortlists, packet, np.empty(BLOCK, dtype))

    parallel_for(work, len(job.query), 32768 // (k + 4) // max(dims - 3, 1) ** 2)


@kernel
def _walk(
    start: int,
    stop: int,
    job: SearchJob,
    query_forest: Forest,
    forest: Forest,
    coords: np.ndarray,
    runtime_dims: int | None,
    k: int,
    large_k: int | None,
    best_dists: np.ndarray,
    best_ids: np.ndarray,
    packet: _Packet,
    block: np.ndarray,
) -> None:
    """Traverse depth first for the queries at the positions `start:stop` of `query_forest`.

    `coords` is `forest.rows`, flattened. `best_dists` and `best_ids` hold a shortlist for each lane, and
    `block` (BLOCK,) is scratch space for the distances to one leaf.
    """
    query, query_offsets, first_indices, cityblock, limit, dists, idx = job
    rows, columns, bounds, bound_ids, box_dists, stack = packet
    dims = 3 if runtime_dims is None else runtime_dims
    one = unsigned(1)
    for item in range(item_at(query_offsets, start), item_at(query_offsets, stop - 1) + 1):
        root, offset, first_row = root_node(forest.offsets, item), forest.offsets[item], query_offsets[item]
        nodes, boxes = forest.nodes[root:], forest.boxes[root:]
        last = min(stop, first_row + query_forest.nodes[root_node(query_forest.offsets, item), STOP])
        for position in range(max(start, first_row), last, BLOCK):
            count = min(BLOCK, last - position)
            for lane in range(count):
                rows[lane] = row = first_row + query_forest.ids[position + lane]
                simd.prefetch(query, first_row + query_forest.ids[min(position + lane + BLOCK, last - 1)])
                simd.prefetch(dists, row)
                simd.prefetch(idx, row)
                for axis in range(dims):
                    columns[axis, lane] = query[row, axis]
                shortlist.reset(best_dists[lane], best_ids[lane], k, large_k, limit)
                bounds[lane], bound_ids[lane] = limit, NO_INDEX

            stack[0, 0], stack[0, 1], stack[0, 2], height = 0, (1 << count) - 1, 0, one
            while height:
                height -= one
                node, slot = stack[height, 0], stack[height, 2]
                # Among equally distant points only a lower index wins, which limits the work on duplicates.
                pending, min_index = stack[height, 1], nodes[node, MIN_INDEX]
                lanes = pending & _lanes_that_may_improve(box_dists, slot, min_index, bounds, bound_ids)
                left = nodes[node, LEFT]
                if lanes and left:
                    # The left child is visited twice: before the right one by the lanes that are nearer to
                    # it, and afterwards by the others.
                    child_slot = (slot | 1) + 1
                    nearer_right = lanes & _child_distances(
                        boxes, left, columns, dims, cityblock, box_dists, child_slot
                    )
                    stack[height, 0], stack[height, 1], stack[height, 2] = left, nearer_right, child_slot
                    height += unsigned(nearer_right != 0)
                    stack[height, 0], stack[height, 1], stack[height, 2] = left + 1, lanes, child_slot + 1
                    height += one
                    nearer_left = lanes ^ nearer_right
                    stack[height, 0], stack[height, 1], stack[height, 2] = left, nearer_left, child_slot
                    height += unsigned(lanes != nearer_right)
                    continue
                first = offset + nodes[node, START]
                size, ids = offset + nodes[node, STOP] - first, forest.ids[first:]
                while lanes:
                    query_lane = simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    point, bound = query[rows[query_lane]], bounds[query_lane]
                    candidates = block_distances(
                        coords, first * dims, size, point, dims, cityblock, bound, block
                    )
                    if k == 1:
                        candidates = minimum_lanes(block, size)
                    candidates &= (1 << size) - 1  # The block may reach past the end of the leaf.
                    shortlist.add_candidates(
                        best_dists[query_lane], best_ids[query_lane], large_k, candidates, block, ids
                    )
                    bounds[query_lane] = best_dists[query_lane, 0]
                    bound_ids[query_lane] = best_ids[query_lane, 0]

            for lane in range(count):
                result = dists[rows[lane]], idx[rows[lane]], first_indices[item]
                shortlist.write_result(best_dists[lane], best_ids[lane], k, large_k, *result)


@intrinsic
def _child_distances(
    _: Any, boxes: Any, left: Any, columns: Any, dims: Any, cityblock: Any, box_dists: Any, slot: Any
) -> Any:
    """Write each lane's distances to the nodes `left` and `left + 1` into `box_dists[slot : slot + 2]`.

    Returns the mask of the lanes that are nearer to the right child.
    """
    signature = types.int64(boxes, types.intp, columns, types.intp, types.boolean, box_dists, types.intp)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, left, _, dims, cityblock, _, slot = args
        boxes, columns, box_dists = simd.array_pointers(context, builder, signature, args, 0, 2, 5)
        width = dims.type(BLOCK)

        def distances_to(child: Any) -> Any:
            box = simd.advance(builder, boxes, builder.mul(builder.add(left, child), builder.add(dims, dims)))

            def difference_along(axis: Any) -> Any:
                coords = simd.load_vector(builder, columns, builder.mul(axis, width), BLOCK)
                lower, upper = (
                    simd.broadcast(builder, simd.load(builder, box, column), BLOCK)
                    for column in (axis, builder.add(axis, dims))
                )
                clamped = simd.minimum(builder, simd.maximum(builder, coords, lower), upper)
                return builder.fsub(clamped, coords)

            vector_type = ir.VectorType(boxes.element_type, BLOCK)
            total = sum_over_axes(builder, difference_along, vector_type, dims, cityblock)
            simd.store_vector(builder, total, box_dists, builder.mul(builder.add(slot, child), width))
            return total

        to_left, to_right = distances_to(dims.type(0)), distances_to(dims.type(1))
        return simd.lane_mask(builder, builder.fcmp_ordered(">", to_left, to_right))

    return signature, generate


@intrinsic
def _lanes_that_may_improve(
    _: Any, box_dists: Any, slot: Any, min_index: Any, bounds: Any, bound_ids: Any
) -> Any:
    """The mask of the lanes whose shortlist would admit the pair (`box_dists[slot]`, `min_index`)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        box_dists, *bounds = simd.array_pointers(context, builder, signature, args, 0, 3, 4)
        slot, min_index = args[1], simd.broadcast(builder, args[2], BLOCK)
        nearest = simd.load_vector(builder, box_dists, builder.mul(slot, slot.type(BLOCK)), BLOCK)
        bound_pairs = (simd.load_vector(builder, array, slot.type(0), BLOCK) for array in bounds)
        return simd.lane_mask(builder, simd.is_closer(builder, nearest, min_index, *bound_pairs))

    return types.int64(box_dists, types.intp, types.uint32, bounds, bound_ids), generate
