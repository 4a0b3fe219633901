"""The STL writer: binary, or ASCII for positions that need more digits than float32 has."""

import numpy as np

from workbench.checks import counted
from workbench.io.contents import Contents, no_faces
from workbench.io.precision import float32_distorts
from workbench.io.stl import FACET
from workbench.io.welding import welded

_ASCII_FACET = "facet normal %.9g %.9g %.9g\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet\n"
_BLOCK = 1 << 14  # Facets formatted at once


def encode_stl(contents: Contents) -> list[bytes]:
    corners = contents.verts[contents.faces].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normals = np.where(np.isfinite(normals), normals, 0)
    if float32_distorts(contents.verts):
        table = np.column_stack([normals, corners.reshape(-1, 9)])
        blocks = np.split(table, range(_BLOCK, len(table), _BLOCK))
        text = [(_ASCII_FACET * len(block) % tuple(block.ravel().tolist())).encode() for block in blocks]
        return [b"solid mesh\n", *text, b"endsolid mesh\n"]
    facets = np.zeros(len(corners), FACET)
    facets["corners"], facets["normal"] = corners, normals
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
