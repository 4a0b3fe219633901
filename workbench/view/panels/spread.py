"""How some lengths are spread."""

from dataclasses import dataclass

import numpy as np

from workbench.view.model.arrays import Floats
from workbench.view.render import markup
from workbench.view.render.charts import histogram
from workbench.view.render.content import Spec


@dataclass(frozen=True)
class Spread:
    """The histogram and the range of the finite ones among some lengths. Both are empty if there are none."""

    chart: Spec
    html: str

    @classmethod
    def of(cls, lengths: Floats, name: str) -> "Spread":
        lengths = lengths[np.isfinite(lengths)]
        if len(lengths) == 0:
            return cls({}, "")
        figures = {"Least": lengths.min(), "Median": np.median(lengths), "Greatest": lengths.max()}
        facts = markup.facts((label, f"{figure:.3g}") for label, figure in figures.items())
        return cls(histogram(lengths, x_name=name), facts)
