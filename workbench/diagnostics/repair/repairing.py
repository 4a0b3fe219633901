"""Removing defects, with a record of what changed."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.diagnostics.defects.geometry import Survey
from workbench.diagnostics.defects.kinds import DEFECTS
from workbench.diagnostics.defects.packing import Pack, divided, singles_of, slices
from workbench.diagnostics.repair.assembly import Plan, assemble
from workbench.diagnostics.repair.draft import Actions, Draft
from workbench.diagnostics.repair.fixes import FIXES, apply_fixes, in_order
from workbench.diagnostics.repair.outcome import batch_table, mesh_table
from workbench.diagnostics.table import Table
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.topology import Segments
from workbench.torch_internals import register_pytree_node

DEFAULT_FIXES = (
    *(key for key, defect in DEFECTS.items() if defect.severity == "error"),
    "degenerate_faces",
    "duplicate_faces",
)

_CPU = torch.device("cpu")


@public_class()
@dataclass(frozen=True, eq=False, repr=False)
class Repaired:
    """The result of `repair`. Print it to see what was done, and what is left and why.

    For a batch, `changes`, `actions` and `remaining` are lists with one dict for each item.

    Attributes:
        mesh: A `Mesh` for one mesh. A `MeshBatch` for any batch, since its items may now differ in size.
        vertex_map: (V,) for each new vertex, its row in the input's `verts.reshape(-1, 3)`.
        face_map: (F,) for each new face, the row in the input's `faces` of the face whose surface it covers.
        changes: For each report key under which something was fixed, the vertices, faces or edges concerned,
            in the input's numbering.
        actions: The same indices by what was done to them, as in `actions["sliver_faces"]["collapsed"]`.
        remaining: For each key that was asked for and that `mesh` still has, what `diagnose` lists there.
        opened: How many more boundary edges there are than before.

    Example:
        >>> wb.repair(([[0, 0, 0], [1, 0, 0], [0, 1, 0], [2, 0, 0]], [[0, 1, 2], [1, 0, 3]]))
        Repaired 1 kind of defect (now 3 vertices, 1 face)
          Defect            Count  Change   Indices before
          degenerate_faces  1      dropped  1
    """

    mesh: Mesh | MeshBatch
    vertex_map: Tensor
    face_map: Tensor
    changes: dict[str, Tensor] | list[dict[str, Tensor]]
    actions: dict[str, Actions] | list[dict[str, Actions]]
    remaining: dict[str, Tensor] | list[dict[str, Tensor]]
    opened: int

    def __getstate__(self) -> State:
        return make_state(
            mesh=self.mesh,
            vertex_map=self.vertex_map,
            face_map=self.face_map,
            changes=self.changes,
            actions=self.actions,
            remaining=self.remaining,
            opened=self.opened,
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Repaired, state)
        keys = "mesh", "vertex_map", "face_map", "changes", "actions", "remaining", "opened"
        Repaired.__init__(self, *[state[key] for key in keys])

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        size = len(self.vertex_map), len(self.face_map)
        if isinstance(self.actions, dict):
            assert isinstance(self.remaining, dict)
            return mesh_table(self.actions, self.remaining, self.opened, size)
        assert isinstance(self.remaining, list)
        return batch_table(self.actions, self.remaining, self.opened, size)


def repair(mesh: MeshLike, *, fix: str | Iterable[str] | None = None) -> Repaired:
    """A mesh without its defects, as far as they can be removed without harm. The rest is left and counted.

    No vertex moves. A closed surface stays closed, unless it has non-finite vertices, or "nonmanifold_edges"
    is asked for and its faces cannot be paired. What is kept stays in order; new copies of vertices come
    last. Differentiable in the vertices that it keeps, and in `vertex_data` and `face_data`.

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
    # The edits are worked out on the CPU: they branch on values at every step, and need float64.
    backend = None if forced_backend() == "cuda" else forced_backend()
    with nullcontext() if torch.get_default_device() == _CPU else _CPU, force_backend(backend):
        return _repair(whole, keys)


