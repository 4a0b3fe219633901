"""Defects that depend on vertex positions or data, each computed at most once."""

from functools import cached_property

import torch
from torch import Tensor

from workbench.checks import degenerate_triangles, nonfinite_points
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.outliers import far_points, far_points_by_item

# A sliver's height is less than this fraction of its longest side.
_THIN = 0.01
# So many faces' temporaries stay in the processor's cache.
_CHUNK = 1 << 16
MIXER = 0x2545F4914F6CDD1D

SLIVER, DEGENERATE = 1, 2


class Survey:
    """The defects of vertices (V, 3) together with their faces. Indices are sorted.

    Attributes:
        bad_data: Mask (V,) of the vertices with non-finite data, if there is any data.
        owners: The item (V,) of each vertex, if several meshes are packed together.
        in_mesh: Mask (V,) of the vertices of items that have faces, likewise.
    """

    def __init__(
        self,
        verts: Tensor,
        connectivity: Connectivity,
        bad_data: Tensor | None = None,
        owners: Tensor | None = None,
        in_mesh: Tensor | None = None,
    ) -> None:
        # Half precision is judged in float32, because that is what the operators compute in.
        self.verts = verts.detach() if verts.dtype == torch.float64 else verts.detach().float()
        self.connectivity = connectivity
        self.bad_data = torch.zeros_like(verts[:, 0], dtype=torch.bool) if bad_data is None else bad_data
        self.owners, self.in_mesh = owners, in_mesh

    @cached_property
    def nonfinite(self) -> Tensor:
        """Mask (V,) of the vertices with a NaN or infinite coordinate."""
        return nonfinite_points(self.verts)

    @cached_property
    def nonfinite_faces(self) -> Tensor:
        """The valid faces with a non-finite corner."""
        ids = self.connectivity.valid_ids
        return ids[self.nonfinite[self.connectivity.valid_faces].any(-1)] if self.nonfinite.any() else ids[:0]

    @cached_property
    def far(self) -> Tensor:
        """The vertices so far out that they would hide the rest of the picture."""
        ids, points = self._finite
        if self.owners is None:
            return ids[far_points(points)]
        return ids[far_points_by_item(points, self.owners[ids])]

    @cached_property
    def unreferenced(self) -> Tensor:
        """The vertices that no face names. A cloud has none, even beside meshes."""
        unused = self.connectivity.unreferenced
        return indices(unused if self.in_mesh is None else unused & self.in_mesh)

    @cached_property
    def copies(self) -> tuple[Tensor, Tensor]:
        """The finite vertices at exactly the position of an earlier one, and the first vertex there.

        `io.welding` answers this in NumPy, for files that are mostly copies. Here copies are rare, and the
        vertices may be on any device or inside a `torch.func` transform.
        """
        ids, points = self._finite
        bits = torch.int64 if points.dtype == torch.float64 else torch.int32
        words = (points + 0.0).view(bits)  # The sum turns -0.0 into 0.0.
        if self.owners is not None:
            words = torch.cat([words, self.owners[ids, None].to(bits)], 1)
        # One sort by a hash leaves few candidates for the sorts that an exact comparison needs.
        hashes = torch.zeros_like(ids)
        for column in words.T:
            hashes = (hashes ^ (hashes >> 32) ^ column) * MIXER
        hashes, order = hashes.sort()
        tied = hashes[1:] == hashes[:-1]
        order = torch.cat([order[1:][tied], order[:-1][tied]]).unique()
        for column in words.T:
            order = order[column[order].sort(stable=True).indices]
        leads = torch.ones_like(order, dtype=torch.bool)
        leads[1:] = (words[order[1:]] != words[order[:-1]]).any(-1)
        firsts = order[leads][leads.cumsum(0) - 1]
        later, by_number = order[~leads].sort()
        return ids[later], ids[firsts[~leads][by_number]]

    @cached_property
    def degenerate(self) -> Tensor:
        """The valid, finite faces of zero area."""
        ids, flat = self._thin
        return ids[flat]

    @cached_property
    def slivers(self) -> Tensor:
        """The faces that are very thin, but not degenerate."""
        ids, flat = self._thin
        return ids[~flat]

    @cached_property
    def _finite(self) -> tuple[Tensor, Tensor]:
        ids = indices(~self.nonfinite)
        return ids, self.verts.index_select(0, ids)

    @cached_property
    def _thin(self) -> tuple[Tensor, Tensor]:
        """The slivers and the degenerate faces, and the mask of the latter among them."""
        faces, axes = self.connectivity.valid_faces, self.verts.T.contiguous()
        chunks = faces.split(_CHUNK) if faces.device.type == "cpu" else [faces]
        thin = indices(torch.cat([_is_thin(axes, chunk) for chunk in chunks]))
        return self.connectivity.valid_ids[thin], degenerate_triangles(self.verts[faces[thin]])


def thinness(corners: Tensor) -> Tensor:
    """For triangles (N, 3, 3): `DEGENERATE`, `SLIVER`, or 0."""
    own = torch.arange(3 * len(corners), device=corners.device).view(-1, 3)
    thin = indices(_is_thin(corners.reshape(-1, 3).T.contiguous(), own))
    grades = torch.where(degenerate_triangles(corners[thin]), DEGENERATE, SLIVER)
    return torch.zeros_like(own[:, 0]).index_put_((thin,), grades)


def _is_thin(axes: Tensor, faces: Tensor) -> Tensor:
    """Mask (F,) for coordinates (3, V). The faces run along the last dimension, where torch vectorizes."""
    a, b, c = (axes.gather(1, corner.expand(3, -1)) for corner in faces.T)
    u, v = b.sub_(a), c.sub_(a)
    size = u.abs().maximum(v.abs()).amax(0)
    size = size.masked_fill(size == 0, 1)
    u, v = u.div_(size), v.div_(size)
    twice_area = sum((u[i - 1] * v[i] - u[i] * v[i - 1]).square() for i in range(3)) ** 0.5
    first, second, third = (side.square().sum(0) for side in (u, v, u - v))
    # A non-finite corner gives NaN, which compares as false.
    return twice_area <= _THIN * first.maximum(second).maximum(third)
