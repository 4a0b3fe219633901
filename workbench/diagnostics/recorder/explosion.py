"""Detecting when one measure of a training run, such as its loss, has exploded.

Throughout, `explosion` is the factor by which a measure may exceed its size early in the run.
"""

import math
from dataclasses import dataclass, field
from typing import Self

from workbench.checkpoints import State

# The first values of a noisy measure may be small by chance, so this many calibrate the baseline. The chance
# that `randn() ** 2` exceeds 100 times the largest of 8 earlier values is 2e-7.
_CALIBRATION_COUNT = 8
# Fewer values are enough if the largest is within this ratio of the smallest.
_STEADY_COUNT = 3
_STEADY_RATIO = 1.25
# After only n values, a jump counts if it exceeds `explosion ** (this / n)`. Noise does so just as rarely.
_EARLY_JUMP_EXPONENT = 6
# An unbroken exponential rise by `explosion ** this` is an explosion, however early it comes.
_RUNAWAY_EXPONENT = 3
# A new maximum is remembered only if it is this many times the previous one, which bounds their number.
_NEW_MAXIMUM_RATIO = 1.1


@dataclass
class Baseline:
    """The largest value in the first third of the run so far, not counting leading zeros.

    A jump exceeds it at once, and exponential growth does so in time. Growth with the fourth power of time
    stays below 100 times the baseline, and noise after convergence is small beside it.

    Attributes:
        count: How many values have been added.
        later_maxima: (count, value) for each new maximum that is not yet within the first third.
    """

    value: float = 0.0
    count: int = 0
    later_maxima: list[tuple[int, float]] = field(default_factory=list)

    def add(self, value: float) -> None:
        if value == 0 and self.count == 0:
            return
        self.count += 1
        maximum = self.later_maxima[-1][1] if self.later_maxima else self.value
        if value > _NEW_MAXIMUM_RATIO * maximum:
            self.later_maxima.append((self.count, value))
        end_of_first_third = 1 + math.ceil(self.count / 3)
        while self.later_maxima and self.later_maxima[0][0] <= end_of_first_third:
            self.raise_to(self.later_maxima.pop(0)[1])

    def raise_to(self, value: float) -> None:
        self.value = max(self.value, value)

    def lower_to(self, value: float) -> None:
        self.value = min(self.value, value)
        self.later_maxima = []

    def to_state(self) -> State:
        return {"value": self.value, "count": self.count, "later_maxima": self.later_maxima}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["value"], state["count"], state["later_maxima"])


@dataclass
class GrowthStreak:
    """The latest values of a measure, for as long as they have grown exponentially.

    Attributes:
        base: The value that the streak started from, or the baseline at that time if that is larger.
        latest: Its latest value.
        length: How many times it has grown.
        log_growth: The logarithm of its total growth, where one step counts for at most `explosion`.
    """

    base: float = 0.0
    latest: float = 0.0
    length: int = 0
    log_growth: float = 0.0

    @classmethod
    def starting_at(cls, value: float, baseline: Baseline) -> Self:
        return cls(base=max(value, baseline.value), latest=value)

    def try_extend(self, value: float, explosion: float) -> bool:
        """Add a value, unless it grows at under half the mean rate so far, as polynomial growth soon does."""
        if not value > self.latest > 0:
            return False
        rate = math.log(min(value / self.latest, explosion))
        if 2 * rate * self.length < self.log_growth:
            return False
        self.latest = value
        self.length += 1
        self.log_growth += rate
        return True

    def is_runaway(self, explosion: float) -> bool:
        """Whether it has grown too far for noise, or for the jump or two away from a near-optimal start."""
        return self.log_growth > _RUNAWAY_EXPONENT * math.log(explosion) - 1e-9

    def to_state(self) -> State:
        return {
            "base": self.base,
            "latest": self.latest,
            "length": self.length,
            "log_growth": self.log_growth,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["base"], state["latest"], state["length"], state["log_growth"])


