"""From a Mesh to a file: the steps that all formats share."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.checks import counted, invalid_faces, nonfinite_points, preview
from workbench.errors import GeometryError
from workbench.io.atomic import write_atomically
from workbench.io.contents import Contents, no_faces
from workbench.io.glb_writer import encode_glb, glb_attribute
from workbench.io.obj_writer import encode_obj
from workbench.io.paths import expand_user
from workbench.io.ply_writer import encode_ply
from workbench.io.precision import float32_distorts
from workbench.io.stl_writer import encode_stl, stl_losses
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

_ENCODERS: dict[str, Callable[[Contents], list[bytes]]] = {
    ".obj": encode_obj,
    ".ply": encode_ply,
    ".stl": encode_stl,
    ".glb": encode_glb,
}
_EXACT_FORMATS = "Save as .ply or .obj to keep everything."


def save(mesh: MeshLike, path: str | os.PathLike[str]) -> None:
    """Write a mesh or a point cloud as OBJ, binary PLY, binary STL or GLB.

    OBJ and PLY keep everything: every digit, all vertex data, NaN, and indices out of range. STL and GLB warn
    of what they lose. The file appears whole or not at all, and an old one stays until the new is complete.

    Args:
        mesh: One mesh or cloud, on any device.
        path: The file. Its extension, in any letter case, chooses the format.

    Raises:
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
    suffix = Path(path).suffix.lower()
    if suffix not in _ENCODERS:
        raise ValueError(f"save: {os.fspath(path)!r} must end in one of {', '.join(_ENCODERS)}.")
    mesh = as_mesh(mesh)
    if isinstance(mesh, MeshBatch) or mesh.verts.ndim > 2:
        raise ValueError(
            "save: a file holds one mesh. Save each item, batch[i], or the batch with torch.save."
        )
    if len(mesh.verts) == 0 and suffix != ".ply":
        raise ValueError(f"save: the mesh has no vertices, which only .ply can hold, not {suffix}.")

    vertex_data = {name: _array(x) for name, x in mesh.vertex_data.items() if _is_storable(name, x)}
    contents = Contents(
        _array(mesh.verts), no_faces() if mesh.faces is None else _array(mesh.faces), vertex_data
    )
    if contents.verts.dtype == np.float16:
        contents = contents._replace(verts=contents.verts.astype(np.float32))
    with np.errstate(all="ignore"):
        notices = _defects(mesh)
        if dropped := [repr(name) for name in mesh.vertex_data if name not in vertex_data]:
            notices.append(f"vertex_data {', '.join(dropped)} is left out: files hold real numbers, by name.")
        if suffix in (".stl", ".glb") and (losses := _losses(mesh, contents, suffix)):
            notices.append(f"{suffix[1:].upper()} {'; it '.join(losses)}. {_EXACT_FORMATS}")
        chunks = _ENCODERS[suffix](contents)
    # Before writing, so that a warning which is made an error leaves the old file alone.
    for notice in notices:
        warnings.warn(f"save: {os.fspath(path)}: {notice}", stacklevel=2)
    write_atomically(chunks, Path(expand_user(path)))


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


def _defects(mesh: Mesh) -> list[str]:
    nonfinite = _which(nonfinite_points(mesh.verts), "non-finite vertex", "non-finite vertices")
    return [
        f"the mesh has {which}, saved unchanged. Other programs may refuse the file."
        for which, indices in [nonfinite, _invalid_faces(mesh)]
        if indices
    ]


def _losses(mesh: Mesh, contents: Contents, suffix: str) -> list[str]:
    """What STL or GLB would lose. Raises if it could not hold the mesh at all."""
    name, rounded = suffix[1:].upper(), contents.verts.astype(np.float32)
    overflows = torch.from_numpy((np.isinf(rounded) & np.isfinite(contents.verts)).any(1))
    too_large = _which(overflows, "vertex too large for float32", "vertices too large for float32")
    for which, indices in [_invalid_faces(mesh), too_large]:
        if indices:
            raise GeometryError(f"save: {name} cannot hold {which}. {_EXACT_FORMATS}", indices=indices)
    if suffix == ".stl" and len(contents.faces) == 0:
        raise ValueError(f"save: STL holds only triangles, and this is a point cloud. {_EXACT_FORMATS}")

    losses = stl_losses(contents._replace(verts=rounded)) if suffix == ".stl" else []
    if float32_distorts(contents.verts):
        shift = np.nanmax(abs(rounded - contents.verts))
        losses.append(f"rounds to float32, which moves vertices by up to {shift:.3g}")
    dropped = [
        repr(key) for key, x in contents.vertex_data.items() if suffix == ".stl" or not glb_attribute(key, x)
    ]
    return losses + ([f"has no place for vertex_data {', '.join(dropped)}"] if dropped else [])
