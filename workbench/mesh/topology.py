"""Connectivity, apart from positions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete


@dataclass(frozen=True, eq=False)
class Segments:
    """How the rows of a packed tensor divide among batch items.

    Attributes:
        counts: Rows in each item, known without asking the device.
        starts: Where each item starts, likewise.
        offsets: (N + 1,) the same on the device, and then the total.
        owners: (rows,) the item of each row.
    """

    counts: tuple[int, ...]
    starts: tuple[int, ...]
    offsets: Tensor
    owners: Tensor

    @staticmethod
    def of(counts: Sequence[int], device: torch.device) -> "Segments":
        # Tensors made in inference mode could not be saved for a later backward pass.
        with torch.inference_mode(False):
            bounds = [0, *accumulate(counts)]
            offsets = torch.tensor(bounds, device=device)
            items = torch.arange(len(counts), device=device)
            owners = items.repeat_interleave(offsets.diff(), output_size=bounds[-1])
            return Segments(tuple(counts), tuple(bounds[:-1]), offsets, owners)

    def span(self, item: int) -> tuple[int, int]:
        """Where an item's rows start, and how many there are."""
        return self.starts[item], self.counts[item]

    def padded_rows(self) -> tuple[Tensor, Tensor]:
        """(N, longest) each item's row numbers, and the mask of those that are not padding."""
        rows = self.offsets[:-1, None] + torch.arange(max([0, *self.counts]), device=self.offsets.device)
        real = rows < self.offsets[1:, None]
        return rows * real, real

    def padded_places(self) -> Tensor:
        """(rows,) where each row lies among the N * longest padded ones."""
        rows = torch.arange(len(self.owners), device=self.owners.device)
        return rows - self.offsets[self.owners] + self.owners * max([0, *self.counts])


@dataclass(frozen=True, eq=False)
class Topology:
    """The integer half of a mesh, shared by every mesh that `with_verts` makes from it.

    Edges and adjacency are derived on first use and cached against `faces` (see `dispatch.graph`).

    Attributes:
        faces: (F, 3), or None for points.
        vertex_items: How a MeshBatch's vertices divide among its meshes; None for a Mesh.
        face_items: The same for its faces.
        seams: (V,) the first of the copies of each vertex; None if no vertex has any.
    """

    faces: Tensor | None
    vertex_items: Segments | None = None
    face_items: Segments | None = None
    seams: Tensor | None = None
    _bounds: list[tuple[Tensor, Tensor]] = field(default_factory=list, repr=False)

    @staticmethod
    def of(
        faces: Tensor | None, seams: Tensor | None, counts: Sequence[Sequence[int]], device: torch.device
    ) -> "Topology":
        """With `counts` as `item_counts` gives them."""
        if not counts:
            return Topology(faces, seams=seams)
        return Topology(faces, Segments.of(counts[0], device), Segments.of(counts[1], device), seams)

    def anchor(self) -> Tensor | None:
        """One of the tensors held, if there is any, to tell the device by."""
        return self.faces if self.vertex_items is None else self.vertex_items.offsets

    def to(self, device: torch.device) -> "Topology":
        anchor = self.anchor()
        if anchor is None or anchor.device == device:
            return self
        faces, seams = (None if part is None else part.to(device) for part in (self.faces, self.seams))
        return Topology.of(faces, seams, self.item_counts(), device)

    def index_bounds(self) -> tuple[Tensor, Tensor]:
        """(F, 1) the least and the greatest index that each face of a MeshBatch may have: its item's own."""
        assert self.vertex_items is not None
        assert self.face_items is not None
        offsets, owners = self.vertex_items.offsets, self.face_items.owners
        may_keep = is_concrete(offsets)
        if may_keep and self._bounds:
            return self._bounds[0]
        # An item without vertices allows no index, but its greatest must still be safe to clamp to.
        least, greatest = offsets[:-1] + (offsets.diff() == 0), (offsets[1:] - 1).clamp(min=0)
        bounds = least[owners, None], greatest[owners, None]
        if may_keep:
            self._bounds.append(bounds)
        return bounds

    def item_counts(self) -> list[tuple[int, ...]]:
        """Vertices and faces in each mesh of a MeshBatch; empty for a Mesh."""
        return [items.counts for items in (self.vertex_items, self.face_items) if items is not None]

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Topology) or self.item_counts() != other.item_counts():
            return False
        return are_equal(self.faces, other.faces) and are_equal(self.seams, other.seams)

    def __hash__(self) -> int:
        return hash(tuple(self.item_counts()))


def are_equal(a: Tensor | None, b: Tensor | None) -> bool:
    if a is b or a is None or b is None:
        return a is b
    return a.device == b.device and torch.equal(a, b)
