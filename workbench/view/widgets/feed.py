"""Which version of a scene the page is sent: the whole, or first a draft."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from time import monotonic

from numpy.typing import NDArray

from workbench.view.render.buffers import SceneEncoder
from workbench.view.render.content import Spec
from workbench.view.render.drafts import Drafter, is_large
from workbench.view.scene.layers import Drawing, Layer, Scene

# A page that has taken longer than this many seconds for each of its latest large scenes gets drafts.
_PROMPT, _NUM_TIMINGS = 0.25, 8


class SceneFeed:
    """Encodes scenes for one page, and learns how long large ones take to appear there.

    That time includes the network, so a distant page gets drafts just as one without a graphics card does.
    """

    def __init__(self) -> None:
        ids = itertools.count()
        self._encoder, self._draft_encoder = SceneEncoder(ids), SceneEncoder(ids)
        self._drafter = Drafter()
        self._sent_arrays: dict[int, NDArray] = {}
        self._receipt = 0
        self._sent_at: deque[tuple[int, float]] = deque(maxlen=_NUM_TIMINGS)
        self._timings: deque[float] = deque(maxlen=_NUM_TIMINGS)

    @property
    def arrays(self) -> dict[int, NDArray]:
        """What the page should hold, by id. Keeping both versions saves sending either's faces again."""
        return self._sent_arrays | self._draft_encoder.arrays

    def whole(self, scene: Scene, *, is_timed: bool = False) -> Spec:
        """If it `is_timed` and a large layer has changed, the page answers with the scene's receipt."""
        spec = self._encoder.encode(scene)
        if is_timed and any(map(is_large, self._changed_layers(scene, spec).values())):
            self._receipt += 1
            self._sent_at.append((self._receipt, monotonic()))
        self._sent_arrays = self._encoder.arrays
        return spec | {"receipt": self._receipt}

    def draft(self, scene: Scene) -> Spec | None:
        """The scene with each large layer that has changed made small. None if the whole will do."""
        if self._timings and min(self._timings) < _PROMPT:
            return None
        spec = self._encoder.encode(scene)
        changed = self._changed_layers(scene, spec)
        if not any(map(is_large, changed.values())):
            return None
        layers = [self._drafter.draft(layer, scene.frame) for layer in changed.values()]
        small = self._draft_encoder.encode(replace(scene, drawing=Drawing(layers)))
        for (place, layer), layer_spec in zip(changed.items(), small["layers"], strict=True):
            spec["layers"][place] = layer_spec | {"isDraft": is_large(layer)}
        return spec

    def note_drawn(self, receipt: int) -> None:
        if (sent_at := dict(self._sent_at).get(receipt)) is not None:
            self._timings.append(monotonic() - sent_at)

    def _changed_layers(self, scene: Scene, spec: Spec) -> dict[int, Layer]:
        """By their places in the scene, the layers with an array that the page does not hold."""
        return {
            place: layer
            for place, layer in enumerate(scene.layers)
            if not self._sent_arrays.keys() >= set(_array_ids(spec["layers"][place]))
        }


def _array_ids(spec: Spec) -> Iterator[int]:
    if "dtype" in spec:
        yield spec["id"]
    for part in spec.values():
        if isinstance(part, dict):
            yield from _array_ids(part)
