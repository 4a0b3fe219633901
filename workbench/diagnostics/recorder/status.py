"""Where a training run went bad, and the spikes from which it recovered."""

from typing import NamedTuple, Self

from workbench.checkpoints import State
from workbench.diagnostics.recorder.divergence import CheckedStep, blame_first_skipped_step, is_nonfinite
from workbench.diagnostics.recorder.history import RecordedStep

# This many good steps in a row end an explosion. One with fewer bad steps needs only as many good ones.
_RECOVERY_STEPS = 3
_MAX_SPIKES = 1000


class Onset(NamedTuple):
    """The step at which a problem began, and the last step before it that was not bad, if there was one."""

    before: RecordedStep | None
    first: RecordedStep


class Spike(NamedTuple):
    """An explosion that ended: the numbers of its first and last bad steps, and the first one's values."""

    first: int
    last: int
    losses: dict[str, float]
    fault: str

    def describe_steps(self) -> str:
        """Its steps as text, such as "12" or "12 to 14"."""
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


class RunStatus:
    """Follows the checked steps of a run. After the first non-finite step it no longer changes.

    Attributes:
        failure: Where the run went bad, or None if it has not, or has recovered since.
        first_nonfinite: The first step with NaN or infinity.
        before_nonfinite: The step that was logged before that one.
        spikes: The latest spikes, in order.
        num_spikes: How many there have been in all.
    """

    def __init__(self) -> None:
        self.failure: Onset | None = None
        self.first_nonfinite: RecordedStep | None = None
        self.before_nonfinite: RecordedStep | None = None
        self.spikes: list[Spike] = []
        self.num_spikes = 0
        self._latest_good: RecordedStep | None = None
        self._previous: RecordedStep | None = None
        self._skip_onset: Onset | None = None  # Where a gradient scaler began to skip, if it still does.
        self._surge_onset: Onset | None = None  # Where the current surge began.
        self._num_surge_steps = 0  # The steps of that surge.
        self._last_bad_number = 0
        self._num_bad_steps = 0  # The bad steps of the current explosion.
        self._num_recovery_steps = 0  # The good steps since its latest bad one.

    @property
    def last_good(self) -> RecordedStep | None:
        """The last good step before the failure, or of the whole run if there is no failure."""
        return self._latest_good if self.failure is None else self.failure.before

    def steps_to_keep(self) -> list[RecordedStep]:
        """The steps that a recorder must keep in order to explain this status."""
        onset = self.failure or self._skip_onset
        records = [self.before_nonfinite, self.first_nonfinite, self.last_good]
        if onset is not None:
            records.append(onset.first)
        return [record for record in records if record is not None]

    def update(self, checked: CheckedStep) -> RecordedStep | None:
        """Take the next step. If it ends a spike, returns the first step of that spike."""
        if self.first_nonfinite is not None:
            return None
        record = checked.record
        previous, self._previous = self._previous, record
        if record.skipped:
            self._skip_onset = self._skip_onset or Onset(previous, record)
            return None
        skip_onset, self._skip_onset = self._skip_onset, None
        if record.fault is None:
            return self._add_good_step(checked)
        if not is_nonfinite(record):
            self._add_exploded_step(record)
            return None
        if skip_onset is not None and (cause := blame_first_skipped_step(skip_onset.first, record)):
            return self._add_nonfinite_step(cause, skip_onset.before)
        return self._add_nonfinite_step(record, previous)

    def to_state(self) -> State:
        return {
            "failure": self.failure and tuple(self.failure),
            "first_nonfinite": self.first_nonfinite,
            "before_nonfinite": self.before_nonfinite,
            "spikes": [tuple(spike) for spike in self.spikes],
            "num_spikes": self.num_spikes,
            "latest_good": self._latest_good,
            "previous": self._previous,
            "skipping": self._skip_onset and tuple(self._skip_onset),
            "surge": self._surge_onset and tuple(self._surge_onset),
            "num_surging": self._num_surge_steps,
            "last_bad_number": self._last_bad_number,
            "num_bad": self._num_bad_steps,
            "num_recovering": self._num_recovery_steps,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        status = cls()
        status.failure = state["failure"] and Onset(*state["failure"])
        status.first_nonfinite = state["first_nonfinite"]
        status.before_nonfinite = state["before_nonfinite"]
        status.spikes = [Spike(*spike) for spike in state["spikes"]]
        status.num_spikes = state["num_spikes"]
        status._latest_good = state["latest_good"]
        status._previous = state["previous"]
        status._skip_onset = state["skipping"] and Onset(*state["skipping"])
        status._surge_onset = state["surge"] and Onset(*state["surge"])
        status._num_surge_steps = state["num_surging"]
        status._last_bad_number = state["last_bad_number"]
        status._num_bad_steps = state["num_bad"]
        status._num_recovery_steps = state["num_recovering"]
        return status

    def _add_good_step(self, checked: CheckedStep) -> RecordedStep | None:
        if checked.record_if_surge_explodes is None:
            self._surge_onset = None
            self._num_surge_steps = 0
        else:
            self._surge_onset = self._surge_onset or Onset(
                self._latest_good, checked.record_if_surge_explodes
            )
            self._num_surge_steps += 1
        self._latest_good = checked.record
        if self.failure is None:
            return None
        self._num_recovery_steps += 1
        has_recovered = self._num_recovery_steps >= min(self._num_bad_steps, _RECOVERY_STEPS)
        return self._end_spike() if has_recovered else None

    def _add_exploded_step(self, record: RecordedStep) -> None:
        self.failure = self.failure or self._surge_onset or Onset(self._latest_good, record)
        self._last_bad_number = record.step
        self._num_bad_steps += 1
        self._num_recovery_steps = 0

    def _add_nonfinite_step(self, record: RecordedStep, previous: RecordedStep | None) -> RecordedStep | None:
        self.before_nonfinite, self.first_nonfinite = previous, record
        spike_start = self._end_spike() if self._num_recovery_steps else None
        surge_onset = self._surge_onset if self._num_surge_steps > 1 else None  # A single jump may be noise.
        self.failure = self.failure or surge_onset or Onset(self._latest_good, record)
        self._latest_good = self._previous = self._surge_onset = None
        return spike_start

    def _end_spike(self) -> RecordedStep:
        """Reclassify the current failure as a spike, and return its first step."""
        assert self.failure is not None
        first = self.failure.first
        self.failure = None
        self.spikes.append(Spike(first.step, self._last_bad_number, first.losses, first.fault or ""))
        del self.spikes[:-_MAX_SPIKES]
        self.num_spikes += 1
        self._num_bad_steps = self._num_recovery_steps = 0
        return first
