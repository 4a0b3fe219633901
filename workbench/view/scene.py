"""What to draw, as plain arrays. The plotly figure and the still picture are both made from this.

A scene is always safe to draw: its positions are finite float64 in the mesh's own coordinates, and its faces
name positions that exist. `Placement` is what makes such layers out of a broken mesh.
"""

from dataclasses import dataclass, field
from typing import Literal

from workbench.view.arrays import Floats, Indices
from workbench.view.camera import Camera, Up
from workbench.view.frame import Frame
from workbench.view.palette import Marker, Swatch
from workbench.view.scale import Scale

Element = Literal["vertex", "face", "edge", "sample"]


@dataclass(frozen=True)
class Surface:
    """Triangles (F, 3) over positions (N, 3), which stand for the mesh's `face_ids` (F,) and `ids` (N,).

    It has one colour, unless `shades` gives each `element` a level on the ramp, or red, green and blue from
    0 to 1. A `raised` surface is drawn over one that it coincides with.
    """

    name: str
    positions: Floats
    faces: Indices
    ids: Indices
    face_ids: Indices
    colour: str
    shades: Floats | None = None
    element: Element = "vertex"
    raised: bool = False


@dataclass(frozen=True)
class Points:
    """Markers at positions (N, 3), which stand for the elements `ids`: (N,), or (N, 2) for edges.

    `raised` ones are drawn over the surface that they lie on. With `xray`, they also show faintly through
    whatever hides them. `shades` are as for a `Surface`, and lie on the layer's own `ramp` if it has one.
    """

    name: str
    positions: Floats
    ids: Indices
    marker: Marker
    element: Element = "vertex"
    shades: Floats | None = None
    raised: bool = True
    xray: bool = False
    ramp: tuple[str, ...] | None = None

    @property
    def outlined(self) -> bool:
        """An outline would swallow a small marker's colour."""
        return self.raised and self.marker.size >= 6


@dataclass(frozen=True)
class Lines:
    """Segments (N, 2, 3), with a width in pixels."""

    name: str
    segments: Floats
    colour: str
    width: float
    xray: bool = False


Layer = Surface | Points | Lines


@dataclass(frozen=True)
class Key:
    """An entry of the legend, in plain text."""

    sign: Marker | Swatch
    label: str
    value: str = ""


@dataclass
class Drawing:
    """Some layers, in drawing order, and what a reader needs to understand them."""

    layers: list[Layer] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scale: Scale | None = None

    def __add__(self, other: "Drawing") -> "Drawing":
        lists = self.layers + other.layers, self.keys + other.keys, self.notes + other.notes
        return Drawing(*lists, self.scale or other.scale)


@dataclass(frozen=True)
class Scene:
    """A drawing, the frame that it is seen in, and the close-up, if any, that it is seen from."""

    frame: Frame
    drawing: Drawing
    up: Up = "z"
    close_up: Camera | None = None

    @property
    def camera(self) -> Camera:
        return self.close_up or self.frame.homes[self.up]

    @property
    def layers(self) -> list[Layer]:
        """The layers that have something in them."""
        return [layer for layer in self.drawing.layers if _size(layer) > 0]


def _size(layer: Layer) -> int:
    if isinstance(layer, Surface):
        return len(layer.faces)
    return len(layer.segments if isinstance(layer, Lines) else layer.positions)
