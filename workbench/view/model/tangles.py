"""How many faces pass through others at each step of a recorded run."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from workbench.diagnostics.defects import Connectivity, count_self_intersecting_faces
from workbench.diagnostics.recorder import RecordedStep
from workbench.mesh import Mesh
from workbench.view.model.batch import ItemIndex

# A viewer that follows a running recorder reads the same steps again and again.
_counts: WeakKeyDictionary[RecordedStep, dict[ItemIndex, int]] = WeakKeyDictionary()


class Tangles:
    """The self-intersecting faces of one item of a run.

    Attributes:
        counts: By the number of the step, for the kept steps that have the item.
        first: The first of those steps that has any, or None.
    """

    def __init__(self, meshes: Iterable[tuple[RecordedStep, Mesh]], index: ItemIndex) -> None:
        """`meshes` are the item at this `index` of each step."""
        self.counts: dict[int, int] = {}
        previous: tuple[Mesh, Connectivity] | None = None
        for kept, mesh in meshes:
            known = _counts.setdefault(kept, {})
            if index not in known:
                if previous is None or not _has_same_faces(mesh, previous[0]):
                    previous = mesh, Connectivity.of(mesh)
                known[index] = count_self_intersecting_faces(mesh, previous[1])
            self.counts[kept.step] = known[index]
        self.first = next((step for step, count in self.counts.items() if count), None)


def _has_same_faces(a: Mesh, b: Mesh) -> bool:
    """Steps that were logged with the same faces share their tensors."""
    return a.faces is b.faces and a.seams is b.seams and len(a.verts) == len(b.verts)
