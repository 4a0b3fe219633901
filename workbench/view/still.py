"""A scene as a PNG, for pages that have no kernel or run no script. A small z-buffer renderer in NumPy."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.view import palette
from workbench.view.frame import Floats, Indices, Mask
from workbench.view.scene import Lines, Points, Scene, Surface

WIDTH, HEIGHT = 520, 380
_SUPERSAMPLING = 2
_FRAGMENTS_AT_ONCE = 2_000_000
# A mesh that has blown up can cover each pixel thousands of times. It is drawn coarser, not slower.
_FRAGMENT_BUDGET = 12_000_000
_LIGHT = np.array([-0.35, -0.5, 0.79])


def still(scene: Scene) -> bytes:
    """The scene from its first viewpoint, as a PNG with a transparent background."""
    return _png(render(scene))


def render(scene: Scene) -> NDArray[np.uint8]:
    """The scene's RGBA pixels (HEIGHT, WIDTH, 4), in orthographic projection."""
    picture = _Picture(scene)
    for layer in scene.visible_layers():
        if isinstance(layer, Surface):
            picture.draw_surface(layer)
        elif isinstance(layer, Points):
            picture.draw_points(layer)
        else:
            picture.draw_lines(layer)
    return picture.pixels()


class _Picture:
    """A colour and a nearness for each sample. Projected points are (column, row, nearness), in samples."""

    def __init__(self, scene: Scene) -> None:
        self._frame = scene.frame
        self._set_resolution(_SUPERSAMPLING)
        surfaces = [layer for layer in scene.visible_layers() if isinstance(layer, Surface)]
        boxes = [np.ptp(self._project(layer.positions)[layer.faces, :2], axis=1) for layer in surfaces]
        fragments = sum(float(box.prod(-1).sum()) for box in boxes)
        if fragments > _FRAGMENT_BUDGET:
            self._set_resolution(_SUPERSAMPLING * np.sqrt(_FRAGMENT_BUDGET / fragments))
        self._colour = np.zeros((self._height * self._width, 4), dtype=np.float32)
        self._nearness = np.full(self._height * self._width, -np.inf)

    def draw_surface(self, layer: Surface) -> None:
        corners = self._project(layer.positions)[layer.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        seen = np.abs(normals[:, 2]) > 1e-12
        corners, normals = corners[seen], normals[seen]
        # Both sides of a face are lit, so its normal is turned towards the camera.
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) * np.sign(normals[:, 2:])
        levels = None if layer.levels is None else layer.levels[layer.faces[seen]].mean(-1)
        colours = _colours(layer.colour, levels, len(corners))
        colours = colours * (0.4 + 0.6 * np.clip(normals @ _LIGHT, 0, 1))[:, None]
        for face, column, row in _covered_samples(corners[..., :2], self._width, self._height):
            anchor, normal = corners[face, 0], normals[face]
            rise = normal[:, 0] * (column - anchor[:, 0]) + normal[:, 1] * (row - anchor[:, 1])
            self._paint(column, row, anchor[:, 2] - rise / normal[:, 2], colours[face])

    def draw_points(self, layer: Points) -> None:
        centres = self._project(layer.positions)
        colours = _colours(layer.marker.colour, layer.levels, len(centres))
        radius = layer.marker.size / 2 * self._resolution
        if not layer.outlined:
            self._stamp(centres, _symbol("circle", 0.75 * radius), colours)
            return
        # A still cannot be turned round, so the marks that show through are drawn in front of everything.
        centres[:, 2] += self._radius * (10 if layer.xray else 0.05)
        outline = _colours(palette.OUTLINE, None, len(centres))
        self._stamp(centres, _symbol(layer.marker.symbol, radius, rim=0.7 * self._resolution), outline)
        self._stamp(centres, _symbol(layer.marker.symbol, radius), colours)

    def draw_lines(self, layer: Lines) -> None:
        start, end = self._project(layer.segments).transpose(1, 0, 2)
        steps = np.ceil(np.abs(end - start)[:, :2].max(-1)).astype(np.int64) + 1
        steps = np.minimum(steps, max(2, _FRAGMENTS_AT_ONCE // len(steps)))
        line, step = _expand(steps)
        centres = start[line] + (end - start)[line] * (step / np.maximum(steps[line] - 1, 1))[:, None]
        centres[:, 2] += 0.02 * self._radius
        pen = _symbol("circle", layer.width / 3 * self._resolution)
        self._stamp(centres, pen, _colours(layer.colour, None, len(centres)))

    def pixels(self) -> NDArray[np.uint8]:
        rows = np.arange(HEIGHT * _SUPERSAMPLING) * self._height // (HEIGHT * _SUPERSAMPLING)
        columns = np.arange(WIDTH * _SUPERSAMPLING) * self._width // (WIDTH * _SUPERSAMPLING)
        samples = self._colour[rows[:, None] * self._width + columns]
        mean = samples.reshape(HEIGHT, _SUPERSAMPLING, WIDTH, _SUPERSAMPLING, 4).mean((1, 3))
        # PNG colours are not premultiplied by their coverage.
        mean[..., :3] *= 255 / np.maximum(mean[..., 3:], 1)
        return mean.round().astype(np.uint8)

    def _set_resolution(self, samples_per_pixel: float) -> None:
        self._resolution = samples_per_pixel
        self._width, self._height = (max(1, round(side * samples_per_pixel)) for side in (WIDTH, HEIGHT))
        self._radius = 0.48 * self._height

    def _project(self, positions: Floats) -> Floats:
        middle = [(self._width - 1) / 2, (self._height - 1) / 2, 0]
        return self._frame.normalised(positions) @ self._frame.axes.T * self._radius + middle

    def _stamp(self, centres: Floats, offsets: Indices, colours: Floats) -> None:
        at_once = _FRAGMENTS_AT_ONCE // len(offsets)
        for first in range(0, len(centres), at_once):
            part = np.arange(first, min(first + at_once, len(centres)))
            column, row = (centres[part, None, :2].round().astype(np.int64) + offsets).reshape(-1, 2).T
            inside = (column >= 0) & (column < self._width) & (row >= 0) & (row < self._height)
            owner = np.repeat(part, len(offsets))[inside]
            self._paint(column[inside], row[inside], centres[owner, 2], colours[owner])

    def _paint(self, column: Indices, row: Indices, nearness: Floats, colours: Floats) -> None:
        sample = row * self._width + column
        np.maximum.at(self._nearness, sample, nearness)
        nearest = nearness >= self._nearness[sample]
        self._colour[sample[nearest], :3] = colours[nearest]
        self._colour[sample[nearest], 3] = 255


def _colours(colour: str, levels: Floats | None, count: int) -> Floats:
    return np.broadcast_to(palette.rgb(colour), (count, 3)) if levels is None else palette.ramp(levels)


def _expand(counts: Indices) -> tuple[Indices, Indices]:
    """Every pair (i, j) with j < counts[i]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _covered_samples(corners: Floats, width: int, height: int) -> Iterator[tuple[Indices, Indices, Indices]]:
    """The (triangle, column, row) of each sample inside triangles (F, 3, 2), a batch at a time."""
    low = np.maximum(np.ceil(corners.min(1)), 0).astype(np.int64)
    high = np.minimum(np.floor(corners.max(1)), [width - 1, height - 1]).astype(np.int64)
    box = np.maximum(high - low + 1, 0)
    counts = box.prod(-1)
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _FRAGMENTS_AT_ONCE)) + 1
    for batch in np.split(np.arange(len(corners)), cuts):
        owner, offset = _expand(counts[batch])
        face = batch[owner]
        down, across = np.divmod(offset, box[face, 0])
        column, row = low[face, 0] + across, low[face, 1] + down
        x, y = corners[face, :, 0].T - column, corners[face, :, 1].T - row
        turns = x * np.roll(y, -1, axis=0) - y * np.roll(x, -1, axis=0)
        inside = (turns >= 0).all(0) | (turns <= 0).all(0)
        yield face[inside], column[inside], row[inside]


def _symbol(name: str, radius: float, rim: float = 0.0) -> Indices:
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
        "circle-open": np.abs(np.hypot(x, y) - 0.85 * radius) <= 0.15 * radius + rim,
        "cross": in_square & (np.minimum(x, y) <= 0.22 * radius + rim),
    }
    return offsets[shapes[name] | ((x + y == 0) & (radius < 1))]


def _png(pixels: NDArray[np.uint8]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    # Filter 1 stores each pixel as its difference from the one on its left, which compresses far better.
    deltas = np.diff(pixels, axis=1, prepend=np.zeros((height, 1, 4), dtype=np.uint8))
    rows = np.concatenate([np.ones((height, 1), dtype=np.uint8), deltas.reshape(height, -1)], axis=1)
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows.tobytes())), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
