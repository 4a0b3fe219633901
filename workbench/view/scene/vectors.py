"""Vectors as line segments at a stated scale. plotly's cones would look the same at any length."""

import numpy as np

from workbench.checks import counted
from workbench.view.scene import palette
from workbench.view.model.arrays import Floats, Indices, lengths, mask_of
from workbench.view.model.frame import Frame
from workbench.view.scene.palette import Swatch
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import cell_numbers
from workbench.view.scene.layers import Drawing, Element, Key, Lines

# In radii of the frame: what nine in ten needles stay within, what all do, and the grid that thins them out.
_USUAL, _LONGEST = 0.16, 0.5
# Vectors so many times longer than the usual are cut short, or the rest would shrink to nothing.
_OUTLYING = 20
_SPACING = 0.11
_ALWAYS_DRAWN = 700
_TAIL = 0.6


def needles(label: str, noun: str, positions: Floats, vectors: Floats, factor: float) -> Drawing:
    """Lines from positions (N, 3) along `factor` times vectors (N, 3).

    Each has a gray tail, like a compass needle, so that one which points into the surface still shows.
    """
    reach = factor * vectors.astype(np.float64)
    layers = [
        Lines(f"{label}: tails", np.stack([positions, positions - _TAIL * reach], 1), palette.TAIL, 1.6),
        Lines(label, np.stack([positions, positions + reach], 1), palette.HEAD, 2),
    ]
    key = Key(Swatch(palette.HEAD, "needle"), label, f"{factor:g} \N{MULTIPLICATION SIGN} {noun}")
    return Drawing([*layers], [key])


def field(
    placement: Placement,
    label: str,
    noun: str,
    vectors: Floats,
    element: Element = "vertex",
    *,
    sizes: Floats | None = None,
    reverse: bool = False,
) -> Drawing:
    """Needles for the finite, non-zero ones among the vectors (N, 3) of every vertex or face."""
    sizes = lengths(vectors) if sizes is None else sizes
    usable = (sizes > 0) & (sizes < np.inf)
    if element == "vertex":
        usable &= placement.shown
    count = int(usable.sum())
    if placement.body.note and count > _ALWAYS_DRAWN:
        # The longest are candidates even where the reduced view has left their vertices out.
        longest = np.argpartition(np.where(usable, sizes, 0), -_ALWAYS_DRAWN)[-_ALWAYS_DRAWN:]
        drawn = placement.body.face_ids if element == "face" else placement.body.vertices
        usable &= mask_of(np.concatenate([longest, drawn]), len(sizes))
    ids = np.flatnonzero(usable)
    ids = ids[np.argsort(-sizes[ids])]
    positions = placement.centers(element, ids)
    placed = np.flatnonzero(~np.isnan(positions[:, 0]))
    if len(placed) == 0:
        return Drawing()
    kept = placed[spaced_out(placement.frame, positions[placed])]
    ids, radius = ids[kept], placement.frame.radius
    usual, most = float(np.quantile(sizes[ids], 0.9, method="lower")), float(sizes[ids].max())
    most = usual if most / _OUTLYING > usual else most
    factor = round_down(min(_USUAL * radius / usual, _LONGEST * radius / most))
    shares = np.minimum(_LONGEST * radius / factor / sizes[ids], 1)
    signed = (-1 if reverse else 1) * shares[:, None] * vectors[ids]
    drawing = needles(label, noun, positions[kept], signed, factor)
    if cut := int((shares < 0.999).sum()):
        drawing.notes.append(f"{counted(cut, 'far longer line is', 'far longer lines are')} cut short.")
    if len(kept) < count:
        drawing.notes.append(f"{len(kept):,} of {count:,} lines: the longest in each area.")
    return drawing


def spaced_out(frame: Frame, positions: Floats) -> Indices:
    """The first of the positions (N, 3) in each cell of a grid: a needle on every one would hide the mesh."""
    if len(positions) <= _ALWAYS_DRAWN:
        return np.arange(len(positions))
    spacing = _SPACING
    while True:
        kept = np.unique(cell_numbers(frame.normalized(positions), spacing), return_index=True)[1]
        if len(kept) <= 3 * _ALWAYS_DRAWN:
            return kept
        spacing *= 1.3


def round_down(number: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is not above `number`, within float64's range."""
    leading, exponent = f"{min(number, 1e308):.15e}".split("e")
    return float(f"{max(step for step in (0, 1, 2, 5) if step <= float(leading))}e{exponent}")
