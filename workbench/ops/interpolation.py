"""Carrying values from one cloud to another."""

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.mesh import MeshBatch, as_mesh, is_mesh
from workbench.mesh.tensors import TensorLike, as_floats, row_axis
from workbench.ops.cloud import (
    Cloud,
    PointsArg,
    PointsLike,
    as_points_pair,
    packed_to_padded,
    validate_points,
)
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, mask_and, masked
from workbench.ops.neighbors import find_neighbors
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import NanPolicy, as_count, compute_dtype


def knn_interpolate(
    values: TensorLike,
    points: PointsLike,
    query: PointsLike,
    k: int = 3,
    *,
    points_batch: TensorLike | None = None,
    query_batch: TensorLike | None = None,
    points_lengths: TensorLike | None = None,
    query_lengths: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """At each query, the mean of the `values` of its k nearest points, weighted by inverse squared distance.

    This is the feature propagation of PointNet++. It is differentiable in the values and in both clouds. A
    query that lies on a point gets that point's value, and one whose item has no points gets zeros.

    Args:
        values: (..., P, *features), one row for each point. For a `MeshBatch`, packed as its `verts` are.
        points: (..., P, D).
        query: (..., Q, D).
        points_batch: (P,) the item of each packed point, in ascending order; `query_batch` (Q,) likewise.
        points_lengths: (...) how many of each item's points are real; `query_lengths` likewise.
        nan_policy: "omit" leaves out the points whose coordinates or values are not finite.

    Returns:
        (..., Q, *features).

    Example:
        >>> wb.knn_interpolate([10.0, 20.0], [[0.0], [3.0]], [[0.0], [1.0]], k=2)
        tensor([10., 12.])
    """
    guard = NanGuard("knn_interpolate", nan_policy)
    k = as_count(guard.function, "k", k, 1)
    query_arg, points_arg = as_points_pair(
        guard.function,
        ("query", "points"),
        (query, points),
        (query_lengths, points_lengths),
        (query_batch, points_batch),
    )
    rows, features = _as_rows(values, points, points_arg)
    with guard.deferred_checks():
        query_cloud = validate_points(guard, query_arg, are_queries=True)
        point_cloud = validate_points(guard, points_arg)
        rows = _validate_values(guard, rows, point_cloud)
    k = min(k, max(rows.shape[-2], 1))
    dists, idx = find_neighbors(guard, query_cloud, point_cloud, k, "euclidean", False)
    neighbor_values = take_rows_or_zero(rows, idx.flatten(-2)).unflatten(-2, idx.shape[-2:])
    result = (_weights(dists)[..., None] * neighbor_values).sum(-2)
    return result.reshape(result.shape[:-1] + features)


def _as_rows(values: TensorLike, points: PointsLike, points_arg: PointsArg) -> tuple[Tensor, torch.Size]:
    """The values as (..., P, C), and the shape of the features that C flattens."""
    name, coords = "knn_interpolate: values", points_arg.coords
    converted = as_floats(values, name, dtype=coords.dtype)
    if isinstance(values, Tensor) and converted.device != coords.device:
        raise ValueError(f"{name} is on {converted.device}, but points is on {coords.device}.")
    converted = converted.to(coords.device, compute_dtype(converted, coords))
    clouds = as_mesh(points) if points_arg.lengths is not None and is_mesh(points) else None
    source = clouds.verts if isinstance(clouds, MeshBatch) else coords
    axis = row_axis(converted, source.shape[:-2], source.shape[-2], name, "point")
    features = converted.shape[axis + 1 :]
    rows = converted.reshape(*converted.shape[: axis + 1], features.numel())
    return packed_to_padded(rows, clouds.segments()[0]) if isinstance(clouds, MeshBatch) else rows, features


def _validate_values(guard: NanGuard, rows: Tensor, cloud: Cloud) -> Tensor:
    """Apply `nan_policy` to the values. Under "omit", the points with bad ones leave the `cloud`."""
    if rows.is_cpu and guard.is_known_within(rows):
        return rows
    bad = mask_and(cloud.valid, nonfinite_points(rows))
    if guard.policy == "propagate":
        return fill_nan(rows, bad, 1)
    if guard.policy == "omit":
        cloud.valid = mask_and(cloud.valid, ~bad)
    else:
        guard.raise_if_any(bad, "nonfinite_values", "values")
    return rows


def _weights(dists: Tensor) -> Tensor:
    """Weights (..., k) that sum to 1, from ascending distances; zeros if all are inf. NaN stays.

    Each is taken relative to the nearest neighbor's, so none overflows, at any scale.
    """
    is_missing, is_on_point = dists.isinf(), dists == 0
    finite = masked(dists, ~is_missing)
    ratios = (finite[..., :1] / safe_divisor(finite)).square()
    weights = masked(torch.where(is_on_point, 1, ratios), ~is_missing)
    return weights / safe_divisor(weights.sum(-1, keepdim=True))
