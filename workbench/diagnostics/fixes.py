"""The fix for each kind of defect, as edits to a mesh that remember where its parts came from."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.connectivity import Connectivity, indices
from workbench.diagnostics.survey import Survey


class Draft:
    """One mesh part-way through its repair. Positions never change, so only indices are edited.

    Attributes:
        faces: (F, 3) into the current vertices.
        vertex_map, face_map: The original number of each current vertex and face.
        survey: Of the current mesh.
    """

    def __init__(self, verts: Tensor, faces: Tensor) -> None:
        self._verts = verts.detach()
        self.vertex_map = torch.arange(len(verts), device=verts.device)
        self.face_map = torch.arange(len(faces), device=verts.device)
        self._set(faces)

    def drop_faces(self, ids: Tensor) -> None:
        kept = _all_but(ids, len(self.faces))
        self.face_map = self.face_map[kept]
        self._set(self.faces[kept])

    def drop_vertices(self, ids: Tensor) -> None:
        """The faces that use them go too."""
        self.drop_faces(indices(torch.isin(self.faces, ids).any(-1)))
        kept = _all_but(ids, len(self.vertex_map))
        self._renumber(indices(kept), kept.cumsum(0) - 1)

    def weld(self, ids: Tensor) -> None:
        kept = _all_but(ids, len(self.vertex_map))
        numbers = kept.cumsum(0) - 1
        self._renumber(indices(kept), numbers.index_put((ids,), numbers[self.survey.copies[1]]))

    def flip(self, ids: Tensor) -> None:
        self._set(self.faces.index_put((ids,), self.faces[ids][:, [0, 2, 1]]))

    def split(self, ids: Tensor, *, cut: bool = False) -> None:
        """Give each fan of faces at these vertices a copy of its own. The first fan keeps the original."""
        connectivity, count = self.survey.connectivity, len(self.vertex_map)
        corners = connectivity.proper_faces.clone()
        chosen = torch.isin(corners, ids)
        labels, fan = connectivity.fans(cut=cut)[chosen].unique(return_inverse=True)
        vertex = torch.zeros_like(labels).scatter(0, fan, corners[chosen])
        numbers = torch.arange(len(labels), device=labels.device)
        first = labels.new_full((count,), len(labels)).scatter_reduce(0, vertex, numbers, "amin")
        extra = first[vertex] != numbers
        corners[chosen] = torch.where(extra, count - 1 + extra.cumsum(0), vertex)[fan]
        unchanged = torch.arange(count, device=labels.device)
        self._renumber(torch.cat([unchanged, vertex[extra]]), unchanged)
        self._set(self.faces.index_put((connectivity.proper_ids,), corners))

    def cut(self, edges: Tensor) -> None:
        self.split(edges.flatten(), cut=True)

    def _renumber(self, sources: Tensor, numbers: Tensor) -> None:
        """Keep the vertices `sources`, where vertex i becomes `numbers[i]`. Bad indices stay bad."""
        count, faces = len(numbers), self.faces
        self.vertex_map = self.vertex_map[sources]
        beyond = torch.where(faces < 0, faces, faces.clamp(count, 2**62) - count + len(sources))
        self._set(torch.where((faces >= 0) & (faces < count), numbers[faces.clamp(0, count - 1)], beyond))

    def _set(self, faces: Tensor) -> None:
        self.faces = faces
        self.survey = Survey(self._verts[self.vertex_map], Connectivity(faces, len(self.vertex_map)))


class Fix(NamedTuple):
    """An edit that takes a defect's indices, and its name in the list of changes."""

    apply: Callable[[Draft, Tensor], None]
    done: str


# In the order of their application: an edit can make defects of a later kind, but none of an earlier one
# except the duplicate vertices that a split is meant to make.
FIXES = {
    "invalid_index_faces": Fix(Draft.drop_faces, "dropped"),
    "nonfinite_faces": Fix(Draft.drop_faces, "dropped"),
    "nonfinite_vertices": Fix(Draft.drop_vertices, "dropped, with their faces"),
    "far_vertices": Fix(Draft.drop_vertices, "dropped, with their faces"),
    "duplicate_vertices": Fix(Draft.weld, "welded to the first copy"),
    "degenerate_faces": Fix(Draft.drop_faces, "dropped"),
    "sliver_faces": Fix(Draft.drop_faces, "dropped"),
    "duplicate_faces": Fix(Draft.drop_faces, "dropped"),
    "nonmanifold_edges": Fix(Draft.cut, "cut apart"),
    "nonmanifold_vertices": Fix(Draft.split, "split"),
    "flipped_faces": Fix(Draft.flip, "turned over"),
    "unreferenced_vertices": Fix(Draft.drop_vertices, "dropped"),
}


def _all_but(ids: Tensor, count: int) -> Tensor:
    return torch.ones(count, dtype=torch.bool, device=ids.device).index_fill(0, ids, False)
