"""Arithmetic written out term by term, to round as the compiled kernels do and find the same ties."""

import torch
from torch import Tensor

# Elements in one temporary of a search.
TILE = 1 << 21


def tile_multiplier(device: torch.device) -> int:
    """How many `TILE`s a temporary may hold: a CPU needs it in the cache, and a GPU needs few launches."""
    return 1 if device.type == "cpu" else 8


def distances(a: Tensor, b: Tensor, cityblock: bool = False) -> Tensor:
    """Squared or city-block distances between points (..., D) that broadcast."""
    total = a.new_zeros(())
    for axis in range(a.shape[-1]):
        gap = a[..., axis] - b[..., axis]
        total = total + (gap.abs() if cityblock else gap * gap)
    return total


def dot(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


def cross(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack(
        [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1
    )


def has_area(squared_cross: Tensor, ab: Tensor, ac: Tensor, flatness: float) -> Tensor:
    """Whether the triangles with these two sides are more than lines, to within `flatness`."""
    size = flatness * torch.maximum(dot(ab, ab), dot(ac, ac))
    return squared_cross > size * size


def gather_neighbors(values: Tensor, idx: Tensor) -> Tensor:
    """The rows (N, M, k, ...) of `values` (N, P, ...) at `idx` (N, M, k). An index of -1 reads any row."""
    return values[torch.arange(len(idx), device=idx.device)[:, None, None], idx.clamp(min=0)]
