"""The parts of a scene, put in their places and joined into one mesh."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.properties import widened
from workbench.mesh import Mesh, MeshBatch

NO_GEOMETRY = "the file holds no triangles or points"

Arrays = dict[str, np.ndarray]


class Names:
    """Numbers the names of a scene's materials or objects, in the order in which they come."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}

    def index(self, name: str | None) -> int:
        """The name's number, or -1 for no name."""
        return self.indices.setdefault(name, len(self.indices)) if name else -1


def size_of(part: Contents) -> int:
    """The bytes that one copy of a part takes."""
    return sum(
        x.nbytes for x in (part.verts, part.faces, *part.vertex_data.values(), *part.face_data.values())
    )


def placed(part: Contents, matrix: np.ndarray) -> Contents:
    """The part moved by a matrix (4, 4), or by one for each vertex (V, 4, 4). It keeps facing outwards."""
    linear, shift = matrix[..., :3, :3], matrix[..., :3, 3]
    if (linear != np.eye(3)).any():  # Multiplying would spread one NaN to all three coordinates.
        handedness = -1 if np.linalg.det(linear).sum() < 0 else 1
        part = part._replace(
            verts=_times(linear, part.verts), vertex_data=_turned(part.vertex_data, linear, handedness)
        )
        if handedness < 0:
            face_data = {name: x[:, ::-1] if x.ndim == 3 else x for name, x in part.face_data.items()}
            part = part._replace(faces=part.faces[:, ::-1], face_data=face_data)
    return part._replace(verts=part.verts + shift) if shift.any() else part


def joined(parts: list[Contents], names: Mapping[str, Iterable[str]]) -> Contents:
    """The parts end to end. `names` has the names that each label of their face data counts."""
    if not parts:
        raise FileFormatError(NO_GEOMETRY)
    # Packing keeps an index that is out of range in its own part from reaching the next one.
    whole = MeshBatch(
        Mesh(
            part.verts,
            part.faces,
            vertex_data=_with_alpha(part.vertex_data),
            face_data=_with_alpha(part.face_data),
        )
        for part in parts
    )
    vertex_data = _without_needless_alpha({name: x.numpy() for name, x in whole.vertex_data.items()})
    if whole.faces is None or len(whole.faces) == 0:
        return Contents(whole.verts.numpy(), no_faces(), vertex_data)
    face_data = _without_needless_alpha({name: x.numpy() for name, x in whole.face_data.items()})
    metadata = {}
    for label, listed in names.items():
        if (face_data[label] >= 0).any():
            metadata[label] = tuple(listed)
        else:
            del face_data[label]
    return Contents(whole.verts.numpy(), whole.faces.numpy(), vertex_data, face_data, metadata)


def _times(linear: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    # Not a matrix product, which may round a row by its place in the array and so part a seam's copies.
    x, y, z = (linear[..., axis] * vectors[:, axis, None] for axis in range(3))
    return x + y + z


def _turned(vertex_data: Arrays, linear: np.ndarray, handedness: int) -> Arrays:
    turned = dict(vertex_data)
    if (normals := turned.get("normals")) is not None and normals.shape[1:] == (3,):
        cofactors = np.cross(linear[..., [1, 2, 0], :], linear[..., [2, 0, 1], :])
        turned["normals"] = _unit(_times(cofactors * handedness, normals))
    if (tangents := turned.get("tangents")) is not None and tangents.shape[1:] == (4,):
        turned["tangents"] = np.column_stack([_unit(_times(linear, tangents)), tangents[:, 3] * handedness])
    return turned


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _is_color(name: str, values: np.ndarray, width: int) -> bool:
    return re.fullmatch(r"colors(_\d+)?", name) is not None and values.shape[1:] == (width,)


def _with_alpha(data: Mapping[str, np.ndarray]) -> Arrays:
    """Colors with four channels, so that opaque and transparent parts can be joined."""
    return {
        name: np.pad(x, [(0, 0), (0, 1)], constant_values=1) if _is_color(name, x, 3) else widened(x)
        for name, x in data.items()
    }


def _without_needless_alpha(data: Arrays) -> Arrays:
    return {
        name: x[:, :3] if _is_color(name, x, 4) and not (x[:, 3] < 1).any() else x for name, x in data.items()
    }
