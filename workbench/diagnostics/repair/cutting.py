"""Separating the sheets that meet at a non-manifold edge or vertex, so that closed parts stay closed."""

import math

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import components, first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.repair.draft import Draft, mask_of
from workbench.diagnostics.repair.duplicates import spare_faces

# Faces lie on each other if they leave an edge in the same one of this many directions.
_DIRECTIONS = 4096
_PAIRINGS = 6
_DEEPEST_NESTING = 8


def split_vertices(draft: Draft, corners: Tensor) -> None:
    """Give each label among the proper faces' corners (P, 3) a vertex. The first keeps the old one."""
    connectivity = draft.survey.connectivity
    named = draft.faces[connectivity.proper_ids].flatten()
    fans = first_of(corners.flatten())
    leaders = first_of(named * len(named) + fans)
    moved = leaders != first_of(named)
    copied, copy = leaders[moved].unique(return_inverse=True)
    named[moved] = draft.copy_vertices(named[copied])[copy]
    draft.faces = draft.faces.index_put((connectivity.proper_ids,), named.view(-1, 3))
    if draft.seams is not None:
        # What was cut apart is no seam, or operators would join it again.
        apart = fans != first_of(connectivity.proper_faces.flatten())
        draft.seams = draft.seams.index_put((named[apart],), draft.seams.max() + 1 + fans[apart])


def fans_at(connectivity: Connectivity, vertices: Tensor, links: Tensor) -> Tensor:
    """Labels (P, 3) for the corners: one for each fan at these vertices, and one for each other vertex."""
    faces, count = connectivity.proper_faces, connectivity.num_verts
    return torch.where(mask_of(vertices, count)[faces], count + connectivity.fans(links), faces)


def cut_corners(verts: Tensor, connectivity: Connectivity) -> Tensor:
    """Labels (P, 3) for the corners of the proper faces, by which no edge has more than two faces.

    Faces are paired around each such edge, across the solid between them. A surface that touches itself along
    one edge keeps both of that edge's ends, so there they are paired across the gaps instead.
    """
    named = connectivity.faces[connectivity.proper_ids]
    faces, spare = connectivity.proper_faces, spare_faces(connectivity)[connectivity.proper_ids]
    for attempt in range(_PAIRINGS + 1):
        crowded = connectivity.edge_uses > 2
        if not crowded.any():
            break
        links = connectivity.face_edges.flatten().clone()
        sides = indices(crowded[links])
        partners = sides.clone()
        if attempt < _PAIRINGS:
            paired = ~spare[sides // 3]
            pairing = _Pairing(connectivity, sides[paired])
            if attempt == 0:
                pairing.by_index(named)
                pairing.by_sheet()
            pairing.by_angle(verts, named, across_solid=attempt % 2 == 0)
            partners[paired] = pairing.partners
        links[sides] = len(crowded) + sides.minimum(partners)
        labels = fans_at(connectivity, connectivity.edges[crowded], links.view(-1, 3))
        distinct, faces = labels.unique(return_inverse=True)
        connectivity = Connectivity(faces, len(distinct))
    return faces


class _Pairing:
    """A partner for each of some sides (S,), counted as 3 * face + side, among those along the same edge."""

    def __init__(self, connectivity: Connectivity, sides: Tensor) -> None:
        self._connectivity, self._sides = connectivity, sides
        self._edges = connectivity.face_edges.flatten()[sides]
        self._rising = connectivity.rising.flatten()[sides]
        self.partners = sides.clone()

    def by_index(self, named: Tensor) -> None:
        """Pair sides that name the same two vertices, where copies of those have been joined."""
        start, end = named.flatten()[self._sides], named.roll(-1, 1).flatten()[self._sides]
        self._pair_equal(first_of(start.minimum(end) * self._connectivity.num_verts + start.maximum(end)))

    def by_sheet(self) -> None:
        """Pair the two sides that a connected sheet has at an edge."""
        edges = self._connectivity.face_edges.flatten()
        sides = indices(self._connectivity.edge_uses[edges] == 2)
        sheets = components(len(edges) // 3, sides // 3, sides[first_of(edges[sides])] // 3)
        self._pair_equal(sheets[self._sides // 3])

    def by_angle(self, verts: Tensor, named: Tensor, *, across_solid: bool) -> None:
        """Go around each edge, and pair the faces where a solid begins and ends, as one matches brackets."""
        # The direction is that in which a rising side's normal points, so such a side ends a solid.
        keys = 2 * (self._edges * _DIRECTIONS + self._directions(verts, named)) + ~self._rising
        order = keys.argsort(stable=True)
        opens = self._rising != across_solid
        for _ in range(_DEEPEST_NESTING):
            order = order[self._single[order]]
            edges = self._edges[order]
            following = torch.where(edges == edges.roll(-1), order.roll(-1), order[first_of(edges)])
            matched = opens[order] & ~opens[following]
            self._pair(order[matched], following[matched])
        # Faces that disagree about the inside still close a surface.
        order = order[self._single[order]]
        edges = self._edges[order]
        second = indices((torch.arange(len(order)) - first_of(edges)) % 2 == 1)
        self._pair(order[second - 1], order[second])

    @property
    def _single(self) -> Tensor:
        return self.partners == self._sides

    def _pair(self, one: Tensor, other: Tensor) -> None:
        self.partners[one], self.partners[other] = self._sides[other], self._sides[one]

    def _pair_equal(self, labels: Tensor) -> None:
        ids = indices(self._single)
        first = first_of(labels[ids] * len(self._connectivity.edges) + self._edges[ids])
        second = (first.bincount()[first] == 2) & (first != torch.arange(len(ids)))
        self._pair(ids[first[second]], ids[second])

    def _directions(self, verts: Tensor, named: Tensor) -> Tensor:
        """In which direction (S,) each face leaves its edge, counted from the edge's first face."""
        face, side = self._sides // 3, self._sides % 3
        start, end, apex = (verts[named[face, (side + i) % 3]].double() for i in range(3))
        rising = self._rising[:, None]
        axis, out = torch.where(rising, end - start, start - end), apex - torch.where(rising, start, end)
        normals = torch.linalg.cross(axis, out)
        first = normals[first_of(self._edges)]
        sine = (torch.linalg.cross(first, normals) * axis).sum(1) / axis.norm(dim=1)
        turns = sine.atan2((first * normals).sum(1)).nan_to_num() / math.tau
        return (turns * _DIRECTIONS).round().long() % _DIRECTIONS
