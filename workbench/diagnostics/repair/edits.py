"""Edge collapses and flips, proposed and checked many at a time on the faces around some targets."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.repair.draft import mask_of

ACTIONS = ("dropped", "collapsed", "flipped")
DROP, COLLAPSE, FLIP = range(3)

# A face has this many edits to its name: one for each corner and direction.
VARIANTS = 6
# Each edge of a vertex could be collapsed, and each collapse touches all its faces.
_MOST_FACES = 256


class Edits(NamedTuple):
    """Candidate edits, with a row (R,) for each face that one replaces or removes. Corners are 3 * face + i.

    Attributes:
        edit: The edit that the row belongs to: `VARIANTS` * the face that asks for it, plus a variant.
        action: `DROP`, `COLLAPSE` or `FLIP`.
        face: The face that is replaced.
        kept: Whether a new face takes its place.
        corner: The new face is the face of this corner, its host, but with this corner moved ...
        donor: ... to the vertex of this one.
        shared: Whether the host can use the donor's own vertex, because no seam lies between the two.
    """

    edit: Tensor
    action: Tensor
    face: Tensor
    kept: Tensor
    corner: Tensor
    donor: Tensor
    shared: Tensor

    def rows(self, which: Tensor | slice) -> "Edits":
        return Edits(*(column[which] for column in self))

    def without(self, refused: Tensor) -> "Edits":
        """The edits that have no row under the mask (R,)."""
        return self.rows(indices(self.total(refused.long()) == 0))

    def total(self, values: Tensor, reduce: str = "sum") -> Tensor:
        """For each row, the reduction of values (R,) over the rows of its edit."""
        size = int(self.edit.max()) + 1 if len(values) else 0
        totals = values.new_zeros(size).scatter_reduce_(0, self.edit, values, reduce, include_self=False)
        return totals[self.edit]

    def moved(self, values: Tensor) -> Tensor:
        """The new faces' values (R, 3, ...), from those of the corners (N, 3, ...)."""
        new = values[self.corner // 3]
        new[torch.arange(len(new)), self.corner % 3] = values.flatten(0, 1)[self.donor]
        return new

    @staticmethod
    def cat(parts: "list[Edits]") -> "Edits":
        return Edits(*map(torch.cat, zip(*parts, strict=True)))


def following(corners: Tensor, by: int = 1) -> Tensor:
    """The next corner in the same face, or the one after."""
    return corners - corners % 3 + (corners + by) % 3


class Region:
    """Proper faces (N, 3) that include every face at the vertices of those which ask for edits.

    Attributes:
        faces: The corners on the joined surface, renumbered from 0.
        named: The vertices that the faces name, which differ across a seam.
        points: (N, 3, 3) their positions.
    """

    def __init__(self, joined: Tensor, named: Tensor, points: Tensor) -> None:
        distinct, self.faces = joined.unique(return_inverse=True)
        self.named, self.points = named, points
        self._connectivity = Connectivity(self.faces, len(distinct))
        self._count = len(distinct)

    @cached_property
    def uses(self) -> Tensor:
        """How many faces (N, 3) lie along each side."""
        return self._connectivity.edge_uses[self._connectivity.face_edges]

    @cached_property
    def twins(self) -> Tensor:
        """The other side (3 N,) along the same edge; the side itself unless there are exactly two."""
        edges = self._connectivity.face_edges.flatten()
        sides = torch.arange(len(edges))
        sums = torch.zeros_like(self._connectivity.edge_uses).scatter_add_(0, edges, sides)
        return torch.where(self.uses.flatten() == 2, sums[edges] - sides, sides)

    def ears(self, faces: Tensor) -> Edits:
        """Drop those of some faces that have two open sides, which leaves fewer open edges."""
        faces = faces[(self.uses[faces] == 1).sum(1) >= 2]
        no = torch.zeros_like(faces, dtype=torch.bool)
        return Edits(VARIANTS * faces, torch.full_like(faces, DROP), faces, no, 3 * faces, 3 * faces, ~no)

    def collapses(self, sources: Tensor, donors: Tensor) -> Edits:
        """Merge the vertex of each source corner into that of another corner of the same face."""
        vertices, named = self.faces.flatten(), self.named.flatten()
        forward = donors == following(sources)
        along_rim = self.uses.flatten()[torch.where(forward, sources, donors)] == 1
        free, on_rim = self._movable
        allowed = free[vertices[sources]] & (along_rim | ~on_rim[vertices[sources]])
        sources, donors, forward = sources[allowed], donors[allowed], forward[allowed]

        owner, corner = self._corners_at(vertices[sources])
        is_donor = self.faces[corner // 3] == vertices[donors][owner, None]
        kept = ~is_donor.any(1)
        # A seam may run along the edge. Each of its two faces then offers the vertex for its own side.
        second = indices(~kept & (corner != sources[owner]))
        other_sources = sources.index_put((owner[second],), corner[second])
        at_donor = corner[second] - corner[second] % 3 + is_donor[second].long().argmax(1)
        other_donors = donors.index_put((owner[second],), at_donor)
        here, there = (named[corner] == named[side[owner]] for side in (sources, other_sources))
        donor = torch.where(there & ~here, other_donors[owner], donors[owner])

        edit = (2 * sources + forward)[owner]
        edits = Edits(edit, torch.full_like(edit, COLLAPSE), corner // 3, kept, corner, donor, here | there)
        is_open = self.uses[edits.face] == 1
        dangling = ~kept & (is_open.sum(1) - along_rim[allowed][owner].long() == 2)
        return self._manifold(edits.without(dangling))

    def flips(self, sides: Tensor) -> Edits:
        """Remove the face of each side, and split the face across that side at the corner left over."""
        vertices, named = self.faces.flatten(), self.named.flatten()
        # A face that is wound against all its neighbors has no say. Any other must agree with this one.
        paired = self.uses.flatten() == 2
        clashes = paired & (vertices[self.twins] == vertices)
        allowed = paired[sides] & (~clashes[sides] | clashes.view(-1, 3)[sides // 3].all(1))
        allowed &= vertices[following(sides, 2)] != vertices[following(self.twins[sides], 2)]
        sides = sides[allowed]
        twins = self.twins[sides]
        ends = [torch.stack([named[s], named[following(s)]], 1).sort().values for s in (sides, twins)]
        edit = (2 * sides).repeat(2)
        edits = Edits(
            edit,
            torch.full_like(edit, FLIP),
            face=torch.cat([sides, twins]) // 3,
            kept=torch.ones_like(edit, dtype=torch.bool),
            corner=torch.cat([twins, following(twins)]),
            donor=following(sides, 2).repeat(2),
            shared=(ends[0] == ends[1]).all(1).repeat(2),
        )
        return self._manifold(edits)

    def independent(self, edits: Edits, luck: Tensor) -> Edits:
        """As many edits as can be made together, since they touch no edge in common. Low `luck` (N,) wins."""
        old, new = self._keys(self.faces[edits.face]), self._keys(edits.moved(self.faces))
        edges, claims = torch.cat([old, torch.where(edits.kept[:, None], new, old)], 1).unique(
            return_inverse=True
        )
        ranks = luck.argsort(stable=True).argsort()[edits.edit // VARIANTS] * VARIANTS + edits.edit % VARIANTS
        taken = torch.zeros_like(edges, dtype=torch.bool)
        winners = [edits.rows(slice(0))]
        while len(ranks):
            best = torch.empty_like(edges).scatter_reduce_(
                0, claims.flatten(), ranks.repeat_interleave(6), "amin", include_self=False
            )
            won = edits.total(best[claims].amin(1), "amin") == ranks
            winners.append(edits.rows(won))
            taken[claims[won]] = True
            waiting = indices(edits.total(taken[claims].sum(1)) == 0)
            edits, claims, ranks = edits.rows(waiting), claims[waiting], ranks[waiting]
        return Edits.cat(winners)

    def _manifold(self, edits: Edits) -> Edits:
        """The edits that make no edge and no face which is already there outside of what they replace."""
        vertices, face_edges = self.faces.flatten(), self._connectivity.face_edges
        known = self._key(*self._connectivity.edges.T)
        replaced = (edits.edit[:, None] * len(known) + face_edges[edits.face]).flatten().sort().values
        apex, refused = vertices[edits.donor], torch.zeros_like(edits.kept)
        for by in 1, 2:
            exists, edge = _look_up(known, self._key(apex, vertices[following(edits.corner, by)]))
            refused |= exists & ~_look_up(replaced, edits.edit * len(known) + edge)[0]
        base = face_edges.flatten()[following(edits.corner)]
        refused |= _look_up(self._triangles, base * self._count + apex)[0]
        return edits.without(refused & edits.kept)

    @cached_property
    def _triangles(self) -> Tensor:
        """Sorted keys (3 N,) of each face as an edge and the vertex across from it."""
        return (self._connectivity.face_edges * self._count + self.faces.roll(1, 1)).flatten().sort().values

    @cached_property
    def _movable(self) -> tuple[Tensor, Tensor]:
        """Masks (V,) of the vertices that have one fan of moderate size, and of those on an open edge."""
        edges, uses = self._connectivity.edges, self._connectivity.edge_uses
        stuck = self._connectivity.pinched | mask_of(edges[uses > 2], self._count)
        return ~stuck & (self._valences <= _MOST_FACES), mask_of(edges[uses == 1], self._count)

    @cached_property
    def _valences(self) -> Tensor:
        return self.faces.flatten().bincount()

    @cached_property
    def _corners_by_vertex(self) -> Tensor:
        return self.faces.flatten().argsort(stable=True)

    def _corners_at(self, vertices: Tensor) -> tuple[Tensor, Tensor]:
        """All corners at each of some vertices: the vertex's place in that list, and the corner."""
        owner = torch.repeat_interleave(self._valences[vertices])
        starts = (self._valences.cumsum(0) - self._valences)[vertices]
        return owner, self._corners_by_vertex[starts[owner] + torch.arange(len(owner)) - first_of(owner)]

    def _key(self, a: Tensor, b: Tensor) -> Tensor:
        return a.minimum(b) * self._count + a.maximum(b)

    def _keys(self, faces: Tensor) -> Tensor:
        return self._key(faces, faces.roll(1, 1))


def _look_up(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each of some values is among sorted keys, and where."""
    places = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return keys[places] == wanted, places
