"""One mesh or cloud as arrays, with its defects."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from workbench.checks import counted
from workbench.diagnostics.defects import Connectivity, find_defects, sort_by_severity
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.repair import Repaired
from workbench.mesh import Mesh
from workbench.view.model.arrays import Indices, as_array
from workbench.view.model.frame import Frame
from workbench.view.model.quantity import Quantity, stored_quantities

Element = Literal["vertex", "face", "edge", "sample"]


@dataclass(frozen=True)
class Patches:
    """The faces that fill a mesh's holes.

    Attributes:
        rows: Where they are among its faces, which is last.
        first_id: The index that the user sees for the first. It follows those of the user's own faces.
        num_failed: The number of holes for which no sound patch was found.
    """

    rows: range
    first_id: int
    num_failed: int


class Geometry:
    """An unbatched mesh. Its rows differ from the user's indices only after a repair.

    Attributes:
        repaired: The repair that made it, if any.
        patches: The faces that were then added to fill its holes, if that was asked for.
        verts: (V, 3).
        faces: (F, 3); none for a cloud. The same array as a previous geometry's, if they are equal.
        seams: (V,) as the mesh's, or None.
        defects: The rows of each kind of defect that it has, by report key, the most severe first.
    """

    def __init__(
        self,
        mesh: Mesh,
        *,
        previous: "Geometry | None" = None,
        repaired: Repaired | None = None,
        patches: Patches | None = None,
    ) -> None:
        """What depends on the faces alone is taken from a `previous` geometry that has the same."""
        self.mesh, self.repaired, self.patches = mesh, repaired, patches
        self.verts = as_array(mesh.verts)
        self.faces: Indices = np.empty((0, 3), np.int64) if mesh.faces is None else mesh.faces.cpu().numpy()
        self.seams: Indices | None = None if mesh.seams is None else mesh.seams.cpu().numpy()
        self._connectivity: Connectivity = Connectivity.of(mesh)
        if previous is not None and self.matches(previous) and mesh.topology == previous.mesh.topology:
            self.faces, self.seams = previous.faces, previous.seams
            self._connectivity = previous._connectivity
        maps = {} if repaired is None else {"vertex": repaired.vertex_map, "face": repaired.face_map}
        self._user_ids = {element: ids.cpu().numpy() for element, ids in maps.items()}
        if repaired is not None and patches is not None:
            new_ids = patches.first_id + np.arange(len(patches.rows))
            self._user_ids["face"] = np.concatenate([self._user_ids["face"], new_ids])
        found = find_defects(mesh, self._connectivity)
        self.defects: dict[str, Indices] = {
            key: found[key].cpu().numpy() for key in sort_by_severity(found) if len(found[key])
        }

    @cached_property
    def frame(self) -> Frame:
        return Frame.around(self.verts)

    @cached_property
    def quantities(self) -> list[Quantity]:
        """Its vertex and face data."""
        return stored_quantities(self.mesh)

    @property
    def is_cloud(self) -> bool:
        return len(self.faces) == 0

    @property
    def size(self) -> str:
        if self.is_cloud:
            return counted(len(self.verts), "point")
        return f"{counted(len(self.verts), 'vertex', 'vertices')}, {counted(len(self.faces), 'face')}"

    def count(self, element: str) -> int:
        return len(self.faces if element == "face" else self.verts)

    def matches(self, other: "Geometry") -> bool:
        """Whether the two have the same vertices and faces, wherever those lie."""
        return len(self.verts) == len(other.verts) and np.array_equal(self.faces, other.faces)

    def self_intersecting_faces_at(self, verts: torch.Tensor) -> Indices:
        """The rows that `defects` would have under that key, if the vertices (V, 3) were there."""
        no_bad_data = verts.new_zeros(len(verts), dtype=torch.bool)
        return DefectFinder(verts, self._connectivity, no_bad_data).self_intersecting_faces.cpu().numpy()

    def user_ids(self, element: str, rows: Any) -> Indices:
        """The user's indices for some of this mesh's vertices, edges or faces."""
        ids = self._user_ids.get("vertex" if element == "edge" else element)
        return np.asarray(rows) if ids is None else ids[rows]

    def row_of(self, element: str, user_id: int) -> int | None:
        """This mesh's row for one of the user's vertices or faces; None if it has no such element."""
        if element in self._user_ids:
            return next(iter(np.flatnonzero(self._user_ids[element] == user_id).tolist()), None)
        return user_id if 0 <= user_id < self.count(element) else None
