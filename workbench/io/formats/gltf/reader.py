"""The glTF and GLB reader: the default scene, as a viewer shows it before any animation."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.gltf.attributes import (
    MISSING,
    POSITION_REMAINDER,
    data_name,
    flipped_v,
    srgb_from_linear,
)
from workbench.io.formats.gltf.document import (
    FAN,
    POINTS,
    STRIP,
    TRIANGLES,
    UINT,
    Document,
    Json,
    unread_extension,
)
from workbench.io.formats.gltf.nodes import joint_matrices, shown_nodes, skin_matrices, world_matrices
from workbench.io.formats.gltf.omissions import omissions
from workbench.io.scene_parts import BYTES_PER_COPY, NameTable, join_parts, transform_part
from workbench.io.source import Source, reraise_as_format_error
from workbench.io.text import decode_name

_WHOLE_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQ"}


class _Draw(NamedTuple):
    """One copy of a primitive.

    Attributes:
        matrix: The node's transform (4, 4), or its skin's joints (J, 4, 4), which take its place.
        weights: Those of the morph targets.
        name: That of the object.
    """

    primitive: Json
    matrix: np.ndarray
    weights: list[float]
    name: str | None


def read_gltf(source: Source) -> Contents:
    """The triangles and points of the default scene, in their places."""
    with reraise_as_format_error("this is not a sound glTF 2 file"):
        document = Document(source)
        world, shown = world_matrices(document), shown_nodes(document)
        objects, groups = NameTable(), NameTable()
        parts = [_part(document, draws, objects, groups) for draws in _draws(document, shown, world)]
        names = {"material": _material_names(document), "object": objects.indices, "group": groups.indices}
        return join_parts(parts, names)._replace(omitted=omissions(document.tree, shown))


def _material_names(document: Document) -> list[str]:
    materials = list(document.tree.get("materials", []))
    while materials and not materials[-1]:
        materials.pop()
    return [_decoded(material.get("name")) or f"material_{i}" for i, material in enumerate(materials)]


def _material(document: Document, primitive: Json) -> int:
    """A primitive's material, or -1. An empty one is the same as none."""
    index = primitive.get("material")
    return index if index is not None and document.entry("material", index) else -1


def _draws(document: Document, shown: list[int], world: dict[int, np.ndarray]) -> list[list[_Draw]]:
    """What the scene draws, in the order of the primitives. Those that share their vertices come together."""
    tree = document.tree
    users: dict[int, list[tuple[Json, np.ndarray]]] = defaultdict(list)
    for index in shown:
        if "mesh" in (node := tree["nodes"][index]):
            matrix = world[index]
            if "skin" in node:
                matrix = joint_matrices(document, document.entry("skin", node["skin"]), world)
            users[node["mesh"]].append((node, matrix))
    if not any("mesh" in node for node in tree.get("nodes", [])):  # A library of parts, with no scene
        users = {index: [({}, np.eye(4))] for index in range(len(tree.get("meshes", [])))}
    elif not users:
        raise FileFormatError("its default scene shows none of its meshes")

    sharing: dict[object, list[_Draw]] = defaultdict(list)
    for index in sorted(users):
        mesh = document.entry("mesh", index)
        for primitive in filter(_is_read, mesh["primitives"]):
            document.reserve(BYTES_PER_COPY * len(users[index]))
            for copy, (node, matrix) in enumerate(users[index]):
                weights = node.get("weights") or mesh.get("weights") or []
                draw = _Draw(primitive, matrix, weights, node.get("name") or mesh.get("name"))
                sharing[copy, _vertex_key(document, draw)].append(draw)
    return list(sharing.values())


def _is_read(primitive: Json) -> bool:
    mode = primitive.get("mode", TRIANGLES)
    if mode == FAN:
        raise FileFormatError("it has triangle fans, which are not read; export it with triangles")
    return mode in (POINTS, TRIANGLES, STRIP) and "POSITION" in primitive["attributes"]


