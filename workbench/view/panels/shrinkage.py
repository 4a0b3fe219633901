"""How much smoothing shrinks a mesh or a cloud."""

import math

import numpy as np

from workbench.view.model.arrays import Floats, Mask, all_of_three
from workbench.view.model.geometry import Geometry
from workbench.view.model.inspection import Fact

_CHUNK = 1 << 13


class Shrinkage:
    """The volume that a mesh's valid faces enclose or, for a cloud, its radius of gyration."""

    def __init__(self, geometry: Geometry) -> None:
        self._frame, self._cloud = geometry.frame, geometry.is_cloud
        self.held: Mask = geometry.frame.holds(geometry.verts)
        valid = all_of_three((geometry.faces >= 0) & (geometry.faces < len(geometry.verts)))
        faces = geometry.faces[valid]
        faces = faces[all_of_three(self.held[faces])]
        self._open = "boundary_edges" in geometry.defects or len(faces) < len(geometry.faces)
        self._chunks = [faces[i : i + _CHUNK].T.copy() for i in range(0, len(faces), _CHUNK)]
        self._before = self._of(geometry.verts)

    def change(self, verts: Floats) -> list[Fact]:
        # In radii cubed, so a flat sheet's volume is nothing but rounding.
        if not abs(self._before) > 1e-6:
            return []
        percent = 100 * (self._of(verts) / self._before - 1)
        text = f"{percent:+.3g}%" if math.isfinite(percent) else "not finite"
        if self._cloud:
            return [("Radius", f"{text} (root mean square)")]
        return [("Volume", f"{text} (roughly: the surface is open)" if self._open else text)]

    def _of(self, verts: Floats) -> float:
        """In radii of the frame, measured from its center."""
        with np.errstate(all="ignore"):
            center, radius = self._frame.center.astype(verts.dtype), self._frame.radius
            axes = [((verts[:, i] - center[i]) / radius).astype(np.float32, copy=False) for i in range(3)]
            if self._cloud:
                return math.sqrt(sum(axis[self.held].var() for axis in axes)) if self.held.any() else 0.0
            # One coordinate of a cacheful of faces at a time: that is where NumPy is quick.
            return sum(_cone_volume([axis.take(corners) for axis in axes]) for corners in self._chunks)


def _cone_volume(coordinates: list[Floats]) -> float:
    """The signed volume between the origin and some faces, given the x, y and z (3, F) of their corners."""
    a, u, v = zip(
        *((first, second - first, third - first) for first, second, third in coordinates), strict=True
    )
    return sum(float((a[i] * (u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2])).sum()) for i in range(3)) / 6