@dataclass
class ExplosionDetector:
    """Follows one measure. Pass each value to `check`, and then to `accept` if the whole step was good.

    Attributes:
        is_calibrating: Whether the values so far may be small by chance. Until that ends, each value raises
            the baseline, and only a vast jump counts as an explosion.
        has_exploded: Whether the measure has exceeded `explosion` times the baseline, and is still high.
        is_surging: Whether a `GrowthStreak` has taken it to `explosion` times the streak's base. If the surge
            ends in an explosion, its first step is the first bad one.
        ratio: The latest value over the baseline after an explosion, or over the streak's base in a surge.
    """

    is_calibrating: bool
    has_exploded: bool = False
    is_surging: bool = False
    ratio: float = 0.0
    _baseline: Baseline = field(default_factory=Baseline)
    _streak: GrowthStreak = field(default_factory=GrowthStreak)
    _latest_good: float = 0.0
    _calibration_values: list[float] = field(default_factory=list)

    def check(self, value: float, explosion: float) -> None:
        """Update `has_exploded`, `is_surging` and `ratio` for the next value."""
        baseline, was_surging = self._baseline, self.is_surging
        if not self._streak.try_extend(value, explosion):
            self._streak = GrowthStreak.starting_at(value, baseline)
        self.is_surging = value > explosion * self._streak.base > 0

        limit = explosion * baseline.value
        if self.has_exploded:  # To recover it has to come well down again, not just dip below the limit.
            limit = min(limit, math.sqrt(explosion) * max(baseline.value, self._latest_good))
        is_too_high = value > limit > 0
        if is_too_high and self.is_calibrating:
            is_too_high = self._is_significant_jump(value, explosion)
        self.has_exploded = is_too_high or (self.is_surging and self._streak.is_runaway(explosion))

        if self.has_exploded and self.is_surging and was_surging:
            # The earlier steps of the surge were accepted, but were not good after all.
            baseline.lower_to(self._streak.base)
            self._latest_good = min(self._latest_good, self._streak.base)
        if self.has_exploded:
            self.ratio = value / baseline.value
        elif self.is_surging:
            self.ratio = value / self._streak.base

    def accept(self, value: float, explosion: float) -> None:
        """Count the value of a good step toward the baseline."""
        self._latest_good = magnitude = abs(value)
        self._baseline.add(magnitude)
        if self.is_calibrating and self._baseline.count:
            self._baseline.raise_to(magnitude)
            self._calibration_values.append(magnitude)
            self._stop_calibrating_if_ready(explosion)

    def exceeds_baseline(self, value: float, factor: float) -> bool:
        """Whether there is a baseline, and `value` is over `factor` times it."""
        return value > factor * self._baseline.value > 0

    def stop_calibrating(self) -> None:
        """Trust the baseline from now on, if there is one. What follows an explosion must not raise it."""
        if self._baseline.count:
            self.is_calibrating = False

    def treat_as_normal(self, value: float) -> None:
        """Treat a value of this size as normal. Call it before `check`."""
        self._baseline.raise_to(abs(value))
        self._streak = GrowthStreak.starting_at(value, self._baseline)

    def to_state(self) -> State:
        return {
            "is_calibrating": self.is_calibrating,
            "has_exploded": self.has_exploded,
            "is_surging": self.is_surging,
            "ratio": self.ratio,
            "baseline": self._baseline.to_state(),
            "streak": self._streak.to_state(),
            "latest_good": self._latest_good,
            "calibration_values": self._calibration_values,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            state["is_calibrating"],
            state["has_exploded"],
            state["is_surging"],
            state["ratio"],
            Baseline.from_state(state["baseline"]),
            GrowthStreak.from_state(state["streak"]),
            state["latest_good"],
            state["calibration_values"],
        )

    def _is_significant_jump(self, value: float, explosion: float) -> bool:
        """Whether the few values so far rule out noise, and a run that is leaving a near-optimal start."""
        values, baseline = self._calibration_values, self._baseline.value
        if len(values) < 2 or baseline > explosion * values[0]:
            return False
        return len(values) * math.log(value / baseline, explosion) > _EARLY_JUMP_EXPONENT

    def _stop_calibrating_if_ready(self, explosion: float) -> None:
        values = self._calibration_values
        if len(values) >= _STEADY_COUNT and max(values) <= _STEADY_RATIO * min(values):
            self.is_calibrating = False
        elif len(values) == _CALIBRATION_COUNT:
            self.is_calibrating = False
            # A lone spike among these values would hide every later jump that stays below it.
            second_largest, largest = sorted(values)[-2:]
            if largest > explosion * second_largest and largest not in (values[0], values[-1]):
                self._baseline.lower_to(second_largest)
