"""One field of a batch in PyTorch3D's three layouts, made from one another without a copy wherever possible.

They are a list of (rows, C) tensors, one packed tensor (T, C), and one padded tensor (N, longest, C).
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from workbench.dispatch.modes import is_tracing
from workbench.mesh.tensors import as_floats, concat
from workbench.mesh.topology import Segments
from workbench.ops.cloud import packed_to_padded
from workbench.torch_internals import is_transform_active, outside_transforms, version_counter

Layout: TypeAlias = Literal["list", "packed", "padded"]
_Stamp: TypeAlias = list[tuple[bool, int | None]]  # Each tensor's `requires_grad` and version.


class Rows:
    """The rows of all items, which come back as the very tensors that were given, so that `.grad` is there.

    The given layout is the source. The others are made from it and kept, because programs also
    call `requires_grad_()` on what an accessor returned. A layout that has been changed like that, or edited
    in place, becomes the source, and the others are made again.

    Args:
        tensors: One for each item of a list, and otherwise just one.
        counts: The number of rows in each item.
    """

    def __init__(self, layout: Layout, tensors: Sequence[Tensor], counts: Sequence[int]) -> None:
        self.counts = tuple(counts)
        self.source: Layout = layout
        self._layouts: dict[Layout, list[Tensor]] = {layout: list(tensors)}  # The source comes first.
        self._stamps: dict[Layout, _Stamp] = {}
        if layout != "packed" and not is_tracing():
            self._keep("packed", self._convert(layout, "packed"))

    @property
    def device(self) -> torch.device:
        tensors = self._layouts[self.source]
        return (tensors[0] if tensors else self.packed()).device

    def items(self) -> list[Tensor]:
        return list(self._get("list"))

    def item(self, index: int) -> Tensor:
        return self._get("list")[index]

    def packed(self) -> Tensor:
        return self._get("packed")[0]

    def padded(self) -> Tensor:
        return self._get("padded")[0]

    def select(self, indices: Sequence[int]) -> "Rows":
        """The chosen items. Those of a given list stay the caller's own tensors."""
        items, counts = self._get("list"), [self.counts[i] for i in indices]
        chosen = [items[i] for i in indices]
        if chosen and self.source == "list":
            return Rows("list", chosen, counts)
        # Views from one split would become unusable when an optimizer steps their base, so they are copied.
        return Rows("packed", [concat([self.packed()[..., :0, :], *chosen], -2)], counts)

    def _get(self, layout: Layout) -> list[Tensor]:
        if len(self._layouts) == 1 and layout == self.source:
            return self._layouts[layout]
        if is_tracing():  # A graph cannot read versions, so it converts anew on every run.
            tracked = [name for name, tensors in self._layouts.items() if _requires_grad(tensors)]
            return self._convert(tracked[0] if tracked else self.source, layout)
        if any(self._has_changed(name) for name in self._layouts if name != layout):
            self.source = self._latest()
            self._layouts, self._stamps = {self.source: self._layouts[self.source]}, {}
        if layout in self._layouts:
            return self._layouts[layout]
        if is_transform_active():  # Its tensors must not be kept.
            with outside_transforms(self._layouts[self.source]):
                return self._convert(self.source, layout)
        return self._keep(layout, self._convert(self.source, layout))

    def _keep(self, layout: Layout, tensors: list[Tensor]) -> list[Tensor]:
        if self._can_keep(layout):
            self._layouts[layout] = tensors
            self._stamps |= {name: _stamp(self._layouts[name]) for name in (self.source, layout)}
        return tensors

    def _has_changed(self, layout: Layout) -> bool:
        return layout in self._stamps and self._stamps[layout] != _stamp(self._layouts[layout])

    def _latest(self) -> Layout:
        """The layout that the caller changed. Its views look changed too, so the source takes precedence."""
        changed = [name for name in self._layouts if self._has_changed(name)]
        for name in changed:
            pairs = zip(self._layouts[name], self._stamps[name], strict=True)
            if any(tensor.requires_grad and not required for tensor, (required, _) in pairs):
                return name
        return changed[0]

    def _can_keep(self, layout: Layout) -> bool:
        """Not if it lacks the graph that a later use needs, or has one that a backward pass would free."""
        if not _requires_grad(self._layouts[self.source]):
            return not torch.is_inference_mode_enabled()
        return torch.is_grad_enabled() and (layout != "padded" or are_same_size(self.counts))

    def _convert(self, source: Layout, layout: Layout) -> list[Tensor]:
        tensors = self._layouts[source]
        if layout == source:
            return tensors
        if source == "list":
            packed = pack(tensors)
        else:
            packed = tensors[0] if source == "packed" else from_padded(tensors[0], self.counts)
        if layout == "list":
            return to_list(packed, self.counts)
        return [packed if layout == "packed" else to_padded(packed, self.counts)]


def pack(items: Sequence[Tensor]) -> Tensor:
    """The items' rows end to end."""
    if any(item.is_floating_point() for item in items):
        items = [as_exact_floats(item) for item in items]
    if not items:
        return torch.empty(0, 3)
    return items[0] if len(items) == 1 else concat(items, -2)


def to_list(rows: Tensor, counts: Sequence[int]) -> list[Tensor]:
    """Packed rows as one view for each item."""
    if not counts:
        return []
    return [rows] if len(counts) == 1 else list(rows.split(list(counts), -2))


def to_padded(rows: Tensor, counts: Sequence[int]) -> Tensor:
    """Packed rows as (N, longest, C), padded with zeros."""
    if are_same_size(counts):
        return rows.unflatten(-2, (len(counts), max([0, *counts])))
    return packed_to_padded(rows, Segments.from_counts(counts, rows.device))


def from_padded(values: Tensor, counts: Sequence[int]) -> Tensor:
    """The packed rows of `values` (N, longest, C)."""
    if sum(counts) == values.shape[0] * values.shape[1]:
        return values.flatten(0, 1)
    return concat([rows[:count] for rows, count in zip(values.unbind(), counts, strict=True)])


def are_same_size(counts: Sequence[int]) -> bool:
    return sum(counts) == max([0, *counts]) * len(counts)


def as_exact_floats(rows: Tensor) -> Tensor:
    """Integers as floats that hold them exactly. torch's promotion to float32 would round large ones."""
    return rows if rows.dtype == torch.bool else as_floats(rows, "rows")


def _requires_grad(tensors: list[Tensor]) -> bool:
    return any(tensor.requires_grad for tensor in tensors)


def _stamp(tensors: list[Tensor]) -> _Stamp:
    return [(tensor.requires_grad, version_counter(tensor)) for tensor in tensors]
