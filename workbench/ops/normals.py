"""Covariances and normals of each point's neighborhood."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.items import reduce_items
from workbench.dispatch.modes import is_concrete, may_need_derivative
from workbench.dispatch.normals import (
    fit_planes,
    orientation_k,
    outward_directions,
    outward_directions_packed,
)
from workbench.dispatch.patch_orientation import tie_break_direction
from workbench.dispatch.scaling import to_safe_scale
from workbench.mesh.tensors import TensorLike, as_floats
from workbench.ops.cloud import (
    Cloud,
    PointsLike,
    as_points,
    broadcasts_to,
    raise_or_mark_rows,
    to_compute_dtype,
    unpack_pyg,
    validate_points,
)
from workbench.ops.eigen import smallest_eigenvectors
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.neighbors import search_kernel
from workbench.ops.numerics import dot, safe_divisor
from workbench.ops.options import NanPolicy, as_count, as_number, check_choice

Orient: TypeAlias = Literal["consistent", "centroid"] | None

_NEIGHBORS_PER_CHUNK = 1 << 22  # Each takes some 80 bytes on the way to its covariance.
_MIN_ROWS_TO_SELECT = 4096  # With fewer, picking out the rows that may be tied saves nothing.


def estimate_covariances(
    points: PointsLike,
    k: int = 16,
    *,
    plane_eps: float | None = None,
    lengths: TensorLike | None = None,
    batch: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """The covariance (..., P, D, D) of each point's k nearest, itself included, divided by their number.

    Args:
        points: (..., P, D).
        plane_eps: As in GICP, replace the variances by 1 along the surface and by this across it.
        lengths: (...) how many of each item's points are real. Padding and omitted points get zeros.
        batch: (P,) for clouds that are packed end to end, the item of each point, in ascending order.

    Example:
        >>> wb.estimate_covariances([[-1.0, 0.0], [1.0, 0.0]], k=2)[0]
        tensor([[1., 0.],
                [0., 0.]])
    """
    guard = NanGuard("estimate_covariances", nan_policy)
    with guard.deferred_checks():
        cloud = _validate(guard, points, lengths, batch, needs_normal=plane_eps is not None)
    idx = _neighbor_indices(cloud, as_count(guard.function, "k", k, 1))
    if plane_eps is None:
        covariances = _covariances(cloud, idx)
    else:
        flattening = 1 - as_number(guard.function, "plane_eps", plane_eps, minimum=0)
        normals = _differentiable_normals(cloud, idx, *fit_planes(cloud.masked_coords().detach(), idx))
        identity = torch.eye(normals.shape[-1], dtype=normals.dtype, device=normals.device)
        covariances = identity - flattening * normals[..., :, None] * normals[..., None, :]
        covariances = masked(covariances, cloud.valid, 2)
    return guard.finish(covariances.to(cloud.raw.dtype), 3, cloud.nan_rows)


def estimate_normals(
    points: PointsLike,
    k: int = 16,
    *,
    viewpoint: TensorLike | None = None,
    orient: Orient = "consistent",
    lengths: TensorLike | None = None,
    batch: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Unit normals (..., P, D): where each point's k nearest, itself included, have the least variance.

    Gradients are finite on flat patches, and hold each normal's sign fixed. Where no one direction is least
    (on a line, say), the normal is one of those that are, and has no gradient.

    Args:
        points: (..., P, D).
        viewpoint: Normals face this, whatever `orient` is: (D,), (..., D) for each item, or (..., P, D) for
            each point. On a plane through it, they all take the same side.
        orient: "consistent" puts neighboring normals on the same side of the surface. That is the outside of
            each closed part, and the top (+z, or the last axis) of a sheet that has no outside, such as a
            terrain. "centroid" faces away from the cloud's centroid. None is quickest, and gives either sign.
        lengths: (...) how many of each item's points are real. Padding and omitted points get zeros.
        batch: (P,) for clouds that are packed end to end, the item of each point, in ascending order.

    Example:
        >>> square = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
        >>> wb.estimate_normals(square, k=4)[:, 2]
        tensor([1., 1., 1., 1.])
        >>> wb.estimate_normals(square, k=4, viewpoint=[0, 0, -5])[:, 2]
        tensor([-1., -1., -1., -1.])
    """
    guard = NanGuard("estimate_normals", nan_policy)
    k = as_count(guard.function, "k", k, 1)
    if orient is not None:
        check_choice(guard.function, "orient", orient, ("consistent", "centroid"))
    with guard.deferred_checks():
        cloud = _validate(guard, points, lengths, batch, needs_normal=True)
        view_position = None if viewpoint is None else _as_viewpoint(guard, viewpoint, cloud)
    is_consistent = view_position is None and orient == "consistent"
    orientation_idx = _neighbor_indices(cloud, orientation_k(k) if is_consistent else k)
    coords, idx = cloud.masked_coords().detach(), orientation_idx[..., :k]
    plane_normals, variances = fit_planes(coords, idx)
    normals = _differentiable_normals(cloud, idx, plane_normals, variances)
    if is_consistent:
        planes = coords, orientation_idx, plane_normals, variances
        item_ids = cloud.item_ids
        outward = (
            outward_directions(*planes, k)
            if item_ids is None
            else outward_directions_packed(*planes, item_ids, k)
        )
        normals = normals * _choose_signs(
            plane_normals,
            dot(plane_normals, outward),
            _is_perpendicular(plane_normals, outward, coords.dtype),
        )
    elif view_position is not None:
        normals = normals * _signs_facing(plane_normals, view_position - coords, coords, cloud.item_ids)
    elif orient == "centroid":
        sums = reduce_items(coords.mT.to(plane_normals.dtype), cloud.item_ids, "sum").mT
        centroid = (
            sums / safe_divisor(reduce_items(cloud.valid_mask().long(), cloud.item_ids, "sum"))[..., None]
        )
        normals = normals * _signs_facing(plane_normals, coords - centroid, coords, cloud.item_ids)
    return guard.finish(masked(normals, cloud.valid, 1).to(cloud.raw.dtype), 2, cloud.nan_rows)


