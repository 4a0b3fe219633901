"""The base class of the viewers: their traits, the one path that redraws them, and their outputs."""

import base64
import os
from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Literal

import numpy as np
import plotly.graph_objects as go
import traitlets

from workbench.diagnostics.defects import DEFECTS
from workbench.forking import fork_safe_lock
from workbench.io.files import expand_user, write_atomically
from workbench.torch_internals import dispatch_modes_disabled
from workbench.view.model.camera import UPS, Camera
from workbench.view.model.geometry import Geometry
from workbench.view.model.inputs import Values
from workbench.view.model.selection import step_defect
from workbench.view.model.source import Sources
from workbench.view.model.state import LAYOUTS
from workbench.view.model.transitions import (
    State,
    choose_styles,
    follow_selection,
)
from workbench.view.render.export import figure_of, page_frames, png_of
from workbench.view.render.notices import Notices
from workbench.view.render.page import write_page
from workbench.view.render.presenter import Computed, Presenter, Snapshot
from workbench.view.scene.reduction import Budget
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.checks import CHECKED_SETTINGS, check_name, check_setting
from workbench.view.widgets.compiling import CompilingNotice
from workbench.view.widgets.controls import Controls, Widget, close_all, column
from workbench.view.widgets.display import Picture, has_page, widget_view
from workbench.view.widgets.handle import StructureHandle, style_of
from workbench.view.widgets.scene_controls import scene_controls
from workbench.view.widgets.throttle import Throttle
from workbench.view.widgets.traits import Checked, Choice, Settings

Per = Literal["vertex", "face"] | None

_PNG_HEIGHT = 900


