"""Vectors as line segments at a stated scale."""

import math

import numpy as np

from workbench.checks import counted
from workbench.view.model.arrays import Floats, Indices, subsample
from workbench.view.model.frame import Frame
from workbench.view.model.quantity import Quantity
from workbench.view.scene import palette
from workbench.view.scene.layers import Drawing, LegendEntry, Lines
from workbench.view.scene.palette import Swatch
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import cell_numbers

# In radii of the frame: what nine in ten lines stay within, what all do, and the grid that thins them out.
_USUAL_LENGTH, _MAX_LENGTH, _SPACING = 0.16, 0.5, 0.11
# Vectors so many times longer than the usual are cut short, or the rest would shrink to nothing.
_OUTLIER_RATIO = 20
_NUM_ALWAYS_DRAWN, _MAX_CANDIDATES = 700, 20_000
_TAIL_SHARE = 0.6


def vector_lines(label: str, noun: str, positions: Floats, vectors: Floats, factor: float) -> Drawing:
    """Lines from positions (N, 3) along `factor` times vectors (N, 3).

    Each has a gray tail, like a compass needle, so that one which points into the surface still shows.
    """
    reach = factor * vectors.astype(np.float64)
    tails = np.stack([positions, positions - _TAIL_SHARE * reach], 1)
    heads = np.stack([positions, positions + reach], 1)
    entry = LegendEntry(Swatch(palette.HEAD, "needle"), label, f"{factor:g} \N{MULTIPLICATION SIGN} {noun}")
    return Drawing(
        [Lines(f"{label}: tails", tails, palette.TAIL, 1.6), Lines(label, heads, palette.HEAD, 2)], [entry]
    )


class VectorField:
    """The vectors of a quantity that get a line: the longest finite, non-zero one in each area.

    Attributes:
        factor: The multiple of the vectors at which they show well; infinite if there are none.
    """

    def __init__(self, placement: Placement, quantity: Quantity) -> None:
        self._placement, self._quantity = placement, quantity
        sizes = quantity.lengths
        is_usable = (sizes > 0) & (sizes < np.inf)
        if quantity.element == "vertex":
            is_usable &= placement.shown
        rows = np.flatnonzero(is_usable)
        self._num_usable = len(rows)
        if len(rows) > _MAX_CANDIDATES:
            longest = rows[np.argpartition(sizes[rows], -_NUM_ALWAYS_DRAWN)[-_NUM_ALWAYS_DRAWN:]]
            rows = np.union1d(longest, subsample(rows, _MAX_CANDIDATES))
        rows = rows[np.argsort(-sizes[rows])]
        positions = placement.centers(quantity.element, rows)
        placed = np.flatnonzero(~np.isnan(positions[:, 0]))
        kept = placed[spaced_out(placement.frame, positions[placed])]
        self._rows, self._positions = rows[kept], positions[kept]
        self.factor = _factor(sizes[self._rows], placement.frame.radius) if len(kept) else math.inf

    def draw(self, factor: float) -> Drawing:
        """The lines at this multiple, and marks on the vectors that are not finite."""
        quantity, rows = self._quantity, self._rows
        is_gradient = quantity.origin == "gradient"
        drawing = Drawing()
        if len(rows):
            shares = np.minimum(
                _MAX_LENGTH * self._placement.frame.radius / factor / quantity.lengths[rows], 1
            )
            vectors = (-1 if is_gradient else 1) * shares[:, None] * quantity.values[rows]
            label = "Vectors" if quantity.name == "vectors" else quantity.title or quantity.name
            drawing = vector_lines(
                label, "gradient" if is_gradient else "vector", self._positions, vectors, factor
            )
            if num_cut := int((shares < 0.999).sum()):
                drawing.notes.append(
                    f"{counted(num_cut, 'far longer line is', 'far longer lines are')} cut short."
                )
            if len(rows) < self._num_usable:
                drawing.notes.append(
                    f"{len(rows):,} of {self._num_usable:,} lines: the longest in each area."
                )
        if not is_gradient and len(quantity.nonfinite):
            label, marker = "NaN or infinite vectors", palette.NONFINITE_VALUE
            marks = self._placement.marks(label, quantity.element, quantity.nonfinite, marker)
            drawing += Drawing([marks], [LegendEntry(marker, label, f"{len(quantity.nonfinite):,}")])
        return drawing


def _factor(sizes: Floats, radius: float) -> float:
    usual, longest = float(np.quantile(sizes, 0.9, method="lower")), float(sizes.max())
    if longest / _OUTLIER_RATIO > usual:
        longest = usual
    return round_down(min(_USUAL_LENGTH * radius / usual, _MAX_LENGTH * radius / longest))


def spaced_out(frame: Frame, positions: Floats) -> Indices:
    """The first of the positions (N, 3) in each cell of a grid: a line on every one would hide the mesh."""
    if len(positions) <= _NUM_ALWAYS_DRAWN:
        return np.arange(len(positions))
    spacing = _SPACING
    while True:
        kept = np.unique(cell_numbers(frame.normalized(positions), spacing), return_index=True)[1]
        if len(kept) <= 3 * _NUM_ALWAYS_DRAWN:
            return kept
        spacing *= 1.3


def round_down(number: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is not above `number`, within float64's range."""
    leading, exponent = f"{min(number, 1e308):.15e}".split("e")
    return float(f"{max(step for step in (0, 1, 2, 5) if step <= float(leading))}e{exponent}")
