"""Squared distances between clouds and the faces or edges of meshes, in both directions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import (
    check_tensor,
    cloud_sizes,
    is_pointclouds,
    segments_from_first_rows,
    translate_errors,
)
from workbench.compat._batches import as_batch
from workbench.compat._soup_distances import Packed, from_points, from_triangles
from workbench.compat._triangles import validated
from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.graph import mesh_graph
from workbench.dispatch.indexing import take_rows
from workbench.mesh.tensors import as_floats
from workbench.mesh.topology import Segments
from workbench.ops.guard import NanGuard
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import as_number
from workbench.ops.surface import Surface, sum_by_item_id

_DEFAULT_MIN_TRIANGLE_AREA = 5e-3


def point_mesh_face_distance(
    meshes: Any, pcls: Any, min_triangle_area: float = _DEFAULT_MIN_TRIANGLE_AREA
) -> Tensor:
    """The mean squared distance from each point to its nearest face, plus that from each face to a point.

    Each face is measured to its nearest point. The result is the mean over the batch, in which a pair with an
    empty mesh or cloud counts as 0. It is differentiable in the vertices and the points.

    Args:
        meshes: A `Meshes`.
        pcls: A `Pointclouds` with a cloud for each mesh.
        min_triangle_area: A face of less area counts as its three sides alone. With PyTorch3D's default,
            that is every face of a fine mesh at unit size. Pass 0 for the true distance to the surface.

    Example:
        >>> from workbench.compat.structures import Meshes, Pointclouds
        >>> corners = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 4, 0]])
        >>> triangle = Meshes([corners], [torch.tensor([[0, 1, 2]])])
        >>> point_mesh_face_distance(triangle, Pointclouds([torch.tensor([[1.0, 1, 1], [1, 1, 3]])]))
        tensor(6.)
    """
    guard, points, surface = _validate("point_mesh_face_distance", meshes, pcls)
    assert surface.topology.face_segments is not None
    triangles = Packed(surface.triangles(), surface.topology.face_segments)
    return _loss(guard, points, triangles, _as_min_area(guard.function, min_triangle_area))


@outside_graphs
def point_mesh_edge_distance(meshes: Any, pcls: Any) -> Tensor:
    """As `point_mesh_face_distance`, with the meshes' edges in place of their faces.

    The number of edges depends on the faces, so `torch.compile` runs it between two graphs.
    """
    guard, points, surface = _validate("point_mesh_edge_distance", meshes, pcls)
    require_eager(guard.function, surface.verts, allow_vmap=True)
    edges = mesh_graph(surface.faces, len(surface.verts), False)[0]
    counts = surface.sum_over_verts(edges[:, 0].bincount(minlength=len(surface.verts))).tolist()
    corners = take_rows(surface.verts, edges[:, [0, 1, 1]])
    return _loss(guard, points, Packed(corners, Segments.from_counts(counts, edges.device)), 0)


def point_face_distance(
    points: Tensor,
    points_first_idx: Tensor,
    tris: Tensor,
    tris_first_idx: Tensor,
    max_points: int,
    min_triangle_area: float = _DEFAULT_MIN_TRIANGLE_AREA,
) -> Tensor:
    """(P,) the squared distance from each packed point to the nearest triangle of its item, or 0 if none.

    Args:
        points: (P, 3).
        points_first_idx: (N,) the first point of each item.
        tris: (T, 3, 3) the corners of the triangles.
        tris_first_idx: (N,) the first triangle of each item.
        max_points: It sizes PyTorch3D's kernel, and changes nothing here.
        min_triangle_area: As in `point_mesh_face_distance`.
    """
    arguments = points, points_first_idx, tris, tris_first_idx, min_triangle_area
    return _measure("point_face_distance", from_points, "tris", *arguments)


def face_point_distance(
    points: Tensor,
    points_first_idx: Tensor,
    tris: Tensor,
    tris_first_idx: Tensor,
    max_tris: int,
    min_triangle_area: float = _DEFAULT_MIN_TRIANGLE_AREA,
) -> Tensor:
    """(T,) as `point_face_distance`, but from each triangle to the nearest point."""
    arguments = points, points_first_idx, tris, tris_first_idx, min_triangle_area
    return _measure("face_point_distance", from_triangles, "tris", *arguments)


def point_edge_distance(
    points: Tensor, points_first_idx: Tensor, segms: Tensor, segms_first_idx: Tensor, max_points: int
) -> Tensor:
    """(P,) as `point_face_distance`, for the segments `segms` (S, 2, 3)."""
    return _measure(
        "point_edge_distance", from_points, "segms", points, points_first_idx, segms, segms_first_idx
    )


def edge_point_distance(
    points: Tensor, points_first_idx: Tensor, segms: Tensor, segms_first_idx: Tensor, max_segms: int
) -> Tensor:
    """(S,) as `face_point_distance`, for the segments `segms` (S, 2, 3)."""
    arguments = points, points_first_idx, segms, segms_first_idx
    return _measure("edge_point_distance", from_triangles, "segms", *arguments)


def _validate(function: str, meshes: Any, pcls: Any) -> tuple[NanGuard, Packed, Surface]:
    batch = as_batch(function, meshes)
    if not is_pointclouds(pcls):
        raise TypeError(
            f"{function}: pcls must be a Pointclouds, not {type(pcls).__name__}. "
            "Make one with Pointclouds([points])."
        )
    counts = cloud_sizes(pcls)
    if len(counts) != len(batch):
        raise ValueError(
            f"{function}: meshes and pcls must be equal sized batches, not {len(batch)} and {len(counts)}."
        )
    guard, surface = validated(function, batch)
    points = as_floats(pcls.points_packed(), f"{function}: pcls")
    cloud = Packed(points, Segments.from_counts(counts, points.device))
    _check_rows(guard, "pcls", cloud, "nonfinite_points", surface.verts.device)
    return guard, cloud, surface


def _check_rows(guard: NanGuard, name: str, packed: Packed, problem: str, device: torch.device) -> None:
    if packed.rows.device != device:
        raise ValueError(f"{guard.function}: {name} is on {packed.rows.device}, but the rest on {device}.")
    if not guard.is_known_within(packed.rows):
        with translate_errors(guard.function, None):
            guard.raise_if_any(
                ~packed.rows.isfinite().flatten(1).all(1), problem, name, segments=packed.items
            )


def _as_min_area(function: str, value: float) -> float:
    return as_number(function, "min_triangle_area", value, may_be_infinite=True)


def _loss(guard: NanGuard, points: Packed, triangles: Packed, min_area: float) -> Tensor:
    losses = _means(from_points(points, triangles, min_area), points.items)
    losses = losses + _means(from_triangles(points, triangles, min_area), triangles.items)
    return guard.finish(losses.sum() / max(len(losses), 1), 0)


def _means(values: Tensor, items: Segments) -> Tensor:
    """(N,) each item's mean of a value for each row; 0 for an empty item."""
    return sum_by_item_id(values, items.item_ids, len(items.counts)) / safe_divisor(items.offsets.diff())