class BaseViewer(Settings, Generic[State]):
    """What `Viewer` and `Explorer` share. No widget is made until one is displayed on a live page.

    The traits tagged `setting` mirror the fields of one frozen state. When any changes, `_redraw` reads them
    into a new state, has `_evaluate` settle that and draw it, and writes back the fields that followed.
    """

    item = Checked(None).tag(setting=True)
    structure = Checked(None).tag(setting=True)
    marks = Checked(tuple(DEFECTS)).tag(setting=True)
    defect = Checked(None).tag(setting=True)
    selected = Checked(None).tag(setting=True)
    term = traitlets.Unicode(None, allow_none=True).tag(setting=True)
    quantity = Checked(None).tag(setting=True)
    vector_quantity = Checked(None).tag(setting=True)
    color = traitlets.Bool(True).tag(setting=True)
    lines = traitlets.Bool(True).tag(setting=True)
    cmap = Checked(None).tag(setting=True)
    limits = Checked(None).tag(setting=True)
    layout = Choice(LAYOUTS, "overlay").tag(setting=True)
    clip = Checked(None).tag(setting=True)
    up = Choice(UPS, "z").tag(setting=True)
    axes = traitlets.Bool(True).tag(setting=True)
    error = traitlets.Instance(Exception, allow_none=True, read_only=True)

    def __init__(self, function: str, state: State, max_faces: int) -> None:
        super().__init__()
        if isinstance(max_faces, bool) or not hasattr(max_faces, "__index__") or max_faces < 1000:
            raise ValueError(f"{function}: max_faces must be an integer of at least 1000, not {max_faces!r}.")
        # JupyterLab may deliver a control's event on a thread of its own while a cell is running.
        self._lock = fork_safe_lock()
        self._throttle = Throttle(self._lock)
        self._num_holds = 0
        self._is_stale = False
        self._budget = Budget.of(int(max_faces))
        self._presenter = Presenter(self._budget)
        self._sources = Sources()
        self._handles: dict[str, StructureHandle] = {}
        self._state = state
        self._snapshot: Snapshot[State] = self._presenter.present(
            state, set(), Computed(), Computed(), Notices()
        )
        self._picture = Picture(self._png, self._lock)
        self._widgets: tuple[Widget, Canvas, Controls] | None = None
        self._notice = CompilingNotice(lambda: None if self._widgets is None else self._widgets[1])
        self.observe(lambda _: self._redraw(), self.trait_names(setting=True))

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting applies to the mesh that was last passed in, even if that has yet to be drawn."""
        if self.has_trait(name):
            self._draw_waiting()
        super().__setattr__(name, value)

    # The scene.

    def add(
        self, thing: Any, name: str, values: Values = None, vectors: Values = None, *, per: Per = None
    ) -> StructureHandle:
        """Draw one more mesh or cloud, or replace the one of that name. It takes what `show` takes."""
        is_new = name not in self
        self._accept("add", {name: thing}, values, vectors, per)
        # Drawing gives a new structure its default style. Replacing one may wait, as `update` does.
        return self[name] if is_new else self._handles[name]

    def remove(self, name: str) -> None:
        """Take a mesh or cloud out of the scene."""
        with self._batch():
            self[name]
            self._sources.remove(name)
            self._handles.pop(name).unobserve_all()

    def __getitem__(self, name: str) -> StructureHandle:
        """The settings of the mesh or cloud of this name."""
        self._draw_waiting()
        if name not in self:
            raise KeyError(f"This viewer has no structure {name!r}. It has {list(self)}.")
        return self._handles[name]

    def __iter__(self) -> Iterator[str]:
        """The names of the meshes and clouds."""
        return iter(list(self._handles))

    def fly_to_selection(self) -> None:
        """Move the camera close to the selected element, and cut away whatever hides it."""
        with self._batch():
            if self.selected is None:
                raise ValueError("fly_to_selection: nothing is selected. Set `selected` first.")
            self._state = replace(self._state, needs_flight=True)

    # Outputs.

    @property
    def figure(self) -> go.Figure:
        """The whole scene as a new, plain plotly Figure, reduced where plotly needs that."""
        with self._lock:
            return figure_of(self._current(), self._budget)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the current view as one HTML file that needs no kernel and no network.

        The file appears whole or not at all, and an old one stays until the new is complete.
        """
        _check_path("save_html", path)
        with self._lock, self._notice.watching():
            current, presenter = self._current(), Presenter(self._budget)
            frames = page_frames(
                current, presenter, lambda state: self._evaluate(state, set(), presenter, Notices())
            )
            write_page(path, title=current.title, picture=self._png(), frames=frames)

    def save_png(self, path: str | os.PathLike[str]) -> None:
        """Write a picture of the current view and its legend, whole or not at all. It needs no browser."""
        _check_path("save_png", path)
        with self._lock:
            write_atomically([self._png(height=_PNG_HEIGHT)], Path(expand_user(path)))

    def close(self) -> None:
        """Take the viewer off the page. Until then, the kernel keeps it and its copy of the mesh."""
        with self._lock:
            self._draw_waiting()
            self._picture.close()
            if self._widgets is not None:
                close_all(self._widgets[0])
            self._widgets = None

    def _ipython_display_(self) -> None:
        with self._lock:
            self._picture.display(self._widget() if has_page() else None, repr(self))

    def _repr_mimebundle_(self, **_options: Any) -> dict[str, Any]:
        with self._lock:
            bundle = {"text/plain": repr(self), "image/png": base64.b64encode(self._png()).decode()}
            return bundle | widget_view(self._widget()) if has_page() else bundle

    def _png(self, height: int = 400) -> bytes:
        return png_of(self._current(), self.error, height)

    def _widget(self) -> Widget:
        """The widget, which is made when it is first needed."""
        if self._widgets is None or self._widgets[0].comm is None:
            snapshot = self._current()
            controls, canvas = Controls(self, self._act), Canvas(self._act, snapshot.content, self._lock)
            top = scene_controls(self, controls, self._handles, self._act)
            self._widgets = column("viewer", *top, *self._lay_out(controls, canvas)), canvas, controls
            controls.follow(snapshot)
        return self._widgets[0]

    # What each kind of viewer decides.

    def _prepare(self, state: State, changed: Set[str]) -> tuple[State, Mapping[str, Geometry]]:
        """The state with its own fields settled, and the geometry of each structure."""
        raise NotImplementedError

    def _compute(self, state: State, notices: Notices) -> Computed:
        raise NotImplementedError

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        """What comes below the header."""
        raise NotImplementedError

    def _term_names(self) -> list[str] | None:
        """The names of the loss's terms; None while they are not known."""
        raise NotImplementedError

    # Redrawing.

    def _accept(
        self, function: str, things: Mapping[str, Any], values: Values, vectors: Values, per: Per
    ) -> None:
        """Check and copy some arguments, which is all that cannot wait, and draw them in good time."""
        # trace_nan would take the viewer's look at a NaN for the making of one.
        with self._lock, self._notice.watching(), dispatch_modes_disabled():
            self._sources.put(function, things, values, vectors, per)
            for name in things:
                self._add_handle(name)
            self._throttle.submit(lambda: self._redraw(force=True))

    def _add_handle(self, name: str) -> None:
        if name not in self._handles:
            self._handles[name] = handle = StructureHandle(name, self._draw_waiting)
            handle.observe(lambda _: self._redraw(), traitlets.All)
            self._state = replace(self._state, styles={**self._state.styles, name: style_of(handle)})

    def _draw_waiting(self) -> None:
        with self._lock:
            if not self._num_holds:
                self._throttle.flush()

    def _current(self) -> Snapshot[State]:
        self._draw_waiting()
        return self._snapshot

    @contextmanager
    def _holding(self) -> Iterator[None]:
        with self._lock:
            self._num_holds += 1
            try:
                yield
            finally:
                self._num_holds -= 1

    @contextmanager
    def _batch(self) -> Iterator[None]:
        """Make any number of changes, and redraw once afterwards, even if one of them raises."""
        with self._lock, self._notice.watching():
            self._draw_waiting()
            try:
                with self._holding():
                    yield
            finally:
                self._redraw(force=True)

    def _asked(self) -> State:
        """The state as the traits now have it."""
        styles = {name: style_of(handle) for name, handle in self._handles.items()}
        return choose_styles(replace(self._state, **self.trait_values(setting=True)), styles)

    def _evaluate(
        self, state: State, changed: Set[str], presenter: Presenter, notices: Notices
    ) -> Snapshot[State]:
        """Settle a state and draw it. This changes no setting, so it serves for any state."""
        state, geometries = self._prepare(state, changed)
        state = follow_selection(state, changed, geometries)
        return presenter.present(
            state, changed, self._snapshot.computed, self._compute(state, notices), notices
        )

    def _redraw(self, *, force: bool = False) -> None:
        with self._lock:
            self._is_stale |= force
            if self._num_holds:
                return
            asked = self._asked()
            changed = {name for name, value in vars(asked).items() if getattr(self._state, name) != value}
            if not (changed or self._is_stale):
                return
            self._state, self._is_stale = asked, False
            try:
                with self._holding(), self._notice.watching(), dispatch_modes_disabled():
                    self._draw(asked, changed)
            finally:
                self._redraw()  # An observer of the user's may have changed something meanwhile.

    def _draw(self, asked: State, changed: Set[str]) -> None:
        notices = Notices()
        try:
            self._snapshot = self._evaluate(asked, changed, self._presenter, notices)
            self._state = self._snapshot.state
        except Exception as error:
            notices.errors["The view"] = error
        # The stack makes all its calls, from the last to the first, even if an observer of the user's raises.
        with ExitStack() as calls:
            calls.callback(self._publish, notices)
            for owner, name, value in reversed(self._settled(asked)):
                calls.callback(setattr, owner, name, value)

    def _settled(self, asked: State) -> list[tuple[Settings, str, Any]]:
        """The owner, name and new value of each trait whose field has changed in being settled."""
        # Other traits are checked against `structure`, so that comes first.
        names = sorted(self.trait_names(setting=True), key=lambda name: name != "structure")
        groups: list[tuple[Settings, list[str], Any, Any]] = [(self, names, asked, self._state)]
        for name, handle in self._handles.items():
            groups.append((handle, handle.trait_names(), asked.styles[name], self._state.styles[name]))
        return [
            (owner, name, getattr(new, name))
            for owner, names, old, new in groups
            for name in names
            if getattr(new, name) != getattr(old, name)
        ]

    def _publish(self, notices: Notices) -> None:
        self._show_text(messages=notices.html())
        self._picture.changed()
        self.set_trait("error", next(iter(notices.errors.values()), None))

    def _show_text(self, **html: str) -> None:
        """Send the page the latest snapshot, with this HTML in some of its places."""
        self._snapshot = self._snapshot.with_html(**html)
        if self._widgets is not None:
            _, canvas, controls = self._widgets
            canvas.show(self._snapshot.content, is_sliding=controls.is_sliding)
            controls.follow(self._snapshot)

    # Clicks. An action, such as "walk", goes to the method of that name, `_on_walk`.

    def _act(self, action: str, *arguments: Any) -> None:
        """Answer a click. What it raises is shown in the widget, since it would show nowhere else."""
        try:
            with self._batch():
                getattr(self, f"_on_{action}")(*arguments)
        except Exception as error:
            with self._lock:
                self._publish(Notices({action.capitalize(): error}))

    def _on_select(self, structure: str | None = None, *element: Any) -> None:
        self.structure, self.defect = structure or self.structure, None
        self.selected = element or None
        # The selection may be the same in another structure, which would otherwise count as left over.
        self._state = replace(self._state, selected=None, defect=None, is_close_up=False)

    def _on_fly(self, *selection: Any) -> None:
        if selection:
            self._on_select(*selection)
        self.fly_to_selection()

    def _on_mark(self, key: str) -> None:
        self.marks = set(self.marks) ^ {key}

    def _on_visit(self, defect: Any) -> None:
        self.structure = self._snapshot.computed.described
        self.defect = defect
        self._state = replace(self._state, defect=None)  # Going to the same defect again is a change too.

    def _on_walk(self, by: int) -> None:
        if (described := self._snapshot.described) is not None:
            current = self.defect if self.structure == described.name else None
            self._on_visit(step_defect(described.geometry, self.marks, current, by))

    def _on_term(self, name: str | None) -> None:
        self.term = name

    def _on_up(self, up: str) -> None:
        self.up = up

    def _on_camera(self, flight: int, camera: dict[str, Any]) -> None:
        if flight == self._state.flight:
            moved = Camera(
                np.array(camera["eye"], float), camera["distance"], self.up, np.array(camera["center"], float)
            )
            self._state = replace(self._state, camera=moved)

    def _on_reset(self) -> None:
        self._state = replace(
            self._state, camera=self._snapshot.content.scene.overviews[self.up], is_close_up=False
        )

    # Checks, against what is on show.

    @traitlets.validate(*CHECKED_SETTINGS)
    def _check(self, proposal: traitlets.Bunch) -> Any:
        return check_setting(proposal.trait.name, proposal.value, self._snapshot, self.structure)

    @traitlets.validate("term")
    def _check_term(self, proposal: traitlets.Bunch) -> str | None:
        terms = self._term_names()
        return proposal.value if terms is None else check_name("term", proposal.value, terms)


def _check_path(function: str, path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{function}: path must be a string or a Path, not a {type(path).__name__}.")
