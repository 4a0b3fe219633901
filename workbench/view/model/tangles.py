"""How many faces pass through others at the steps of a recorded run."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from workbench.diagnostics.defects import Connectivity, count_self_intersecting_faces
from workbench.diagnostics.recorder import RecordedStep
from workbench.mesh import Mesh
from workbench.view.model.arrays import subsample
from workbench.view.model.batch import ItemIndex

# The first picture waits for the counts. If the steps have more faces than this in all, only some are tested.
_MAX_FACES = 5_000_000

# A viewer that follows a running recorder reads the same steps again and again.
_counts: WeakKeyDictionary[RecordedStep, dict[ItemIndex, int]] = WeakKeyDictionary()


class Tangles:
    """The self-intersecting faces of one item of a run.

    A large run is tested at evenly spaced steps, and then by bisection before the first tangled one of those.

    Attributes:
        counts: By the number of the step, for the steps that were tested.
        first: The first of those steps that has any, or None. The kept step before it has none.
        num_steps: How many kept steps have the item.
    """

    def __init__(self, meshes: Iterable[tuple[RecordedStep, Mesh]], index: ItemIndex) -> None:
        """`meshes` are the item at this `index` of each step."""
        run = _Run(list(meshes), index)
        untested = [position for position in range(len(run)) if run.known(position) is None]
        num_faces = sum(map(run.num_faces, untested))
        limit = max(2, len(untested) * _MAX_FACES // max(num_faces, 1))
        for position in subsample(np.array(untested, np.int64), limit).tolist():
            run.count(position)

        if (tangled := next((i for i in range(len(run)) if run.known(i)), None)) is not None:
            clean = max((i for i in range(tangled) if run.known(i) == 0), default=-1)
            while tangled - clean > 1:
                middle = (clean + tangled) // 2
                clean, tangled = (clean, middle) if run.count(middle) else (middle, tangled)

        self.counts = {run.step(i): count for i in range(len(run)) if (count := run.known(i)) is not None}
        self.first = None if tangled is None else run.step(tangled)
        self.num_steps = len(run)


class _Run:
    """One item at each of the kept steps, which are given by their positions."""

    def __init__(self, meshes: list[tuple[RecordedStep, Mesh]], index: ItemIndex) -> None:
        self._meshes, self._index = meshes, index
        self._previous: tuple[Mesh, Connectivity] | None = None

    def __len__(self) -> int:
        return len(self._meshes)

    def step(self, position: int) -> int:
        return self._meshes[position][0].step

    def num_faces(self, position: int) -> int:
        faces = self._meshes[position][1].faces
        return 0 if faces is None else len(faces)

    def known(self, position: int) -> int | None:
        """The count of a step that any viewer has tested."""
        return _counts.get(self._meshes[position][0], {}).get(self._index)

    def count(self, position: int) -> int:
        kept, mesh = self._meshes[position]
        if self._previous is None or not _has_same_faces(mesh, self._previous[0]):
            self._previous = mesh, Connectivity.of(mesh)
        count = count_self_intersecting_faces(mesh, self._previous[1])
        _counts.setdefault(kept, {})[self._index] = count
        return count


def _has_same_faces(a: Mesh, b: Mesh) -> bool:
    """Steps that were logged with the same faces share their tensors."""
    return a.faces is b.faces and a.seams is b.seams and len(a.verts) == len(b.verts)
