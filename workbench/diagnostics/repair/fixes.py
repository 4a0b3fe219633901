"""The fix for each kind of defect, and the order in which they run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.defects.geometry import DEGENERATE, SLIVER, Survey
from workbench.diagnostics.defects.kinds import DEFECTS
from workbench.diagnostics.repair.cutting import cut_corners, fans_at, split_vertices
from workbench.diagnostics.repair.draft import Actions, Draft
from workbench.diagnostics.repair.duplicates import spare_faces
from workbench.diagnostics.repair.spikes import remove_far_vertices
from workbench.diagnostics.repair.thin import remove_thin_faces
from workbench.diagnostics.repair.turning import faces_to_turn
from workbench.diagnostics.repair.welding import joined_by_position, weld


class Fix(NamedTuple):
    """An edit that takes a defect's indices, what it does to them, and why some may be left."""

    apply: Callable[[Draft, Tensor], Actions]
    done: str
    why_left: str = ""


def _drop_faces(draft: Draft, found: Tensor) -> Actions:
    ids = draft.face_ids[found]
    draft.drop_faces(found)
    return {"dropped": ids}


def _drop_vertices(draft: Draft, found: Tensor) -> Actions:
    ids = draft.vertex_map[found]
    draft.drop_vertices(found)
    return {"dropped": ids}


def _drop_points(draft: Draft, found: Tensor) -> Actions:
    return _drop_vertices(draft, found[~draft.referenced[found]])


def _drop_spare_faces(draft: Draft, connectivity: Connectivity) -> Actions:
    with draft.leaving_no_orphans():
        return _drop_faces(draft, indices(spare_faces(connectivity)))


def _cut(draft: Draft, found: Tensor) -> Actions:
    edges = draft.vertex_map[found].sort().values
    split_vertices(draft, cut_corners(draft.survey.verts, draft.survey.connectivity))
    return {"cut": edges}


def _split(draft: Draft, found: Tensor) -> Actions:
    connectivity = draft.survey.connectivity
    split_vertices(draft, fans_at(connectivity, found, connectivity.face_edges))
    return {"split": draft.vertex_map[found]}


def _turn_over(draft: Draft, found: Tensor) -> Actions:
    found = faces_to_turn(draft.survey, found)
    draft.turn_over(found)
    return {"turned over": draft.face_ids[found]}


_THIN = "No collapse or flip removes them and keeps the surface's shape, rim and connections."

# In the order of their application.
FIXES = {
    "invalid_index_faces": Fix(_drop_faces, "dropped"),
    "nonfinite_faces": Fix(_drop_faces, "dropped"),
    "nonfinite_vertices": Fix(_drop_vertices, "dropped, with their faces"),
    "nonfinite_data": Fix(
        _drop_points,
        "dropped, unless a face uses them",
        "Faces use them, and repair invents no values. Replace those, as with torch.nan_to_num.",
    ),
    "far_vertices": Fix(
        remove_far_vertices,
        "dropped, or collapsed into a neighbor",
        "The surface cannot close without them, they are a large part such as a ground plane, or they only "
        "stand out now that farther ones are gone.",
    ),
    "duplicate_vertices": Fix(
        lambda draft, _: {"welded": weld(draft)},
        "welded to the first copy",
        "Welding them would make the surface non-manifold, or a face degenerate.",
    ),
    "duplicate_faces": Fix(
        lambda draft, _: _drop_spare_faces(draft, draft.survey.connectivity),
        "dropped, unless they are the back of a wall",
        "They are the second side of a wall or a sheet, which would be open without them.",
    ),
    "degenerate_faces": Fix(
        partial(remove_thin_faces, grade=DEGENERATE), "collapsed, flipped away or dropped", _THIN
    ),
    "nonmanifold_edges": Fix(_cut, "cut apart, which opens the surface where faces cannot be paired"),
    "nonmanifold_vertices": Fix(_split, "split"),
    "flipped_faces": Fix(
        _turn_over,
        "turned over",
        "Turning them would set them against their other neighbors or their own back.",
    ),
    "sliver_faces": Fix(partial(remove_thin_faces, grade=SLIVER), "collapsed or flipped away", _THIN),
    "unreferenced_vertices": Fix(_drop_vertices, "dropped"),
}

# Degenerate faces go before a cut, since they have no angle to be paired by, and again once it has freed
# them. Their removal can in turn show that a duplicate face is spare.
_ORDER = [*FIXES]
_ORDER.insert(_ORDER.index("sliver_faces"), "degenerate_faces")
_ORDER.insert(_ORDER.index("nonmanifold_edges"), "duplicate_faces")


def apply_fixes(draft: Draft) -> dict[str, Actions]:
    """Fix the kinds of defect that are asked for, and return what was done under each key."""
    log: dict[str, Actions] = {}
    last_seen: dict[str, Survey] = {}

    def record(key: str, actions: Actions) -> None:
        for action, ids in actions.items():
            if len(ids):
                done = log.setdefault(key, {})
                done[action] = in_order(done.get(action, ids[:0]), ids)

    for key in _ORDER:
        if key not in draft.asked or last_seen.get(key) is draft.survey:
            continue
        if key == "duplicate_vertices" and "duplicate_faces" in draft.asked and len(draft.survey.copies[0]):
            # A spare face with vertices of its own would not be welded, and so never seen as a duplicate.
            record("duplicate_faces", _drop_spare_faces(draft, joined_by_position(draft)))
        if len(found := _find(draft, key)):
            record(key, FIXES[key].apply(draft, found))
        last_seen[key] = draft.survey
    return log


def in_order(*parts: Tensor) -> Tensor:
    """Indices (n,) or edges (n, 2), together, sorted and distinct."""
    whole = torch.cat(parts)
    return whole.unique() if whole.ndim == 1 else whole.unique(dim=0)


def _find(draft: Draft, key: str) -> Tensor:
    if key == "unreferenced_vertices" and (in_mesh := draft.survey.in_mesh) is not None:
        # A mesh that has lost all its faces has not become a cloud.
        return indices(in_mesh & ~draft.referenced)
    return DEFECTS[key].find(draft.survey)
