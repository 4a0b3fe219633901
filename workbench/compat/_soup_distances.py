"""Squared distances between packed points and packed triangles, each to the nearest of its own item."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.compat._rows import from_padded, pack, to_list, to_padded
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.dispatch.modes import is_concrete
from workbench.dispatch.nearest_to_faces import nearest_to_faces
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import concat
from workbench.mesh.topology import Segments
from workbench.ops import closest_point
from workbench.ops.masks import masked
from workbench.ops.numerics import cross, safe_norm
from workbench.ops.options import compute_dtype

_MAX_PADDING_RATIO = 4  # Clouds are searched in groups that padding enlarges by no more than this.
_SIDES = [0, 1, 1, 1, 2, 2, 2, 0, 0]  # A triangle's three sides, each as a degenerate triangle.


class Packed(NamedTuple):
    """Finite points (P, 3) or triangles (T, 3, 3), and how they divide among the items."""

    rows: Tensor
    items: Segments


def from_points(points: Packed, triangles: Packed, min_area: float) -> Tensor:
    """(P,) from each point to the nearest triangle, or 0 if there is none. See `_hollowed` for `min_area`."""
    corners, face_items = _hollowed(triangles, min_area)
    counts = points.items.counts
    clouds, soups = to_list(points.rows, counts), to_list(corners.flatten(1), face_items.counts)
    # Sums over nothing, so that even a batch of empty items has a graph.
    zero = (points.rows[:0].sum() + corners[:0].sum()).to(compute_dtype(points.rows, corners))
    dists = [zero.expand(count, 1) for count in counts]
    searched = [count if len(soup) else 0 for count, soup in zip(counts, soups, strict=True)]
    for group in _groups_of_similar_size(searched):
        sizes = [counts[i] for i in group]
        found = closest_point(
            to_padded(pack([clouds[i] for i in group]), sizes),
            MeshBatch([_as_mesh(soups[i].reshape(-1, 3)) for i in group]),
            metric="sqeuclidean",
            query_lengths=torch.tensor(sizes, device=corners.device),
            nan_policy="propagate",  # The values have been checked, and this does not synchronize.
        )
        for i, rows in zip(group, to_list(from_padded(found.dists[..., None], sizes), sizes), strict=True):
            dists[i] = rows
    return concat([zero.expand(0, 1), *dists])[:, 0]


def from_triangles(points: Packed, triangles: Packed, min_area: float) -> Tensor:
    """(T,) from each triangle to the nearest point, or 0 if there is none."""
    corners, face_items = _hollowed(triangles, min_area)
    nearest = nearest_to_faces(
        corners.detach(),
        points.rows.detach(),
        face_items.item_ids,
        points.items.item_ids,
        len(face_items.counts),
    )
    # Each triangle is a mesh of its own, with one query.
    query = take_rows_or_zero(points.rows, nearest)[:, None]
    found = closest_point(query, _as_mesh(corners), metric="sqeuclidean", nan_policy="propagate")
    dists = masked(found.dists[:, 0], nearest >= 0)
    return dists if len(corners) == len(triangles.rows) else dists.view(-1, 3).min(1).values


def _as_mesh(corners: Tensor) -> Mesh:
    """The mesh in which each three of `corners` (..., 3 F, 3) are a face."""
    return Mesh(corners, torch.arange(corners.shape[-2], device=corners.device).view(-1, 3))


def _hollowed(triangles: Packed, min_area: float) -> Packed:
    """Three rows for each triangle: its sides if its area is below `min_area`, or else itself each time.

    If no triangle is that small, they are returned as they are.
    """
    if min_area <= 0:
        return triangles
    corners = triangles.rows
    a, b, c = corners.detach().to(compute_dtype(corners)).unbind(1)
    is_small = safe_norm(cross(b - a, c - a)) < 2 * min_area
    if is_concrete(is_small) and not is_small.any():
        return triangles
    parts = torch.where(is_small[:, None, None], corners[:, _SIDES], corners.repeat(1, 3, 1))
    counts = [3 * count for count in triangles.items.counts]
    return Packed(parts.reshape(-1, 3, 3), Segments.from_counts(counts, corners.device))


def _groups_of_similar_size(sizes: list[int]) -> list[list[int]]:
    """The items that are not empty, in groups that can be padded to one length without much waste."""
    items = [i for i, size in enumerate(sizes) if size]
    groups = []
    while items:
        longest = max([sizes[i] for i in items])
        groups.append([i for i in items if sizes[i] * _MAX_PADDING_RATIO >= longest])
        items = [i for i in items if sizes[i] * _MAX_PADDING_RATIO < longest]
    return groups
