"""Telling when one measure of a run, such as its loss, has exploded."""

import math

_SETTLING = 8  # Values. The chance that `randn() ** 2` passes 100 times the largest of so many is 2e-7.
_STEADY, _STEADY_SPREAD = 3, 1.25  # Fewer will do if they are this close together.
_FLUKE = 6  # Till then, n values allow `explosion` to this power over n, which such noise passes as rarely.
_NOTABLE = 1.1  # A new largest value is noted once it is this much above the last.
_LEAPS = 3  # An unbroken rise by `explosion` to this power is no accident, however early it comes.


class Yardstick:
    """The largest value in the first third of the run so far, which starts at its first value that is not 0.

    A jump passes it by any factor at once, and exponential growth in time. Growth by the fourth power of time
    stays below 100 times it, and noise after convergence is small beside it.
    """

    def __init__(self) -> None:
        self.count, self.value = 0, 0.0
        self._later: list[tuple[int, float]] = []  # The larger values since, each with its count.

    def add(self, value: float) -> None:
        if value == 0 and self.count == 0:
            return
        self.count += 1
        if value > _NOTABLE * (self._later[-1][1] if self._later else self.value):
            self._later.append((self.count, value))
        while self._later and self._later[0][0] <= 1 + math.ceil(self.count / 3):
            self.lift(self._later.pop(0)[1])

    def lift(self, value: float) -> None:
        self.value = max(self.value, value)

    def lower(self, value: float) -> None:
        self.value, self._later = min(self.value, value), []


class Rise:
    """The latest values, for as long as they have grown exponentially.

    Attributes:
        base: The value that they started from, or the yardstick of that time if it is larger.
    """

    def __init__(self, start: float, yardstick: float) -> None:
        self.base = max(start, yardstick)
        self._latest, self._steps, self._climb = start, 0, 0.0

    def extend(self, value: float, explosion: float) -> bool:
        """Add a value, unless it grows at under half the rate so far, as polynomial growth soon does."""
        if not value > self._latest > 0:
            return False
        rate = math.log(min(value / self._latest, explosion))
        if 2 * rate * self._steps < self._climb:
            return False
        self._latest, self._steps, self._climb = value, self._steps + 1, self._climb + rate
        return True

    def is_runaway(self, explosion: float) -> bool:
        """Whether it has climbed too far for noise or for a good start, which is left in a leap or two."""
        return self._climb > _LEAPS * math.log(explosion) - 1e-9


class Growth:
    """Follows one measure. Each value is given to `look`, and then to `accept` if the step was a good one.

    Args:
        noisy: Whether the first values may be small by chance. They then set the yardstick, and are judged
            only for vast jumps.

    Attributes:
        exploded: Whether it has passed `explosion` times the yardstick, and not come down again.
        surging: Whether exponential growth has taken it that far above its base. If that ends in an
            explosion, the first such step is to blame.
        ratio: How many times larger it is.
    """

    def __init__(self, *, noisy: bool) -> None:
        self.exploded = self.surging = False
        self.ratio = 0.0
        self._yardstick, self._rise = Yardstick(), Rise(0.0, 0.0)
        self._settling, self._latest_good = noisy, 0.0
        self._first: list[float] = []

    def resume(self, count: int, largest: float) -> None:
        """Go on from so many good values, of which only the largest is known."""
        self._yardstick.count, self._yardstick.value = count, largest
        self._settling = self._settling and count < _SETTLING

    def look(self, value: float, explosion: float) -> None:
        yardstick, was_surging = self._yardstick, self.surging
        if not self._rise.extend(value, explosion):
            self._rise = Rise(value, yardstick.value)
        self.surging = value > explosion * self._rise.base > 0
        limit = explosion * yardstick.value
        if self.exploded:  # It has to come well down again, not just dip below the limit.
            limit = min(limit, math.sqrt(explosion) * max(yardstick.value, self._latest_good))
        is_high = value > limit > 0 and (not self._settling or self._is_past_chance(value, explosion))
        self.exploded = is_high or (self.surging and self._rise.is_runaway(explosion))
        if self.exploded and self.surging and was_surging:  # The steps of the surge were not good after all.
            yardstick.lower(self._rise.base)
            self._latest_good = min(self._latest_good, self._rise.base)
        if self.exploded or self.surging:
            self.ratio = value / (yardstick.value if self.exploded else self._rise.base)

    def has_grown(self, value: float, factor: float) -> bool:
        """Whether a value is over `factor` times the yardstick."""
        return value > factor * self._yardstick.value > 0

    def settle(self) -> None:
        """Judge by the values so far, if there are any. Those that follow an explosion are no yardstick."""
        self._settling = self._settling and self._yardstick.count == 0

    def excuse(self, value: float) -> None:
        """Take a value of this size as normal, before it is looked at."""
        self._yardstick.lift(abs(value))
        self._rise = Rise(value, self._yardstick.value)

    def accept(self, value: float, explosion: float) -> None:
        self._latest_good = size = abs(value)
        self._yardstick.add(size)
        if self._settling and self._yardstick.count:
            self._yardstick.lift(size)
            self._first.append(size)
            self._end_settling(explosion)

    def _is_past_chance(self, value: float, explosion: float) -> bool:
        """Whether the few values so far rule out noise, and a good start that is being left in leaps."""
        level = self._yardstick.value
        if len(self._first) < 2 or level > explosion * self._first[0]:
            return False
        return len(self._first) * math.log(value / level, explosion) > _FLUKE

    def _end_settling(self, explosion: float) -> None:
        first = sorted(self._first)
        if len(first) >= _STEADY and first[-1] <= _STEADY_SPREAD * first[0]:
            self._settling = False
        elif len(first) == _SETTLING:
            self._settling = False
            # A lone spike among them would hide every later jump below it.
            if first[-1] > explosion * first[-2] and first[-1] not in (self._first[0], self._first[-1]):
                self._yardstick.lower(first[-2])
