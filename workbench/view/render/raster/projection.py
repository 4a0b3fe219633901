"""From positions to places in a picture."""

import numpy as np

from workbench.view.model.arrays import Floats
from workbench.view.model.camera import FITTED_ASPECT, HALF_FIELD
from workbench.view.scene.layers import Plane, Scene

# Each pixel is the mean of so many samples along either side.
SUPERSAMPLING = 2
# Nothing is drawn that is closer to the camera than this share of the distance to its center.
_NEAR = 0.02


class Projection:
    """A scene's perspective camera, for a picture of a size in pixels. All its lengths are in samples.

    Sample (0, 0) is at the top left, and samples lie at whole coordinates.

    Attributes:
        focal_length: How many samples a length covers when it is seen from as far away as it is long.
        pixel: How many samples a CSS pixel of a mark or a line covers.
        near_plane: It hides what is behind the camera, or nearly so.
    """

    def __init__(self, scene: Scene, width: int, height: int, zoom: float = 1.0) -> None:
        self.frame, self.camera = scene.frame, scene.camera
        self.width, self.height = width * SUPERSAMPLING, height * SUPERSAMPLING
        self.focal_length = min(self.height, self.width / FITTED_ASPECT) / 2 / HALF_FIELD
        self.pixel = zoom * SUPERSAMPLING
        self._axes = scene.camera.axes
        self._eye = scene.camera.center + scene.camera.distance * scene.camera.eye
        self.near = _NEAR * scene.camera.distance
        self.near_plane = Plane(scene.camera.eye, float(scene.camera.eye @ self._eye) - self.near)

    def to_camera(self, positions: Floats) -> Floats:
        """Positions (N, 3) as rows (3, N) of radii from the camera: to its right, below it, and ahead."""
        offsets = np.subtract(positions.T, self.frame.center[:, None], order="C")
        offsets /= self.frame.radius
        return self.normalized_to_camera(offsets)

    def normalized_to_camera(self, offsets: Floats) -> Floats:
        """The same for rows (3, N) that are in radii from the frame's center."""
        axes = self._axes * [[1], [1], [-1]]
        points = axes @ offsets
        points -= (axes @ self._eye)[:, None]
        return points

    def to_picture(self, points: Floats) -> Floats:
        """The column, row and nearness (3, N) of points (3, N) ahead of the camera. Nearness is 1 / depth."""
        projected = np.empty_like(points)
        np.divide(1, points[2], out=projected[2])
        np.multiply(points[:2], self.focal_length * projected[2], out=projected[:2])
        projected[0] += (self.width - 1) / 2
        projected[1] += (self.height - 1) / 2
        return projected

    def facing(self, normals: Floats, column: Floats, row: Floats) -> Floats:
        """The cosine (N,), from 0 to 1, between unit normals (3, N) and the rays through some samples."""
        right = (column - (self.width - 1) / 2) / self.focal_length
        down = (row - (self.height - 1) / 2) / self.focal_length
        along_ray = normals[0] * right + normals[1] * down + normals[2]
        return np.minimum(np.abs(along_ray) / np.sqrt(right * right + down * down + 1), 1)

    def lifted(self, nearness: Floats, pixels: float) -> Floats:
        """The nearness of points that are moved towards the camera, by the width of so many CSS pixels."""
        return nearness * (1 + pixels * self.pixel / self.focal_length)
