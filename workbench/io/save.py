"""From a Mesh to a file: the steps that all formats share."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.checks import counted, invalid_faces, nonfinite_points, preview
from workbench.errors import GeometryError
from workbench.io.atomic import write_atomically
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.gltf.layout import LABELS
from workbench.io.formats.gltf.writer import encode_glb
from workbench.io.formats.obj.writer import encode_obj
from workbench.io.formats.ply.writer import encode_ply
from workbench.io.formats.stl.writer import encode_stl, stl_face_data, stl_losses
from workbench.io.linked_files import relinked, write_copies
from workbench.io.paths import expand_user
from workbench.io.precision import float32_distorts
from workbench.io.replacing import check_replaceable, remember_written
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

_SUFFIXES = (".obj", ".ply", ".stl", ".glb")
_EXACT_FORMATS = "Save as .ply or .obj to keep everything."


def save(mesh: MeshLike, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a mesh or a point cloud as OBJ, PLY, STL or GLB.

    OBJ and PLY keep everything: every digit, all data, NaN, and indices out of range. STL and GLB warn of
    what they have no place for. The file appears whole or not at all, and an old one stays until the new is
    complete.

    Args:
        mesh: One mesh or cloud, on any device.
        path: The file. Its extension, in any letter case, chooses the format.
        overwrite: Whether to replace even a file that holds what `save` cannot write, such as a GLB with
            texture images, or that cannot be read. Other files are always replaced.

    Raises:
        FileExistsError: The file holds what would be lost for good. It is left as it is.
        GeometryError: STL or GLB cannot hold the mesh, since an index is out of range or a vertex is too
            large for float32.

    Example:
        >>> path = getfixture("tmp_path") / "sphere.ply"
        >>> wb.save(wb.examples.sphere(1), path)
        >>> wb.load(path)
        Mesh(verts=(42, 3), faces=(80, 3))
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save: the arguments are (mesh, path), and path cannot be a {type(path).__name__}.")
    if not isinstance(overwrite, bool):
        raise TypeError(f"save: overwrite must be True or False, not {overwrite!r}.")
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise ValueError(f"save: {os.fspath(path)!r} must end in one of {', '.join(_SUFFIXES)}.")
    mesh = as_mesh(mesh)
    if isinstance(mesh, MeshBatch) or mesh.verts.ndim > 2:
        raise ValueError(
            "save: a file holds one mesh. Save each item, batch[i], or the batch with torch.save."
        )
    if len(mesh.verts) == 0 and suffix != ".ply":
        raise ValueError(f"save: the mesh has no vertices, which only .ply can hold, not {suffix}.")

    target = Path(expand_user(path))
    if not overwrite:
        check_replaceable(target)
    contents = _contents(mesh)
    copies: dict[Path, bytes] = {}
    if suffix in (".obj", ".ply"):
        contents, copies = relinked(contents, target.parent)
    with np.errstate(all="ignore"):
        if suffix in (".stl", ".glb"):
            _check_fit(mesh, contents, suffix)
        chunks, losses = _encoded(contents, suffix)
    notices = defect_notices(mesh) + _unstorable(mesh)
    if losses:
        notices.append(f"{suffix[1:].upper()} {'; it '.join(losses)}. {_EXACT_FORMATS}")
    # Before writing, so that a warning which is made an error leaves the old file alone.
    for notice in notices:
        warnings.warn(f"save: {os.fspath(path)}: {notice}", stacklevel=2)
    write_atomically(chunks, target)
    remember_written(target)
    write_copies(copies)


def _contents(mesh: Mesh) -> Contents:
    verts = _array(mesh.verts)
    return Contents(
        verts.astype(np.float32) if verts.dtype == np.float16 else verts,
        no_faces() if mesh.faces is None else _array(mesh.faces),
        _arrays(mesh.vertex_data),
        _arrays(mesh.face_data),
        dict(mesh.metadata),
    )


def _encoded(contents: Contents, suffix: str) -> tuple[list[bytes], list[str]]:
    """The file, and in words what it loses."""
    if suffix == ".glb":
        return encode_glb(contents)
    if suffix == ".stl":
        return encode_stl(contents), _stl_losses(contents)
    return encode_obj(contents) if suffix == ".obj" else encode_ply(contents), []


def _stl_losses(contents: Contents) -> list[str]:
    # A label that all faces share tells nothing apart.
    face_data = [name for name, x in contents.face_data.items() if name not in LABELS or (x != x[:1]).any()]
    face_data = [name for name in face_data if name != stl_face_data(contents)]
    dropped = {"vertex_data": list(contents.vertex_data), "face_data": face_data}
    verts = contents.verts if float32_distorts(contents.verts) else contents.verts.astype(np.float32)
    return stl_losses(contents._replace(verts=verts)) + [
        f"has no place for {kind} {', '.join(map(repr, names))}" for kind, names in dropped.items() if names
    ]


def _arrays(data: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: _array(values) for name, values in data.items() if _is_storable(name, values)}


def _unstorable(mesh: Mesh) -> list[str]:
    return [
        f"{kind} {', '.join(dropped)} is left out: files hold real numbers, by name."
        for kind, data in [("vertex_data", mesh.vertex_data), ("face_data", mesh.face_data)]
        if (dropped := [repr(name) for name, values in data.items() if not _is_storable(name, values)])
    ]


def _is_storable(name: object, values: Tensor) -> bool:
    return isinstance(name, str) and not values.is_complex() and 0 not in values.shape[1:]


def _array(values: Tensor) -> np.ndarray:
    is_foreign = values.is_floating_point() and values.element_size() < 4 and values.dtype != torch.float16
    return (values.float() if is_foreign else values).numpy(force=True)


def _which(mask: Tensor, singular: str, plural: str) -> tuple[str, list[int]]:
    indices = mask.nonzero()[:, 0].tolist()
    return f"{counted(len(indices), singular, plural)} ({preview(indices)})", indices


def _invalid_faces(mesh: Mesh) -> tuple[str, list[int]]:
    mask = torch.zeros(0) if mesh.faces is None else invalid_faces(mesh.faces, len(mesh.verts))
    return _which(mask, "face with an index out of range", "faces with an index out of range")


def defect_notices(mesh: Mesh) -> list[str]:
    nonfinite = _which(nonfinite_points(mesh.verts), "non-finite vertex", "non-finite vertices")
    return [
        f"the mesh has {which}, saved unchanged. Other programs may refuse the file."
        for which, indices in [nonfinite, _invalid_faces(mesh)]
        if indices
    ]


def _check_fit(mesh: Mesh, contents: Contents, suffix: str) -> None:
    """Raise if STL or GLB could not hold the mesh at all."""
    name, rounded = suffix[1:].upper(), contents.verts.astype(np.float32)
    overflows = torch.from_numpy((np.isinf(rounded) & np.isfinite(contents.verts)).any(1))
    too_large = _which(overflows, "vertex too large for float32", "vertices too large for float32")
    for which, indices in [_invalid_faces(mesh), too_large]:
        if indices:
            raise GeometryError(f"save: {name} cannot hold {which}. {_EXACT_FORMATS}", indices=indices)
    if suffix == ".stl" and len(contents.faces) == 0:
        raise ValueError(f"save: STL holds only triangles, and this is a point cloud. {_EXACT_FORMATS}")
