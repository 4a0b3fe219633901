"""Parses a glTF or GLB file into its JSON tree, and reads the arrays of its accessors.

trimesh is not used: it gives zeros for sparse and compressed data, and has no skins or morph targets.
"""

import base64
import json
import re
import struct
from typing import Any
from urllib.parse import unquote

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.source import Source, check_unpacked_size, truncation_error
from workbench.io.text import as_utf8

Json = dict[str, Any]

POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6  # A primitive's "mode"
FLOAT, UINT = 5126, 5125  # An accessor's "componentType"
VECTOR_SHAPES = {"SCALAR": (), "VEC2": (2,), "VEC3": (3,), "VEC4": (4,)}

_SHAPES = VECTOR_SHAPES | {"MAT2": (2, 2), "MAT3": (3, 3), "MAT4": (4, 4)}
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", UINT: "<u4", FLOAT: "<f4"}
# Extensions that are read, or that change only how a surface is drawn
_ACCEPTED_EXTENSION = re.compile(
    r"(KHR|EXT|MSFT|ADOBE)_(materials?|texture|lights|packing|techniques|xmp|animation)(?!_displacement)(_.*)?"
    r"|KHR_mesh_quantization|KHR_node_(visibility|selectability|hoverability)"
)
# Release 0.1.0 wrote its colors in sRGB. It named no generator, but its JSON has one exact layout.
_RELEASE_0_1_START = (
    b'{"asset": {"version": "2.0"}, "scene": 0, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}], '
    b'"meshes": [{"primitives": [{"attributes": {"POSITION": 0, '
)


class Document:
    """A parsed file, with its JSON in `tree`."""

    def __init__(self, source: Source) -> None:
        is_binary = source.data[:4] == b"glTF"
        text, binary = _split_glb(source.data) if is_binary else (source.data, b"")
        self.tree = _parse_json(text, source.encoding, has_lines=not is_binary)
        self.has_srgb_colors = text.startswith(_RELEASE_0_1_START) and _has_release_0_1_layout(self.tree)
        self._buffers = [_read_buffer(entry, binary, source) for entry in self.tree.get("buffers", [])]
        self._max_bytes = source.max_bytes + 8 * sum(map(len, self._buffers))
        self._reserved = 0

    def entry(self, kind: str, index: int) -> Json:
        """The object at an index of one of the top-level lists. `kind` is singular, such as "node"."""
        entries = self.tree.get("meshes" if kind == "mesh" else f"{kind}s", [])
        if not 0 <= index < len(entries):
            raise FileFormatError(f"it uses {kind} {index}, which it does not define")
        return entries[index]

    def reserve(self, size: int) -> None:
        """Add bytes that are about to be allocated to a running total, and raise if it exceeds the limit."""
        self._reserved += size
        check_unpacked_size(self._reserved, self._max_bytes)

    def read_accessor(self, index: int, *, normalized: bool = False) -> np.ndarray:
        """An accessor's elements (N, ...). Normalized integers become float32."""
        accessor = self.entry("accessor", index)
        dtype, shape = np.dtype(_DTYPES[accessor["componentType"]]), _SHAPES[accessor["type"]]
        if accessor["count"] < 1:
            raise FileFormatError(f"accessor {index} has no elements")
        if "bufferView" in accessor:
            values = self._read_elements(accessor, accessor["count"], dtype, shape, index)
        else:
            self.reserve(accessor["count"] * np.dtype((dtype, shape)).itemsize)
            values = np.zeros((accessor["count"], *shape), dtype)
        if "sparse" in accessor:
            self._fill_sparse(values, accessor["sparse"], index)
        if (normalized or accessor.get("normalized")) and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1).astype(np.float32)
        return values

    def _fill_sparse(self, values: np.ndarray, sparse: Json, index: int) -> None:
        if not {"count", "indices", "values"} <= sparse.keys():
            raise FileFormatError(f"the sparse accessor {index} lacks its count, indices or values")
        index_dtype = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
        rows = self._read_elements(sparse["indices"], sparse["count"], index_dtype, (), index)
        if rows.min() < 0 or rows.max() >= len(values):
            raise FileFormatError(f"the sparse accessor {index} has an index out of range")
        values[rows] = self._read_elements(sparse["values"], len(rows), values.dtype, values.shape[1:], index)

    def _read_elements(
        self, location: Json, count: int, dtype: np.dtype, shape: tuple[int, ...], index: int
    ) -> np.ndarray:
        """Copy `count` elements from the buffer view that `location` names. `index` is for errors."""
        view, element = self.entry("bufferView", location["bufferView"]), np.dtype((dtype, shape))
        start, offset = view.get("byteOffset", 0), location.get("byteOffset", 0)
        stride = view.get("byteStride") or element.itemsize
        if min(view["buffer"], start, offset, count - 1, stride - element.itemsize) < 0:
            raise FileFormatError(f"accessor {index} has an impossible index, count, offset or stride")
        buffer = self._buffers[view["buffer"]]
        size = (count - 1) * stride + element.itemsize
        available = min(view["byteLength"], len(buffer) - start) - offset
        if size > available:
            detail = f"they need {size:,} bytes, and its buffer has {max(available, 0):,}"
            raise truncation_error(f"{counted(count, 'element')} for accessor {index}", detail)
        self.reserve(count * element.itemsize)
        return np.ndarray(count, element, buffer, start + offset, (stride,)).copy()


