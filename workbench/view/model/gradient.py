"""A loss's gradient at each vertex, as color, needles and a table of its terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from workbench.checks import counted
from workbench.diagnostics.outliers import is_exploding
from workbench.view import markup, needles, palette
from workbench.view.model.arrays import NO_INDICES, Floats, Indices, lengths, subsample
from workbench.view.inspector import Reading
from workbench.view.paint import Paint
from workbench.view.panels.panel import Contribution
from workbench.view.scene.placement import Placement
from workbench.view.scene.scale import Scale
from workbench.view.scene.layers import Drawing, Key


@dataclass(frozen=True, eq=False)
class Term:
    """A value of a loss, or of one of its terms, and its gradient (V, 3)."""

    value: float | None
    grad: Floats

    @cached_property
    def sizes(self) -> Floats:
        return lengths(self.grad)

    @cached_property
    def moving(self) -> Floats:
        """The sizes that are finite and not zero."""
        return self.sizes[(self.sizes > 0) & (self.sizes < np.inf)]

    @cached_property
    def broken(self) -> int:
        """How many are not finite."""
        return len(self.sizes) - int(np.isfinite(self.sizes).sum())

    @cached_property
    def exploding(self) -> Indices:
        # The exact test sorts every size, so it is spared where the largest is nowhere near the limit.
        if len(self.moving) == 0 or self.moving.max() < min(
            30 * float(np.median(subsample(self.moving, 10_000))), 1e19
        ):
            return NO_INDICES
        sizes = torch.from_numpy(self.sizes)
        return np.flatnonzero(is_exploding(sizes, sizes).numpy())


@dataclass(frozen=True, eq=False)
class Gradient:
    """The whole loss, its terms by name, and the cosine of each pair of terms that conflict."""

    total: Term
    terms: Mapping[str, Term] = field(default_factory=dict)
    conflicts: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def draw(self, placement: Placement, name: str | None, *, lines: bool) -> Contribution:
        """The picture of one term or, if there is none of that name, of the whole loss."""
        term = self.terms.get(name, self.total) if name is not None else self.total
        title = "|gradient|" if term is self.total else f"|gradient| of {name}"
        scale = Scale.logarithmic(title, term.moving) if len(term.moving) else None
        drawing = Drawing()
        if lines:
            drawing = needles.field(
                placement, "Descent", "gradient", term.grad, sizes=term.sizes, reverse=True
            )
        if len(term.exploding):
            label = "Exploding gradients"
            drawing.layers.append(placement.marks(label, "vertex", term.exploding, palette.EXPLODING))
            drawing.keys.append(Key(palette.EXPLODING, label, f"{len(term.exploding):,}"))
        readings = [Reading("Gradient", "vertex", term.grad), Reading("|gradient|", "vertex", term.sizes)]
        if term is self.total and len(self.terms) > 1:
            readings += [Reading(f"· {name}", "vertex", each.sizes) for name, each in self.terms.items()]
        broken = self.total.broken
        alarm = markup.badge("error", counted(broken, "non-finite gradient")) if broken else ""
        paint = Paint("gradients", term.sizes, "vertex", scale, zeros_apart=True)
        return Contribution(paint, drawing, readings, alarm=alarm)

    def table(self, chosen: str | None) -> str:
        """A row for each term, which chooses it, with a bar that compares the gradients' sizes."""
        rows: dict[str | None, Term] = {None: self.total}
        if len(self.terms) > 1:
            rows |= self.terms.items()
        chosen = chosen if chosen in rows else None
        largest = {name: float(term.moving.max(initial=0)) for name, term in rows.items()}
        parts = [
            markup.block("term wb-muted", *(f"<span>{x}</span> " for x in ("Term", "Value", "Max |grad|")))
        ]
        for name, term in rows.items():
            cells = [
                markup.span("name", ("Total" if len(rows) > 1 else "Loss") if name is None else name),
                markup.span("figure", "-" if term.value is None else f"{term.value:.3g}"),
                markup.span("figure wb-alarm", "non-finite")
                if term.broken
                else markup.span("figure", f"{largest[name]:.2g}"),
                f'<i style="width:{100 * (largest[name] / (max(largest.values()) or 1)):.1f}%"></i>',
            ]
            hint = "Show this gradient"
            parts.append(markup.button("term", " ".join(cells), ["term", name], hint, pressed=name == chosen))
        parts += [
            markup.note(f"{a} and {b} pull against each other (cosine {cosine:.2f}).")
            for (a, b), cosine in self.conflicts.items()
        ]
        return "".join(parts)
