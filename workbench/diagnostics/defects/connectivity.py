"""Defects that depend on the faces alone, each computed at most once."""

from functools import cached_property

import torch
from torch import Tensor

from workbench.checks import invalid_faces
from workbench.diagnostics.defects.components import components, first_of, narrowest, two_coloring
from workbench.dispatch import kernels
from workbench.dispatch.backends import force_backend, forced_backend
from workbench.dispatch.modes import is_transforming

_LONGEST_WALK = 9


class Connectivity:
    """Masks and indices read from faces (F, 3). The items of a batch with one topology share it.

    A valid face names only vertices that exist. A proper face is a valid one with three different corners;
    only those have edges and an orientation. Side i of a face runs from corner i to corner i + 1.

    With `seams` (V,), corners, edges and fans are those of the surface that is `joined` across them.
    """

    def __init__(self, faces: Tensor, num_verts: int, seams: Tensor | None = None) -> None:
        self.faces = faces
        self.num_verts = num_verts
        self.seams = seams

    @cached_property
    def joined(self) -> Tensor | None:
        """For each vertex (V,), the first of the copies that are one vertex of the surface; None if no seams.

        Copies are joined where open edges meet. An edge that two faces share by index needs no partner, so
        closed bodies that touch stay apart.
        """
        if self.seams is None:
            return None
        plain, seams = Connectivity(self.faces, self.num_verts), self.seams
        is_open = plain.distinct_uses % 2 == 1
        rim = plain.edges[is_open]
        rim = rim.gather(1, seams[rim].argsort(dim=1))
        low, high = seams[rim].T
        _, place, meeting = (low * self.num_verts + high).unique(return_inverse=True, return_counts=True)
        # An open edge between two copies, as at the pole of a UV sphere, is a point.
        links = [torch.stack([rim, rim[first_of(place)]], -1).view(-1, 2), rim[low == high]]
        if (alone := meeting[place] == 1).any():
            # A loose face that repeats another with vertices of its own finds that face's edges taken.
            is_alone = is_open.masked_scatter(is_open, alone)
            corners = plain.proper_faces.gather(1, seams[plain.proper_faces].argsort(dim=1))
            first = Connectivity(seams[corners], self.num_verts).originals
            loose = is_alone[plain.face_edges].any(1) & (plain.distinct_uses[plain.face_edges] == 1).all(1)
            loose |= loose[first]
            links.append(torch.stack([corners[loose], corners[first[loose]]], -1).view(-1, 2))
        return components(self.num_verts, *torch.cat(links).T)

    @cached_property
    def joined_faces(self) -> Tensor:
        """The faces (F, 3), with the corners of the valid ones `joined`."""
        if self.joined is None:
            return self.faces
        return self.faces.index_put((self.valid_ids,), self.joined[self.valid_faces])

    @cached_property
    def invalid(self) -> Tensor:
        """Mask (F,) of the faces that name a vertex which does not exist."""
        return invalid_faces(self.faces, self.num_verts)

    @cached_property
    def valid_ids(self) -> Tensor:
        """The numbers (N,) of the valid faces. Only these may be used to index vertices."""
        return indices(~self.invalid)

    @cached_property
    def valid_faces(self) -> Tensor:
        """The corners (N, 3) of the `valid_ids`."""
        return _rows(self.faces, self.valid_ids)

    @cached_property
    def proper_ids(self) -> Tensor:
        """The numbers (P,) of the proper faces."""
        a, b, c = self.joined_faces.T
        return indices(~self.invalid & (a != b) & (b != c) & (c != a))

    @cached_property
    def proper_faces(self) -> Tensor:
        """The joined corners (P, 3) of the `proper_ids`."""
        return _rows(self.joined_faces, self.proper_ids)

    @cached_property
    def unreferenced(self) -> Tensor:
        """Mask (V,) of the vertices that no face names. A cloud has none."""
        named = self.faces.flatten()
        if self.invalid.any():
            named = named[(named >= 0) & (named < self.num_verts)]
        unused = torch.full((self.num_verts,), len(self.faces) > 0, device=named.device)
        return unused.scatter_(0, named, False)

    @cached_property
    def originals(self) -> Tensor:
        """For each face (F,), the first one with the same three corners in any order. Itself if invalid."""
        a, b, c = _rows(self.joined_faces, self.valid_ids).T
        low, high = a.minimum(b).minimum(c), a.maximum(b).maximum(c)
        pair = low.mul_(self.num_verts - 1).add_(a).add_(b).add_(c).sub_(high)  # low * V + the middle index
        if self.num_verts**3 >= 2**63:
            # Three indices no longer fit in one integer, but a pair's rank and an index do.
            pair = pair.unique(return_inverse=True)[1]
        keys, order = pair.mul_(self.num_verts).add_(high).sort(stable=True)
        later = indices(keys[1:] == keys[:-1]) + 1
        first = torch.searchsorted(keys, keys[later])
        faces = torch.arange(len(self.faces), device=keys.device)
        return faces.index_put_((self.valid_ids[order[later]],), self.valid_ids[order[first]])

    @cached_property
    def repeats(self) -> Tensor:
        """Mask (F,) of the valid faces with the same three corners, in any order, as an earlier one."""
        return self.originals != torch.arange(len(self.faces), device=self.faces.device)

    @property
    def edges(self) -> Tensor:
        """The edges (E, 2) of the proper faces, as sorted pairs in lexicographic order."""
        return self._graph[0]

    @property
    def face_edges(self) -> Tensor:
        """The edge (P, 3) along each side of each proper face."""
        return self._graph[1]

    @cached_property
    def edge_uses(self) -> Tensor:
        """How many faces (E,) meet at each edge."""
        return self.face_edges.flatten().bincount(minlength=len(self.edges))

    @cached_property
    def distinct_uses(self) -> Tensor:
        """`edge_uses` (E,) without the `repeats`."""
        copies = self.face_edges[_rows(self.repeats, self.proper_ids)]
        return self.edge_uses - copies.flatten().bincount(minlength=len(self.edges))

    def flow(self, faces: Tensor) -> Tensor:
        """For each edge (E,), how many more of the faces under a mask (F,) are `rising` along it than not."""
        chosen = _rows(faces, self.proper_ids)
        directions = (2 * self.rising[chosen] - 1).flatten()
        return torch.zeros_like(self.edge_uses).index_add_(0, self.face_edges[chosen].flatten(), directions)

    def edges_where(self, mask: Tensor) -> Tensor:
        """The `edges` under a mask (E,), each by the two vertices that its first face names."""
        if self.joined is None:
            return self.edges[mask]
        sides = indices(mask[self.face_edges].flatten())
        sides = sides[first_of(self.face_edges.flatten()[sides]).unique()]
        corners = _rows(self.faces, self.proper_ids)
        pairs = torch.stack([corners.flatten()[sides], corners.roll(-1, 1).flatten()[sides]], 1).sort().values
        return pairs[(pairs[:, 0] * self.num_verts + pairs[:, 1]).argsort()]

    @cached_property
    def pinched(self) -> Tensor:
        """Mask (V,) of the vertices whose faces fall into groups that share no edge there."""
        if len(self.proper_ids) == 0:
            return torch.zeros_like(self.unreferenced)
        leaving, arriving = self._corner_ends(self.face_edges)
        doubtful = ~self._encircled(leaving, arriving)
        corners = indices(doubtful.index_select(0, self.proper_faces.flatten()))
        ends, links = torch.stack([leaving[corners], arriving[corners]]).unique(return_inverse=True)
        roots = components(len(ends), *links)
        fans = self.edges.flatten()[ends[roots == torch.arange(len(ends), device=ends.device)]]
        return fans.bincount(minlength=self.num_verts) > 1

    def fans(self, links: Tensor) -> Tensor:
        """A label (P, 3) that the corners at a vertex share where edges join their faces.

        `links` (P, 3) are the `face_edges`, but with numbers of their own for the sides that are cut off.
        """
        leaving, arriving = self._corner_ends(links)
        return components(2 * (len(self.edges) + links.numel()), leaving, arriving)[leaving].view(-1, 3)

    @cached_property
    def flipped(self) -> Tensor:
        """The numbers of the faces wound against the majority of their component, or in a tie its first face.

        Orientation passes only across edges of exactly two faces, not counting duplicates.
        """
        count, edges = len(self.proper_ids), self.face_edges.flatten()
        copies = indices(_rows(self.repeats, self.proper_ids))

        def per_edge(values: Tensor, reduce: str) -> Tensor:
            sides = values.expand(-1, 3).index_fill(0, copies, 0).flatten()
            return sides.new_zeros(len(self.edges)).scatter_reduce_(0, edges, sides, reduce)

        shared = self.distinct_uses == 2
        # Two faces agree if they run along their edge in opposite directions.
        clash = shared & (per_edge(self.rising.byte(), "sum") != 1)
        if not clash.any():
            return copies[:0]

        owners = torch.arange(count, dtype=narrowest(2 * count), device=edges.device)[:, None]
        one = per_edge(owners, "amax")
        other = per_edge(owners, "sum").sub_(one)
        # Patches that agree come first, so a surface that cannot be oriented keeps the seam that it has.
        agree, clash = shared & ~clash, indices(clash)
        patches = components(count, one * agree, other * agree)
        involved, links = torch.stack([patches[one[clash]], patches[other[clash]]]).unique(
            return_inverse=True
        )
        roots, against = two_coloring(len(involved), *links)
        lead = torch.zeros_like(roots).scatter_add_(
            0, roots, patches.bincount()[involved] * (2 * against - 1)
        )
        losers = involved[against ^ (lead[roots] > 0)]
        wrong = torch.zeros_like(patches, dtype=torch.bool).index_fill_(0, losers, True)
        return self.proper_ids[indices(wrong.index_select(0, patches))]

    @cached_property
    def _graph(self) -> tuple[Tensor, ...]:
        faces = self.proper_faces
        if len(faces) == 0:
            return faces[:, :2], faces
        # Not the operators, which would also build an adjacency and cache it against the faces.
        # Inside a `torch.func` transform, tensors have no memory that a compiled kernel could read.
        with force_backend("portable" if is_transforming() else forced_backend()):
            edges = kernels.mesh_edges(faces, self.num_verts)
            return edges, kernels.face_edges(faces, edges, self.num_verts)

    @cached_property
    def rising(self) -> Tensor:
        """Mask (P, 3) of the sides that run from the lower vertex to the higher."""
        a, b, c = self.proper_faces.T
        return torch.stack([a < b, b < c, c < a], 1)

    def _corner_ends(self, face_edges: Tensor) -> tuple[Tensor, Tensor]:
        """The two edge ends (3 P,) that meet in each corner. Edge e has the ends 2 e and 2 e + 1."""
        arriving = face_edges.to(narrowest(4 * face_edges.numel()), copy=True).mul_(2).add_(self.rising)
        return (arriving ^ 1).flatten(), arriving.roll(1, 1).flatten()

    def _encircled(self, leaving: Tensor, arriving: Tensor) -> Tensor:
        """Mask (V,) of vertices at which a short walk from face to face passes every edge and comes back.

        That clears nearly all of an ordinary mesh, at a fraction of the cost of finding components.
        """
        owners = self.edges.flatten()
        ends = torch.arange(len(owners), dtype=leaving.dtype, device=owners.device)
        here = start = ends.new_zeros(self.num_verts).scatter_(0, owners, ends)
        following = ends.index_put_((leaving,), arriving)
        away = torch.ones_like(start, dtype=torch.bool)
        steps = torch.ones_like(start, dtype=torch.uint8)
        for _ in range(_LONGEST_WALK):
            here = following.index_select(0, here)
            away &= here != start
            steps += away
        return ~away & (steps == owners.bincount(minlength=self.num_verts))


def indices(mask: Tensor) -> Tensor:
    """Where a mask (N,) is set."""
    return mask.nonzero()[:, 0]


def _rows(values: Tensor, ids: Tensor) -> Tensor:
    """The rows at sorted, distinct `ids`, uncopied in the usual case that those are all of them."""
    return values if len(ids) == len(values) else values.index_select(0, ids)
