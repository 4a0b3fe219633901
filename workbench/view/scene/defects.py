"""The marks on defects."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from workbench.checks import counted
from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.arrays import NO_INDICES, Indices, mask_of
from workbench.view.model.geometry import Geometry
from workbench.view.scene import palette
from workbench.view.scene.layers import Drawing, Layer, LegendEntry
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.placement import MAX_MARKS, Placement

# These are shown by filling the faces in. A marker on each face around a NaN vertex would bury that vertex.
_FILLED = {"nonfinite_faces", "flipped_faces", "inverted_faces", "self_intersecting_faces"}
# More marks of one kind than this are a crowd. They are drawn smaller, or they would hide the mesh.
_CROWD_SIZE = 100
# These form lines, which hide little of the surface however many there are.
_SPARSE = {"nonmanifold_edges"}
# These come by the thousand, side by side, where wide lines would merge into a blot.
_THIN_IN_CROWDS = {"inverted_faces", "self_intersecting_faces", "folded_edges"}
_MAX_MARKED_SEAMS = 300


def defect_label(key: str) -> str:
    return DEFECTS[key].label[1].capitalize()


def defect_sign(key: str) -> Marker | Swatch:
    marker = palette.DEFECTS[key]
    if DEFECTS[key].element == "edge":
        return Swatch(marker.color, "line")
    return Swatch(marker.color, "patch") if key in _FILLED else marker


def defect_marks(
    geometry: Geometry, placement: Placement, keys: Collection[str], *, hides_crowds: bool
) -> Drawing:
    """The marks of these kinds of defect. With `hides_crowds`, crowds of warnings have none."""
    drawing = Drawing()
    for key, rows in geometry.defects.items():
        if key not in keys:
            continue
        kind = DEFECTS[key]
        if hides_crowds and len(rows) > _CROWD_SIZE and kind.severity == "warning" and key not in _SPARSE:
            drawing.notes.append(
                f"The input's {counted(len(rows), *kind.label)} are unmarked, to show the surface."
            )
            continue
        drawing.legend.append(LegendEntry(defect_sign(key), defect_label(key), f"{len(rows):,}"))
        if key == "duplicate_vertices" and geometry.seams is not None:
            # A flat-shaded file has a seam at every vertex, and no harm comes of them.
            is_seam = geometry.seams[rows] != rows
            if is_seam.sum() > _MAX_MARKED_SEAMS:
                drawing.notes.append(f"The {is_seam.sum():,} copies of vertices at seams are not marked.")
                rows = rows[~is_seam]
        layers, num_marked = _layers(placement, key, rows)
        # The most severe are drawn last, and so on top.
        drawing.layers[:0] = layers
        if num_marked < len(rows):
            why = "" if num_marked == MAX_MARKS else ": nothing gives the rest a position"
            drawing.notes.append(f"Marked {num_marked:,} of {counted(len(rows), *kind.label)}{why}.")
    return drawing


def stray_marks(geometry: Geometry, placement: Placement) -> Drawing:
    """The marks of the vertices that have left the view since the input."""
    if len(placement.lost) == 0:
        return Drawing()
    known = [geometry.defects.get(key, NO_INDICES) for key in ("nonfinite_vertices", "far_vertices")]
    strays = placement.lost[~mask_of(np.concatenate(known), len(geometry.verts))[placement.lost]]
    if len(strays) == 0:
        return Drawing()
    name, marker = "Moved out of view", _sized(palette.OUT_OF_VIEW, len(strays))
    layer = placement.marks(name, "vertex", strays, marker)
    return Drawing([layer], [LegendEntry(marker, name, f"{len(strays):,}")])


def exploding_marks(placement: Placement, rows: Indices) -> Drawing:
    if len(rows) == 0:
        return Drawing()
    name = "Exploding gradients"
    layer = placement.marks(name, "vertex", rows, palette.EXPLODING)
    return Drawing([layer], [LegendEntry(palette.EXPLODING, name, f"{len(rows):,}")])


def _layers(placement: Placement, key: str, rows: Indices) -> tuple[list[Layer], int]:
    """The layers for one kind, and how many of its elements they show."""
    element, marker, name = DEFECTS[key].element, palette.DEFECTS[key], defect_label(key)
    if marker.size == 0:
        patch = placement.patch(name, rows, marker.color)
        outline = placement.outlines(f"{name}: outline", element, rows, palette.ALARM, 1.2)
        return [patch, outline], len(patch.faces)
    layers: list[Layer] = [placement.patch(f"{name}: faces", rows, marker.color)] if key in _FILLED else []
    if element != "vertex":
        width = 1.2 if len(rows) > _CROWD_SIZE and key in _THIN_IN_CROWDS else 2.4
        layers.append(placement.outlines(f"{name}: outline", element, rows, marker.color, width))
    points = placement.marks(name, element, rows, _sized(marker, len(rows)))
    return [*layers, points], len(points.ids)


def _sized(marker: Marker, count: int) -> Marker:
    if count <= _CROWD_SIZE:
        return marker
    return replace(marker, size=max(min(marker.size, 4), marker.size * (_CROWD_SIZE / count) ** 0.5))
