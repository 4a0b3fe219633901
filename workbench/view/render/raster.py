"""A scene as pixels, without a browser: a small z-buffer renderer in NumPy."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.view.scene import palette
from workbench.view.model.arrays import Floats, Indices, Mask
from workbench.view.model.camera import HALF_FIELD
from workbench.view.scene.layers import Lines, Points, Scene, Surface

WIDTH, HEIGHT = 460, 400
_SUPERSAMPLING = 2
_FRAGMENTS_AT_ONCE = 2_000_000
# A mesh that has blown up can cover each pixel thousands of times. It is drawn coarser, not slower.
_FRAGMENT_BUDGET = 12_000_000
_LIGHT = np.array([-0.35, -0.5, 0.79])


def render(scene: Scene) -> NDArray[np.uint8]:
    """The scene's RGBA pixels (HEIGHT, WIDTH, 4), in orthographic projection."""
    picture = _Picture(scene)
    for layer in scene.layers:
        if isinstance(layer, Surface):
            picture.draw_surface(layer)
        elif isinstance(layer, Points):
            picture.draw_points(layer)
        else:
            picture.draw_lines(layer)
    return picture.pixels()


class _Picture:
    """A color and a nearness for each sample. Projected points are (column, row, nearness), in samples."""

    def __init__(self, scene: Scene) -> None:
        self._frame, self._camera = scene.frame, scene.camera
        self._ramp = palette.RAMP if scene.drawing.scale is None else scene.drawing.scale.ramp
        # How many radii of the frame lie between the middle of the picture and its top.
        self._reach, self._close = 1.04, scene.close_up is not None
        if self._close:
            self._reach = self._camera.distance * HALF_FIELD
        elif spots := [layer.positions for layer in scene.layers if not isinstance(layer, Lines)]:
            across, down, _ = self._camera.axes @ self._frame.normalized(np.concatenate(spots)).T
            widest = max(np.abs(across).max() * HEIGHT / WIDTH, np.abs(down).max())
            self._reach = float(np.clip(1.1 * widest, 0.7, 1.5))
        self._set_resolution(_SUPERSAMPLING)
        surfaces = [layer for layer in scene.layers if isinstance(layer, Surface)]
        boxes = [np.ptp(self._project(layer.positions)[layer.faces, :2], axis=1) for layer in surfaces]
        fragments = sum(float(np.minimum(box, self._width).prod(-1).sum()) for box in boxes)
        if fragments > _FRAGMENT_BUDGET:
            self._set_resolution(_SUPERSAMPLING * np.sqrt(_FRAGMENT_BUDGET / fragments))
        self._color = np.zeros((self._height * self._width, 4), dtype=np.float32)
        self._nearness = np.full(self._height * self._width, -np.inf)

    def draw_surface(self, layer: Surface) -> None:
        corners = self._project(layer.positions)[layer.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        seen = np.abs(normals[:, 2]) > 1e-12
        corners, normals = corners[seen], normals[seen]
        # Both sides of a face are lit, so its normal is turned towards the camera.
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) * np.sign(normals[:, 2:])
        shades = layer.shades
        if shades is not None:
            shades = shades[seen] if layer.element == "face" else shades[layer.faces[seen]].mean(1)
        colors = self._colors(layer.color, shades, len(corners))
        colors = colors * (0.42 + 0.58 * np.clip(normals @ _LIGHT, 0, 1))[:, None]
        corners[..., 2] += 0.004 * self._height * layer.raised
        for face, column, row in _covered_samples(corners[..., :2], self._width, self._height):
            anchor, normal = corners[face, 0], normals[face]
            rise = normal[:, 0] * (column - anchor[:, 0]) + normal[:, 1] * (row - anchor[:, 1])
            self._paint(column, row, anchor[:, 2] - rise / normal[:, 2], colors[face])

    def draw_points(self, layer: Points) -> None:
        centers = self._project(layer.positions)
        colors = self._colors(layer.marker.color, layer.shades, len(centers), layer.ramp)
        radius = layer.marker.size / 2 * self._resolution
        centers[:, 2] += 0.025 * self._height * layer.raised
        if not layer.outlined:
            self._stamp(centers, symbol_offsets("circle", 0.8 * radius), colors)
            return
        outline = self._colors(palette.OUTLINE, None, len(centers))
        if layer.xray:
            # A still cannot be turned round, so the marks on the far side come to the front, but paler.
            hidden = self._is_hidden(centers)
            colors, outline = (np.where(hidden[:, None], (x + 235) / 2, x) for x in (colors, outline))
            centers[:, 2] += self._radius * np.where(hidden, 10, 20)
        if not layer.marker.symbol.endswith("-open"):
            self._stamp(centers, symbol_offsets(layer.marker.symbol, radius, 0.7 * self._resolution), outline)
        self._stamp(centers, symbol_offsets(layer.marker.symbol, radius), colors)

    def draw_lines(self, layer: Lines) -> None:
        start, end = self._project(layer.segments).transpose(1, 0, 2)
        steps = np.ceil(np.abs(end - start)[:, :2].max(-1)).astype(np.int64) + 1
        steps = np.minimum(steps, max(2, _FRAGMENTS_AT_ONCE // len(steps)))
        line, step = _expand(steps)
        centers = start[line] + (end - start)[line] * (step / np.maximum(steps[line] - 1, 1))[:, None]
        centers[:, 2] += 0.01 * self._height
        pen = symbol_offsets("circle", layer.width / 3 * self._resolution)
        self._stamp(centers, pen, self._colors(layer.color, None, len(centers)))

    def pixels(self) -> NDArray[np.uint8]:
        rows = np.arange(HEIGHT * _SUPERSAMPLING) * self._height // (HEIGHT * _SUPERSAMPLING)
        columns = np.arange(WIDTH * _SUPERSAMPLING) * self._width // (WIDTH * _SUPERSAMPLING)
        samples = self._color[rows[:, None] * self._width + columns]
        mean = samples.reshape(HEIGHT, _SUPERSAMPLING, WIDTH, _SUPERSAMPLING, 4).mean((1, 3))
        # PNG colors are not premultiplied by their coverage.
        mean[..., :3] *= 255 / np.maximum(mean[..., 3:], 1)
        return mean.round().astype(np.uint8)

    def _set_resolution(self, samples_per_pixel: float) -> None:
        self._resolution = samples_per_pixel
        self._width, self._height = (max(1, round(side * samples_per_pixel)) for side in (WIDTH, HEIGHT))
        self._radius = self._height / 2 / self._reach

    def _project(self, positions: Floats) -> Floats:
        middle = [(self._width - 1) / 2, (self._height - 1) / 2, 0]
        offsets = self._frame.normalized(positions) - self._camera.center
        return offsets @ self._camera.axes.T * self._radius + middle

    def _colors(
        self, color: str, shades: Floats | None, count: int, ramp: tuple[str, ...] | None = None
    ) -> Floats:
        if shades is None:
            return np.broadcast_to(palette.rgb(color), (count, 3))
        return 255 * shades if shades.ndim == 2 else palette.along(ramp or self._ramp, shades)

    def _is_hidden(self, centers: Floats) -> Mask:
        column, row = centers[:, :2].round().clip(0, [self._width - 1, self._height - 1]).astype(np.int64).T
        front = self._nearness[row * self._width + column]
        # What lies at the very front is another mark, which says nothing of the surface.
        return (centers[:, 2] < front) & (front < 13 * self._radius)

    def _stamp(self, centers: Floats, offsets: Indices, colors: Floats) -> None:
        at_once = _FRAGMENTS_AT_ONCE // len(offsets)
        for first in range(0, len(centers), at_once):
            part = np.arange(first, min(first + at_once, len(centers)))
            column, row = (centers[part, None, :2].round().astype(np.int64) + offsets).reshape(-1, 2).T
            inside = (column >= 0) & (column < self._width) & (row >= 0) & (row < self._height)
            owner = np.repeat(part, len(offsets))[inside]
            self._paint(column[inside], row[inside], centers[owner, 2], colors[owner])

    def _paint(self, column: Indices, row: Indices, nearness: Floats, colors: Floats) -> None:
        if self._close:
            # What lies behind a close-up's camera must not hide the spot. The raised marks stay.
            ahead = (nearness < self._camera.distance * self._radius) | (nearness > 4 * self._radius)
            column, row, nearness, colors = column[ahead], row[ahead], nearness[ahead], colors[ahead]
        sample = row * self._width + column
        np.maximum.at(self._nearness, sample, nearness)
        nearest = nearness >= self._nearness[sample]
        self._color[sample[nearest], :3] = colors[nearest]
        self._color[sample[nearest], 3] = 255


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
        "circle-open": np.abs(np.hypot(x, y) - 0.85 * radius) <= min(0.15 * radius, 2) + rim,
        "cross": in_square & (np.minimum(x, y) <= 0.22 * radius + rim),
    }
    return offsets[shapes[name] | ((x + y == 0) & (radius < 1))]
