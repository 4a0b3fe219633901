"""The readers of 3DXML and XAML, which trimesh parses."""

from io import BytesIO
from typing import Any

import numpy as np

from workbench.forking import delay_forks
from workbench.io.contents import Contents, no_faces
from workbench.io.optional import require_packages
from workbench.io.properties import as_colors
from workbench.io.scene_parts import NameTable, join_parts, max_scene_bytes, nbytes, transform_part
from workbench.io.source import Source, check_unpacked_size, reraise_as_format_error
from workbench.io.xml_input import safe_xml_or_zip

# The modules that each format needs, with their names on PyPI. STEP is not read: its converter is native
# code, which a damaged file crashes along with the process.
REQUIRED_PACKAGES = {".3dxml": {"lxml": "lxml", "networkx": "networkx"}, ".xaml": {"lxml": "lxml"}}


def read_with_trimesh(source: Source) -> Contents:
    require_packages(source.suffix, REQUIRED_PACKAGES[source.suffix])
    file_type = source.suffix[1:]
    with reraise_as_format_error(f"it cannot be read as {file_type.upper()}; it may be damaged or truncated"):
        with delay_forks():
            from trimesh.exchange.load import mesh_loaders

        # trimesh's loaders give plain arrays, before it merges or drops anything. Without a resolver they
        # open no other file.
        file = BytesIO(safe_xml_or_zip(source))
        scene = mesh_loaders[file_type](file_obj=file, file_type=file_type, resolver=None)
        contents = _join_scene(scene, max_scene_bytes(source))
        return contents._replace(up_axis="y" if file_type == "xaml" else None)


def _join_scene(scene: dict[str, Any], max_bytes: int) -> Contents:
    """The parts in the file's order, with a copy for each instance in the scene graph."""
    meshes = {name: mesh for name, mesh in scene.get("geometry", {"": scene}).items() if "faces" in mesh}
    world: dict[Any, np.ndarray] = {}
    instances: dict[str, list[tuple[str, np.ndarray]]] = {name: [] for name in meshes}
    for edge in scene.get("graph", []):  # Parents come before their children.
        matrix = world.get(edge.get("frame_from"), np.eye(4)) @ edge.get("matrix", np.eye(4))
        world[edge["frame_to"]] = matrix
        if edge.get("geometry") in instances:
            instances[edge["geometry"]].append((str(edge["frame_to"]), matrix))
    if not any(instances.values()):  # The file is a library of parts, with no scene.
        instances = {name: [("", np.eye(4))] for name in meshes}

    objects = NameTable()
    parts = {name: _as_part(meshes[name], objects.index(str(name))) for name in meshes if instances[name]}
    copied_bytes = sum(nbytes(part) * (len(instances[name]) - 1) for name, part in parts.items())
    check_unpacked_size(copied_bytes, max_bytes)
    copies = [
        transform_part(part, matrix)
        for name, part in parts.items()
        for _, matrix in sorted(instances[name], key=lambda instance: instance[0])
    ]
    return join_parts(copies, {"object": objects.indices})


def _as_part(geometry: dict[str, Any], label: int) -> Contents:
    verts = np.array(geometry["vertices"], np.float64)
    faces = np.array(geometry["faces"], np.int64) if len(geometry["faces"]) else no_faces()
    colors = as_colors(geometry.get("vertex_colors"))
    vertex_data = {} if colors is None or len(colors) != len(verts) else {"colors": colors}
    return Contents(verts, faces, vertex_data, {"object": np.full(len(faces), label)})
