"""Where samples lie within the faces that they show."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats, Indices
from workbench.view.render.raster.ragged import owners

_NEXT, _PREVIOUS = [1, 2, 0], [2, 0, 1]


class Runs:
    """N samples, grouped into R runs that show one face each, so that a face's work is done once a run.

    Attributes:
        faces: The row (R,) of each run's face.
        corners: Its vertices (3, R).
        column, row: Of each sample (N,), as float32.
    """

    def __init__(
        self, samples: Indices, shown: Indices, faces: Indices, projected: Floats, width: int
    ) -> None:
        """`shown` (N,) are rows of `faces` (F, 3), and `projected` (3, V) is from `Projection.to_picture`."""
        self._starts = np.flatnonzero(np.concatenate([[True], shown[1:] != shown[:-1]]))
        self._runs = owners(np.diff(self._starts, append=len(shown)))
        self._projected = projected
        self.faces = shown[self._starts]
        self.corners = faces.take(self.faces, axis=0).T.astype(np.int64, order="C")
        row = samples // width
        self.column, self.row = (samples - row * width).astype(np.float32), row.astype(np.float32)

    def spread(self, values: NDArray) -> NDArray:
        """Values (..., R) of the runs, as values (..., N) of the samples."""
        return values.take(self._runs, axis=-1, mode="clip")

    def interpolate(self, at_corners: Floats) -> Floats:
        """Values (..., 3, R) at the corners, as values (..., N) at the samples."""
        values = self.spread(at_corners)
        values *= self._weights
        return values.sum(-2)

    def heights(self) -> Floats:
        """The distance (3, R) in the picture from each corner to the opposite side."""
        along_rows, along_columns, _ = self._planes
        return 1 / np.maximum(np.hypot(along_rows, along_columns), 1e-9)

    @cached_property
    def picture_weights(self) -> Floats:
        """The barycentric coordinates (3, N) of the samples, in the triangles as they look in the picture."""
        along_rows, along_columns, at_start = self._planes
        weights = self.spread(at_start)
        weights += self.spread(along_rows) * (self.column - self.spread(self.column[self._starts]))
        weights += self.spread(along_columns) * (self.row - self.spread(self.row[self._starts]))
        return weights.clip(1e-9, 1, out=weights)

    @cached_property
    def _weights(self) -> Floats:
        """The same in the triangles as they are in space."""
        weights = self.spread(self._projected[2][self.corners].astype(np.float32))
        weights *= self.picture_weights
        weights /= weights.sum(0)
        return weights

    @cached_property
    def _planes(self) -> tuple[Floats, Floats, Floats]:
        """How much each corner's weight (3, R) grows to the right and downwards, and what it starts at.

        It starts at the run's first sample: from any farther, float32 would lose a small face's digits.
        """
        x, y = self._projected[:2].take(self.corners, axis=1)
        x, y = x - self.column[self._starts], y - self.row[self._starts]
        next_x, next_y, previous_x, previous_y = x[_NEXT], y[_NEXT], x[_PREVIOUS], y[_PREVIOUS]
        areas = next_x * previous_y - next_y * previous_x
        total = areas.sum(0)
        total[np.abs(total) < 1e-12] = 1
        right, down, start = (
            (part / total).astype(np.float32) for part in (next_y - previous_y, previous_x - next_x, areas)
        )
        return right, down, start
