"""The choice of a scale and an offset, by which LAS stores each coordinate as a 32-bit integer."""

import math
from collections.abc import Iterator

import numpy as np

_MAX_STEPS = 2e9  # From the center. The rest of int32's range lets the offset be a round number.
_USUAL_EXPONENT = -2  # Centimeters
_MIN_EXPONENT = -300
_SAMPLE_SIZE = 1000

Grid = tuple[float, float]  # A scale and an offset


def quantize(values: np.ndarray, preferred: Grid | None) -> tuple[np.ndarray, Grid]:
    """The coordinates (V,) along one axis as int32, and their grid.

    That is the `preferred` grid if the values lie on it, or else the coarsest decimal one that they lie on,
    or else the finest decimal one that spans them.
    """
    values = values.astype(np.float64)
    sample = values[:: len(values) // _SAMPLE_SIZE + 1]
    for grid in [*([preferred] if preferred else []), *_decimal_grids(values)]:
        if _lies_on(sample, grid) and _lies_on(values, grid):
            break
    return _steps(values, grid).astype(np.int32), grid


def _decimal_grids(values: np.ndarray) -> Iterator[Grid]:
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    if low == high:
        yield 10.0**_USUAL_EXPONENT, low
        return
    finest = max(math.ceil(math.log10(high - low) - math.log10(2 * _MAX_STEPS)), _MIN_EXPONENT)
    offset = round((low + high) / 2, -(finest + 8))
    for exponent in range(max(finest, min(_USUAL_EXPONENT, finest + 8)), finest - 1, -1):
        yield float(f"1e{exponent}"), offset


def _steps(values: np.ndarray, grid: Grid) -> np.ndarray:
    return np.rint((values - grid[1]) / grid[0])


def _lies_on(values: np.ndarray, grid: Grid) -> bool:
    """Whether a reader would get the values back, to within the rounding of float64."""
    steps, limits = _steps(values, grid), np.iinfo(np.int32)
    read_back = steps * grid[0] + grid[1]
    tolerance = 2 * np.spacing(np.maximum(abs(values), abs(grid[1])))
    return bool(
        ((abs(read_back - values) <= tolerance) & (steps >= limits.min) & (steps <= limits.max)).all()
    )
