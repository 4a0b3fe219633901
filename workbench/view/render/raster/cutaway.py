"""The window that is cut in whatever hides a scene's focus."""

import numpy as np

from workbench.view.model.arrays import Floats
from workbench.view.render.raster.colors import channels_of
from workbench.view.render.raster.framebuffer import Framebuffer
from workbench.view.scene import palette

# Its radius, as a share of the picture's shorter side.
_SIZE = 0.36
# What is no more than this share nearer than the focus is the surface that it lies on.
_OWN_DEPTH = 0.015


def window_limit(framebuffer: Framebuffer, focus: Floats) -> Floats | None:
    """The nearness (S,) beyond which to cut away what was drawn, or None if that does not hide the focus."""
    projection = framebuffer.projection
    point = projection.normalized_to_camera(focus[:, None])
    if point[2, 0] < projection.near:
        return None
    column, row, nearness = projection.to_picture(point)[:, 0].tolist()
    rows, columns = np.ogrid[: projection.height, : projection.width]
    distances = np.hypot(columns - column, rows - row, dtype=np.float32).ravel()
    if framebuffer.nearness[distances < 1.5].min(initial=np.inf) <= nearness * (1 + _OWN_DEPTH):
        return None
    radius = _SIZE * min(projection.width, projection.height)
    # The cut is a steep funnel around the focus, which leaves its surroundings standing.
    margins = np.minimum(2.5 * distances, radius) / projection.focal_length
    return np.where(distances < radius, nearness * (1 + _OWN_DEPTH + margins), np.inf)


def outline_window(framebuffer: Framebuffer, limit: Floats) -> None:
    """Draw the window's edge on the surfaces that it was cut in."""
    limits = limit.reshape(framebuffer.projection.height, -1)
    reach = max(round(1.2 * framebuffer.projection.pixel), 1)
    around = np.pad(limits, reach, constant_values=np.inf)
    sides = [
        around[2 * reach :, reach:-reach],
        around[: -2 * reach, reach:-reach],
        around[reach:-reach, 2 * reach :],
        around[reach:-reach, : -2 * reach],
    ]
    is_edge = (limit == np.inf) & (np.minimum.reduce(sides).ravel() < framebuffer.nearness)
    framebuffer.paint(np.flatnonzero(is_edge), channels_of(palette.OUTLINE), 0.75)
