"""Which part of space is drawn, in what coordinates, and from where it is first seen."""

import sys
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.diagnostics.outliers import far_points

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]
Mask = NDArray[np.bool_]

# The drawn cube reaches this many radii from the centre, which leaves room for the mesh to move.
REACH = 3.0
# What is first seen fills plotly's 45 degree field of view, but for a margin.
_HALF_FIELD = 0.94 * np.tan(np.pi / 8)


@dataclass(frozen=True)
class Frame:
    """A ball around the bulk of some points, in their own coordinates.

    Attributes:
        centre: (3,).
        radius: Positive.
        eye: The unit vector (3,) from the centre towards the camera.
        distance: How many radii away the camera starts.
    """

    centre: Floats
    radius: float
    eye: Floats
    distance: float = 3.0

    @classmethod
    def around(cls, points: Floats) -> "Frame":
        """The frame of float64 points (N, 3), leaving out the non-finite ones and the far outliers."""
        points = points[np.isfinite(points).all(-1)]
        if len(points) == 0:
            return cls(np.zeros(3), 1.0, _eye(np.ones(3)))
        # Halving first keeps sums and differences finite right up to the largest float.
        halves = points[~far_points(torch.from_numpy(points)).numpy()] / 2
        low, high = halves.min(0), halves.max(0)
        centre = low + high
        with np.errstate(over="ignore"):
            radius = 2 * float(lengths(halves - centre / 2).max())
        frame = cls(centre, min(radius, sys.float_info.max) or 1.0, _eye(high - low))
        across, down, nearness = frame.axes @ frame.normalised(2 * halves).T
        distance = (nearness + np.maximum(np.abs(across), np.abs(down)) / _HALF_FIELD).max()
        return replace(frame, distance=max(float(distance), 1.5))

    @property
    def axes(self) -> Floats:
        """The first view's directions, as rows (3, 3): right, down, and towards the camera."""
        right = np.cross([0, 0, 1], self.eye)
        right /= np.linalg.norm(right)
        return np.stack([right, np.cross(right, self.eye), self.eye])

    @property
    def origin(self) -> Floats:
        """What is subtracted before drawing: nothing, unless the offset would use up float32's digits."""
        return self.centre if np.abs(self.centre).max() / 10 > self.radius else np.zeros(3)

    @property
    def unit(self) -> float:
        """What lengths are divided by before drawing: 1, unless the size is extreme for float32."""
        return 1.0 if 1e-4 < self.radius < 1e6 else self.radius

    def holds(self, points: Floats) -> Mask:
        """Which points (N, 3) are finite and within reach."""
        return np.abs(self.normalised(points)).max(-1) <= REACH

    def normalised(self, points: Floats) -> Floats:
        """Points (..., 3) in radii from the centre."""
        with np.errstate(over="ignore"):
            return (points - self.centre) / self.radius

    def drawn(self, points: Floats) -> NDArray[np.float32]:
        """Points (..., 3) in the coordinates that go to the graphics card."""
        return ((points - self.origin) / self.unit).astype(np.float32)


def lengths(vectors: Floats) -> Floats:
    """The lengths (N,) of vectors (N, 3), without the overflow and underflow of a sum of squares."""
    return np.hypot(np.hypot(vectors[:, 0], vectors[:, 1]), vectors[:, 2])


def _eye(extent: Floats) -> Floats:
    """A three-quarter view with z up, turned so that a flat shape is seen from its broad side."""
    views = np.array([[1.0, -0.3, 0.3], [0.3, -1.0, 0.3], [0.2, -0.62, 1.0]])
    flat = extent.min() < 0.7 * np.median(extent)
    eye = views[extent.argmin()] if flat else np.array([0.55, -1.0, 0.5])
    return eye / np.linalg.norm(eye)
