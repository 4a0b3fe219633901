"""Cameras. Lengths here are in radii of the frame, and positions are measured from its center."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from workbench.view.model.arrays import Floats

Up = Literal["z", "y"]
UPS: tuple[Up, ...] = ("z", "y")

# The tangent of half the vertical field of view, which is 45 degrees in plotly and on the page.
HALF_FIELD = float(np.tan(np.pi / 8))
# Cameras are fitted to a picture of this width over height. A narrower picture moves its camera back.
FITTED_ASPECT = 1.25
_MARGIN = 0.9
# Rows: where x, y and z go when that axis is stood upright.
_UPRIGHT = {"z": np.eye(3), "y": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])}
_NUM_DIRECTIONS = 96


@dataclass(frozen=True, eq=False)
class Camera:
    """A perspective camera that looks at `center` (3,) from `distance` along the unit vector `eye` (3,)."""

    eye: Floats
    distance: float
    up: Up = "z"
    center: Floats = field(default_factory=lambda: np.zeros(3))

    @property
    def axes(self) -> Floats:
        """Its directions, as rows (3, 3): right, down, and towards the camera."""
        right = np.cross(_UPRIGHT[self.up][:, 2], self.eye)
        right /= np.linalg.norm(right)
        return np.stack([right, np.cross(right, self.eye), self.eye])


def overview(points: Floats, up: Up) -> Camera:
    """A three-quarter view that just holds points (N, 3), and that sees a flat shape from its broad side."""
    extent = np.ptp(points @ _UPRIGHT[up], axis=0) if len(points) else np.ones(3)
    views = np.array([[1.0, -0.3, 0.3], [0.3, -1.0, 0.3], [0.2, -0.62, 1.0]])
    is_flat = extent.min() < 0.7 * np.median(extent)
    eye = _UPRIGHT[up] @ (views[extent.argmin()] if is_flat else np.array([0.55, -1.0, 0.5]))
    camera = Camera(eye / np.linalg.norm(eye), 1.5, up)
    across, down, nearness = camera.axes @ points.T
    needed = nearness + np.maximum(np.abs(across) / FITTED_ASPECT, np.abs(down)) / (_MARGIN * HALF_FIELD)
    return replace(camera, distance=float(needed.max(initial=1.5)))


def close_up(spot: Floats, points: Floats, start: Camera) -> Camera:
    """A view of a spot (3,) and its surroundings, along the line that the points (N, 3) leave clearest."""
    offsets = points - spot
    gaps = np.linalg.norm(offsets, axis=-1)
    if len(gaps) < 2:
        return replace(start, center=spot)
    nearest = np.sort(gaps)
    # The closest few are the spot's own neighbors, whose directions are mostly noise.
    others = gaps > nearest[min(12, len(gaps) // 4)]
    directions = _sphere_directions() @ _UPRIGHT[start.up].T
    blocked = (directions @ (offsets[others] / gaps[others, None]).T).max(-1, initial=-1)
    eye = directions[(0.1 * directions @ start.eye - blocked).argmax()]
    distance = nearest[min(400, len(gaps) - 1)] / HALF_FIELD
    return Camera(eye, float(np.clip(distance, 0.01, start.distance)), start.up, spot)


def _sphere_directions() -> Floats:
    """Unit vectors all over the sphere, but for the poles, where "up" would mean nothing."""
    height = np.linspace(-0.96, 0.96, _NUM_DIRECTIONS)
    azimuth = np.pi * (3 - np.sqrt(5)) * np.arange(_NUM_DIRECTIONS)
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height], -1)
