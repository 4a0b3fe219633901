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
from workbench.io.scene_parts import BYTES_PER_COPY, NameTable, add_labels, join_parts, nbytes, transform_part
from workbench.io.source import Archive, Source, check_unpacked_size

_Copy = tuple[np.ndarray, str]  # A world transform (4, 4) and a name


def read_3mf(source: Source) -> Contents:
    """The objects that the file builds, in world space and in the file's own unit."""
    package = Package(Archive(source.data, source.max_bytes), source.encoding)
    limit = source.max_bytes + 8 * len(source.data)
    slicer, properties, objects = SlicerSettings(package), PropertyTables(package.groups), NameTable()
    parts, size = [], 0
    for key, copies in _find_copies(package, slicer, limit).items():
        model = package.objects[key]
        verts, faces = np.array(model.coordinates).reshape(-1, 3), np.array(model.corners).reshape(-1, 3)
        part = slicer.solid_mesh(key, properties.add_data(Contents(verts, faces, {}), model))
        size += nbytes(part) * (len(copies) - 1)
        check_unpacked_size(size, limit)
        for matrix, name in copies:
            parts.append(transform_part(add_labels(part, object=objects.index(name)), matrix))
    return join_parts(parts, {"material": properties.materials.indices, "object": objects.indices})


def _find_copies(package: Package, slicer: SlicerSettings, limit: int) -> dict[ResourceKey, list[_Copy]]:
    """The copies of each mesh that is built, with the meshes in the file's order."""
    library = [Instance(key, np.eye(4)) for key, model in package.objects.items() if model.coordinates]
    stack: list[tuple[Instance, tuple[ResourceKey, ...], str]]
    stack = [(instance, (), "") for instance in reversed(package.build or library)]
    copies: dict[ResourceKey, list[_Copy]] = {}
    count = 0
    while stack:
        (key, matrix), ancestors, parent_name = stack.pop()
        model = package.find(key)
        if key in ancestors:
            raise FileFormatError(f"object {key[1]!r} is a component of itself")
        count += 1
        check_unpacked_size(count * BYTES_PER_COPY, limit)
        if slicer.is_cura_modifier(key):
            continue
        name = model.name or slicer.name(key) or parent_name
        if model.coordinates:
            copies.setdefault(key, []).append((matrix, name))
        for instance in reversed(slicer.solid_components(key)):
            stack.append((instance._replace(matrix=matrix @ instance.matrix), (*ancestors, key), name))
    return {key: copies[key] for key in package.objects if key in copies}