def _validate(
    guard: NanGuard,
    points: PointsLike,
    lengths: TensorLike | None,
    batch: TensorLike | None,
    *,
    needs_normal: bool,
) -> Cloud:
    points, batch = unpack_pyg(points, batch)
    converted = to_compute_dtype(as_points(guard.function, "points", points, lengths, batch=batch))
    if needs_normal and converted.coords.shape[-1] < 2:
        raise ValueError(f"{guard.function}: points need at least 2 coordinates to have a normal.")
    return validate_points(guard, converted)


def _as_viewpoint(guard: NanGuard, viewpoint: TensorLike, cloud: Cloud) -> Tensor:
    dtype = widest_float(cloud.raw.device)
    converted = as_floats(viewpoint, "estimate_normals: viewpoint", dtype=dtype)
    view_position = converted.detach().to(cloud.raw.device, dtype)
    if (
        cloud.item_ids is not None
        and view_position.ndim == 2
        and len(view_position) not in (0, 1, len(cloud.item_ids))
    ):
        count = len(view_position)
        guard.raise_or_mark(cloud.item_ids >= count, "packed_viewpoint", "batch", size=count)
        view_position = view_position[cloud.item_ids.clamp(0, count - 1)]
    if 0 < view_position.ndim < cloud.raw.ndim:
        view_position = view_position[..., None, :]
    if view_position.shape[-1:] != cloud.raw.shape[-1:] or not broadcasts_to(
        view_position.shape, cloud.raw.shape
    ):
        raise ValueError(
            f"estimate_normals: a viewpoint of shape {tuple(converted.shape)} does not suit points of shape "
            f"{tuple(cloud.raw.shape)}. Give one position, one for each item or one for each point."
        )
    if not guard.is_known_within(view_position):
        is_finite = masked(view_position, cloud.valid, 1).isfinite().all(-1)
        raise_or_mark_rows(guard, cloud, ~is_finite, "nonfinite_values", "viewpoint")
    return view_position


def _neighbor_indices(cloud: Cloud, k: int) -> Tensor:
    """(..., P, k) each point's nearest, found at a scale at which squared distances stay in range."""
    coords = to_safe_scale(masked(cloud.raw.detach(), cloud.valid, 1), cloud.item_ids)
    scaled = Cloud(coords, cloud.valid, None, cloud.item_ids)
    return search_kernel(scaled, scaled, min(k, max(cloud.raw.shape[-2], 1))).idx


def _differentiable_normals(cloud: Cloud, idx: Tensor, plane_normals: Tensor, variances: Tensor) -> Tensor:
    """The `plane_normals` from `fit_planes`, made differentiable in the points if that may be needed."""
    if not may_need_derivative(cloud.raw):
        return plane_normals
    covariances = _covariances(cloud, idx, at_unit_size=True)
    return smallest_eigenvectors(covariances, plane_normals, variances[..., 1] - variances[..., 0])


