"""Rows of different lengths, stored end to end."""

from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """All the rows' `values` (sum(sizes),), and each row's size (N,)."""

    values: np.ndarray
    sizes: np.ndarray


def row_starts(sizes: np.ndarray) -> np.ndarray:
    """The offset (N,) in `values` at which each row begins."""
    return sizes.cumsum() - sizes


def concat_ranges(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """`arange(start, start + size * step, step)` for each of the starts and sizes (N,), concatenated."""
    return np.repeat(starts - step * row_starts(sizes), sizes) + np.arange(0, step * sizes.sum(), step)
