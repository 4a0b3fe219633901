"""The one mesh that a viewer is drawing, and what is known about it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.checks import counted
from workbench.diagnostics.defects import Connectivity, find_defects, sort_by_severity
from workbench.diagnostics.repair import Repaired
from workbench.mesh import Mesh
from workbench.view.model.arrays import Floats, Indices, as_array, finite_rows
from workbench.view.model.frame import Frame
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import Reduction
from workbench.view.scene.layers import Layer, Lines, Surface


class Subject:
    """One mesh or cloud, with its defects. Its indices differ from the user's only after a repair.

    Attributes:
        verts: (V, 3).
        faces: (F, 3); none for a cloud.
        found: The indices of each kind of defect that it has, gravest first.
        frame: Where it is drawn.
        earlier: Positions (V, 3) from before it broke, if any are known.
    """

    def __init__(
        self, mesh: Mesh, max_faces: int, previous: "Subject | None" = None, repaired: Repaired | None = None
    ) -> None:
        """What depends on the faces alone is taken from a `previous` subject that has the same."""
        self.mesh, self._max_faces = mesh, max_faces
        self.verts = as_array(mesh.verts)
        self.faces: Indices = np.empty((0, 3), np.int64) if mesh.faces is None else mesh.faces.cpu().numpy()
        self._seams = None if mesh.seams is None else mesh.seams.cpu().numpy()
        self.earlier: Floats | None = None
        self._connectivity = Connectivity.of(mesh)
        self._reduction: Reduction | None = None
        if previous is not None and self.matches(previous) and mesh.topology == previous.mesh.topology:
            self._connectivity, self._reduction = previous._connectivity, previous._reduction
        maps = {} if repaired is None else {"vertex": repaired.vertex_map, "face": repaired.face_map}
        self._originals = {element: ids.cpu().numpy() for element, ids in maps.items()}
        defects = find_defects(mesh, self._connectivity)
        found = {key: defects[key].cpu().numpy() for key in sort_by_severity(defects)}
        self.found: dict[str, Indices] = {key: ids for key, ids in found.items() if len(ids)}

    @cached_property
    def frame(self) -> Frame:
        return Frame.around(self.verts)

    @property
    def is_cloud(self) -> bool:
        return len(self.faces) == 0

    @property
    def size(self) -> str:
        if self.is_cloud:
            return counted(len(self.verts), "point")
        return f"{counted(len(self.verts), 'vertex', 'vertices')}, {counted(len(self.faces), 'face')}"

    def matches(self, other: "Subject") -> bool:
        """Whether the two have the same vertices and faces, wherever those lie."""
        return len(self.verts) == len(other.verts) and np.array_equal(self.faces, other.faces)

    def follow(self, previous: "Subject") -> None:
        """Carry on from this mesh at an earlier time: keep its frame if that still suits, and its places."""
        lost = ~finite_rows(self.verts)
        if lost.any() and self.matches(previous):
            known = previous.verts if previous.earlier is None else previous.earlier
            self.earlier = np.where(lost[:, None], known, self.verts)
            self.frame = Frame.around(self.earlier)
        if previous.frame.suits(self.frame):
            self.frame = previous.frame

    def place(self, verts: Floats, spot: int | None) -> Placement:
        """The picture of these positions (V, 3) for its vertices, in full detail around the vertex `spot`."""
        frame = self.frame
        shown = frame.holds(verts)
        # The frame stays put, so that shrinkage shows, unless most of the mesh has left it.
        if not shown.all() and 2 * shown.sum() < finite_rows(verts).sum():
            frame = Frame.around(verts)
            shown = frame.holds(verts)
        if self._reduction is None or not np.array_equal(shown, self._reduction.shown):
            self._reduction = Reduction(self.faces, shown, self._max_faces, self._seams)
        return Placement(verts, frame, self._reduction, spot, self.earlier)

    def original(self, element: str, ids: Any) -> Indices:
        """The user's indices for some of this mesh's vertices, edges or faces."""
        numbers = self._originals.get("vertex" if element == "edge" else element)
        return np.asarray(ids) if numbers is None else numbers[ids]

    def own(self, element: str, index: int) -> int | None:
        """This mesh's index for one of the user's vertices or faces; None if it has no such element."""
        if element in self._originals:
            return next(iter(np.flatnonzero(self._originals[element] == index).tolist()), None)
        return index if 0 <= index < len(self.faces if element == "face" else self.verts) else None

    def renumbered(self, layer: Layer) -> Layer:
        """The layer, with the user's indices."""
        if isinstance(layer, Lines) or not self._originals:
            return layer
        if isinstance(layer, Surface):
            ids, face_ids = self.original("vertex", layer.ids), self.original("face", layer.face_ids)
            return replace(layer, ids=ids, face_ids=face_ids)
        return replace(layer, ids=self.original(layer.element, layer.ids))
