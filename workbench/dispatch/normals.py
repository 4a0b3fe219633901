"""Fitting planes to neighborhoods and orienting their normals, as operators without derivatives.

Orientation has three steps. Neighbors vote on whether their normals agree (`portable.votes`). Points merge
into patches of normals that are all on one side (`portable.patches`). Each connected component is then
flipped to face outwards or, if it is an open sheet, upwards (`patch_orientation`).
"""

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch import kernels, patch_orientation
from workbench.dispatch.batching import batch_shape, flatten
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.indexing import flat_row_indices, take_rows
from workbench.dispatch.items import reduce_items
from workbench.dispatch.neighbors import search, search_packed
from workbench.dispatch.scaling import floor_power_of_two, to_safe_scale
from workbench.portable.votes import MAX_VOTE

_MIN_NEIGHBORS = 16  # With fewer, the graph falls apart and noise decides the votes.
_MAX_VOTING_NEIGHBORS = 32
_CONFIDENT_VOTE = round(0.4 * MAX_VOTE)
_SMALL_PATCH_FRACTION = 0.02  # Of the points in its connected component.
_OPPOSED_COSINE = -0.3  # Between a patch's mean normal and the direction of its sheet.
_COLLINEAR_VARIANCE = 1e-6  # A share of the variance below which neighbors span no plane.


def orientation_k(k: int) -> int:
    """How many neighbors `outward_directions` needs, for planes that were fitted to k."""
    return max(k, _MIN_NEIGHBORS)


def _empty_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    shape, dtype = (*batch_shape((points, 2), (idx, 2)), points.shape[-2]), widest_float(points.device)
    normals = points.new_empty((*shape, points.shape[-1]), dtype=dtype)
    return normals, points.new_empty((*shape, 2), dtype=dtype)


@custom_op("fit_planes(Tensor points, Tensor idx) -> (Tensor, Tensor)", fake=_empty_planes, core_dims=(2, 2))
def fit_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """`portable.planes.fit_planes` in the widest dtype, over batch dimensions that broadcast."""
    batch = batch_shape((points, 2), (idx, 2))
    if points.numel() * idx.numel() == 0:
        return _empty_planes(points, idx)
    wide_points = points.to(widest_float(points.device))
    normals, variances = kernels.fit_planes(flatten(wide_points, batch, 2), flatten(idx, batch, 2))
    return normals.view(*batch, *normals.shape[1:]), variances.view(*batch, *variances.shape[1:])


@custom_op(
    "outer_sides(Tensor points, Tensor idx, Tensor normals, Tensor variances, SymInt k) -> Tensor",
    fake=lambda points, idx, normals, *_: normals.new_empty(normals.shape),
    core_dims=(2, 2, 2, 2),
)
def outward_directions(points: Tensor, idx: Tensor, normals: Tensor, variances: Tensor, k: int) -> Tensor:
    """For each point, a direction (..., P, D) on the outer or upper side of the surface; zero if unknown.

    Args:
        points: (..., P, D).
        idx: (..., P, orientation_k(k)) each point's nearest, or as many as there are; -1 for none.
        normals: What `fit_planes` found for the first k of those.
        variances: Likewise.
    """
    return _outward_directions(points, idx, normals, variances, None, k)


@custom_op(
    "outer_sides_packed(Tensor points, Tensor idx, Tensor normals, Tensor variances, Tensor item_ids,"
    " SymInt k) -> Tensor",
    fake=lambda points, idx, normals, *_: normals.new_empty(normals.shape),
    core_dims=(2, 2, 2, 2, 1),
)
def outward_directions_packed(
    points: Tensor, idx: Tensor, normals: Tensor, variances: Tensor, item_ids: Tensor, k: int
) -> Tensor:
    """`outward_directions` within each item of the sorted `item_ids` (..., P)."""
    return _outward_directions(points, idx, normals, variances, flatten(item_ids, normals.shape[:-2], 1), k)


def _outward_directions(
    points: Tensor, idx: Tensor, normals: Tensor, variances: Tensor, item_ids: Tensor | None, k: int
) -> Tensor:
    shape = normals.shape
    if normals.numel() == 0:
        return normals.new_empty(shape)
    points, idx, normals, variances = (flatten(x, shape[:-2], 2) for x in (points, idx, normals, variances))
    first_copy = idx[..., 0].clamp(min=0)  # Ties go to the lower index, so this is the first of any copies.
    distinct_idx = _distinct_neighbors(points, idx, item_ids, k)
    points = _at_unit_size(points.to(normals.dtype), item_ids)
    if distinct_idx is not idx or k < idx.shape[-1]:
        normals, variances = kernels.fit_planes(points, distinct_idx)
    smallest, second = variances.unbind(-1)
    planarity = ((second - smallest) / (second + _COLLINEAR_VARIANCE)).clamp(0, 1)
    voters = distinct_idx[..., :_MAX_VOTING_NEIGHBORS].contiguous()
    outward = _orient(points, voters, normals, planarity, item_ids)
    return take_rows(outward, first_copy).view(shape)


