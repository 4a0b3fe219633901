"""The K nearest neighbors, padded with zeros."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.compat._arguments import (
    SEARCH_NAMES,
    Clouds,
    as_metric,
    as_padded,
    check_tensor,
    length_mask,
    translate_errors,
)
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.mesh.tensors import as_indices
from workbench.ops import knn
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked


class KNN(NamedTuple):
    """`dists` (N, P1, K), `idx` (N, P1, K), and `knn` (N, P1, K, D), the neighbors themselves, or None."""

    dists: Tensor
    idx: Tensor
    knn: Tensor | None


_KNN = KNN  # Programs import it by this name.


def knn_points(
    p1: Clouds,
    p2: Clouds,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """`wb.knn`: the K points of p2 (N, P2, D) nearest to each of p1 (N, P1, D).

    A missing neighbor has distance 0 and index 0.

    Args:
        norm: 2 for squared Euclidean distances, 1 for city-block ones.
        version: -1 to 3. It chooses among PyTorch3D's kernels, which all give this result.
        return_nn: Also return `knn_gather(p2, idx, lengths2)`.
        return_sorted: False allows any order. It is nearest first all the same.

    Example:
        >>> knn_points(torch.zeros(1, 1, 2), torch.tensor([[[3.0, 4.0], [1.0, 0.0]]]), K=3)
        KNN(dists=tensor([[[ 1., 25.,  0.]]]), idx=tensor([[[1, 0, 0]]]), knn=None)
    """
    p1, lengths1 = as_padded("knn_points", "p1", p1, "lengths1", lengths1)
    p2, lengths2 = as_padded("knn_points", "p2", p2, "lengths2", lengths2)
    check_tensor("knn_points", "p2", p2, len(p1), "P2", p1.shape[2])
    metric = as_metric("knn_points", norm)
    if version not in (-1, 0, 1, 2, 3):
        raise ValueError(f"knn_points: version must be -1, 0, 1, 2 or 3, not {version!r}.")
    with translate_errors("knn_points", "knn", **SEARCH_NAMES):
        dists, idx = knn(p1, p2, K, metric=metric, query_lengths=lengths1, points_lengths=lengths2)
    if lengths1 is not None or lengths2 is not None or p2.shape[1] < K:
        dists, idx = masked(dists, idx >= 0), idx.clamp(min=0)
    return KNN(dists, idx, knn_gather(p2.to(dists.dtype), idx, lengths2) if return_nn else None)


def knn_gather(x: Clouds, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(N, L, K, U) the rows of x (N, M, U) at `idx` (N, L, K), in the dtype of x and whatever they hold.

    Column k is zero where an item has no more than k rows, and so is any place where `idx` is -1.
    """
    x, lengths = as_padded("knn_gather", "x", x, "lengths", lengths)
    check_tensor("knn_gather", "idx", idx, len(x), "L", "K")
    idx = as_indices(idx, "knn_gather: idx", x.device)
    guard, count, columns = NanGuard("knn_gather", "raise"), x.shape[1], idx.shape[2]
    if lengths is not None:
        guard.raise_or_mark_items((lengths < 0) | (lengths > count), "length", "lengths", size=count)
    elif count < columns:
        lengths = idx.new_full((len(x),), count)
    if (unpadded := length_mask(lengths, columns)) is not None:
        idx = torch.where(unpadded[:, None], idx, -1)
    flat_idx = idx.flatten(1)
    if not guard.is_known_within(flat_idx, -2, count):
        out_of_range = (flat_idx < -1) | (flat_idx >= count)
        guard.raise_if_any(out_of_range, "index", "idx", size=count)
        flat_idx = torch.where(out_of_range, -1, flat_idx)
    return take_rows_or_zero(x, guard.finish(flat_idx, 1)).unflatten(1, idx.shape[1:])
