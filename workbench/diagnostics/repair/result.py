"""The result of `repair`, and how it prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted
from workbench.diagnostics.defects.catalog import DEFECTS, describe_counts, preview_indices
from workbench.diagnostics.repair.editable_mesh import Actions
from workbench.diagnostics.repair.fixes import REASONS_UNFIXED
from workbench.diagnostics.table import SummaryTable
from workbench.mesh import Mesh, MeshBatch
from workbench.torch_internals import register_pytree_node

_MAX_SHOWN_ITEMS = 10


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
        remaining: For each requested key that `mesh` still has, the indices that `diagnose` lists under it.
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

    def _table(self) -> SummaryTable:
        size_text = (
            f"{counted(len(self.vertex_map), 'vertex', 'vertices')}, {counted(len(self.face_map), 'face')}"
        )
        if isinstance(self.actions, dict):
            assert isinstance(self.remaining, dict)
            return _mesh_table(self.actions, self.remaining, self.opened, size_text)
        assert isinstance(self.remaining, list)
        return _batch_table(self.actions, self.remaining, self.opened, size_text)


def describe_actions(actions_by_key: Mapping[str, Actions]) -> str:
    """What was done to one mesh, as text such as "2 slivers collapsed, 1 duplicate face dropped"."""
    return ", ".join(
        f"{counted(len(indices), *DEFECTS[key].label)} {action}"
        for key, actions in actions_by_key.items()
        for action, indices in actions.items()
    )


def describe_remaining(remaining: Mapping[str, Tensor], num_opened_edges: int) -> list[str]:
    """A line for each kind of defect that is left, with the reason, and one for any new boundary edges."""
    return _remaining_lines(_count_by_key(remaining), num_opened_edges)


def _count_by_key(defects: Mapping[str, Tensor]) -> dict[str, int]:
    return {key: len(indices) for key, indices in defects.items()}


def _remaining_lines(counts: Mapping[str, int], num_opened_edges: int) -> list[str]:
    lines = [
        f"Left: {describe_counts({key: count})}. {REASONS_UNFIXED[key]}" for key, count in counts.items()
    ]
    if num_opened_edges:
        lines.append(f"The surface has {counted(num_opened_edges, 'more boundary edge')} than before.")
    return lines


def _mesh_table(
    actions_by_key: Mapping[str, Actions],
    remaining: Mapping[str, Tensor],
    num_opened_edges: int,
    size_text: str,
) -> SummaryTable:
    rows = [
        [key, f"{len(indices):,}", action, preview_indices(indices)]
        for key, actions in actions_by_key.items()
        for action, indices in actions.items()
    ]
    fixed_text = f"{counted(len(actions_by_key), 'kind')} of defect"
    return SummaryTable(
        _title(fixed_text, size_text, any_fixed=bool(actions_by_key), any_left=bool(remaining)),
        ["Defect", "Count", "Change", "Indices before"],
        rows,
        footer="\n".join(describe_remaining(remaining, num_opened_edges)),
    )


def _batch_table(
    actions: Sequence[Mapping[str, Actions]],
    remaining: Sequence[Mapping[str, Tensor]],
    num_opened_edges: int,
    size_text: str,
) -> SummaryTable:
    items = [item for item in range(len(actions)) if actions[item] or remaining[item]]
    rows = [
        [str(item), describe_actions(actions[item]), describe_counts(_count_by_key(remaining[item]))]
        for item in items[:_MAX_SHOWN_ITEMS]
    ]
    footer = []
    if num_hidden := len(items) - len(rows):
        footer.append(f"Not shown: {counted(num_hidden, 'more item')}. See .actions and .remaining.")
    totals = {
        key: sum(len(defects[key]) for defects in remaining if key in defects) for key in REASONS_UNFIXED
    }
    footer += _remaining_lines({key: total for key, total in totals.items() if total}, num_opened_edges)
    fixed_text = f"{sum(map(bool, actions)):,} of {counted(len(actions), 'item')}"
    title = _title(fixed_text, size_text, any_fixed=any(actions), any_left=any(remaining))
    return SummaryTable(title, ["Item", "Done", "Left"], rows, footer="\n".join(footer))


def _title(fixed_text: str, size_text: str, *, any_fixed: bool, any_left: bool) -> str:
    if any_fixed and any_left:
        return f"Partly repaired {fixed_text} (now {size_text})"
    if any_fixed:
        return f"Repaired {fixed_text} (now {size_text})"
    if any_left:
        return f"Nothing could be repaired safely ({size_text})"
    return f"Nothing to repair ({size_text})"


def _flatten(repaired: Repaired) -> tuple[list[Any], int]:
    maps = [repaired.vertex_map, repaired.face_map]
    return [repaired.mesh, *maps, repaired.changes, repaired.actions, repaired.remaining], repaired.opened


def _unflatten(children: Any, opened: int) -> Repaired:
    mesh, vertex_map, face_map, changes, actions, remaining = children
    return Repaired(mesh, vertex_map, face_map, changes, actions, remaining, opened)


register_pytree_node(Repaired, _flatten, _unflatten, serialized_type_name="workbench.Repaired")
