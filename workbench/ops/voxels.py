"""Thinning a point cloud to one point in each voxel."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.voxels import voxel_ids, voxel_means
from workbench.mesh import Mesh, MeshBatch, is_mesh
from workbench.mesh.attributes import Data
from workbench.mesh.batch import ItemInfo
from workbench.mesh.tensors import TensorLike, as_tensor
from workbench.mesh.topology import Topology
from workbench.ops.cloud import PointsLike, as_faceless_mesh, as_points, to_compute_dtype, validate_points
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, masked
from workbench.ops.options import NanPolicy, as_number
from workbench.ops.pooling import pool


@outside_graphs
def voxel_downsample(
    points: PointsLike,
    size: float,
    *,
    origin: float | TensorLike = 0.0,
    lengths: TensorLike | None = None,
    return_inverse: bool = False,
    nan_policy: NanPolicy = "raise",
) -> Any:
    """The mean of the points in each occupied cube of a grid, in the order of each cube's first point.

    Points (P, D) give a tensor (M, D), and a `Mesh` without faces gives a `Mesh`. The items of a batch end up
    with different sizes, so any batch gives a `MeshBatch`, in row-major order. A cloud's `vertex_data` is
    averaged too, except that "normals" stay unit vectors, and labels take their most common value.

    Differentiable in the points and their data, with each point's voxel held fixed. The size of the result
    depends on the values, so it cannot run under `vmap`, in a whole compiled graph, or in an exported one.

    Args:
        points: (P, D), a cloud, or a batch of clouds in 3D.
        size: The side of a voxel. A point is in the voxel `floor((point - origin) / size)`.
        origin: A corner of the grid: (D,), or one number for all axes.
        lengths: (...) how many of each item's points are real.
        return_inverse: Also return (..., P) each point's row in its item of the result, or -1 if it has none.
        nan_policy: "omit" drops non-finite points. "propagate" makes an item that has any one NaN point.

    Example:
        >>> wb.voxel_downsample([[0.25, 0.0], [5.0, 5.0], [0.75, 0.5]], 1.0)
        tensor([[0.5000, 0.2500],
                [5.0000, 5.0000]])
    """
    guard = NanGuard("voxel_downsample", nan_policy)
    size = as_number(guard.function, "size", size)
    if size <= 0:
        raise ValueError(f"voxel_downsample: size must be greater than 0, not {size}.")
    source = as_faceless_mesh(guard.function, "points", points) if is_mesh(points) else None
    points_arg = as_points(guard.function, "points", points if source is None else source, lengths)
    points_arg = to_compute_dtype(points_arg)
    *batch, _, dims = points_arg.coords.shape
    if batch and dims != 3:
        raise ValueError(
            f"voxel_downsample: a batch gives a MeshBatch, whose points have 3 coordinates, not {dims}. "
            "Pass the clouds one by one."
        )
    require_eager(guard.function, points_arg.coords)
    with guard.deferred_checks():
        cloud = validate_points(guard, points_arg)
    coords, placed, valid = cloud.raw, cloud.raw.detach(), cloud.valid
    if cloud.nan_rows is not None and valid is not None:  # A bad item's points all go into one voxel.
        coords, placed = fill_nan(coords, cloud.nan_rows, 1), masked(placed, ~cloud.nan_rows, 1)
        valid = valid | cloud.nan_rows

    ids = voxel_ids(placed, valid, size, _as_origin(origin, dims))
    counts = _voxel_counts(ids)
    means = voxel_means(coords.flatten(0, -2), ids.flatten(), sum(counts))
    data = {} if source is None else _pool_data(source, ids, sum(counts))
    result: Tensor | Mesh | MeshBatch = means
    if batch:
        result = _as_batch(source, means, data, counts)
    elif source is not None:
        result = source.rebuild(means, Topology(None), data, {})
    if not return_inverse:
        return result
    sizes = torch.tensor(counts, dtype=torch.int64, device=ids.device)
    inverse = torch.where(ids < 0, -1, ids - (sizes.cumsum(0) - sizes).view(*batch, 1))
    return result, guard.finish(inverse, 1)


def _as_origin(origin: float | TensorLike, dims: int) -> list[float]:
    if not isinstance(origin, list | tuple):
        is_vector = getattr(origin, "ndim", 0) > 0
        origin = as_tensor(origin, "voxel_downsample: origin").tolist() if is_vector else [origin] * dims
    if len(origin) != dims:
        raise ValueError(f"voxel_downsample: origin must be one number or {dims}, not {len(origin)}.")
    return [as_number("voxel_downsample", "origin", value) for value in origin]


def _voxel_counts(ids: Tensor) -> list[int]:
    """The number of voxels in each item, from the `ids` (..., P) that run on through the batch."""
    if ids.numel() == 0:
        return [0] * prod(ids.shape[:-1])
    ends = ids.amax(-1).flatten().cummax(0).values + 1
    return ends.diff(prepend=ends.new_zeros(1)).tolist()


def _pool_data(source: Mesh | MeshBatch, ids: Tensor, count: int) -> Data:
    if isinstance(source, MeshBatch) and source.vertex_data:  # Its data is packed, but the ids are padded.
        ids = ids.flatten(-2).index_select(-1, source.segments()[0].padded_indices())
    data = {}
    for name, values in source.vertex_data.items():
        row_shape = values.shape[source.row_axis("vertex", name) + 1 :]
        rows = values.expand(*ids.shape, *row_shape).reshape(ids.numel(), *row_shape)
        data[name] = pool(name, rows, ids.flatten(), count)
    return data


def _as_batch(source: Mesh | MeshBatch | None, means: Tensor, data: Data, counts: list[int]) -> MeshBatch:
    topology = Topology.from_counts(None, None, [counts, [0] * len(counts)], means.device)
    batch = MeshBatch.from_parts(means, topology, data, {})
    if isinstance(source, MeshBatch):
        infos = [info._replace(has_seams=False) for info in source.item_infos]
    elif source is not None:
        infos = [ItemInfo(metadata=tuple(source.metadata.items()), up_axis=source.up_axis)]
    else:
        infos = [ItemInfo()]
    batch.item_infos = tuple(infos * (len(counts) // max(len(infos), 1)))
    return batch
