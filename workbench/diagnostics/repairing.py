"""Removing defects, with a record of what changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from workbench.checks import counted
from workbench.diagnostics.defects import DEFECTS, first_few, summary
from workbench.diagnostics.diagnosis import connectivity_of
from workbench.diagnostics.fixes import FIXES, Draft
from workbench.diagnostics.table import Table
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

DEFAULT_FIXES = (
    *(key for key, defect in DEFECTS.items() if defect.severity == "error"),
    "degenerate_faces",
    "duplicate_faces",
)

_SHOWN_ITEMS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Repaired:
    """The result of `repair`. Print it to see what changed.

    Attributes:
        mesh: A `Mesh` for one mesh. A `MeshBatch` for any batch, since its items may now differ in size.
        vertex_map: (V,) for each new vertex, its row in the input's `verts.reshape(-1, 3)`.
        face_map: (F,) for each new face, its row in the input's `faces`.
        changes: For each report key under which something changed, the vertices, faces or edges concerned,
            in the input's numbering. For a batch, a list with one such dict for each item.

    Example:
        >>> wb.repair(([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2], [1, 2, 0]]))
        Repaired 1 kind of defect (now 3 vertices, 1 face)
          Defect           Count  Change   Indices before
          duplicate_faces  1      dropped  1
    """

    mesh: Mesh | MeshBatch
    vertex_map: Tensor
    face_map: Tensor
    changes: dict[str, Tensor] | list[dict[str, Tensor]]

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        size = f"{counted(len(self.vertex_map), 'vertex', 'vertices')}, {counted(len(self.face_map), 'face')}"
        if isinstance(self.changes, dict):
            subject, footer = f"{counted(len(self.changes), 'kind')} of defect", ""
            header = ["Defect", "Count", "Change", "Indices before"]
            rows = [[key, f"{len(x):,}", FIXES[key].done, first_few(x)] for key, x in self.changes.items()]
        else:
            changed = [(item, changes) for item, changes in enumerate(self.changes) if changes]
            subject, header = f"{len(changed):,} of {counted(len(self.changes), 'item')}", ["Item", "Fixed"]
            rows = [
                [str(item), summary({key: len(ids) for key, ids in changes.items()})]
                for item, changes in changed[:_SHOWN_ITEMS]
            ]
            hidden = len(changed) - len(rows)
            footer = f"Not shown: {counted(hidden, 'more item')}. See .changes." if hidden else ""
        if not rows:
            return Table(f"Nothing to repair ({size})")
        return Table(f"Repaired {subject} (now {size})", header, rows, footer)


def repair(mesh: MeshLike, *, fix: str | Iterable[str] | None = None) -> Repaired:
    """A mesh without its defects. Differentiable in the vertices that it keeps, and in their `vertex_data`.

    No vertex moves and no face is invented. What is kept stays in order; copies made by a split come last.

    Args:
        mesh: A mesh, a point cloud, or a batch of either.
        fix: Report keys, any but "boundary_edges". By default the errors, and degenerate and duplicate faces.

    Example:
        >>> verts = [[0, 0, 0], [torch.nan, 0, 0], [1, 0, 0], [0, 1, 0]]
        >>> repaired = wb.repair((verts, [[0, 1, 2], [0, 2, 3]]))
        >>> repaired.mesh.faces, repaired.vertex_map, repaired.face_map
        (tensor([[0, 1, 2]]), tensor([0, 2, 3]), tensor([1]))
        >>> repaired.changes
        {'nonfinite_faces': tensor([0]), 'nonfinite_vertices': tensor([1])}
    """
    keys, whole = _chosen(fix), as_mesh(mesh)
    if isinstance(whole, Mesh) and whole.verts.ndim == 2:
        return _repair_one(whole, keys)
    shape = whole.verts.shape[:-1]
    rows = torch.arange(shape.numel(), device=whole.verts.device).view(shape)
    nothing = rows.new_empty(0)
    meshes, vertex_maps, face_maps, changes = [], [nothing], [nothing], []
    for item, vertex_rows, first_face in _items(whole, rows):
        repaired = _repair_one(item, keys)
        assert isinstance(repaired.changes, dict)
        meshes.append(repaired.mesh)
        vertex_maps.append(vertex_rows[repaired.vertex_map])
        face_maps.append(repaired.face_map + first_face)
        changes.append(repaired.changes)
    return Repaired(MeshBatch(meshes), torch.cat(vertex_maps), torch.cat(face_maps), changes)


def _chosen(fix: str | Iterable[str] | None) -> list[str]:
    if fix is not None and not isinstance(fix, Iterable):
        raise TypeError(f"repair: fix must be a report key or a list of them, not {fix!r}.")
    asked = list(DEFAULT_FIXES if fix is None else [fix] if isinstance(fix, str) else fix)
    for key in asked:
        if key == "boundary_edges":
            raise ValueError(
                'repair: "boundary_edges" has no fix, because repair invents no surface. Leave it out. '
                'A seam between duplicate vertices closes with fix="duplicate_vertices".'
            )
        if not isinstance(key, str) or key not in FIXES:
            raise ValueError(f"repair: there is no fix for {key!r}. Choose from {', '.join(FIXES)}.")
    return [key for key in FIXES if key in asked]


def _items(mesh: Mesh | MeshBatch, rows: Tensor, first_face: int = 0) -> Iterator[tuple[Mesh, Tensor, int]]:
    """Each single mesh, with the rows that its vertices have in the whole, and the row of its first face."""
    if isinstance(mesh, MeshBatch):
        for item, own in zip(mesh, rows.split(mesh.num_verts.tolist(), -1), strict=False):
            yield from _items(item, own, first_face)
            first_face += 0 if item.faces is None else len(item.faces)
    elif mesh.verts.ndim > 2:
        for i, own in enumerate(rows):
            yield from _items(mesh[i], own, first_face)
    else:
        yield mesh, rows, first_face


def _repair_one(mesh: Mesh, keys: list[str]) -> Repaired:
    draft, changes = Draft(mesh.verts, connectivity_of(mesh).faces), {}
    was_cloud = len(draft.faces) == 0
    for key in keys:
        found = DEFECTS[key].find(draft.survey)
        if key == "unreferenced_vertices" and len(draft.faces) == 0 and not was_cloud:
            found = torch.arange(len(draft.vertex_map), device=found.device)
        if len(found):
            before = (draft.face_map if DEFECTS[key].element == "face" else draft.vertex_map)[found]
            changes[key] = before.unique() if before.ndim == 1 else before
            FIXES[key].apply(draft, found)
    kept = draft.vertex_map
    data = {name: values[kept] for name, values in mesh.vertex_data.items()}
    faces = None if mesh.faces is None else draft.faces.clone()
    return Repaired(Mesh(mesh.verts[kept], faces, vertex_data=data), kept, draft.face_map, changes)


def _flatten(repaired: Repaired) -> tuple[list[Any], None]:
    return [repaired.mesh, repaired.vertex_map, repaired.face_map, repaired.changes], None


register_pytree_node(
    Repaired, _flatten, lambda children, _: Repaired(*children), serialized_type_name="workbench.Repaired"
)
