"""Which part of space is drawn, in what coordinates, and from where it is first seen."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.diagnostics.outliers import is_far_point
from workbench.view.model.arrays import Floats, Mask, finite_rows, lengths, subsample
from workbench.view.model.camera import UPS, Camera, Up, overview

# The drawn cube reaches this many radii from the center, which leaves room for the mesh to move.
REACH = 3.0
_NUM_SAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class Frame:
    """A ball around the bulk of some points, in their own coordinates.

    Attributes:
        center: (3,).
        radius: Positive.
        sample: Some of the points (N, 3), in radii from the center.
    """

    center: Floats
    radius: float
    sample: Floats = field(default_factory=lambda: np.empty((0, 3)))

    @classmethod
    def around(cls, points: Floats) -> "Frame":
        """The frame of points (N, 3), leaving out the non-finite ones and the far outliers."""
        if not np.isfinite(points).all():
            points = points[finite_rows(points)]
        if (is_far := is_far_point(torch.from_numpy(points))).any():
            points = points[~is_far.numpy()]
        return cls._enclosing(points)

    @classmethod
    def union(cls, frames: Sequence["Frame"]) -> "Frame":
        """The frame of what all these frames were fitted to, however far apart those are."""
        if len(frames) == 1:
            return frames[0]
        samples = [frame.center + frame.radius * frame.sample for frame in frames]
        return cls._enclosing(np.concatenate([np.empty((0, 3)), *samples]))

    @classmethod
    def _enclosing(cls, points: Floats) -> "Frame":
        if len(points) == 0:
            return cls(np.zeros(3), 1.0)
        # Halving first keeps sums and differences finite right up to the largest float.
        halves = np.multiply(points.T, 0.5, dtype=np.float64, order="C")
        center = halves.min(1) + halves.max(1)
        extremes = np.concatenate([halves.argmin(1), halves.argmax(1)])
        halves -= center[:, None] / 2
        radius = 2 * float(lengths(halves.T).max())
        frame = cls(center, min(radius, sys.float_info.max) or 1.0)
        sample = np.concatenate([subsample(points, _NUM_SAMPLES), points[extremes]])
        return replace(frame, sample=frame.normalized(sample))

    @cached_property
    def has_extent(self) -> bool:
        """False if it was fitted to nothing, or to one spot, so that its radius is arbitrary."""
        return bool(self.sample.any())

    @cached_property
    def homes(self) -> dict[Up, Camera]:
        """The camera that shows all of it, for either upright axis."""
        return {up: overview(self.sample, up) for up in UPS}

    def home_of(self, other: "Frame", up: Up) -> Camera:
        """The other frame's home camera, in radii of this one."""
        home = other.homes[up]
        distance = home.distance * (other.radius / self.radius)
        return replace(home, distance=distance, center=self.normalized(other.center))

    @property
    def origin(self) -> Floats:
        """What is subtracted before drawing: nothing, unless the offset would use up float32's digits."""
        return self.center if np.abs(self.center).max() / 10 > self.radius else np.zeros(3)

    @property
    def unit(self) -> float:
        """What lengths are divided by before drawing: 1, unless the size is extreme for float32."""
        return 1.0 if 1e-4 < self.radius < 1e6 else self.radius

    @property
    def digits(self) -> int:
        """Enough significant digits to tell positions apart, however far from the origin they are."""
        return 5 + int(np.log10(1 + min(float(np.abs(self.center).max()) / self.radius, 1e12)))

    def holds(self, points: Floats) -> Mask:
        """Which points (N, 3) are finite and within reach."""
        reach = min(REACH * self.radius, sys.float_info.max)
        with np.errstate(over="ignore"):
            # The extremes of all the coordinates together take a tenth of the time, and mostly settle it.
            extremes = np.array([[points.min()], [points.max()]]) if len(points) else np.zeros((0, 1))
            if (np.abs(extremes - self.center) <= reach).all():
                return np.ones(len(points), dtype=bool)
            x, y, z = (np.abs(points[:, axis] - self.center[axis]) <= reach for axis in range(3))
        return x & y & z

    def shows(self, other: "Frame", *, least: float, most: float) -> bool:
        """Whether the other frame's radius is at least `least` radii, and it lies within `most` radii."""
        shift = float(lengths(self.normalized(other.center)[None])[0])
        size = other.radius / self.radius
        return size > least and shift + size < most

    def normalized(self, points: Floats) -> Floats:
        """Points (..., 3) in radii from the center."""
        with np.errstate(over="ignore"):
            return (points - self.center) / self.radius

    def drawn(self, points: Floats) -> NDArray[np.float32]:
        """Points (..., 3) in the coordinates that go to the graphics card. It may be the same array."""
        if self.unit != 1 or self.origin.any():
            points = (points - self.origin) / self.unit
        return points.astype(np.float32, copy=False)
