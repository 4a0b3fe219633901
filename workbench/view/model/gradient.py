"""A loss's gradient at each vertex, and that of each of its terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from workbench.diagnostics.outliers import is_exploding
from workbench.view.model.arrays import NO_INDICES, Floats, Indices, subsample
from workbench.view.model.quantity import Quantity

GRADIENT_SIZE = "|gradient|"
_NUM_LARGEST = 3


@dataclass(frozen=True, eq=False)
class Term:
    """A value of a loss, or of its term `name`, and its gradient (V, 3)."""

    value: float | None
    grad: Floats
    name: str | None = None

    @cached_property
    def vectors(self) -> Quantity:
        return Quantity("gradient", "vectors", "vertex", self.grad, "gradient", "Descent", "Gradient")

    @cached_property
    def sizes(self) -> Quantity:
        title = GRADIENT_SIZE if self.name is None else f"{GRADIENT_SIZE} of {self.name}"
        sizes = self.vectors.lengths
        return Quantity(GRADIENT_SIZE, "scalars", "vertex", sizes, "gradient", title, noun="gradients")

    @cached_property
    def largest(self) -> Indices:
        """The vertices with the few largest finite, non-zero gradients, the largest first."""
        sizes = self.sizes.values.copy()
        rows: list[np.intp] = []
        sizes[self.sizes.nonfinite] = 0
        while len(rows) < _NUM_LARGEST and len(sizes) and sizes[row := sizes.argmax()] > 0:
            rows.append(row)
            sizes[row] = 0
        return np.array(rows, dtype=np.int64)

    @property
    def max_size(self) -> float:
        return float(self.sizes.values[self.largest].max(initial=0))

    @cached_property
    def exploding(self) -> Indices:
        sample = subsample(self.sizes.finite, 10_000)
        sample = sample[sample > 0]
        # The exact test sorts every size, so it is spared where the largest is nowhere near the limit.
        if len(sample) and self.max_size < min(30 * float(np.median(sample)), 1e19):
            return NO_INDICES
        sizes = torch.from_numpy(self.sizes.values)
        return np.flatnonzero(is_exploding(sizes, sizes).numpy())


@dataclass(frozen=True, eq=False)
class Gradient:
    """The whole loss, its terms by name, and the cosine of each pair of terms that conflict."""

    total: Term
    terms: Mapping[str, Term] = field(default_factory=dict)
    conflicts: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def term(self, name: str | None) -> Term:
        """The term of that name, or else the whole loss."""
        return self.total if name is None else self.terms.get(name, self.total)
