"""A mesh part-way through its repair, which remembers where each of its parts came from."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.defects.geometry import Survey
from workbench.diagnostics.defects.packing import Pack

# What a fix did, such as "dropped", and to which vertices, faces or edges of the input.
Actions = dict[str, Tensor]


class Draft:
    """Positions never change, so only indices are edited. Whoever edits them in place calls `changed`.

    Attributes:
        asked: The report keys that are to be fixed.
        faces: (F, 3) into the current vertices, with -1 for an invalid index.
        face_ids: (F,) the input face in whose place each face stands.
        face_map: (F,) the input face whose surface it covers, and so whose data it has.
        corner_map: (F, 3) the input corner, counted as 3 * face + corner, that each corner came from.
        turned: Mask (F,) of the faces that were turned over.
        vertex_map: (V,) the input vertex at whose position each vertex lies.
        vertex_hosts: (V,) for a vertex made for the far side of a seam, the input face there; else -1.
        seams: (V,) labels that copies share, or None.
        welded: For each input vertex that faces used until it was welded, the one in its place; else -1.
    """

    def __init__(self, pack: Pack, asked: Collection[str]) -> None:
        self.pack, self.asked = pack, asked
        self.input = pack.survey()
        self._survey: Survey | None = self.input
        self.faces, self.seams = pack.faces, pack.seams
        self.face_ids = self.face_map = torch.arange(len(pack.faces))
        self.corner_map = torch.arange(pack.faces.numel()).view(-1, 3)
        self.turned = torch.zeros(len(pack.faces), dtype=torch.bool)
        self.vertex_map = torch.arange(len(pack.verts))
        self.vertex_hosts = torch.full_like(self.vertex_map, -1)
        self.welded = torch.full_like(self.vertex_map, -1)

    @property
    def survey(self) -> Survey:
        """Of the current mesh."""
        if self._survey is None:
            old, kept = self.input, self.vertex_map
            seams = None if self.seams is None else first_of(self.seams)
            owners, in_mesh = (None if x is None else x[kept] for x in (old.owners, old.in_mesh))
            connectivity = Connectivity(self.faces, len(kept), seams)
            self._survey = Survey(old.verts[kept], connectivity, old.bad_data[kept], owners, in_mesh)
        return self._survey

    @property
    def referenced(self) -> Tensor:
        """Mask (V,) of the vertices that a face names."""
        return mask_of(self.faces[self.faces >= 0], len(self.vertex_map))

    def changed(self) -> None:
        self._survey = None

    def keep_faces(self, rows: Tensor) -> None:
        """Keep the faces under a mask, or those with these numbers, in that order."""
        self.faces, self.face_ids, self.face_map = self.faces[rows], self.face_ids[rows], self.face_map[rows]
        self.corner_map, self.turned = self.corner_map[rows], self.turned[rows]
        self.changed()

    def keep_vertices(self, rows: Tensor) -> None:
        """Keep the vertices with these numbers, in that order. They must include all that faces use."""
        # The extra entry at the end takes -1 to itself.
        numbers = torch.full((len(self.vertex_map) + 1,), -1).index_put_((rows,), torch.arange(len(rows)))
        self.faces = numbers[self.faces]
        self.vertex_map, self.vertex_hosts = self.vertex_map[rows], self.vertex_hosts[rows]
        self.seams = None if self.seams is None else self.seams[rows]
        self.changed()

    def drop_faces(self, ids: Tensor) -> None:
        if len(ids):
            self.keep_faces(~mask_of(ids, len(self.faces)))

    def drop_vertices(self, ids: Tensor) -> None:
        """The faces that use them go too."""
        if len(ids):
            self.drop_faces(indices(torch.isin(self.faces, ids).any(-1)))
            self.keep_vertices(indices(~mask_of(ids, len(self.vertex_map))))

    def copy_vertices(self, ids: Tensor, hosts: Tensor | None = None) -> Tensor:
        """Append a copy of each of these vertices, and return their numbers."""
        count = len(self.vertex_map)
        self.vertex_map = torch.cat([self.vertex_map, self.vertex_map[ids]])
        self.vertex_hosts = torch.cat([self.vertex_hosts, self.vertex_hosts[ids] if hosts is None else hosts])
        self.seams = None if self.seams is None else torch.cat([self.seams, self.seams[ids]])
        self.changed()
        return count + torch.arange(len(ids))

    def turn_over(self, ids: Tensor) -> None:
        self.faces = self.faces.index_put((ids,), self.faces[ids][:, [0, 2, 1]])
        self.corner_map = self.corner_map.index_put((ids,), self.corner_map[ids][:, [0, 2, 1]])
        self.turned = self.turned.index_put((ids,), ~self.turned[ids])
        self.changed()

    @contextmanager
    def leaving_no_orphans(self) -> Iterator[None]:
        """Drop the vertices that lose their last face to the edits inside, which may only add vertices."""
        unused = indices(~self.referenced)
        yield
        if not (kept := self.referenced.index_fill_(0, unused, True)).all():
            self.keep_vertices(indices(kept))


def mask_of(ids: Tensor, count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.bool).index_fill_(0, ids.flatten(), True)
