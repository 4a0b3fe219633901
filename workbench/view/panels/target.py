"""What the explorer compares the smoothed mesh with."""

from functools import cached_property

import torch
from torch import Tensor

from workbench.mesh import Mesh
from workbench.ops import chamfer, closest_point, sample_surface

_FEWEST_SAMPLES, _MOST_SAMPLES = 2000, 100_000


class Target:
    """A cloud, or a mesh that counts as its surface, however few or many vertices describe that.

    Args:
        code: The expression for it in `lab.code`.
        compared: The mesh or cloud that it will be compared with, at any positions.
    """

    def __init__(self, mesh: Mesh, code: str, compared: Mesh) -> None:
        self._mesh, self._code = mesh, code
        self._is_surface = _has_faces(mesh)
        self._between_surfaces = self._is_surface and _has_faces(compared)
        self._num_samples = min(max(len(compared.verts), _FEWEST_SAMPLES), _MOST_SAMPLES)

    def terms(self, mesh: Mesh) -> dict[str, Tensor]:
        """The two directions of the chamfer distance: mean squared distances."""
        return {
            "to target": _mean_squared(mesh.verts, self._mesh, to_surface=self._is_surface),
            "from target": _mean_squared(self._points, mesh, to_surface=self._between_surfaces),
        }

    def distance(self, mesh: Mesh) -> Tensor:
        there, back = self.terms(mesh).values()
        return there + back

    def lines(self) -> list[str]:
        """The Python that returns the `distance` of `smoothed`."""
        target, omit = self._code, 'nan_policy="omit"'
        if not self._is_surface:
            points = target if self._mesh.faces is None else f"{target}.verts"
            return [f"return wb.chamfer(smoothed.verts, {points}, {omit})"]
        back = f"wb.chamfer(samples, smoothed.verts, one_way=True, {omit})"
        if self._between_surfaces:
            back = f'wb.closest_point(samples, smoothed, metric="sqeuclidean", {omit}).dists.mean()'
        return [
            "seeded = torch.Generator().manual_seed(0)",
            f"samples = wb.sample_surface({target}, {self._num_samples}, generator=seeded, {omit})",
            f'there = wb.closest_point(smoothed.verts, {target}, metric="sqeuclidean", {omit})',
            f"back = {back}",
            "return there.dists[there.face_idx >= 0].mean() + back",
        ]

    @cached_property
    def _points(self) -> Tensor:
        if not self._is_surface:
            return self._mesh.verts
        seeded = torch.Generator().manual_seed(0)
        with torch.inference_mode(False):  # A later backward pass may need them.
            return sample_surface(self._mesh, self._num_samples, generator=seeded, nan_policy="omit").points


def _has_faces(mesh: Mesh) -> bool:
    return mesh.faces is not None and len(mesh.faces) > 0


def _mean_squared(points: Tensor, mesh: Mesh, *, to_surface: bool) -> Tensor:
    if not to_surface:
        return chamfer(points, mesh.verts, one_way=True, nan_policy="omit")
    found = closest_point(points, mesh, metric="sqeuclidean", nan_policy="omit")
    return found.dists[found.face_idx >= 0].mean()
