"""Some of the faces or points of a layer, with their ids and colors."""

from dataclasses import replace

import numpy as np

from workbench.view.model.arrays import Indices, Mask, mask_of
from workbench.view.scene.layers import Colors, Levels, Points, Surface


def take_points(layer: Points, chosen: Mask) -> Points:
    rows = np.flatnonzero(chosen)
    positions = layer.positions.take(rows, axis=0)
    return replace(layer, positions=positions, ids=layer.ids[rows], colors=take_colors(layer.colors, rows))


def take_faces(layer: Surface, chosen: Mask) -> Surface:
    """The chosen faces (F,), over only the positions that they use."""
    face_rows = np.flatnonzero(chosen)
    faces = layer.faces.take(face_rows, axis=0)
    is_used = mask_of(faces, len(layer.positions))
    rows = np.flatnonzero(is_used)
    return replace(
        layer,
        positions=layer.positions.take(rows, axis=0),
        faces=(np.cumsum(is_used) - 1)[faces],
        ids=layer.ids[rows],
        face_ids=layer.face_ids[face_rows],
        colors=take_colors(layer.colors, face_rows if layer.element == "face" else rows),
    )


def take_colors(colors: Colors | None, rows: Indices) -> Colors | None:
    if isinstance(colors, Levels):
        return Levels(colors.levels[rows], colors.scale)
    return None if colors is None else colors.take(rows, axis=0)
