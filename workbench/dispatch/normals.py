"""Fitting planes to neighborhoods and finding their outer sides, as operators without derivatives."""

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch import kernels, patch_orientation
from workbench.dispatch.batching import batch_of, flatten
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.indexing import flat_rows, take_rows
from workbench.dispatch.neighbors import search
from workbench.dispatch.scaling import power_of_two, rescaled
from workbench.portable.votes import FULL_VOTE

_FEWEST_NEIGHBORS = 16  # With fewer, the graph falls apart and noise decides the votes.
_MOST_VOTERS = 32
_SURE_VOTE = round(0.4 * FULL_VOTE)
_SMALL_PATCH = 0.02  # Of its part's points.
_AVERTED = -0.3  # Of a patch's mean normal along its sheet's.
_COLLINEAR = 1e-6  # A share of the variance below which neighbors span no plane.


def graph_width(k: int) -> int:
    """How many neighbors `outer_sides` needs, for planes that were fitted to k."""
    return max(k, _FEWEST_NEIGHBORS)


def _empty_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    shape, dtype = (*batch_of((points, 2), (idx, 2)), points.shape[-2]), widest_float(points.device)
    return points.new_empty((*shape, points.shape[-1]), dtype=dtype), points.new_empty(
        (*shape, 2), dtype=dtype
    )


@custom_op("fit_planes(Tensor points, Tensor idx) -> (Tensor, Tensor)", fake=_empty_planes, core_dims=(2, 2))
def fit_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """`portable.planes.fit_planes` in the widest dtype, over batch dimensions that broadcast."""
    batch = batch_of((points, 2), (idx, 2))
    if points.numel() * idx.numel() == 0:
        return _empty_planes(points, idx)
    wide = points.to(widest_float(points.device))
    normals, variances = kernels.fit_planes(flatten(wide, batch, 2), flatten(idx, batch, 2))
    return normals.view(*batch, *normals.shape[1:]), variances.view(*batch, *variances.shape[1:])


@custom_op(
    "outer_sides(Tensor points, Tensor idx, Tensor normals, Tensor variances, SymInt k) -> Tensor",
    fake=lambda points, idx, normals, *_: normals.new_empty(normals.shape),
    core_dims=(2, 2, 2, 2),
)
def outer_sides(points: Tensor, idx: Tensor, normals: Tensor, variances: Tensor, k: int) -> Tensor:
    """For each point, a direction (..., P, D) on the outer or upper side of the surface; zero if unknown.

    Args:
        points: (..., P, D).
        idx: (..., P, graph_width(k)) each point's nearest, or as many as there are; -1 for none.
        normals: What `fit_planes` found for the first k of those.
        variances: Likewise.
    """
    shape = normals.shape
    if normals.numel() == 0:
        return normals.new_empty(shape)
    points, idx, normals, variances = (flatten(x, shape[:-2], 2) for x in (points, idx, normals, variances))
    original = idx[..., 0].clamp(min=0)  # Ties go to the lower index, so this is the first of any copies.
    graph = _graph(points, idx, k)
    points = _at_unit_size(points.to(normals.dtype))
    if graph is not idx or k < idx.shape[-1]:
        normals, variances = kernels.fit_planes(points, graph)
    planarity = ((variances[..., 1] - variances[..., 0]) / (variances[..., 1] + _COLLINEAR)).clamp(0, 1)
    sides = _orient(points, graph[..., :_MOST_VOTERS].contiguous(), normals, planarity)
    return take_rows(sides, original).view(shape)


def _graph(points: Tensor, idx: Tensor, k: int) -> Tensor:
    """The neighbors among the distinct points, since copies would crowd out all others."""
    nearest, width = idx[..., 0], idx.shape[-1]
    distinct = nearest == torch.arange(idx.shape[1], device=idx.device)
    if not idx.is_cpu or (~distinct & (nearest >= 0)).any():
        points = rescaled(points)
        idx = search(points, distinct, points, distinct, width, "sqeuclidean", None)[1]
    if k >= width:
        return idx
    # In a small cloud, more neighbors than were asked for would reach around the whole shape.
    enough = (distinct.sum(1) // 8).clamp(min=k)[:, None, None]
    return idx.masked_fill(torch.arange(width, device=idx.device) >= enough, -1)


def _at_unit_size(points: Tensor) -> Tensor:
    """The votes take fourth powers of lengths."""
    return points / power_of_two(points.abs().amax((1, 2), keepdim=True))


def _orient(points: Tensor, idx: Tensor, normals: Tensor, planarity: Tensor) -> Tensor:
    """Join patches where the votes are sure, set the closed ones aside, and then join the rest into parts.

    Where two objects touch, the few votes between them could otherwise turn one of them inside out.
    """
    normals, votes, areas, planarity = kernels.orientation_votes(
        points, idx, normals, planarity, _mirroring(idx, planarity)
    )
    areas = areas * planarity.square()

    def signed(flipped: Tensor) -> Tensor:
        return torch.where(flipped[..., None], -normals, normals)

    def measure(patch: Tensor, flipped: Tensor) -> tuple[patch_orientation.Shapes, Tensor]:
        """The patches' shapes, and the row (N, P) of each point's patch among them."""
        rows, count = _numbered(flat_rows(points, patch).flatten())
        flat = points.flatten(0, 1), signed(flipped).flatten(0, 1), areas.flatten()
        return patch_orientation.measure(*flat, rows, count), rows.view_as(patch)

    alone = torch.arange(idx.shape[1], device=idx.device).expand_as(areas)
    none = torch.zeros_like(areas, dtype=torch.bool)
    patch, patch_flipped = kernels.merge_patches(idx, votes, alone, none, none, _SURE_VOTE)
    patches, patch_rows = measure(patch, patch_flipped)
    closed = patch_orientation.is_closed(patches)[patch_rows]
    part, flipped = kernels.merge_patches(idx, votes, patch, patch_flipped, closed, 0)
    parts, part_rows = measure(part, flipped)
    flips, facing = patch_orientation.choose_sides(parts)
    flipped, facing = flipped ^ flips[part_rows], facing[part_rows]

    # On a sheet, what is doubtful takes the sheet's side: small loose patches, and rough spots such as trees.
    lean = (patches.normal[patch_rows] * facing).sum(-1)
    is_averted = torch.where(flipped == patch_flipped, lean, -lean) < _AVERTED
    is_small = patches.size[patch_rows] < _SMALL_PATCH * parts.size[part_rows]
    return torch.lerp(facing, signed(flipped ^ (is_averted & is_small)), planarity[..., None] ** 6)


def _mirroring(idx: Tensor, planarity: Tensor) -> Tensor:
    """How far (N,) a steep edge means a fold and not noise: wholly, in a cloud that is mostly very planar."""
    planar = (planarity > 0.95).sum(1).to(planarity.dtype) / (idx[..., 0] >= 0).sum(1).clamp(min=1)
    return (2 * planar - 0.5).clamp(0.3, 1)


def _numbered(names: Tensor) -> tuple[Tensor, int]:
    """Rows for patches that are named after one of their points, and the number of rows.

    Only on the CPU are the unused names left out, since counting them would synchronize.
    """
    if not names.is_cpu:
        return names, len(names)
    ranks = (names == torch.arange(len(names), device="cpu")).cumsum(0)
    return ranks[names] - 1, int(ranks[-1])
