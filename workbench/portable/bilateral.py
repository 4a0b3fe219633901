"""The two stages of bilateral smoothing: filtering the faces' normals, and fitting the vertices to them."""

import torch
from torch import Tensor

from workbench.portable.vectors import dot


def filter_normals(
    normals: Tensor, neighbors: Tensor, weights: Tensor, sharpness: Tensor, steps: int
) -> Tensor:
    """`steps` times: add to each normal n its neighbors m, weighted by w exp(-sharpness |n - m|^2).

    Args:
        normals: (N, F, 3) of length 1, as they are again after each step, or 0.
        neighbors: (F, K) in int32.
        weights: (N, F, K) each neighbor's w. One that is negative stands for -w and -m.
        sharpness: (N,).
    """
    for _ in range(steps):
        others = normals.index_select(1, neighbors.flatten()).unflatten(1, neighbors.shape)
        gaps = others * weights.sign()[..., None] - normals[..., None, :]
        factors = weights * (-sharpness[:, None, None] * dot(gaps, gaps)).exp()
        sums = normals + (factors[..., None] * others).sum(-2)
        squared = dot(sums, sums)
        normals = sums / squared.masked_fill(squared == 0, 1).sqrt()[..., None]
    return normals


def fit_vertices(x: Tensor, faces: Tensor, normals: Tensor, rates: Tensor, steps: int) -> Tensor:
    """`steps` times: move each vertex by its rate times the sum of its offsets to its faces' planes.

    A face's plane passes through its centroid.

    Args:
        x: (N, V, 3).
        faces: (F, 3) in range.
        normals: (N, F, 3) those of the planes.
        rates: (N, V).
    """
    corners = faces.flatten()
    for _ in range(steps):
        triangles = x.index_select(1, corners).unflatten(1, faces.shape)
        heights = dot(triangles - triangles[..., :1, :], normals[..., None, :])
        offsets = (heights.mean(-1, keepdim=True) - heights)[..., None] * normals[..., None, :]
        x = x + rates[..., None] * torch.zeros_like(x).index_add_(1, corners, offsets.flatten(1, 2))
    return x
