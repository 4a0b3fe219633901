"""Grouping points by the voxel that they are in, by sorting, and averaging over the groups."""

import torch
from torch import Tensor

from workbench.checks import widest_float


def voxel_ids(points: Tensor, valid: Tensor | None, size: float, origin: list[float]) -> Tensor:
    """(N, P) the voxel of each of the points (N, P, D), or -1 where `valid` (N, P) is not set.

    A point's cell is `floor((point - origin) / size)` in float64, and a voxel is one item's points in one
    cell. Along an axis where that overflows, only equal coordinates share a cell. The voxels of all items are
    numbered together, in the order of their first points.
    """
    items, count, _ = points.shape
    rows = torch.arange(items * count, device=points.device)
    is_valid = torch.ones_like(rows, dtype=torch.bool) if valid is None else valid.flatten()
    coords = points.flatten(0, 1).to(widest_float(points.device))
    # Dividing by a Python number would multiply by its inverse on a GPU, which rounds differently.
    divisor = coords.new_full((1,), size)
    columns = [torch.where(is_valid, rows // count, -1)]
    for axis, start in zip(coords.unbind(1), origin, strict=True):
        cells = ((axis - start) / divisor).floor() + 0.0  # Adding 0 turns -0 into 0.
        columns += [cells, torch.where(cells.isinf(), axis, 0)]

    order = rows
    for column in columns:
        order = order[column[order].argsort(stable=True)]
    starts_voxel = rows == 0
    for column in columns:
        in_order = column[order]
        starts_voxel = starts_voxel | (in_order != in_order.roll(1))
    first_in_order = order[torch.where(starts_voxel, rows, 0).cummax(0).values]
    first = torch.empty_like(rows).scatter_(0, order, first_in_order)
    numbers = ((first == rows) & is_valid).cumsum(0) - 1
    return torch.where(is_valid, numbers[first], -1).view(items, count)


def voxel_means(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """(count, C) the means of the rows of `values` (T, C) that have each of the `ids` (T,). -1 is left out.

    Each id has at least one row. The sums are of the differences from the first row, so that equal rows keep
    their value, and an offset costs no digits. This version is differentiable.
    """
    bins = torch.where(ids < 0, count, ids)
    rows = torch.arange(len(ids), device=ids.device)
    first = rows.new_full((count + 1,), len(ids) - 1).scatter_reduce(0, bins, rows, "amin")
    wide = torch.where(ids[:, None] < 0, 0, values).to(widest_float(values.device))
    anchors = wide.detach().index_select(0, first).nan_to_num(0, 0, 0)
    # On the CPU, a scatter along the last dimension is several times faster than one of whole rows.
    differences = (wide - anchors.index_select(0, bins)).T
    sums = differences.new_zeros((len(differences), count + 1))
    sums = sums.scatter_add(1, bins.expand_as(differences), differences)
    sizes = rows.new_zeros(count + 1).scatter_add(0, bins, torch.ones_like(bins))
    return (anchors[:count] + sums.T[:count] / sizes[:count, None]).to(values.dtype)
