"""The widget that draws a scene. Its other half is `frontend/src/widgets.ts`."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import traitlets

from workbench.view.render.content import Content, Spec
from workbench.view.widgets.bundle import BundledWidget
from workbench.view.widgets.feed import SceneFeed

_HTML_PLACES = ("legend", "card", "messages", "status")
# The whole scene follows its draft once the slider has rested for this many seconds.
_REST = 0.15


class Canvas(BundledWidget):
    """A 3D view with its toolbar, messages, card and legend and, for a replay, the timeline.

    Everything is in traits, so a reloaded page, a second view and saved widget state all show the current
    state. A trait is sent whole or not at all, so each array has a trait of its own, called a slot.

    Args:
        act: Called with the action of each click on the page, as in `act("up", "y")`.
        content: What it shows first.
        lock: The viewer's lock, which is held during `show`.

    Attributes:
        slots: The names of the slots in use. Each holds {"id": the array's id, "data": its bytes}.
        position: Where the timeline's handle is among the steps. The page sets it too.
        shown_position: The position that the scene belongs to. Playing waits for it to catch up.
        playing: Whether the timeline is playing. The page sets it too.
    """

    kind = "canvas"

    scene = traitlets.Dict().tag(sync=True)
    slots = traitlets.List(traitlets.Unicode()).tag(sync=True)
    legend = traitlets.Unicode().tag(sync=True)
    card = traitlets.Unicode().tag(sync=True)
    messages = traitlets.Unicode().tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    timeline = traitlets.Dict(None, allow_none=True).tag(sync=True)
    position = traitlets.Int(0).tag(sync=True)
    shown_position = traitlets.Int(0).tag(sync=True)
    playing = traitlets.Bool(False).tag(sync=True)

    def __init__(self, act: Callable[..., None], content: Content, lock: threading.RLock) -> None:
        self._act, self._lock = act, lock
        self._feed = SceneFeed()
        self._drafted: Content | None = None
        self._slot_of_array: dict[int, str] = {}
        self._notice = ""
        super().__init__(
            _dom_classes=["wb-canvas"], **self._traits_for(content, self._feed.whole(content.scene))
        )
        self.on_msg(lambda _widget, action, _buffers: self._answer(*action))

    def show(self, content: Content, *, is_sliding: bool = False) -> None:
        """Send the page what has changed, in one message. While a slider moves, that may be a draft."""
        draft = self._feed.draft(content.scene) if is_sliding else None
        self._drafted = None if draft is None else content
        self._send_scene(content, draft or self._feed.whole(content.scene, is_timed=is_sliding))
        if draft is not None:
            threading.Timer(_REST, self._complete, [content]).start()

    @contextmanager
    def saying(self, html: str) -> Iterator[None]:
        """During this block, put a notice above the messages of whatever it shows."""
        self._notice = html
        try:
            self.messages = html + self.messages
            yield
        finally:
            self._notice = ""
            self.messages = self.messages.removeprefix(html)

    def _complete(self, content: Content) -> None:
        with self._lock:
            if content is self._drafted:
                self._drafted = None
                self._send_scene(content, self._feed.whole(content.scene, is_timed=True))

    def _answer(self, action: str, *arguments: Any) -> None:
        if action != "drawn":
            return self._act(action, *arguments)
        with self._lock:
            return self._feed.note_drawn(*arguments)

    def _send_scene(self, content: Content, scene: Spec) -> None:
        with self.hold_sync():
            for name, value in self._traits_for(content, scene).items():
                setattr(self, name, value)

    def _traits_for(self, content: Content, scene: Spec) -> dict[str, Any]:
        traits = {"scene": scene, **self._assign_slots(), "timeline": None}
        traits |= {place: content.html.get(place, "") for place in _HTML_PLACES}
        traits["messages"] = self._notice + traits["messages"]
        if (timeline := content.timeline) is not None:
            traits["timeline"] = timeline.spec
            traits["shown_position"] = traits["position"] = timeline.position
        return traits

    def _assign_slots(self) -> dict[str, Any]:
        """The changes of traits that give each new array a slot, and empty the slots of those that went."""
        arrays, before = self._feed.arrays, self._slot_of_array
        # A new array takes a slot that was empty, or else the page would compare it with the old one's bytes.
        empty = (name for i in itertools.count() if (name := f"slot_{i}") not in before.values())
        self._slot_of_array = after = {number: before.get(number) or next(empty) for number in arrays}
        self._add_slots([name for name in after.values() if not self.has_trait(name)])

        changes: dict[str, Spec | None] = {before[number]: None for number in before.keys() - after.keys()}
        for number in after.keys() - before.keys():
            changes[after[number]] = {"id": number, "data": arrays[number].view(np.uint8).data}
        return {**changes, "slots": sorted(after.values())}

    def _add_slots(self, names: list[str]) -> None:
        if not names:
            return
        # A widget's own add_traits would send a message for each.
        traitlets.HasTraits.add_traits(self, **{name: traitlets.Any().tag(sync=True) for name in names})
        self.keys = list(self.traits(sync=True))
