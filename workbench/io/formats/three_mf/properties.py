"""The materials, colors and UVs of a 3MF object's triangles."""

import re

import numpy as np

from workbench.io.contents import Contents
from workbench.io.formats.three_mf.package import Group, Key, Object
from workbench.io.scene_parts import NameTable
from workbench.io.source import reraise_as_format_error


class Properties:
    """Looks up what triangles name. Groups of other kinds, and entries that are missing, give nothing."""

    def __init__(self, groups: dict[Key, Group]) -> None:
        self._groups = groups
        self._tables: dict[Key, dict[str, np.ndarray]] = {}
        self.materials = NameTable()

    def applied(self, part: Contents, found: Object) -> Contents:
        """The object's mesh with its properties as data."""
        count = len(part.faces)
        named = {key: np.reshape(numbers, (-1, 4)) for key, numbers in found.properties.items()}
        plain = np.setdiff1d(np.arange(count), np.concatenate([[], *(rows[:, 0] for rows in named.values())]))
        uses = [(key, rows[:, 0], rows[:, 1:]) for key, rows in named.items()]
        uses.append((found.default[0], plain, np.full((len(plain), 3), found.default[1])))

        corner_data = {"material": np.full((count, 3), -1)}
        for key, faces, indices in uses:
            for name, table in self._table(key).items():
                if (is_there := ((indices >= 0) & (indices < len(table))).all(1)).any():
                    if name not in corner_data:
                        corner_data[name] = np.full((count, 3, table.shape[1]), np.nan, np.float32)
                    corner_data[name][faces[is_there]] = table[indices[is_there]]
        colors = corner_data.pop("colors", None)
        part = part._replace(face_data=corner_data | {"material": corner_data["material"][:, 0]})
        return part if colors is None else _with_colors(part, colors)

    def _table(self, key: Key) -> dict[str, np.ndarray]:
        """A group's values by the name of the data, with a row for each entry."""
        if key in self._groups and key not in self._tables:
            element, entries = self._groups[key]
            with reraise_as_format_error(f"the property group {key[1]!r} is damaged"):
                if element == "tex2coord":
                    table = {"uv": np.array([[float(entry["u"]), float(entry["v"])] for entry in entries])}
                elif element == "color":
                    table = {"colors": np.array([_color(entry.get("color", "")) for entry in entries])}
                else:
                    table = {
                        "material": np.array([self.materials.index(entry.get("name")) for entry in entries]),
                        "colors": np.array([_color(entry.get("displaycolor", "")) for entry in entries]),
                    }
            self._tables[key] = table
        return self._tables.get(key, {})


def _color(text: str) -> list[float]:
    if not re.fullmatch(r"#([0-9A-Fa-f]{2}){3,4}", text):
        return [np.nan] * 4
    return [level / 255 for level in bytes.fromhex(text[1:].ljust(8, "F"))]


def _with_colors(part: Contents, corner_colors: np.ndarray) -> Contents:
    """Colors (F, 3, 4) for the faces, or for the vertices if they blend across faces and agree there."""
    face_colors = corner_colors[:, 0]
    if not np.array_equal(corner_colors, face_colors[:, None].repeat(3, axis=1), equal_nan=True):
        corners = part.faces.clip(0, len(part.verts) - 1)
        vertex_colors = np.full((len(part.verts), 4), np.nan, np.float32)
        vertex_colors[corners] = corner_colors
        if np.array_equal(vertex_colors[corners], corner_colors, equal_nan=True):
            return part._replace(vertex_data={"colors": vertex_colors})
        face_colors = corner_colors.mean(1)
    return part._replace(face_data={**part.face_data, "colors": face_colors})
