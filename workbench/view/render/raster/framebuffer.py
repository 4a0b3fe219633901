"""The samples of a picture: their colors, and what is nearest at each."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench.view.model.arrays import Floats, Indices
from workbench.view.render.raster.projection import SUPERSAMPLING, Projection
from workbench.view.scene import palette

# Arrays of so many rows stay in the processor's cache, and bound the memory that is used.
CHUNK = 1 << 14


class Framebuffer:
    """Samples are numbered row by row.

    Attributes:
        colors: Red, green and blue (3, S).
        nearness: (S,) of the nearest opaque surface or cloud, or 0 where there is none.
        nearness_limit: (S,) beyond which surfaces and clouds are cut away, or None if nothing is.
    """

    def __init__(self, projection: Projection, background: str) -> None:
        self.projection = projection
        count = projection.width * projection.height
        self.colors = np.repeat(palette.rgb(background).astype(np.uint8)[:, None], count, axis=1)
        self.nearness = np.zeros(count, dtype=np.float32)
        self.nearness_limit: Floats | None = None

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
        keys: (S,) the bits of a float32 nearness above those of a row, so that the largest key is the
            nearest. It is 0 where there is nothing.
    """

    def __init__(self, framebuffer: Framebuffer, step: int = 1) -> None:
        """With a `step`, it has one sample for each square of that side in the picture, until `refine`."""
        projection, limit = framebuffer.projection, framebuffer.nearness_limit
        self.width, self.height = -(-projection.width // step), -(-projection.height // step)
        self.keys = np.zeros(self.width * self.height, dtype=np.int64)
        self._step = step
        self._limit = None if limit is None else limit.reshape(projection.height, -1)[::step, ::step].ravel()

    def refine(self, width: int, height: int) -> None:
        """Spread each key over its square of the framebuffer's samples. Nothing can be added afterwards."""
        if self._step > 1:
            keys = self.keys.reshape(self.height, self.width).repeat(self._step, 0).repeat(self._step, 1)
            self.keys, self.width, self.height = keys[:height, :width].ravel(), width, height

    def add(self, samples: Indices, nearness: Floats, rows: Indices) -> None:
        keys = nearness.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
        keys <<= 32
        keys |= rows
        if self._limit is not None:
            keys *= nearness <= self._limit[samples]
        np.maximum.at(self.keys, samples, keys)

    def nearness_at(self, samples: Indices) -> NDArray[np.float32]:
        return _nearness_of(self.keys[samples])

    def fragments(self) -> Iterator[tuple[Indices, Floats, Indices]]:
        """The samples that are covered, in order and a chunk at a time, with their nearness and row."""
        covered = np.flatnonzero(self.keys > 0)
        for start in range(0, len(covered), CHUNK):
            samples = covered[start : start + CHUNK]
            keys = self.keys[samples]
            yield samples, _nearness_of(keys), keys & 0xFFFFFFFF


def _nearness_of(keys: NDArray[np.int64]) -> NDArray[np.float32]:
    return (keys >> 32).astype(np.int32).view(np.float32)
