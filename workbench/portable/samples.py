"""Surface samples, placed within the faces that were drawn for them."""

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.portable.vectors import cross, dot


def place_samples(
    verts: Tensor, faces: Tensor, offsets: Tensor, picked: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Points, barycentric weights, unit normals and corners, each in the shape of `draws`.

    The last two columns of a draw are a point of the unit square, which is folded onto the triangle. A draw
    without a face gives NaN, and corners of -1. Batch dimensions count as flattened, and need no reshaping.

    Args:
        verts: (N, V, 3).
        faces: (F, 3), the faces of S meshes end to end.
        offsets: (S + 1,) where each mesh's faces start.
        picked: (N, S, n) from `surface.pick_faces`.
        draws: (N, S, n, 3) in [0, 1).
    """
    clouds = verts.reshape(-1, *verts.shape[-2:])
    local = picked.reshape(len(clouds), len(offsets) - 1, -1)
    missing = local[..., None] < 0
    corners = faces[(local + offsets[:-1, None]) * (local >= 0)]
    triangles = clouds[torch.arange(len(clouds), device=verts.device)[:, None, None, None], corners]
    # A placeholder with an area keeps the arithmetic free of NaN, which `trace_nan` would report.
    placeholder = torch.eye(3, dtype=verts.dtype, device=verts.device)
    triangles = torch.where(missing[..., None], placeholder, triangles)

    _, u, v = draws.reshape(corners.shape).to(verts.dtype).split(1, -1)
    rest = 1 - u - v
    u, v = torch.where(rest < 0, 1 - u, u), torch.where(rest < 0, 1 - v, v)
    a, b, c = triangles.unbind(-2)
    points = a + (u * (b - a) + v * (c - a))

    a, b, c = triangles.to(widest_float(verts.device)).unbind(-2)
    normals = cross(b - a, c - a)
    normals = (normals / dot(normals, normals).sqrt()[..., None]).to(verts.dtype)

    def fill_missing(values: Tensor, filler: float) -> Tensor:
        return values.view(draws.shape).masked_fill(picked[..., None] < 0, filler)

    return (
        fill_missing(points, torch.nan),
        fill_missing(torch.cat([rest.abs(), u, v], -1), torch.nan),
        fill_missing(normals, torch.nan),
        fill_missing(corners, -1),
    )
