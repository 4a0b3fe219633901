"""The k nearest points by tree traversal, for a packet of BLOCK queries at a time: one in each lane.

The queries are sorted by a tree of their own, so those in a packet are close together and share most box
tests. Where they diverge, each still visits its nearer child first, so a scattered packet reads no more
leaves than its queries would alone. Only near the leaves do all take one order, and so share each leaf.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from workbench.cpu import lane_lists, shortlist, simd
from workbench.cpu.distances import BLOCK, block_distances, dims_argument, minimum_lanes, sum_over_axes
from workbench.cpu.hollows import Hollows, find_hollows, magnify, raise_to_floor
from workbench.cpu.jit import kernel, signed, unsigned
from workbench.cpu.lane_lists import LaneLists
from workbench.cpu.shortlist import NO_INDEX, SearchJob
from workbench.cpu.threads import parallel_for
from workbench.cpu.tree import LEFT, MIN_INDEX, START, STOP, Forest, item_at, root_node

_MAX_SHARED_POINTS = 256  # In a node this small, all lanes take the children in the order that most prefer.
_MIN_SHARED_LANES = 5  # For k = 1, fewer than this are quicker to serve one by one.


class _Packet(NamedTuple):
    """Scratch space for the queries of one packet."""

    rows: np.ndarray  # (BLOCK,) each query's row in the job.
    columns: np.ndarray  # (D, BLOCK) the queries' coordinates.
    bounds: np.ndarray  # (BLOCK,) the distance of each query's k-th neighbor so far.
    bound_ids: np.ndarray  # (BLOCK,) that neighbor's index.
    box_dists: np.ndarray  # (2 depth, BLOCK) the distances to both children at each level of the path.
    stack: np.ndarray  # (2 depth + 2, 3) a node, the lanes that are to visit it, and its row of `box_dists`.
    hollow_terms: np.ndarray  # (D + 3, BLOCK) from `hollows.magnify`.


def walk(job: SearchJob, forest: Forest, query_forest: Forest, k: int, *, has_sorted_rows: bool) -> None:
    """Write up to k neighbors from `forest` into `job`, for each query that `query_forest` holds.

    `has_sorted_rows` says that `query_forest` comes from `partition`, and so has the queries row by row.
    """
    dims, dtype, depth = job.query.shape[1], job.query.dtype, max(forest.depths.tolist())
    hollows = find_hollows(job, forest, query_forest)
    sorted_query = query_forest.rows if has_sorted_rows else query_forest.rows[:0]
    large_k = shortlist.large_k_argument(k)
    has_lane_lists = large_k is None and dtype == np.float32

    def work(start: int, stop: int) -> None:
        vectors = simd.aligned_empty((2 * dims + 5 + 2 * depth, BLOCK), dtype)
        vectors.fill(0)
        packet = _Packet(
            np.empty(BLOCK, np.uint64),
            vectors[2 : 2 + dims],
            vectors[0],
            np.zeros(BLOCK, np.uint32),
            vectors[2 * dims + 5 :],
            np.empty((2 * depth + 2, 3), np.uint32),
            vectors[2 + dims : 2 * dims + 5],
        )
        lists = lane_lists.allocate(k) if has_lane_lists else None
        shortlists = None if has_lane_lists else shortlist.allocate(k, large_k, dtype, BLOCK)
        points = forest, forest.rows.reshape(-1), hollows, dims_argument(dims)
        _walk(
            start,
            stop,
            job,
            query_forest,
            sorted_query,
            *points,
            k,
            large_k,
            lists,
            shortlists,
            packet,
            vectors[1],
        )

    parallel_for(work, len(job.query), 32768 // (k + 4) // max(dims - 3, 1) ** 2)


@kernel
def _walk(
    start: int,
    stop: int,
    job: SearchJob,
    query_forest: Forest,
    sorted_query: np.ndarray,
    forest: Forest,
    coords: np.ndarray,
    hollows: Hollows,
    runtime_dims: int | None,
    k: int,
    large_k: int | None,
    lists: LaneLists | None,
    shortlists: tuple[np.ndarray, np.ndarray] | None,
    packet: _Packet,
    block: np.ndarray,
) -> None:
    """Traverse depth first for the queries at the positions `start:stop` of `query_forest`.

    `sorted_query` has the queries by position, unless it is empty. `coords` is `forest.rows`, flattened. The
    neighbors so far are in `lists` or else in `shortlists`. For k = 1 they are just the bounds.
    `block` (BLOCK,) is scratch space for the distances to one leaf.
    """
    query, query_offsets, first_indices, cityblock, limit, dists, idx = job
    rows, columns, bounds, bound_ids, box_dists, stack, hollow_terms = packet
    dims = 3 if runtime_dims is None else runtime_dims
    one, is_single = unsigned(1), idx.shape[1] == 1
    for item in range(item_at(query_offsets, start), item_at(query_offsets, stop - 1) + 1):
        root, offset, first_row = root_node(forest.offsets, item), forest.offsets[item], query_offsets[item]
        nodes, boxes = forest.nodes[root:], forest.boxes[root:]
        last = min(stop, first_row + query_forest.nodes[root_node(query_forest.offsets, item), STOP])
        first_index, first_position, in_hollow = (
            first_indices[item],
            max(start, first_row),
            hollows.is_used[item],
        )
        for position in range(first_position, last, BLOCK):
            count, is_repeat = min(BLOCK, last - position), position > first_position
            for lane in range(unsigned(count)):
                own = unsigned(position) + lane
                rows[lane] = row = unsigned(first_row) + query_forest.ids[own]
                point = sorted_query[own] if len(sorted_query) else query[row]
                for axis in range(dims):
                    is_repeat &= columns[axis, lane] == point[axis]
                    columns[axis, lane] = point[axis]
                if len(sorted_query) == 0:
                    simd.prefetch(query, first_row + query_forest.ids[min(signed(own) + BLOCK, last - 1)])
                simd.prefetch_row(dists, row)
                simd.prefetch_row(idx, row)

            # Copies of a point follow each other. A packet that repeats the last one has the same neighbors.
            stack[0, 0], stack[0, 1], stack[0, 2], height = 0, (1 << count) - 1, 0, unsigned(not is_repeat)
            if not is_repeat:
                for lane in range(unsigned(BLOCK)):
                    bounds[lane], bound_ids[lane] = limit, NO_INDEX
                    if shortlists is not None:
                        shortlist.reset(shortlists[0][lane], shortlists[1][lane], k, large_k, limit)
                if lists is not None:
                    lane_lists.reset(lists, limit)
                if in_hollow:
                    magnify(hollows, item, root, columns, dims, hollow_terms)
            while height:
                height -= one
                node, slot = stack[height, 0], stack[height, 2]
                # Among equally distant points only a lower index wins, which limits the work on duplicates.
                pending, min_index = stack[height, 1], nodes[node, MIN_INDEX]
                lanes = pending & _lanes_that_may_improve(box_dists, slot, min_index, bounds, bound_ids)
                left = nodes[node, LEFT]
                if lanes and left:
                    child_slot = (slot | 1) + 1
                    _child_distances(boxes, left, columns, dims, cityblock, box_dists, child_slot)
                    for child in range(2 * in_hollow):
                        floor, center = hollows.floors[root + left + child], hollows.centers[item]
                        raise_to_floor(
                            box_dists[child_slot + child],
                            boxes[left + child],
                            floor,
                            center,
                            hollow_terms,
                            dims,
                        )
                    to_left, to_right, nearer_right = _compare_children(box_dists, child_slot, bounds)
                    to_left, to_right = to_left & lanes, to_right & lanes
                    is_small = nodes[node, STOP] - nodes[node, START] <= _MAX_SHARED_POINTS
                    if is_small and (is_single or lists is not None):
                        is_right_first = 2 * simd.count_bits(nearer_right & lanes) > simd.count_bits(lanes)
                        nearer_right = -1 if is_right_first else 0
                    # The left child is visited twice: before the right one by the lanes that are nearer to
                    # it, and afterwards by the others.
                    before, after = to_left & ~nearer_right, to_left & nearer_right
                    stack[height, 0], stack[height, 1], stack[height, 2] = left, after, child_slot
                    height += unsigned(after != 0)
                    stack[height, 0], stack[height, 1], stack[height, 2] = left + 1, to_right, child_slot + 1
                    height += unsigned(to_right != 0)
                    stack[height, 0], stack[height, 1], stack[height, 2] = left, before, child_slot
                    height += unsigned(before != 0)
                    continue
                first = offset + nodes[node, START]
                size, ids = offset + nodes[node, STOP] - first, forest.ids[first:]
                leaf = coords[first * dims :]
                if is_single and simd.count_bits(lanes) >= _MIN_SHARED_LANES:
                    lane_lists.keep_nearest(leaf, ids, size, columns, bounds, bound_ids, dims, cityblock)
                    continue
                if lists is not None and not is_single:
                    queries = columns, bounds, bound_ids
                    lane_lists.add_leaf(lists, k, lanes, (leaf, ids, size), queries, dims, cityblock)
                    continue
                while lanes:
                    visitor = simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    point = (
                        sorted_query[position + signed(visitor)]
                        if len(sorted_query)
                        else query[rows[visitor]]
                    )
                    bound = bounds[visitor]
                    candidates = block_distances(leaf, 0, size, point, dims, cityblock, bound, block)
                    candidates &= (1 << size) - 1  # The block may reach past the end of the leaf.
                    if shortlists is not None and not is_single:
                        own_dists, own_ids = shortlists[0][visitor], shortlists[1][visitor]
                        shortlist.add_candidates(own_dists, own_ids, large_k, candidates, block, ids)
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

            if is_single:
                for lane in range(unsigned(count)):
                    is_found = bound_ids[lane] != NO_INDEX
                    dists[rows[lane], 0] = bounds[lane] if is_found else np.inf
                    idx[rows[lane], 0] = first_index + signed(bound_ids[lane]) if is_found else -1
            elif shortlists is not None:
                for i in range(count):
                    result = dists[rows[i]], idx[rows[i]], first_index
                    shortlist.write_result(shortlists[0][i], shortlists[1][i], k, large_k, *result)
            elif lists is not None:
                lane_lists.write_results(lists, k, rows[:count], dists, idx, first_index)


@intrinsic
def _child_distances(
    _: Any, boxes: Any, left: Any, columns: Any, dims: Any, cityblock: Any, box_dists: Any, slot: Any
) -> Any:
    """Write each lane's distances to the nodes `left` and `left + 1` into `box_dists[slot : slot + 2]`."""
    signature = types.void(boxes, types.intp, columns, types.intp, types.boolean, box_dists, types.intp)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, left, _, dims, cityblock, _, slot = args
        boxes, columns, box_dists = simd.array_pointers(context, builder, signature, args, 0, 2, 5)
        width = dims.type(BLOCK)

        def measure(child: Any) -> None:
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

        measure(dims.type(0))
        measure(dims.type(1))

    return signature, generate


@intrinsic
def _compare_children(_: Any, box_dists: Any, slot: Any, bounds: Any) -> Any:
    """The masks of the lanes that have the left child in reach, the right one, and the right one nearer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        box_dists, bounds = simd.array_pointers(context, builder, signature, args, 0, 2)
        start, width = builder.mul(args[1], args[1].type(BLOCK)), args[1].type(BLOCK)
        left, right = (
            simd.load_vector(builder, box_dists, x, BLOCK) for x in (start, builder.add(start, width))
        )
        limits = simd.load_vector(builder, bounds, width.type(0), BLOCK)
        tests = ("<=", left, limits), ("<=", right, limits), (">", left, right)
        masks = [simd.lane_mask(builder, builder.fcmp_ordered(*test)) for test in tests]
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 3)(box_dists, types.intp, bounds), generate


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
