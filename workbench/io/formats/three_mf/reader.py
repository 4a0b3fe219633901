"""The 3MF reader.

trimesh's drops geometry without a word: objects that are missing or lie in another part of the archive,
copies that share a part number, and the later copies of nested assemblies.
"""

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.three_mf.package import Key, Package, Use
from workbench.io.formats.three_mf.properties import Properties
from workbench.io.formats.three_mf.slicers import SlicerSettings
from workbench.io.scene_parts import BYTES_PER_COPY, NameTable, byte_size, join_parts, transform_part
from workbench.io.source import Archive, Source, check_unpacked_size


def read_3mf(source: Source) -> Contents:
    """The objects that the file builds, in their places and in its own unit."""
    package = Package(Archive(source.data, source.max_bytes), source.encoding)
    limit = source.max_bytes + 8 * len(source.data)
    slicer, properties, objects = SlicerSettings(package), Properties(package.groups), NameTable()
    copies, size = [], 0
    for key, places in _places(package, slicer, limit).items():
        found = package.objects[key]
        verts, faces = np.array(found.coordinates).reshape(-1, 3), np.array(found.corners).reshape(-1, 3)
        part = slicer.solid(key, properties.applied(Contents(verts, faces, {}), found))
        size += byte_size(part) * (len(places) - 1)
        check_unpacked_size(size, limit)
        for matrix, name in places:
            labels = {"object": np.full(len(part.faces), objects.index(name))}
            copies.append(transform_part(part._replace(face_data={**part.face_data, **labels}), matrix))
    return join_parts(copies, {"material": properties.materials.indices, "object": objects.indices})


def _places(package: Package, slicer: SlicerSettings, limit: int) -> dict[Key, list[tuple[np.ndarray, str]]]:
    """For each mesh that is built, in the file's order, the transform and the name of each copy."""
    library = [Use(key, np.eye(4)) for key, found in package.objects.items() if found.coordinates]
    pending: list[tuple[Use, tuple[Key, ...], str]] = [
        (use, (), "") for use in reversed(package.build or library)
    ]
    places: dict[Key, list[tuple[np.ndarray, str]]] = {}
    count = 0
    while pending:
        (key, matrix), assemblies, outer_name = pending.pop()
        found = package.find(key)
        if key in assemblies:
            raise FileFormatError(f"object {key[1]!r} is a component of itself")
        count += 1
        check_unpacked_size(count * BYTES_PER_COPY, limit)
        if slicer.is_helper(key):
            continue
        name = found.name or slicer.name(key) or outer_name
        if found.coordinates:
            places.setdefault(key, []).append((matrix, name))
        for use in reversed(slicer.solid_components(key)):
            pending.append((use._replace(matrix=matrix @ use.matrix), (*assemblies, key), name))
    return {key: places[key] for key in package.objects if key in places}
