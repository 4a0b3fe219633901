"""How much smoothing shrinks a mesh or a cloud."""

import math

import numpy as np

from workbench.dispatch.volume import signed_volume
from workbench.view.model.arrays import Floats, Mask, all_of_three
from workbench.view.model.geometry import Geometry
from workbench.view.model.inspection import Fact

# In radii cubed. A flat sheet's volume is below this, and nothing but rounding.
_LEAST_SIZE = 1e-6


class Shrinkage:
    """Compares sizes with a geometry's own: the volume of a mesh, or a cloud's radius of gyration.

    Attributes:
        in_view: Which vertices (V,) count. Non-finite and far ones, and their faces, do not.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._frame, self._is_cloud = geometry.frame, geometry.is_cloud
        self.in_view: Mask = geometry.frame.holds(geometry.verts)
        faces = geometry.faces[all_of_three((geometry.faces >= 0) & (geometry.faces < len(geometry.verts)))]
        self._faces = faces[all_of_three(self.in_view[faces])]
        self._is_open = "boundary_edges" in geometry.defects or len(self._faces) < len(geometry.faces)
        self._before = self._size(geometry.verts)

    def change(self, verts: Floats) -> list[Fact]:
        if not abs(self._before) > _LEAST_SIZE:
            return []
        percent = 100 * (self._size(verts) / self._before - 1)
        text = f"{percent:+.3g}%" if math.isfinite(percent) else "not finite"
        if self._is_cloud:
            return [("Radius", f"{text} (root mean square)")]
        return [("Volume", f"{text} (roughly: the surface is open)" if self._is_open else text)]

    def _size(self, verts: Floats) -> float:
        """In radii of the frame, measured from its center."""
        center, radius = self._frame.center, self._frame.radius
        if not self._is_cloud:
            return signed_volume(verts, self._faces, center, radius)
        if not self.in_view.any():
            return 0.0
        with np.errstate(all="ignore"):
            return math.sqrt(sum(((verts[self.in_view, i] - center[i]) / radius).var() for i in range(3)))
