"""A recorded run, as the steps that a viewer can show."""

import math
from bisect import bisect_left

import numpy as np

from workbench.diagnostics.recorder import RecordedStep, Recorder, loss_curves, run_status
from workbench.mesh import Mesh
from workbench.view.model.arrays import Floats, as_array, finite_rows, subsample
from workbench.view.model.batch import Item, ItemIndex, batch_shape, item_of
from workbench.view.model.frame import Frame
from workbench.view.model.tangles import Tangles


class Replay:
    """The steps that a recorder had kept when this was made.

    Attributes:
        steps: Their numbers.
        first_bad: As the recorder's.
        spikes: The first and last step of each spike from which the run recovered.
        curves: The steps and values of each loss.
    """

    def __init__(self, recorder: Recorder) -> None:
        status = run_status(recorder)
        self.recorder = recorder
        self._kept = list(recorder)
        self.steps = [kept.step for kept in self._kept]
        self.first_bad, self._first_nonfinite = recorder.first_bad, recorder.first_nonfinite
        before_nonfinite = None if status.before_nonfinite is None else status.before_nonfinite.step
        self._key_steps = {self.first_bad, recorder.last_good, self._first_nonfinite, before_nonfinite}
        self.spikes = [(spike.first, spike.last) for spike in status.spikes]
        self.curves = loss_curves(recorder)
        self._frames: dict[ItemIndex, Frame] = {}
        self._tangles: dict[ItemIndex, Tangles] = {}

    def __getitem__(self, step: int) -> RecordedStep:
        return self._kept[self.position(step)]

    @property
    def first_shown(self) -> int:
        """The step to open on: the first bad one, or else the last."""
        return self.steps[-1] if self.first_bad is None else self.first_bad

    def position(self, step: int) -> int:
        """Where the kept step nearest to this one comes."""
        after = min(bisect_left(self.steps, step), len(self.steps) - 1)
        return min((after, max(after - 1, 0)), key=lambda position: abs(self.steps[position] - step))

    def tangles(self, item: Item) -> Tangles:
        """Those of one item. A single mesh is the same for every item."""
        index = (item,) if isinstance(item, int) else item or ()
        if index not in self._tangles:
            meshes = ((kept, mesh) for kept in self._kept if (mesh := _shown_mesh(kept, index)) is not None)
            self._tangles[index] = Tangles(meshes, index)
        return self._tangles[index]

    def fewer_steps(self, limit: int, current: int, item: Item) -> list[int]:
        """About `limit` evenly spaced steps, the current one, and those at the first fault and tangle."""
        evenly_spaced = subsample(np.array(self.steps), limit).tolist()
        chosen = {*evenly_spaced, current, *self._key_steps, self.tangles(item).first}
        return [step for step in self.steps if step in chosen]

    def frame(self, index: ItemIndex) -> Frame:
        """The frame of one item over the whole run, so that the view holds still."""
        if index not in self._frames:
            good = [kept for kept in self._kept if kept.fault is None and not self._is_in_explosion(kept)]
            clouds = self._samples(good, index) or self._samples(self._kept, index)
            self._frames[index] = Frame.around(np.concatenate(clouds))
        return self._frames[index]

    def earlier(self, verts: Floats, step: int, index: ItemIndex) -> Floats | None:
        """Where each of a step's vertices (V, 3) last was in the frame. None if they all still are."""
        frame = self.frame(index)
        if frame.holds(verts).all():
            return None
        earlier = np.full(verts.shape, np.nan)
        for kept in reversed(self._kept[: self.position(step)]):
            older, is_missing = _verts(kept, index), ~finite_rows(earlier)
            if older is None or older.shape != earlier.shape or not is_missing.any():
                break
            is_found = is_missing & frame.holds(older)
            earlier[is_found] = older[is_found]
        return earlier

    def _is_in_explosion(self, kept: RecordedStep) -> bool:
        """Whether a step follows the start of an explosion, which takes a while to be known as one."""
        if self.first_bad is None or self.first_bad == self._first_nonfinite:
            return False
        return kept.step > self.first_bad

    @staticmethod
    def _samples(steps: list[RecordedStep], index: ItemIndex) -> list[Floats]:
        return [subsample(verts, 2000) for kept in steps if (verts := _verts(kept, index)) is not None]


def _verts(kept: RecordedStep, index: ItemIndex) -> Floats | None:
    """One item's vertices at a step; None if that step's batch has no such item."""
    mesh = _item(kept, index)
    return None if mesh is None else as_array(mesh.verts)


def _shown_mesh(kept: RecordedStep, index: ItemIndex) -> Mesh | None:
    """As `_item`, except that a step with only one mesh shows it whatever the index."""
    shape = batch_shape(kept.mesh)
    return _item(kept, (0,) * len(shape) if math.prod(shape) == 1 else index)


def _item(kept: RecordedStep, index: ItemIndex) -> Mesh | None:
    shape = batch_shape(kept.mesh)
    if len(shape) != len(index) or any(i >= size for i, size in zip(index, shape, strict=True)):
        return None
    return item_of(kept.mesh, index)
