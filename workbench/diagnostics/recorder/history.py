"""The steps and the loss curves of a run, thinned evenly to stay within bounds."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from workbench.diagnostics.snapshots import tensors_of
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.topology import Topology

_MOST_BUCKETS = 2000
_SPIKE_SHARE = 0.25  # Of each bound, the most that goes to spikes.


@dataclass(frozen=True, eq=False, repr=False)
class RecordedStep:
    """One step of a run, as `recorder[step]` returns it. Its tensors are detached copies on the CPU.

    Attributes:
        step: Its number.
        mesh: The mesh as it was logged.
        grad: (..., V, 3) the gradient of the vertices, free of any loss scale. None if there was none.
        losses: Each term's name and value. A single loss is named "loss".
        fault: What is wrong with it, in words, or None.
        skipped: Whether its gradient overflowed under a gradient scaler, which then skips the step.

    Example:
        >>> recorder = wb.Recorder()
        >>> recorder.log([[0, 0, 0], [torch.nan, 0, 0]], 0.5)
        >>> recorder[0]
        RecordedStep(step=0, losses={'loss': 0.5}, fault='1 non-finite vertex (1)')
    """

    step: int
    mesh: Mesh | MeshBatch
    grad: Tensor | None
    losses: dict[str, float]
    fault: str | None = None
    skipped: bool = False

    def __repr__(self) -> str:
        state = f", fault={self.fault!r}" if self.fault else ", skipped=True" if self.skipped else ""
        return f"RecordedStep(step={self.step}, losses={self.losses}{state})"


class Frames:
    """Every n-th step, where n doubles whenever they pass a bound, and the start of the latest spikes."""

    def __init__(self, max_steps: float, max_bytes: float) -> None:
        self._max_steps, self._max_bytes = max_steps, max_bytes
        self._seen, self._stride = 0, 1
        self.kept: list[RecordedStep] = []
        self.spikes: list[RecordedStep] = []

    def add(self, frame: RecordedStep, pinned: list[RecordedStep], spike: RecordedStep | None) -> None:
        """`pinned` are kept elsewhere, come what may. They count towards the bounds."""
        if self._seen % self._stride == 0:
            self.kept.append(frame)
        self._seen += 1
        if spike is not None:
            self.spikes.append(spike)
        while self.spikes and (self._exceed(self.spikes, _SPIKE_SHARE) or self._exceed(self.spikes + pinned)):
            del self.spikes[0]
        while self.kept and self._exceed(self.kept + self.spikes + pinned):
            self.kept, self._stride = self.kept[::2] if len(self.kept) > 1 else [], 2 * self._stride

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"spikes": [], **state})  # Release 0.1.0 stored none.

    def _exceed(self, frames: list[RecordedStep], share: float = 1.0) -> bool:
        distinct = by_step(frames).values()
        return len(distinct) > share * self._max_steps or size_in_bytes(distinct) > share * self._max_bytes


class Point(NamedTuple):
    step: int
    losses: dict[str, float]

    @property
    def total(self) -> float:
        """NaN ranks highest, so that thinning keeps it."""
        total = sum(self.losses.values())
        return math.inf if math.isnan(total) else total


class Curve:
    """The lowest and the highest point of each run of n steps, so that no spike is thinned away."""

    def __init__(self) -> None:
        self._seen, self._stride = 0, 1
        self._buckets: list[list[Point]] = []

    def add(self, point: Point) -> None:
        if self._seen % self._stride == 0:
            if len(self._buckets) == _MOST_BUCKETS:
                pairs = zip(self._buckets[::2], self._buckets[1::2], strict=True)
                self._buckets, self._stride = [_extremes(a + b) for a, b in pairs], 2 * self._stride
            self._buckets.append([])
        self._buckets[-1] = _extremes([*self._buckets[-1], point])
        self._seen += 1

    def points(self) -> list[Point]:
        return [point for bucket in self._buckets for point in bucket]


def by_step(frames: Iterable[RecordedStep]) -> dict[int, RecordedStep]:
    """In order of their numbers. Of two records of one step, the later counts."""
    return dict(sorted({frame.step: frame for frame in frames}.items()))


def share_topologies(frames: Iterable[RecordedStep]) -> None:
    """A pickle keeps the faces that steps share as one tensor, but gives each mesh a topology of its own."""
    known: dict[object, Topology] = {}
    for frame in frames:
        topology = frame.mesh.topology
        key = id(topology.faces), id(topology.seams), *topology.item_counts()
        frame.mesh.topology = known.setdefault(key, topology)


def size_in_bytes(frames: Collection[RecordedStep]) -> int:
    """Of all their tensors. Those that frames share, such as faces, count once."""
    held = {id(part): part for frame in frames for part in (frame.grad, *tensors_of(frame.mesh))}
    owners = {id(frame.mesh.topology): frame.mesh.topology for frame in frames}.values()
    segments = [
        items for topology in owners for items in (topology.vertex_items, topology.face_items) if items
    ]
    return sum(part.nbytes for part in [*held.values(), *(s.owners for s in segments)] if part is not None)


def _extremes(points: list[Point]) -> list[Point]:
    return [min(points, key=lambda point: point.total), max(points, key=lambda point: point.total)]
