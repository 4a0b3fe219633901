"""Which part of space is drawn, in what coordinates, and from where it is first seen."""

import sys
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.diagnostics.outliers import is_far_point
from workbench.view.model.arrays import Floats, Mask, finite_rows, lengths, subsample
from workbench.view.model.camera import UPS, Camera, Up, overview

# The drawn cube reaches this many radii from the center, which leaves room for the mesh to move.
REACH = 3.0


@dataclass(frozen=True, eq=False)
class Frame:
    """A ball around the bulk of some points, in their own coordinates.

    Attributes:
        center: (3,).
        radius: Positive.
        homes: The first viewpoint, for either upright axis.
    """

    center: Floats
    radius: float
    homes: dict[Up, Camera] = field(default_factory=lambda: {up: overview(np.eye(3), up) for up in UPS})

    @classmethod
    def around(cls, points: Floats) -> "Frame":
        """The frame of points (N, 3), leaving out the non-finite ones and the far outliers."""
        points = points[finite_rows(points)]
        if len(points) == 0:
            return cls(np.zeros(3), 1.0)
        # Halving first keeps sums and differences finite right up to the largest float.
        halves = points[~is_far_point(torch.from_numpy(points)).numpy()].astype(np.float64) / 2
        center = np.array([column.min() + column.max() for column in halves.T])
        radius = 2 * float(lengths(halves - center / 2).max())
        frame = cls(center, min(radius, sys.float_info.max) or 1.0)
        sample = frame.normalized(2 * subsample(halves, 50_000))
        return replace(frame, homes={up: overview(sample, up) for up in UPS})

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
        return 4 + int(np.log10(1 + min(float(np.abs(self.center).max()) / self.radius, 1e13)))

    def holds(self, points: Floats) -> Mask:
        """Which points (N, 3) are finite and within reach."""
        reach = min(REACH * self.radius, sys.float_info.max)
        with np.errstate(over="ignore"):
            x, y, z = (np.abs(points[:, axis] - self.center[axis]) <= reach for axis in range(3))
        return x & y & z

    def suits(self, other: "Frame") -> bool:
        """Whether what `other` is fitted to would be seen well enough in this frame."""
        shift = float(lengths(self.normalized(other.center)[None])[0])
        return other.radius / self.radius > 0.4 and shift + other.radius / self.radius < 1.35

    def normalized(self, points: Floats) -> Floats:
        """Points (..., 3) in radii from the center."""
        with np.errstate(over="ignore"):
            return (points - self.center) / self.radius

    def drawn(self, points: Floats) -> NDArray[np.float32]:
        """Points (..., 3) in the coordinates that go to the graphics card."""
        return ((points - self.origin) / self.unit).astype(np.float32)
