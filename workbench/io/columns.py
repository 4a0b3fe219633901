"""What columns mean: by their names, or else as far as their values leave little doubt."""

import numpy as np

from workbench.checks import preview
from workbench.errors import FileFormatError
from workbench.io.colors import unit_colors
from workbench.io.formats.table.header import position_columns
from workbench.io.properties import grouped, widened

# Normals are often written with only two or three decimals.
_UNIT_TOLERANCE = 0.01
_SAMPLE_SIZE = 10_000


def chosen_positions(names: list[str]) -> list[int]:
    """Which are x, y and z among the names that `columns=` gave."""
    if (positions := position_columns(names)) is None:
        given = preview([repr(name) for name in names if name], 12)
        raise FileFormatError(f"columns= must say which columns are x, y and z, but the names are {given}")
    return positions


def named_data(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The vertex data in columns (V,) that have names, and no declared types."""
    vertex_data = grouped(columns)
    for name in vertex_data.keys() & {"normals", "uv"}:
        vertex_data[name] = vertex_data[name].astype(np.float32)
    return vertex_data


def unnamed_data(columns: list[np.ndarray], advice: str, *, suffix: str = "") -> dict[str, np.ndarray]:
    """The vertex data in columns (V,) whose first three are taken for x, y and z.

    Args:
        advice: How to settle it if the first three may be something else. "{example}" is one of `columns=`.
        suffix: The file's, since some fix the order of the columns.
    """
    if len(columns) == 3:
        return {}
    has_fixed_order = suffix in (".xyzn", ".xyzrgb")
    rest, vertex_data = dict(list(enumerate(columns))[3:]), {}

    def pop(start: int) -> np.ndarray:
        return np.column_stack([rest.pop(start + offset) for offset in range(3)])

    if suffix == ".xyzn" and len(columns) == 6:
        vertex_data["normals"] = pop(3).astype(np.float32)
    elif suffix == ".xyzrgb" and len(columns) == 6:
        vertex_data["colors"] = unit_colors(pop(3).astype(np.float32))
    elif suffix == ".pts" and len(columns) == 7:
        vertex_data["colors"] = unit_colors(pop(4))
    # Other runs of three can be of unit length too, if the normals lie along an axis.
    starts = [start for start in rest if start + 2 in rest and are_normals(columns[start : start + 3])]
    if starts := [start for start in starts if (start - 3) % 3 == 0] or starts:
        vertex_data["normals"] = pop(starts[0]).astype(np.float32)
    for is_channel in (_is_byte, _is_fraction):
        run = [index for index, values in rest.items() if is_channel(values)]
        if len(run) == 4 and run[3] == run[0] + 3 and (rest[run[3]] == 255).all():  # An opaque alpha
            del rest[run.pop()]
        if "colors" not in vertex_data and len(run) == 3 and run[2] == run[0] + 2:
            vertex_data["colors"] = unit_colors(pop(run[0]))

    # Any three columns between 0 and 1 pass for colors, and so would z and two more.
    is_explained = not rest and (has_fixed_order or "normals" in vertex_data or _is_byte(columns[3]))
    if not is_explained and _may_start_with_ids(columns, is_usual=suffix != ".off"):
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
        vertex_data["intensity" if list(rest) == [3] else f"column_{index}"] = widened(values)
    return vertex_data


def are_normals(columns: list[np.ndarray]) -> bool:
    """Whether three columns (V,) are of unit length, wherever they are neither zero nor NaN."""
    sample = np.column_stack([values[:: len(values) // _SAMPLE_SIZE + 1] for values in columns])
    lengths = np.linalg.norm(sample.astype(np.float64), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and bool((abs(lengths - 1) < _UNIT_TOLERANCE).all())


def _is_byte(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 255) & (values % 1 == 0)).all())


def _is_fraction(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _may_start_with_ids(columns: list[np.ndarray], is_usual: bool) -> bool:
    """Whether the first column counts by ones, or is whole where coordinates after it have fractions.

    Only the first sign counts where ids are not usual in the format.
    """
    is_whole = [not (values[np.isfinite(values)] % 1).any() for values in columns[:5]]
    if not (is_whole[0] and np.isfinite(columns[0]).any()):
        return False
    steps = np.diff(columns[0].astype(np.float64))
    is_counter = len(steps) > 1 and bool((steps == 1).all())
    has_two_ids = is_whole[2:] == [False] * 3
    return is_counter or (is_usual and (not is_whole[1] or has_two_ids))
