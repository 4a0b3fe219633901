"""The mesh itself, plain or colored by values. What is not finite never gets a color of the ramp."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.view.scene import palette
from workbench.view.model.arrays import Floats, Indices, Mask, all_of_three, finite_rows, mask_of
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.placement import MOST_MARKS, Placement
from workbench.view.scene.scale import Scale
from workbench.view.scene.layers import Drawing, Element, Key, Layer, Points, Surface

# So few elements could be overlooked as color alone, so they get a marker each as well.
_FEW = 100


@dataclass(frozen=True)
class Paint:
    """Values (N,), or red, green and blue (N, 3), for each vertex or each face.

    Attributes:
        noun: What the legend calls the values, in the plural.
        scale: None for colors, and where no value belongs on a ramp.
        zeros_apart: Whether vertices at exactly zero get a color of their own, as a log scale needs.
    """

    noun: str
    values: Floats
    element: Element = "vertex"
    scale: Scale | None = None
    zeros_apart: bool = False

    @classmethod
    def linear(cls, name: str, values: Floats, element: Element = "vertex", noun: str = "values") -> "Paint":
        finite = values[np.isfinite(values)] if values.ndim == 1 else values[:0]
        return cls(noun, values, element, Scale.linear(name, finite) if len(finite) else None)

    def shades(self, ids: Indices) -> Floats | None:
        if self.values.ndim == 2:
            return np.nan_to_num(self.values[ids]).clip(0, 1)
        return None if self.scale is None else self.scale.levels(self.values[ids])


def plain(placement: Placement) -> Drawing:
    """The drawable faces, and as dots the vertices that are in none of them."""
    body = placement.body
    faces = np.ones(len(body.faces), dtype=bool)
    return Drawing([_surface(placement, "surface", faces), _dots(placement, "points", body.dots)])


def painted(placement: Placement, paint: Paint) -> Drawing:
    """As `plain`, in color."""
    body, values = placement.body, paint.values
    faces, dots = np.ones(len(body.faces), dtype=bool), body.dots
    unknown = ~(np.isfinite(values) if values.ndim == 1 else finite_rows(values))
    apart = [(f"NaN or infinite {paint.noun}", unknown, palette.NONFINITE_VALUE, True)]
    if paint.zeros_apart:
        apart.append((f"Zero {paint.noun}", (values == 0) & placement.shown, palette.ZERO, False))

    drawing = Drawing(scale=paint.scale)
    if paint.scale is not None and len(body.faces) == 0:
        drawing.scale = replace(paint.scale, ramp=palette.FOR_DOTS[paint.scale.ramp])
    for label, chosen, marker, grave in apart:
        if not chosen.any():
            continue
        # A fault takes every face that it touches. Zeros take only those that are zero throughout.
        if paint.element == "face":
            taken = faces & chosen[body.face_ids]
            covered = body.face_ids[taken]
        else:
            corners = chosen[body.ids][body.faces]
            taken = faces & (~all_of_three(~corners) if grave else all_of_three(corners))
            covered = np.concatenate([body.ids[body.faces[taken]].ravel(), dots[chosen[dots]]])
            drawing.layers.append(_dots(placement, f"{label}: points", dots[chosen[dots]], marker.color))
            dots = dots[~chosen[dots]]
        faces &= ~taken
        patch = _surface(placement, f"{label}: faces", taken, color=marker.color)
        drawing.layers.append(replace(patch, element=paint.element))
        ids: Indices = np.flatnonzero(chosen)
        sign: Marker | Swatch = marker
        count = len(ids)
        if not (grave and count <= _FEW):
            ids = _left_out(placement, paint.element, ids, mask_of(covered, len(values)))
            # The legend shows whichever form most of them take: a marker, a painted face or a dot.
            if 2 * len(ids) <= count:
                sign = Swatch(marker.color, "patch") if taken.any() else Marker(marker.color, "circle", 5)
        drawing.keys.append(Key(sign, label, f"{count:,}"))
        if paint.element == "vertex":
            ids = ids[placement.shown[ids]]  # A lost vertex has a mark already.
        drawing.layers.append(placement.marks(label, paint.element, ids, marker, xray=grave))

    dot_shades = paint.shades(dots) if paint.element == "vertex" else None
    rest = [_surface(placement, "surface", faces, paint), _dots(placement, "points", dots, shades=dot_shades)]
    return Drawing(rest) + drawing


def _left_out(placement: Placement, element: Element, ids: Indices, covered: Mask) -> Indices:
    """Those of `ids` that no color shows. Of very many, a reduced view need mark only what it draws."""
    if len(ids) > MOST_MARKS:
        drawn = placement.body.face_ids if element == "face" else placement.body.vertices
        ids = ids[mask_of(drawn, len(covered))[ids]]
    return ids[~covered[ids]]


def _surface(
    placement: Placement, name: str, chosen: Mask, paint: Paint | None = None, color: str = palette.SURFACE
) -> Surface:
    body = placement.body
    ids, faces, face_ids = body.ids, body.faces, body.face_ids
    if not chosen.all():
        used = mask_of(faces[chosen], len(ids))
        ids, faces, face_ids = ids[used], (np.cumsum(used) - 1)[faces[chosen]], face_ids[chosen]
    surface = Surface(name, placement.at(ids), faces, ids, face_ids, color)
    if paint is None:
        return surface
    shades = paint.shades(face_ids if paint.element == "face" else ids)
    return replace(surface, shades=shades, element=paint.element)


def _dots(
    placement: Placement, name: str, ids: Indices, color: str | None = None, shades: Floats | None = None
) -> Layer:
    marker = dot(color or palette.CLOUD, len(placement.body.vertices))
    points = Points(name, placement.at(ids), ids, marker, shades=shades, raised=False)
    if color or shades is not None:
        return points
    # Dots take no light. Paler ones towards the first viewpoint and above it give a cloud its shape.
    _, down, nearness = placement.frame.homes["z"].axes
    depth = placement.frame.normalized(points.positions) @ (nearness - 0.5 * down)
    low, high = np.quantile(depth, [0.02, 0.98]) if len(ids) else (0, 0)
    levels = np.clip((depth - (low + high) / 2) / max(high - low, 1e-3) + 0.5, 0, 1)
    return replace(points, shades=levels, ramp=palette.DEPTH)


def dot(color: str, count: int) -> Marker:
    """The marker for one of so many points. Squares cost the browser least, and look round when small."""
    size = float(np.clip(380 / np.sqrt(count + 1), 2.6, 7))
    return Marker(color, "circle" if size > 4.5 else "square", size)
