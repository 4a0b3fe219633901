"""The plane that fits each point's neighbors best."""

import torch
from torch import Tensor

from workbench.portable.eigen import eigh
from workbench.portable.vectors import TILE, gather_neighbors, tile_multiplier


def fit_planes(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a plane to the rows of `points` (N, P, D) at each row of `idx` (N, P, k), which ends in any -1.

    Returns:
        Unit normals (N, P, D) of either sign, and the two least variances (N, P, 2) as shares of the total.
    """
    rows = max(TILE * tile_multiplier(points.device) // (len(idx) * idx.shape[-1] * points.shape[-1]), 1)
    parts = zip(points.split(rows, 1), idx.split(rows, 1), strict=True)
    covariances = torch.cat([_covariances(points, centers, chunk_idx) for centers, chunk_idx in parts], 1)
    variances, axes = eigh(covariances)
    return axes[..., 0].contiguous(), variances[..., :2].contiguous()


def _covariances(points: Tensor, centers: Tensor, idx: Tensor) -> Tensor:
    """The neighborhoods' covariances, scaled to a trace of 1; 0 for points that coincide."""
    valid = idx[..., None] >= 0
    offsets = torch.where(valid, gather_neighbors(points, idx) - centers[:, :, None], 0)
    offsets = offsets / offsets.abs().amax((2, 3), keepdim=True)  # Or squares could underflow.
    centered = torch.where(valid, offsets - offsets.sum(2, keepdim=True) / valid.sum(2, keepdim=True), 0)
    products = centered.mT @ centered
    return (products / products.diagonal(0, -2, -1).sum(-1)[..., None, None]).nan_to_num(0, 0, 0)
