"""Faces that pass through each other."""

from math import prod

import torch
from torch import Tensor

from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.intersections import intersecting_faces, intersecting_pairs
from workbench.dispatch.memory import check_memory
from workbench.mesh import MeshLike, as_mesh
from workbench.ops.guard import NanGuard
from workbench.ops.options import NanPolicy
from workbench.ops.surface import Surface, require_faces, validate_mesh


@outside_graphs
def self_intersections(mesh: MeshLike, *, nan_policy: NanPolicy = "raise") -> Tensor:
    """The pairs (n, 2) of faces that cross, overlap or touch. They are sorted, with the lower face first.

    Exact, at any scale. Corners and edges that two faces share, by index or by position, do not count as
    touching, but such faces may still meet elsewhere. A face of exactly no area intersects nothing.

    A batch gives (..., n, 2), in which rows of -1 follow each item's last pair. Since n depends on the
    values, this cannot run under `vmap` or in a compiled or exported graph.

    Args:
        nan_policy: "omit" leaves out the faces that are not valid. "propagate" gives an item that has any
            only rows of -1, and at least one.

    Raises:
        MemoryError: If the pairs would not fit, as in a large mesh that has collapsed. `diagnose` lists the
            faces of such a mesh quickly.

    Example:
        >>> verts = [[0, 0, 0], [4, 0, 0], [0, 4, 0], [1, 1, -1], [1, 1, 1], [4, 4, 0]]
        >>> wb.self_intersections((verts, [[0, 1, 2], [2, 1, 5], [0, 3, 4]]))
        tensor([[0, 2]])
    """
    guard = NanGuard("self_intersections", nan_policy)
    mesh = as_mesh(mesh)
    require_faces(guard.function, mesh)
    require_eager(guard.function, mesh.verts)
    with guard.deferred_checks():
        surface = validate_mesh(guard, mesh.detach())
    pairs = intersecting_pairs(surface.verts, surface.faces, surface.valid, surface.face_offsets())
    min_rows = int(guard.nan_items is not None and bool(guard.nan_items.any()))
    return guard.finish(_pad_by_item(pairs, surface, min_rows), 2)


def is_self_intersecting(mesh: MeshLike) -> Tensor:
    """Mask (..., F) of the faces in any pair of `self_intersections`. For a MeshBatch it is packed.

    Faces that are not valid are left out. This stays fast on a collapsed mesh, and takes every transform.
    """
    guard = NanGuard("self_intersections", "omit")
    surface = validate_mesh(guard, as_mesh(mesh).detach())
    return intersecting_faces(surface.verts, surface.faces, surface.valid, surface.face_offsets())


def _pad_by_item(pairs: Tensor, surface: Surface, min_rows: int) -> Tensor:
    """Sorted pairs (n, 2) that count the faces of all items, as (..., n, 2) in each item's own numbering."""
    if not surface.batch and len(pairs) >= min_rows:
        return pairs
    rows = torch.arange(prod(surface.verts.shape[:-2]), device=pairs.device)
    starts = (rows[:, None] * len(surface.faces) + surface.face_offsets()[:-1]).flatten()
    firsts = pairs[:, 0].contiguous()
    items = torch.searchsorted(starts, firsts, right=True) - 1
    slots = torch.arange(len(pairs), device=pairs.device) - torch.searchsorted(firsts, starts)[items]
    width = max(min_rows, int(slots.max()) + 1 if len(pairs) else 0)
    description = f"self_intersections: {len(starts):,} items, each padded to {width:,} pairs,"
    check_memory(16 * len(starts) * width, pairs.device, description)
    padded = pairs.new_full((len(starts), width, 2), -1)
    padded[items, slots] = pairs - starts[items, None]
    return padded.view(*surface.batch, width, 2)
