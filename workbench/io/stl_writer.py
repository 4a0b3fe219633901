"""The STL writer: binary."""

import numpy as np

from workbench.checks import counted
from workbench.io.contents import Contents, no_faces
from workbench.io.stl import FACET
from workbench.io.welding import welded


def encode_stl(contents: Contents) -> list[bytes]:
    corners = contents.verts[contents.faces].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    facets = np.zeros(len(corners), FACET)
    facets["corners"], facets["normal"] = corners, np.where(np.isfinite(normals), normals, 0)
    return [b"Binary STL".ljust(80), len(facets).to_bytes(4, "little"), facets.tobytes()]


def stl_losses(contents: Contents) -> list[str]:
    """What is lost because STL holds the corners of triangles, and no list of vertices."""
    used = contents.verts[np.bincount(contents.faces.ravel(), minlength=len(contents.verts)) > 0]
    losses = []
    if unused := len(contents.verts) - len(used):
        losses.append(f"drops {counted(unused, 'vertex', 'vertices')} that no face uses")
    if twins := len(used) - len(welded(Contents(used, no_faces(), {})).verts):
        losses.append(f"cannot tell {counted(twins, 'vertex', 'vertices')} from others at the same position")
    return losses
