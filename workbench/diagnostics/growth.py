"""Telling an explosion from growth."""


class Growth:
    """Watches one positive measure of a run, such as the mesh's size or the loss.

    Each value is compared with the largest from the first quarter to half of the run so far. That catches a
    spike at once and exponential growth at any rate, but not polynomial growth, and not noise after
    convergence, which is small beside the start.
    """

    def __init__(self) -> None:
        self._count = 0
        self._older = self._newer = self._largest = 0.0

    def ratio(self, value: float) -> float:
        """`value` over the yardstick, or 0 while there is none."""
        return value / self._older if self._older > 0 else 0.0

    def add(self, value: float) -> None:
        self._largest = max(self._largest, abs(value))
        if self._largest == 0:
            return
        self._count += 1
        if self._count & (self._count - 1) == 0:  # A power of two.
            self._older, self._newer = self._newer or self._largest, self._largest
