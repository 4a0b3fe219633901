"""The samples of a picture: their colors, and what is nearest at each."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench.view.model.arrays import Floats, Indices
from workbench.view.render.raster.projection import SUPERSAMPLING, Projection
from workbench.view.scene import palette

# Arrays of so many rows stay in the processor's cache, and bound the memory that is used.
CHUNK = 1 << 16
# The radius of the window that is cut around the focus, over the focal length.
_WINDOW = 0.2


class Framebuffer:
    """Samples are numbered row by row.

    Attributes:
        colors: Red, green and blue (3, S).
        nearness: (S,) of the nearest opaque surface or cloud, or 0 where there is none.
        nearness_limit: (S,) beyond which surfaces and clouds are cut away, or None if there is no focus.
    """

    def __init__(self, projection: Projection, background: str, focus: Floats | None) -> None:
        self.projection = projection
        count = projection.width * projection.height
        self.colors = np.repeat(palette.rgb(background).astype(np.uint8)[:, None], count, axis=1)
        self.nearness = np.zeros(count, dtype=np.float32)
        self.nearness_limit = None if focus is None else _window(projection, focus)

    def paint(self, samples: Indices, colors: NDArray, opacity: Floats | float = 1.0) -> None:
        """Lay colors (3, N) or (3, 1) over samples (N,). Of several for one sample, only the last counts."""
        is_opaque = np.ndim(opacity) == 0 and opacity == 1
        for channel, values in zip(self.colors, colors, strict=True):
            if not is_opaque:
                below = channel[samples].astype(np.float32)
                values = below + opacity * (values - below)
            channel[samples] = values if values.dtype == np.uint8 else (values + 0.5).astype(np.uint8)

    def image(self) -> Image.Image:
        planes = self.colors.reshape(3, self.projection.height, self.projection.width)
        return Image.merge("RGB", [Image.fromarray(plane).reduce(SUPERSAMPLING) for plane in planes])


class DepthBuffer:
    """Finds which of a layer's faces or points is the nearest at each sample.

    Attributes:
        keys: (S,) the bits of a float32 nearness above those of a row, so that the largest key is the nearest.
            It is 0 where there is nothing.
    """

    def __init__(self, framebuffer: Framebuffer) -> None:
        self.keys = np.zeros(len(framebuffer.nearness), dtype=np.int64)
        self._limit = framebuffer.nearness_limit

    def add(self, samples: Indices, nearness: Floats, rows: Indices) -> None:
        keys = nearness.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
        keys <<= 32
        keys |= rows
        if self._limit is not None:
            keys *= nearness <= self._limit[samples]
        np.maximum.at(self.keys, samples, keys)

    def nearness(self) -> NDArray[np.float32]:
        return _nearness_of(self.keys)

    def fragments(self) -> Iterator[tuple[Indices, Floats, Indices]]:
        """The samples that are covered, in order and a chunk at a time, with their nearness and row."""
        covered = np.flatnonzero(self.keys > 0)
        for start in range(0, len(covered), CHUNK):
            samples = covered[start : start + CHUNK]
            keys = self.keys[samples]
            yield samples, _nearness_of(keys), keys & 0xFFFFFFFF


def counting_up(counts: Indices, starts: Indices | int = 0) -> Indices:
    """`range(start, start + count)` for each count, end to end."""
    ends = np.cumsum(counts)
    numbers = np.repeat(starts - ends + counts, counts)
    numbers += np.arange(len(numbers))
    return numbers


def chunks(costs: Indices, limit: int = CHUNK) -> Iterator[slice]:
    """Consecutive rows whose costs add up to about `limit`. One that costs more comes with few others."""
    totals = np.cumsum(costs)
    total = int(totals[-1]) if len(totals) else 0
    ends = np.searchsorted(totals, np.arange(limit, total, limit), side="right")
    bounds = np.unique([0, *ends, len(costs)]).tolist()
    return map(slice, bounds, bounds[1:])


def _nearness_of(keys: NDArray[np.int64]) -> NDArray[np.float32]:
    return (keys >> 32).astype(np.int32).view(np.float32)


def _window(projection: Projection, focus: Floats) -> Floats | None:
    """The nearness (S,) of a cone that opens from the focus towards the camera, and infinity around it."""
    point = projection.normalized_to_camera(focus[:, None])
    if point[2, 0] < projection.near:
        return None
    column, row, nearness = projection.to_picture(point)[:, 0]
    rows, columns = np.ogrid[: projection.height, : projection.width]
    angle = np.hypot(columns - column, rows - row).ravel() / projection.focal_length
    # The cone is steep, so that it spares the surface that the focus lies on.
    return np.where(angle < _WINDOW, nearness * (1.01 + 2.5 * angle), np.inf).astype(np.float32)