def _repair(whole: Mesh | MeshBatch, keys: list[str]) -> Repaired:
    singles, device = singles_of(whole), whole.verts.device
    draft = Draft(Pack(singles, _CPU), keys)
    done = apply_fixes(draft)
    old, new = (draft.pack.vertex_items, draft.pack.face_items), _sort_by_item(draft)

    actions: list[dict[str, Actions]] = [{} for _ in singles]
    changes: list[dict[str, Tensor]] = [{} for _ in singles]
    remaining: list[dict[str, Tensor]] = [{} for _ in singles]
    for key, by_action in done.items():
        for action, ids in by_action.items():
            for item, own in _by_item(key, ids, old, device):
                actions[item].setdefault(key, {})[action] = own
        for item, own in _by_item(key, in_order(*by_action.values()), old, device):
            changes[item][key] = own
    for key in keys:
        for item, own in _by_item(key, DEFECTS[key].find(draft.survey), new, device):
            remaining[item][key] = own
    opened = 0
    if done:
        before, after = _open_edges(draft.input, old[0]), _open_edges(draft.survey, new[0])
        opened = int((after - before).clamp(min=0).sum())

    vertex_rows, face_rows = _input_rows(whole)
    maps = vertex_rows[draft.vertex_map].to(device), face_rows[draft.face_map].to(device)
    rows = list(zip(*map(slices, (*new, *old)), strict=True))
    if isinstance(whole, Mesh) and whole.verts.ndim == 2:
        mesh = assemble(whole, Plan.of(draft, *rows[0]))
        return Repaired(mesh, *maps, changes[0], actions[0], remaining[0], opened)
    meshes = [assemble(x, Plan.of(draft, *rows[i])) if changes[i] else x for i, x in enumerate(singles)]
    return Repaired(MeshBatch(meshes), *maps, changes, actions, remaining, opened)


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


def _sort_by_item(draft: Draft) -> tuple[Segments, Segments]:
    """Put each item's vertices and faces together, and return how they then divide."""
    vertex_items, face_items = draft.pack.vertex_items, draft.pack.face_items
    if (draft.face_map.diff() < 0).any():
        draft.keep_faces(draft.face_map.argsort(stable=True))
    owners = vertex_items.owners[draft.vertex_map]
    if (owners.diff() < 0).any():
        draft.keep_vertices(owners.argsort(stable=True))
    num_verts, num_faces = (
        rows.bincount(minlength=len(face_items.counts)).tolist()
        for rows in (owners, face_items.owners[draft.face_map])
    )
    return Segments.of(num_verts, owners.device), Segments.of(num_faces, owners.device)


def _by_item(
    key: str, ids: Tensor, items: tuple[Segments, Segments], device: torch.device
) -> list[tuple[int, Tensor]]:
    """The items that have some of these indices, each with its own."""
    parts = divided(ids, items[DEFECTS[key].element == "face"]) if len(ids) else []
    return [(item, own.to(device)) for item, own in enumerate(parts) if own.numel()]


def _open_edges(survey: Survey, items: Segments) -> Tensor:
    """How many (N,) each item has."""
    edges = survey.connectivity.edges[survey.connectivity.edge_uses == 1]
    return items.owners[edges[:, 0]].bincount(minlength=len(items.counts))


def _input_rows(mesh: Mesh | MeshBatch) -> tuple[Tensor, Tensor]:
    """The rows in `verts.reshape(-1, 3)` and in `faces` of the `singles_of` a mesh, end to end."""
    shape = mesh.verts.shape[:-1]
    vertices = torch.arange(shape.numel()).view(shape[:-1].numel(), shape[-1])
    faces = torch.arange(0 if mesh.faces is None else len(mesh.faces)).expand(len(vertices), -1)
    if isinstance(mesh, Mesh) or len(vertices) == 1 or len(mesh) == 0:
        return vertices.flatten(), faces.flatten()
    return (
        torch.cat([own.flatten() for own in vertices.split(mesh.num_verts.tolist(), 1)]),
        torch.cat([own.flatten() for own in faces.split(mesh.num_faces.tolist(), 1)]),
    )


def _flatten(repaired: Repaired) -> tuple[list[Any], int]:
    maps = [repaired.vertex_map, repaired.face_map]
    return [repaired.mesh, *maps, repaired.changes, repaired.actions, repaired.remaining], repaired.opened


def _unflatten(children: Any, opened: int) -> Repaired:
    mesh, vertex_map, face_map, changes, actions, remaining = children
    return Repaired(mesh, vertex_map, face_map, changes, actions, remaining, opened)


register_pytree_node(Repaired, _flatten, _unflatten, serialized_type_name="workbench.Repaired")
