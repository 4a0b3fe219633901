"""Splitting off the faces and points whose values have no place on a color ramp."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.view.model.arrays import Mask, all_of_three
from workbench.view.render.subsets import take_faces, take_points
from workbench.view.scene import palette
from workbench.view.scene.layers import (
    NONFINITE_LEVEL,
    TOP_LEVEL,
    ZERO_LEVEL,
    Layer,
    LegendEntry,
    Levels,
    Lines,
    Points,
    Surface,
)

_CODES = {
    NONFINITE_LEVEL: ("NaN or infinite values", palette.NONFINITE_VALUE.color),
    ZERO_LEVEL: ("Zero values", palette.ZERO.color),
}


def split_off_ramp(layer: Layer, legend: Sequence[LegendEntry] = ()) -> list[Layer]:
    """The layer with every level on its ramp, and then one of a single color for each code. None is empty.

    Those are named "<label>: faces" or "<label>: points", after the legend's entry of their color.
    """
    if isinstance(layer, Lines) or not isinstance(layer.colors, Levels):
        return [layer]
    levels, scale = layer.colors.levels, layer.colors.scale
    is_on_ramp = levels <= TOP_LEVEL
    if is_on_ramp.all():
        return [layer]

    parts: list[Layer] = []
    is_left = np.ones(len(layer.faces if isinstance(layer, Surface) else levels), dtype=bool)
    for code, (default_label, color) in _CODES.items():
        chosen = _painted_by(layer, levels == code, code)
        if chosen.any():
            label = next((entry.label for entry in legend if entry.sign.color == color), default_label)
            parts.append(_take(_in_one_color(layer, label, color), chosen))
            is_left &= ~chosen
    if not is_left.any():
        return parts
    rest = replace(layer, colors=Levels(levels * is_on_ramp, scale))
    return [_take(rest, is_left), *parts]


def _painted_by(layer: Surface | Points, has_code: Mask, code: int) -> Mask:
    """Which faces or points have a code's color. A fault takes every face that it touches."""
    if isinstance(layer, Points) or layer.element == "face":
        return has_code
    corners = has_code[layer.faces]
    return ~all_of_three(~corners) if code == NONFINITE_LEVEL else all_of_three(corners)


def _in_one_color(layer: Surface | Points, label: str, color: str) -> Surface | Points:
    if isinstance(layer, Surface):
        return replace(layer, name=f"{label}: faces", color=color, colors=None)
    return replace(layer, name=f"{label}: points", marker=replace(layer.marker, color=color), colors=None)


def _take(layer: Surface | Points, chosen: Mask) -> Layer:
    return take_faces(layer, chosen) if isinstance(layer, Surface) else take_points(layer, chosen)
