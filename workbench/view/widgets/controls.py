"""The ipywidgets controls that viewers are built from. Each sets one of a viewer's traits, and follows it."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import ipywidgets
import traitlets

from workbench.view.render.presenter import Snapshot
from workbench.view.widgets.chart import Chart
from workbench.view.widgets.text import Text

Widget: TypeAlias = ipywidgets.DOMWidget
# Values by their labels.
Options = Mapping[str, Any]
# Something that depends on the latest redraw.
Getter = Callable[[Snapshot[Any]], Any]

# Far more ticks than a slider has pixels, and few enough for JavaScript to hold exactly.
_MAX_TICKS = 10**9
# To a Dropdown, None means that nothing is chosen, so this stands for an option whose value is None.
_NONE = ""


class Controls:
    """Makes the widgets for the traits of one owner. `follow` brings them up to date after a redraw.

    Attributes:
        is_sliding: Whether a slider's value is being answered, so that more values may well follow.
    """

    def __init__(self, owner: traitlets.HasTraits, act: Callable[..., None]) -> None:
        self._owner, self._act = owner, act
        self._followers: list[Getter] = []
        self._is_following = self.is_sliding = False
        self._snapshot: Snapshot[Any] | None = None

    def follow(self, snapshot: Snapshot[Any]) -> None:
        self._snapshot = snapshot
        was_following, self._is_following = self._is_following, True
        try:
            for follower in self._followers:
                follower(snapshot)
        finally:
            self._is_following = was_following

    def after_redraw(self, follower: Getter) -> None:
        self._followers.append(follower)

    def keep(self, widget: Widget, name: str, value: Getter) -> Widget:
        """Have the widget's trait `name` follow a function."""
        self.after_redraw(lambda snapshot: setattr(widget, name, value(snapshot)))
        return widget

    def only_if(self, condition: Getter, widget: Widget) -> Widget:
        """The widget, hidden unless the condition holds."""
        self.keep(widget.layout, "display", lambda snapshot: None if condition(snapshot) else "none")
        return widget

    def on_input(self, widget: Widget, respond: Callable[[Any], None], name: str = "value") -> Widget:
        """Call `respond` with each value that the user gives the widget. One that is refused springs back."""

        def observe(change: traitlets.Bunch) -> None:
            if self._is_following:
                return
            self.is_sliding = isinstance(widget, ipywidgets.IntSlider | ipywidgets.SelectionSlider)
            try:
                respond(change.new)
            except traitlets.TraitError:
                if self._snapshot is not None:
                    self.follow(self._snapshot)
            finally:
                self.is_sliding = False

        widget.observe(observe, name)
        return widget

    def link(
        self,
        widget: Widget,
        name: str,
        to_trait: Callable[[Any], Any] = lambda value: value,
        to_widget: Callable[[Any], Any] = lambda value: value,
    ) -> Widget:
        """Link the widget's value with a trait, both ways."""
        self.on_input(widget, lambda value: setattr(self._owner, name, to_trait(value)))
        return self.keep(widget, "value", lambda _: to_widget(getattr(self._owner, name)))

    def knob(self, name: str, label: str, low: float, high: float, *, per_unit: int = 1) -> Widget:
        """A slider and a number box, which never round or clamp the trait.

        The browser snaps a slider's value to its step and sends that back. So the slider counts whole ticks,
        which survive the trip, while the box shows the trait exactly. A value beyond the ends stretches it.
        """
        first, last = round(low * per_unit), round(high * per_unit)
        slider = ipywidgets.IntSlider(first, first, last, description=label, readout=False)

        def follow(_: Snapshot[Any]) -> None:
            ticks = round(max(-_MAX_TICKS, min(getattr(self._owner, name) * per_unit, _MAX_TICKS)))
            # Ends that followed the handle would shift under the pointer, so a drag leaves them alone.
            if ticks != slider.value:
                # One message at a time: given a value and its ends at once, the browser may clamp wrongly.
                slider.min, slider.max = min(slider.min, ticks), max(slider.max, ticks)
                slider.value = ticks
                slider.min, slider.max = min(first, ticks), max(last, ticks)

        self.after_redraw(follow)
        self.on_input(
            slider, lambda ticks: setattr(self._owner, name, ticks if per_unit == 1 else ticks / per_unit)
        )
        box = ipywidgets.IntText() if per_unit == 1 else ipywidgets.FloatText(step=1 / per_unit)
        return row(f"knob wb-set-{name}", slider, self.link(box, name))

    def log_knob(self, name: str, label: str, stops: Sequence[float], *, action: str | None = None) -> Widget:
        """A knob for a number that spans decades. Its slider rests at the nearest stop that is not below.

        With an `action`, each new value is handed to that, rather than set.
        """
        slider = ipywidgets.SelectionSlider(options=stops, description=label, readout=False)
        box = ipywidgets.IntText() if all(isinstance(stop, int) for stop in stops) else ipywidgets.FloatText()
        self.keep(box, "value", lambda _: getattr(self._owner, name))
        self.keep(
            slider, "index", lambda _: min(bisect_left(stops, getattr(self._owner, name)), len(stops) - 1)
        )
        for widget in slider, box:
            self.on_input(
                widget,
                lambda value: self._act(action, value) if action else setattr(self._owner, name, value),
            )
        return row(f"knob wb-set-{name}", slider, box)

    def switch(self, name: str, options: Options | Getter, *, kind: str = "switch") -> Widget:
        """A row of buttons, one for each label and its value."""
        buttons = ipywidgets.ToggleButtons()
        if callable(options):
            self.keep(buttons, "options", lambda snapshot: tuple(options(snapshot).items()))
        else:
            buttons.options = tuple(options.items())
        return styled(self.link(buttons, name), f"{kind} wb-set-{name}")

    def toggle(self, name: str, label: str, *, on: Any = True, off: Any = False) -> Widget:
        box = ipywidgets.Checkbox(description=label, indent=False)
        self.link(box, name, lambda is_ticked: on if is_ticked else off, lambda value: value == on)
        return styled(box, f"toggle wb-set-{name}")

    def menu(self, name: str, options: Getter) -> Widget:
        """A drop-down menu. `options` gives its values by their labels."""

        def to_widget(value: Any) -> Any:
            return _NONE if value is None else value

        menu = ipywidgets.Dropdown()
        self.keep(
            menu, "options", lambda snapshot: tuple((k, to_widget(v)) for k, v in options(snapshot).items())
        )
        self.link(menu, name, lambda value: None if value == _NONE else value, to_widget)
        return styled(menu, f"menu wb-set-{name}")

    def button(self, label: str, *action: Any) -> Widget:
        button = ipywidgets.Button(description=label)
        button.on_click(lambda _: self._act(*action))
        return styled(button, "button")

    def readout(self, place: str, kind: str | None = None, *, has_buttons: bool = False) -> Widget:
        """The content's HTML for this place. `kind` is its class in the style sheet, if not that place."""
        widget = Text(self._act) if has_buttons else ipywidgets.HTML()
        self.keep(widget, "value", lambda snapshot: snapshot.content.html.get(place, ""))
        return styled(widget, f"readout wb-{kind or place}")

    def chart(self) -> Widget:
        """The content's chart."""
        return self.keep(Chart(), "figure", lambda snapshot: snapshot.content.chart)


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
