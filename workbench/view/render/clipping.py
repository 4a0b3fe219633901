"""Cutting layers with a plane, for the pictures that have no graphics card to do it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats, Indices, all_of_three
from workbench.view.model.frame import Frame
from workbench.view.render.subsets import take_colors, take_faces, take_points
from workbench.view.scene.layers import Colors, Layer, Levels, Lines, Plane, Points, Surface


def clip_layer(layer: Layer, plane: Plane | None, frame: Frame) -> Layer | None:
    """What a plane leaves of a layer whose levels are all on their ramp, or None if it leaves nothing."""
    if plane is None:
        return layer
    positions = layer.segments if isinstance(layer, Lines) else layer.positions
    heights = frame.normalized(positions) @ plane.normal - plane.offset
    if heights.max() <= 0:
        return layer
    if heights.min() > 0:
        return None
    if isinstance(layer, Points):
        return take_points(layer, heights <= 0)
    if isinstance(layer, Lines):
        return replace(layer, segments=clip_segments(layer.segments, heights))
    surface = _clip_surface(layer, heights)
    return surface if len(surface.faces) else None


def clip_segments(segments: Floats, heights: Floats) -> Floats:
    """The parts of segments (N, 2, C) that are not above a plane, from the heights (N, 2) of their ends."""
    is_kept = heights.min(1) <= 0
    segments, heights = segments[is_kept], heights[is_kept]
    row, end = np.nonzero(heights > 0)
    share = heights[row, 1 - end] / (heights[row, 1 - end] - heights[row, end])
    segments[row, end] = _mix(segments[row, 1 - end], segments[row, end], share)
    return segments


def _clip_surface(layer: Surface, heights: Floats) -> Surface:
    """A vertex on the cut has the id of the end of its edge that is kept."""
    is_above = (heights > 0)[layer.faces]
    is_whole = all_of_three(~is_above)
    crossing = np.flatnonzero(~is_whole & ~all_of_three(is_above))

    # Each crossing face is turned so that its first corner is alone on its side of the plane.
    loses_tip = is_above[crossing].sum(1) == 1
    first = (is_above[crossing] == loses_tip[:, None]).argmax(1)
    tip, left, right = (layer.faces[crossing, (first + turn) % 3] for turn in range(3))
    edges = np.stack([np.tile(tip, 2), np.concatenate([left, right])])
    kept, lost = np.where(np.tile(loses_tip, 2), edges[::-1], edges)
    share = heights[kept] / (heights[kept] - heights[lost])
    left_cut, right_cut = len(layer.positions) + np.arange(len(kept)).reshape(2, -1)

    pieces = [
        np.stack([tip, left_cut, right_cut], 1)[~loses_tip],
        np.stack([left_cut, left, right], 1)[loses_tip],
        np.stack([left_cut, right, right_cut], 1)[loses_tip],
    ]
    sources = np.concatenate(
        [np.arange(len(layer.faces)), crossing[~loses_tip], crossing[loses_tip], crossing[loses_tip]]
    )
    if layer.element == "face":
        colors = take_colors(layer.colors, sources)
    else:
        colors = _with_cut_colors(layer.colors, kept, lost, share)
    extended = replace(
        layer,
        positions=_with_cuts(layer.positions, kept, lost, share),
        faces=np.concatenate([layer.faces, *pieces]),
        ids=np.concatenate([layer.ids, layer.ids[kept]]),
        face_ids=layer.face_ids[sources],
        colors=colors,
    )
    return take_faces(extended, np.concatenate([is_whole, np.ones(len(sources) - len(is_whole), dtype=bool)]))


def _with_cut_colors(colors: Colors | None, kept: Indices, lost: Indices, share: Floats) -> Colors | None:
    if isinstance(colors, Levels):
        return Levels(_with_cuts(colors.levels, kept, lost, share), colors.scale)
    return None if colors is None else _with_cuts(colors, kept, lost, share)


def _with_cuts(rows: NDArray, kept: Indices, lost: Indices, share: Floats) -> NDArray:
    """The rows of the vertices, and then one for each cut edge, a `share` of the way along it."""
    cuts = _mix(rows[kept], rows[lost], share)
    return np.concatenate([rows, (cuts if rows.dtype.kind == "f" else cuts.round()).astype(rows.dtype)])


def _mix(start: NDArray, end: NDArray, share: Floats) -> Floats:
    share = share if start.ndim == 1 else share[:, None]
    return (1 - share) * start + share * end
