"""Values at the indices that a search returned."""

from math import prod

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.dispatch.indexing import take_or_zero
from workbench.mesh import MeshBatch, MeshLike, as_mesh
from workbench.mesh.convert import is_mesh
from workbench.mesh.tensors import TensorLike, as_floats, as_indices, as_tensor, row_axis
from workbench.mesh.topology import Segments
from workbench.ops.cloud import PointsLike, as_cloud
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
    """`values[idx]` within each batch item, with zeros and no gradient where `idx` is -1.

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
        `idx.shape + features`.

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
    table, known_rank, items = _as_table(values, packed_as, idx.device if isinstance(idx, Tensor) else None)
    idx = as_indices(idx, "gather: idx", table.device)
    rank = max(idx.ndim - 2, known_rank or 0)
    if batch_dims is not None:
        rank = as_count("gather", "batch_dims", batch_dims, 0)
    if known_rank is not None:
        if rank < known_rank:
            raise ValueError(f"gather: batch_dims is {rank}, but values has {known_rank}. Leave it out.")
        table = table[(None,) * (rank - known_rank)]
    _check_shapes(table, idx, rank, items)

    features = table.shape[rank + 1 :]
    rows = table.reshape(*table.shape[: rank + 1], prod(features))
    wanted = idx.reshape(*idx.shape[:rank], prod(idx.shape[rank:]))
    with guard.deferred_checks():
        wanted, stray = _screen_indices(guard, rows, wanted, items)
        places = wanted if items is None else torch.where(wanted < 0, -1, wanted + items.offsets[:-1, None])
        taken = take_or_zero(rows, places)
        if rows.is_floating_point():
            taken = _screen_taken(guard, taken, wanted, stray)
    if guard.nan_items is not None and not taken.is_floating_point():
        taken = torch.where(guard.nan_items, taken.new_zeros(()), taken)
    elif taken.is_floating_point():
        taken = guard.finish(taken, 2)
    return taken.reshape((*taken.shape[:rank], *idx.shape[rank:], *features))


def _as_table(
    values: PointsLike, packed_as: MeshLike | None, device: torch.device | None
) -> tuple[Tensor, int | None, Segments | None]:
    """The values, the number of their batch dimensions if that is known, and how packed rows divide.

    Packed values get a last batch dimension of 1, which all the items share.
    """
    batch = None if packed_as is None else as_mesh(packed_as)
    if batch is not None and not isinstance(batch, MeshBatch):
        raise TypeError(f"gather: packed_as must be a MeshBatch, not {type(packed_as).__name__}.")
    rank = None
    if isinstance(values, Samples):
        table, rank = values.points, values.points.ndim - 2
    elif is_mesh(values):
        cloud = as_cloud("gather", "values", values)
        table, rank = cloud.verts, cloud.verts.ndim - 2
        batch = cloud if isinstance(cloud, MeshBatch) else batch
    else:
        table = as_tensor(values, "gather: values")
        if table.is_floating_point() and not isinstance(values, Tensor):
            table = as_floats(values, "gather: values")
        if not isinstance(values, Tensor) and device is not None:
            table = table.to(device)
    if table.is_floating_point():
        table = table.to(compute_dtype(table))
    if batch is None:
        return table, rank, None
    axis = row_axis(table, batch.verts.shape[:-2], batch.verts.shape[-2], "gather: values")
    return (
        table.unsqueeze(axis)[(None,) * (batch.verts.ndim - 2 - axis)],
        batch.verts.ndim - 1,
        batch.segments()[0],
    )


def _check_shapes(values: Tensor, idx: Tensor, rank: int, items: Segments | None) -> None:
    batch = list(values.shape[:rank])
    if items is not None:
        batch[-1] = len(items.counts)
    pairs = zip(batch, idx.shape[:rank], strict=False)
    if rank <= idx.ndim and rank < values.ndim and all(a == b or a == 1 or b == 1 for a, b in pairs):
        return
    if items is not None:
        raise ValueError(f"gather: idx {tuple(idx.shape)} must begin with the batch's shape, {tuple(batch)}.")
    raise ValueError(
        f"gather: values {tuple(values.shape)} and idx {tuple(idx.shape)} do not begin with {rank} batch "
        "dimensions that broadcast.\nIf idx comes from a MeshBatch, pass the batch itself as values, or pass "
        "packed_as=batch for values that are packed as its verts are. Otherwise set batch_dims to the number "
        "of dimensions that values has before its rows."
    )


def _screen_indices(
    guard: NanGuard, rows: Tensor, wanted: Tensor, items: Segments | None
) -> tuple[Tensor, Tensor | None]:
    """The indices with -1 for those out of range, and their mask; None if there are known to be none."""
    count = rows.shape[-2]
    if items is None and guard.is_known_within(wanted, -2, count):
        return wanted, None
    stray = (wanted < -1) | (wanted >= (count if items is None else items.offsets.diff()[:, None]))
    # Integers have no NaN to propagate.
    if guard.policy == "raise" or (guard.policy == "propagate" and not rows.is_floating_point()):
        guard.raise_if_any(stray, "gathered_index" if items is None else "item_index", "idx", size=count)
    return torch.where(stray, -1, wanted), stray


def _screen_taken(guard: NanGuard, taken: Tensor, wanted: Tensor, stray: Tensor | None) -> Tensor:
    if stray is None and guard.is_known_within(taken):
        return taken
    bad = nonfinite_points(taken)
    if guard.policy == "omit":
        return masked(taken, ~bad, 1)
    if guard.policy == "propagate":
        return fill_nan(taken, bad if stray is None else bad | stray, 1)
    guard.raise_if_any(bad, "nonfinite_rows", "values", labels=wanted)
    return taken
