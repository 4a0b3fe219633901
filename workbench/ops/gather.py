"""Values at the indices that a search returned."""

from math import prod

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.dispatch.rows import take_or_zero
from workbench.mesh.convert import is_mesh
from workbench.mesh.tensors import TensorLike, as_indices, as_tensor
from workbench.ops.cloud import PointsLike, as_points
from workbench.ops.neighbours import Neighbors
from workbench.ops.options import NanPolicy, as_count, compute_dtype
from workbench.ops.samples import Samples
from workbench.ops.screen import Screen, keep, poison


def gather(
    values: PointsLike, idx: TensorLike, *, batch_dims: int | None = None, nan_policy: NanPolicy = "raise"
) -> Tensor:
    """`values[idx]` within each batch item, with zeros and no gradient where `idx` is -1.

    Args:
        values: (*batch, P, *features) of any dtype.
        idx: (*batch, ...). The batch dimensions of the two broadcast.
        batch_dims: How many leading dimensions are batch. The default, `idx.ndim - 2`, suits `knn`'s indices.
            Those of `farthest_points` need `idx.ndim - 1`, and values that the whole batch shares need 0.
        nan_policy: Covers the rows that are asked for, and indices out of range. "omit" gives zeros for both.

    Returns:
        `idx.shape + features`.

    Example:
        >>> wb.gather([10.0, 20.0, 30.0], [[2, 0, -1]])
        tensor([[30., 10.,  0.]])
    """
    screen = Screen("gather", nan_policy)
    if isinstance(idx, Neighbors):
        raise TypeError("gather: idx must be indices, not a whole Neighbors. Pass its .idx.")
    if isinstance(values, Samples) or is_mesh(values):
        values = as_points("gather", "values", values).coords
    table = as_tensor(values, "gather: values")
    if not isinstance(values, Tensor) and isinstance(idx, Tensor):
        table = table.to(idx.device)
    if table.is_floating_point():
        table = table.to(compute_dtype(table))
    idx = as_indices(idx, "gather: idx", table.device)
    rank = max(idx.ndim - 2, 0) if batch_dims is None else as_count("gather", "batch_dims", batch_dims, 0)
    _check_shapes(table, idx, rank)

    count, features = table.shape[rank], table.shape[rank + 1 :]
    rows = table.reshape(*table.shape[: rank + 1], prod(features))
    wanted = idx.reshape(*idx.shape[:rank], prod(idx.shape[rank:]))
    with screen.deferring():
        stray = None if screen.sees_within(wanted, -2, count) else (wanted < -1) | (wanted >= count)
        if stray is not None:
            # Integers have no NaN to propagate.
            if nan_policy == "raise" or (nan_policy == "propagate" and not rows.is_floating_point()):
                screen.refuse(stray, "gathered_index", "idx", size=count)
            wanted = torch.where(stray, -1, wanted)
        taken = take_or_zero(rows, wanted)
        if rows.is_floating_point():
            taken = _screen_taken(screen, taken, wanted, stray)
    if screen.spoilt is not None and not taken.is_floating_point():
        taken = torch.where(screen.spoilt, taken.new_zeros(()), taken)
    elif taken.is_floating_point():
        taken = screen.finish(taken, 2)
    return taken.reshape((*taken.shape[:rank], *idx.shape[rank:], *features))


def _check_shapes(values: Tensor, idx: Tensor, rank: int) -> None:
    pairs = zip(values.shape[:rank], idx.shape[:rank], strict=False)
    if rank > idx.ndim or rank >= values.ndim or not all(a == b or a == 1 or b == 1 for a, b in pairs):
        raise ValueError(
            f"gather: values {tuple(values.shape)} and idx {tuple(idx.shape)} do not begin with {rank} batch "
            "dimensions that broadcast. Set batch_dims; it is 0 for values that the whole batch shares."
        )


def _screen_taken(screen: Screen, taken: Tensor, wanted: Tensor, stray: Tensor | None) -> Tensor:
    if stray is None and screen.sees_within(taken):
        return taken
    bad = nonfinite_points(taken)
    if screen.policy == "omit":
        return keep(taken, ~bad, 1)
    if screen.policy == "propagate":
        return poison(taken, bad if stray is None else bad | stray, 1)
    screen.refuse(bad, "nonfinite_rows", "values", labels=wanted)
    return taken