def _covariances(cloud: Cloud, idx: Tensor, *, at_unit_size: bool = False) -> Tensor:
    """(..., P, D, D) in float64, which keeps thin patches accurate and which autocast and TF32 ignore."""
    coords = cloud.masked_coords().to(widest_float(idx.device)).contiguous()
    options = cloud.valid is None and cloud.item_ids is None, at_unit_size
    if may_need_derivative(coords) or idx.numel() <= _NEIGHBORS_PER_CHUNK:
        return _covariances_around(coords, coords, idx, *options)
    rows_per_chunk = max(_NEIGHBORS_PER_CHUNK * idx.shape[-2] // idx.numel(), 1)
    parts = zip(coords.split(rows_per_chunk, -2), idx.split(rows_per_chunk, -2), strict=True)
    return torch.cat(
        [_covariances_around(centers, coords, chunk_idx, *options) for centers, chunk_idx in parts], -3
    )


def _covariances_around(
    centers: Tensor, coords: Tensor, idx: Tensor, is_complete: bool, at_unit_size: bool
) -> Tensor:
    """The covariances of the rows of `coords` at `idx` (..., M, k), the neighbors of `centers` (..., M, D).

    Args:
        is_complete: Whether `idx` is known to have no -1.
        at_unit_size: Scale each neighborhood by a constant, so that no square underflows or overflows.
    """
    mask = None if is_complete else idx >= 0
    neighbors = take_rows(coords, masked(idx, mask).flatten(-2)).unflatten(-2, idx.shape[-2:])
    differences = masked(neighbors - centers[..., None, :], mask, 1)
    if at_unit_size:
        differences = differences / safe_divisor(differences.detach().abs().amax((-2, -1), keepdim=True))
    count = idx.shape[-1] if mask is None else safe_divisor(mask.sum(-1))[..., None, None]
    centered = masked(differences - differences.sum(-2, keepdim=True) / count, mask, 1)
    return centered.mT @ centered / count


def _signs_facing(normals: Tensor, outward: Tensor, coords: Tensor, item_ids: Tensor | None) -> Tensor:
    """The signs that make normals agree with `outward`, a difference between `coords` and other positions."""
    facing = dot(normals, outward)
    largest = reduce_items(coords.abs().mT, item_ids, "amax").mT
    eps = torch.finfo(coords.dtype).eps

    def settle_ties(normals: Tensor, outward: Tensor, facing: Tensor, largest: Tensor) -> Tensor:
        # A `facing` within the rounding error of the coordinates is a tie, as for a point at the centroid.
        is_rounding = facing.abs() <= eps * dot(largest, normals.abs())
        return _choose_signs(normals, facing, is_rounding | _is_perpendicular(normals, outward, coords.dtype))

    if not (facing.is_cpu and is_concrete(facing) and facing.numel() >= _MIN_ROWS_TO_SELECT):
        return settle_ties(normals, outward, facing, largest)
    # Few rows come near either kind of tie, and testing them all would cost as much as fitting the planes.
    low, high = outward.aminmax()
    limit = 2 * eps * largest.sum(-1).amax() + 2 * eps**0.5 * torch.maximum(-low, high)
    rows = (~(facing.abs() > limit)).nonzero(as_tuple=True)
    normals, outward, largest = (x[rows] for x in torch.broadcast_tensors(normals, outward, largest))
    signs = facing.sign()[..., None]
    signs[rows] = settle_ties(normals, outward, facing[rows], largest).to(signs.dtype)
    return signs


def _is_perpendicular(normals: Tensor, directions: Tensor, dtype: torch.dtype) -> Tensor:
    """Where the two are at right angles, to within the tilt that rounding to `dtype` gives a normal."""
    return dot(normals, directions).abs() <= torch.finfo(dtype).eps ** 0.5 * directions.abs().amax(-1)


def _choose_signs(normals: Tensor, facing: Tensor, tied: Tensor) -> Tensor:
    """(..., P, 1) the signs of `facing` or, where it is `tied`, those that face a fixed direction."""
    facing = torch.where(tied, dot(normals, tie_break_direction(normals)), facing)
    return torch.where(facing < 0, -1, 1)[..., None]
