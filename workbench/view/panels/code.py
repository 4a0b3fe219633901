"""How the Python at the foot of the explorer refers to the explorer's arguments.

A variable's name could come to mean something else, and an argument need not have one. So the code looks the
arguments up by a key. That is a checksum of their contents, and so is the same when the notebook runs again.
"""

import itertools
import zlib
from dataclasses import dataclass
from weakref import WeakValueDictionary

import torch

from workbench.diagnostics.snapshots import snapshot, tensors_of
from workbench.mesh import Mesh, MeshBatch
from workbench.view.model.batch import Batch
from workbench.view.panels.step_gradients import Loss


@dataclass(frozen=True)
class Arguments:
    """Copies of what `explore` was given, on their own device."""

    mesh: Mesh | MeshBatch
    target: Mesh | MeshBatch | None
    loss: Loss | None


@dataclass(frozen=True, eq=False)
class Registration:
    """An explorer's arguments. Their key can be looked up for as long as something holds this."""

    key: str
    mesh: Batch
    target: Batch | None
    loss: Loss | None


_registrations: WeakValueDictionary[str, Registration] = WeakValueDictionary()


def checksum(mesh: Batch, target: Batch | None) -> str:
    crc = 0
    for batch in filter(None, (mesh, target)):
        whole = batch.whole
        layout = batch.device, whole.topology.item_counts(), list(whole.vertex_data), list(whole.face_data)
        crc = zlib.crc32(ascii(layout).encode(), crc)
        for tensor in tensors_of(whole):
            crc = zlib.crc32(f"{tensor.dtype}{tensor.shape}".encode(), crc)
            crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def register(digest: str, mesh: Batch, target: Batch | None, loss: Loss | None) -> Registration:
    """`digest` is the `checksum` of the meshes. Each further loss for them gets a number after it."""
    for number in itertools.count(1):
        key = digest if number == 1 else f"{digest}-{number}"
        found = _registrations.get(key) or Registration(key, mesh, target, loss)
        if found.loss is loss:
            break
    _registrations[key] = found
    return found


def look_up(key: str) -> Arguments:
    if (found := _registrations.get(key)) is None:
        raise LookupError(
            f"Explorer.arguments: no workbench has the key {key!r}. Run its wb.explore cell again, "
            "or put your own mesh in place of given.mesh."
        )
    return Arguments(_copy(found.mesh), None if found.target is None else _copy(found.target), found.loss)


def _copy(batch: Batch) -> Mesh | MeshBatch:
    return snapshot(batch.whole).to(batch.device)


@dataclass(frozen=True)
class CodeNames:
    """Pieces of Python for a panel's code.

    Attributes:
        mesh: The expression for the mesh that is smoothed.
        policy: The `nan_policy` argument that it needs, with its comma, or nothing.
        is_repaired: Whether that mesh comes from `repaired.mesh`, whose numbering is not the input's.
        face_map: After a repair, the expression for the input's index of each face.
    """

    mesh: str
    policy: str
    is_repaired: bool
    face_map: str = "repaired.face_map"

    def renumbering(self, name: str, rows: str, element: str = "vertex") -> list[str]:
        """After a repair, the line that gives some rows of the repaired mesh as indices of the input."""
        if not self.is_repaired:
            return []
        # Operators pad with -1, which would otherwise become the last row's index.
        padding = f".where({rows} >= 0, -1)" if element == "vertex" else ""
        ids = "repaired.vertex_map" if element == "vertex" else self.face_map
        return [f"{name} = {ids}[{rows}]{padding}  # as numbered in your mesh"]
