"""The ipywidgets controls that panels are built from."""

from collections.abc import Callable

import ipywidgets
import traitlets

from workbench.view import markup

# Far more ticks than a slider has pixels, and few enough for JavaScript to hold exactly.
_MOST_TICKS = 10**9


class Knob:
    """A slider and a number box, linked both ways to a trait, which they never round or clamp.

    The browser snaps a slider's value to its step and sends that back. So the slider counts whole ticks,
    which survive the trip, while the box shows the trait exactly. A value beyond the ends stretches it.
    """

    def __init__(
        self, owner: traitlets.HasTraits, name: str, label: str, low: float, high: float, *, per_unit: int = 1
    ) -> None:
        self._owner, self._name, self._per_unit = owner, name, per_unit
        self._ends = round(low * per_unit), round(high * per_unit)
        self._showing = False
        self.slider = ipywidgets.IntSlider(description=label, readout=False)
        self.box = ipywidgets.IntText() if per_unit == 1 else ipywidgets.FloatText(step=1 / per_unit)
        self.widget = styled(ipywidgets.HBox([self.slider, self.box]), "wb-knob", f"wb-{name}")
        self._show(stretch=True)
        owner.observe(lambda _: self._show(stretch=self._ticks() != self.slider.value), name)
        on_change(self.slider, lambda ticks: self._set(ticks if per_unit == 1 else ticks / per_unit))
        on_change(self.box, self._set)

    def enable(self, enabled: bool) -> None:
        self.slider.disabled = self.box.disabled = not enabled

    def _ticks(self) -> int:
        return round(max(-_MOST_TICKS, min(getattr(self._owner, self._name) * self._per_unit, _MOST_TICKS)))

    def _set(self, value: float) -> None:
        if self._showing:
            return
        try:
            setattr(self._owner, self._name, value)
        except traitlets.TraitError:
            self._show(stretch=False)  # A typed value that the trait refuses springs back.

    def _show(self, *, stretch: bool) -> None:
        ticks = self._ticks()
        self._showing = True
        try:
            # Ends that followed the handle would shift under the pointer, so a drag leaves them alone.
            if stretch:
                self._move_slider(ticks)
            self.box.value = getattr(self._owner, self._name)
        finally:
            self._showing = False

    def _move_slider(self, ticks: int) -> None:
        # One message at a time: given a value and its ends at once, the browser may clamp to the old ends.
        slider = self.slider
        slider.min, slider.max = min(slider.min, ticks), max(slider.max, ticks)
        slider.value = ticks
        slider.min, slider.max = min(self._ends[0], ticks), max(self._ends[1], ticks)


def styled(widget: ipywidgets.DOMWidget, *classes: str) -> ipywidgets.DOMWidget:
    """The widget, with these classes of style.css."""
    for name in classes:
        widget.add_class(name)
    return widget


def on_change(widget: ipywidgets.Widget, callback: Callable[..., None]) -> None:
    """Call back with the widget's new value."""
    widget.observe(lambda change: callback(change["new"]), "value")


def panel(
    title: str, *rows: ipywidgets.Widget, beside_title: ipywidgets.Widget | None = None
) -> ipywidgets.VBox:
    """A titled section of the side bar."""
    heading = [ipywidgets.HTML(markup.title(title)), *([] if beside_title is None else [beside_title])]
    section = ipywidgets.VBox([styled(ipywidgets.HBox(heading), "wb-heading"), *rows])
    return styled(section, "wb-panel", f"wb-{title.lower()}")
