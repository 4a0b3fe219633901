"""The glTF and GLB reader.

trimesh decodes the scene. It is handed a copy with the geometry alone and every buffer already in memory,
after a check for what it would misread without a word: it gives zeros for compressed or sparse data.
"""

import base64
import json
import re
import struct
from io import BytesIO
from typing import Any
from urllib.parse import unquote

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.scenes import joined, part
from workbench.io.source import Source, blaming_the_file, check_unpacked, too_short
from workbench.io.text import plain_text

Json = dict[str, Any]

ATTRIBUTES = {"COLOR_0": "colors", "NORMAL": "normals", "TEXCOORD_0": "uv"}
POINTS, TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_COMPONENT_SIZES = {5120: 1, 5121: 1, 5122: 2, 5123: 2, 5125: 4, 5126: 4}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_UNREAD_EXTENSION = re.compile("draco|meshopt|gpu_instancing")
_NODE_KEYS = ("children", "mesh", "matrix", "translation", "rotation", "scale")


def read_gltf(source: Source) -> Contents:
    """The triangles and points of the default scene, in their places. Lines, skins and morphs are skipped."""
    from trimesh.exchange.gltf import load_gltf

    text, binary = _chunks(source.data) if source.data[:4] == b"glTF" else (source.data, None)
    with blaming_the_file("this is not a sound glTF 2 file"):
        tree = _parsed(text, binary is None)
        buffers = [_buffer(entry, binary, source) for entry in tree.get("buffers", [])]
        limit = source.limit + 8 * sum(map(len, buffers))
        slim, primitives = _geometry_alone(tree, buffers, limit)
        resolver = {str(index): data for index, data in enumerate(buffers)}
        scene = load_gltf(BytesIO(json.dumps(slim).encode()), resolver=resolver, skip_materials=True)
        parts = {
            name: _part(found, primitive, slim["accessors"])
            for (name, found), primitive in zip(scene["geometry"].items(), primitives, strict=True)
        }
        return joined(parts, scene["graph"], limit)


def _chunks(data: bytes) -> tuple[bytes, bytes]:
    """The JSON and the binary chunk of a GLB file."""
    if len(data) < 20:
        raise FileFormatError("the file is truncated: it ends inside the GLB header")
    version, size = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise FileFormatError(f"only glTF 2 is read, and this is version {version}")
    if size > len(data):
        raise too_short(counted(size, "byte"), f"it has {len(data):,}")
    chunks: dict[bytes, bytes] = {}
    offset = 12
    while offset + 8 <= size:
        length, kind = struct.unpack_from("<I4s", data, offset)
        offset += 8 + length
        if offset > len(data):
            raise too_short(f"a chunk of {counted(length, 'byte')}", f"it has {len(data):,} in all")
        chunks.setdefault(kind, data[offset - length : offset])
    return chunks.get(b"JSON", b""), chunks.get(b"BIN\0", b"")


def _parsed(text: bytes, is_whole_file: bool) -> Json:
    try:
        tree = json.loads(plain_text(text.rstrip(b"\0") if not is_whole_file else text))
    except json.JSONDecodeError as error:
        cause = f"its JSON is damaged or truncated: {error.msg}"
        raise FileFormatError(cause, line=error.lineno if is_whole_file else None) from None
    if not (version := str(tree.get("asset", {}).get("version", "2"))).startswith("2"):
        raise FileFormatError(f"only glTF 2 is read, and this is version {version}")
    for extension in tree.get("extensionsRequired", []):
        _check_extension(extension)
    return tree


def _check_extension(name: str) -> None:
    if _UNREAD_EXTENSION.search(name):
        raise FileFormatError(f"its geometry needs the extension {name}; export it again without that")


def _buffer(entry: Json, binary: bytes | None, source: Source) -> bytes:
    uri = entry.get("uri")
    if uri is None:
        return binary or b""
    if uri.startswith("data:"):
        return base64.b64decode(uri.partition(",")[2])
    if re.match(r"[A-Za-z][\w+.-]*:|[/\\]", uri):
        raise FileFormatError(f"it refers to {uri[:200]!r}, and nothing outside its own folder is read")
    return source.beside(unquote(uri).replace("\\", "/"))