@outside_graphs
def _measure(
    function: str,
    direction: Callable[[Packed, Packed, float], Tensor],
    name: str,
    points: Tensor,
    points_first_idx: Tensor,
    shapes: Tensor,
    shapes_first_idx: Tensor,
    min_area: float = 0,
) -> Tensor:
    """One direction's distances, for the packed triangles or segments `shapes`, whose argument is `name`."""
    check_tensor(function, "points", points, "P", 3)
    check_tensor(function, name, shapes, "rows", 3 if name == "tris" else 2, 3)
    point_items = segments_from_first_rows(
        function, "points_first_idx", points_first_idx, len(points), points.device
    )
    check_tensor(function, f"{name}_first_idx", shapes_first_idx, len(points_first_idx))
    shape_items = segments_from_first_rows(
        function, f"{name}_first_idx", shapes_first_idx, len(shapes), shapes.device
    )
    shapes = as_floats(shapes if name == "tris" else shapes[:, [0, 1, 1]], f"{function}: {name}")
    cloud, triangles = (
        Packed(as_floats(points, f"{function}: points"), point_items),
        Packed(shapes, shape_items),
    )
    guard = NanGuard(function, "raise")
    _check_rows(guard, "points", cloud, "nonfinite_points", points.device)
    _check_rows(guard, name, triangles, "nonfinite_values", points.device)
    return direction(cloud, triangles, _as_min_area(function, min_area))
