"""The STL writer: binary, or ASCII for named solids and for positions that float32 would move."""

import numpy as np

from workbench.checks import counted
from workbench.io.contents import LOSSLESS_ADVICE, Contents, no_faces
from workbench.io.formats.stl.colors import color_attributes, facet_colors
from workbench.io.formats.stl.reader import AS_SOLIDS, FACET
from workbench.io.metadata import is_same
from workbench.io.precision import needs_float64
from workbench.io.properties import as_colors
from workbench.io.text import encode_lossless, sanitize_name
from workbench.io.weld import weld_vertices

_ASCII_FACET = "facet normal %.9g %.9g %.9g\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet\n"
_BLOCK = 1 << 14  # Facets formatted at once


def encode_stl(contents: Contents) -> tuple[list[bytes], list[str]]:
    if len(contents.faces) == 0:
        raise ValueError(f"save: STL holds only triangles, and this is a point cloud. {LOSSLESS_ADVICE}")
    labels = ("object", "material", "group")
    face_data = [name for name, x in contents.face_data.items() if name not in labels or (x != x[:1]).any()]
    face_data = [name for name in face_data if name != stl_face_data(contents)]
    dropped = {"vertex_data": list(contents.vertex_data), "face_data": face_data}
    verts = contents.verts if needs_float64(contents.verts) else contents.verts.astype(np.float32)
    return _chunks(contents), stl_losses(contents._replace(verts=verts)) + [
        f"has no place for {kind} {', '.join(map(repr, names))}" for kind, names in dropped.items() if names
    ]


def _chunks(contents: Contents) -> list[bytes]:
    corners = contents.verts[contents.faces].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normals = np.where(np.isfinite(normals), normals, 0)
    kept = stl_face_data(contents)
    if kept == "object" or needs_float64(contents.verts):
        table = np.column_stack([normals, corners.reshape(-1, 9)])
        return _solids(table, contents) if kept == "object" else _solid("mesh", table)
    facets = np.zeros(len(corners), FACET)
    facets["corners"], facets["normal"] = corners, normals
    if (colors := _colors(contents)) is not None:
        facets["attribute"] = color_attributes(colors)
    return [b"Binary STL".ljust(80), len(facets).to_bytes(4, "little"), facets.tobytes()]


def stl_face_data(contents: Contents) -> str | None:
    """The name of the face data that the file will hold: objects as text, or else colors in binary."""
    objects, names = contents.face_data.get("object"), contents.metadata.get("object", ())
    has_solids = AS_SOLIDS.items() <= contents.metadata.items()
    if (
        has_solids
        and objects is not None
        and objects.ndim == 1
        and np.isin(objects, range(-1, len(names))).all()
    ):
        return "object"
    return None if _colors(contents) is None or needs_float64(contents.verts) else "colors"


def stl_losses(contents: Contents) -> list[str]:
    """What is lost because STL holds the corners of triangles, and no list of vertices."""
    used = contents.verts[np.bincount(contents.faces.ravel(), minlength=len(contents.verts)) > 0]
    losses = []
    if unused := len(contents.verts) - len(used):
        losses.append(f"drops {counted(unused, 'vertex', 'vertices')} that no face uses")
    if twins := len(used) - len(weld_vertices(Contents(used, no_faces(), {})).verts):
        losses.append(f"cannot tell {counted(twins, 'vertex', 'vertices')} from others at the same position")
    if (colors := _colors(contents)) is not None and stl_face_data(contents) == "colors":
        read = facet_colors(b"", color_attributes(colors))
        if not is_same(read, colors):
            losses.append("rounds face_data 'colors' to five bits each of red, green and blue")
    return losses


def _colors(contents: Contents) -> np.ndarray | None:
    return as_colors(contents.face_data.get("colors"))


def _solids(table: np.ndarray, contents: Contents) -> list[bytes]:
    """A solid for each run of facets of one object."""
    objects, names = contents.face_data["object"].astype(np.int64), (*contents.metadata["object"], "")
    starts = np.flatnonzero(np.diff(objects, prepend=-2))
    runs = zip(objects[starts], np.split(table, starts[1:]), strict=True)
    return [chunk for index, facets in runs for chunk in _solid(names[index], facets)]


def _solid(name: str, table: np.ndarray) -> list[bytes]:
    blocks = np.split(table, range(_BLOCK, len(table), _BLOCK))
    text = [(_ASCII_FACET * len(block) % tuple(block.ravel().tolist())).encode() for block in blocks]
    line = encode_lossless(f"solid {name and sanitize_name(name)}\n")
    return [line, *text, b"end" + line]
