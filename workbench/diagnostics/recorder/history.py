"""The steps and the loss curves of a run, thinned evenly to stay within bounds."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.diagnostics.snapshots import tensors_of
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.topology import Topology

_MAX_LOSS_BUCKETS = 2000
_MAX_SPIKE_SHARE = 0.25  # Spikes may use at most this fraction of each bound.


@public_class()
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
        text = f"step={self.step}, losses={self.losses}"
        if self.fault:
            text += f", fault={self.fault!r}"
        elif self.skipped:
            text += ", skipped=True"
        return f"RecordedStep({text})"

    def __getstate__(self) -> State:
        return make_state(
            step=self.step,
            mesh=self.mesh,
            grad=self.grad,
            losses=self.losses,
            fault=self.fault,
            skipped=self.skipped,
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(RecordedStep, state)
        keys = "step", "mesh", "grad", "losses", "fault", "skipped"
        RecordedStep.__init__(self, *[state[key] for key in keys])


@dataclass
class StepHistory:
    """A bounded selection of a run's steps.

    Attributes:
        evenly_spaced: Every `stride`-th step. The stride doubles whenever the steps exceed a bound.
        spike_starts: The first step of each of the latest spikes.
    """

    max_steps: float
    max_bytes: float
    num_seen: int = 0
    stride: int = 1
    evenly_spaced: list[RecordedStep] = field(default_factory=list)
    spike_starts: list[RecordedStep] = field(default_factory=list)

    def add(self, record: RecordedStep, pinned: list[RecordedStep], spike_start: RecordedStep | None) -> None:
        """Offer the next step, and drop steps until the bounds hold again.

        Args:
            pinned: Steps that the caller keeps in any case. They count toward the bounds.
            spike_start: The first step of the spike that `record` ends, if it ends one.
        """
        if self.num_seen % self.stride == 0:
            self.evenly_spaced.append(record)
        self.num_seen += 1
        spikes = self.spike_starts
        if spike_start is not None:
            spikes.append(spike_start)
        while spikes and (
            self._is_over_budget(spikes, _MAX_SPIKE_SHARE) or self._is_over_budget(spikes + pinned)
        ):
            del spikes[0]
        while self.evenly_spaced and self._is_over_budget(self.evenly_spaced + spikes + pinned):
            self.evenly_spaced = self.evenly_spaced[::2] if len(self.evenly_spaced) > 1 else []
            self.stride *= 2

    def to_state(self) -> State:
        return {
            "max_steps": self.max_steps,
            "max_bytes": self.max_bytes,
            "num_seen": self.num_seen,
            "stride": self.stride,
            "evenly_spaced": self.evenly_spaced,
            "spike_starts": self.spike_starts,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys = "max_steps", "max_bytes", "num_seen", "stride", "evenly_spaced", "spike_starts"
        return cls(*[state[key] for key in keys])

    def _is_over_budget(self, records: list[RecordedStep], fraction: float = 1.0) -> bool:
        distinct = by_step_number(records).values()
        if len(distinct) > fraction * self.max_steps:
            return True
        return size_in_bytes(distinct) > fraction * self.max_bytes


class LossPoint(NamedTuple):
    """The value of each term of the loss at one step."""

    step: int
    losses: dict[str, float]

    @property
    def total(self) -> float:
        """The sum of the terms. NaN counts as infinity, so that thinning keeps it as a maximum."""
        total = sum(self.losses.values())
        return math.inf if math.isnan(total) else total


@dataclass
class LossHistory:
    """A run's loss curve in bounded memory.

    Attributes:
        buckets: The lowest and the highest point of every `stride` consecutive steps, so that no spike is
            thinned away. The stride doubles whenever there would be too many buckets.
    """

    num_seen: int = 0
    stride: int = 1
    buckets: list[list[LossPoint]] = field(default_factory=list)

    def add(self, point: LossPoint) -> None:
        if self.num_seen % self.stride == 0:
            if len(self.buckets) == _MAX_LOSS_BUCKETS:
                pairs = zip(self.buckets[::2], self.buckets[1::2], strict=True)
                self.buckets = [_lowest_and_highest(first + second) for first, second in pairs]
                self.stride *= 2
            self.buckets.append([])
        self.buckets[-1] = _lowest_and_highest([*self.buckets[-1], point])
        self.num_seen += 1

    def points(self) -> list[LossPoint]:
        return [point for bucket in self.buckets for point in bucket]

    def to_state(self) -> State:
        buckets = [[tuple(point) for point in bucket] for bucket in self.buckets]
        return {"num_seen": self.num_seen, "stride": self.stride, "buckets": buckets}

    @classmethod
    def from_state(cls, state: State) -> Self:
        buckets = [[LossPoint(*point) for point in bucket] for bucket in state["buckets"]]
        return cls(state["num_seen"], state["stride"], buckets)


def by_step_number(records: Iterable[RecordedStep]) -> dict[int, RecordedStep]:
    """The records by their numbers, in order. Of two records of one step, the later in `records` is kept."""
    return dict(sorted({record.step: record for record in records}.items()))


def share_topologies(records: Iterable[RecordedStep]) -> None:
    """Make unpickled steps share their `Topology` objects again, as they did when they were logged.

    A pickle keeps shared faces as one tensor, but gives each mesh a topology of its own.
    """
    topologies: dict[object, Topology] = {}
    for record in records:
        topology = record.mesh.topology
        key = id(topology.faces), id(topology.seams), *topology.item_counts()
        record.mesh.topology = topologies.setdefault(key, topology)


def size_in_bytes(records: Collection[RecordedStep]) -> int:
    """The memory of these steps' tensors. A tensor that steps share, such as their faces, counts once."""
    tensors = [tensor for record in records for tensor in (record.grad, *tensors_of(record.mesh))]
    for record in records:
        if isinstance(record.mesh, MeshBatch):
            tensors += [segments.item_ids for segments in record.mesh.segments()]
    return sum({id(tensor): tensor.nbytes for tensor in tensors if tensor is not None}.values())


def _lowest_and_highest(points: list[LossPoint]) -> list[LossPoint]:
    return [min(points, key=lambda point: point.total), max(points, key=lambda point: point.total)]
