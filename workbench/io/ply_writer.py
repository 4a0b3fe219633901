"""The PLY writer: binary, little-endian."""

import re

import numpy as np

from workbench.io.colors import as_colors, unit_colors
from workbench.io.contents import Contents
from workbench.io.notes import Note, is_same
from workbench.io.properties import GROUPED_NAMES, widened

_TYPE_NAMES = {
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "float32": "float",
    "float64": "double",
}


def encode_ply(contents: Contents) -> list[bytes]:
    """Vertex data under the names that other programs know, with a note wherever that would change it."""
    verts, faces, vertex_data = contents.verts, contents.faces, contents.vertex_data
    columns = dict(zip("xyz", verts.T, strict=True))
    rest, notes = dict(vertex_data), []
    if (colors := as_colors(rest.get("colors"))) is not None:
        # Most programs take colours only as bytes. Finer ones are written a second time.
        levels = (np.nan_to_num(colors).clip(0, 1) * 255).round().astype(np.uint8)
        columns |= zip(["red", "green", "blue", "alpha"], levels.T, strict=False)
        if is_same(
            unit_colors(levels[:, :3], levels[:, 3] if levels.shape[1] == 4 else None), rest["colors"]
        ):
            del rest["colors"]
    for name, properties in [("normals", ["nx", "ny", "nz"]), ("uv", ["s", "t"])]:
        if name in rest and rest[name].shape[1:] == (len(properties),):
            stored = rest[name].astype(np.float64 if rest[name].dtype == np.float64 else np.float32)
            columns |= zip(properties, stored.T, strict=True)
            if is_same(stored, rest[name]):
                del rest[name]

    for name, values in rest.items():
        note, stored = _note(name, values, columns), _storable(values)
        columns |= zip(note.columns, stored.reshape(len(verts), note.width).T, strict=True)
        if note.columns != [name] or widened(stored).dtype != values.dtype:
            notes.append(f"comment {note}")

    corners = _storable(faces)
    header = ["ply", "format binary_little_endian 1.0", *notes, f"element vertex {len(verts)}"]
    header += [f"property {_type_name(values)} {name}" for name, values in columns.items()]
    if len(faces):
        header += [f"element face {len(faces)}", f"property list uchar {_type_name(corners)} vertex_indices"]
    polygons = [np.full(len(faces), 3, np.uint8), *corners.T]
    return [
        "\n".join([*header, "end_header\n"]).encode(),
        _records(list(columns.values())),
        _records(polygons),
    ]


def _note(name: str, values: np.ndarray, taken: dict[str, np.ndarray]) -> Note:
    """Property names for some data, which any reader can parse and none takes for something else."""
    note = Note(name, values.dtype, values.shape[1:], re.sub(r"[^A-Za-z0-9_]", "_", name)[:100] or "_")
    while any(column in taken or column.lower() in GROUPED_NAMES for column in note.columns):
        note = note._replace(stem=note.stem + "_")
    return note


def _storable(values: np.ndarray) -> np.ndarray:
    """The values in one of PLY's types. Few programs know int64, so it is kept for when nothing else fits."""
    if values.dtype.name in _TYPE_NAMES:
        return values
    if values.dtype.kind in "bf":
        return values.astype(np.uint8 if values.dtype == bool else np.float32)
    narrow = values.astype(np.int32)
    return narrow if (narrow == values).all() else values


def _type_name(values: np.ndarray) -> str:
    return _TYPE_NAMES.get(values.dtype.name, values.dtype.name)


def _records(columns: list[np.ndarray]) -> bytes:
    formats = [values.dtype.newbyteorder("<") for values in columns]
    return np.rec.fromarrays(
        columns, dtype=[(str(index), dtype) for index, dtype in enumerate(formats)]
    ).tobytes()
