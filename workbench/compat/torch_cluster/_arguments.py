"""Arguments in torch_cluster's forms. A mistake raises the type of error that it raises there."""

from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import translate_errors
from workbench.mesh.tensors import as_indices
from workbench.ops.cloud import Cloud, PointsArg, as_points, as_points_pair, to_compute_dtype, validate_points
from workbench.ops.guard import NanGuard
from workbench.ops.options import as_count

_FLOWS = ("source_to_target", "target_to_source")


def check_flow(function: str, flow: str) -> None:
    if flow not in _FLOWS:
        raise AssertionError(f"{function}: flow must be one of {_FLOWS}, not {flow!r}.")


def in_flow(centers: Tensor, neighbors: Tensor, flow: str) -> Tensor:
    return torch.stack([neighbors, centers] if flow == "source_to_target" else [centers, neighbors])


def no_edges(x: Tensor) -> Tensor:
    return x.new_empty((2, 0), dtype=torch.int64)


def as_rows(function: str, name: str, value: Any) -> Tensor:
    """Points (N, F) without their gradient. A vector is N points on a line."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{function}: {name} must be a tensor, not {type(value).__name__}.")
    if value.ndim not in (1, 2):
        raise RuntimeError(
            f"{function}: {name} must have shape (N, F) or (N,), not {tuple(value.shape)}. Pack the clouds "
            "end to end, and give a batch vector."
        )
    return value.detach()[:, None] if value.ndim == 1 else value.detach()


def as_batch(function: str, name: str, batch: Any, rows: Tensor, batch_size: int | None) -> Tensor | None:
    """The item (N,) of each of the `rows`, on their device. Its order is checked with the points."""
    if batch_size is not None and batch_size < 1:
        raise AssertionError(f"{function}: batch_size must be at least 1, not {batch_size}.")
    if batch is None:
        return None
    item_ids = as_indices(batch, f"{function}: {name}", rows.device).flatten().contiguous()
    if len(item_ids) != len(rows):
        raise AssertionError(f"{function}: {name} has {len(item_ids)} entries, for {len(rows)} points.")
    if batch_size is not None and len(rows):
        last = int(item_ids[-1])
        if last >= as_count(function, "batch_size", batch_size, 1):
            raise ValueError(f"{function}: batch_size is {batch_size}, but {name} has an item {last}.")
    return item_ids


def validate(guard: NanGuard, native: str, *arguments: PointsArg) -> list[Cloud]:
    """Raise for an unsorted batch or a non-finite point, which `wb.<native>` could omit."""
    with translate_errors(guard.function, native), guard.deferred_checks():
        return [validate_points(guard, argument) for argument in arguments]


def as_cloud(guard: NanGuard, native: str, name: str, rows: Tensor, batch: Tensor | None) -> Cloud:
    """The one cloud of a graph or a sampling, from `as_rows` and `as_batch`."""
    coords = to_compute_dtype(as_points(guard.function, name, rows)).coords
    return validate(guard, native, PointsArg(name, coords, None, "lengths", batch))[0]


def as_clouds(
    guard: NanGuard, native: str, x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, batch_size: int | None
) -> list[Cloud]:
    """The two clouds of a search, from `as_rows`. A missing batch vector stands for zeros."""
    function = guard.function
    x_ids = as_batch(function, "batch_x", batch_x, x, batch_size)
    y_ids = as_batch(function, "batch_y", batch_y, y, batch_size)
    if x_ids is not None or y_ids is not None:
        x_ids = x.new_zeros(len(x), dtype=torch.int64) if x_ids is None else x_ids
        y_ids = y.new_zeros(len(y), dtype=torch.int64) if y_ids is None else y_ids
    x_arg, y_arg = as_points_pair(function, ("x", "y"), (x, y), (None, None))
    # An error names the batch vector after the lengths, so these give "batch_x" and "batch_y".
    return validate(
        guard,
        native,
        PointsArg("x", x_arg.coords, None, "lengths_x", x_ids),
        PointsArg("y", y_arg.coords, None, "lengths_y", y_ids),
    )


def as_search_clouds(
    guard: NanGuard, native: str, x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, batch_size: int | None
) -> list[Cloud]:
    """`as_clouds` for `knn` and `radius`, which need both batch vectors if there are several items."""
    check_columns(guard.function, x, y, RuntimeError)
    clouds = as_clouds(guard, native, x, y, batch_x, batch_y, batch_size)
    if (batch_x is None) != (batch_y is None) and any(
        cloud.item_ids is not None and cloud.item_ids.any() for cloud in clouds
    ):
        raise AssertionError(f"{guard.function}: with several items, give both batch_x and batch_y.")
    return clouds


def check_columns(function: str, x: Tensor, y: Tensor, error: type[Exception]) -> None:
    if x.shape[1] != y.shape[1]:
        raise error(f"{function}: x has {x.shape[1]} coordinates a point, but y has {y.shape[1]}.")
