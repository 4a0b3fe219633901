"""The GLB writer. trimesh's own rounds colors to bytes, and writes invalid JSON if a vertex is NaN."""

import json
import struct
from functools import cached_property
from itertools import groupby

import numpy as np

from workbench.io.contents import LABEL_KEYS, Contents
from workbench.io.formats.gltf import attributes
from workbench.io.formats.gltf.document import FLOAT, POINTS, TRIANGLES, UINT, VECTOR_SHAPES, Json
from workbench.io.formats.gltf.primitives import Primitive, split_corners, split_primitives
from workbench.io.precision import needs_float64
from workbench.io.properties import as_colors

_ACCESSOR_TYPES = {shape: name for name, shape in VECTOR_SHAPES.items()}
_CORNER_WIDTHS = {"colors": (3, 4), "normals": (3,), "uv": (2,)}
_NAN_PLACEHOLDERS = {"COLOR": (1,), "TEXCOORD": (0,), "TANGENT": (1, 0, 0, 1)}
_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963
_SOURCE_METADATA = ("comment", "source_folder", "stl")  # Metadata about the file that a mesh came from
_MAX_UNNAMED_LABELS = 1 << 16  # Labels beyond the names in `metadata`


def encode_glb(contents: Contents) -> tuple[list[bytes], list[str]]:
    """The chunks of the file, and a phrase for each thing that it loses or changes."""
    attribute_of = attributes.attribute_names(contents.vertex_data)
    vertex_data = {name: x for name, x in contents.vertex_data.items() if _is_storable(attribute_of[name], x)}
    corner_data, labels = _corner_data(contents), _labels(contents)
    dropped = {
        "vertex_data": [name for name in contents.vertex_data if name not in vertex_data],
        "face_data": [name for name in contents.face_data if name not in corner_data | labels],
        "metadata": [name for name in contents.metadata if name not in (*LABEL_KEYS, *_SOURCE_METADATA)],
    }
    losses = [
        f"has no place for {kind} {', '.join(map(repr, names))}" for kind, names in dropped.items() if names
    ]

    for name in corner_data:
        # Viewers show only the first set. A constant, such as PLY's default white, moves to a later one.
        if name in vertex_data and (vertex_data[name] == vertex_data[name][0]).all():
            vertex_data[_unused_name(name, vertex_data)] = vertex_data[name]
            del vertex_data[name]
    corner_data = {_unused_name(name, vertex_data): values for name, values in corner_data.items()}
    split = split_corners(contents._replace(vertex_data=vertex_data), corner_data)
    arranged, primitives, changes = split_primitives(split, labels)
    return _GlbBuilder(arranged).build(primitives), losses + changes


def _is_storable(attribute: str, values: np.ndarray) -> bool:
    """Whether vertex data fits its attribute. A custom attribute holds up to four float32 for a vertex."""
    if not attribute.startswith("_"):
        return True
    is_nan_mask = attribute.startswith(attributes.NAN_MASK_PREFIX)
    if is_nan_mask or attribute == attributes.POSITION_REMAINDER or values.shape[1:] not in _ACCESSOR_TYPES:
        return False
    rounded = values.astype(np.float32)
    if values.dtype.kind != "f":
        return bool((rounded.astype(values.dtype) == values).all())
    overflows = (np.isinf(rounded) != np.isinf(values)).any()
    return not overflows and not needs_float64(values.reshape(len(values), -1))


def _corner_data(contents: Contents) -> dict[str, np.ndarray]:
    """The colors, normals and UVs of the faces or their corners, for each corner (F, 3, C)."""
    found = {}
    for name, widths in _CORNER_WIDTHS.items():
        values = contents.face_data.get(name)
        if values is None or values.size == 0 or values.dtype == bool:
            continue
        if values.ndim == 2:
            values = values[:, None].repeat(3, axis=1)
        if values.shape[1:] in [(3, width) for width in widths]:
            colors = as_colors(values.reshape(-1, values.shape[2])) if name == "colors" else None
            found[name] = values if colors is None else colors.reshape(len(values), 3, -1)
    return found


