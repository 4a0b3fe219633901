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

from workbench.cpu import lane_lists, shortlist, simd
from workbench.cpu.distances import BLOCK, block_distances, dims_argument, minimum_lanes, sum_over_axes
from workbench.cpu.jit import kernel, unsigned
from workbench.cpu.lane_lists import LaneLists
from workbench.cpu.shortlist import NO_INDEX, SearchJob
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, MIN_INDEX, START, STOP, Forest, item_at, root_node

_MAX_LANE_K = {4: 128, 8: 48}  # By the distances' size in bytes. Beyond it, each query has a `shortlist`.
_MAX_SHARED_POINTS = 128  # In a node this small, all lanes take the children in the order that most prefer.
_MIN_SHARED_LANES = 5  # For k = 1, fewer than this are quicker to serve one by one.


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
    large_k = k if k > _MAX_LANE_K[dtype.itemsize] else None

    def work(start: int, stop: int) -> None:
        vectors = simd.aligned_empty((dims + 2 + 2 * depth, BLOCK), dtype)
        vectors.fill(0)
        packet = _Packet(
            np.empty(BLOCK, np.uint64),
            vectors[2 : 2 + dims],
            vectors[0],
            np.zeros(BLOCK, np.uint32),
            vectors[2 + dims :],
            np.empty((2 * depth + 2, 3), np.uint32),
        )
        lists = lane_lists.allocate(k, dtype) if large_k is None else None
        shortlists = None if large_k is None else shortlist.allocate(k, large_k, dtype, BLOCK)
        points = forest, forest.rows.reshape(-1), dims_argument(dims)
        _walk(start, stop, job, query_forest, *points, k, lists, shortlists, packet, vectors[1])

    parallel_for(work, len(job.query), 65536 // (k + 4) // max(dims - 3, 1) ** 2)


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
    lists: LaneLists | None,
    shortlists: tuple[np.ndarray, np.ndarray] | None,
    packet: _Packet,
    block: np.ndarray,
) -> None:
    """Traverse depth first for the queries at the positions `start:stop` of `query_forest`.

    `coords` is `forest.rows`, flattened. The neighbors so far are in `lists` or, for a large k, in
    `shortlists`. `block` (BLOCK,) is scratch space for the distances to one leaf.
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
                if shortlists is not None:
                    shortlist.reset(shortlists[0][lane], shortlists[1][lane], k, k, limit)
                bounds[lane], bound_ids[lane] = limit, NO_INDEX
            if lists is not None:
                lane_lists.reset(lists, limit)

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
                    if lists is not None and nodes[node, STOP] - nodes[node, START] <= _MAX_SHARED_POINTS:
                        is_right_first = 2 * simd.count_bits(nearer_right) > simd.count_bits(lanes)
                        nearer_right = lanes if is_right_first else 0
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
                leaf = coords[first * dims :]
                if lists is not None:
                    if k > 1:
                        lane_lists.add_leaf(
                            lists, k, lanes, (leaf, ids, size), (columns, bounds, bound_ids), dims, cityblock
                        )
                        continue
                    if simd.count_bits(lanes) >= _MIN_SHARED_LANES:
                        lane_lists.keep_nearest(leaf, ids, size, columns, bounds, bound_ids, dims, cityblock)
                        continue
                while lanes:
                    visitor = simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    point, bound = query[rows[visitor]], bounds[visitor]
                    candidates = block_distances(leaf, 0, size, point, dims, cityblock, bound, block)
                    candidates &= (1 << size) - 1  # The block may reach past the end of the leaf.
                    if shortlists is not None:
                        own_dists, own_ids = shortlists[0][visitor], shortlists[1][visitor]
                        shortlist.add_candidates(own_dists, own_ids, k, candidates, block, ids)
                        bounds[visitor], bound_ids[visitor] = own_dists[0], own_ids[0]
                        continue
                    candidates &= minimum_lanes(block, size)
                    while candidates:
                        nearest = simd.lowest_bit(candidates)
                        candidates &= candidates - 1
                        if shortlist.is_closer(
                            block[nearest], ids[nearest], bounds[visitor], bound_ids[visitor]
                        ):
                            bounds[visitor], bound_ids[visitor] = block[nearest], ids[nearest]

            first_index = first_indices[item]
            if shortlists is not None:
                for lane in range(count):
                    result = dists[rows[lane]], idx[rows[lane]], first_index
                    shortlist.write_result(shortlists[0][lane], shortlists[1][lane], k, k, *result)
            if lists is not None:
                lane_lists.write_results(lists, k, (bounds, bound_ids), rows[:count], dists, idx, first_index)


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
