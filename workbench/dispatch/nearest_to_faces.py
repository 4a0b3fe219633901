"""The point of a cloud that is nearest to each triangle, by branch and bound over the neighbor search.

A piece of a triangle is convex, and the nearest points of its corners are candidates. Two tests tell that no
other point can be nearer to the piece. One candidate may be among the nearest of every corner, and then it
beats any other point all over the piece. Or the corners' farthest candidates may be so far away that any
other point loses to the best one so far. A piece that passes neither test is cut in two.

A triangle therefore costs one round if it is no larger than the gaps between the points, however far away
they are. A larger one costs in proportion to the points that lie along it.
"""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.batching import batch_shape, flatten
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.face_frames import FaceFrames
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.neighbors import PrebuiltIndex, search
from workbench.dispatch.scaling import floor_power_of_two
from workbench.portable.vectors import dot, tile_multiplier

_CANDIDATES = 6  # For each corner.
_PIECES_PER_ROUND = 1 << 13
_ROUNDING = 16  # In units of the machine epsilon.
# `search_packed` would build its trees again in every round. So all clouds share one prebuilt tree, in which
# a fourth coordinate keeps them this far apart. Each is scaled into [-2, 2], so that its own points are
# always nearer to its triangles than those of another cloud.
_CLOUD_SPACING = 8


class _Pieces(NamedTuple):
    """Convex parts of triangles: the triangle (M,) of each, and its corners (M, 3 or 4, 3) in order."""

    faces: Tensor
    corners: Tensor


def _no_points(triangles: Tensor, points: Tensor, triangle_items: Tensor, *_: object) -> Tensor:
    return triangle_items.new_full((*batch_shape((triangles, 3), (points, 2)), len(triangle_items)), -1)


@custom_op(
    "nearest_to_faces(Tensor triangles, Tensor points, Tensor triangle_items, Tensor point_items,"
    " SymInt num_items) -> Tensor",
    fake=_no_points,
    core_dims=(3, 2, None, None),
    capturable=False,
)
def nearest_to_faces(
    triangles: Tensor, points: Tensor, triangle_items: Tensor, point_items: Tensor, num_items: int
) -> Tensor:
    """(..., T) the row of `points` (..., P, 3) that is nearest to each of `triangles` (..., T, 3, 3).

    Both are packed, and `triangle_items` (T,) and `point_items` (P,) say which item each row is in. Only the
    points of a triangle's own item count, and it gets -1 if there are none. A degenerate triangle is the
    segment or the point that it covers.

    It is an operator because its loop depends on values, which vmap and compile cannot follow.
    """
    batch, count = batch_shape((triangles, 3), (points, 2)), points.shape[-2]
    if prod(batch) * len(triangle_items) * count == 0:
        return _no_points(triangles, points, triangle_items)
    first_items = num_items * torch.arange(prod(batch), device=points.device)[:, None]
    dtype = widest_float(points.device)
    nearest = _Search(
        flatten(triangles, batch, 3).flatten(0, 1).to(dtype).nan_to_num(0, 0, 0),
        flatten(points, batch, 2).flatten(0, 1).to(dtype).nan_to_num(0, 0, 0),
        (first_items + triangle_items).flatten(),
        (first_items + point_items).flatten(),
        num_items * prod(batch),
    ).run()
    return torch.where(nearest < 0, -1, nearest % count).view(*batch, -1)


