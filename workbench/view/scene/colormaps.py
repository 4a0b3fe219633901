"""The user's color maps, and a color for each class."""

import colorsys
import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from workbench.view.scene import palette

_NUM_STOPS = 33
# A matplotlib map with at most so many colors is a set for classes, rather than a ramp.
_MAX_QUALITATIVE = 20


def as_hex(color: Any) -> str:
    """Any color that matplotlib knows, as "#rrggbb". Raises ValueError for anything else."""
    from matplotlib.colors import to_hex

    return to_hex(color)


def ramp_of(cmap: Any) -> tuple[str, ...]:
    """The stops of a matplotlib color map, of its name in any letter case, or of a list of colors.

    Raises ValueError or TypeError for anything else.
    """
    from matplotlib import colormaps
    from matplotlib.colors import Colormap

    if isinstance(cmap, str):
        known = {name.lower(): name for name in colormaps} | {name: name for name in colormaps}
        if (name := known.get(cmap, known.get(cmap.lower()))) is None:
            raise ValueError(cmap)
        cmap = colormaps[name]
    if isinstance(cmap, Colormap):
        cmap = cmap(np.linspace(0, 1, cmap.N if cmap.N <= _MAX_QUALITATIVE else _NUM_STOPS))
    if len(stops := tuple(map(as_hex, cmap))) < 2:
        raise ValueError(cmap)
    return stops


def class_colors(labels: Collection[int], cmap: Any) -> dict[int, str]:
    """A different color for each label. A small label keeps its color whichever others are present."""
    colors = palette.CLASSES if cmap is None else ramp_of(cmap)
    chosen = {label: color for label, color in palette.IGNORED_CLASSES.items() if label in labels}
    rest = sorted(label for label in labels if label not in chosen)
    if len(colors) == _NUM_STOPS:
        channels = palette.along(colors, np.linspace(0, 1, len(rest)))
        return chosen | {label: as_hex(rgb / 255) for label, rgb in zip(rest, channels, strict=True)}
    slots = {label: label for label in rest if 0 <= label < len(colors)}
    free = (slot for slot in itertools.count() if slot not in labels or slot >= len(colors))
    slots |= {label: next(free) for label in rest if label not in slots}
    return chosen | {
        label: colors[slot] if slot < len(colors) else _extra_color(slot) for label, slot in slots.items()
    }


def _extra_color(slot: int) -> str:
    """Steps of the golden ratio keep any number of hues well apart."""
    channels = colorsys.hsv_to_rgb(slot * 0.618034 % 1, 0.4 + 0.2 * (slot % 3), 0.95 - 0.3 * (slot % 2))
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
