"""One row of vertex data for each group of points: the mean of a measure, and the majority of a label."""

import re
from math import prod

import torch
from torch import Tensor

from workbench.dispatch.seams import first_copies
from workbench.dispatch.voxels import voxel_means
from workbench.ops.numerics import dot, safe_normalize
from workbench.ops.options import compute_dtype

# Many files store every column as floats, so only the name tells that whole numbers are labels.
_LABEL_NAME = re.compile(
    r"label|class|categor|segment|semantic|instance|cluster|material|return"
    r"|(^|[ _])(id|idx|index|seg|part|ring|flag|mask)s?$|(?-i:[a-z](Id|ID)$)",
    re.IGNORECASE,
)
_MEASURE_NAME = re.compile(r"colou?rs?$|intensity$|reflect(ance|ivity)$", re.IGNORECASE)


def pool(name: str, values: Tensor, ids: Tensor, count: int) -> Tensor:
    """(count, ...) the field `name` for each group, in its dtype.

    `values` (T, ...) are the points' own, and `ids` (T,) their groups, or -1 for none.
    """
    if count == 0:
        return values[:0]
    rows = values.reshape(len(values), prod(values.shape[1:]))
    if _is_label(name, rows):
        return values[_majority_rows(rows.detach(), ids, count)]
    if rows.is_complex():
        pooled = torch.complex(*(_means(part, ids, count) for part in (rows.real, rows.imag)))
    elif not rows.is_floating_point():
        pooled = _means(rows, ids, count).round()
    elif name == "normals":
        pooled = _mean_directions(rows, ids, count)
    else:
        pooled = _means(rows, ids, count)
    return pooled.to(values.dtype).reshape(count, *values.shape[1:])


def _is_label(name: str, rows: Tensor) -> bool:
    if rows.is_complex():
        return False
    if not rows.is_floating_point():
        return not _MEASURE_NAME.search(str(name))
    # Fractions under such a name are probabilities.
    return bool(_LABEL_NAME.search(str(name))) and not (rows.detach().frac().abs() > 0).any()


def _means(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    return voxel_means(rows.to(compute_dtype(rows)), ids, count)


def _mean_directions(normals: Tensor, ids: Tensor, count: int) -> Tensor:
    """Unit vectors. Normals that oppose their group's first one are turned over, or they would cancel.

    Zero and non-finite normals do not count. A group that has only those keeps its first.
    """
    normals = normals.to(compute_dtype(normals))
    is_usable = normals.isfinite().all(1) & (normals != 0).any(1)
    first = _best_rows(is_usable.long(), ids, count)
    usable = torch.where(is_usable[:, None], normals, 0)
    aligned = torch.where(dot(usable, usable[first][ids])[:, None] < 0, -usable, usable)
    means = safe_normalize(voxel_means(aligned, ids, count))
    return torch.where(is_usable[first, None], means, normals[first])


def _majority_rows(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    """(count,) for each group, the first of its rows that has its most common value."""
    labels = rows.nan_to_num(-1) if rows.is_floating_point() else rows
    first = first_copies(torch.cat([ids[:, None], labels.long()], 1))
    return _best_rows(first.new_zeros(len(first)).scatter_add(0, first, torch.ones_like(first)), ids, count)


def _best_rows(scores: Tensor, ids: Tensor, count: int) -> Tensor:
    """(count,) for each group, the first of its rows that has its highest integer score (T,)."""
    size = len(ids)
    ranks = scores * size + torch.arange(size - 1, -1, -1, device=ids.device)
    best = ranks.new_zeros(count + 1).scatter_reduce(0, ids + 1, ranks, "amax")[1:]
    return size - 1 - best % size
