"""The fix for each kind of defect, and the order in which the fixes run."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from workbench.diagnostics.defects.catalog import DEFECTS
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.indexing import mask_to_indices, sorted_union
from workbench.diagnostics.repair.duplicate_faces import is_redundant_face
from workbench.diagnostics.repair.duplicate_vertices import connectivity_by_position, weld_duplicate_vertices
from workbench.diagnostics.repair.editable_mesh import Actions, EditableMesh
from workbench.diagnostics.repair.far_vertices import remove_far_vertices
from workbench.diagnostics.repair.nonmanifold import cut_nonmanifold_edges, split_nonmanifold_vertices
from workbench.diagnostics.repair.orientation import orient_faces, turn_inside_out
from workbench.diagnostics.repair.slivers import remove_degenerate_faces, remove_slivers


class Fix(NamedTuple):
    """How one kind of defect is fixed.

    Attributes:
        apply: Takes the mesh and the current indices of the defect, edits the mesh, and returns what it did.
        description: What happens to the elements. It completes the sentence "They are ...".
        reason_unfixed: Why some elements may be left unfixed.
    """

    apply: Callable[[EditableMesh, Tensor], Actions]
    description: str
    reason_unfixed: str = ""


def _drop_faces(mesh: EditableMesh, faces: Tensor) -> Actions:
    input_ids = mesh.face_ids[faces]
    mesh.drop_faces(faces)
    return {"dropped": input_ids}


def _drop_vertices(mesh: EditableMesh, vertices: Tensor) -> Actions:
    input_ids = mesh.vertex_map[vertices]
    mesh.drop_vertices(vertices)
    return {"dropped": input_ids}


def _drop_if_unreferenced(mesh: EditableMesh, vertices: Tensor) -> Actions:
    return _drop_vertices(mesh, vertices[~mesh.is_referenced[vertices]])


def _drop_redundant_faces(mesh: EditableMesh, connectivity: Connectivity) -> Actions:
    with mesh.drop_newly_unreferenced():
        return _drop_faces(mesh, mask_to_indices(is_redundant_face(connectivity)))


_THIN_FACES_REASON = "No collapse or flip removes them and keeps the surface's shape, rim and connections."

# By report key, in the order in which they first run.
FIXES = {
    "invalid_index_faces": Fix(_drop_faces, "dropped"),
    "nonfinite_faces": Fix(_drop_faces, "dropped"),
    "nonfinite_vertices": Fix(_drop_vertices, "dropped, with their faces"),
    "nonfinite_data": Fix(
        _drop_if_unreferenced,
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
        weld_duplicate_vertices,
        "welded to the first copy",
        "Welding them would make the surface non-manifold, or a face degenerate.",
    ),
    "duplicate_faces": Fix(
        lambda mesh, _faces: _drop_redundant_faces(mesh, mesh.connectivity),
        "dropped, unless they are the back of a wall",
        "They are the second side of a wall or a sheet, which would be open without them.",
    ),
    "degenerate_faces": Fix(
        remove_degenerate_faces, "collapsed, flipped away or dropped", _THIN_FACES_REASON
    ),
    "nonmanifold_edges": Fix(
        cut_nonmanifold_edges, "cut apart, which opens the surface where faces cannot be paired"
    ),
    "nonmanifold_vertices": Fix(split_nonmanifold_vertices, "split"),
    "flipped_faces": Fix(
        orient_faces,
        "turned over",
        "Turning them would set them against their other neighbors or their own back.",
    ),
    "inverted_faces": Fix(turn_inside_out, "turned over"),
    "sliver_faces": Fix(remove_slivers, "collapsed or flipped away", _THIN_FACES_REASON),
    "unreferenced_vertices": Fix(_drop_vertices, "dropped"),
}

# Why elements may be left, for each report key that `repair` takes. Those that have no fix are only counted.
REASONS_UNFIXED = {
    **{key: fix.reason_unfixed for key, fix in FIXES.items()},
    "self_intersecting_faces": "Only moving vertices would part them, and repair moves none.",
    "folded_edges": "Only moving vertices would unfold them, and repair moves none.",
}

DEFAULT_FIXES = (
    *(key for key, kind in DEFECTS.items() if kind.severity == "error"),
    "degenerate_faces",
    "duplicate_faces",
)

# Two fixes run a second time. Removing degenerate faces can show that a duplicate face is redundant.
# Degenerate faces are removed before edges are cut, since a cut pairs faces by their angles, and again
# afterwards, since a cut may allow edits that were impossible before.
_FIX_ORDER = [*FIXES]
_FIX_ORDER.insert(_FIX_ORDER.index("nonmanifold_edges"), "duplicate_faces")
_FIX_ORDER.insert(_FIX_ORDER.index("sliver_faces"), "degenerate_faces")


def apply_fixes(mesh: EditableMesh) -> dict[str, Actions]:
    """Run the requested fixes in order, and return what was done under each report key."""
    actions_by_key: dict[str, Actions] = {}
    finder_after_fix: dict[str, DefectFinder] = {}

    def record(key: str, actions: Actions) -> None:
        for action, indices in actions.items():
            if len(indices):
                recorded = actions_by_key.setdefault(key, {})
                recorded[action] = sorted_union(recorded.get(action, indices[:0]), indices)

    for key in _FIX_ORDER:
        # A fix runs again only if the mesh has changed since, in which case it has a new finder.
        if key not in mesh.requested_fixes or finder_after_fix.get(key) is mesh.finder:
            continue
        is_weld = key == "duplicate_vertices" and len(mesh.finder.duplicate_vertices) > 0
        if is_weld and "duplicate_faces" in mesh.requested_fixes:
            # A redundant face with vertices of its own would not be welded, and so never become a duplicate.
            record("duplicate_faces", _drop_redundant_faces(mesh, connectivity_by_position(mesh)))
        if len(indices := _find_defect(mesh, key)):
            record(key, FIXES[key].apply(mesh, indices))
        finder_after_fix[key] = mesh.finder
    return actions_by_key


def _find_defect(mesh: EditableMesh, key: str) -> Tensor:
    if key == "unreferenced_vertices" and (is_mesh_vertex := mesh.finder.is_mesh_vertex) is not None:
        # A mesh that has lost all its faces has not become a point cloud, so its vertices are unreferenced.
        return mask_to_indices(is_mesh_vertex & ~mesh.is_referenced)
    return DEFECTS[key].find(mesh.finder)
