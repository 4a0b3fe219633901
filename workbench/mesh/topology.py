"""A mesh's connectivity, kept apart from its vertex positions."""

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
        counts: The number of rows in each item, as Python ints, which can be read without synchronizing.
        starts: The first row of each item, also as Python ints.
        offsets: (N + 1,) the first row of each item, and then the total, on the device.
        item_ids: (rows,) the item of each row.
    """

    counts: tuple[int, ...]
    starts: tuple[int, ...]
    offsets: Tensor
    item_ids: Tensor

    @staticmethod
    def from_counts(counts: Sequence[int], device: torch.device) -> "Segments":
        # Autograd cannot save a tensor that was made in inference mode.
        with torch.inference_mode(False):
            bounds = [0, *accumulate(counts)]
            offsets = torch.tensor(bounds, device=device)
            items = torch.arange(len(counts), device=device)
            item_ids = items.repeat_interleave(offsets.diff(), output_size=bounds[-1])
            return Segments(tuple(counts), tuple(bounds[:-1]), offsets, item_ids)

    def span(self, item: int) -> tuple[int, int]:
        """Where an item's rows start, and how many there are."""
        return self.starts[item], self.counts[item]

    def padded_rows(self) -> tuple[Tensor, Tensor]:
        """(N, longest) each item's row numbers, padded with 0, and the mask of those that are not padding."""
        rows = self.offsets[:-1, None] + torch.arange(max([0, *self.counts]), device=self.offsets.device)
        is_real = rows < self.offsets[1:, None]
        return rows * is_real, is_real

    def padded_indices(self) -> Tensor:
        """(rows,) the index of each row in the padded layout, flattened to (N * longest,)."""
        rows = torch.arange(len(self.item_ids), device=self.item_ids.device)
        return rows - self.offsets[self.item_ids] + self.item_ids * max([0, *self.counts])


@dataclass(frozen=True, eq=False)
class Topology:
    """The faces, seams and batch layout of a mesh, shared by all that `with_verts` makes from it.

    Edges and adjacency are derived on first use and cached against `faces` (see `dispatch.graph`).

    Attributes:
        faces: (F, 3), or None for points.
        vertex_segments: How a MeshBatch's vertices divide among its meshes; None for a Mesh.
        face_segments: The same for its faces.
        seams: (V,) the index of each vertex's first copy; None if no vertex has copies.
    """

    faces: Tensor | None
    vertex_segments: Segments | None = None
    face_segments: Segments | None = None
    seams: Tensor | None = None
    _cached_bounds: list[tuple[Tensor, Tensor]] = field(default_factory=list, repr=False)

    @staticmethod
    def from_counts(
        faces: Tensor | None, seams: Tensor | None, counts: Sequence[Sequence[int]], device: torch.device
    ) -> "Topology":
        """A topology whose `item_counts()` are `counts`."""
        if not counts:
            return Topology(faces, seams=seams)
        return Topology(
            faces, Segments.from_counts(counts[0], device), Segments.from_counts(counts[1], device), seams
        )

    def any_tensor(self) -> Tensor | None:
        """One of its tensors, to read the device from. None if it has no tensors."""
        return self.faces if self.vertex_segments is None else self.vertex_segments.offsets

    def to(self, device: torch.device) -> "Topology":
        tensor = self.any_tensor()
        if tensor is None or tensor.device == device:
            return self
        faces, seams = (None if part is None else part.to(device) for part in (self.faces, self.seams))
        return Topology.from_counts(faces, seams, self.item_counts(), device)

    def index_bounds(self) -> tuple[Tensor, Tensor]:
        """(F, 1) each: the first and the last vertex of the item that each face of a MeshBatch is in."""
        assert self.vertex_segments is not None
        assert self.face_segments is not None
        offsets, item_ids = self.vertex_segments.offsets, self.face_segments.item_ids
        can_cache = is_concrete(offsets)
        if can_cache and self._cached_bounds:
            return self._cached_bounds[0]
        # An item without vertices allows no index, so its `first` must exceed its `last`. But `last` must
        # still be safe to clamp to.
        is_empty = offsets.diff() == 0
        first = offsets[:-1] + is_empty
        last = (offsets[1:] - 1).clamp(min=0)
        bounds = first[item_ids, None], last[item_ids, None]
        if can_cache:
            self._cached_bounds.append(bounds)
        return bounds

    def item_counts(self) -> list[tuple[int, ...]]:
        """The vertex counts and the face counts of a MeshBatch's items; empty for a Mesh."""
        return [items.counts for items in (self.vertex_segments, self.face_segments) if items is not None]

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Topology) or self.item_counts() != other.item_counts():
            return False
        return are_tensors_equal(self.faces, other.faces) and are_tensors_equal(self.seams, other.seams)

    def __hash__(self) -> int:
        return hash(tuple(self.item_counts()))


def are_tensors_equal(a: Tensor | None, b: Tensor | None) -> bool:
    """Whether both are None, or both have the same device and values."""
    if a is b or a is None or b is None:
        return a is b
    return a.device == b.device and torch.equal(a, b)
