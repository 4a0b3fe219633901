"""The glTF and GLB reader: the default scene, as a viewer shows it before any animation."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.gltf import attributes
from workbench.io.formats.gltf.document import FAN, POINTS, STRIP, TRIANGLES, Document, Json, extension_error
from workbench.io.formats.gltf.nodes import joint_matrices, skin_matrices, visible_nodes, world_matrices
from workbench.io.formats.gltf.omissions import list_omissions
from workbench.io.scene_parts import BYTES_PER_COPY, NameTable, join_parts, take_vertices, transform_part
from workbench.io.source import Source, reraise_as_format_error
from workbench.io.text import decode_name

_INTEGER_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQ"}


class _Instance(NamedTuple):
    """One copy of a primitive in the scene.

    Attributes:
        matrix: The node's world transform (4, 4), or the joint matrices (J, 4, 4) if it has a skin.
        weights: The weights of the morph targets.
        name: The name of the node, or else of the mesh.
    """

    primitive: Json
    matrix: np.ndarray
    weights: list[float]
    name: str | None


def read_gltf(source: Source) -> Contents:
    """The triangles and points of the default scene, in world space."""
    with reraise_as_format_error("this is not a valid glTF 2 file"):
        document = Document(source)
        world, visible = world_matrices(document), visible_nodes(document)
        objects, groups = NameTable(), NameTable()
        instance_lists = _group_instances(document, visible, world)
        parts = [_read_part(document, instances, objects, groups) for instances in instance_lists]
        names = {"material": _material_names(document), "object": objects.indices, "group": groups.indices}
        return join_parts(parts, names)._replace(omitted=list_omissions(document.tree, visible), up_axis="y")


def _material_names(document: Document) -> list[str]:
    materials = list(document.tree.get("materials", []))
    while materials and not materials[-1]:
        materials.pop()
    return [_decode_name(material.get("name")) or f"material_{i}" for i, material in enumerate(materials)]


def _material_index(document: Document, primitive: Json) -> int:
    """A primitive's material, or -1. An empty one is the same as none."""
    index = primitive.get("material")
    return index if index is not None and document.entry("material", index) else -1


def _group_instances(
    document: Document, visible: list[int], world: dict[int, np.ndarray]
) -> list[list[_Instance]]:
    """The instances in the order of their primitives, grouped so that each group has the same vertices."""
    tree = document.tree
    mesh_nodes: dict[int, list[tuple[Json, np.ndarray]]] = defaultdict(list)
    for index in visible:
        if "mesh" in (node := tree["nodes"][index]):
            matrix = world[index]
            if "skin" in node:
                matrix = joint_matrices(document, document.entry("skin", node["skin"]), world)
            mesh_nodes[node["mesh"]].append((node, matrix))
    if not any("mesh" in node for node in tree.get("nodes", [])):  # The file is a library of parts.
        mesh_nodes = {index: [({}, np.eye(4))] for index in range(len(tree.get("meshes", [])))}
    elif not mesh_nodes:
        raise FileFormatError("its default scene shows none of its meshes")

    by_vertices: dict[object, list[_Instance]] = defaultdict(list)
    for index in sorted(mesh_nodes):
        mesh = document.entry("mesh", index)
        for primitive in filter(_is_supported, mesh["primitives"]):
            document.reserve(BYTES_PER_COPY * len(mesh_nodes[index]))
            for copy, (node, matrix) in enumerate(mesh_nodes[index]):
                weights = node.get("weights") or mesh.get("weights") or []
                instance = _Instance(primitive, matrix, weights, node.get("name") or mesh.get("name"))
                by_vertices[copy, _vertex_key(document, instance)].append(instance)
    return list(by_vertices.values())


def _is_supported(primitive: Json) -> bool:
    mode = primitive.get("mode", TRIANGLES)
    if mode == FAN:
        raise FileFormatError("it has triangle fans, which are not read; export it with triangles")
    return mode in (POINTS, TRIANGLES, STRIP) and "POSITION" in primitive["attributes"]


def _vertex_key(document: Document, instance: _Instance) -> tuple[str, bytes]:
    """A key that is equal for instances with the same vertices in the same place."""
    primitive = instance.primitive
    point_indices = primitive.get("indices") if primitive.get("mode") == POINTS else None
    morph = [primitive.get("targets"), instance.weights] if any(instance.weights) else None
    key = [primitive["attributes"], point_indices, morph, _uv_transforms(document, primitive)]
    return json.dumps(key, sort_keys=True), instance.matrix.tobytes()


def _read_part(
    document: Document, instances: list[_Instance], objects: NameTable, groups: NameTable
) -> Contents:
    """The faces of instances that share their vertices, with one copy of those vertices."""
    primitive, matrix = instances[0].primitive, instances[0].matrix
    verts, vertex_data = _read_vertices(document, instances[0])
    faces = [_read_faces(document, instance.primitive, len(verts)) for instance in instances]
    labels = {
        "material": [_material_index(document, instance.primitive) for instance in instances],
        "object": [objects.index(_decode_name(instance.name)) for instance in instances],
        "group": [groups.index(_extra_string(instance.primitive, "group")) for instance in instances],
    }
    counts = [len(each) for each in faces]
    document.reserve(24 * len(verts) + 48 * sum(counts))  # float64 positions, int64 corners and labels
    face_data = {name: np.repeat(np.array(values, np.int64), counts) for name, values in labels.items()}
    if matrix.ndim == 3:
        matrix = skin_matrices(document, primitive["attributes"], matrix)
    part = transform_part(Contents(verts, np.concatenate(faces), vertex_data, face_data), matrix)
    if primitive.get("mode") == POINTS and "indices" in primitive:
        indices = _read_indices(document, primitive, len(verts))
        if indices.min() < 0 or indices.max() >= len(verts):
            cause = f"an index of its points is out of range: there are {len(verts):,} positions"
            raise FileFormatError(cause)
        return take_vertices(part, indices)
    return part