def _distinct_neighbors(points: Tensor, idx: Tensor, item_ids: Tensor | None, k: int) -> Tensor:
    """(N, P, k) the neighbors among the distinct points, since duplicates would crowd out all others."""
    nearest, width = idx[..., 0], idx.shape[-1]
    distinct = nearest == torch.arange(idx.shape[1], device=idx.device)
    if not idx.is_cpu or (~distinct & (nearest >= 0)).any():
        cloud = to_safe_scale(points, item_ids), distinct
        if item_ids is None:
            idx = search(*cloud, *cloud, width, "sqeuclidean", None)[1]
        else:
            idx = search_packed(*cloud, item_ids, *cloud, item_ids, width, "sqeuclidean", None)[1]
    if k >= width:
        return idx
    # In a small cloud, more neighbors than were asked for would reach around the whole shape.
    max_neighbors = (reduce_items(distinct.long(), item_ids, "sum") // 8).clamp(min=k)[..., None]
    return idx.masked_fill(torch.arange(width, device=idx.device) >= max_neighbors, -1)


def _at_unit_size(points: Tensor, item_ids: Tensor | None) -> Tensor:
    """Each cloud scaled to a size of about 1, because the votes take fourth powers of lengths."""
    return points / floor_power_of_two(reduce_items(points.abs().amax(2), item_ids, "amax"))[..., None]


def _orient(
    points: Tensor, idx: Tensor, normals: Tensor, planarity: Tensor, item_ids: Tensor | None
) -> Tensor:
    """Outward directions (N, P, D) from normals of either sign.

    Patches merge first where the votes are confident, and those that are closed by then stay apart. Where two
    objects touch, the few votes between them could otherwise turn one of them inside out.
    """
    normals, votes, areas, planarity = kernels.orientation_votes(
        points, idx, normals, planarity, _mirror_weight(idx, planarity, item_ids)
    )
    areas = areas * planarity.square()

    def signed_normals(flipped: Tensor) -> Tensor:
        return torch.where(flipped[..., None], -normals, normals)

    def stats_and_rows(patch: Tensor, flipped: Tensor) -> tuple[patch_orientation.PatchStats, Tensor]:
        """The patches' statistics, and the row (N, P) of each point's patch among them."""
        rows, count = _compact_labels(flat_row_indices(points, patch).flatten())
        flat = points.flatten(0, 1), signed_normals(flipped).flatten(0, 1), areas.flatten()
        return patch_orientation.patch_stats(*flat, rows, count), rows.view_as(patch)

    singletons = torch.arange(idx.shape[1], device=idx.device).expand_as(areas)
    all_false = torch.zeros_like(areas, dtype=torch.bool)
    patch, patch_flipped = kernels.merge_patches(
        idx, votes, singletons, all_false, all_false, _CONFIDENT_VOTE
    )
    patches, patch_rows = stats_and_rows(patch, patch_flipped)
    closed = patch_orientation.is_closed(patches)[patch_rows]
    component, flipped = kernels.merge_patches(idx, votes, patch, patch_flipped, closed, 0)
    components, component_rows = stats_and_rows(component, flipped)
    flips, sheet_direction = patch_orientation.choose_flips(components)
    flipped, sheet_direction = flipped ^ flips[component_rows], sheet_direction[component_rows]

    # On an open sheet, small loose patches and rough spots such as trees take the sheet's direction.
    alignment = (patches.normal[patch_rows] * sheet_direction).sum(-1)
    is_opposed = torch.where(flipped == patch_flipped, alignment, -alignment) < _OPPOSED_COSINE
    is_small = patches.num_points[patch_rows] < _SMALL_PATCH_FRACTION * components.num_points[component_rows]
    oriented = signed_normals(flipped ^ (is_opposed & is_small))
    return torch.lerp(sheet_direction, oriented, planarity[..., None] ** 6)


def _mirror_weight(idx: Tensor, planarity: Tensor, item_ids: Tensor | None) -> Tensor:
    """(N, P) the weight of `portable.votes`'s mirror rule, which suits thin parts but is misled by noise.

    It is 1 in a clean cloud, where most neighborhoods are very planar.
    """
    planar, total = (reduce_items(x.long(), item_ids, "sum") for x in (planarity > 0.95, idx[..., 0] >= 0))
    return (2 * planar.to(planarity.dtype) / total.clamp(min=1) - 0.5).clamp(0.3, 1).expand_as(planarity)


def _compact_labels(labels: Tensor) -> tuple[Tensor, int]:
    """Consecutive numbers for patch labels, each of which is one of its patch's points, and their count.

    Only on the CPU are the unused labels left out, since counting them would synchronize.
    """
    if not labels.is_cpu:
        return labels, len(labels)
    ranks = (labels == torch.arange(len(labels), device="cpu")).cumsum(0)
    return ranks[labels] - 1, int(ranks[-1])
