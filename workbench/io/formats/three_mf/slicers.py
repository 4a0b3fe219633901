"""The shapes in a slicer's 3MF project that are not part of the model.

Slicers store negative volumes, modifiers, and support blockers and enforcers as ordinary meshes, and say
elsewhere what they are.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.three_mf.package import Attributes, Key, Package, Use

# Those of PrusaSlicer and its relatives, and of Bambu Studio and OrcaSlicer
_SETTINGS = ("metadata/slic3r_pe_model.config", "metadata/model_settings.config")
_CURA_HELPERS = ("cura:infill_mesh", "cura:cutting_mesh", "cura:anti_overhang_mesh", "cura:support_mesh")


@dataclass
class _Volume:
    """A range of an object's triangles."""

    first: int
    last: int
    is_solid: bool = True


class SlicerSettings:
    """What slicers say of a package's objects. For a file of any other program, nothing."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._names: dict[Key, str] = {}
        self._volumes: dict[Key, list[_Volume]] = defaultdict(list)
        # Each component's id, and whether it is solid
        self._parts: dict[Key, list[tuple[str, bool]]] = defaultdict(list)
        self._key = (package.root, "")
        self._owner = ""  # The element that the next metadata describes
        for name in _SETTINGS:
            package.parse(name, self._start)

    def name(self, key: Key) -> str:
        return self._names.get(key, "")

    def is_helper(self, key: Key) -> bool:
        """Whether a whole object only steers Cura."""
        metadata = self._package.objects[key].metadata
        return any(metadata.get(name, "").lower() == "true" for name in _CURA_HELPERS)

    def solid_components(self, key: Key) -> list[Use]:
        components, parts = self._package.objects[key].components, self._parts[key]
        # One mesh may serve twice, as a solid and as a cutter, so the order counts where it can.
        if [number for number, _ in parts] == [use.key[1] for use in components]:
            return [use for use, (_, is_solid) in zip(components, parts, strict=True) if is_solid]
        solid = dict(parts)
        return [
            use for use in components if solid.get(use.key[1], self._package.find(use.key).kind != "other")
        ]

    def solid(self, key: Key, part: Contents) -> Contents:
        """An object's mesh without the volumes that are not solid, and without their vertices."""
        kept = np.ones(len(part.faces), bool)
        for volume in self._volumes[key]:
            if not volume.is_solid:
                if not 0 <= volume.first <= volume.last < len(kept):
                    raise FileFormatError(
                        f"the slicer's settings name triangles that object {key[1]!r} does not have"
                    )
                kept[volume.first : volume.last + 1] = False
        if kept.all():
            return part
        faces, vertices = part.faces[kept], np.arange(len(part.verts))
        stays = np.isin(vertices, faces) | ~np.isin(vertices, part.faces)
        removed_before = np.searchsorted(vertices[~stays], faces)
        vertex_data = {name: values[stays] for name, values in part.vertex_data.items()}
        face_data = {name: values[kept] for name, values in part.face_data.items()}
        return Contents(part.verts[stays], faces - removed_before, vertex_data, face_data)

    def _start(self, element: str, attributes: Attributes) -> None:
        if element == "metadata":
            self._describe(attributes.get("key"), attributes.get("value", ""))
            return
        self._owner = element
        if element == "object":
            self._key = (self._package.root, attributes["id"])
        elif element == "volume":
            self._volumes[self._key].append(_Volume(int(attributes["firstid"]), int(attributes["lastid"])))
        elif element == "part":
            is_solid = attributes.get("subtype", "normal_part") == "normal_part"
            self._parts[self._key].append((attributes["id"], is_solid))

    def _describe(self, setting: str | None, value: str) -> None:
        if self._owner == "object" and setting == "name":
            self._names[self._key] = value
        elif self._owner == "volume" and setting == "volume_type":
            self._volumes[self._key][-1].is_solid = value == "ModelPart"
        elif self._owner == "volume" and setting == "modifier" and value == "1":
            self._volumes[self._key][-1].is_solid = False