class _Search:
    """The nearest point so far of each triangle, and the rounds that improve on it."""

    def __init__(
        self, triangles: Tensor, points: Tensor, triangle_items: Tensor, point_items: Tensor, num_items: int
    ) -> None:
        sizes = points.new_zeros(num_items).scatter_reduce(0, point_items, points.abs().amax(1), "amax")
        sizes = sizes.scatter_reduce(0, triangle_items, triangles.abs().amax((1, 2)), "amax")
        scales = 1 / floor_power_of_two(sizes)
        self.frames = FaceFrames.of(triangles * scales[triangle_items, None, None])
        self.points = points * scales[point_items, None]
        self.triangle_items, self.point_items, self.num_items = triangle_items, point_items, num_items
        self.indexed_points = self._with_item(self.points, point_items)
        self.index = PrebuiltIndex(self.indexed_points, None, points.dtype)  # `search` finds it by itself.
        self.best = points.new_full((len(triangles),), torch.inf)  # Squared, as all distances here.
        self.nearest = torch.full_like(triangle_items, -1)

    def run(self) -> Tensor:
        has_points = self.point_items.bincount(minlength=self.num_items) > 0
        size = _PIECES_PER_ROUND * tile_multiplier(self.points.device)
        for faces in has_points[self.triangle_items].nonzero()[:, 0].split(size):
            faces = self._unsettled(_Pieces(faces, self.frames.corners[faces])).faces
            # From these, `_halves` cuts a sliver across its length, and never into more slivers.
            stack = _Pieces(faces.repeat_interleave(2), self.frames.select(faces).right_triangles())
            while len(stack.faces):  # Depth first, which bounds the memory.
                faces, corners = self._unsettled(_Pieces(stack.faces[-size:], stack.corners[-size:]))
                stack = _Pieces(
                    torch.cat([stack.faces[:-size], faces.repeat_interleave(2)]),
                    torch.cat([stack.corners[:-size], _halves(corners)]),
                )
        return self.nearest

    def _unsettled(self, pieces: _Pieces) -> _Pieces:
        """Try the candidates of these pieces, and return the pieces to which another point may be nearer."""
        faces, corners = pieces
        if len(faces) == 0:
            return pieces
        num_corners, items = corners.shape[1], self.triangle_items[faces]
        query = self._with_item(corners.flatten(0, 1), items.repeat_interleave(num_corners))
        dists, idx = search(query, None, self.indexed_points, None, _CANDIDATES, "sqeuclidean", None)
        idx = idx.view(len(faces), -1)
        idx = torch.where((idx >= 0) & (self.point_items[idx] == items[:, None]), idx, -1).sort().values
        self._try(faces, idx)

        # A -1 in every corner's list counts too: the cloud then has no other points.
        has_common = (idx[:, num_corners - 1 :] == idx[:, : 1 - num_corners]).any(1)
        # With x = sum(w c) over the corners c, and any o, |p - x|^2 >= sum(w (|p - c|^2 - |c - o|^2)).
        offsets = corners - corners.mean(1, keepdim=True)
        spreads, best = dot(offsets, offsets), self.best[faces]
        bounds = (dists[:, -1].view(-1, num_corners) - spreads).amin(1).clamp(min=0)
        rounding = _ROUNDING * torch.finfo(best.dtype).eps
        resolution = rounding * best + (rounding * corners.abs().amax((1, 2))).square()
        is_open = ~has_common & (bounds < best - resolution) & (spreads.amax(1) > resolution)
        return _Pieces(faces[is_open], corners[is_open])

    def _try(self, faces: Tensor, candidates: Tensor) -> None:
        """Keep each face's nearest of its `candidates` (M, K), if that is nearer than the best so far."""
        points = take_rows(self.points, candidates.clamp(min=0))
        dists = self.frames.select(faces).squared_distances(points).masked_fill(candidates < 0, torch.inf)
        dists, columns = dists.min(1)
        candidates = candidates.gather(1, columns[:, None])[:, 0]
        is_better = dists < self.best[faces]
        self.best.scatter_reduce_(0, faces, dists, "amin")
        wins = is_better & (dists == self.best[faces])
        self.nearest.scatter_reduce_(0, faces[wins], candidates[wins], "amin", include_self=False)

    def _with_item(self, points: Tensor, items: Tensor) -> Tensor:
        if self.num_items == 1:
            return points.contiguous()
        return torch.cat([points, _CLOUD_SPACING * items[:, None].to(points.dtype)], 1)


def _halves(quads: Tensor) -> Tensor:
    """(2 M, 4, 3) each quadrilateral, cut through the middles of its longest side and the one opposite."""
    sides = quads.roll(-1, 1) - quads
    is_turned = dot(sides, sides).argmax(1) % 2 == 1
    a, b, c, d = torch.where(is_turned[:, None, None], quads.roll(-1, 1), quads).unbind(1)
    near, far = (a + b) / 2, (c + d) / 2
    return torch.stack([a, near, far, d, near, b, c, far], 1).view(-1, 4, 3)
