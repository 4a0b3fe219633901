"""Small stand-ins for large layers, which the page draws while the whole is on its way."""

from dataclasses import replace

import numpy as np

from workbench.view.model.arrays import Floats, Indices
from workbench.view.model.cache import Cache
from workbench.view.model.frame import Frame
from workbench.view.render.subsets import take_colors
from workbench.view.scene.body import point_marker
from workbench.view.scene.layers import Layer, Lines, Points, Surface
from workbench.view.scene.reduction import Budget, Reduction

# A layer with fewer faces or points than this arrives and is drawn about as soon as its draft would be.
_LARGE = 200_000
# A draft has about a third as many faces as its budget.
_BUDGET = Budget(faces=50_000, points=40_000)
_NO_FACES = np.empty((0, 3), dtype=np.int64)


def is_large(layer: Layer) -> bool:
    if isinstance(layer, Lines):
        return False
    return len(layer.faces if isinstance(layer, Surface) else layer.positions) > _LARGE


class Drafter:
    """Chooses a layer's faces or points once, so that each later draft costs only its own size."""

    def __init__(self) -> None:
        self._cache = Cache()

    def draft(self, layer: Layer, frame: Frame) -> Layer:
        """A layer that is not large is its own draft."""
        if isinstance(layer, Lines) or not is_large(layer):
            return layer
        faces, count = layer.faces if isinstance(layer, Surface) else _NO_FACES, len(layer.positions)
        body = self._cache.get(
            (layer.structure, layer.name),
            (faces, count),
            lambda: Reduction(faces, np.ones(count, dtype=bool), _BUDGET).body(layer.positions, frame, None),
        )
        rows = body.ids if isinstance(layer, Surface) else body.dots
        positions, ids = layer.positions.take(rows, axis=0), layer.ids[rows]
        if isinstance(layer, Points):
            marker, colors = point_marker(layer.marker.color, len(rows)), take_colors(layer.colors, rows)
            return replace(layer, positions=positions, ids=ids, colors=colors, marker=marker)
        return replace(
            layer,
            positions=positions,
            ids=ids,
            faces=body.faces,
            face_ids=layer.face_ids[body.face_ids],
            colors=take_colors(layer.colors, body.face_ids if layer.element == "face" else rows),
            # Shaded as the real faces that they stand for, the few large ones still show fine noise.
            face_normals=None if layer.smooth else _face_normals(layer, body.face_ids, frame),
        )


def _face_normals(layer: Surface, rows: Indices, frame: Frame) -> Floats:
    """The unit normals (N, 3) of some faces; zero for one without area."""
    corners = layer.faces.take(rows, axis=0).T
    a, b, c = (frame.normalized(layer.positions.take(corner, axis=0)) for corner in corners)
    normals = np.cross(b - a, c - a)
    lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals))
    return normals / np.where(lengths > 0, lengths, 1)[:, None]
