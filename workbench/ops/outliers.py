"""Statistical outliers of a point cloud."""

import torch
from torch import Tensor

from workbench.dispatch.outliers import outlier_mask, outlier_mask_on_host
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import PointsLike, as_points, to_compute_dtype, validate_points
from workbench.ops.guard import NanGuard
from workbench.ops.masks import mask_and
from workbench.ops.options import NanPolicy, as_count, as_number


def find_outliers(
    points: PointsLike,
    k: int = 16,
    *,
    sigma: float = 2.0,
    robust: bool = True,
    lengths: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Mask (..., P) of the points that lie unusually far from their neighbors. `points[~mask]` are the rest.

    A point's spacing is its mean distance to the k nearest other points. It is an outlier if that is more
    than `sigma` standard deviations above the mean spacing of its cloud. This is the statistical filter of
    PCL, and Open3D's `remove_statistical_outlier(k + 1, sigma)`, which counts the point itself.

    Args:
        points: (..., P, D).
        k: A clump of strays is found only if it has fewer points than this.
        robust: Keep very distant strays out of the mean and the deviation, which they would inflate until
            no other point is an outlier. This changes nothing in a cloud that has none.
        lengths: (...) how many of each item's points are real. The mask is false for padding.
        nan_policy: "omit" counts non-finite points as outliers, and judges the others without them.
            "propagate" is true throughout an item that has any.

    Example:
        >>> points = torch.cat([wb.examples.sphere(2).verts, torch.tensor([[0.0, 0, 3], [0, 0, 1e6]])])
        >>> wb.find_outliers(points).nonzero().flatten()
        tensor([162, 163])
    """
    guard = NanGuard("find_outliers", nan_policy)
    k = as_count(guard.function, "k", k, 1)
    sigma = as_number(guard.function, "sigma", sigma, minimum=0)
    points_arg = to_compute_dtype(as_points(guard.function, "points", points, lengths))
    with guard.deferred_checks():
        cloud = validate_points(guard, points_arg)
    find = outlier_mask_on_host if guard.has_extreme_scale else outlier_mask
    mask = find(cloud.raw.detach(), cloud.valid, k, sigma, bool(robust))
    if cloud.valid is not None:
        unpadded = None
        if points_arg.lengths is not None:
            unpadded = torch.arange(mask.shape[-1], device=mask.device) < points_arg.lengths[..., None]
        mask = mask | mask_and(unpadded, ~cloud.valid)
    return mask if guard.nan_items is None else mask | guard.nan_items[..., None]
