"""Everything about a view that the user can change, as one frozen value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.batch import Item
from workbench.view.model.camera import Camera, Up
from workbench.view.model.frame import Frame
from workbench.view.model.selection import Defect, Selected

Layout = Literal["overlay", "grid"]
LAYOUTS: tuple[Layout, ...] = ("overlay", "grid")
# The side that a clipping plane's normal points to is hidden.
CLIP_NORMALS = {
    "x": (1.0, 0.0, 0.0),
    "-x": (-1.0, 0.0, 0.0),
    "y": (0.0, 1.0, 0.0),
    "-y": (0.0, -1.0, 0.0),
    "z": (0.0, 0.0, 1.0),
    "-z": (0.0, 0.0, -1.0),
}
# A key of CLIP_NORMALS, and the coordinate on that axis at which the plane lies.
Clip = tuple[str, float]


@dataclass(frozen=True)
class Style:
    """How one structure is drawn."""

    color: str
    opacity: float = 1.0
    visible: bool = True
    wireframe: bool = False
    shading: str = "flat"


@dataclass(frozen=True)
class ViewState:
    """The fields down to `axes` are the viewer's traits of the same names.

    Attributes:
        styles: By the name of the structure.
        chosen_styles: The structure and the field of each style that the user has set.
        frame: The part of space that is drawn. It changes only when what is shown no longer suits it.
        camera: None for the frame's home camera.
        flight: Counts the times that the page has been sent to `camera`.
        is_close_up: Whether the camera has flown to the selected element, so that nothing may hide that.
        needs_flight: Whether such a flight has been asked for, and is still to be planned.
        hides_crowds: Whether warnings that would cover the surface with marks are left unmarked.
    """

    item: Item = None
    step: int | None = None
    structure: str | None = None
    marks: tuple[str, ...] = tuple(DEFECTS)
    defect: Defect | None = None
    selected: Selected | None = None
    term: str | None = None
    quantity: str | None = None
    vector_quantity: str | None = None
    color: bool = True
    lines: bool = True
    cmap: Any = None
    limits: tuple[float | None, float | None] | None = None
    layout: Layout = "overlay"
    clip: Clip | None = None
    up: Up = "z"
    axes: bool = True

    styles: Mapping[str, Style] = field(default_factory=dict)
    chosen_styles: frozenset[tuple[str, str]] = frozenset()
    frame: Frame = field(default_factory=lambda: Frame(np.zeros(3), 1.0))
    camera: Camera | None = None
    flight: int = 0
    is_close_up: bool = False
    needs_flight: bool = False
    hides_crowds: bool = False

    @property
    def current_camera(self) -> Camera:
        return self.camera or self.frame.homes[self.up]