def _vertex_key(document: Document, draw: _Draw) -> tuple[str, bytes]:
    """All that decides a draw's vertices."""
    primitive = draw.primitive
    chosen = primitive.get("indices") if primitive.get("mode") == POINTS else None
    morph = [primitive.get("targets"), draw.weights] if any(draw.weights) else None
    key = [primitive["attributes"], chosen, morph, _uv_transforms(document, primitive)]
    return json.dumps(key, sort_keys=True), draw.matrix.tobytes()


def _part(document: Document, draws: list[_Draw], objects: NameTable, groups: NameTable) -> Contents:
    """The faces of draws that share their vertices, with one copy of those."""
    primitive, matrix, weights, _ = draws[0]
    verts, vertex_data = _vertices(document, primitive, weights)
    faces = [_faces(document, draw.primitive, len(verts)) for draw in draws]
    labels = {
        "material": [_material(document, draw.primitive) for draw in draws],
        "object": [objects.index(_decoded(draw.name)) for draw in draws],
        "group": [groups.index(_extra(draw.primitive, "group")) for draw in draws],
    }
    counts = [len(each) for each in faces]
    document.reserve(24 * len(verts) + 48 * sum(counts))
    face_data = {name: np.repeat(np.array(values, np.int64), counts) for name, values in labels.items()}
    if matrix.ndim == 3:
        matrix = skin_matrices(document, primitive["attributes"], matrix)
    part = transform_part(Contents(verts, np.concatenate(faces), vertex_data, face_data), matrix)
    if primitive.get("mode") == POINTS and "indices" in primitive:
        return _chosen_points(part, _indices(document, primitive, len(verts)))
    return part