def extension_error(name: str) -> FileFormatError:
    return FileFormatError(f"it needs the extension {name}, which is not read; export it again without that")


def _split_glb(data: bytes) -> tuple[bytes, bytes]:
    """The JSON and the binary chunk of a GLB file."""
    if len(data) < 20:
        raise FileFormatError("the file is truncated: it ends inside the GLB header")
    version, size = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise FileFormatError(f"only glTF 2 is read, and this is version {version}")
    if size > len(data):
        raise truncation_error(counted(size, "byte"), f"it has {len(data):,}")
    chunks: dict[bytes, bytes] = {}
    offset = 12
    while offset + 8 <= size:
        length, kind = struct.unpack_from("<I4s", data, offset)
        offset += 8 + length
        if offset > len(data):
            raise truncation_error(f"a chunk of {counted(length, 'byte')}", f"it has {len(data):,} in all")
        chunks.setdefault(kind, data[offset - length : offset])
    return chunks.get(b"JSON", b"").rstrip(b"\0"), chunks.get(b"BIN\0", b"")


def _parse_json(text: bytes, encoding: str, has_lines: bool) -> Json:
    try:
        tree = json.loads(as_utf8(text, encoding).decode(errors="surrogateescape"), strict=False)
    except json.JSONDecodeError as error:
        cause = f"its JSON is damaged or truncated: {error.msg}"
        raise FileFormatError(cause, line=error.lineno if has_lines else None) from None
    if not (version := str(tree.get("asset", {}).get("version", "2"))).startswith("2"):
        raise FileFormatError(f"only glTF 2 is read, and this is version {version}")
    for extension in tree.get("extensionsRequired", []):
        if not _ACCEPTED_EXTENSION.fullmatch(extension):
            raise extension_error(extension)
    if "CESIUM_RTC" in tree.get("extensions", {}):  # It moves every vertex, required or not.
        raise extension_error("CESIUM_RTC")
    return tree


def _has_release_0_1_layout(tree: Json) -> bool:
    view_keys = ["buffer", "byteOffset", "byteLength", "target"]
    return (
        list(tree)[5:] == ["accessors", "bufferViews", "buffers"]
        and list(tree["meshes"][0]["primitives"][0])[1:] in (["mode"], ["mode", "indices"])
        and all(list(view) == view_keys for view in tree["bufferViews"])
        and all(accessor["componentType"] >= UINT for accessor in tree["accessors"])
    )


def _read_buffer(entry: Json, binary: bytes, source: Source) -> bytes:
    uri = entry.get("uri")
    if uri is None:
        return binary
    if uri.startswith("data:"):
        return base64.b64decode(uri.partition(",")[2])
    if re.match(r"[A-Za-z][\w+.-]*:|[/\\]", uri):
        raise FileFormatError(f"it refers to {uri[:200]!r}, and nothing outside its own folder is read")
    return source.read_linked_file(unquote(uri).replace("\\", "/"))
