"""Drawing marks and lines, which are unlit and have a size in pixels."""

import numpy as np

from workbench.view.model.arrays import Floats, Indices, Mask
from workbench.view.render.clipping import clip_segments
from workbench.view.render.raster.colors import channels_of, element_colors
from workbench.view.render.raster.framebuffer import CHUNK, Framebuffer
from workbench.view.render.raster.projection import Projection
from workbench.view.render.raster.ragged import expand
from workbench.view.scene import palette
from workbench.view.scene.layers import Lines, Points

# The opacity of an x-ray mark or line where something hides it.
_XRAY_OPACITY = 0.38
# In CSS pixels: the width of an outline, and how far marks and lines may sink into a surface and still show.
_OUTLINE_WIDTH, _MARK_LIFT, _LINE_LIFT = 0.8, 4.0, 2.5
# Lines that would cover each sample more often than this are thinned out.
_MAX_OVERDRAW = 4


def draw_marks(framebuffer: Framebuffer, layer: Points) -> None:
    """Draw marks that lie ahead of the camera. Each is seen whole or not at all, as its center is."""
    projection = framebuffer.projection
    projected = projection.to_picture(projection.to_camera(layer.positions))
    centers = np.rint(projected[:2])
    rows = np.flatnonzero(_is_inside(centers, projection))
    rows = rows[np.argsort(projected[2, rows], kind="stable")]
    column, row = centers[:, rows].astype(np.int64)
    is_seen = projection.lifted(projected[2, rows], _MARK_LIFT) >= _farthest_around(framebuffer, column, row)

    radius = layer.marker.size / 2 * projection.pixel
    offsets = fill = symbol_offsets(layer.marker.symbol, radius)
    if layer.outlined and not layer.marker.symbol.endswith("-open"):
        outline = symbol_offsets(layer.marker.symbol, radius, _OUTLINE_WIDTH * projection.pixel)
        offsets = np.concatenate([outline, fill])
    for chosen, opacity in (~is_seen & layer.xray, _XRAY_OPACITY), (is_seen, 1.0):
        marks = np.flatnonzero(chosen)
        for part in np.array_split(marks, len(marks) * len(offsets) // (8 * CHUNK) + 1):
            colors = np.empty((3, len(part), len(offsets)), dtype=np.uint8)
            colors[:] = channels_of(palette.OUTLINE)[..., None]
            colors[..., -len(fill) :] = element_colors(layer.colors, layer.marker.color, rows[part])[
                ..., None
            ]
            places = np.stack([column[part, None] + offsets[:, 0], row[part, None] + offsets[:, 1]])
            is_inside = _is_inside(places, projection).ravel()
            samples = (places[1] * projection.width + places[0]).ravel()[is_inside]
            framebuffer.paint(
                samples, colors.reshape(3, -1).compress(is_inside, axis=1), opacity * layer.opacity
            )


def draw_lines(framebuffer: Framebuffer, layer: Lines) -> None:
    """Draw segments that lie ahead of the camera."""
    projection = framebuffer.projection
    segments = projection.to_picture(projection.to_camera(layer.segments.reshape(-1, 3))).T.reshape(-1, 2, 3)
    for axis, size in enumerate([projection.width, projection.height]):
        segments = clip_segments(segments, -segments[..., axis])
        segments = clip_segments(segments, segments[..., axis] - size)
    thickness = max(round(0.85 * layer.width * projection.pixel), 1)
    extents = np.abs(segments[:, 1, :2] - segments[:, 0, :2])
    counts = np.ceil(extents.max(1)).astype(np.int64) + 1
    stride = int(counts.sum() * thickness // (_MAX_OVERDRAW * len(framebuffer.nearness))) + 1
    segments, extents, counts = segments[::stride], extents[::stride], counts[::stride]

    line, step = expand(counts)
    share = step / np.maximum(counts - 1, 1)[line]
    start, end = (segments[:, side].T.take(line, axis=1) for side in range(2))
    points = start + share * (end - start)
    nearness = projection.lifted(points[2], _LINE_LIFT)
    # The pen is a short stroke across the line's main direction.
    is_steep = (extents[:, 1] > extents[:, 0])[line]
    across = np.stack([is_steep, ~is_steep])
    is_seen, is_hidden = np.zeros((2, len(framebuffer.nearness)), dtype=bool)
    for offset in np.arange(thickness) - (thickness - 1) / 2:
        places = np.floor(points[:2] + offset * across + 0.5).astype(np.int64)
        is_inside = _is_inside(places, projection)
        samples = (places[1] * projection.width + places[0])[is_inside]
        is_seen[samples[nearness[is_inside] >= framebuffer.nearness[samples]]] = True
        is_hidden[samples] = layer.xray
    framebuffer.paint(np.flatnonzero(is_hidden), channels_of(layer.color), _XRAY_OPACITY)
    framebuffer.paint(np.flatnonzero(is_seen), channels_of(layer.color))


def symbol_offsets(name: str, radius: float, rim: float = 0.0) -> Indices:
    """The offsets (N, 2) of the samples that a symbol covers, grown by `rim` on every side."""
    span = np.arange(-np.ceil(radius + 2 * rim), np.ceil(radius + 2 * rim) + 1, dtype=np.int64)
    offsets = np.stack(np.meshgrid(span, span), -1).reshape(-1, 2)
    x, y = np.abs(offsets).T
    diagonal, in_square = (x + y - radius) / np.sqrt(2), np.maximum(x, y) <= 0.9 * radius + rim
    shapes: dict[str, Mask] = {
        "circle": np.hypot(x, y) <= radius + rim,
        "square": in_square,
        "diamond": diagonal <= rim,
        "diamond-open": np.abs(diagonal + radius / 8) <= radius / 8 + rim,
        "square-open": np.abs(np.maximum(x, y) - 0.75 * radius) <= 0.15 * radius + rim,
        "circle-open": np.abs(np.hypot(x, y) - 0.87 * radius) <= 0.13 * radius + rim,
        "cross": in_square & (np.minimum(x, y) <= 0.22 * radius + rim),
    }
    return offsets[shapes[name] | ((x + y == 0) & (radius < 1))]


def _is_inside(places: Floats | Indices, projection: Projection) -> Mask:
    column, row = places
    return (column >= 0) & (column < projection.width) & (row >= 0) & (row < projection.height)


def _farthest_around(framebuffer: Framebuffer, column: Indices, row: Indices) -> Floats:
    """The least nearness next to each sample. A mark on a steep surface is in front of it on one side."""
    nearness = framebuffer.nearness.reshape(framebuffer.projection.height, -1)
    rows = (row + np.array([[0], [0], [1], [-1]])).clip(0, nearness.shape[0] - 1)
    columns = (column + np.array([[1], [-1], [0], [0]])).clip(0, nearness.shape[1] - 1)
    return nearness[rows, columns].min(0)
