"""Viewers for the notebook: scene (plain arrays) -> figure (plotly) -> canvas (the widget), and panels."""

from workbench.view.explorer import Explorer, explore

__all__ = ["Explorer", "explore"]