def _labels(contents: Contents) -> dict[str, np.ndarray]:
    return {
        name: values.astype(np.int64).clip(min=-1)
        for name in LABEL_KEYS
        if (values := contents.face_data.get(name)) is not None
        and values.ndim == 1
        and values.size > 0
        and values.dtype.kind in "iu"
        and int(values.max()) < len(contents.metadata.get(name, ())) + _MAX_UNNAMED_LABELS
    }


def _unused_name(name: str, taken: dict[str, np.ndarray]) -> str:
    """The name itself, or that of the next set: "colors_1" beside "colors"."""
    candidates = [name, *(f"{name}_{number + 1}" for number in range(len(taken)))]
    return next(candidate for candidate in candidates if candidate not in taken)


def _encode_positions(verts: np.ndarray) -> tuple[dict[str, np.ndarray], Json]:
    """The position attributes, and the node's translation. Far-off meshes are stored around their center."""
    finite = verts[np.isfinite(verts).all(1)]
    if not needs_float64(verts) or len(finite) == 0:
        return {"POSITION": verts}, {}
    center = np.median(finite, axis=0).astype(np.float32)  # Some viewers round a translation.
    local = verts - center
    if np.isinf((finite - center).astype(np.float32)).any():
        center, local = np.zeros_like(center), verts
    remainder = np.nan_to_num(local - local.astype(np.float32))
    return {"POSITION": local, attributes.POSITION_REMAINDER: remainder}, {"translation": center.tolist()}


def _parse_attribute(attribute: str) -> tuple[str, int]:
    """("COLOR", 1) for COLOR_1, ("NORMAL", 0) for NORMAL, and ("", 0) for a custom attribute."""
    semantic, _, number = attribute.partition("_")
    return semantic, int(number) if semantic and number else 0


def _vertex_normals(contents: Contents) -> np.ndarray:
    """Unit normals (V, 3) weighted by area, and +z where there is none."""
    corners = contents.verts[contents.faces].astype(np.float64)
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    sums = np.zeros(contents.verts.shape)
    np.add.at(sums, contents.faces, face_normals[:, None])
    normals = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return np.where(np.isfinite(normals).all(1, keepdims=True), normals, [0, 0, 1])


