"""Viewers for the notebook. Imports run show, explore -> panels -> widgets -> render -> scene -> model."""

from workbench.view.explorer import Explorer, explore
from workbench.view.viewer import Viewer, show

__all__ = ["Explorer", "Viewer", "explore", "show"]
