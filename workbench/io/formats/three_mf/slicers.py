"""Removes the shapes in a slicer's 3MF project that are not part of the model.

Slicers store negative volumes, modifiers, and support blockers and enforcers as ordinary meshes. Only their
own settings say what these are.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.three_mf.package import Attributes, Instance, Package, ResourceKey
from workbench.io.scene_parts import take_vertices

# The first is from PrusaSlicer and its forks, the second from Bambu Studio and OrcaSlicer.
_SETTINGS_FILES = ("metadata/slic3r_pe_model.config", "metadata/model_settings.config")
_CURA_MODIFIERS = ("cura:infill_mesh", "cura:cutting_mesh", "cura:anti_overhang_mesh", "cura:support_mesh")


@dataclass
class _Volume:
    """A range of an object's triangles."""

    first: int
    last: int
    is_solid: bool = True


class SlicerSettings:
    """A slicer's settings for the objects of a package. They are empty for files from other programs."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._names: dict[ResourceKey, str] = {}
        self._volumes: dict[ResourceKey, list[_Volume]] = defaultdict(list)
        # Each component's id, and whether it is solid
        self._parts: dict[ResourceKey, list[tuple[str, bool]]] = defaultdict(list)
        self._key = (package.root, "")
        self._last_element = ""  # The element that the next metadata describes
        for name in _SETTINGS_FILES:
            package.parse_once(name, self._start_element)

    def name(self, key: ResourceKey) -> str:
        return self._names.get(key, "")

    def is_cura_modifier(self, key: ResourceKey) -> bool:
        """Whether an object only changes how Cura prints the others."""
        metadata = self._package.objects[key].metadata
        return any(metadata.get(name, "").lower() == "true" for name in _CURA_MODIFIERS)

    def solid_components(self, key: ResourceKey) -> list[Instance]:
        components, parts = self._package.objects[key].components, self._parts[key]
        # One mesh may be both a solid and a negative volume, so match by position where the ids line up.
        if [object_id for object_id, _ in parts] == [component.key[1] for component in components]:
            return [component for component, (_, is_solid) in zip(components, parts, strict=True) if is_solid]
        solid_by_id = dict(parts)
        return [
            component
            for component in components
            if solid_by_id.get(component.key[1], self._package.find_object(component.key).kind != "other")
        ]

    def solid_mesh(self, key: ResourceKey, part: Contents) -> Contents:
        """An object's mesh without the volumes that are not solid, and without their vertices."""
        keeps_face = np.ones(len(part.faces), bool)
        for volume in self._volumes[key]:
            if not volume.is_solid:
                if not 0 <= volume.first <= volume.last < len(keeps_face):
                    cause = f"the slicer's settings name triangles that object {key[1]!r} does not have"
                    raise FileFormatError(cause)
                keeps_face[volume.first : volume.last + 1] = False
        if keeps_face.all():
            return part
        faces, vertices = part.faces[keeps_face], np.arange(len(part.verts))
        keeps_vertex = np.isin(vertices, faces) | ~np.isin(vertices, part.faces)
        removed_before = np.searchsorted(vertices[~keeps_vertex], faces)
        face_data = {name: values[keeps_face] for name, values in part.face_data.items()}
        return take_vertices(part, keeps_vertex)._replace(faces=faces - removed_before, face_data=face_data)

    def _start_element(self, element: str, attributes: Attributes) -> None:
        if element == "metadata":
            self._apply_setting(attributes.get("key"), attributes.get("value", ""))
            return
        self._last_element = element
        if element == "object":
            self._key = (self._package.root, attributes["id"])
        elif element == "volume":
            self._volumes[self._key].append(_Volume(int(attributes["firstid"]), int(attributes["lastid"])))
        elif element == "part":
            is_solid = attributes.get("subtype", "normal_part") == "normal_part"
            self._parts[self._key].append((attributes["id"], is_solid))

    def _apply_setting(self, setting: str | None, value: str) -> None:
        if self._last_element == "object" and setting == "name":
            self._names[self._key] = value
        elif self._last_element == "volume" and setting == "volume_type":
            self._volumes[self._key][-1].is_solid = value == "ModelPart"
        elif self._last_element == "volume" and setting == "modifier" and value == "1":
            self._volumes[self._key][-1].is_solid = False
