"""Quantities as colors. What is not finite never gets a color of the ramp."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Indices, all_of_three, mask_of
from workbench.view.model.quantity import Quantity
from workbench.view.scene import palette
from workbench.view.scene.colormaps import class_colors, ramp_of
from workbench.view.scene.layers import (
    NONFINITE_LEVEL,
    TOP_LEVEL,
    ZERO_LEVEL,
    Colors,
    Drawing,
    LegendEntry,
    Levels,
)
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.placement import MAX_MARKS, Placement
from workbench.view.scene.scale import Scale

# So few elements could be overlooked as color alone, so they get a marker each as well.
_MAX_RINGED = 100
_MAX_LISTED_CLASSES = 64


@dataclass(frozen=True, eq=False)
class ColorMapping:
    """How the quantities of one name become colors, in all the structures that show them.

    Attributes:
        scale: For scalars, unless no value belongs on a ramp.
        classes: For labels, the color of each.
        legend: The color bar or the classes.
    """

    scale: Scale | None
    classes: dict[int, str] | None
    legend: Drawing

    @classmethod
    def of(
        cls,
        quantities: Sequence[Quantity],
        cmap: Any,
        limits: tuple[float | None, float | None] | None,
        *,
        for_clouds: bool,
    ) -> "ColorMapping":
        scalars = [each for each in quantities if each.kind == "scalars" and len(each.finite)]
        if limits is None and _are_classes(scalars):
            return cls._of_classes(scalars, cmap)
        is_log = any(each.origin == "gradient" for each in scalars)
        arrays = [_positive(each.finite) if is_log else each.finite for each in scalars]
        if not (arrays := [values for values in arrays if len(values)]):
            return cls(None, None, Drawing())
        title = scalars[0].title or scalars[0].name
        scale = Scale.logarithmic(title, arrays) if is_log else Scale.linear(title, arrays)
        if limits is not None:
            scale = scale.limited(limits, arrays)
        if cmap is not None:
            scale = replace(scale, ramp=ramp_of(cmap))
        elif for_clouds:
            scale = replace(scale, ramp=palette.FOR_DOTS[scale.ramp])
        return cls(scale, None, Drawing(scales=[scale]))

    @classmethod
    def _of_classes(cls, quantities: Sequence[Quantity], cmap: Any) -> "ColorMapping":
        counts: dict[int, int] = {}
        for quantity in quantities:
            for label, count in (quantity.classes or {}).items():
                counts[label] = counts.get(label, 0) + count
        colors, first = class_colors(counts, cmap), quantities[0]
        prefix = "Class" if first.name == "values" else first.name
        as_label = bool if all(each.values.dtype == bool for each in quantities) else int
        listed = sorted(sorted(counts, key=counts.__getitem__, reverse=True)[:_MAX_LISTED_CLASSES])
        entries = [
            LegendEntry(
                Marker(colors[label], "square", 9), f"{prefix} {as_label(label)}", f"{counts[label]:,}"
            )
            for label in listed
        ]
        notes = [f"The largest {len(listed)} of {len(counts):,} classes are listed."]
        return cls(None, colors, Drawing(legend=entries, notes=notes if len(listed) < len(counts) else []))

    def colors(self, quantity: Quantity) -> Colors:
        """One for each of a quantity's elements."""
        if quantity.kind == "scalars" and self.classes is None:
            return Levels(self._levels(quantity), self.scale)
        rgb = quantity.rgb if quantity.kind == "colors" else self._class_rgb(quantity.values)
        if len(quantity.nonfinite):
            rgb = rgb.copy()
            rgb[quantity.nonfinite] = palette.rgb(palette.NONFINITE_VALUE.color)
        return rgb

    def _levels(self, quantity: Quantity) -> NDArray[np.uint16]:
        levels = np.zeros(len(quantity.values), dtype=np.uint16)
        if self.scale is not None:
            with np.errstate(invalid="ignore"):
                np.multiply(self.scale.shares(quantity.values), TOP_LEVEL, out=levels, casting="unsafe")
        if quantity.origin == "gradient":
            levels[quantity.values == 0] = ZERO_LEVEL
        levels[quantity.nonfinite] = NONFINITE_LEVEL
        return levels

    def _class_rgb(self, values: NDArray) -> NDArray[np.uint8]:
        assert self.classes is not None
        labels = sorted(self.classes)
        table = np.array([palette.rgb(self.classes[label]) for label in labels], dtype=np.uint8)
        return table.take(np.searchsorted(labels, values), axis=0, mode="clip")


def _are_classes(scalars: Sequence[Quantity]) -> bool:
    """A float that is the same everywhere, in all the structures, is more likely a measure."""
    if not all(each.classes for each in scalars):
        return False
    labels = {label for each in scalars for label in each.classes or ()}
    return len(labels) > 1 or any(each.values.dtype.kind != "f" for each in scalars)


def _positive(values: NDArray) -> NDArray:
    return values if values.min() > 0 else values[values > 0]


def take(colors: Colors, sorted_rows: Indices) -> Colors:
    """The colors of some elements."""
    if isinstance(colors, Levels):
        is_all = len(sorted_rows) == len(colors.levels)
        return colors if is_all else Levels(colors.levels[sorted_rows], colors.scale)
    return colors if len(sorted_rows) == len(colors) else colors.take(sorted_rows, axis=0)


def off_ramp_marks(placement: Placement, quantity: Quantity) -> Drawing:
    """The legend for non-finite values and zero gradients, and marks where color alone would miss them."""
    label = f"NaN or infinite {quantity.noun}"
    drawing = _marks(placement, quantity, label, quantity.nonfinite, palette.NONFINITE_VALUE, is_fault=True)
    if quantity.origin == "gradient":
        zeros = np.flatnonzero((quantity.values == 0) & placement.shown)
        drawing += _marks(placement, quantity, f"Zero {quantity.noun}", zeros, palette.ZERO, is_fault=False)
    return drawing


def _marks(
    placement: Placement, quantity: Quantity, label: str, rows: Indices, marker: Marker, *, is_fault: bool
) -> Drawing:
    count, body = len(rows), placement.body
    if count == 0:
        return Drawing()
    sign: Marker | Swatch = marker
    if not is_fault or count > _MAX_RINGED:
        rows = _uncolored(placement, quantity, rows, is_fault=is_fault)
        # The legend shows whichever form most of them take: a marker, a painted face or a dot.
        if 2 * len(rows) <= count:
            sign = Swatch(marker.color, "patch") if len(body.faces) else Marker(marker.color, "circle", 5)
    if quantity.element == "vertex":
        rows = rows[placement.shown[rows]]  # A lost vertex has a mark already.
    layer = placement.marks(label, quantity.element, rows, marker, xray=is_fault)
    return Drawing([layer], [LegendEntry(sign, label, f"{count:,}")])


def _uncolored(placement: Placement, quantity: Quantity, rows: Indices, *, is_fault: bool) -> Indices:
    """Those of the rows that no color shows. Of very many, a reduced view need mark only what it draws."""
    body, count = placement.body, len(quantity.values)
    is_drawn = mask_of(body.face_ids if quantity.element == "face" else body.vertices, count)
    if len(rows) > MAX_MARKS:
        rows = rows[is_drawn[rows]]
    if is_fault:
        return rows[~is_drawn[rows]]
    # A face is gray only if it is zero throughout.
    gray_faces = body.faces[all_of_three(mask_of(rows, count)[body.ids][body.faces])]
    return rows[~mask_of(np.concatenate([body.ids[gray_faces].ravel(), body.dots]), count)[rows]]
