"""What `viewer[name]` gives."""

from collections.abc import Callable
from typing import Any

import traitlets

from workbench.view.model.state import Style
from workbench.view.scene import palette
from workbench.view.scene.colormaps import as_hex
from workbench.view.widgets.traits import Choice, Color, Settings, Share


class StructureHandle(Settings):
    """How one mesh or cloud of a viewer is drawn. Each trait is linked to its control both ways.

    Attributes:
        visible: Whether it is drawn at all.
        opacity: From 0 to 1. Below 1, it also shows faintly through whatever hides it.
        color: Where no quantity colors it: a name, "#rrggbb", or red, green and blue from 0 to 1.
        wireframe: Whether its edges are drawn over it.
        shading: "flat", which shows every face, or "smooth".
    """

    visible = traitlets.Bool(True)
    opacity = Share(1.0)
    color = Color(palette.SURFACE)
    wireframe = traitlets.Bool(False)
    shading = Choice(["flat", "smooth"], "flat")

    def __init__(self, name: str, draw_waiting: Callable[[], None]) -> None:
        """`draw_waiting` is called before a trait is set, so that a default never replaces the new value."""
        super().__init__()
        self._name, self._draw_waiting = name, draw_waiting

    def __setattr__(self, name: str, value: Any) -> None:
        if self.has_trait(name):
            self._draw_waiting()
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.trait_values().items())
        return f"StructureHandle({self._name!r}, {settings})"


def style_of(handle: StructureHandle) -> Style:
    return Style(as_hex(handle.color), handle.opacity, handle.visible, handle.wireframe, handle.shading)
