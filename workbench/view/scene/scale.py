"""From numbers to places on a color ramp."""

from dataclasses import dataclass

import numpy as np

from workbench.view.scene import palette
from workbench.view.model.arrays import Floats, subsample

_SAMPLE = 50_000


@dataclass(frozen=True)
class Scale:
    """The values that a ramp spans. On a log scale, `low` and `high` are powers of ten.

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
    def logarithmic(cls, name: str, magnitudes: Floats) -> "Scale":
        """The range of most of some positive magnitudes: a few extremes would flatten all the rest.

        It is at least a decade wide, so that rounding noise in equal magnitudes does not show as a pattern.
        """
        low, high = np.quantile(np.log10(subsample(magnitudes, _SAMPLE)), [0.05, 0.995]).tolist()
        return cls(name, min(max(low, high - 6), high - 1), high, log=True, open_ends=(True, True))

    @classmethod
    def linear(cls, name: str, values: Floats) -> "Scale":
        """The range of some finite values, without a few extremes. Both signs get a ramp centered on zero."""
        low, high = least, most = float(values.min()), float(values.max())
        halves = subsample(values, _SAMPLE).astype(np.float64) / 2
        bulk = np.quantile(halves, [0.01, 0.99]).tolist()
        if 0 < bulk[1] - bulk[0] < 0.4 * (most / 2 - least / 2):
            low, high = 2 * bulk[0], 2 * bulk[1]
        ramp: tuple[str, ...] = palette.RAMP
        if min(-low, high) > 0.05 * max(-low, high):
            low, high, ramp = -max(-low, high), max(-low, high), palette.DIVERGING
        return cls(name, low, high, ramp=ramp, open_ends=(least < low, most > high))

    def labels(self) -> list[str]:
        """The values at the bottom, middle and top of the ramp, with enough digits to tell them apart."""
        stops = [self.low, self.low / 2 + self.high / 2, self.high]
        if self.log:
            low, middle, high = (f"{10 ** min(stop, 308.25):.2g}" for stop in stops)
        else:
            apart = (digits for digits in range(3, 18) if len({f"{x:.{digits - 1}g}" for x in stops}) == 3)
            digits = next(apart, 3)
            low, middle, high = (f"{stop:.{digits}g}" for stop in stops)
        return ["≤ " * self.open_ends[0] + low, middle, "≥ " * self.open_ends[1] + high]

    def levels(self, values: Floats) -> Floats:
        """Where values lie on the ramp, from 0 to 1. What is not finite lies at 0: paint it apart."""
        values = np.where(np.isfinite(values), values, -np.inf).astype(np.float64)
        with np.errstate(divide="ignore", over="ignore"):
            halves = (np.log10(np.maximum(values, 0)) if self.log else values) / 2
            return np.clip((halves - self.low / 2) / (self.high / 2 - self.low / 2 or 1), 0, 1)
