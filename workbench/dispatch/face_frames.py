"""Each triangle in axes of its own, in which the distances to many points take few operations."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.portable.vectors import cross, dot

_FLAT = 64  # A height of so many machine epsilons of the base has no direction that can be trusted.


class FaceFrames(NamedTuple):
    """M triangles, each standing on its longest side, so that its altitude cuts it into two right triangles.

    Attributes:
        corners: (M, 3, 3) the two ends of the base, and the apex.
        axes: (M, 3, 3) orthonormal rows: along the base, up to the apex, and the normal.
        sizes: (M, 3) the base's length before the altitude and after it, and the height.
    """

    corners: Tensor
    axes: Tensor
    sizes: Tensor

    @staticmethod
    def of(triangles: Tensor) -> "FaceFrames":
        """The frames of triangles (M, 3, 3). Where a degenerate one leaves an axis open, any will do."""
        sides, columns = triangles.roll(-1, 1) - triangles, torch.arange(3, device=triangles.device)
        order = (dot(sides, sides).argmax(1, keepdim=True) + columns) % 3
        corners = triangles.take_along_dim(order[..., None], 1)
        base, slope = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
        length = base.norm(dim=1, keepdim=True)
        along = torch.where(length > 0, base / length, columns == 0)
        before = torch.minimum(dot(slope, along)[:, None].clamp(min=0), length)
        normal = cross(along, slope)
        height = normal.norm(dim=1, keepdim=True)
        any_other = along.abs().argmin(1, keepdim=True) == columns
        has_plane = height > _FLAT * torch.finfo(height.dtype).eps * length
        up = cross(torch.where(has_plane, normal / height, any_other), along)
        up = up / up.norm(dim=1, keepdim=True)
        axes = torch.stack([along, up, cross(along, up)], 1)
        return FaceFrames(corners, axes, torch.cat([before, length - before, height], 1))

    def select(self, rows: Tensor) -> "FaceFrames":
        return FaceFrames(*(part.index_select(0, rows) for part in self))

    def squared_distances(self, points: Tensor) -> Tensor:
        """(M, K) from each triangle to its own `points` (M, K, 3)."""
        x, y, z = (self.axes @ (points - self.corners[:, :1]).mT).unbind(1)
        before, after, height = self.sizes[..., None].unbind(1)
        # Only the right triangle on the point's side of the altitude can be nearest. Measure from its tip.
        width = torch.where(x < before, before, after)
        x = width - (x - before).abs()
        share = ((x * width + y * height) / (width.square() + height.square())).nan_to_num(0).clamp(0, 1)
        to_slope = (x - share * width).square() + (y - share * height).square()
        to_base = x.clamp(max=0).square() + y.square()
        is_inside = (y > 0) & (y * width < x * height)
        return torch.minimum(to_slope, to_base).masked_fill(is_inside, 0) + z.square()

    def right_triangles(self) -> Tensor:
        """(2 M, 4, 3) the two right triangles of each, as quadrilaterals whose tip is a double corner."""
        start, end, apex = self.corners.unbind(1)
        foot = start + self.sizes[:, :1] * self.axes[:, 0]
        return torch.stack([start, foot, apex, start, end, foot, apex, end], 1).view(-1, 4, 3)
