"""The one nearest point."""

import torch
from torch import Tensor

from workbench.compat.torch_cluster._arguments import as_clouds, as_rows, check_columns
from workbench.dispatch.eager_only import outside_graphs
from workbench.mesh.tensors import as_indices
from workbench.ops.cloud import Cloud
from workbench.ops.guard import NanGuard
from workbench.ops.items import validate_item_ids
from workbench.ops.neighbors import search_kernel


@outside_graphs
def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """For each point of x (N, F), the index (N,) of the nearest in y (M, F). Here x holds the queries.

    Args:
        batch_x: (N,) the item of each point, in ascending order; `batch_y` (M,) likewise. Both must have
            the same items, and a missing one stands for zeros.

    Example:
        >>> nearest(torch.tensor([0.0, 4.0, 9.0]), torch.tensor([5.0, 1.0]))
        tensor([1, 0, 0])
    """
    guard = NanGuard("nearest", "raise")
    x, y = as_rows("nearest", "x", x), as_rows("nearest", "y", y)
    check_columns("nearest", x, y, AssertionError)
    for name, batch in ("batch_x", batch_x), ("batch_y", batch_y):
        if batch is not None:  # torch_cluster finds the order wrong before the length.
            validate_item_ids(guard, as_indices(batch, f"nearest: {name}", x.device).flatten(), name)
    query, points = as_clouds(guard, "knn", x, y, batch_x, batch_y, None)
    _check_same_items(query, points)
    return search_kernel(query, points, 1, on_host=guard.has_extreme_scale).idx[:, 0]


def _check_same_items(x: Cloud, y: Cloud) -> None:
    if x.item_ids is None or y.item_ids is None:
        if len(x.raw) and not len(y.raw):
            raise ValueError("nearest: y has no points.")
        return
    x_items, y_items = x.item_ids.unique_consecutive(), y.item_ids.unique_consecutive()
    for name, items, other_name, others in ("x", x_items, "y", y_items), ("y", y_items, "x", x_items):
        unmatched = items[~torch.isin(items, others)]
        if len(unmatched):
            raise ValueError(
                f"nearest: item {int(unmatched[0])} has points in {name}, but none in {other_name}. "
                "batch_x and batch_y must have the same items."
            )
