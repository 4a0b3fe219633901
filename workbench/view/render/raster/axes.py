"""The axis triad and the scale bar of a picture."""

import numpy as np

from workbench.view.model.camera import Camera
from workbench.view.render.raster.pen import MUTED, Pen, Point
from workbench.view.render.raster.projection import Projection
from workbench.view.render.raster.viewport import BACKGROUND
from workbench.view.scene.vectors import round_down

_AXIS_COLORS = "#d9594c", "#3a9e62", "#4585d6"
_AXIS_LENGTH, _LONGEST_BAR = 19, 90


def draw_triad(pen: Pen, origin: Point, camera: Camera) -> None:
    """The directions of x, y and z, as the camera sees them."""
    right, down, toward = camera.axes
    for axis in np.argsort(toward):
        # The label stands clear of the tip, however foreshortened the arm is.
        label_reach = _AXIS_LENGTH + 7 / max(np.hypot(right[axis], down[axis]), 0.01)
        tip, label = (
            (origin[0] + reach * right[axis], origin[1] + reach * down[axis])
            for reach in (_AXIS_LENGTH, label_reach)
        )
        pen.line([origin, tip], _AXIS_COLORS[axis], 1.6)
        pen.text(label, "xyz"[axis], _AXIS_COLORS[axis], anchor="mm", size=11)


def draw_scale_bar(pen: Pen, right_end: Point, projection: Projection) -> None:
    """A round length in the user's units, as large as it looks at the camera's center."""
    per_radius = projection.focal_length / projection.camera.distance / projection.pixel
    length = round_down(_LONGEST_BAR / per_radius * projection.frame.radius)
    right, bottom = right_end
    left = right - length / projection.frame.radius * per_radius
    bar = [(left, bottom - 4), (left, bottom), (right, bottom), (right, bottom - 4)]
    pen.line(bar, BACKGROUND, 3)
    pen.line(bar, MUTED, 1)
    pen.text(((left + right) / 2, bottom - 6), f"{length:g}", MUTED, anchor="ms", size=11, halo=BACKGROUND)
