"""Closing the holes of a mesh."""

import warnings
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import counted, preview
from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.holes import hole_patches
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.attributes import Data
from workbench.mesh.tensors import concat
from workbench.mesh.topology import Topology
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, mask_and
from workbench.ops.numerics import dot, safe_normalize
from workbench.ops.options import NanPolicy, as_count, compute_dtype
from workbench.ops.surface import Surface, as_surface, require_faces, unnormalized_normals, validate_surface

_SMOOTH_COSINE = 0.5  # A stored normal that is further from its new face's than this belongs across a crease.


@outside_graphs
def fill_holes(
    mesh: MeshLike,
    *,
    max_edges: int | None = None,
    outer_rims: bool = False,
    allow_intersections: bool = False,
    nan_policy: NanPolicy = "raise",
) -> Mesh | MeshBatch:
    """The mesh with its holes closed. A hole of n edges gets n - 2 faces, which follow the existing ones.

    No vertex is added or moved, so gradients pass straight through. A patch is oriented as the faces around
    it are, and takes their `face_data`. It makes no non-manifold edge, and no duplicate or degenerate face.
    It crosses no other face either, unless the surface around the hole intersects itself already. A hole that
    has no such patch stays open, with a `RuntimeWarning`. Seams are no holes.

    A batch of one topology keeps one, whose patches are designed on its first item and checked on all. The
    number of faces depends on the values, so it cannot run under `vmap`, in a whole compiled graph, or in an
    exported one.

    Args:
        max_edges: Leave the holes that have more edges than this.
        outer_rims: Also close the outer rim of a nearly flat sheet, such as a terrain or a shallow dish. By
            default that is no hole, since its patch would only be a second layer.
        allow_intersections: Fill a hole even if all patches that were tried cross other faces.
        nan_policy: "omit" leaves the holes next to a non-finite vertex. "propagate" makes an item that has
            an invalid face NaN.

    Example:
        >>> ball = wb.examples.sphere(1)
        >>> wb.fill_holes(ball.select(ball.verts[:, 2] < 0.99))
        Mesh(verts=(41, 3), faces=(78, 3))
    """
    filled = fill(
        mesh,
        max_edges=max_edges,
        outer_rims=bool(outer_rims),
        allow_intersections=bool(allow_intersections),
        nan_policy=nan_policy,
    )
    if left := filled.faces_beside_open_holes:
        warnings.warn(
            f"fill_holes: {counted(len(left), 'hole')} left open (next to face {preview(left)}), because "
            "every patch that was tried crosses other faces, or has a degenerate face or a non-manifold "
            "edge. Smoothing or wb.repair may remove the cause. allow_intersections=True permits crossing.",
            RuntimeWarning,
            stacklevel=3,
        )
    return filled.mesh


class Filled(NamedTuple):
    """The result of `fill_holes`, and a face of the input next to each hole that it failed to fill."""

    mesh: Mesh | MeshBatch
    faces_beside_open_holes: list[int]


def fill(
    mesh: MeshLike,
    *,
    max_edges: int | None,
    outer_rims: bool,
    allow_intersections: bool,
    nan_policy: NanPolicy,
) -> Filled:
    """`fill_holes`, without its warning."""
    guard = NanGuard("fill_holes", nan_policy)
    max_edges = None if max_edges is None else as_count(guard.function, "max_edges", max_edges, 0)
    mesh = as_mesh(mesh)
    require_faces(guard.function, mesh)
    given = as_surface(mesh)
    require_eager(guard.function, given.verts, given.faces)
    with guard.deferred_checks():
        surface = validate_surface(guard, as_surface(mesh.detach()))
    verts = given.verts
    if guard.nan_items is not None:
        verts = fill_nan(verts, surface.broadcast_to_verts(guard.nan_items), 1)
    if mesh.faces is None or verts.numel() == 0:
        return Filled(mesh.with_verts(verts), [])

    # A face with a bad index becomes 0, 0, 0, and so no part of the surface.
    faces = surface.faces if mesh.seams is None else mesh.seams[surface.faces]
    items = prod(verts.shape[:-2])
    corners, left = hole_patches(
        surface.verts.reshape(items, -1, 3),
        faces,
        _usable_faces(guard, surface).reshape(items, len(faces)),
        surface.face_offsets(),
        max_edges,
        outer_rims,
        allow_intersections,
    )
    filled = _with_faces(mesh, verts, corners) if len(corners) else mesh.with_verts(verts)
    return Filled(filled, [int(face) for face in left.cpu()])


def _usable_faces(guard: NanGuard, surface: Surface) -> Tensor:
    """Mask (..., F) of the valid faces of the items that do not become NaN."""
    shape, segments = (*surface.verts.shape[:-2], len(surface.faces)), surface.topology.face_segments
    usable = mask_and(surface.valid, surface.faces.new_ones(shape, dtype=torch.bool))
    if guard.nan_items is None:
        return usable
    return usable & ~guard.nan_items[..., None if segments is None else segments.item_ids]


def _with_faces(mesh: Mesh | MeshBatch, verts: Tensor, corners: Tensor) -> Mesh | MeshBatch:
    """The mesh with new faces, given as `corners` (n, 3) of its own, after the others of their items."""
    assert mesh.faces is not None
    added = mesh.faces.flatten()[corners]
    faces, face_data = torch.cat([mesh.faces, added]), _extended_data(mesh, verts[..., added, :], corners)
    if isinstance(mesh, Mesh):
        return mesh.rebuild(verts, Topology(faces, seams=mesh.seams), dict(mesh.vertex_data), face_data)
    vertex_segments, face_segments = mesh.segments()
    item_ids = torch.cat([face_segments.item_ids, face_segments.item_ids[corners[:, 0] // 3]])
    order = item_ids.argsort(stable=True)
    counts = [vertex_segments.counts, item_ids.bincount(minlength=len(mesh)).tolist()]
    face_data = {name: x.index_select(mesh.row_axis("face", name), order) for name, x in face_data.items()}
    topology = Topology.from_counts(faces[order], mesh.seams, counts, verts.device)
    return mesh.rebuild(verts, topology, dict(mesh.vertex_data), face_data)


def _extended_data(mesh: Mesh | MeshBatch, triangles: Tensor, corners: Tensor) -> Data:
    """`face_data`, and after it rows for the new `triangles` (..., n, 3, 3), from the faces of `corners`."""
    data = {}
    for name, values in mesh.face_data.items():
        axis = mesh.row_axis("face", name)
        if values.ndim == axis + 3 and values.shape[axis + 1] == 3:
            by_corner = values.flatten(axis, axis + 1).index_select(axis, corners.flatten())
            rows = by_corner.unflatten(axis, corners.shape)
        else:
            rows = values.index_select(axis, corners[:, 0] // 3)
        if name == "normals" and rows.is_floating_point() and rows.shape[axis + 1 :] in [(3,), (3, 3)]:
            own = triangles.detach() if axis else triangles.detach().reshape(-1, len(corners), 3, 3)[0]
            rows = _normals(rows, own)
        data[name] = concat([values, rows], axis)
    return data


def _normals(copied: Tensor, triangles: Tensor) -> Tensor:
    """The triangles' own normals. Normals that are stored by corner stay where the surface is smooth."""
    own = safe_normalize(unnormalized_normals(triangles))
    if copied.ndim == own.ndim:
        return own.to(copied.dtype)
    cosines = dot(safe_normalize(copied.detach().to(compute_dtype(copied))), own[..., None, :])
    return torch.where(cosines[..., None] < _SMOOTH_COSINE, own[..., None, :].to(copied.dtype), copied)
