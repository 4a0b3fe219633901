"""Farthest-point sampling, with a count for each cloud."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.compat._arguments import Clouds, as_padded, translate_errors
from workbench.ops import farthest_points, gather
from workbench.ops.options import as_count

_NAME = "sample_farthest_points"


def sample_farthest_points(
    points: Clouds,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """`wb.farthest_points` of points (N, P, D): those chosen (N, K, D), and their indices (N, K).

    K may differ between clouds, and the results then have the largest. Indices are padded with -1, and points
    with 0. Each cloud starts from its point 0, or from one drawn by torch's global generator.

    Example:
        >>> sample_farthest_points(torch.tensor([[[0.0], [1.0], [5.0]]]), K=4)[1]
        tensor([[ 0,  2,  1, -1]])
    """
    points, lengths = as_padded(_NAME, "points", points, "lengths", lengths)
    counts = _as_counts(K, len(points))
    start: int | Tensor = 0
    if random_start_point:
        draws = torch.rand(len(points), dtype=widest_float(points.device), device=points.device)
        start = (draws * (points.shape[1] if lengths is None else lengths)).long()
    with translate_errors(_NAME, "farthest_points"):
        idx = farthest_points(points, max([0, *counts]), start=start, lengths=lengths)
    if len(counts) > 1:
        columns = torch.arange(idx.shape[1], device=idx.device)
        idx = torch.where(columns < torch.tensor(counts, device=idx.device)[:, None], idx, -1)
    return gather(points, idx, batch_dims=1), idx


def _as_counts(K: int | Sequence[int] | Tensor, size: int) -> list[int]:
    """One count for all the clouds, or one for each."""
    given = K.tolist() if hasattr(K, "tolist") else K
    if not isinstance(given, Sequence):
        return [as_count(_NAME, "K", given, 0)]
    if len(given) != size:
        raise ValueError(f"{_NAME}: K needs one count for each of the {size} clouds, but has {len(given)}.")
    return [as_count(_NAME, "K", count, 0) for count in given]
