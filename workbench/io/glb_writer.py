"""The GLB writer. trimesh's own rounds colours to bytes, and writes invalid JSON if a vertex is NaN."""

import json
import struct
from typing import Any

import numpy as np

from workbench.io.colors import as_colors
from workbench.io.contents import Contents
from workbench.io.gltf import ATTRIBUTES, POINTS, TRIANGLES
from workbench.io.precision import float32_distorts

_STANDARD_SHAPES = {"colors": [(3,), (4,)], "normals": [(3,)], "uv": [(2,)]}
_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4"}
_FLOAT, _UINT, _VERTEX_BUFFER, _INDEX_BUFFER = 5126, 5125, 34962, 34963


def glb_attribute(name: str, values: np.ndarray) -> str | None:
    """The attribute that holds some vertex data, if any can: glTF's have up to four float32 for a vertex."""
    if name in _STANDARD_SHAPES:
        standard = next(attribute for attribute, known in ATTRIBUTES.items() if known == name)
        return standard if values.shape[1:] in _STANDARD_SHAPES[name] and values.dtype != bool else None
    if values.shape[1:] not in _TYPES:
        return None
    rounded = values.astype(np.float32)
    if values.dtype.kind == "f":
        is_lost = (
            float32_distorts(values.reshape(len(values), -1)) or (np.isinf(rounded) != np.isinf(values)).any()
        )
    else:
        is_lost = (rounded.astype(values.dtype) != values).any()
    return None if is_lost else f"_{name}"


def encode_glb(contents: Contents) -> list[bytes]:
    verts, faces, vertex_data = contents.verts, contents.faces, contents.vertex_data
    attributes = {"POSITION": verts}
    for name, values in vertex_data.items():
        if attribute := glb_attribute(name, values):
            attributes[attribute] = values
    if (colors := as_colors(attributes.get("COLOR_0"))) is not None:
        attributes["COLOR_0"] = colors
    if "TEXCOORD_0" in attributes:
        attributes["TEXCOORD_0"] = attributes["TEXCOORD_0"] * [1, -1] + [0, 1]
    arrays = [values.astype("<f4") for values in attributes.values()]
    primitive: dict[str, Any] = {"attributes": {name: i for i, name in enumerate(attributes)}, "mode": POINTS}
    if len(faces):
        primitive |= {"indices": len(arrays), "mode": TRIANGLES}
        arrays.append(faces.ravel().astype("<u4"))

    accessors, views, size = [], [], 0
    for index, array in enumerate(arrays):
        kind, target = (_FLOAT, _VERTEX_BUFFER) if array.dtype.kind == "f" else (_UINT, _INDEX_BUFFER)
        accessors.append(
            {"bufferView": index, "componentType": kind, "count": len(array), "type": _TYPES[array.shape[1:]]}
        )
        views.append({"buffer": 0, "byteOffset": size, "byteLength": array.nbytes, "target": target})
        size += array.nbytes
    finite = arrays[0][np.isfinite(arrays[0]).all(1)]
    bounded = finite if len(finite) else np.zeros((1, 3))
    accessors[0] |= {"min": bounded.min(0).tolist(), "max": bounded.max(0).tolist()}
    tree = {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": size}],
    }
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    if (total := 28 + len(text) + size) >= 2**32:
        raise ValueError("save: the mesh is too large for GLB, which ends at 4 GiB. Save as .ply.")
    header = struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON")
    return [header, text, struct.pack("<I4s", size, b"BIN\0"), *(array.tobytes() for array in arrays)]
