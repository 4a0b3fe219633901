"""Values at the indices that a search returned."""

from math import prod

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.mesh import MeshBatch, MeshLike, as_mesh, is_mesh
from workbench.mesh.pyg_interop import is_pyg, pyg_nodes
from workbench.mesh.tensors import TensorLike, as_floats, as_indices, as_tensor, row_axis
from workbench.mesh.topology import Segments
from workbench.ops.cloud import PointsLike, as_faceless_mesh
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, masked
from workbench.ops.neighbors import Neighbors
from workbench.ops.options import NanPolicy, as_count, compute_dtype
from workbench.ops.samples import Samples


def gather(
    values: PointsLike,
    idx: TensorLike,
    *,
    batch_dims: int | None = None,
    packed_as: MeshLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Look up `values[idx]` within each batch item, with zeros and no gradient where `idx` is -1.

    Args:
        values: (*batch, P, *features) of any dtype; or `Samples`, a cloud or a batch of clouds.
        idx: (*batch, ...). The batch dimensions of the two broadcast.
        batch_dims: How many leading dimensions are batch. For a tensor the default, `idx.ndim - 2`, suits
            `knn`'s indices. Those of `farthest_points` need `idx.ndim - 1`, and values that the whole batch
            shares need 0. `Samples`, clouds and `packed_as` know their own.
        packed_as: The MeshBatch that `idx` counts within, for values that are packed as its `verts` and
            `vertex_data` are.
        nan_policy: Covers the rows that are asked for, and indices out of range. "omit" gives zeros for both.

    Returns:
        A tensor of the shape `idx.shape + features`.

    Example:
        >>> wb.gather([10.0, 20.0, 30.0], [[2, 0, -1]])
        tensor([[30., 10.,  0.]])
        >>> batch = wb.MeshBatch([torch.rand(2, 3), torch.rand(3, 3)])
        >>> wb.gather([10, 11, 20, 21, 22], [[1, 0], [2, 0]], packed_as=batch)
        tensor([[11, 10],
                [22, 20]])
    """
    guard = NanGuard("gather", nan_policy)
    if isinstance(idx, Neighbors):
        raise TypeError("gather: idx must be indices, not a whole Neighbors. Pass its .idx.")
    device = idx.device if isinstance(idx, Tensor) else None
    source, known_batch_ndim, segments = _as_values(values, packed_as, device)
    idx = as_indices(idx, "gather: idx", source.device)
    batch_ndim = max(idx.ndim - 2, known_batch_ndim or 0)
    if batch_dims is not None:
        batch_ndim = as_count("gather", "batch_dims", batch_dims, 0)
    if known_batch_ndim is not None:
        if batch_ndim < known_batch_ndim:
            raise ValueError(
                f"gather: batch_dims is {batch_ndim}, but values has {known_batch_ndim}. Leave it out."
            )
        source = source[(None,) * (batch_ndim - known_batch_ndim)]
    _check_shapes(source, idx, batch_ndim, segments)

    features = source.shape[batch_ndim + 1 :]
    rows = source.reshape(*source.shape[: batch_ndim + 1], prod(features))
    flat_idx = idx.reshape(*idx.shape[:batch_ndim], prod(idx.shape[batch_ndim:]))
    with guard.deferred_checks():
        flat_idx, out_of_range = _validate_indices(guard, rows, flat_idx, segments)
        row_idx = flat_idx
        if segments is not None:
            row_idx = torch.where(flat_idx < 0, -1, flat_idx + segments.offsets[:-1, None])
        result = take_rows_or_zero(rows, row_idx)
        if rows.is_floating_point():
            result = _validate_result(guard, result, flat_idx, out_of_range)
    if guard.nan_items is not None and not result.is_floating_point():
        # Only a traced check marks integers, and never as NaN. The result must still depend on it.
        result = torch.where(guard.nan_items, result.new_zeros(()), result)
    elif result.is_floating_point():
        result = guard.finish(result, 2)
    return result.reshape((*result.shape[:batch_ndim], *idx.shape[batch_ndim:], *features))


def _as_values(
    values: PointsLike, packed_as: MeshLike | None, device: torch.device | None
) -> tuple[Tensor, int | None, Segments | None]:
    """The values as a tensor, their number of batch dimensions if known, and their items if packed.

    Packed values get a last batch dimension of 1, which all the items share.
    """
    batch = None if packed_as is None else as_mesh(packed_as)
    if batch is not None and not isinstance(batch, MeshBatch):
        raise TypeError(f"gather: packed_as must be a MeshBatch, not {type(packed_as).__name__}.")
    batch_ndim = None
    if isinstance(values, Samples):
        source, batch_ndim = values.points, values.points.ndim - 2
    elif is_pyg(values) and batch is None:  # Its indices count the packed rows.
        source, batch_ndim = pyg_nodes(values)[0], 0
    elif is_mesh(values):
        cloud = as_faceless_mesh("gather", "values", values)
        source, batch_ndim = cloud.verts, cloud.verts.ndim - 2
        batch = cloud if isinstance(cloud, MeshBatch) else batch
    else:
        source = as_tensor(values, "gather: values")
        if source.is_floating_point() and not isinstance(values, Tensor):
            source = as_floats(values, "gather: values")
        if not isinstance(values, Tensor) and device is not None:
            source = source.to(device)
    if source.is_floating_point():
        source = source.to(compute_dtype(source))
    if batch is None:
        return source, batch_ndim, None
    axis = row_axis(source, batch.verts.shape[:-2], batch.verts.shape[-2], "gather: values")
    missing_batch_ndim = batch.verts.ndim - 2 - axis
    source = source.unsqueeze(axis)[(None,) * missing_batch_ndim]
    return source, batch.verts.ndim - 1, batch.segments()[0]


def _check_shapes(values: Tensor, idx: Tensor, batch_ndim: int, segments: Segments | None) -> None:
    batch = list(values.shape[:batch_ndim])
    if segments is not None:
        batch[-1] = len(segments.counts)
    pairs = zip(batch, idx.shape[:batch_ndim], strict=False)
    has_enough_dims = batch_ndim <= idx.ndim and batch_ndim < values.ndim
    if has_enough_dims and all(a == b or a == 1 or b == 1 for a, b in pairs):
        return
    if segments is not None:
        raise ValueError(f"gather: idx {tuple(idx.shape)} must begin with the batch's shape, {tuple(batch)}.")
    raise ValueError(
        f"gather: values {tuple(values.shape)} and idx {tuple(idx.shape)} do not begin with {batch_ndim} "
        "batch dimensions that broadcast.\nIf idx comes from a MeshBatch, pass the batch itself as values, "
        "or pass packed_as=batch for values that are packed as its verts are. Otherwise set batch_dims to "
        "the number of dimensions that values has before its rows."
    )


def _validate_indices(
    guard: NanGuard, rows: Tensor, flat_idx: Tensor, segments: Segments | None
) -> tuple[Tensor, Tensor | None]:
    """The indices with -1 for those out of range, and the mask of those, or None if all are in range."""
    count = rows.shape[-2]
    if segments is None and guard.is_known_within(flat_idx, -2, count):
        return flat_idx, None
    rows_per_item = count if segments is None else segments.offsets.diff()[:, None]
    out_of_range = (flat_idx < -1) | (flat_idx >= rows_per_item)
    # Integers have no NaN to propagate.
    if guard.policy == "raise" or (guard.policy == "propagate" and not rows.is_floating_point()):
        problem = "gathered_index" if segments is None else "item_index"
        guard.raise_if_any(out_of_range, problem, "idx", size=count)
    return torch.where(out_of_range, -1, flat_idx), out_of_range


def _validate_result(
    guard: NanGuard, result: Tensor, flat_idx: Tensor, out_of_range: Tensor | None
) -> Tensor:
    """Apply `nan_policy` to the gathered rows (..., M, C)."""
    if out_of_range is None and guard.is_known_within(result):
        return result
    bad = nonfinite_points(result)
    if guard.policy == "omit":
        return masked(result, ~bad, 1)
    if guard.policy == "propagate":
        return fill_nan(result, bad if out_of_range is None else bad | out_of_range, 1)
    guard.raise_if_any(bad, "nonfinite_rows", "values", labels=flat_idx)
    return result
