"""The closest point on a mesh, by a walk through a tree of the triangles' boxes, in float64.

The meshes of a packed batch share one tree, in which each keeps its own range of the leaves. So the tree's
size does not depend on `offsets`, which stay on the device.
"""

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.checks import flatness
from workbench.cuda import schedule, traversal, tree
from workbench.cuda.distances import as_keys
from workbench.cuda.launch import Kernel, optional
from workbench.cuda.shortlist import LANES, NOBODY, any_row, precedes, unless
from workbench.cuda.triangles import to_triangle
from workbench.cuda.vectors import least, most, widened

Method = Literal["walk", "sorted walk"]

_LEAST_SINE = 2.0**-27  # As in `portable.closest`.
_SLACK = tl.constexpr(1 - 1e-12)  # Likewise.
_WORK_PER_FACE = 160  # On a GPU with few float64 units.


def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """See `portable.closest.closest_faces`."""
    return closest_faces_by(choose(query, faces), query, verts, faces, valid, offsets)


def choose(query: Tensor, faces: Tensor) -> Method:
    """The method expected to be quicker. Both give the same results."""
    return "sorted walk" if traversal.repays_sorting(query.shape[2], len(faces)) else "walk"


def closest_faces_by(
    method: Method, query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """`closest_faces` by one method."""
    (batch, meshes, queries, _), device = query.shape, query.device
    query, offsets, owners = query.contiguous(), offsets.contiguous(), None
    if meshes > 1:
        places = torch.arange(len(faces), device=device)
        owners = torch.searchsorted(offsets, places, right=True, out_int32=True)
    index = tree.build(verts[:, faces.clamp(0, verts.shape[1] - 1)], valid, owners)
    order = traversal.in_tree_order(query, index) if method == "sorted walk" else None
    face, region = faces.new_empty(query.shape[:-1]), faces.new_empty(query.shape[:-1])
    schedule.launch_walks(
        _closest,
        (batch * meshes, queries),
        index.ids.shape[1],
        (0, LANES.value * _WORK_PER_FACE),
        *(query, optional(order, torch.int32, device), offsets, face, region, *index.arguments()),
        *(meshes, queries),
        TOLERANCE=max(flatness(verts.dtype), _LEAST_SINE),
    )
    return face, region


@Kernel
def _closest(
    first: tl.int64,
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
    lowest: tl.tensor,
    leaves: tl.int64,
    groups: tl.int64,
    meshes: tl.int64,
    queries: tl.int64,
    TOLERANCE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A run of the queries about one mesh. The best so far is a distance's key, a face and its region."""
    item, start, stop = traversal.pending_run(first, pending, queries, run * ROWS)
    index = traversal.of_item((coords, ids, boxes, lowest, leaves, groups), item // meshes, 3, 3)
    first_face, end_face = tl.load(offsets + item % meshes), tl.load(offsets + item % meshes + 1)
    for place in range(start, stop, ROWS):
        places = place + tl.arange(0, ROWS)[:, None].to(tl.int64)
        inside = places < stop
        rows = item * queries + traversal.query_at(order, item * queries, places, inside)
        point = widened(traversal.load_point(query + rows * 3, inside, 3, 3))
        limit = tl.where(
            inside & (point[0] < float("inf")), as_keys(tl.full((ROWS, 1), float("inf"), tl.float64)), -1
        )
        best = limit, tl.full((ROWS, 1), NOBODY, tl.int32), tl.zeros((ROWS, 1), tl.int32)
        question = point, first_face, end_face, TOLERANCE
        best, budget = traversal.search(best, budget, index, question, _box_keys, _read_leaf)
        _, face, region = best
        tl.store(faces + rows, tl.where(face == NOBODY, -1, face - first_face), inside)
        tl.store(regions + rows, region, inside)
    traversal.finish_run(first, pending, budget)


@triton.jit
def _box_keys(
    question: tl.tuple, lower: tl.tuple, upper: tl.tuple, boxes: tl.tensor, LEVEL: tl.constexpr
) -> tl.tensor:
    span: tl.constexpr = LANES**LEVEL
    foreign = (boxes * span >= question[2]) | ((boxes + 1) * span <= question[1])
    # The distance to a point is exact. Without slack, the copies of a collapsed face tie and are skipped.
    is_point = (lower[0] == upper[0]) & (lower[1] == upper[1]) & (lower[2] == upper[2])
    distances = traversal.box_distances(question[0], widened(lower), widened(upper), 0)
    return unless(foreign, as_keys(tl.where(is_point, distances, distances * _SLACK)))


@triton.jit
def _read_leaf(
    best: tl.tuple, question: tl.tuple, index: tl.tuple, leaf: tl.tensor, visiting: tl.tensor
) -> tl.tuple:
    ids, coords = tl.load(index[1] + leaf * LANES, visiting, NOBODY), index[0] + leaf * (9 * LANES)
    a, b, c = _corners(coords, 0, visiting), _corners(coords, 1, visiting), _corners(coords, 2, visiting)
    distances, regions = to_triangle(question[0], a, b, c, question[3])
    foreign = (ids < question[1]) | (ids >= question[2])
    if any_row(precedes(unless(foreign, as_keys(distances)), ids, best[0], best[1])):
        to_box = traversal.box_distances(question[0], least(least(a, b), c), most(most(a, b), c), 0)
        keys = unless(foreign, tl.maximum(as_keys(distances), as_keys(to_box * _SLACK)))
        key = tl.min(keys, 1, keep_dims=True)
        face = tl.min(tl.where(keys == key, ids, NOBODY), 1, keep_dims=True)
        region = tl.max(tl.where(ids == face, regions, 0), 1, keep_dims=True)
        better = precedes(key, face, best[0], best[1])
        best = (
            tl.where(better, key, best[0]),
            tl.where(better, face, best[1]),
            tl.where(better, region, best[2]),
        )
    return best


@triton.jit
def _corners(coords: tl.tensor, CORNER: tl.constexpr, visiting: tl.tensor) -> tl.tuple:
    x = coords + 3 * CORNER * LANES
    return widened(
        (tl.load(x, visiting, 0), tl.load(x + LANES, visiting, 0), tl.load(x + 2 * LANES, visiting, 0))
    )
