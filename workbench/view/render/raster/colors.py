"""The colors of a layer's elements, as rows (3, N) of red, green and blue from 0 to 255."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Indices
from workbench.view.scene import palette
from workbench.view.scene.layers import TOP_LEVEL, Colors, Levels

Channels = NDArray[np.float32]

# So many neighboring levels share a color.
_LEVELS_PER_COLOR = 64


def channels_of(color: str) -> Channels:
    """One color (3, 1)."""
    return palette.rgb(color).astype(np.float32)[:, None]


def element_colors(colors: Colors | None, plain: str, rows: Indices) -> Channels:
    """The colors (3, N) of some elements (N,), which are `plain` if there are no `colors`."""
    if colors is None:
        return np.broadcast_to(channels_of(plain), (3, len(rows)))
    if isinstance(colors, Levels):
        return ramp_colors(colors, colors.levels[rows])
    return colors.take(rows, axis=0).T.astype(np.float32, order="C")


def ramp_colors(colors: Levels, levels: NDArray) -> Channels:
    """The colors (3, N) of levels (N,), which need not be whole, on the ramp of `colors`."""
    table = _ramp_table(palette.RAMP if colors.scale is None else colors.scale.ramp)
    return table.take(levels.astype(np.int64) // _LEVELS_PER_COLOR, axis=1, mode="clip")


@lru_cache(maxsize=16)
def _ramp_table(ramp: tuple[str, ...]) -> Channels:
    stops = np.linspace(0, 1, TOP_LEVEL // _LEVELS_PER_COLOR + 1)
    return palette.along(ramp, stops).T.astype(np.float32, order="C")
