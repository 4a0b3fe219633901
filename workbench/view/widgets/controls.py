"""The ipywidgets controls that panels are built from. Each sets one of a viewer's traits, and follows it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import ipywidgets
import traitlets

from workbench.view.widgets.canvas import Text

Widget: TypeAlias = ipywidgets.DOMWidget
Options = Mapping[str, Any]

# Far more ticks than a slider has pixels, and few enough for JavaScript to hold exactly.
_MOST_TICKS = 10**9


class Readout(traitlets.HasTraits):
    """Some HTML that a viewer keeps up to date, whether or not it is on a page."""

    html = traitlets.Unicode()


class Controls:
    """Makes the widgets of one viewer. `follow` brings them up to date with its traits."""

    def __init__(self, owner: traitlets.HasTraits, act: Callable[..., None]) -> None:
        self._owner, self._act = owner, act
        self._followers: list[Callable[[], None]] = []
        self._following = False

    def follow(self) -> None:
        with self._quietly():
            for follower in self._followers:
                follower()

    def keep(self, widget: Widget, name: str, value: Callable[[], Any]) -> Widget:
        """Have the widget's trait `name` follow a function."""
        self._followers.append(lambda: setattr(widget, name, value()))
        return widget

    def only_if(self, condition: Callable[[], Any], widget: Widget) -> Widget:
        """The widget, hidden unless the condition holds."""
        self.keep(widget.layout, "display", lambda: None if condition() else "none")
        return widget

    def knob(self, name: str, label: str, low: float, high: float, *, per_unit: int = 1) -> Widget:
        """A slider and a number box, which never round or clamp the trait.

        The browser snaps a slider's value to its step and sends that back. So the slider counts whole ticks,
        which survive the trip, while the box shows the trait exactly. A value beyond the ends stretches it.
        """
        slider = ipywidgets.IntSlider(description=label, readout=False)
        ends = round(low * per_unit), round(high * per_unit)
        slider.min, slider.max = ends[0], ends[1]

        def follow() -> None:
            ticks = round(max(-_MOST_TICKS, min(getattr(self._owner, name) * per_unit, _MOST_TICKS)))
            # Ends that followed the handle would shift under the pointer, so a drag leaves them alone.
            if ticks != slider.value:
                # One message at a time: given a value and its ends at once, the browser may clamp wrongly.
                slider.min, slider.max = min(slider.min, ticks), max(slider.max, ticks)
                slider.value = ticks
                slider.min, slider.max = min(ends[0], ticks), max(ends[1], ticks)

        self._followers.append(follow)
        self._drive(slider, name, lambda ticks: ticks if per_unit == 1 else ticks / per_unit)
        box = ipywidgets.IntText() if per_unit == 1 else ipywidgets.FloatText(step=1 / per_unit)
        return row(f"knob wb-set-{name}", slider, self._link(box, name))

    def ladder(self, name: str, label: str, rungs: list[int]) -> Widget:
        """A knob for a count that spans decades. Its slider stops at the rungs, or at the nearest above."""
        slider = ipywidgets.SelectionSlider(options=rungs, description=label, readout=False)
        self.keep(
            slider, "index", lambda: min(bisect_left(rungs, getattr(self._owner, name)), len(rungs) - 1)
        )
        self._drive(slider, name)
        return row(f"knob wb-set-{name}", slider, self._link(ipywidgets.IntText(), name))

    def switch(self, name: str, options: Options, *, kind: str = "switch") -> Widget:
        """A row of buttons, one for each label and its value."""
        buttons = ipywidgets.ToggleButtons(options=list(options.items()))
        return styled(self._link(buttons, name), f"{kind} wb-set-{name}")

    def toggle(self, name: str, label: str, *, on: Any = True, off: Any = False) -> Widget:
        box = ipywidgets.Checkbox(description=label, indent=False)
        self.keep(box, "value", lambda: getattr(self._owner, name) == on)
        self._drive(box, name, lambda ticked: on if ticked else off)
        return styled(box, f"toggle wb-set-{name}")

    def menu(self, name: str, options: Callable[[], Options]) -> Widget:
        menu = ipywidgets.Dropdown()
        self.keep(menu, "options", lambda: tuple(options().items()))
        return styled(self._link(menu, name), f"menu wb-set-{name}")

    def button(self, label: str, *action: Any) -> Widget:
        button = ipywidgets.Button(description=label)
        button.on_click(lambda _: self._act(*action))
        return styled(button, "button")

    def readout(self, readout: Readout, kind: str, *, buttons: bool = False) -> Widget:
        widget = Text(self._act) if buttons else ipywidgets.HTML()
        traitlets.dlink((readout, "html"), (widget, "value"))
        return styled(widget, f"readout wb-{kind}")

    def _link(self, widget: Widget, name: str) -> Widget:
        self._drive(widget, name)
        return self.keep(widget, "value", lambda: getattr(self._owner, name))

    def _drive(self, widget: Widget, name: str, convert: Callable[[Any], Any] = lambda value: value) -> None:
        def set_trait(change: traitlets.Bunch) -> None:
            if self._following:
                return
            try:
                setattr(self._owner, name, convert(change.new))
            except traitlets.TraitError:
                self.follow()  # A value that the trait refuses springs back.

        widget.observe(set_trait, "value")

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        before, self._following = self._following, True
        try:
            yield
        finally:
            self._following = before


def styled(widget: Widget, kind: str) -> Widget:
    """The widget, with the class "wb-" + kind of the style sheet, and any that follow it after a space."""
    widget._dom_classes = [*widget._dom_classes, *f"wb-{kind}".split()]
    return widget


def row(kind: str, *widgets: Widget) -> Widget:
    return styled(ipywidgets.HBox(widgets), kind)


def column(kind: str, *widgets: Widget) -> Widget:
    return styled(ipywidgets.VBox(widgets), kind)


def labeled(label: str, *widgets: Widget) -> Widget:
    return row("field", styled(ipywidgets.Label(label), "label"), *widgets)


def close_all(widget: Widget) -> None:
    """Close a widget and everything in it, which the kernel would otherwise keep for ever."""
    for child in getattr(widget, "children", ()):
        close_all(child)
    for part in getattr(widget, "style", None), widget.layout, widget:
        if part is not None:
            part.close()
