"""A structure's own faces and points."""

import numpy as np

from workbench.view.model.state import Layout, Style
from workbench.view.scene import palette
from workbench.view.scene.colors import take
from workbench.view.scene.layers import Colors, Layer, Points, Surface
from workbench.view.scene.palette import Marker
from workbench.view.scene.placement import Placement


def default_style(rank: int, layout: Layout, *, is_cloud: bool) -> Style:
    """The main structure has rank 0. In an overlay, the others are tinted and translucent."""
    if rank == 0 or layout == "grid":
        return Style(palette.CLOUD if is_cloud else palette.SURFACE)
    return Style(palette.STRUCTURES[(rank - 1) % len(palette.STRUCTURES)], 0.6 if is_cloud else 0.35)


def point_marker(color: str, count: int) -> Marker:
    """The marker for one of so many points, at which they about cover a surface."""
    return Marker(color, "circle", float(np.clip(600 / np.sqrt(count + 1), 2, 7)))


def body_layers(placement: Placement, style: Style, colors: Colors | None, element: str) -> list[Layer]:
    """The drawable faces, and as dots the vertices that are in none of them.

    `colors` has one for each `element` of the whole mesh.
    """
    body, is_per_face = placement.body, colors is not None and element == "face"
    surface = Surface(
        "surface",
        placement.surface_positions,
        body.faces,
        body.ids,
        body.face_ids,
        style.color,
        None if colors is None else take(colors, body.face_ids if is_per_face else body.ids),
        "face" if is_per_face else "vertex",
        opacity=style.opacity,
        wireframe=style.wireframe,
        smooth=style.shading == "smooth",
    )
    dots = Points(
        "points",
        placement.dot_positions,
        body.dots,
        point_marker(style.color, len(body.ids) + len(body.dots)),
        colors=None if colors is None or is_per_face else take(colors, body.dots),
        raised=False,
        opacity=style.opacity,
    )
    return [surface, dots]