def _geometry_alone(tree: Json, buffers: list[bytes], limit: int) -> tuple[Json, list[Json]]:
    """A glTF tree of what makes the geometry, and its primitives in order."""
    no_indices = {"count": 0, "componentType": 5125, "type": "SCALAR"}
    views: list[Json] = []
    accessors, primitives, meshes = [no_indices], [], []

    def kept(index: int) -> int:
        accessor, view = _narrowed(tree, index, buffers)
        accessors.append(accessor | {"bufferView": len(views)})
        views.append(view)
        return len(accessors) - 1

    for mesh in tree.get("meshes", []):
        own = []
        for primitive in mesh["primitives"]:
            mode, attributes = primitive.get("mode", TRIANGLES), primitive["attributes"]
            if mode == _FAN:
                raise FileFormatError("it has triangle fans, which are not read; export it with triangles")
            if mode not in (POINTS, TRIANGLES, _STRIP) or "POSITION" not in attributes:
                continue
            # trimesh leaves data as it is only under a name with an underscore, and only on triangles.
            wanted = {
                f"_{name}": kept(i) for name, i in attributes.items() if name in ATTRIBUTES or name[:1] == "_"
            }
            own.append(
                {"attributes": wanted | {"POSITION": kept(attributes["POSITION"])}, "mode": mode or TRIANGLES}
            )
            if mode == POINTS or "indices" in primitive:
                own[-1]["indices"] = 0 if mode == POINTS else kept(primitive["indices"])
        meshes.append({"primitives": own})
        primitives += own
    check_unpacked(sum(view["byteLength"] for view in views), limit)
    slim = {key: tree[key] for key in ("scene", "scenes") if tree.get(key)}
    slim |= {"buffers": [{"uri": str(index)} for index in range(len(buffers))], "bufferViews": views}
    return slim | {"accessors": accessors, "meshes": meshes, "nodes": _nodes(tree)}, primitives


def _narrowed(tree: Json, index: int, buffers: list[bytes]) -> tuple[Json, Json]:
    """An accessor, and a view of just the bytes that it reads."""
    accessor = tree["accessors"][index]
    if "sparse" in accessor or "bufferView" not in accessor:
        raise FileFormatError(f"accessor {index} is sparse or compressed; export the file again without that")
    view, count = tree["bufferViews"][accessor["bufferView"]], accessor["count"]
    width = _COMPONENT_SIZES[accessor["componentType"]] * _WIDTHS[accessor["type"]]
    stride, start, offset = (
        view.get("byteStride") or width,
        view.get("byteOffset", 0),
        accessor.get("byteOffset", 0),
    )
    if min(index, accessor["bufferView"], view["buffer"], start, offset, count - 1, stride - width) < 0:
        raise FileFormatError(f"accessor {index} has an impossible index, count, offset or stride")
    size = (count - 1) * stride + width
    room = min(view["byteLength"], len(buffers[view["buffer"]]) - start) - offset
    if size > room:
        detail = f"they need {size:,} bytes, and its buffer has {max(room, 0):,}"
        raise too_short(f"{counted(count, 'element')} for accessor {index}", detail)
    narrow = {
        "buffer": view["buffer"],
        "byteOffset": start + offset,
        "byteLength": size,
        "byteStride": stride,
    }
    return {
        key: accessor[key] for key in ("count", "componentType", "type", "normalized") if key in accessor
    }, narrow


def _nodes(tree: Json) -> list[Json]:
    nodes = tree.get("nodes", [])
    children = [child for node in nodes for child in node.get("children", [])]
    roots = {root for scene in tree.get("scenes", []) for root in scene.get("nodes", [])}
    if len(set(children)) < len(children) or not roots.isdisjoint(children):
        raise FileFormatError("its nodes do not form a tree: one has two parents, or is its own ancestor")
    meshes = [node["mesh"] for node in nodes if "mesh" in node]
    for kind, used, defined in ("node", [*roots, *children], nodes), ("mesh", meshes, tree.get("meshes", [])):
        if missing := [index for index in used if not 0 <= index < len(defined)]:
            raise FileFormatError(f"it uses {kind} {missing[0]}, which it does not define")
    for node in nodes:
        for extension in node.get("extensions", {}):
            _check_extension(extension)
    # The names sort the copies of a mesh into the order of their nodes.
    return [
        {key: node[key] for key in _NODE_KEYS if key in node} | {"name": f"{i:09}"}
        for i, node in enumerate(nodes)
    ]


def _part(found: Json, primitive: Json, accessors: list[Json]) -> Contents:
    def values(array: np.ndarray, attribute: str, always_scaled: bool = False) -> np.ndarray:
        is_scaled = always_scaled or accessors[primitive["attributes"][attribute]].get("normalized")
        if is_scaled and array.dtype.kind != "f":
            return np.maximum(array / np.iinfo(array.dtype).max, -1).astype(np.float32)
        return array[:, 0] if array.shape[1:] == (1,) else array

    vertex_data = {}
    for attribute, array in found.get("vertex_attributes", {}).items():
        name = ATTRIBUTES.get(attribute[1:], attribute[2:])
        vertex_data[name] = values(array, attribute, attribute == "_COLOR_0")
        if attribute == "_TEXCOORD_0":  # glTF's v runs downwards, and that of every other format upwards.
            vertex_data[name] = (vertex_data[name] * [1, -1] + [0, 1]).astype(np.float32)
    return part(found | {"vertices": values(found["vertices"], "POSITION")}, vertex_data)
