"""Closing in on the places of one surface that are farthest from another."""

import torch
from torch import Tensor

from workbench.dispatch.batching import batch_shape
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.surface import closest_faces
from workbench.portable.closest import distances_to_triangles

_ROUNDS = 4
_RADIUS = 4  # A grid has so many steps to each side of its center, and is so many times finer than the last.
_MIN_GAIN = 1 + 1e-9  # Along a ridge, rounding error would otherwise choose the place.


def _empty_weights(
    triangles: Tensor,
    bary: Tensor,
    widths: Tensor,
    verts: Tensor,
    faces: Tensor,
    valid: Tensor | None,
    _: Tensor,
) -> Tensor:
    batch = batch_shape((triangles, 4), (bary, 3), (widths, 2), (verts, 2), (valid, 1))
    return bary.new_empty((*batch, *bary.shape[-3:]))


@custom_op(
    "climb_distance(Tensor triangles, Tensor bary, Tensor widths, Tensor verts, Tensor faces, Tensor? valid,"
    " Tensor offsets) -> Tensor",
    fake=_empty_weights,
    core_dims=(4, 3, 2, 2, None, 1, None),
    capturable=False,
)
def climb_distance(
    triangles: Tensor,
    bary: Tensor,
    widths: Tensor,
    verts: Tensor,
    faces: Tensor,
    valid: Tensor | None,
    offsets: Tensor,
) -> Tensor:
    """Move K points within their triangles, away from a mesh, by a search on finer and finer grids.

    Args:
        triangles: (..., S, K, 3, 3), for each of the S meshes that `closest_faces` takes.
        bary: (..., S, K, 3) the weights of the corners at which to start.
        widths: (..., S, K) how far the first grid changes the weights of the second and third corners.

    Returns:
        The new weights.
    """
    result = _empty_weights(triangles, bary, widths, verts, faces, valid, offsets).copy_(bary)
    if result.numel() * len(faces) * verts.shape[-2] == 0:
        return result
    steps = torch.arange(-_RADIUS, _RADIUS + 1, dtype=bary.dtype, device=bary.device) / _RADIUS
    grid = torch.cartesian_prod(steps, steps)
    origins, sides = triangles[..., :1, :], triangles[..., 1:, :] - triangles[..., :1, :]
    best = result[..., None, 1:]
    for done in range(_ROUNDS):
        tried = (best + grid * widths[..., None, None] / _RADIUS**done).clamp(min=0)
        tried = tried / (tried[..., :1] + tried[..., 1:]).clamp(min=1)
        points = origins + (tried[..., :1] * sides[..., :1, :] + tried[..., 1:] * sides[..., 1:, :])
        points = points.flatten(-3, -2)
        face, _ = closest_faces(points, verts, faces, valid, offsets)
        corner_idx = faces[(face + offsets[:-1, None]).clamp(0, len(faces) - 1)]
        corners = take_rows(verts[..., None, :, :], corner_idx.flatten(-2)).unflatten(-2, (-1, 3))
        squared = distances_to_triangles(points, corners)[0].view(tried.shape[:-1])
        is_farthest = squared * _MIN_GAIN >= squared.amax(-1, keepdim=True)
        best = tried.take_along_dim(is_farthest.int().argmax(-1)[..., None, None], -2)
    result[..., 0], result[..., 1:] = 1 - best.sum((-2, -1)), best[..., 0, :]
    return result
