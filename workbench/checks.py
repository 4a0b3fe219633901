"""What counts as a bad value, and helpers for wording messages. Operators, reports and viewers share them."""

from collections.abc import Sequence

import torch
from torch import Tensor

# The most that `is_flat` allows for the rounding of positions far from the origin.
MAX_FLATNESS_TOLERANCE = 1e-3


def nonfinite_points(points: Tensor) -> Tensor:
    """Mask (..., P) of the points (..., P, D) that have a NaN or infinite coordinate."""
    return ~points.detach().isfinite().all(-1)


def invalid_faces(faces: Tensor, num_verts: int) -> Tensor:
    """Mask (F,) of the faces (F, 3) that name a vertex which does not exist."""
    return ((faces < 0) | (faces >= num_verts)).any(-1)


def unit_sides(triangles: Tensor) -> Tensor:
    """The sides (..., 3, 3) of triangles (..., 3, 3), each triangle scaled to a size of about 1.

    Side i runs from corner i to corner i + 1. The scale is a constant for autograd, so quantities that do
    not depend on it (angles, normals) keep their true derivatives, and neither underflow nor overflow.
    """
    sides = triangles.roll(-1, -2) - triangles
    size = sides.detach().abs().flatten(-2).amax(-1)[..., None, None]
    return sides / torch.where(size > 0, size, 1)


def degenerate_triangles(triangles: Tensor) -> Tensor:
    """Mask (...) of the finite triangles (..., 3, 3) whose area is zero to within rounding, at any scale."""
    sides = unit_sides(triangles.detach())
    return is_flat(torch.linalg.cross(sides[..., 0, :], sides[..., 1, :]).square().sum(-1), triangles)


def is_flat(squared_cross: Tensor, triangles: Tensor) -> Tensor:
    """Whether triangles (..., 3, 3) are degenerate, given the squared cross product of two `unit_sides`.

    Far from the origin, rounding can move a collinear corner further off its line, so the tolerance grows
    with the distance. It is capped, since a well-shaped face is usable however coarsely it is placed.
    """
    triangles, tolerance = triangles.detach(), flatness_tolerance(squared_cross.dtype)
    size = (triangles[..., 1:, :] - triangles[..., :1, :]).abs().flatten(-2).amax(-1)
    offset_ratio = triangles[..., 0, :].abs().amax(-1) / torch.where(size > 0, size, 1)
    return squared_cross <= (tolerance * offset_ratio / 2).clamp(tolerance, MAX_FLATNESS_TOLERANCE).square()


def flatness_tolerance(dtype: torch.dtype) -> float:
    """The ratio of height to length up to which a triangle may be collinear but for rounding error."""
    return 4 * torch.finfo(dtype).eps


def widest_float(device: torch.device) -> torch.dtype:
    """float64, where the device has it."""
    return torch.float32 if device.type == "mps" else torch.float64


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """A count with its noun: "1 face", "1,200 faces"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def preview(indices: Sequence[object], limit: int = 3) -> str:
    """The first few of some indices: "40, 41, 57, ..."."""
    text = ", ".join(map(str, indices[:limit]))
    return f"{text}, ..." if len(indices) > limit else text
