"""Viewers for the notebook: scene (plain arrays) -> figure (plotly) -> canvas (the widget), and panels."""

from workbench.view.explorer import Explorer, explore
from workbench.view.viewer import Viewer, show

__all__ = ["Explorer", "Viewer", "explore", "show"]
