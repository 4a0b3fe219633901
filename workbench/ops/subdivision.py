"""Midpoint and Loop subdivision."""

from math import prod
from typing import Literal, TypeAlias, TypedDict, Unpack, overload

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.dispatch.memory import check_memory
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.topology import Topology
from workbench.ops.graph import MeshGraph
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, masked
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import NanPolicy, as_count, check_choice
from workbench.ops.refinement import Refinement
from workbench.ops.surface import Surface, as_surface, require_faces, validate_mesh

Method: TypeAlias = Literal["midpoint", "loop"]

# Peak memory for each face of the result: for the connectivity, and for each batch item's positions.
_TOPOLOGY_BYTES, _POSITION_BYTES = 100, 50
_MAX_ESTIMATED_STEPS = 32  # More would overflow the estimate, and fit no better.


class _Options(TypedDict, total=False):
    method: Method
    steps: int
    nan_policy: NanPolicy


@overload
def subdivide(mesh: MeshBatch, **options: Unpack[_Options]) -> MeshBatch: ...  # type: ignore[overload-overlap]
@overload
def subdivide(mesh: MeshLike, **options: Unpack[_Options]) -> Mesh: ...
@outside_graphs
def subdivide(
    mesh: MeshLike, *, method: Method = "midpoint", steps: int = 1, nan_policy: NanPolicy = "raise"
) -> Mesh | MeshBatch:
    """Split each face into four, with a new vertex on each edge, `steps` times.

    The old vertices keep their indices, and face i of the result comes from face `i // 4**steps`. Floats in
    `vertex_data`, and per-corner `face_data` such as "uv", are interpolated linearly by either method.
    "normals" keep their length, and a label is that of one end of the edge. Other face data is inherited.
    Seams stay closed: the new vertices along one are copies of each other, each with its own side's data.

    Differentiable in the vertices and the data, and `vmap` can map over them. The size of the result depends
    on the faces, so it cannot run in a whole compiled graph, or in an exported one.

    Args:
        method: "midpoint" keeps the shape as it is. "loop" rounds it (Loop, "Smooth subdivision surfaces
            based on triangles", 1987). Boundary and non-manifold edges then follow curves of their own, and a
            vertex with three or more of those stays where it is.
        nan_policy: "omit" drops the invalid faces first, and leaves non-finite vertices as they are. Under
            "propagate" an invalid face makes its whole item NaN, and is dropped if an index is out of range.

    Returns:
        A MeshBatch for a MeshBatch, and otherwise a Mesh.

    Example:
        >>> triangle = ([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        >>> wb.subdivide(triangle).verts[3:]
        tensor([[2., 0., 0.],
                [0., 2., 0.],
                [2., 2., 0.]])
        >>> wb.subdivide(triangle, method="loop", steps=3)
        Mesh(verts=(45, 3), faces=(64, 3))
    """
    guard, mesh = NanGuard("subdivide", nan_policy), as_mesh(mesh)
    check_choice(guard.function, "method", method, ("midpoint", "loop"))
    steps = as_count(guard.function, "steps", steps, 0)
    require_faces(guard.function, mesh)
    require_eager(guard.function, mesh.verts, allow_vmap=True)
    _check_size(mesh, steps)
    with guard.deferred_checks():
        surface = validate_mesh(guard, mesh)
    fine = _with_usable_faces(guard, mesh, surface) if steps else mesh
    # In the widest float, so that far from the origin only the result is rounded.
    x = surface.verts.to(widest_float(surface.verts.device))
    origins = torch.arange(x.shape[-2], device=x.device)  # For each vertex, an input vertex beside it.
    for _ in range(steps if fine.num_elements("face") else 0):
        assert fine.faces is not None
        refinement = Refinement(fine.topology, x.shape[-2])
        graph = MeshGraph(Surface(x, fine.faces, fine.topology))
        parts = _loop_positions(x, fine.faces, graph) if method == "loop" else (x, _midpoints(x, graph))
        x = take_rows(torch.cat(parts, -2), refinement.sources)
        origins, fine = origins[refinement.parents[:, 0]], _refined(fine, x, refinement)

    x = x.to(surface.verts.dtype, copy=x is mesh.verts)
    if surface.bad_verts is not None:  # They have no valid face, so no new vertex comes from them.
        original = take_rows(mesh.verts.detach().to(x.dtype), origins)
        x = torch.where(surface.bad_verts[..., origins, None], original, x)
    if guard.nan_items is not None:
        is_nan = surface.broadcast_to_verts(guard.nan_items).expand(surface.verts.shape[:-1])
        x = fill_nan(x, is_nan[..., origins], 1)
    return fine.with_verts(x)


