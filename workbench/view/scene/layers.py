"""What to draw, as plain arrays. The page, the plotly figure and the PNG are all made from a `Scene`.

A scene is always safe to draw: its positions are finite float32 or float64 in the user's own coordinates, and
its faces name positions that exist. Its arrays are never written to, and one that has not changed since the
last scene is usually the same object.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats, Indices
from workbench.view.model.camera import Camera, Up
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Element
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.scale import Scale

# A level is a place on a color ramp, from 0 to TOP_LEVEL, or a code for a value that is off the ramp.
TOP_LEVEL, ZERO_LEVEL, NONFINITE_LEVEL = 65533, 65534, 65535


@dataclass(frozen=True, eq=False)
class Levels:
    """A level (N,) for each element, on the ramp of a scale. The scale is None if every level is a code.

    A face is `palette.NONFINITE_VALUE` if any corner has NONFINITE_LEVEL, and `palette.ZERO` if all have
    ZERO_LEVEL. Elsewhere ZERO_LEVEL counts as 0.
    """

    levels: NDArray[np.uint16]
    scale: Scale | None


# Levels, or red, green and blue (N, 3) from 0 to 255.
Colors = Levels | NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Surface:
    """Triangles (F, 3) over positions (N, 3), which stand for the user's `face_ids` (F,) and `ids` (N,).

    Attributes:
        color: Of the whole surface, unless it has `colors`.
        colors: One for each `element`.
        element: What a click on it selects: "vertex" or "face".
        raised: Whether it is a patch, drawn over the surface that it coincides with.
        opacity: Below 1, the surface also shows faintly through whatever hides it.
        wireframe: Whether its edges are drawn over it.
        smooth: Whether its normals are interpolated, rather than those of the faces.
        face_normals: Unit normals (F, 3) to shade the faces by, in place of their own.
        structure: The name of the structure that it belongs to.
    """

    name: str
    positions: Floats
    faces: Indices
    ids: Indices
    face_ids: Indices
    color: str
    colors: Colors | None = None
    element: Element = "vertex"
    raised: bool = False
    opacity: float = 1.0
    wireframe: bool = False
    smooth: bool = False
    face_normals: Floats | None = None
    structure: str = ""


@dataclass(frozen=True, eq=False)
class Points:
    """Markers at positions (N, 3), which stand for the elements `ids`: (N,), or (N, 2) for edges.

    Attributes:
        colors: One for each point, in place of the marker's.
        raised: Whether they are marks, drawn unlit over the surface that they lie on. If not, they are the
            points of a cloud, which are shaded by depth.
        xray: Whether they also show faintly through whatever hides them.
    """

    name: str
    positions: Floats
    ids: Indices
    marker: Marker
    element: Element = "vertex"
    colors: Colors | None = None
    raised: bool = True
    xray: bool = False
    opacity: float = 1.0
    structure: str = ""

    @property
    def outlined(self) -> bool:
        """An outline would swallow a small marker's color."""
        return self.raised and self.marker.size >= 6


@dataclass(frozen=True, eq=False)
class Lines:
    """Segments (N, 2, 3), with a width in pixels."""

    name: str
    segments: Floats
    color: str
    width: float
    xray: bool = False
    structure: str = ""


Layer = Surface | Points | Lines


@dataclass(frozen=True)
class LegendEntry:
    """A symbol of the legend, with its label and a count or a scale in plain text."""

    sign: Marker | Swatch
    label: str
    value: str = ""
    structure: str = ""


@dataclass
class Drawing:
    """Some layers, in drawing order, and what a reader needs to understand them."""

    layers: list[Layer] = field(default_factory=list)
    legend: list[LegendEntry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scales: list[Scale] = field(default_factory=list)

    def __add__(self, other: "Drawing") -> "Drawing":
        scales = list(dict.fromkeys(self.scales + other.scales))
        return Drawing(
            self.layers + other.layers, self.legend + other.legend, self.notes + other.notes, scales
        )


@dataclass(frozen=True)
class Cell:
    """One viewport of a grid, and the names of the structures in it. An overlay is one cell with no title."""

    title: str
    structures: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Plane:
    """It hides each point p, in radii from the frame's center, with `normal @ p > offset`."""

    normal: Floats
    offset: float


@dataclass(frozen=True, eq=False)
class Scene:
    """A drawing, and how it is seen. The names of one structure's layers are unique.

    Attributes:
        camera: The one camera of all the cells.
        overviews: For either upright axis, the camera that shows everything, to which "Reset view" returns.
        flight: A number that changes whenever the page should fly to `camera`.
        focus: A point (3,), in radii from the frame's center. Whatever hides it is cut away.
        axes: Whether the axes and the scale bar are drawn.
    """

    frame: Frame
    drawing: Drawing
    camera: Camera
    overviews: dict[Up, Camera]
    cells: tuple[Cell, ...] = (Cell("", ("",)),)
    flight: int = 0
    clip: Plane | None = None
    focus: Floats | None = None
    axes: bool = True

    @property
    def layers(self) -> list[Layer]:
        """The layers that have something in them."""
        return [layer for layer in self.drawing.layers if _size(layer) > 0]

    def layers_in(self, cell: Cell) -> list[Layer]:
        return [layer for layer in self.layers if layer.structure in cell.structures]


def _size(layer: Layer) -> int:
    if isinstance(layer, Surface):
        return len(layer.faces)
    return len(layer.segments if isinstance(layer, Lines) else layer.positions)
