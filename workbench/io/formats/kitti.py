"""The reader of LiDAR scans that are bare rows of float32, as those of KITTI and nuScenes are.

Such a file has no header. Only its values show how many columns it has, and whether it is a scan at all.
"""

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnChoice
from workbench.io.columns import require_position_columns, vertex_data_from_names
from workbench.io.contents import Contents, no_faces
from workbench.io.source import NoGeometryError, Source

_KITTI = ["x", "y", "z", "intensity"]
_NUSCENES = [*_KITTI, "ring"]
_MAX_RING = 255
_WIDTHS = range(3, 9)
_SAMPLE_SIZE = 20_000
# Other data, read as float32, has exponents of every size. Small integers become numbers below 1e-38.
_SMALLEST, _LARGEST, _MAX_IMPLAUSIBLE_SHARE = 1e-30, 1e20, 0.02
_ADVICE = 'if it holds rows of float32, name every column, as in columns="x y z intensity time"'


def read_kitti(source: Source) -> Contents:
    """A point for each row. The columns are those of `columns=`, or else KITTI's four or nuScenes' five."""
    if len(source.data) % 4:
        raise NoGeometryError("its size is not that of float32 values; it is truncated, or is no LiDAR scan")
    values = np.frombuffer(source.data, "<f4")
    sizes = abs(values[:_SAMPLE_SIZE])
    is_implausible = ((sizes > 0) & (sizes < _SMALLEST)) | ((sizes > _LARGEST) & np.isfinite(sizes))
    if is_implausible.mean() > _MAX_IMPLAUSIBLE_SHARE:
        raise NoGeometryError("its bytes are not the float32 values of a LiDAR scan, such as KITTI's")
    names = _guess_names(values, source.name) if source.columns is None else _given_names(source.columns)
    if len(values) % len(names):
        raise FileFormatError(f"its {len(values):,} values do not make rows of the {len(names)} in columns=")
    table, positions = values.reshape(-1, len(names)), require_position_columns(names)
    others = {name: table[:, index] for index, name in enumerate(names) if name and index not in positions}
    return Contents(table.take(positions, axis=1), no_faces(), vertex_data_from_names(others))


def _given_names(choice: ColumnChoice) -> list[str]:
    if choice.mapping or choice.has_ellipsis:
        raise FileFormatError(f"a .bin file does not say how many columns it has; {_ADVICE}")
    return choice.column_names(len(choice.names), None)


def _guess_names(values: np.ndarray, file_name: str) -> list[str]:
    layouts = [_NUSCENES] if file_name.lower().endswith(".pcd.bin") else [_KITTI, _NUSCENES]
    fitting = [names for names in layouts if _fits(values, names) and _is_row_length(values, len(names))]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise FileFormatError(f"it may have KITTI's 4 columns or nuScenes' 5; {_ADVICE}")
    raise NoGeometryError(
        f"its {len(values):,} values fit neither KITTI's 4 columns (x y z intensity) nor nuScenes' 5 (and "
        f"ring), so it is truncated or has other columns; {_ADVICE}"
    )


def _fits(values: np.ndarray, names: list[str]) -> bool:
    """Whether the values make whole rows, with no negative intensity, and with rings that number lasers."""
    if len(values) % len(names):
        return False
    table = values.reshape(-1, len(names))
    rings = table[:, len(_KITTI) :]
    is_ring = (rings == rings.round()) & (rings >= 0) & (rings <= _MAX_RING)
    return bool(is_ring.all() and not (table[:, _KITTI.index("intensity")] < 0).any())


def _is_row_length(values: np.ndarray, width: int) -> bool:
    """Whether values that are `width` apart are about as alike as those at any other distance."""
    sample = values[:_SAMPLE_SIZE]
    ranks = np.sort(sample).searchsorted(sample)  # Unlike the values, these have no outliers and no NaN.
    steps = {
        other: abs(ranks[other:] - ranks[:-other]).mean()
        for other in _WIDTHS
        if len(values) % other == 0 and other < len(values)
    }
    chance = max(4 / np.sqrt(len(sample)), 0.1)
    # Some scanners alternate between two banks of lasers, so that every second row is the more alike.
    return all(
        step >= steps.get(width, 0) * (0.25 if other % width == 0 else 1 - chance)
        for other, step in steps.items()
    )
