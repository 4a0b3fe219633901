"""The colours of the 3D view, chosen to read on both light and dark pages.

Quantities use one blue ramp, which leaves the warm hues to the faults. The marks follow Okabe and Ito's
colour-blind-safe set, and each kind has a symbol of its own, so that no reading rests on hue alone.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Marker:
    """How a point is drawn. The size is in pixels.

    plotly cuts its symbols out of the browser's fonts. Its "x" is left out, because many machines lack it.
    """

    colour: str
    symbol: Literal["circle", "square", "diamond", "cross", "diamond-open", "circle-open"]
    size: float


SURFACE = "#c9d1dc"
CLOUD = "#7f93ad"
OUTLINE = "#1b2230"
RAMP = ("#f4f6f8", "#d3e6f4", "#94c6ea", "#4a9ad9", "#1f5cb5")
DOWNHILL = "#6a3de0"
UPHILL = "#9aa3b2"

NONFINITE_VERTEX = Marker("#e8491d", "circle", 11)
INVALID_FACE = Marker("#f5a300", "diamond", 17)
DEGENERATE_FACE = Marker("#f0e442", "square", 12)
DUPLICATE_FACE = Marker("#f06eb8", "cross", 14)
FAR_VERTEX = Marker("#b9783f", "diamond-open", 20)
NONFINITE_GRADIENT = Marker("#b5179e", "circle-open", 15)
NEIGHBOUR = Marker("#00b884", "circle", 6)
SELECTED = Marker("#ffffff", "circle", 11)


def rgb(colour: str) -> NDArray[np.float64]:
    """The channels (3,), from 0 to 255, of a colour written as "#rrggbb"."""
    return np.array(list(bytes.fromhex(colour[1:])), dtype=np.float64)


def ramp(levels: NDArray[np.floating]) -> NDArray[np.float64]:
    """The ramp's channels (N, 3) at levels (N,) from 0 to 1."""
    stops = np.linspace(0, 1, len(RAMP))
    channels = np.stack([rgb(colour) for colour in RAMP], -1)
    return np.stack([np.interp(levels, stops, channel) for channel in channels], -1)
