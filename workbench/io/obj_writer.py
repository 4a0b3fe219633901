"""The Wavefront OBJ writer."""

import numpy as np

from workbench.io.colors import as_colors
from workbench.io.contents import Contents
from workbench.io.notes import Note, is_same

_BLOCK = 1 << 14  # Rows formatted at once
_FLOAT32 = " %.9g"  # The fewest digits that always give the same float32 back


def encode_obj(contents: Contents) -> list[bytes]:
    """Colours, normals and uv in OBJ's own statements; in comments, whatever those would not give back."""
    verts, faces, vertex_data = contents.verts, contents.faces, contents.vertex_data
    plain = {}
    if (colors := as_colors(vertex_data.get("colors"))) is not None:
        plain["colors"] = colors
    # Positions get float64's digits even if they are float32, so that they are exact at either precision.
    table = np.column_stack([verts.astype(np.float64), *plain.values()])
    chunks = _rows("v" + " %r" * 3 + _FLOAT32 * (table.shape[1] - 3), table)
    for name, keyword, width in [("uv", "vt", 2), ("normals", "vn", 3)]:
        if name in vertex_data and vertex_data[name].shape[1:] == (width,):
            plain[name] = vertex_data[name].astype(np.float32)
            chunks += _rows(keyword + _FLOAT32 * width, plain[name])

    corner = " %d" + ("/%d" if "uv" in plain else "/" * ("normals" in plain)) + "/%d" * ("normals" in plain)
    if faces.size and not -(2**62) < faces.min() <= faces.max() < 2**62:
        raise ValueError("save: a face index is too large for OBJ. Save as .ply to keep it.")
    # A negative index counts back from the last vertex, so one before the first is written as further back.
    indices = np.where(faces < 0, faces - len(verts), faces + 1)
    chunks += _rows("f" + corner * 3, indices.repeat(corner.count("%"), axis=1))

    for name, values in vertex_data.items():
        if name not in plain or not is_same(plain[name], values):
            note = Note(name, values.dtype, values.shape[1:])
            table = values.reshape(len(verts), -1).astype(
                np.float64 if values.dtype.kind == "f" else np.int64
            )
            number = _FLOAT32 if values.dtype == np.float32 else " %r"
            chunks += [f"# {note}\n".encode(), *_rows("#:" + number * note.width, table)]
    return chunks


def _rows(pattern: str, table: np.ndarray) -> list[bytes]:
    blocks = (table[start : start + _BLOCK] for start in range(0, len(table), _BLOCK))
    return [((pattern + "\n") * len(block) % tuple(block.ravel().tolist())).encode() for block in blocks]
