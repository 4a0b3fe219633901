"""From a viewer's settings to its scene and text: one redraw for each change, with no widget involved."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.diagnostics.defects import DEFECTS
from workbench.forking import fork_safe_lock
from workbench.view import defects, inspector, markup
from workbench.view.model.arrays import Floats, subsample
from workbench.view.model.camera import Camera, close_up
from workbench.view.widgets.controls import Readout
from workbench.view.render.figure import Spec
from workbench.view.model.frame import Frame
from workbench.view.widgets.outcome import Notices
from workbench.view.paint import painted, plain
from workbench.view.panels.panel import Contribution
from workbench.view.scene.placement import Placement
from workbench.view.scene.layers import Drawing, Scene
from workbench.view.settings import Settings
from workbench.view.widgets.throttle import Throttle


class Redrawing(Settings):
    """Redraws once whenever settings change. What goes wrong meanwhile ends up in `error`.

    A redraw calls `_react`, `_positions`, `_contribute` and `_publish`, in that order.
    """

    _can_repair = False

    def __init__(self, function: str, max_faces: int) -> None:
        super().__init__()
        if isinstance(max_faces, bool) or not hasattr(max_faces, "__index__") or max_faces < 1000:
            raise ValueError(f"{function}: max_faces must be an integer of at least 1000, not {max_faces!r}.")
        self._max_faces = operator.index(max_faces)
        # JupyterLab may deliver a control's event on a thread of its own while a cell is running.
        self._lock = fork_safe_lock()
        self._throttle = Throttle(self._lock)
        self._holds = 0
        self._drawn: dict[str, Any] = {}
        self._scene = Scene(Frame(np.zeros(3), 1.0), Drawing())
        self._overlay: Spec = {}
        self._close_up: Camera | None = None
        self._flight, self._must_fly = 0, False
        self._header, self._defects = Readout(), Readout()
        self.observe(lambda _: self._refresh(), self.trait_names(setting=True))

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting applies to the mesh that was last passed in, even if that has yet to be drawn."""
        if not name.startswith("_") and self.has_trait(name):
            with self._lock:
                if not self._holds:
                    self._throttle.flush()
        super().__setattr__(name, value)

    # What each kind of viewer decides.

    def _react(self, changed: set[str]) -> None:
        """Bring the subject and the other traits into line with the settings that have changed."""
        raise NotImplementedError

    def _positions(self, notices: Notices) -> Floats:
        return self._subject.verts

    def _contribute(self, placement: Placement, notices: Notices) -> Contribution:
        raise NotImplementedError

    def _publish(self) -> None:
        """Send the scene and the settings to the page, if there is one."""
        raise NotImplementedError

    def _lists_defects(self) -> bool:
        """Whether the list of defects is in sight, so that the legend need not repeat it."""
        return True

    def _title(self) -> str:
        return self._items.name or ("Point cloud" if self._subject.is_cloud else "Mesh")

    def _details(self) -> list[str]:
        items = self._items
        if not items.are_several:
            return [self._subject.size]
        bad = f"{len(items.bad):,}" if items.bad else "none"
        warned = f", {len(items.warned):,} with warnings" if items.warned else ""
        return [
            self._subject.size,
            f"item {self.item} of {' x '.join(map(str, items.shape))}, {bad} with errors{warned}",
        ]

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
        self._publish()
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
            changed & {"selected", "item"} or self.defect[1] >= len(found.get(self.defect[0], ()))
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
        self._defects.html = defects.listing(subject, self.marks, self.defect, fixable=self._can_repair)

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
        spot = placement.centers(element, ids)[0]
        if self.defect is not None and not np.isnan(spot[0]):
            layers.insert(0, inspector.wireframe(placement, spot))
        if self._must_fly:
            self._fly_to(placement, spot)
        return Drawing(layers), inspector.card(selected, keys, facts)

    def _fly_to(self, placement: Placement, spot: Floats) -> None:
        frame, self._must_fly, self._close_up = placement.frame, False, None
        if frame.holds(spot[None])[0]:
            points = frame.normalized(placement.at(subsample(placement.body.vertices, 40_000)))
            self._close_up = close_up(frame.normalized(spot), points, frame.homes[self.up])
        self._flight += 1
