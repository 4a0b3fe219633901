"""The 3MF reader.

trimesh's reader silently drops geometry: objects that are missing or lie in another file of the archive,
copies that share a part number, and the later copies of nested assemblies.
"""

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.three_mf.package import Instance, Package, ResourceKey
from workbench.io.formats.three_mf.properties import PropertyTables
from workbench.io.formats.three_mf.slicers import SlicerSettings
from workbench.io.scene_parts import (
    BYTES_PER_COPY,
    NameTable,
    add_labels,
    join_parts,
    max_scene_bytes,
    nbytes,
    transform_part,
)
from workbench.io.source import Archive, Source, check_unpacked_size

_Copy = tuple[np.ndarray, str]  # A world transform (4, 4) and a name


def read_3mf(source: Source) -> Contents:
    """The objects that the file builds, in world space and in the file's own unit."""
    package = Package(Archive(source.data, source.max_bytes), source.encoding)
    max_bytes = max_scene_bytes(source)
    slicer, properties, objects = SlicerSettings(package), PropertyTables(package.groups), NameTable()
    parts, size = [], 0
    for key, copies in _find_copies(package, slicer, max_bytes).items():
        model_object = package.objects[key]
        verts = np.array(model_object.coordinates).reshape(-1, 3)
        faces = np.array(model_object.corners).reshape(-1, 3)
        part = slicer.solid_mesh(key, properties.add_data(Contents(verts, faces, {}), model_object))
        size += nbytes(part) * (len(copies) - 1)
        check_unpacked_size(size, max_bytes)
        for matrix, name in copies:
            parts.append(transform_part(add_labels(part, object=objects.index(name)), matrix))
    contents = join_parts(parts, {"material": properties.materials.indices, "object": objects.indices})
    return contents._replace(up_axis="z")


def _find_copies(package: Package, slicer: SlicerSettings, max_bytes: int) -> dict[ResourceKey, list[_Copy]]:
    """The copies of each mesh that is built, with the meshes in the file's order."""
    all_meshes = [
        Instance(key, np.eye(4)) for key, model_object in package.objects.items() if model_object.coordinates
    ]
    stack: list[tuple[Instance, tuple[ResourceKey, ...], str]]  # With its ancestors and its parent's name
    stack = [(instance, (), "") for instance in reversed(package.build_items or all_meshes)]
    copies: dict[ResourceKey, list[_Copy]] = {}
    count = 0
    while stack:
        (key, matrix), ancestors, parent_name = stack.pop()
        model_object = package.find_object(key)
        if key in ancestors:
            raise FileFormatError(f"object {key[1]!r} is a component of itself")
        count += 1
        check_unpacked_size(count * BYTES_PER_COPY, max_bytes)
        if slicer.is_cura_modifier(key):
            continue
        name = model_object.name or slicer.name(key) or parent_name
        if model_object.coordinates:
            copies.setdefault(key, []).append((matrix, name))
        for instance in reversed(slicer.solid_components(key)):
            stack.append((instance._replace(matrix=matrix @ instance.matrix), (*ancestors, key), name))
    return {key: copies[key] for key in package.objects if key in copies}