class _GlbBuilder:
    """Collects a file's accessors and their arrays."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._attributes, self._node_transform = _encode_positions(contents.verts)
        names = attributes.attribute_names(contents.vertex_data)
        # Assimp, and so Open3D, refuses a file that lists a set before a lower one.
        for name, attribute in sorted(names.items(), key=lambda pair: _parse_attribute(pair[1])[1]):
            values = contents.vertex_data[name]
            if attribute.startswith("COLOR_") and (colors := as_colors(values)) is not None:
                values = attributes.linear_from_srgb(colors)
            elif attribute.startswith("TEXCOORD_"):
                values = attributes.flip_v(values)
            self._attributes[attribute] = values
        # A primitive omits these if it has only NaN for them. Only a last set can go, to leave no gaps.
        self._optional = set()
        for attribute in names.values():
            semantic, number = _parse_attribute(attribute)
            is_last_set = f"{semantic}_{number + 1}" not in self._attributes
            if is_last_set and not np.isnan(self._attributes[attribute]).all():
                self._optional.add(attribute)
        self._range_accessors: dict[tuple[int, int], dict[str, int]] = {}
        self._accessors: list[Json] = []
        self._views: list[Json] = []
        self._arrays: list[bytes] = []
        self._size = 0

    def build(self, primitives: list[Primitive]) -> list[bytes]:
        nodes: list[Json] = []
        meshes: list[Json] = []
        for label, run in groupby(primitives, lambda primitive: primitive.labels.get("object", -1)):
            name = {"name": self._label_name("object", label)} if label >= 0 else {}
            nodes.append({"mesh": len(meshes), **name, **self._node_transform})
            meshes.append({"primitives": [self._add_primitive(primitive) for primitive in run], **name})
        materials = self._materials([entry for mesh in meshes for entry in mesh["primitives"]])
        tree = {
            "asset": {"version": "2.0", "generator": "Mesh Workbench"},
            "scene": 0,
            "scenes": [{"nodes": list(range(len(nodes)))}],
            "nodes": nodes,
            "meshes": meshes,
            **({"materials": materials} if materials else {}),
            "accessors": self._accessors,
            "bufferViews": self._views,
            "buffers": [{"byteLength": self._size}],
        }
        text = json.dumps(tree).encode()
        text += b" " * (-len(text) % 4)
        if (total := 28 + len(text) + self._size) >= 2**32:
            raise ValueError("save: the mesh is too large for GLB, which ends at 4 GiB. Save as .ply.")
        header = struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON")
        return [header, text, struct.pack("<I4s", self._size, b"BIN\0"), *self._arrays]

    def _materials(self, entries: list[Json]) -> list[Json]:
        """The named materials. Primitives with UVs and no material are given an empty one, added last.

        trimesh reads UVs only together with a material.
        """
        used = 1 + max(entry.get("material", -1) for entry in entries)
        count = max(used, len(self._contents.metadata.get("material", ())))
        materials = [{"name": self._label_name("material", label)} for label in range(count)]
        without_material = [
            entry for entry in entries if "material" not in entry and "TEXCOORD_0" in entry["attributes"]
        ]
        for entry in without_material:
            entry["material"] = count
        return [*materials, {}] if without_material else materials

    def _label_name(self, kind: str, label: int) -> str:
        names = self._contents.metadata.get(kind, ())
        return names[label] if label < len(names) else f"{kind}_{label}"

    def _add_primitive(self, primitive: Primitive) -> Json:
        if primitive.vertex_range not in self._range_accessors:
            self._range_accessors[primitive.vertex_range] = self._add_vertices(*primitive.vertex_range)
        entry: Json = {"attributes": self._range_accessors[primitive.vertex_range], "mode": POINTS}
        if len(faces := self._contents.faces[primitive.face_slice]):
            indices = (faces.ravel() - primitive.vertex_range[0]).astype("<u4")
            entry |= {"indices": self._add_accessor(indices, UINT, _INDEX_BUFFER), "mode": TRIANGLES}
        if (material := primitive.labels.get("material", -1)) >= 0:
            entry["material"] = material
        if (group := primitive.labels.get("group", -1)) >= 0:
            entry["extras"] = {"group": self._label_name("group", group)}
        return entry

    def _add_vertices(self, start: int, stop: int) -> dict[str, int]:
        """Write a range of vertices, and return the index of each attribute's accessor."""
        accessors = {}
        for attribute, values in self._attributes.items():
            stored = values[start:stop].astype("<f4")
            if attribute in self._optional and np.isnan(stored).all():
                continue
            semantic = _parse_attribute(attribute)[0]
            if semantic not in ("", "POSITION") and (is_nan := np.isnan(stored)).any():
                placeholder = (
                    self._normals[start:stop] if semantic == "NORMAL" else _NAN_PLACEHOLDERS[semantic]
                )
                stored = np.where(is_nan, placeholder, stored).astype("<f4")
                mask_name = attributes.NAN_MASK_PREFIX + attribute
                accessors[mask_name] = self._add_accessor(is_nan.astype("<f4"), FLOAT, _VERTEX_BUFFER)
            accessors[attribute] = self._add_accessor(stored, FLOAT, _VERTEX_BUFFER)
            if attribute == "POSITION":
                finite = stored[np.isfinite(stored).all(1)]
                bounded = finite if len(finite) else np.zeros((1, 3))
                self._accessors[-1] |= {"min": bounded.min(0).tolist(), "max": bounded.max(0).tolist()}
            elif attribute.startswith("_") and values.dtype.kind != "f":
                self._accessors[-1]["extras"] = {"dtype": values.dtype.name}
        return accessors

    @cached_property
    def _normals(self) -> np.ndarray:
        return _vertex_normals(self._contents)

    def _add_accessor(self, array: np.ndarray, component: int, target: int) -> int:
        index, kind = len(self._accessors), _ACCESSOR_TYPES[array.shape[1:]]
        accessor = {"bufferView": index, "componentType": component, "count": len(array), "type": kind}
        view = {"buffer": 0, "byteOffset": self._size, "byteLength": array.nbytes, "target": target}
        self._accessors.append(accessor)
        self._views.append(view)
        self._arrays.append(array.tobytes())
        self._size += array.nbytes
        return index
