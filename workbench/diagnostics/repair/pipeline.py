"""`repair` from start to finish: pack the input, run the fixes, and unpack the result for each item."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.defects.batching import (
    PackedMeshes,
    flatten_batch,
    is_unbatched,
    item_slices,
    split_by_item,
)
from workbench.diagnostics.defects.catalog import DEFECTS
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import sorted_union
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh
from workbench.diagnostics.repair.fixes import DEFAULT_FIXES, FIXES, REASONS_UNFIXED, apply_fixes
from workbench.diagnostics.repair.output_mesh import IndexMaps, build_output_mesh
from workbench.diagnostics.repair.result import Repaired
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.topology import Segments

_CPU = torch.device("cpu")


def repair(mesh: MeshLike, *, fix: str | Iterable[str] | None = None) -> Repaired:
    """A mesh without its defects, as far as they can be removed without harm. The rest is left and counted.

    No vertex moves. A closed surface stays closed, unless it has non-finite vertices, or "nonmanifold_edges"
    is asked for and its faces cannot be paired. What is kept stays in order; new copies of vertices come
    last. Differentiable in the vertices that it keeps, and in `vertex_data` and `face_data`.

    Args:
        mesh: A mesh, a point cloud, or a batch of either.
        fix: Report keys, any but "boundary_edges". By default the errors, and degenerate and duplicate faces.
            Self-intersecting faces and folded edges have no fix, and are only counted in `remaining`.

    Example:
        >>> verts = [[0, 0, 0], [torch.nan, 0, 0], [1, 0, 0], [0, 1, 0]]
        >>> repaired = wb.repair((verts, [[0, 1, 2], [0, 2, 3]]))
        >>> repaired.mesh.faces, repaired.vertex_map, repaired.face_map
        (tensor([[0, 1, 2]]), tensor([0, 2, 3]), tensor([1]))
        >>> repaired.changes
        {'nonfinite_faces': tensor([0]), 'nonfinite_vertices': tensor([1])}
    """
    keys = _parse_fix_argument(fix)
    mesh = as_mesh(mesh)
    # The fixes run on the CPU, because they branch on values at every step and need float64.
    backend = None if forced_backend() == "cuda" else forced_backend()
    cpu_as_default_device = nullcontext() if torch.get_default_device() == _CPU else _CPU
    with cpu_as_default_device, force_backend(backend):
        return _repair(mesh, keys)


def _parse_fix_argument(fix: str | Iterable[str] | None) -> list[str]:
    """The report keys that `fix` names, in the order in which they run."""
    if fix is None:
        keys = list(DEFAULT_FIXES)
    elif isinstance(fix, str):
        keys = [fix]
    elif isinstance(fix, Iterable):
        keys = list(fix)
    else:
        raise TypeError(f"repair: fix must be a report key or a list of them, not {fix!r}.")
    for key in keys:
        if key == "boundary_edges":
            raise ValueError(
                'repair: "boundary_edges" has no fix, because repair invents no surface. Leave it out. '
                'A seam between duplicate vertices closes with fix="duplicate_vertices".'
            )
        if not isinstance(key, str) or key not in REASONS_UNFIXED:
            raise ValueError(f"repair: there is no fix for {key!r}. Choose from {', '.join(FIXES)}.")
    return [key for key in REASONS_UNFIXED if key in keys]


class _BatchLayout(NamedTuple):
    """Which of the packed vertices and faces belong to which item."""

    vertices: Segments
    faces: Segments

    def unpack(self, key: str, indices: Tensor, device: torch.device) -> dict[int, Tensor]:
        """Split the packed indices of one report key by item. Items that have none are left out."""
        if len(indices) == 0:
            return {}
        parts = split_by_item(indices, self.faces if DEFECTS[key].element == "face" else self.vertices)
        return {item: part.to(device) for item, part in enumerate(parts) if part.numel()}

    def unpack_dict(
        self, indices_by_key: Mapping[str, Tensor], device: torch.device
    ) -> list[dict[str, Tensor]]:
        """For each item, a dict of the report keys under which it has any of the packed indices."""
        unpacked: list[dict[str, Tensor]] = [{} for _ in self.faces.counts]
        for key, indices in indices_by_key.items():
            for item, part in self.unpack(key, indices, device).items():
                unpacked[item][key] = part
        return unpacked

    def unpack_actions(
        self, actions_by_key: Mapping[str, Actions], device: torch.device
    ) -> list[dict[str, Actions]]:
        """For each item, what was done to it under each report key."""
        unpacked: list[dict[str, Actions]] = [{} for _ in self.faces.counts]
        for key, actions in actions_by_key.items():
            for action, indices in actions.items():
                for item, part in self.unpack(key, indices, device).items():
                    unpacked[item].setdefault(key, {})[action] = part
        return unpacked

    def count_boundary_edges(self, connectivity: Connectivity) -> Tensor:
        """The number of boundary edges (N,) of each item."""
        edges = connectivity.edges[connectivity.faces_per_edge == 1]
        return self.vertices.item_ids[edges[:, 0]].bincount(minlength=len(self.vertices.counts))


def _repair(mesh: Mesh | MeshBatch, keys: list[str]) -> Repaired:
    items, device = flatten_batch(mesh), mesh.verts.device
    editable = EditableMesh(PackedMeshes(items, _CPU), keys)
    packed_actions = apply_fixes(editable)
    old_layout = _BatchLayout(editable.input.vertex_segments, editable.input.face_segments)
    new_layout = _sort_by_item(editable)

    packed_changes = {key: sorted_union(*actions.values()) for key, actions in packed_actions.items()}
    changes = old_layout.unpack_dict(packed_changes, device)
    actions = old_layout.unpack_actions(packed_actions, device)
    remaining = new_layout.unpack_dict({key: DEFECTS[key].find(editable.finder) for key in keys}, device)
    num_opened_edges = 0
    if packed_actions:
        before = old_layout.count_boundary_edges(editable.input_finder.connectivity)
        after = new_layout.count_boundary_edges(editable.connectivity)
        num_opened_edges = int((after - before).clamp(min=0).sum())

    vertex_rows, face_rows = _packed_to_input_rows(mesh)
    vertex_map = vertex_rows[editable.vertex_map].to(device)
    face_map = face_rows[editable.face_map].to(device)
    vertices, faces = map(item_slices, new_layout)
    input_vertices, input_faces = map(item_slices, old_layout)

    def build_item(i: int) -> Mesh:
        maps = IndexMaps.of(editable, vertices[i], faces[i], input_vertices[i], input_faces[i])
        return build_output_mesh(items[i], maps)

    if is_unbatched(mesh):
        return Repaired(
            build_item(0), vertex_map, face_map, changes[0], actions[0], remaining[0], num_opened_edges
        )
    batch = MeshBatch([build_item(i) if changes[i] else item for i, item in enumerate(items)])
    return Repaired(batch, vertex_map, face_map, changes, actions, remaining, num_opened_edges)


def _sort_by_item(mesh: EditableMesh) -> _BatchLayout:
    """Reorder the faces and vertices so that each item's are contiguous again, and return their layout."""
    if (mesh.face_map.diff() < 0).any():
        mesh.select_faces(mesh.face_map.argsort(stable=True))
    face_item_ids = mesh.input.face_segments.item_ids[mesh.face_map]
    vertex_item_ids = mesh.input.vertex_segments.item_ids[mesh.vertex_map]
    if (vertex_item_ids.diff() < 0).any():
        mesh.select_vertices(vertex_item_ids.argsort(stable=True))
    num_items = len(mesh.input.num_verts)
    num_verts = vertex_item_ids.bincount(minlength=num_items).tolist()
    num_faces = face_item_ids.bincount(minlength=num_items).tolist()
    return _BatchLayout(Segments.from_counts(num_verts, _CPU), Segments.from_counts(num_faces, _CPU))


def _packed_to_input_rows(mesh: Mesh | MeshBatch) -> tuple[Tensor, Tensor]:
    """The row of each packed vertex in `mesh.verts.reshape(-1, 3)`, and of each packed face in `mesh.faces`.

    The orders differ where the vertices have leading dimensions, along which the faces are shared.
    """
    shape = mesh.verts.shape[:-1]
    vertex_rows = torch.arange(shape.numel()).view(shape[:-1].numel(), shape[-1])
    face_rows = torch.arange(0 if mesh.faces is None else len(mesh.faces)).expand(len(vertex_rows), -1)
    if isinstance(mesh, Mesh) or len(vertex_rows) == 1 or len(mesh) == 0:
        return vertex_rows.flatten(), face_rows.flatten()
    return (
        torch.cat([rows.flatten() for rows in vertex_rows.split(mesh.num_verts.tolist(), 1)]),
        torch.cat([rows.flatten() for rows in face_rows.split(mesh.num_faces.tolist(), 1)]),
    )
