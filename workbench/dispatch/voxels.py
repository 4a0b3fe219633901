"""Grouping points into voxels, and their means."""

from typing import Any

import torch
from torch import Tensor

from workbench.dispatch import kernels
from workbench.dispatch.batching import batch_shape, flatten, flatten_optional
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.modes import may_need_derivative


def _empty_ids(points: Tensor, valid: Tensor | None, *_: Any) -> Tensor:
    return points.new_empty((*batch_shape((points, 2), (valid, 1)), points.shape[-2]), dtype=torch.int64)


@custom_op(
    "voxel_ids(Tensor points, Tensor? valid, float size, float[] origin) -> Tensor",
    fake=_empty_ids,
    core_dims=(None, None),
)
def voxel_ids(points: Tensor, valid: Tensor | None, size: float, origin: list[float]) -> Tensor:
    """`portable.voxels.voxel_ids` over any batch dimensions, in row-major order."""
    if points.numel() == 0:
        return _empty_ids(points, valid)
    batch = batch_shape((points, 2), (valid, 1))
    ids = kernels.voxel_ids(flatten(points, batch, 2), flatten_optional(valid, batch, 1), size, origin)
    return ids.view(*batch, -1)


def voxel_means(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """`portable.voxels.voxel_means`, which is itself what runs wherever a derivative may be needed."""
    if count == 0:
        return values[:0]
    if may_need_derivative(values):
        return kernels.voxel_means.portable(values, ids, count)
    return kernels.voxel_means(values, ids, count)
