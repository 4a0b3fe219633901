"""What columns without names mean, as far as their values leave little doubt."""

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.colors import unit_colors
from workbench.io.properties import widened

# Normals are often written with only two or three decimals.
_UNIT_TOLERANCE = 0.01
_SAMPLE_SIZE = 10_000


def unnamed_data(columns: list[np.ndarray], advice: str, *, suffix: str = "") -> dict[str, np.ndarray]:
    """The vertex data in columns (V,) whose first three are taken for x, y and z.

    Args:
        advice: How to settle it if the first three may be something else.
        suffix: The file's, since some fix the order of the columns.
    """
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

    if rest and _counts_rows(columns[0], columns[1]):
        raise FileFormatError(
            f"the first of the {len(columns)} columns may be x or may number the points; {advice}"
        )
    if len(columns[0]) == 3 and len(rest) > 1:
        raise FileFormatError(
            f"3 rows of {len(columns):,} values may be 3 points or the x, y and z of {len(columns):,}; "
            "save the points one to a row"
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


def _counts_rows(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a column rises in whole numbers: by ones, or by any steps beside coordinates with fractions."""
    steps = np.diff(first.astype(np.float64))
    if len(steps) < 2 or (first % 1 != 0).any() or (steps <= 0).any():
        return False
    return bool((steps == 1).all() or (second % 1 != 0).any())
