"""Transforms the parts of a scene into world space, and joins them into one mesh."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.source import Source
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.foreign_data import widen_unsigned

BYTES_PER_COPY = 1024  # About the memory that one copy of a part costs, however small the part is

Arrays = dict[str, np.ndarray]


class NameTable:
    """Gives an index to each name of a scene's materials or objects, in order of first use."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}

    def index(self, name: str | None) -> int:
        """The index of a name, which is added if it is new. No name gives -1."""
        return self.indices.setdefault(name, len(self.indices)) if name else -1


def max_scene_bytes(source: Source) -> int:
    """The most memory that a scene's parts may take: the caller's limit, plus what the file accounts for."""
    return source.max_bytes + 8 * len(source.data)


def nbytes(part: Contents) -> int:
    arrays = (part.verts, part.faces, *part.vertex_data.values(), *part.face_data.values())
    return sum(array.nbytes for array in arrays)


def transform_part(part: Contents, matrix: np.ndarray) -> Contents:
    """Apply a matrix (4, 4), or one for each vertex (V, 4, 4). A mirrored part has its faces reversed."""
    linear, shift = matrix[..., :3, :3], matrix[..., :3, 3]
    if (linear != np.eye(3)).any():  # Multiplying would spread one NaN to all three coordinates.
        handedness = -1 if np.linalg.det(linear).sum() < 0 else 1
        part = part._replace(
            verts=_apply_linear(linear, part.verts),
            vertex_data=_transform_directions(part.vertex_data, linear, handedness),
        )
        if handedness < 0:
            face_data = {name: x[:, ::-1] if x.ndim == 3 else x for name, x in part.face_data.items()}
            part = part._replace(faces=part.faces[:, ::-1], face_data=face_data)
    return part._replace(verts=part.verts + shift) if shift.any() else part


def join_parts(parts: list[Contents], names: Mapping[str, Iterable[str]]) -> Contents:
    """Concatenate the parts. `names` maps each label in their face data to the names that it indexes."""
    if not parts:
        raise FileFormatError("the file holds no triangles or points")
    # Packing keeps an index that is out of range in its own part from reaching the next one.
    batch = MeshBatch(
        Mesh(
            part.verts,
            part.faces,
            vertex_data=_add_alpha(part.vertex_data),
            face_data=_add_alpha(part.face_data),
        )
        for part in parts
    )
    vertex_data = _drop_opaque_alpha({name: x.numpy() for name, x in batch.vertex_data.items()})
    if batch.faces is None or len(batch.faces) == 0:
        return Contents(batch.verts.numpy(), no_faces(), vertex_data)
    face_data = _drop_opaque_alpha({name: x.numpy() for name, x in batch.face_data.items()})
    metadata = {}
    for label, label_names in names.items():
        if (face_data[label] >= 0).any():
            metadata[label] = tuple(label_names)
        else:
            del face_data[label]
    return Contents(batch.verts.numpy(), batch.faces.numpy(), vertex_data, face_data, metadata)


def _apply_linear(linear: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    # A matrix product may round equal rows differently, which would separate the copies at a seam.
    x, y, z = (linear[..., axis] * vectors[:, axis, None] for axis in range(3))
    return x + y + z


def _transform_directions(vertex_data: Arrays, linear: np.ndarray, handedness: int) -> Arrays:
    result = dict(vertex_data)
    if (normals := result.get("normals")) is not None and normals.shape[1:] == (3,):
        cofactors = np.cross(linear[..., [1, 2, 0], :], linear[..., [2, 0, 1], :])
        result["normals"] = _normalize(_apply_linear(cofactors * handedness, normals))
    if (tangents := result.get("tangents")) is not None and tangents.shape[1:] == (4,):
        directions = _normalize(_apply_linear(linear, tangents))
        result["tangents"] = np.column_stack([directions, tangents[:, 3] * handedness])
    return result


def add_labels(part: Contents, **labels: int) -> Contents:
    """The part with more face data (F,), each of which has one value on all faces."""
    columns = {name: np.full(len(part.faces), label) for name, label in labels.items()}
    return part._replace(face_data={**part.face_data, **columns})


def take_vertices(part: Contents, indices: np.ndarray) -> Contents:
    """The part with only these vertices and their data. The caller renumbers the faces."""
    vertex_data = {name: values[indices] for name, values in part.vertex_data.items()}
    return part._replace(verts=part.verts[indices], vertex_data=vertex_data)


def _normalize(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _is_color(name: str, values: np.ndarray, width: int) -> bool:
    return re.fullmatch(r"colors(_\d+)?", name) is not None and values.shape[1:] == (width,)


def _add_alpha(data: Mapping[str, np.ndarray]) -> Arrays:
    """Give all colors four channels, so that opaque and transparent parts can be joined."""
    return {
        name: np.pad(x, [(0, 0), (0, 1)], constant_values=1) if _is_color(name, x, 3) else widen_unsigned(x)
        for name, x in data.items()
    }


def _drop_opaque_alpha(data: Arrays) -> Arrays:
    return {
        name: x[:, :3] if _is_color(name, x, 4) and not (x[:, 3] < 1).any() else x for name, x in data.items()
    }