def _vertices(
    document: Document, primitive: Json, weights: list[float]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A primitive's positions and vertex data, before it is put in its place."""
    if not {"bufferView", "sparse"} & document.entry("accessor", primitive["attributes"]["POSITION"]).keys():
        if extensions := primitive.get("extensions"):
            raise unread_extension(", ".join(extensions))
        raise FileFormatError("the accessor of its positions has no data")
    attributes = {
        attribute: _morphed(document, primitive, attribute, weights)
        for attribute in primitive["attributes"]
        if attribute == "POSITION" or data_name(attribute) is not None
    }
    verts = attributes.pop("POSITION")
    if verts.shape[1:] != (3,):
        raise FileFormatError("its positions do not have three coordinates")
    for attribute, values in attributes.items():
        if len(values) != len(verts):
            raise FileFormatError(f"it has {len(values):,} values of {attribute} for {len(verts):,} vertices")
    verts = verts.astype(np.float64) + attributes.pop(POSITION_REMAINDER, -0.0)
    for attribute in [name for name in attributes if name[:1] != "_" and MISSING + name in attributes]:
        attributes[attribute] = np.where(attributes.pop(MISSING + attribute), np.nan, attributes[attribute])

    vertex_data, transforms = {}, _uv_transforms(document, primitive)
    for attribute, values in attributes.items():
        if attribute.startswith("COLOR_") and not _has_srgb_colors(document):
            values = srgb_from_linear(values)
        elif attribute.startswith("TEXCOORD_"):
            values = flipped_v(_transformed(values, transforms.get(attribute)))
        elif (
            dtype := _extra(document.entry("accessor", primitive["attributes"][attribute]), "dtype")
        ) in _WHOLE_DTYPES:
            values = values.astype(dtype)
        vertex_data[str(data_name(attribute))] = values
    return verts, vertex_data


def _morphed(document: Document, primitive: Json, attribute: str, weights: list[float]) -> np.ndarray:
    values = document.array(primitive["attributes"][attribute], normalized=attribute.startswith("COLOR_"))
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and attribute in target:
            offsets = document.array(target[attribute])
            if len(offsets) != len(values):
                raise FileFormatError(
                    f"a morph target has {len(offsets):,} values for {len(values):,} vertices"
                )
            if attribute == "TANGENT":  # Its handedness has no offset.
                offsets = np.pad(offsets, [(0, 0), (0, 1)])
            values = values + np.float64(weight) * offsets
    if values.dtype != np.float64 or attribute == "POSITION":
        return values
    if attribute == "NORMAL":
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    return values.astype(np.float32)


def _uv_transforms(document: Document, primitive: Json) -> dict[str, Json | None]:
    """The KHR_texture_transform of each set of UVs that has one: that of the first texture to use the set."""
    material = document.entry("material", primitive["material"]) if "material" in primitive else {}
    surface = material.get("pbrMetallicRoughness", {})
    others = [value for key, value in (surface | material).items() if key.endswith("Texture")]
    transforms: dict[str, Json | None] = {}
    for texture in filter(None, [surface.get("baseColorTexture"), *others]):
        transform = texture.get("extensions", {}).get("KHR_texture_transform")
        transforms.setdefault(f"TEXCOORD_{(texture | (transform or {})).get('texCoord', 0)}", transform)
    return {attribute: transform for attribute, transform in transforms.items() if transform}


def _transformed(uv: np.ndarray, transform: Json | None) -> np.ndarray:
    if transform is None:
        return uv
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scaled = uv * np.array(transform.get("scale", [1, 1]), float)
    return scaled @ np.array([[cos, -sin], [sin, cos]]) + transform.get("offset", [0, 0])


def _has_srgb_colors(document: Document) -> bool:
    """Whether release 0.1.0 wrote the file, and so left its colors in sRGB.

    It named no generator, but its JSON has one exact layout.
    """
    start = (
        b'{"asset": {"version": "2.0"}, "scene": 0, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}], '
        b'"meshes": [{"primitives": [{"attributes": {"POSITION": 0, '
    )
    if not document.text.startswith(start):
        return False
    tree = document.tree
    return (
        list(tree)[5:] == ["accessors", "bufferViews", "buffers"]
        and list(tree["meshes"][0]["primitives"][0])[1:] in (["mode"], ["mode", "indices"])
        and all(
            list(view) == ["buffer", "byteOffset", "byteLength", "target"] for view in tree["bufferViews"]
        )
        and all(accessor["componentType"] >= UINT for accessor in tree["accessors"])
    )


def _indices(document: Document, primitive: Json, count: int) -> np.ndarray:
    if "indices" not in primitive:
        return np.arange(count)
    indices = document.array(primitive["indices"])
    if indices.dtype.kind == "f":
        raise FileFormatError("its indices are not integers")
    return indices.ravel().astype(np.int64)


def _faces(document: Document, primitive: Json, count: int) -> np.ndarray:
    mode = primitive.get("mode", TRIANGLES)
    if mode == POINTS:
        return no_faces()
    indices = _indices(document, primitive, count)
    if mode == TRIANGLES:
        if len(indices) % 3:
            raise FileFormatError(
                f"a list of triangles has {len(indices):,} corners, which is no multiple of 3"
            )
        return indices.reshape(-1, 3)
    faces = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    faces[1::2] = faces[1::2, ::-1]
    # Empty triangles only join one strip to the next.
    return faces[(faces != np.roll(faces, 1, axis=1)).all(1)]


def _chosen_points(part: Contents, indices: np.ndarray) -> Contents:
    if indices.min() < 0 or indices.max() >= len(part.verts):
        raise FileFormatError(
            f"an index of its points is out of range: there are {len(part.verts):,} positions"
        )
    vertex_data = {name: values[indices] for name, values in part.vertex_data.items()}
    return part._replace(verts=part.verts[indices], vertex_data=vertex_data)


def _decoded(name: str | None) -> str | None:
    return decode_name(str(name).encode(errors="surrogateescape")) if name else None


def _extra(entry: Json, key: str) -> str | None:
    """A text from an object's extras, which may be anything."""
    value = extras.get(key) if isinstance(extras := entry.get("extras"), dict) else None
    return value if isinstance(value, str) else None
