"""From numbers to places on a color ramp."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from workbench.view.model.arrays import Floats, subsample
from workbench.view.scene import palette

_NUM_SAMPLES = 20_000


@dataclass(frozen=True)
class Scale:
    """The values that a ramp spans. On a log scale, `low` and `high` are the logarithms to base 10.

    Attributes:
        open_ends: Whether some values lie below it, and whether some lie above.
    """

    name: str
    low: float
    high: float
    log: bool = False
    ramp: tuple[str, ...] = palette.RAMP
    open_ends: tuple[bool, bool] = (False, False)

    @classmethod
    def logarithmic(cls, name: str, arrays: Sequence[Floats]) -> "Scale":
        """The range of most of some positive magnitudes: a few extremes would flatten all the rest.

        It is at least a decade wide, so that rounding noise in equal magnitudes does not show as a pattern.
        """
        low, high = np.quantile(np.log10(_sample(arrays)), [0.05, 0.995]).tolist()
        return cls(name, min(max(low, high - 6), high - 1), high, log=True, open_ends=(True, True))

    @classmethod
    def linear(cls, name: str, arrays: Sequence[NDArray]) -> "Scale":
        """The range of some finite values, without a few extremes. Both signs get a ramp centered on zero."""
        low, high = least, most = _extremes(arrays)
        bulk = np.quantile(_sample(arrays) / 2, [0.01, 0.99]).tolist()
        if 0 < bulk[1] - bulk[0] < 0.4 * (most / 2 - least / 2):
            low, high = 2 * bulk[0], 2 * bulk[1]
        ramp: tuple[str, ...] = palette.RAMP
        if min(-low, high) > 0.05 * max(-low, high):
            low, high, ramp = -max(-low, high), max(-low, high), palette.DIVERGING
        return cls(name, low, high, ramp=ramp, open_ends=(least < low, most > high))

    def limited(self, limits: tuple[float | None, float | None], arrays: Sequence[NDArray]) -> "Scale":
        """The scale between those limits that are given. One that is not positive makes it linear."""
        log = self.log and all(limit is None or limit > 0 for limit in limits)
        low, high = (own if limit is None else limit for own, limit in zip(self.ends, limits, strict=True))
        if low >= high:
            low, high = (high, high) if limits[0] is None else (low, low)
        least, most = _extremes(arrays)
        ramp = self.ramp if low == -high else palette.RAMP
        scale = Scale(self.name, low, high, ramp=ramp, open_ends=(least < low, most > high))
        return (
            replace(scale, low=float(np.log10(low)), high=float(np.log10(high)), log=True) if log else scale
        )

    @property
    def ends(self) -> tuple[float, float]:
        """The values at the bottom and the top of the ramp."""
        if self.log:
            return 10 ** min(self.low, 308.25), 10 ** min(self.high, 308.25)
        return self.low, self.high

    def labels(self) -> list[str]:
        """The values at the bottom, middle and top of the ramp, with enough digits to tell them apart."""
        # Adding zero turns -0 into 0.
        stops = [stop + 0.0 for stop in (self.low, self.low / 2 + self.high / 2, self.high)]
        if self.log:
            low, middle, high = (f"{10 ** min(stop, 308.25):.2g}" for stop in stops)
        else:
            enough = (digits for digits in range(3, 18) if len({f"{x:.{digits - 1}g}" for x in stops}) == 3)
            digits = next(enough, 3)
            low, middle, high = (f"{stop:.{max(digits, _whole_digits(stop))}g}" for stop in stops)
        has_lower, has_higher = self.open_ends
        return [f"≤ {low}" if has_lower else low, middle, f"≥ {high}" if has_higher else high]

    def shares(self, values: NDArray) -> Floats:
        """Where values lie on the ramp, from 0 to 1. NaN stays NaN."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            # Halving first keeps differences finite right up to the largest float.
            shares = np.multiply(np.log10(values) if self.log else values, 0.5, dtype=np.float64)
            shares -= self.low / 2
            shares /= self.high / 2 - self.low / 2 or 1
            return shares.clip(0, 1, out=shares)


def _sample(arrays: Sequence[NDArray]) -> Floats:
    return np.concatenate([subsample(values, _NUM_SAMPLES) for values in arrays], dtype=np.float64)


def _extremes(arrays: Sequence[NDArray]) -> tuple[float, float]:
    return min(float(values.min()) for values in arrays), max(float(values.max()) for values in arrays)


def _whole_digits(number: float) -> int:
    """How many digits write a number below a million without an exponent."""
    return len(f"{abs(number):.0f}") if abs(number) < 1e6 else 0