def _read_vertices(document: Document, instance: _Instance) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A primitive's positions (V, 3) in its own space, and its vertex data."""
    primitive, accessors = instance.primitive, instance.primitive["attributes"]
    if not {"bufferView", "sparse"} & document.entry("accessor", accessors["POSITION"]).keys():
        if extensions := primitive.get("extensions"):
            raise extension_error(", ".join(extensions))
        raise FileFormatError("the accessor of its positions has no data")
    names = [name for name in accessors if name == "POSITION" or attributes.data_name(name) is not None]
    arrays = {name: _read_attribute(document, primitive, name, instance.weights) for name in names}
    verts = arrays.pop("POSITION")
    if verts.shape[1:] != (3,):
        raise FileFormatError("its positions do not have three coordinates")
    for name, values in arrays.items():
        if len(values) != len(verts):
            raise FileFormatError(f"it has {len(values):,} values of {name} for {len(verts):,} vertices")
    remainder = arrays.pop(attributes.POSITION_REMAINDER, -0.0)  # Adding +0 would turn -0 into +0.
    verts = verts.astype(np.float64) + remainder
    for name in [name for name in arrays if not name.startswith("_")]:
        if (is_nan := arrays.pop(attributes.NAN_MASK_PREFIX + name, None)) is not None:
            arrays[name] = np.where(is_nan, np.nan, arrays[name])

    vertex_data, transforms = {}, _uv_transforms(document, primitive)
    for name, values in arrays.items():
        if name.startswith("COLOR_") and not document.has_srgb_colors:
            values = attributes.srgb_from_linear(values)
        elif name.startswith("TEXCOORD_"):
            values = attributes.flip_v(_transform_uv(values, transforms.get(name)))
        else:
            dtype = _extra_string(document.entry("accessor", accessors[name]), "dtype")
            values = values.astype(dtype) if dtype in _INTEGER_DTYPES else values
        vertex_data[str(attributes.data_name(name))] = values
    return verts, vertex_data


def _read_attribute(document: Document, primitive: Json, attribute: str, weights: list[float]) -> np.ndarray:
    """An attribute's values (V, ...), with the morph targets applied."""
    is_color = attribute.startswith("COLOR_")
    values = document.read_accessor(primitive["attributes"][attribute], normalized=is_color)
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and attribute in target:
            offsets = document.read_accessor(target[attribute])
            if len(offsets) != len(values):
                cause = f"a morph target has {len(offsets):,} values for {len(values):,} vertices"
                raise FileFormatError(cause)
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
    pbr = material.get("pbrMetallicRoughness", {})
    others = [value for key, value in (pbr | material).items() if key.endswith("Texture")]
    transforms: dict[str, Json | None] = {}
    for texture in filter(None, [pbr.get("baseColorTexture"), *others]):
        transform = texture.get("extensions", {}).get("KHR_texture_transform")
        uv_set = (texture | (transform or {})).get("texCoord", 0)
        transforms.setdefault(f"TEXCOORD_{uv_set}", transform)
    return {attribute: transform for attribute, transform in transforms.items() if transform}


def _transform_uv(uv: np.ndarray, transform: Json | None) -> np.ndarray:
    if transform is None:
        return uv
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scaled = uv * np.array(transform.get("scale", [1, 1]), float)
    return scaled @ np.array([[cos, -sin], [sin, cos]]) + transform.get("offset", [0, 0])


def _read_indices(document: Document, primitive: Json, num_verts: int) -> np.ndarray:
    if "indices" not in primitive:
        return np.arange(num_verts)
    indices = document.read_accessor(primitive["indices"])
    if indices.dtype.kind == "f":
        raise FileFormatError("its indices are not integers")
    return indices.ravel().astype(np.int64)


def _read_faces(document: Document, primitive: Json, num_verts: int) -> np.ndarray:
    mode = primitive.get("mode", TRIANGLES)
    if mode == POINTS:
        return no_faces()
    indices = _read_indices(document, primitive, num_verts)
    if mode == TRIANGLES:
        if len(indices) % 3:
            raise FileFormatError(f"a list of triangles has {len(indices):,} corners, not a multiple of 3")
        return indices.reshape(-1, 3)
    faces = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    faces[1::2] = faces[1::2, ::-1]
    # Triangles with a repeated index only join one strip to the next.
    return faces[(faces != np.roll(faces, 1, axis=1)).all(1)]


def _decode_name(name: str | None) -> str | None:
    return decode_name(str(name).encode(errors="surrogateescape")) if name else None


def _extra_string(entry: Json, key: str) -> str | None:
    """A string from an object's "extras", which may be any JSON value."""
    value = extras.get(key) if isinstance(extras := entry.get("extras"), dict) else None
    return value if isinstance(value, str) else None
