"""The COLLADA reader, on pycollada's document.

trimesh's rounds positions and transforms to float32, covers concave polygons wrongly, and drops skinned
meshes without a word.
"""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import postponing_forks
from workbench.io.assembly import Names, joined, placed, size_of
from workbench.io.colors import as_colors
from workbench.io.contents import Contents
from workbench.io.polygons import triangulate
from workbench.io.ragged import Ragged
from workbench.io.source import check_unpacked
from workbench.io.weld import welded

_BYTES_PER_COPY = 1024  # About what placing a node takes, however small its mesh


def read_dae(data: bytes, limit: int) -> Contents:
    """The polygons of the scene, in their places. Each corner has its own vertex; `load` welds them."""
    with postponing_forks():
        import collada

    materials, objects = Names(), Names()
    positions: dict[int, np.ndarray] = {}
    parts, size = [], 0
    for node, matrix, name in _geometry_nodes(collada.Collada(BytesIO(data)).scene, limit):
        bound = {use.symbol: use.target.name or use.target.id for use in node.materials}
        for primitive in node.geometry.primitives:
            if isinstance(primitive, collada.lineset.LineSet) or primitive.vertex is None:
                continue
            part = _part(primitive, positions)
            labels = {
                "material": np.full(len(part.faces), materials.index(bound.get(primitive.material))),
                "object": np.full(len(part.faces), objects.index(name or node.geometry.name)),
            }
            size += size_of(part) + _BYTES_PER_COPY
            check_unpacked(size, limit)
            parts.append(placed(part._replace(face_data={**part.face_data, **labels}), matrix))
    return _with_face_colors(joined(parts, {"material": materials.indices, "object": objects.indices}))


def _geometry_nodes(scene: Any, limit: int) -> Iterator[tuple[Any, np.ndarray, str | None]]:
    """Each use of a geometry, with its transform and the name of the nearest node above it that has one."""
    import collada

    pending = [(node, np.eye(4), None) for node in reversed(scene.nodes)]
    count = 0
    while pending:
        node, matrix, name = pending.pop()
        count += 1
        check_unpacked(count * _BYTES_PER_COPY, limit)
        if isinstance(node, collada.scene.GeometryNode):
            yield node, matrix, name
        elif isinstance(node, collada.scene.ControllerNode):
            raise FileFormatError("it has a skinned or morphed mesh, which is not read; export it as glTF")
        elif isinstance(node, collada.scene.NodeNode):
            pending.append((node.node, matrix, name))
        elif isinstance(node, collada.scene.Node):
            for transform in node.transforms:
                matrix = matrix @ _exact_matrix(transform)
            name = node.xmlnode.get("name") or name
            pending += [(child, matrix, name) for child in reversed(node.children)]


def _numbers(element: Any) -> np.ndarray:
    """An XML element's numbers in float64. pycollada keeps only float32."""
    return np.fromstring(element.text, sep=" ")


def _exact_matrix(transform: Any) -> np.ndarray:
    matrix = transform.matrix.astype(np.float64)
    if transform.xmlnode.tag.endswith("matrix"):
        matrix = _numbers(transform.xmlnode).reshape(4, 4)
    elif transform.xmlnode.tag.endswith("translate"):
        matrix[:3, 3] = _numbers(transform.xmlnode)
    return matrix


def _part(primitive: Any, positions: dict[int, np.ndarray]) -> Contents:
    """A list of triangles or polygons. `positions` keeps each source, which many may share."""
    if primitive.xmlnode.find("{*}ph") is not None:
        raise FileFormatError("it has polygons with holes, which are not read; export it with triangles")
    corners = primitive.index.reshape(-1, primitive.nindices)
    if corners.min() < 0:
        raise FileFormatError("it has a negative index")
    # The first input of each kind, as its column in `corners` and its source
    inputs = {kind: (found[0][0], found[0][4]) for kind, found in primitive.sources.items() if found}
    column, source = inputs.pop("VERTEX")
    if id(source) not in positions:
        positions[id(source)] = _numbers(source.xmlnode.find("{*}float_array")).reshape(-1, 3)
    verts = positions[id(source)][corners[:, column]]
    sizes = np.array(getattr(primitive, "vcounts", np.full(len(verts) // 3, 3)), np.int64)
    if sizes.min() < 3 or sizes.sum() != len(verts):
        raise FileFormatError("a polygon has fewer than 3 corners, or other than it declares")
    faces = triangulate(verts, Ragged(np.arange(len(verts)), sizes))

    vertex_data, face_data = {}, {}
    if "COLOR" in inputs:
        column, source = inputs["COLOR"]
        if (colors := as_colors(source.data[corners[:, column]])) is not None:
            vertex_data["colors"] = colors
    if "TEXCOORD" in inputs:  # As vertex data, welding would lose them at seams.
        column, source = inputs["TEXCOORD"]
        face_data["uv"] = source.data[corners[faces, column], :2]
    return Contents(verts, faces, vertex_data, face_data)


def _with_face_colors(whole: Contents) -> Contents:
    """Colors that are flat on each face become face data, if welding would blur them."""
    if "colors" not in whole.vertex_data:
        return whole
    colors = whole.vertex_data["colors"][whole.faces]
    if not np.array_equal(colors, colors[:, :1].repeat(3, axis=1), equal_nan=True):
        return whole
    merged = welded(whole)
    if np.array_equal(merged.vertex_data["colors"][merged.faces], colors, equal_nan=True):
        return whole
    return whole._replace(vertex_data={}, face_data={**whole.face_data, "colors": colors[:, 0]})
