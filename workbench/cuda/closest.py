"""The closest point on a mesh, by a walk through a tree of the triangles' boxes, in float64.

The meshes of a packed batch share one tree, in which each keeps its own range of the leaves. So the tree's
size does not depend on `offsets`, which stay on the device.
"""

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.cuda import schedule, traversal, tree
from workbench.cuda.distances import as_keys
from workbench.cuda.launch import Kernel, tensor_or_null
from workbench.cuda.top_k import LANES, NO_INDEX, any_row, mask_out, precedes
from workbench.cuda.triangles import distance_to_triangle
from workbench.cuda.vectors import maximum, minimum, to_float64

Method = Literal["walk", "sorted walk"]

_MIN_SINE = 2.0**-27  # As in `portable.closest`.
_BOX_DISTANCE_FACTOR = tl.constexpr(1 - 1e-12)  # Likewise.
_WORK_PER_FACE = 160  # On a GPU with few float64 units.


def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """See `portable.closest.closest_faces`."""
    return closest_faces_by(choose(query, faces), query, verts, faces, valid, offsets)


def choose(query: Tensor, faces: Tensor) -> Method:
    """The method expected to be quicker. Both give the same results."""
    return "sorted walk" if traversal.is_worth_sorting(query.shape[2], len(faces)) else "walk"


def closest_faces_by(
    method: Method, query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """`closest_faces` by one method."""
    (batch, meshes, queries, _), device = query.shape, query.device
    query, offsets, segment_ids = query.contiguous(), offsets.contiguous(), None
    if meshes > 1:
        slots = torch.arange(len(faces), device=device)
        segment_ids = torch.searchsorted(offsets, slots, right=True, out_int32=True)
    face_tree = tree.build(verts[:, faces.clamp(0, verts.shape[1] - 1)], valid, segment_ids)
    order = traversal.sort_queries(query, face_tree) if method == "sorted walk" else None
    face, region = faces.new_empty(query.shape[:-1]), faces.new_empty(query.shape[:-1])
    schedule.launch_walks(
        _closest,
        (batch * meshes, queries),
        face_tree.ids.shape[1],
        (0, LANES.value * _WORK_PER_FACE),
        *(query, tensor_or_null(order, torch.int32, device), offsets, face, region, *face_tree.arguments()),
        *(meshes, queries),
        TOLERANCE=max(flatness_tolerance(verts.dtype), _MIN_SINE),
    )
    return face, region


@Kernel
def _closest(
    first_program: tl.int64,
    pending: tl.tensor,
    budget: tl.int32,
    run: tl.int64,
    query: tl.tensor,
    order: tl.tensor,
    offsets: tl.tensor,
    faces: tl.tensor,
    regions: tl.tensor,
    coords: tl.tensor,
    ids: tl.tensor,
    boxes: tl.tensor,
    min_ids: tl.tensor,
    leaves: tl.int64,
    groups: tl.int64,
    meshes: tl.int64,
    queries: tl.int64,
    TOLERANCE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """One warp finds the closest face for each of a run of queries on one mesh.

    `query` is (N, meshes, Q, 3), and `faces` and `regions` are (N, meshes, Q). The search's `best` is the key
    of the distance, the face and the region of that face.
    """
    item, start, stop = traversal.pending_query_range(first_program, pending, queries, run * ROWS)
    face_tree = traversal.item_tree((coords, ids, boxes, min_ids, leaves, groups), item // meshes, 3, 3)
    first_face, end_face = tl.load(offsets + item % meshes), tl.load(offsets + item % meshes + 1)
    for slot in range(start, stop, ROWS):
        slots = slot + tl.arange(0, ROWS)[:, None].to(tl.int64)
        in_bounds = slots < stop
        rows = item * queries + traversal.query_at(order, item * queries, slots, in_bounds)
        point = to_float64(traversal.load_point(query + rows * 3, in_bounds, 3, 3))
        limit = tl.where(
            in_bounds & (point[0] < float("inf")), as_keys(tl.full((ROWS, 1), float("inf"), tl.float64)), -1
        )
        best = limit, tl.full((ROWS, 1), NO_INDEX, tl.int32), tl.zeros((ROWS, 1), tl.int32)
        query_data = point, first_face, end_face, TOLERANCE
        best, budget = traversal.search(best, budget, face_tree, query_data, _box_keys, _read_leaf)
        _, face, region = best
        tl.store(faces + rows, tl.where(face == NO_INDEX, -1, face - first_face), in_bounds)
        tl.store(regions + rows, region, in_bounds)
    traversal.update_pending(first_program, pending, budget)


@triton.jit
def _box_keys(
    query_data: tl.tuple, lower: tl.tuple, upper: tl.tuple, boxes: tl.tensor, LEVEL: tl.constexpr
) -> tl.tensor:
    """Lower bounds on the distances in boxes. Boxes that hold only other meshes' faces are excluded."""
    span: tl.constexpr = LANES**LEVEL
    is_other_mesh = (boxes * span >= query_data[2]) | ((boxes + 1) * span <= query_data[1])
    # The distance to a point is exact. Without the factor, copies of a collapsed face tie and are skipped.
    is_point = (lower[0] == upper[0]) & (lower[1] == upper[1]) & (lower[2] == upper[2])
    distances = traversal.box_distances(query_data[0], to_float64(lower), to_float64(upper), 0)
    return mask_out(is_other_mesh, as_keys(tl.where(is_point, distances, distances * _BOX_DISTANCE_FACTOR)))


@triton.jit
def _read_leaf(
    best: tl.tuple, query_data: tl.tuple, face_tree: tl.tuple, leaf: tl.tensor, is_visiting: tl.tensor
) -> tl.tuple:
    ids, coords = (
        tl.load(face_tree[1] + leaf * LANES, is_visiting, NO_INDEX),
        face_tree[0] + leaf * (9 * LANES),
    )
    a, b, c = (
        _load_corner(coords, 0, is_visiting),
        _load_corner(coords, 1, is_visiting),
        _load_corner(coords, 2, is_visiting),
    )
    distances, regions = distance_to_triangle(query_data[0], a, b, c, query_data[3])
    is_other_mesh = (ids < query_data[1]) | (ids >= query_data[2])
    if any_row(precedes(mask_out(is_other_mesh, as_keys(distances)), ids, best[0], best[1])):
        to_box = traversal.box_distances(
            query_data[0], minimum(minimum(a, b), c), maximum(maximum(a, b), c), 0
        )
        keys = mask_out(is_other_mesh, tl.maximum(as_keys(distances), as_keys(to_box * _BOX_DISTANCE_FACTOR)))
        key = tl.min(keys, 1, keep_dims=True)
        face = tl.min(tl.where(keys == key, ids, NO_INDEX), 1, keep_dims=True)
        region = tl.max(tl.where(ids == face, regions, 0), 1, keep_dims=True)
        better = precedes(key, face, best[0], best[1])
        best = (
            tl.where(better, key, best[0]),
            tl.where(better, face, best[1]),
            tl.where(better, region, best[2]),
        )
    return best


@triton.jit
def _load_corner(coords: tl.tensor, CORNER: tl.constexpr, is_visiting: tl.tensor) -> tl.tuple:
    x = coords + 3 * CORNER * LANES
    return to_float64(
        (
            tl.load(x, is_visiting, 0),
            tl.load(x + LANES, is_visiting, 0),
            tl.load(x + 2 * LANES, is_visiting, 0),
        )
    )
