"""A structure's own faces and points."""

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from workbench.view.model.state import Style
from workbench.view.model.structure import Structure
from workbench.view.scene import palette
from workbench.view.scene.colors import take
from workbench.view.scene.layers import Colors, Layer, Points, Surface
from workbench.view.scene.palette import Marker
from workbench.view.scene.placement import Placement


def default_styles(
    structures: Mapping[str, Structure], main: Collection[str], *, is_color_on: bool
) -> dict[str, Style]:
    """The `main` structures are opaque. The others, which are drawn over them, are tinted and translucent."""
    # A tint would falsify the colors of a quantity beneath it, so there little but the outline is left.
    is_main_colored = is_color_on and any(structures[name].default_coloring for name in main)
    tints = itertools.cycle(palette.STRUCTURES)
    styles = {}
    for name, structure in structures.items():
        is_cloud = structure.geometry.is_cloud
        if name in main:
            styles[name] = Style(palette.CLOUD if is_cloud else palette.SURFACE)
        elif is_cloud:
            styles[name] = Style(next(tints), 0.6)
        else:
            styles[name] = Style(
                next(tints), 0.12 if is_main_colored and not structure.default_coloring else 0.35
            )
    return styles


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
