"""The COLLADA reader, built on pycollada.

trimesh's reader rounds positions and transforms to float32, triangulates concave polygons wrongly, and
silently drops skinned meshes.
"""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.contents import Contents
from workbench.io.optional import require_packages
from workbench.io.polygons import triangulate
from workbench.io.properties import as_colors
from workbench.io.ragged import Ragged
from workbench.io.scene_parts import (
    BYTES_PER_COPY,
    NameTable,
    add_labels,
    join_parts,
    max_scene_bytes,
    nbytes,
    transform_part,
)
from workbench.io.source import Source, check_unpacked_size, reraise_as_format_error
from workbench.io.weld import weld_vertices
from workbench.io.xml_input import safe_xml_or_zip
from workbench.mesh.attributes import UpAxis


def read_dae(source: Source) -> Contents:
    """The polygons of the scene, in world space. Each corner has its own vertex, until `load` welds them."""
    require_packages(source.suffix, {"collada": "pycollada"})
    file_type = source.suffix[1:].upper()
    with reraise_as_format_error(f"it cannot be read as {file_type}; it may be damaged or truncated"):
        with delay_forks():
            import collada

        data = safe_xml_or_zip(source)  # An archive comes back uncompressed, so it can be searched too.
        if any(b"nan" in numbers.lower() for numbers in re.findall(rb"<float_array[^<>]*>([^<]*)", data)):
            cause = "it holds NaN, which the COLLADA reader would turn into 0"
            raise FileFormatError(f"{cause}; export it as PLY or OBJ")
        document = collada.Collada(BytesIO(data))
        contents = _with_face_colors(_join_scene(document.scene, max_scene_bytes(source)))
        return contents._replace(up_axis=_up_axis(document.xmlnode))


def _up_axis(tree: Any) -> UpAxis | None:
    """The document's upright axis, or None for x. pycollada takes " Z_UP " for the default, which is y."""
    declared = tree.findtext("{*}asset/{*}up_axis", "").strip() or "Y_UP"
    axes: dict[str, UpAxis] = {"Y_UP": "y", "Z_UP": "z"}
    return axes.get(declared)


def _join_scene(scene: Any, max_bytes: int) -> Contents:
    import collada

    materials, objects = NameTable(), NameTable()
    position_cache: dict[int, np.ndarray] = {}
    parts, size = [], 0
    for node, matrix, name in _geometry_nodes(scene, max_bytes):
        material_names = {use.symbol: use.target.name or use.target.id for use in node.materials}
        for primitive in node.geometry.primitives:
            if isinstance(primitive, collada.lineset.LineSet) or primitive.vertex is None:
                continue
            part = _read_primitive(primitive, position_cache)
            size += nbytes(part) + BYTES_PER_COPY
            check_unpacked_size(size, max_bytes)
            material = materials.index(material_names.get(primitive.material))
            part = add_labels(part, material=material, object=objects.index(name or node.geometry.name))
            parts.append(transform_part(part, matrix))
    return join_parts(parts, {"material": materials.indices, "object": objects.indices})


def _geometry_nodes(scene: Any, max_bytes: int) -> Iterator[tuple[Any, np.ndarray, str | None]]:
    """Each instance of a geometry, with its world transform (4, 4) and its nearest ancestor's name."""
    import collada

    stack = [(node, np.eye(4), None) for node in reversed(scene.nodes)]
    count = 0
    while stack:
        node, matrix, name = stack.pop()
        count += 1
        check_unpacked_size(count * BYTES_PER_COPY, max_bytes)
        if isinstance(node, collada.scene.GeometryNode):
            yield node, matrix, name
        elif isinstance(node, collada.scene.ControllerNode):
            raise FileFormatError("it has a skinned or morphed mesh, which is not read; export it as glTF")
        elif isinstance(node, collada.scene.NodeNode):
            stack.append((node.node, matrix, name))
        elif isinstance(node, collada.scene.Node):
            for transform in node.transforms:
                matrix = matrix @ _float64_matrix(transform)
            name = node.xmlnode.get("name") or name
            stack += [(child, matrix, name) for child in reversed(node.children)]


def _float64_values(element: Any) -> np.ndarray:
    """An XML element's numbers in float64. pycollada keeps only float32."""
    return np.fromstring(element.text, sep=" ")


def _float64_matrix(transform: Any) -> np.ndarray:
    matrix = transform.matrix.astype(np.float64)
    if transform.xmlnode.tag.endswith("matrix"):
        matrix = _float64_values(transform.xmlnode).reshape(4, 4)
    elif transform.xmlnode.tag.endswith("translate"):
        matrix[:3, 3] = _float64_values(transform.xmlnode)
    return matrix


def _read_primitive(primitive: Any, position_cache: dict[int, np.ndarray]) -> Contents:
    """Read a list of triangles or polygons. Many share their positions, so those are cached by source."""
    if primitive.xmlnode.find("{*}ph") is not None:
        raise FileFormatError("it has polygons with holes, which are not read; export it with triangles")
    corners = primitive.index.reshape(-1, primitive.nindices)
    if corners.min() < 0:
        raise FileFormatError("it has a negative index")
    # The first input of each kind, as its column in `corners` and its source
    inputs = {kind: (entries[0][0], entries[0][4]) for kind, entries in primitive.sources.items() if entries}
    column, source = inputs.pop("VERTEX")
    if id(source) not in position_cache:
        position_cache[id(source)] = _float64_values(source.xmlnode.find("{*}float_array")).reshape(-1, 3)
    verts = position_cache[id(source)][corners[:, column]]
    sizes = np.array(getattr(primitive, "vcounts", np.full(len(verts) // 3, 3)), np.int64)
    if sizes.min() < 3 or sizes.sum() != len(verts):
        raise FileFormatError("a polygon has fewer than 3 corners, or other than it declares")
    faces = triangulate(verts, Ragged(np.arange(len(verts)), sizes))

    vertex_data, face_data = {}, {}
    if "COLOR" in inputs:
        column, source = inputs["COLOR"]
        if (colors := as_colors(source.data[corners[:, column]])) is not None:
            vertex_data["colors"] = colors
    if "TEXCOORD" in inputs:  # UVs go on the corners, because welding would merge those at a seam.
        column, source = inputs["TEXCOORD"]
        face_data["uv"] = source.data[corners[faces, column], :2]
    return Contents(verts, faces, vertex_data, face_data)


def _with_face_colors(mesh: Contents) -> Contents:
    """Turn vertex colors that are constant on each face into face data, if welding would mix them."""
    if "colors" not in mesh.vertex_data:
        return mesh
    colors = mesh.vertex_data["colors"][mesh.faces]
    if not np.array_equal(colors, colors[:, :1].repeat(3, axis=1), equal_nan=True):
        return mesh
    merged = weld_vertices(mesh)
    if np.array_equal(merged.vertex_data["colors"][merged.faces], colors, equal_nan=True):
        return mesh
    return mesh._replace(vertex_data={}, face_data={**mesh.face_data, "colors": colors[:, 0]})
