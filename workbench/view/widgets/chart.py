"""A small plotly chart."""

import traitlets

from workbench.view.widgets.bundle import BundledWidget


class Chart(BundledWidget):
    """Draws `figure`, which `render/charts.py` makes. It takes no room while that is empty.

    Unlike a `FigureWidget`, it draws only while it is on screen, after the 3D view, and a few times a second.
    """

    kind = "chart"

    figure = traitlets.Dict().tag(sync=True)
