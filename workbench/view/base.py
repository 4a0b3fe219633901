"""What every viewer does: choose an item, mark its defects, answer clicks, and get onto a page."""

import base64
import operator
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import plotly.graph_objects as go
import traitlets
from IPython import get_ipython

from workbench.diagnostics.defects import DEFECTS
from workbench.view import inspector, markup
from workbench.view.arrays import Floats, thinned
from workbench.view.camera import UPS, Camera, close_up
from workbench.view.canvas import Canvas, scene_state
from workbench.view.controls import Controls, Readout, Widget, close_all, column, row
from workbench.view.export import write_page
from workbench.view.figure import Spec, plotly_figure
from workbench.view.frame import Frame
from workbench.view.items import Items, public
from workbench.view.outcome import Notices
from workbench.view.paint import painted, plain
from workbench.view.panels import defects
from workbench.view.panels.panel import Contribution
from workbench.view.placement import Placement
from workbench.view.scene import Drawing, Scene
from workbench.view.still import still
from workbench.view.subject import Subject
from workbench.view.throttle import Throttle

_LISTED_ITEMS = 1000


class Checked(traitlets.TraitType[Any, Any]):
    """A trait that only its validator limits. `traitlets.Any` would let None through unseen."""


class BaseViewer(traitlets.HasTraits):
    """The traits tagged `setting` decide the picture. A change to any of them redraws it, once.

    No widget is made until the viewer is displayed on a live page.
    """

    item = Checked(None).tag(setting=True)
    marks = Checked(tuple(DEFECTS)).tag(setting=True)
    defect = Checked(None).tag(setting=True)
    selected = Checked(None).tag(setting=True)
    up = traitlets.Enum(UPS, "z").tag(setting=True)
    color = traitlets.Bool(True).tag(setting=True)
    lines = traitlets.Bool(True).tag(setting=True)
    term = traitlets.Unicode(None, allow_none=True).tag(setting=True)
    error = traitlets.Instance(Exception, allow_none=True, read_only=True)

    _items: Items
    _subject: Subject

    def __init__(self, function: str, max_faces: int) -> None:
        super().__init__()
        if isinstance(max_faces, bool) or not hasattr(max_faces, "__index__") or max_faces < 1000:
            raise ValueError(f"{function}: max_faces must be an integer of at least 1000, not {max_faces!r}.")
        self._max_faces = operator.index(max_faces)
        # JupyterLab may deliver a control's event on a thread of its own while a cell is running.
        self._lock = threading.RLock()
        self._throttle = Throttle(self._lock)
        self._holds = 0
        self._drawn: dict[str, Any] = {}
        self._scene = Scene(Frame(np.zeros(3), 1.0), Drawing())
        self._overlay: Spec = {}
        self._close_up: Camera | None = None
        self._flight, self._must_fly = 0, False
        self._header, self._defects = Readout(), Readout()
        self._widget: Widget | None = None
        self._canvas: Canvas | None = None
        self._controls: Controls | None = None
        self.observe(lambda _: self._refresh(), self.trait_names(setting=True))

    @property
    def figure(self) -> go.Figure:
        """The current 3D view as a new, plain plotly Figure, with a legend and a colour bar."""
        self._throttle.flush()
        return plotly_figure(self._scene)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the current view as one HTML file that needs no kernel and no network.

        The file appears whole or not at all, and an old one stays until the new is complete.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"save_html: path must be a string or a Path, not a {type(path).__name__}.")
        with self._lock:
            self._throttle.flush()
            state, frames = self._exported()
            write_page(path, self._title(), self._header.html, state, frames, self._printed(), self._still())

    def close(self) -> None:
        """Take the viewer off the page. Until then, the kernel keeps it and its copy of the mesh."""
        with self._lock:
            self._throttle.flush()
            if self._widget is not None:
                close_all(self._widget)
            self._widget = self._canvas = self._controls = None

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        with self._lock:
            self._throttle.flush()
            bundle = {"text/plain": repr(self), "image/png": base64.b64encode(self._still()).decode()}
            return {**self._live()._repr_mimebundle_(**options), **bundle} if _has_page() else bundle

    # What each kind of viewer decides.

    def _react(self, changed: set[str]) -> None:
        """Bring the subject and the other traits into line with the settings that have changed."""
        raise NotImplementedError

    def _positions(self, notices: Notices) -> Floats:
        return self._subject.verts

    def _contribute(self, placement: Placement, notices: Notices) -> Contribution:
        raise NotImplementedError

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        """What comes below the header."""
        raise NotImplementedError

    def _in_header(self, controls: Controls) -> list[Widget]:
        return []

    def _lists_defects(self) -> bool:
        """Whether the list of defects is in sight, so that the legend need not repeat it."""
        return True

    def _printed(self) -> tuple[str, str]:
        """The HTML that an exported page has beside the view, and below it."""
        return "", ""

    def _exported(self) -> tuple[Spec, list[Spec]]:
        """The canvas's state for an exported page, and what changes in it at each position of a replay."""
        overlay = {**self._overlay, "legend": markup.legend(self._scene.drawing)}
        return {**self._state(), "overlay": overlay}, []

    def _state(self) -> Spec:
        return {**scene_state(self._scene, self._flight), "overlay": self._overlay}

    def _title(self) -> str:
        return self._items.name or ("Point cloud" if self._subject.is_cloud else "Mesh")

    def _details(self) -> list[str]:
        items = self._items
        if not items.shape:
            return [self._subject.size]
        bad = f"{len(items.bad):,}" if items.bad else "none"
        return [
            self._subject.size,
            f"item {self.item} of {' x '.join(map(str, items.shape))}, {bad} with errors",
        ]

    def _remarks(self) -> list[str]:
        """What a still must say, because the page that would have said it is missing."""
        return [] if self.error is None else [f"{type(self.error).__name__}: {self.error}"]

    # Drawing.

    @contextmanager
    def _holding(self, *, redraw: bool = False) -> Iterator[None]:
        """Draw once, afterwards: if any setting has changed meanwhile, or with `redraw` in any case."""
        with self._lock:
            self._holds += 1
            try:
                yield
            finally:
                self._holds -= 1
            self._refresh(force=redraw)

    def _refresh(self, *, force: bool = False) -> None:
        with self._lock:
            settings = self.trait_values(setting=True)
            changed = {name for name, value in settings.items() if self._drawn.get(name, value) != value}
            if self._holds or not (changed or force):
                return
            notices = Notices()
            self._holds += 1
            try:
                self._react(changed)
                self._follow_defect(changed)
                self._draw(notices)
            except Exception as error:
                notices.errors["The view"] = error
            finally:
                self._holds -= 1
            self._drawn = self.trait_values(setting=True)
            self._report(notices)

    def _report(self, notices: Notices) -> None:
        self._overlay = {**self._overlay, "messages": notices.html()}
        if self._canvas is not None and self._controls is not None:
            self._canvas.show(self._state())
            self._controls.follow()
        self.set_trait("error", next(iter(notices.errors.values()), None))

    def _follow_defect(self, changed: set[str]) -> None:
        """Keep `defect`, `selected` and the camera in step."""
        found = self._subject.found
        if self.defect is not None and ("defect" in changed or self._must_fly):
            key, place = self.defect
            if place < len(found.get(key, ())):
                element = DEFECTS[key].element
                self.selected = element, self._subject.original(element, found[key][place]).tolist()
                self.marks, self._must_fly = (*self.marks, key), True
                return
        self._must_fly = False
        if self._close_up is not None and changed & {"defect", "item"}:
            self._flight += 1
        if self.defect is not None and (
            changed & {"selected", "item", "repairs"} or self.defect[1] >= len(found.get(self.defect[0], ()))
        ):
            self.defect = None
        if self.defect is None or "up" in changed:
            self._close_up = None

    def _draw(self, notices: Notices) -> None:
        subject = self._subject
        placement = subject.place(self._positions(notices), inspector.spot(subject, self.selected))
        added = self._contribute(placement, notices)
        body = painted(placement, added.paint) if added.paint and self.color else plain(placement)
        body.notes += filter(None, [placement.body.note])
        marks, strays = defects.draw(subject, placement, self.marks)
        selection, card = self._inspect(placement, added)
        rest = body + added.drawing + strays
        drawing = rest + marks + selection
        drawing.layers = [subject.renumbered(layer) for layer in drawing.layers]
        self._scene = Scene(placement.frame, drawing, self.up, self._close_up)

        legend = rest + Drawing(notes=marks.notes) if self._lists_defects() else drawing
        self._overlay = {"legend": markup.legend(legend), "card": card}
        details = markup.span("muted", " · ".join(self._details()))
        self._header.html = (
            f"<b>{markup.escape(self._title())}</b> {details} {defects.verdict(subject, added.alarm)}"
        )
        self._defects.html = defects.listing(
            subject, self.marks, self.defect, fixable=self.has_trait("repairs")
        )

    def _inspect(self, placement: Placement, added: Contribution) -> tuple[Drawing, str]:
        """The selected element's highlight and its card. One that no longer exists is deselected."""
        subject, selected = self._subject, self.selected
        if selected is not None and selected[0] == "sample" and (facts := added.sample(selected[1])):
            return Drawing(), inspector.card(selected, [], facts)
        if (ids := inspector.find(subject, selected)) is None:
            self.selected = None
            return Drawing(), ""
        element = selected[0]
        keys = inspector.defects_of(subject, element, ids)
        facts = inspector.describe(subject, placement, element, ids, added.readings) + added.facts
        layers = inspector.highlight(placement, element, ids, marked=bool(keys))
        spot = placement.centres(element, ids)[0]
        if self.defect is not None and not np.isnan(spot[0]):
            layers.insert(0, inspector.wireframe(placement, spot))
        if self._must_fly:
            self._fly_to(placement, spot)
        return Drawing(layers), inspector.card(selected, keys, facts)

    def _fly_to(self, placement: Placement, spot: Floats) -> None:
        frame, self._must_fly, self._close_up = placement.frame, False, None
        if frame.holds(spot[None])[0]:
            points = frame.normalised(placement.at(thinned(placement.body.vertices, 40_000)))
            self._close_up = close_up(frame.normalised(spot), points, frame.homes[self.up])
        self._flight += 1

    def _still(self) -> bytes:
        return still(self._scene, self._title(), self._details() + self._remarks())

    # The page.

    def _live(self) -> Widget:
        """The widget, which is made when it is first needed."""
        if self._widget is None or self._widget.comm is None:
            self._controls = controls = Controls(self, self._act)
            self._canvas = Canvas(self._act, self._state())
            self._canvas.observe(lambda change: setattr(self, "up", change.new), "up")
            items = controls.only_if(lambda: self._items.shape, controls.menu("item", self._item_options))
            header = row(
                "header", controls.readout(self._header, "heading"), *self._in_header(controls), items
            )
            self._widget = column("viewer", header, *self._lay_out(controls, self._canvas))
            controls.follow()
        return self._widget

    def _item_options(self) -> Spec:
        items = self._items
        places = sorted({*items.places(_LISTED_ITEMS), items.place(self.item)}) if items.shape else [()]
        bad = set(items.bad) if items.shape else set()
        return {f"Item {public(place)}{' · errors' * (place in bad)}": public(place) for place in places}

    def _act(self, action: str, *arguments: Any) -> None:
        """Answer a click. What it raises is shown in the widget, since it would show nowhere else."""
        try:
            with self._holding(redraw=True):
                getattr(self, f"_on_{action}")(*arguments)
        except Exception as error:
            with self._lock:
                self._report(Notices({action.capitalize(): error}))

    def _on_select(self, *selected: Any) -> None:
        self.selected = selected or None

    def _on_mark(self, key: str) -> None:
        self.marks = set(self.marks) ^ {key}

    def _on_visit(self, key: str) -> None:
        self.defect, self._must_fly = key, True

    def _on_walk(self, by: int) -> None:
        self.defect, self._must_fly = defects.step(self._subject, self.marks, self.defect, by), True

    def _on_term(self, name: str | None) -> None:
        self.term = name

    # What the traits may hold.

    @traitlets.validate("item")
    def _check_item(self, proposal: traitlets.Bunch) -> Any:
        try:
            return public(self._items.place(proposal.value))
        except (IndexError, TypeError):
            shape = self._items.shape
            problem = (
                f"must index a batch of shape {shape}" if shape else "must be None, for this is no batch"
            )
            raise traitlets.TraitError(f"item {problem}; got {proposal.value!r}.") from None

    @traitlets.validate("marks")
    def _check_marks(self, proposal: traitlets.Bunch) -> tuple[str, ...]:
        return report_keys("marks", proposal.value, DEFECTS)

    @traitlets.validate("defect")
    def _check_defect(self, proposal: traitlets.Bunch) -> defects.Defect | None:
        if proposal.value is None:
            return None
        found = self._subject.found
        try:
            key, place = (proposal.value, 0) if isinstance(proposal.value, str) else proposal.value
            return key, range(len(found[key]))[operator.index(place)]
        except (IndexError, KeyError, TypeError, ValueError):
            have = ", ".join(f"{len(ids):,} {key}" for key, ids in found.items()) or "no defects"
            raise traitlets.TraitError(
                f"defect must be None, a report key or (key, position), not {proposal.value!r}. "
                f"This mesh has {have}."
            ) from None

    @traitlets.validate("selected")
    def _check_selected(self, proposal: traitlets.Bunch) -> inspector.Selected | None:
        if proposal.value is None:
            return None
        try:
            selected = inspector.as_selected(proposal.value)
        except (TypeError, ValueError):
            raise traitlets.TraitError(
                'selected must be None, a vertex\'s index, ("vertex", i), ("face", i), ("edge", (i, j)) or '
                f'("sample", i), not {proposal.value!r}.'
            ) from None
        if selected[0] != "sample" and inspector.find(self._subject, selected) is None:
            raise traitlets.TraitError(
                f"selected: there is no {selected[0]} {selected[1]} in {self._subject.size}."
            )
        return selected

    @traitlets.validate("term")
    def _check_term(self, proposal: traitlets.Bunch) -> str | None:
        terms = self._terms()
        if proposal.value is not None and terms is not None and proposal.value not in terms:
            raise traitlets.TraitError(f"term must be None or one of {terms}, not {proposal.value!r}.")
        return proposal.value

    def _terms(self) -> list[str] | None:
        """The names of the loss's terms; None while they are not known."""
        raise NotImplementedError


def report_keys(trait: str, value: Any, known: Any) -> tuple[str, ...]:
    """One report key or a collection of them, as a tuple in the order of those `known`."""
    try:
        keys = {value} if isinstance(value, str) else set(value)
    except TypeError:
        keys = {repr(value)}
    if unknown := keys - set(known):
        raise traitlets.TraitError(
            f"{trait} takes report keys among {', '.join(known)}; got {unknown.pop()!r}."
        )
    return tuple(key for key in known if key in keys)


def _has_page() -> bool:
    """False in a notebook that nbconvert or the like is running: nobody is there to give it input.

    Those tools prefer a widget to a picture, and then cannot draw it without a network.
    """
    kernel: Any = getattr(get_ipython(), "kernel", None)
    if not hasattr(kernel, "get_parent") or "VOILA_REQUEST_URL" in os.environ:
        return True
    return kernel.get_parent().get("content", {}).get("allow_stdin") is not False