def _check_size(mesh: Mesh | MeshBatch, steps: int) -> None:
    num_faces = mesh.num_elements("face")
    data_bytes = sum(
        x.numel() * x.element_size() for x in (*mesh.vertex_data.values(), *mesh.face_data.values())
    )
    num_bytes = num_faces * (_TOPOLOGY_BYTES + _POSITION_BYTES * prod(mesh.verts.shape[:-2])) + 2 * data_bytes
    growth = 4 ** min(steps, _MAX_ESTIMATED_STEPS) if num_faces else 1
    check_memory(num_bytes * growth, mesh.verts.device, f"subdivide: {steps} steps on {num_faces:,} faces")


def _with_usable_faces(guard: NanGuard, mesh: Mesh | MeshBatch, surface: Surface) -> Mesh | MeshBatch:
    """`mesh` without the faces that `nan_policy` drops."""
    if surface.valid is None or guard.policy == "raise":
        return mesh
    valid = surface.valid if guard.policy == "omit" else ~as_surface(mesh).invalid_faces()
    require_eager('subdivide with nan_policy="omit"', valid)
    by_item = valid.reshape(prod(valid.shape[:-1]), valid.shape[-1])
    is_kept = by_item.all(0)
    if (by_item != is_kept).any():
        raise ValueError(
            'subdivide: nan_policy="omit" would drop different faces from items that share their faces. '
            "Put the items into a wb.MeshBatch."
        )
    kept, topology = is_kept.nonzero()[:, 0], mesh.topology
    if len(kept) == len(is_kept):
        return mesh
    counts = topology.item_counts()
    if topology.face_segments is not None:
        face_counts = scatter_sum(is_kept.long(), topology.face_segments.item_ids, len(counts[1]))
        counts = [counts[0], tuple(face_counts.tolist())]
    face_data = {
        name: x.index_select(mesh.row_axis("face", name), kept) for name, x in mesh.face_data.items()
    }
    topology = Topology.from_counts(surface.faces[kept], topology.seams, counts, kept.device)
    return mesh.rebuild(mesh.verts, topology, mesh.vertex_data, face_data)


def _refined(mesh: Mesh | MeshBatch, verts: Tensor, refinement: Refinement) -> Mesh | MeshBatch:
    vertex_data = {
        name: refinement.vertex_field(name, values, mesh.row_axis("vertex", name))
        for name, values in mesh.vertex_data.items()
    }
    face_data = {
        name: refinement.face_field(name, values, mesh.row_axis("face", name))
        for name, values in mesh.face_data.items()
    }
    return mesh.rebuild(verts, refinement.topology, vertex_data, face_data)


def _midpoints(x: Tensor, graph: MeshGraph) -> Tensor:
    return torch.lerp(take_rows(x, graph.edges[:, 0]), take_rows(x, graph.edges[:, 1]), 0.5)


def _loop_positions(x: Tensor, faces: Tensor, graph: MeshGraph) -> tuple[Tensor, Tensor]:
    """The new positions of the vertices (..., V, 3), and those of the vertices on the edges (..., E, 3).

    Sharp edges follow the rules of Hoppe et al., "Piecewise smooth surface reconstruction", 1994. A face that
    repeats a vertex counts for nothing.
    """
    has_three_edges = (graph.at_sides(torch.ones_like(graph.edges[:, 0])) > 0).all(-1)
    face_counts = graph.sum_over_sides(has_three_edges.long()[:, None].expand(-1, 3))
    middles = _midpoints(x, graph)
    opposite = masked(x.mT[..., faces.roll(1, 1)], has_three_edges, 1)
    on_edges = middles + masked(graph.sum_over_sides(opposite).mT - 2 * middles, face_counts == 2, 1) / 8

    is_used = (face_counts > 0).to(x.dtype)
    is_sharp = masked(is_used, face_counts != 2)
    valences, num_sharp = (graph.weighted_degrees(weights)[:, None] for weights in (is_used, is_sharp))
    valences = safe_divisor(valences)
    share = (5 / 8 - (3 / 8 + torch.cos(2 * torch.pi / valences) / 4) ** 2) / valences
    along_curve = masked(graph.laplacian(x, is_sharp) / 8, num_sharp == 2)
    return x + torch.where(num_sharp < 2, share * graph.laplacian(x, is_used), along_curve), on_edges
