"""A scene as JSON and binary arrays for the page. `frontend/src/protocol.ts` describes the shapes."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats, Indices
from workbench.view.model.camera import Camera
from workbench.view.model.frame import Frame
from workbench.view.render.content import Spec
from workbench.view.scene import palette
from workbench.view.scene.layers import Colors, Layer, Levels, Lines, Scene, Surface


class SceneEncoder:
    """Encodes one scene after another. An array keeps its id for as long as its contents stay the same.

    Args:
        ids: Where new ids come from. Encoders for one page share it.

    Attributes:
        arrays: The flat arrays that the latest scene refers to, by id.
    """

    def __init__(self, ids: Iterator[int] | None = None) -> None:
        self.arrays: dict[int, NDArray] = {}
        self._previous_arrays: dict[int, NDArray] = {}
        self._ids = ids or itertools.count()
        # By the identity of a scene's array: that array, which keeps its identity taken, and its conversion.
        self._conversions: dict[int, tuple[NDArray, NDArray | None]] = {}
        self._previous_conversions = self._conversions
        self._frame: Frame | None = None

    def encode(self, scene: Scene) -> Spec:
        frame, clip = scene.frame, scene.clip
        self._previous_arrays, self.arrays = self.arrays, {}
        self._previous_conversions, self._conversions = self._conversions if frame is self._frame else {}, {}
        self._frame = frame
        return {
            "layers": [self._layer(layer, frame) for layer in scene.layers],
            "cells": [{"title": cell.title, "structures": list(cell.structures)} for cell in scene.cells],
            "center": ((frame.center - frame.origin) / frame.unit).tolist(),
            "radius": frame.radius / frame.unit,
            "trueRadius": frame.radius,
            "axes": scene.axes,
            "up": scene.camera.up,
            "camera": _camera(scene.camera),
            "flight": scene.flight,
            "overviews": {up: _camera(camera) for up, camera in scene.overviews.items()},
            "clip": clip and {"normal": clip.normal.tolist(), "offset": clip.offset},
            "focus": None if scene.focus is None else scene.focus.tolist(),
        }

    def reference(self, array: NDArray) -> Spec:
        """Add an array to `arrays`, under the id of an equal one if the page has that already."""
        flat = array if array.ndim == 1 and array.flags.c_contiguous else array.ravel()
        held = self._previous_arrays | self.arrays
        number = next((number for number, other in held.items() if _are_equal(flat, other)), None)
        if number is None:
            number = next(self._ids)
        self.arrays[number] = flat
        return {"id": number, "dtype": flat.dtype.name}

    def _layer(self, layer: Layer, frame: Frame) -> Spec:
        names = {"name": layer.name, "structure": layer.structure}
        if isinstance(layer, Lines):
            return names | {
                "kind": "lines",
                "positions": self._positions(layer.segments, frame),
                "color": layer.color,
                "width": layer.width,
                "xray": layer.xray,
            }
        common = names | {
            "positions": self._positions(layer.positions, frame),
            "ids": self._converted(layer.ids, _unless_row_numbers),
            "colors": self._colors(layer.colors),
            "element": layer.element,
            "raised": layer.raised,
            "opacity": layer.opacity,
        }
        if isinstance(layer, Surface):
            normals = layer.face_normals
            return common | {
                "kind": "surface",
                "faces": self._converted(layer.faces, _as_uint32),
                "faceIds": self._converted(layer.face_ids, _unless_row_numbers),
                "color": layer.color,
                "wireframe": layer.wireframe,
                "smooth": layer.smooth,
                "faceNormals": None if normals is None else self.reference(normals.astype(np.float32)),
            }
        return common | {
            "kind": "points",
            "color": layer.marker.color,
            "symbol": layer.marker.symbol,
            "size": layer.marker.size,
            "outline": palette.OUTLINE if layer.outlined else None,
            "xray": layer.xray,
        }

    def _positions(self, positions: Floats, frame: Frame) -> Spec | None:
        return self._converted(positions, lambda points: frame.drawn(points).ravel())

    def _colors(self, colors: Colors | None) -> Spec | None:
        if colors is None:
            return None
        if not isinstance(colors, Levels):
            return {"rgb": self._converted(colors, np.ravel)}
        return {
            "levels": self.reference(colors.levels),
            "ramp": list(palette.RAMP if colors.scale is None else colors.scale.ramp),
            "zero": palette.ZERO.color,
            "nonfinite": palette.NONFINITE_VALUE.color,
        }

    def _converted(self, array: NDArray, convert: Callable[[Any], NDArray | None]) -> Spec | None:
        """A reference to `convert(array)`, which is not computed again for an array of the last scene."""
        entry = self._conversions.get(id(array)) or self._previous_conversions.get(id(array))
        self._conversions[id(array)] = _, converted = entry or (array, convert(array))
        return None if converted is None else self.reference(converted)


def _are_equal(first: NDArray, second: NDArray) -> bool:
    if first is second:
        return True
    if first.dtype != second.dtype or len(first) != len(second):
        return False
    # Arrays that differ at all mostly differ everywhere, so a few elements settle it.
    stride = len(first) // 64 + 1
    return np.array_equal(first[::stride], second[::stride]) and np.array_equal(first, second)


def _as_uint32(ids: Indices) -> NDArray[np.uint32]:
    return ids.astype(np.uint32).ravel()


def _unless_row_numbers(ids: Indices) -> NDArray[np.uint32] | None:
    return None if np.array_equal(ids, np.arange(len(ids))) else _as_uint32(ids)


def _camera(camera: Camera) -> Spec:
    return {"eye": camera.eye.tolist(), "distance": camera.distance, "center": camera.center.tolist()}
