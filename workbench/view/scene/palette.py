"""The colors of the viewers, chosen to read on both light and dark pages.

Quantities use a cool ramp, which leaves the warm hues to the faults. The marks follow Okabe and Ito's
color-blind-safe set, and each kind has a symbol of its own, so that no reading rests on hue alone.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

# These are the symbols that plotly can draw in 3D on every machine.
Symbol = Literal["circle", "square", "diamond", "cross", "circle-open", "square-open", "diamond-open"]


@dataclass(frozen=True)
class Marker:
    """How a point is drawn. The size is in pixels."""

    color: str
    symbol: Symbol
    size: float


@dataclass(frozen=True)
class Swatch:
    """How a legend shows what is not a point: painted faces, an edge, or a vector's two-colored line."""

    color: str
    symbol: Literal["patch", "line", "needle"]


SURFACE = "#ccd3de"
CLOUD = "#7f93ad"
DEPTH = ("#4a5b7a", "#b6c5dc")
OUTLINE = "#1b2230"
RAMP = ("#f6f8dc", "#c4e6bd", "#79cbbf", "#3aa3c6", "#2b6fba", "#3a49a8")
DIVERGING = ("#245aa8", "#7db4dc", "#f3f3f1", "#dcb26e", "#8f5412")
# Dots have no shading to set them off from the page, so their ramps keep away from white.
FOR_DOTS: dict[tuple[str, ...], tuple[str, ...]] = {
    RAMP: ("#c3d96b", *RAMP[2:]),
    DIVERGING: ("#245aa8", "#5c9fd4", "#b4b9c1", "#d9a24a", "#8f5412"),
}
CURVES = ("#3b82d0", "#009e73", "#e69f00", "#8b5cf6", "#cc79a7", "#56b4e9", "#a0783c")
# For the structures that are drawn over the main one.
STRUCTURES = ("#f0a13c", "#3b82d0", "#009e73", "#cc79a7", "#8b5cf6", "#56b4e9", "#a0783c")
CLASSES = (
    *("#4a86d0", "#f2963a", "#45a868", "#de5a5a", "#9877d6", "#a87850", "#ee94c4", "#c9c23c", "#3fc1cf"),
    *("#1f4e8c", "#ffd08a", "#a8dc8c", "#8c2d3c", "#d0c0f4", "#5c4a2e", "#0f6e5c", "#a9d0f5", "#f5e663"),
    *("#5b3a99", "#f6b8a8"),
)
# Labels that by custom mean "ignore" recede in gray.
IGNORED_CLASSES = {-1: "#8d939e", 255: "#5d626c", -100: "#b9bec7"}
ALARM = "#e8491d"
TANGLE = "#d81b60"
HEAD = "#975cff"
WIRE = "#7b8596"
TAIL = "#9aa3b2"

DEFECTS = {
    "nonfinite_vertices": Marker(ALARM, "circle", 10),
    "far_vertices": Marker("#b9783f", "diamond-open", 20),
    "unreferenced_vertices": Marker("#56b4e9", "circle-open", 13),
    "duplicate_vertices": Marker("#f7b6d9", "circle", 8),
    "nonmanifold_vertices": Marker("#0072b2", "diamond", 15),
    "nonfinite_data": Marker("#c516ab", "square-open", 11),
    "invalid_index_faces": Marker("#f5a300", "diamond", 17),
    "nonfinite_faces": Marker("#f7a283", "circle", 0),
    "degenerate_faces": Marker("#f0e442", "square", 12),
    "sliver_faces": Marker("#d9a400", "square-open", 13),
    "duplicate_faces": Marker("#f06eb8", "cross", 14),
    "flipped_faces": Marker("#a8487f", "square", 8),
    "inverted_faces": Marker("#7a5fd0", "diamond-open", 8),
    "self_intersecting_faces": Marker(TANGLE, "diamond", 8),
    "boundary_edges": Marker("#009e73", "circle", 3.5),
    "nonmanifold_edges": Marker("#0072b2", "square", 5),
    "folded_edges": Marker("#f5a300", "cross", 6),
}
OUT_OF_VIEW = Marker("#b9783f", "circle-open", 14)
NONFINITE_VALUE = Marker("#c516ab", "circle-open", 16)
ZERO = Marker("#6f7480", "circle", 5)
EXPLODING = Marker("#ff8a1f", "cross", 15)
NEIGHBOR = Marker("#a98bff", "circle", 6)
OUTLIER = Marker("#e0245e", "diamond", 10)
NEW_FACES = Swatch("#5ec8a0", "patch")
SAMPLE = Marker("#1f5cb5", "circle", 5)
SELECTED = Marker("#ffffff", "circle", 9)
HALO = Marker(HEAD, "circle-open", 30)


def rgb(color: str) -> NDArray[np.float64]:
    """The channels (3,), from 0 to 255, of a color written as "#rrggbb"."""
    return np.array(list(bytes.fromhex(color[1:])), dtype=np.float64)


def along(ramp: tuple[str, ...], levels: NDArray[np.floating]) -> NDArray[np.float64]:
    """A ramp's channels (N, 3) at levels (N,) from 0 to 1."""
    stops = np.linspace(0, 1, len(ramp))
    channels = np.stack([rgb(color) for color in ramp], -1)
    return np.stack([np.interp(levels, stops, channel) for channel in channels], -1)
