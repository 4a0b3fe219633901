"""Finds the positions and the vertex data among columns, by their names or else by their values."""

import re

import numpy as np

from workbench.checks import preview
from workbench.errors import FileFormatError
from workbench.io.properties import group_vertex_columns, unit_colors
from workbench.mesh.foreign_data import widen_unsigned

_HEIGHT_NAMES = ["z", "elevation", "elev", "height", "h", "altitude", "alt", "depth"]
_POSITION_WORD = re.compile(r"p|pos|positions?|pts?|points?|coord(inate)?s?|verts?|vertex|vertices|xyz|loc")
# Normals are often written with only two or three decimals.
_UNIT_TOLERANCE = 0.01
_SAMPLE_SIZE = 10_000


def find_position_columns(names: list[str], line: int | None = None) -> list[int] | None:
    """The indices of x, y and z among the names of some columns, or None if the names do not say."""
    lowered = [name.lower() for name in names]
    planes = [("x", "y"), ("easting", "northing"), ("east", "north")]
    groups = [[*plane, height] for plane in planes for height in _HEIGHT_NAMES]
    found = [group for group in groups if set(group) <= set(lowered)][:1] or _axis_name_groups(lowered)
    if not found:
        return None
    if len(found) > 1 or any(lowered.count(name) > 1 for name in found[0]):
        raise FileFormatError(
            "several sets of columns may be the positions; name just one x, y and z, or choose with columns=",
            line=line,
        )
    return [lowered.index(name) for name in found[0]]


def _axis_name_groups(names: list[str]) -> list[list[str]]:
    """Triples of names that differ only in the axis, such as pos_x, pos_y and pos_z, or Points:0 to 2."""
    groups, known = {}, set(names)
    for name in names:
        for pattern, axes in [(r"(.*)x()", "xyz"), (r"()x(.*)", "xyz"), (r"(.*)0(\]?)", "012")]:
            if match := re.fullmatch(pattern, name):
                group = [match[1] + axis + match[2] for axis in axes]
                word = re.sub("[^a-z]", "", "".join(match.groups()))
                is_position = _POSITION_WORD.fullmatch(word) is not None
                may_be_position = axes == "xyz" and word not in ("n", "normal")
                if set(group) <= known and (is_position or may_be_position):
                    groups[tuple(group)] = is_position
    return [list(group) for group, is_position in groups.items() if is_position or not any(groups.values())]


def require_position_columns(names: list[str]) -> list[int]:
    """The indices of x, y and z among the names from `columns=`, which must include them."""
    if (positions := find_position_columns(names)) is None:
        given = preview([repr(name) for name in names if name], 12)
        raise FileFormatError(f"columns= must say which columns are x, y and z, but the names are {given}")
    return positions


def vertex_data_from_names(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Group named columns (V,) into vertex data, for formats that declare no dtypes."""
    vertex_data = group_vertex_columns(columns)
    for name in vertex_data.keys() & {"normals", "uv"}:
        vertex_data[name] = vertex_data[name].astype(np.float32)
    return vertex_data


def guess_vertex_data(columns: list[np.ndarray], advice: str, *, suffix: str = "") -> dict[str, np.ndarray]:
    """Guess from their values what unnamed columns (V,) hold. The first three are x, y and z.

    Args:
        advice: Ends the error if the first column may be an id. "{example}" becomes a value of `columns=`.
        suffix: The file's suffix, since some formats fix the order of the columns.
    """
    if len(columns) == 3:
        return {}
    has_fixed_order = suffix in (".xyzn", ".xyzrgb")
    rest = dict(enumerate(columns[3:], start=3))  # The columns that have no meaning yet, by index
    vertex_data = {}

    def pop_three(start: int) -> np.ndarray:
        return np.column_stack([rest.pop(start + offset) for offset in range(3)])

    if suffix == ".xyzn" and len(columns) == 6:
        vertex_data["normals"] = pop_three(3).astype(np.float32)
    elif suffix == ".xyzrgb" and len(columns) == 6:
        vertex_data["colors"] = unit_colors(pop_three(3).astype(np.float32))
    elif suffix == ".pts" and len(columns) == 7:
        vertex_data["colors"] = unit_colors(pop_three(4))
    # Other runs of three can be of unit length too, if the normals lie along an axis.
    starts = [start for start in rest if start + 2 in rest and has_unit_length(columns[start : start + 3])]
    if starts:
        aligned_starts = [start for start in starts if start % 3 == 0]
        vertex_data["normals"] = pop_three((aligned_starts or starts)[0]).astype(np.float32)
    for is_channel in (_is_byte, _is_fraction):
        channels = [index for index, values in rest.items() if is_channel(values)]
        is_rgba = len(channels) == 4 and channels[3] == channels[0] + 3
        if is_rgba and (rest[channels[3]] == 255).all():  # An opaque alpha says nothing.
            del rest[channels.pop()]
        if "colors" not in vertex_data and len(channels) == 3 and channels[2] == channels[0] + 2:
            vertex_data["colors"] = unit_colors(pop_three(channels[0]))

    # Any three columns between 0 and 1 pass for colors, and so would z and two more.
    has_known_layout = not rest and (has_fixed_order or "normals" in vertex_data or _is_byte(columns[3]))
    if not has_known_layout and _may_start_with_ids(columns, format_has_ids=suffix != ".off"):
        names = ["id", "x", "y", "z", *(["..."] if len(columns) > 4 else [])]
        raise FileFormatError(
            f"the first of the {len(columns)} columns may be x or may number the points; "
            + advice.format(example=f'columns="{" ".join(names)}"')
        )
    if len(columns[0]) == 3 and len(rest) > 1:
        raise FileFormatError(
            f"3 rows of {len(columns):,} values may be 3 points or the x, y and z of {len(columns):,}; "
            "save the points one to a row, or name the columns with columns="
        )
    for index, values in rest.items():
        vertex_data["intensity" if list(rest) == [3] else f"column_{index}"] = widen_unsigned(values)
    return vertex_data


def has_unit_length(columns: list[np.ndarray]) -> bool:
    """Whether three columns (V,) are of unit length, wherever they are neither zero nor NaN."""
    sample = np.column_stack([values[:: len(values) // _SAMPLE_SIZE + 1] for values in columns])
    lengths = np.linalg.norm(sample.astype(np.float64), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and bool((abs(lengths - 1) < _UNIT_TOLERANCE).all())


def _is_byte(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 255) & (values % 1 == 0)).all())


def _is_fraction(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _may_start_with_ids(columns: list[np.ndarray], format_has_ids: bool) -> bool:
    """Whether the first column counts by ones, or is whole where the coordinates after it have fractions.

    The second test applies only if `format_has_ids`, which says that the format often has a column of ids.
    """
    is_whole = [not (values[np.isfinite(values)] % 1).any() for values in columns[:5]]
    if not (is_whole[0] and np.isfinite(columns[0]).any()):
        return False
    steps = np.diff(columns[0].astype(np.float64))
    is_counter = len(steps) > 1 and bool((steps == 1).all())
    has_two_ids = is_whole[2:] == [False] * 3
    return is_counter or (format_has_ids and (not is_whole[1] or has_two_ids))
