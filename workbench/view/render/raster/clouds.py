"""Drawing clouds. The nearest point is found for each sample first, and only those grow into disks."""

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats, Indices
from workbench.view.render.raster.colors import Channels, element_colors
from workbench.view.render.raster.framebuffer import CHUNK, DepthBuffer, Framebuffer
from workbench.view.render.raster.projection import Projection
from workbench.view.scene.layers import Points

# A point's size suits the live view, which is larger than a picture at the same size of text.
_SIZE_FACTOR = 0.75
_HIDDEN_STRENGTH = 0.45


def draw_cloud(framebuffer: Framebuffer, layer: Points, magnification: float) -> None:
    """Draw a cloud from a camera that is `magnification` times as close as the overview's."""
    projection = framebuffer.projection
    buffer = DepthBuffer(framebuffer)
    for start in range(0, len(layer.positions), CHUNK):
        _add_points(buffer, projection, layer.positions[start : start + CHUNK], start)
    # Points grow more slowly than the gaps between them, so that zooming in parts them.
    growth = float(np.clip(np.sqrt(magnification), 0.6, 4))
    diameter = _SIZE_FACTOR * layer.marker.size * growth * projection.pixel
    buffer.keys = _dilated(buffer.keys.reshape(projection.height, -1), max(diameter / 2, 1)).ravel()

    for samples, nearness, rows in buffer.fragments():
        colors = element_colors(layer.colors, layer.marker.color, rows)
        if layer.colors is None:
            colors = _paler_if_nearer(colors, 1 / nearness, projection.camera.distance)
        colors *= _eye_dome_light(buffer, samples, projection, diameter)
        is_seen = nearness >= framebuffer.nearness[samples]
        if layer.opacity < 1:
            framebuffer.paint(samples, colors, layer.opacity * np.where(is_seen, 1, _HIDDEN_STRENGTH))
        else:
            framebuffer.paint(samples[is_seen], colors.compress(is_seen, axis=1))
            framebuffer.nearness[samples[is_seen]] = nearness[is_seen]


def _add_points(buffer: DepthBuffer, projection: Projection, positions: Floats, start: int) -> None:
    points = projection.to_camera(positions)
    is_ahead = points[2] >= projection.near
    np.maximum(points[2], projection.near, out=points[2])
    projected = projection.to_picture(points)
    column, row = np.rint(projected[:2])
    is_inside = (column >= 0) & (column < projection.width) & (row >= 0) & (row < projection.height)
    rows = np.flatnonzero(is_ahead & is_inside)
    samples = (row * projection.width + column)[rows].astype(np.int64)
    buffer.add(samples, projected[2][rows], start + rows)


def _dilated(keys: NDArray[np.int64], radius: float) -> NDArray[np.int64]:
    """The largest of the keys (H, W) in a disk around each sample."""
    grown = np.zeros_like(keys)
    # Going inwards, each row of the disk is at least as wide as the last, so one array widens for them all.
    widened, half_width = keys.copy(), 0
    for rise in range(min(int(radius), len(keys) - 1), -1, -1):
        while half_width < int(np.sqrt(radius**2 - rise**2)):
            half_width += 1
            np.maximum(widened[:, half_width:], keys[:, :-half_width], out=widened[:, half_width:])
            np.maximum(widened[:, :-half_width], keys[:, half_width:], out=widened[:, :-half_width])
        end = len(keys) - rise
        np.maximum(grown[rise:], widened[:end], out=grown[rise:])
        np.maximum(grown[:end], widened[rise:], out=grown[:end])
    return grown


def _paler_if_nearer(colors: Channels, depths: Floats, distance: float) -> Channels:
    """Where color means nothing else, it tells near from far. Sparse points have no other cue."""
    ahead = (0.3 + (distance - depths) / min(0.3 * distance, 1)).clip(-1, 1)
    return colors + ahead * np.where(ahead > 0, 0.45 * (255 - colors), 0.3 * colors)


def _eye_dome_light(
    buffer: DepthBuffer, samples: Indices, projection: Projection, diameter: float
) -> NDArray[np.float32]:
    """The light (N,) on samples, which is less where their neighbors in the picture are nearer."""
    reach = max(round(np.clip(0.6 * diameter, projection.pixel, 2.2 * projection.pixel)), 1)
    nearness = buffer.nearness_at(samples)
    scale = projection.focal_length / max(reach, 0.6 * diameter) / nearness
    row = samples // buffer.width
    column = samples - row * buffer.width

    def rise(places: Indices, size: int, stride: int, step: int) -> Floats:
        neighbors = samples + stride * ((places + step).clip(0, size - 1) - places)
        slope = np.maximum(buffer.nearness_at(neighbors) - nearness, 0) * scale
        return slope / (slope + 1.6)

    shadow = np.zeros_like(nearness)
    # Neighbors above and to the left count most, as if the light came from there.
    for axis, bias in ((column, buffer.width, 1), 0.45), ((row, buffer.height, buffer.width), 0.54):
        before, after = rise(*axis, -reach), rise(*axis, reach)
        # A rise on both sides is a gap between points. It counts for little, or a scan would be all specks.
        shadow += np.abs(before - after) + 0.2 * np.minimum(before, after) + bias * (before - after)
    return np.exp(-0.38 * shadow)
