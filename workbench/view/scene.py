"""What to draw, as plain arrays. The plotly figure and the still picture are both made from this.

A scene is always safe to draw: its positions are finite float64 in the mesh's own coordinates, and its faces
name positions that exist. `Placement` is what makes such layers out of a broken mesh.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.view.frame import Floats, Frame, Indices
from workbench.view.palette import Marker


@dataclass(frozen=True)
class LogScale:
    """The range of magnitudes that the colour ramp spans, from 10**low to 10**high."""

    name: str
    low: float
    high: float

    @classmethod
    def spanning(cls, name: str, magnitudes: Floats) -> "LogScale":
        """The range of most of some positive magnitudes: a few extremes would flatten all the rest.

        It is at least a decade wide, so that rounding noise in equal magnitudes does not show as a pattern.
        """
        low, high = np.quantile(np.log10(magnitudes), [0.05, 0.995]).tolist()
        return cls(name, min(max(low, high - 6), high - 1), high)

    def labels(self) -> list[str]:
        """The magnitudes at the bottom, middle and top of the ramp."""
        low, middle, high = (f"{10**decade:.2g}" for decade in np.linspace(self.low, self.high, 3))
        return [f"≤ {low}", middle, f"≥ {high}"]

    def levels(self, magnitudes: Floats) -> Floats:
        """Where magnitudes lie on the ramp, from 0 to 1. Zero lies at the bottom."""
        with np.errstate(divide="ignore"):
            return np.clip((np.log10(magnitudes) - self.low) / (self.high - self.low), 0, 1)


@dataclass(frozen=True)
class Surface:
    """Triangles (F, 3) over positions (N, 3), whose indices in the user's mesh are `ids` (N,).

    It has one colour, unless `levels` (N,) place each vertex on the ramp.
    """

    name: str
    positions: Floats
    faces: Indices
    ids: Indices
    colour: str
    levels: Floats | None = None


@dataclass(frozen=True)
class Points:
    """Markers at positions (N, 3), which stand for the vertices or faces `ids` (N,) of the user's mesh.

    A layer with `xray` shows faintly through whatever hides it.
    """

    name: str
    positions: Floats
    ids: Indices
    marker: Marker
    element: Literal["vertex", "face"] = "vertex"
    levels: Floats | None = None
    outlined: bool = True
    xray: bool = False


@dataclass(frozen=True)
class Lines:
    """Segments (N, 2, 3), with a width in pixels."""

    name: str
    segments: Floats
    colour: str
    width: float


Layer = Surface | Points | Lines


@dataclass(frozen=True)
class Scene:
    """Layers in drawing order, the frame that they are seen in, and the meaning of their levels."""

    frame: Frame
    layers: list[Layer]
    scale: LogScale | None = None

    def visible_layers(self) -> list[Layer]:
        """The layers that have something in them."""
        return [layer for layer in self.layers if _size(layer) > 0]


def _size(layer: Layer) -> int:
    if isinstance(layer, Surface):
        return len(layer.faces)
    return len(layer.segments if isinstance(layer, Lines) else layer.positions)
