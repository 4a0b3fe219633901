"""The PLY writer: binary, little-endian."""

import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from workbench.io.contents import Contents
from workbench.io.formats.ply.comments import comment_lines
from workbench.io.formats.ply.header import INDEX_PROPERTIES, STANDARD_TYPES, UV_PROPERTY
from workbench.io.json_comments import ArrayLayout, is_identical
from workbench.io.properties import GROUPED_NAMES, as_colors, unit_colors
from workbench.mesh.foreign_data import widen_unsigned

# An element's values by property: (rows,) for a scalar, and (rows, n) for a list
_Properties: TypeAlias = dict[str, np.ndarray]
_RESERVED_NAMES = GROUPED_NAMES | {*INDEX_PROPERTIES, UV_PROPERTY}
_MAX_LIST_LENGTH = 255
_TYPE_NAMES = {np.dtype(code).name: name for name, code in STANDARD_TYPES.items()}


def encode_ply(contents: Contents) -> tuple[list[bytes], list[str]]:
    """Write data under the names that other programs know, with a comment wherever that would change it."""
    elements = {}
    elements["vertex"], layouts = _vertex_properties(contents)
    if len(contents.faces):
        elements["face"], face_layouts = _face_properties(contents)
        layouts += face_layouts
    header = ["ply", "format binary_little_endian 1.0", *comment_lines(contents.metadata)]
    header += [f"comment {layout.to_comment()}" for layout in layouts]
    for element, properties in elements.items():
        header.append(f"element {element} {len(contents.verts if element == 'vertex' else contents.faces)}")
        for name, values in properties.items():
            keyword = "property" if values.ndim == 1 else "property list uchar"
            header.append(f"{keyword} {_TYPE_NAMES.get(values.dtype.name, values.dtype.name)} {name}")
    return ["\n".join([*header, "end_header\n"]).encode(), *map(_encode_rows, elements.values())], []


def _vertex_properties(contents: Contents) -> tuple[_Properties, list[ArrayLayout]]:
    data = contents.vertex_data
    properties = dict(zip("xyz", contents.verts.T, strict=True))
    read_back = _add_colors(properties, data)
    for name, columns in [("normals", ["nx", "ny", "nz"]), ("uv", ["s", "t"])]:
        if name in data and data[name].shape[1:] == (len(columns),):
            read_back[name] = _as_float(data[name])
            properties |= zip(columns, read_back[name].T, strict=True)
    return properties, _add_other_data(properties, "vertex_data", data, read_back)


def _face_properties(contents: Contents) -> tuple[_Properties, list[ArrayLayout]]:
    data = contents.face_data
    properties = {INDEX_PROPERTIES[0]: _as_standard_type(contents.faces)}
    read_back = {}
    if "uv" in data and data["uv"].shape[1:] == (3, 2):
        read_back["uv"] = _as_float(data["uv"])
        properties[UV_PROPERTY] = read_back["uv"].reshape(-1, 6)
    read_back |= _add_colors(properties, data)
    if "normals" in data and data["normals"].shape[1:] == (3, 3):
        normals = _as_float(data["normals"])
        if is_identical(normals[:, :1].repeat(3, axis=1), normals):  # PLY has one for each face.
            read_back["normals"] = normals
            properties |= zip(["nx", "ny", "nz"], normals[:, 0].T, strict=True)
    return properties, _add_other_data(properties, "face_data", data, read_back)


def _add_colors(properties: _Properties, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add colors as bytes, since most programs take nothing else, and return what would be read back."""
    if (colors := as_colors(data.get("colors"))) is None:
        return {}
    levels = (np.nan_to_num(colors).clip(0, 1) * 255).round().astype(np.uint8)
    properties |= zip(["red", "green", "blue", "alpha"], levels.T, strict=False)
    return {"colors": unit_colors(levels[:, :3], levels[:, 3] if levels.shape[1] == 4 else None)}


def _add_other_data(
    properties: _Properties, kind: str, data: Mapping[str, np.ndarray], read_back: Mapping[str, np.ndarray]
) -> list[ArrayLayout]:
    """Add the data that differs from what would be `read_back` so far, and return the layouts to record."""
    layouts = []
    for name, values in data.items():
        if is_identical(read_back.get(name), values):
            continue
        stored, is_split = _avoid_int64(_as_standard_type(values))
        layout = ArrayLayout(kind, name, values.dtype, values.shape[1:], is_split=is_split)
        layout = _with_free_prefix(layout, properties)
        stored = stored.reshape(len(values), layout.width)
        # Programs look for a face's rows as lists, and for a vertex's as numbered properties.
        if kind == "face_data" and values.ndim > 1 and layout.width <= _MAX_LIST_LENGTH:
            properties[layout.prefix] = stored
            keeps_name_and_shape = values.ndim == 2 and layout.prefix == name and name not in read_back
        else:
            properties |= zip(layout.columns, stored.T, strict=True)
            keeps_name_and_shape = layout.columns == [name]
        if not keeps_name_and_shape or is_split or widen_unsigned(stored).dtype != values.dtype:
            layouts.append(layout)
    return layouts


def _with_free_prefix(layout: ArrayLayout, taken: _Properties) -> ArrayLayout:
    """The layout with property names that any reader can parse, and that none takes for something else."""
    layout = layout._replace(prefix=re.sub(r"[^A-Za-z0-9_]", "_", layout.name)[:100] or "_")
    while True:
        names = [*layout.columns, layout.prefix] if layout.kind == "face_data" else layout.columns
        if not any(name in taken or name.lower() in _RESERVED_NAMES for name in names):
            return layout
        layout = layout._replace(prefix=layout.prefix + "_")


def _as_float(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64 if values.dtype == np.float64 else np.float32)


def _as_standard_type(values: np.ndarray) -> np.ndarray:
    """The values in one of PLY's types, or as they are if they are integers beyond 32 bits."""
    if values.dtype.name in _TYPE_NAMES:
        return values
    if values.dtype.kind in "bf":
        return values.astype(np.uint8 if values.dtype == bool else np.float32)
    narrow = values.astype(np.int32)
    return narrow if (narrow == values).all() else values


def _avoid_int64(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """64-bit integers as doubles if that is exact, or else split in two, and whether they were split."""
    if values.dtype.name in _TYPE_NAMES:
        return values, False
    if int(values.min()) >= -(2**53) and int(values.max()) <= 2**53:
        return values.astype(np.float64), False
    return np.ascontiguousarray(values, "<u8").view("<u4"), True


def _encode_rows(properties: _Properties) -> bytes:
    fields = []
    for values in properties.values():
        if values.ndim == 1:
            fields.append(values)
        else:
            fields += [np.full(len(values), values.shape[1], np.uint8), *values.T]
    formats = [(str(index), values.dtype.newbyteorder("<")) for index, values in enumerate(fields)]
    return np.rec.fromarrays(fields, dtype=formats).tobytes()
