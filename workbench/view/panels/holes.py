"""Filling holes for the Defects panel: the mesh with its patches, their marks, their text and their code."""

import numpy as np

from workbench.checks import counted
from workbench.diagnostics.repair import Repaired
from workbench.mesh import Mesh
from workbench.ops.holes import fill
from workbench.view.model.geometry import Geometry, Patches
from workbench.view.panels.state import ExplorerState
from workbench.view.scene import palette
from workbench.view.scene.layers import Drawing, LegendEntry
from workbench.view.scene.placement import Placement

_LIMITS = (10, 30, 100, 300, 1000)
_NAME = "New faces"


def filled_geometry(given: Mesh, repaired: Repaired | None, max_edges: int | None) -> Geometry:
    """The `given` mesh after its repair, if it had one, and with its holes filled. A cloud has none."""
    mesh = given if repaired is None else repaired.mesh
    assert isinstance(mesh, Mesh)
    if given.faces is None or mesh.faces is None:
        return Geometry(mesh, repaired=repaired)
    filled = fill(mesh, max_edges=max_edges, outer_rims=False, allow_intersections=False, nan_policy="omit")
    assert isinstance(filled.mesh, Mesh)
    assert filled.mesh.faces is not None
    rows = range(len(mesh.faces), len(filled.mesh.faces))
    patches = Patches(rows, len(given.faces), len(filled.faces_beside_open_holes))
    return Geometry(filled.mesh, repaired=repaired, patches=patches)


def limit_options(state: ExplorerState) -> dict[str, int | None]:
    """The menu for `max_hole_edges`, which also holds any other number that was assigned."""
    limits = sorted({*_LIMITS, state.max_hole_edges or _LIMITS[0]})
    return {"Of any size": None} | {f"Of up to {limit:,} edges": limit for limit in limits}


def draw_patches(patches: Patches, placement: Placement) -> Drawing:
    if not patches.rows:
        return Drawing()
    layer = placement.patch(_NAME, np.arange(patches.rows.start, patches.rows.stop), palette.NEW_FACES.color)
    drawing = Drawing([layer], [LegendEntry(palette.NEW_FACES, _NAME, f"{len(patches.rows):,}")])
    if len(layer.faces) < len(patches.rows):
        drawing.notes.append(f"Marked {len(layer.faces):,} of {counted(len(patches.rows), 'new face')}.")
    return drawing


def describe_patches(patches: Patches, geometry: Geometry, max_edges: int | None) -> list[str]:
    """What was filled, and why any boundary is left."""
    count = len(patches.rows)
    lines = [f"Filled holes with {counted(count, 'new face')}." if count else "No hole was filled."]
    if patches.num_failed:
        lines.append(
            f"Left open: {counted(patches.num_failed, 'hole')} whose patch would cross other faces, or be "
            "degenerate or non-manifold."
        )
    elif "boundary_edges" in geometry.defects:
        kinds = ["the outer rim of a sheet"]
        if max_edges is not None:
            kinds.insert(0, f"a hole of over {max_edges:,} edges")
        if "nonfinite_faces" in geometry.defects:
            kinds.append("a hole at a non-finite vertex")
        if "nonmanifold_edges" in geometry.defects:
            kinds.append("the free edge of a fin")
        lines.append(f"The boundary that is left is {', or '.join(kinds)}.")
    return lines


def fill_code(mesh: str, max_edges: int | None, policy: str) -> str:
    limit = "" if max_edges is None else f", max_edges={max_edges}"
    return f"filled = wb.fill_holes({mesh}{limit}{policy})"
