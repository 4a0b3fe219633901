"""What counts as a bad value, and the words for it. Operators, reports and viewers all ask here."""

from collections.abc import Sequence

import torch
from torch import Tensor

# A corner's sine carries a few roundings, so anything this small may be a collinear face's noise.
_DEGENERATE_ROUNDINGS = 4


def nonfinite_points(points: Tensor) -> Tensor:
    """Mask (..., P) of the points (..., P, D) that have a NaN or infinite coordinate."""
    return ~points.detach().isfinite().all(-1)


def invalid_faces(faces: Tensor, num_verts: int) -> Tensor:
    """Mask (F,) of the faces (F, 3) that name a vertex which does not exist."""
    return ((faces < 0) | (faces >= num_verts)).any(-1)


def unit_sides(corners: Tensor) -> Tensor:
    """The sides (..., 3, 3) of triangles (..., 3, 3), each triangle scaled to a size of about 1.

    Side i runs from corner i to corner i + 1. The scale is a constant for autograd, so quantities that do
    not depend on it (angles, normals) keep their true derivatives, and neither underflow nor overflow.
    """
    sides = corners.roll(-1, -2) - corners
    size = sides.detach().abs().flatten(-2).amax(-1)[..., None, None]
    return sides / torch.where(size > 0, size, 1)


def degenerate_triangles(corners: Tensor) -> Tensor:
    """Mask (...) of the finite triangles (..., 3, 3) whose area is zero to within rounding, at any scale."""
    sides = unit_sides(corners.detach())
    return is_flat(torch.linalg.cross(sides[..., 0, :], sides[..., 1, :]).square().sum(-1))


def is_flat(squared_cross: Tensor) -> Tensor:
    """Whether a triangle is degenerate, given the squared cross product of two of its `unit_sides`."""
    return squared_cross <= (_DEGENERATE_ROUNDINGS * torch.finfo(squared_cross.dtype).eps) ** 2


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """A count with its noun: "1 face", "1,200 faces"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def preview(indices: Sequence[object], limit: int = 3) -> str:
    """The first few of some indices: "40, 41, 57, ..."."""
    return ", ".join([*map(str, indices[:limit]), *(["..."] if len(indices) > limit else [])])
