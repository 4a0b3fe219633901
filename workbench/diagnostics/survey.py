"""The masks that defects are read from, each computed at most once."""

from functools import cached_property

import torch
from torch import Tensor

from workbench.checks import degenerate_triangles, invalid_faces, nonfinite_points


class FaceSurvey:
    """What the faces (F, 3) alone tell. The items of a batch with one topology share it."""

    def __init__(self, faces: Tensor, num_verts: int) -> None:
        self.faces = faces
        self.num_verts = num_verts

    @cached_property
    def invalid(self) -> Tensor:
        """Mask (F,) of the faces that name a vertex which does not exist."""
        return invalid_faces(self.faces, self.num_verts)

    @cached_property
    def valid_ids(self) -> Tensor:
        """The numbers (N,) of the other faces. Only these may be used to index vertices."""
        return (~self.invalid).nonzero()[:, 0]

    @cached_property
    def valid_faces(self) -> Tensor:
        """The corners (N, 3) of the `valid_ids`."""
        return self.faces.index_select(0, self.valid_ids)

    @cached_property
    def repeats(self) -> Tensor:
        """Mask (N,) of the valid faces with the same three corners, in any order, as an earlier one."""
        a, b, c = self.valid_faces.T
        low, high = a.minimum(b).minimum(c), a.maximum(b).maximum(c)
        pair = low * self.num_verts + (a + b + c - low - high)
        if self.num_verts**3 >= 2**63:
            # Three indices no longer fit in one integer, but a pair's rank and an index do.
            pair = pair.unique(return_inverse=True)[1]
        keys, order = (pair * self.num_verts + high).sort(stable=True)
        return torch.zeros_like(keys, dtype=torch.bool).index_fill(0, order[1:][keys[1:] == keys[:-1]], True)


class Survey:
    """What one set of vertices (V, 3) tells, together with its faces."""

    def __init__(self, verts: Tensor, connectivity: FaceSurvey) -> None:
        # Half precision is judged in float32, because that is what the operators compute in.
        self.verts = verts.detach() if verts.dtype == torch.float64 else verts.detach().float()
        self.connectivity = connectivity

    @cached_property
    def nonfinite(self) -> Tensor:
        """Mask (V,) of the vertices with a NaN or infinite coordinate."""
        return nonfinite_points(self.verts)

    @cached_property
    def touches_nonfinite(self) -> Tensor:
        """Mask (N,) of the valid faces with a non-finite corner."""
        return self.nonfinite[self.connectivity.valid_faces].any(-1)

    @cached_property
    def flat(self) -> Tensor:
        """Mask (N,) of the valid, finite faces of zero area."""
        return degenerate_triangles(self.verts[self.connectivity.valid_faces]) & ~self.touches_nonfinite
