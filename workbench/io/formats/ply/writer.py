"""The PLY writer: binary, little-endian."""

import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from workbench.io.contents import Contents
from workbench.io.formats.ply.comments import comment_lines
from workbench.io.formats.ply.reader import CORNER_LISTS, UV_LIST
from workbench.io.metadata import Note, is_same
from workbench.io.properties import GROUPED_NAMES, as_colors, unit_colors, widen_unsigned

# An element's properties: (rows,) for a scalar, and (rows, n) for a list
_Columns: TypeAlias = dict[str, np.ndarray]

_RESERVED_NAMES = GROUPED_NAMES | {*CORNER_LISTS, UV_LIST}
_LONGEST_LIST = 255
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


def encode_ply(contents: Contents) -> tuple[list[bytes], list[str]]:
    """Data under the names that other programs know, with a note wherever that would change it."""
    vertex_columns, notes = _vertex_columns(contents)
    elements = {"vertex": vertex_columns}
    if len(contents.faces):
        elements["face"], face_notes = _face_columns(contents)
        notes += face_notes
    header = ["ply", "format binary_little_endian 1.0", *comment_lines(contents.metadata)]
    header += [f"comment {note}" for note in notes]
    for element, columns in elements.items():
        header.append(f"element {element} {len(contents.verts if element == 'vertex' else contents.faces)}")
        for name, values in columns.items():
            header.append(f"property {'list uchar ' * (values.ndim - 1)}{_type_name(values)} {name}")
    return ["\n".join([*header, "end_header\n"]).encode(), *map(_records, elements.values())], []


def _vertex_columns(contents: Contents) -> tuple[_Columns, list[Note]]:
    data = contents.vertex_data
    columns = dict(zip("xyz", contents.verts.T, strict=True))
    read = _add_colors(columns, data)
    for name, properties in [("normals", ["nx", "ny", "nz"]), ("uv", ["s", "t"])]:
        if name in data and data[name].shape[1:] == (len(properties),):
            read[name] = _as_float(data[name])
            columns |= zip(properties, read[name].T, strict=True)
    return columns, _add_rest(columns, "vertex_data", data, read)


def _face_columns(contents: Contents) -> tuple[_Columns, list[Note]]:
    data = contents.face_data
    columns = {CORNER_LISTS[0]: _storable(contents.faces)}
    read = {}
    if "uv" in data and data["uv"].shape[1:] == (3, 2):
        read["uv"] = _as_float(data["uv"])
        columns[UV_LIST] = read["uv"].reshape(-1, 6)
    read |= _add_colors(columns, data)
    if "normals" in data and data["normals"].shape[1:] == (3, 3):
        normals = _as_float(data["normals"])
        if is_same(normals[:, :1].repeat(3, axis=1), normals):  # PLY has one for each face.
            read["normals"] = normals
            columns |= zip(["nx", "ny", "nz"], normals[:, 0].T, strict=True)
    return columns, _add_rest(columns, "face_data", data, read)


def _add_colors(columns: _Columns, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add colors as bytes, since most programs take nothing else, and give what would be read back."""
    if (colors := as_colors(data.get("colors"))) is None:
        return {}
    levels = (np.nan_to_num(colors).clip(0, 1) * 255).round().astype(np.uint8)
    columns |= zip(["red", "green", "blue", "alpha"], levels.T, strict=False)
    return {"colors": unit_colors(levels[:, :3], levels[:, 3] if levels.shape[1] == 4 else None)}


def _add_rest(
    columns: _Columns, kind: str, data: Mapping[str, np.ndarray], read: Mapping[str, np.ndarray]
) -> list[Note]:
    """Add the data that differs from what would be `read` so far, and give the notes that it needs."""
    notes = []
    for name, values in data.items():
        if is_same(read.get(name), values):
            continue
        stored, halves = _in_common_type(values)
        note = _with_stem(Note(kind, name, values.dtype, values.shape[1:], halves=halves), columns)
        stored = stored.reshape(len(values), note.width)
        # Programs look for a face's rows as lists, and for a vertex's as numbered properties.
        if kind == "face_data" and values.ndim > 1 and note.width <= _LONGEST_LIST:
            columns[note.stem] = stored
            is_plain = values.ndim == 2 and note.stem == name and name not in read
        else:
            columns |= zip(note.columns, stored.T, strict=True)
            is_plain = note.columns == [name]
        if not is_plain or halves or widen_unsigned(stored).dtype != values.dtype:
            notes.append(note)
    return notes


def _with_stem(note: Note, taken: _Columns) -> Note:
    """Property names for some data, which any reader can parse and none takes for something else."""
    note = note._replace(stem=re.sub(r"[^A-Za-z0-9_]", "_", note.name)[:100] or "_")
    while any(
        column in taken or column.lower() in _RESERVED_NAMES
        for column in note.columns + [note.stem] * (note.kind == "face_data")
    ):
        note = note._replace(stem=note.stem + "_")
    return note


def _as_float(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64 if values.dtype == np.float64 else np.float32)


def _in_common_type(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """The values in a type that every program knows, and whether each had to be cut into two halves."""
    stored = _storable(values)
    if stored.dtype.name in _TYPE_NAMES:
        return stored, False
    if int(stored.min()) >= -(2**53) and int(stored.max()) <= 2**53:
        return stored.astype(np.float64), False
    return np.ascontiguousarray(stored, "<u8").view("<u4"), True


def _storable(values: np.ndarray) -> np.ndarray:
    """The values in one of PLY's types, or as they are if they are integers beyond 32 bits."""
    if values.dtype.name in _TYPE_NAMES:
        return values
    if values.dtype.kind in "bf":
        return values.astype(np.uint8 if values.dtype == bool else np.float32)
    narrow = values.astype(np.int32)
    return narrow if (narrow == values).all() else values


def _type_name(values: np.ndarray) -> str:
    return _TYPE_NAMES.get(values.dtype.name, values.dtype.name)


def _records(columns: _Columns) -> bytes:
    fields = []
    for values in columns.values():
        if values.ndim == 1:
            fields.append(values)
        else:
            fields += [np.full(len(values), values.shape[1], np.uint8), *values.T]
    formats = [(str(index), values.dtype.newbyteorder("<")) for index, values in enumerate(fields)]
    return np.rec.fromarrays(fields, dtype=formats).tobytes()
