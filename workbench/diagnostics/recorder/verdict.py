"""Where a run went bad, and the spikes from which it recovered."""

from typing import NamedTuple

from workbench.diagnostics.recorder.divergence import first_at_fault, is_nonfinite
from workbench.diagnostics.recorder.history import RecordedStep

_CALM_STEPS = 3  # So many good steps in a row end an explosion, or as many as it had bad ones.
_MOST_SPIKES = 1000


class Turn(NamedTuple):
    """A step at which a run took a turn for the worse, and the last one before it that was not bad."""

    good: RecordedStep | None
    bad: RecordedStep


class Spike(NamedTuple):
    """An explosion that ended: the numbers of its first and last bad steps, and what the first one had."""

    first: int
    last: int
    losses: dict[str, float]
    fault: str

    def span(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


class Verdict:
    """Follows the judged steps of a run. It is final from the first non-finite one.

    Attributes:
        turn: Where the run went bad, unless it has recovered since.
        first_nonfinite: That step, and `before_nonfinite` the one that was logged before it.
        spikes: The latest of them, in order. `spike_count` counts them all.
    """

    def __init__(self) -> None:
        self.turn: Turn | None = None
        self.first_nonfinite: RecordedStep | None = None
        self.before_nonfinite: RecordedStep | None = None
        self.spikes: list[Spike] = []
        self.spike_count = 0
        self._good: RecordedStep | None = None
        self._previous: RecordedStep | None = None
        self._skip: Turn | None = None  # Where a scaler began to skip steps, if it is still doing so.
        self._surge: Turn | None = None  # Where growth that is not yet an explosion became too much.
        self._last_bad = self._bad_steps = self._calm_steps = self._surging_steps = 0

    @property
    def last_good(self) -> RecordedStep | None:
        return self._good if self.turn is None else self.turn.good

    def needed(self) -> list[RecordedStep]:
        """The steps that must be kept."""
        bad = self.turn or self._skip
        frames = [self.before_nonfinite, self.first_nonfinite, self.last_good, bad and bad.bad]
        return [frame for frame in frames if frame is not None]

    def note(self, frame: RecordedStep, surge: RecordedStep | None = None) -> RecordedStep | None:
        """Take the next step. Returns the first step of the spike that it ends, if it ends one.

        Args:
            surge: The same step with the fault that it has if its growth goes on, if it is growing so.
        """
        if self.first_nonfinite is not None:
            return None
        previous, self._previous = self._previous, frame
        if frame.skipped:
            self._skip = self._skip or Turn(previous, frame)
            return None
        skip, self._skip = self._skip, None
        if frame.fault is None:
            return self._note_good(frame, surge)
        if not is_nonfinite(frame):
            self.turn = self.turn or self._surge or Turn(self._good, frame)
            self._last_bad, self._bad_steps, self._calm_steps = frame.step, self._bad_steps + 1, 0
            return None
        if skip is not None and (blamed := first_at_fault(skip.bad, frame)) is not frame:
            previous, frame = skip.good, blamed
        self.before_nonfinite, self.first_nonfinite = previous, frame
        spike = self._end_spike() if self._calm_steps else None
        surge_turn = self._surge if self._surging_steps > 1 else None  # One leap may be noise.
        self.turn = self.turn or surge_turn or Turn(self._good, frame)
        self._good = self._previous = self._surge = None
        return spike

    def resume(
        self,
        kept: list[RecordedStep],
        good: RecordedStep | None,
        bad: RecordedStep | None,
        skip: RecordedStep | None,
    ) -> None:
        """Go on from the kept steps of a run, and its last good, first bad and first skipped one."""
        self._good, self._previous = good, kept[-1] if kept else None
        if bad is None:
            self._skip = None if skip is None else Turn(good, skip)
            return
        self.turn, self._bad_steps = Turn(good, bad), _CALM_STEPS
        self._last_bad = max(frame.step for frame in kept if frame.fault)
        self.first_nonfinite = next(filter(is_nonfinite, kept), None)

    def _note_good(self, frame: RecordedStep, surge: RecordedStep | None) -> RecordedStep | None:
        if surge is None:
            self._surge, self._surging_steps = None, 0
        else:
            self._surge, self._surging_steps = self._surge or Turn(self._good, surge), self._surging_steps + 1
        self._good = frame
        if self.turn is None:
            return None
        self._calm_steps += 1
        return self._end_spike() if self._calm_steps >= min(self._bad_steps, _CALM_STEPS) else None

    def _end_spike(self) -> RecordedStep:
        assert self.turn is not None
        first, self.turn = self.turn.bad, None
        self.spikes.append(Spike(first.step, self._last_bad, first.losses, first.fault or ""))
        del self.spikes[:-_MOST_SPIKES]
        self.spike_count += 1
        self._bad_steps = self._calm_steps = 0
        return first
