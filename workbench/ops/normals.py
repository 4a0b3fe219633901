"""Covariances and normals of each point's neighbourhood."""

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.modes import may_need_derivative
from workbench.dispatch.rows import take_rows
from workbench.mesh.tensors import TensorLike, as_floats
from workbench.ops.cloud import Cloud, PointsLike, as_points, fits, in_dtype, screen_points
from workbench.ops.eigen import least_axes
from workbench.ops.neighbours import find
from workbench.ops.numerics import dot, nonzero
from workbench.ops.options import NanPolicy, as_count, as_number
from workbench.ops.screen import Screen, keep

_NEIGHBOURS_AT_ONCE = 1 << 22  # Each takes some 80 bytes on the way to its covariance.


def estimate_covariances(
    points: PointsLike,
    k: int = 16,
    *,
    plane_eps: float | None = None,
    lengths: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """The covariance (..., P, D, D) of each point's k nearest, itself included, divided by their number.

    Args:
        points: (..., P, D).
        plane_eps: As in GICP, replace the variances by 1 along the surface and by this across it.
        lengths: (...) how many of each item's points are real. Padding and omitted points get zeros.

    Example:
        >>> wb.estimate_covariances([[-1.0, 0.0], [1.0, 0.0]], k=2)[0]
        tensor([[1., 0.],
                [0., 0.]])
    """
    screen = Screen("estimate_covariances", nan_policy)
    with screen.deferring():
        cloud = _screened(screen, points, lengths, needs_normal=plane_eps is not None)
    covariances = _covariances(screen, cloud, k)
    if plane_eps is not None:
        flattening = 1 - as_number(screen.function, "plane_eps", plane_eps, least=0)
        normals = least_axes(covariances)
        identity = torch.eye(normals.shape[-1], dtype=normals.dtype, device=normals.device)
        covariances = keep(
            identity - flattening * normals[..., :, None] * normals[..., None, :], cloud.sound, 2
        )
    return screen.finish(covariances.to(cloud.raw.dtype), 3)


def estimate_normals(
    points: PointsLike,
    k: int = 16,
    *,
    viewpoint: TensorLike | None = None,
    lengths: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Unit normals (..., P, D): where each point's k nearest, itself included, have the least variance.

    Gradients are finite on flat patches. Where no one direction is least (on a line, say), the normal is one
    of those that are, and has no gradient.

    Args:
        points: (..., P, D).
        viewpoint: Normals face this: (D,), (..., D) for each item, or (..., P, D) for each point. Without it
            they face away from the centroid. On a plane through either, they all take the same side.
        lengths: (...) how many of each item's points are real. Padding and omitted points get zeros.

    Example:
        >>> square = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
        >>> wb.estimate_normals(square, k=4, viewpoint=[0, 0, -5])[:, 2]
        tensor([-1., -1., -1., -1.])
    """
    screen = Screen("estimate_normals", nan_policy)
    with screen.deferring():
        cloud = _screened(screen, points, lengths, needs_normal=True)
        eye = None if viewpoint is None else _as_viewpoint(screen, viewpoint, cloud)
    normals = least_axes(_covariances(screen, cloud, k))
    coords = cloud.coords().detach().to(normals.dtype)
    if eye is None:
        outward = coords - coords.sum(-2, keepdim=True) / nonzero(cloud.mask().sum(-1))[..., None, None]
    else:
        outward = eye.to(coords.dtype) - coords
    signed = normals * _signs(normals.detach(), outward, coords, cloud.raw.dtype)[..., None]
    return screen.finish(keep(signed, cloud.sound, 1).to(cloud.raw.dtype), 2)


def _screened(screen: Screen, points: PointsLike, lengths: TensorLike | None, *, needs_normal: bool) -> Cloud:
    given = in_dtype(as_points(screen.function, "points", points, lengths))
    if needs_normal and given.coords.shape[-1] < 2:
        raise ValueError(f"{screen.function}: points need at least 2 coordinates to have a normal.")
    return screen_points(screen, given)


def _as_viewpoint(screen: Screen, viewpoint: TensorLike, cloud: Cloud) -> Tensor:
    given = as_floats(viewpoint, "estimate_normals: viewpoint", dtype=cloud.raw.dtype)
    eye = given.detach().to(cloud.raw.device)
    if 0 < eye.ndim < cloud.raw.ndim:
        eye = eye[..., None, :]
    if eye.shape[-1:] != cloud.raw.shape[-1:] or not fits(eye.shape, cloud.raw.shape):
        raise ValueError(
            f"estimate_normals: a viewpoint of shape {tuple(given.shape)} does not suit points of shape "
            f"{tuple(cloud.raw.shape)}. Give one position, one for each item or one for each point."
        )
    if not screen.sees_within(eye):
        screen.reject(
            keep(eye, cloud.sound, 1).isfinite().all(-1).logical_not(), "nonfinite_values", "viewpoint"
        )
    return eye


def _covariances(screen: Screen, cloud: Cloud, k: int) -> Tensor:
    """In float64, which keeps thin patches' normals accurate, and which autocast and TF32 leave alone."""
    k = min(as_count(screen.function, "k", k, 1), max(cloud.raw.shape[-2], 1))
    idx = find(cloud, cloud, k).idx
    coords, complete = cloud.coords().to(widest_float(idx.device)).contiguous(), cloud.sound is None
    if may_need_derivative(coords) or idx.numel() <= _NEIGHBOURS_AT_ONCE:
        return _covariances_around(coords, coords, idx, complete)
    rows = max(_NEIGHBOURS_AT_ONCE * idx.shape[-2] // idx.numel(), 1)
    parts = zip(coords.split(rows, -2), idx.split(rows, -2), strict=True)
    return torch.cat([_covariances_around(centres, coords, own, complete) for centres, own in parts], -3)


def _covariances_around(centres: Tensor, coords: Tensor, idx: Tensor, complete: bool) -> Tensor:
    """Of the rows of `coords` at `idx` (..., M, k), which is `complete` if it has no -1."""
    mask = None if complete else idx >= 0
    neighbours = take_rows(coords, keep(idx, mask).flatten(-2)).unflatten(-2, idx.shape[-2:])
    offsets = keep(neighbours - centres[..., None, :], mask, 1)
    count = idx.shape[-1] if mask is None else nonzero(mask.sum(-1))[..., None, None]
    centred = keep(offsets - offsets.sum(-2, keepdim=True) / count, mask, 1)
    return centred.mT @ centred / count


def _signs(normals: Tensor, outward: Tensor, coords: Tensor, dtype: torch.dtype) -> Tensor:
    """+1 or -1, to agree with `outward` or, where rounding would decide, with a fixed oblique direction."""
    facing, eps = dot(normals, outward), torch.finfo(dtype).eps
    # Rounding tilts the normal and shifts the point. At the centroid, `outward` is nothing but rounding.
    reach = torch.nn.functional.pad(dot(coords.abs(), normals.abs()), (0, 1)).amax(-1, keepdim=True)
    tied = (facing.square() <= eps * dot(outward, outward)) | (facing.abs() <= 4 * eps * reach)
    oblique = torch.linspace(0, 1, normals.shape[-1], dtype=normals.dtype, device=normals.device).exp()
    return torch.where(torch.where(tied, dot(normals, oblique), facing) < 0, -1, 1)
