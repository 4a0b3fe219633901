"""Turns the materials, colors and UVs that a 3MF object's triangles refer to into face and vertex data."""

import re

import numpy as np

from workbench.io.contents import Contents
from workbench.io.formats.three_mf.package import ModelObject, PropertyGroup, ResourceKey
from workbench.io.scene_parts import NameTable
from workbench.io.source import reraise_as_format_error


class PropertyTables:
    """The property groups of a package, as arrays. Unknown groups and missing entries give no data."""

    def __init__(self, groups: dict[ResourceKey, PropertyGroup]) -> None:
        self._groups = groups
        self._tables: dict[ResourceKey, dict[str, np.ndarray]] = {}
        self.materials = NameTable()

    def add_data(self, part: Contents, model_object: ModelObject) -> Contents:
        """Add the properties of an object to `part`, which is its mesh."""
        count = len(part.faces)
        explicit = {key: np.reshape(numbers, (-1, 4)) for key, numbers in model_object.properties.items()}
        references = [(key, rows[:, 0], rows[:, 1:]) for key, rows in explicit.items()]
        rest = np.setdiff1d(np.arange(count), np.concatenate([[], *(faces for _, faces, _ in references)]))
        default_group, default_index = model_object.default_property
        references.append((default_group, rest, np.full((len(rest), 3), default_index)))

        corner_data = {"material": np.full((count, 3), -1)}
        for key, faces, indices in references:
            for name, table in self._table(key).items():
                if (is_valid := ((indices >= 0) & (indices < len(table))).all(1)).any():
                    if name not in corner_data:
                        corner_data[name] = np.full((count, 3, table.shape[1]), np.nan, np.float32)
                    corner_data[name][faces[is_valid]] = table[indices[is_valid]]
        colors = corner_data.pop("colors", None)
        part = part._replace(face_data=corner_data | {"material": corner_data["material"][:, 0]})
        return part if colors is None else _with_colors(part, colors)

    def _table(self, key: ResourceKey) -> dict[str, np.ndarray]:
        """A group's values by the name of the data, with a row for each entry."""
        if key in self._groups and key not in self._tables:
            element, entries = self._groups[key]
            with reraise_as_format_error(f"the property group {key[1]!r} is damaged"):
                if element == "tex2coord":
                    table = {"uv": np.array([[float(entry["u"]), float(entry["v"])] for entry in entries])}
                elif element == "color":
                    table = {"colors": np.array([_rgba(entry.get("color", "")) for entry in entries])}
                else:
                    table = {
                        "material": np.array([self.materials.index(entry.get("name")) for entry in entries]),
                        "colors": np.array([_rgba(entry.get("displaycolor", "")) for entry in entries]),
                    }
            self._tables[key] = table
        return self._tables.get(key, {})


def _rgba(text: str) -> list[float]:
    if not re.fullmatch(r"#([0-9A-Fa-f]{2}){3,4}", text):
        return [np.nan] * 4
    return [level / 255 for level in bytes.fromhex(text[1:].ljust(8, "F"))]


def _with_colors(part: Contents, corner_colors: np.ndarray) -> Contents:
    """Store corner colors (F, 3, 4) on the faces, or on the vertices if they blend and have no seams."""
    face_colors = corner_colors[:, 0]
    if not np.array_equal(corner_colors, face_colors[:, None].repeat(3, axis=1), equal_nan=True):
        corners = part.faces.clip(0, len(part.verts) - 1)
        vertex_colors = np.full((len(part.verts), 4), np.nan, np.float32)
        vertex_colors[corners] = corner_colors
        if np.array_equal(vertex_colors[corners], corner_colors, equal_nan=True):
            return part._replace(vertex_data={"colors": vertex_colors})
        face_colors = corner_colors.mean(1)
    return part._replace(face_data={**part.face_data, "colors": face_colors})
