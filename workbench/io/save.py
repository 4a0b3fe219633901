"""From a Mesh to a file: the steps that all formats share."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.checks import counted, invalid_faces, nonfinite_points, preview
from workbench.errors import FileFormatError, GeometryError
from workbench.io.contents import LOSSLESS_ADVICE, Contents, no_faces
from workbench.io.files import File, file_name, file_path, write_atomically, write_file_object
from workbench.io.linked_files import relink, uncopied_link_warnings
from workbench.io.load import open_source
from workbench.io.optional import install_command
from workbench.io.registry import FORMAT_BY_SUFFIX, WRITABLE_SUFFIXES, choose_suffix
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh

_MIN_MODEL_BYTES = 64  # An unreadable file that is shorter than this is only a placeholder.
_MAX_WRITTEN_FILES = 4096
# The `_fingerprint` of each file that this process wrote. A loop that saves every step need not read them.
_written_files: set[tuple[int, ...]] = set()


def save(mesh: MeshLike, path: File, *, format: str | None = None, overwrite: bool = False) -> None:
    """Write a mesh or a point cloud as OBJ, PLY, STL, GLB, LAS, LAZ or NPZ.

    OBJ, PLY and NPZ keep everything: every digit, all data, NaN, and indices out of range. The others warn of
    what they have no place for. A cloud from a LAS or LAZ file keeps that file's scale, offset, coordinate
    system and fields. A file at a path is replaced only once the new one is complete.

    Args:
        mesh: One mesh or cloud, on any device. NPZ takes a batch too.
        path: A path, or a file object, which is written at its current position and left open.
        format: "obj", "ply", "stl", "glb", "las", "laz" or "npz". The default is the extension of the file's
            name.
        overwrite: Whether to replace even a file that holds what `save` cannot write, such as a GLB with
            texture images, or that cannot be read. Other files are always replaced.

    Raises:
        FileExistsError: The file holds what would be lost for good. It is left as it is.
        GeometryError: An index is out of range or a vertex too large for float32, in an STL or a GLB, or a
            vertex is not finite, in LAS or LAZ.
        ModuleNotFoundError: LAS or LAZ needs a library. The message has the command that installs it.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     wb.save(wb.examples.sphere(1), f"{folder}/sphere.ply")
        ...     wb.load(f"{folder}/sphere.ply")
        Mesh(verts=(42, 3), faces=(80, 3))
    """
    target, name = file_path(path), file_name(path) or "<file object>"
    if target is None and not hasattr(path, "write"):
        raise TypeError(f"save: the arguments are (mesh, path), and path cannot be a {type(path).__name__}.")
    if not isinstance(overwrite, bool):
        raise TypeError(f"save: overwrite must be True or False, not {overwrite!r}.")
    suffix = _choose_writable_suffix(name, format)
    file_format = FORMAT_BY_SUFFIX[suffix]
    if command := install_command(file_format.encode_packages):
        raise ModuleNotFoundError(f"save: writing {suffix} files needs `{command}`.")
    mesh = as_mesh(mesh)
    if file_format.encode_batch is None and (isinstance(mesh, MeshBatch) or mesh.verts.ndim > 2):
        raise ValueError(f"save: a {suffix} file holds one mesh. Save each item, batch[i], or save as .npz.")
    if isinstance(mesh, MeshBatch) and mesh.verts.ndim > 2:
        raise ValueError("save: a MeshBatch with further batch dimensions can be saved only by torch.save.")
    if len(mesh.verts) == 0 and not file_format.can_be_empty:
        allowed = ", ".join(other for other in WRITABLE_SUFFIXES if FORMAT_BY_SUFFIX[other].can_be_empty)
        raise ValueError(f"save: the mesh has no vertices, which only {allowed} can hold, not {suffix}.")
    if target and not overwrite:
        _check_replaceable(target, suffix)

    with np.errstate(all="ignore"):
        chunks, messages, copies = _encode(mesh, suffix, target.parent if target else None)
    # Warnings come before writing, so that one which is made an error leaves the file alone.
    for message in messages:
        warnings.warn(f"save: {name}: {message}", stacklevel=2)
    if target is None:
        write_file_object("save", chunks, path, is_text=file_format.writes_text)
        return
    write_atomically(chunks, target)
    _remember_written(target)
    for copy, data in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        write_atomically([data], copy)


def _encode(
    mesh: Mesh | MeshBatch, suffix: str, folder: Path | None
) -> tuple[list[bytes], list[str], dict[Path, bytes]]:
    """The chunks of a file that is to be in `folder`, the warnings, and the linked files to copy there."""
    file_format, format_name = FORMAT_BY_SUFFIX[suffix], suffix[1:].upper()
    assert file_format.encode is not None
    messages = _unstorable_data_warnings(mesh)
    copies: dict[Path, bytes] = {}
    if isinstance(mesh, MeshBatch):
        assert file_format.encode_batch is not None
        # The items' linked files may share names, so they are not copied.
        chunks, losses = file_format.encode_batch([relink(_as_contents(item), None)[0] for item in mesh])
    else:
        contents = _as_contents(mesh)
        if file_format.encode_batch is None:  # No program refuses plain arrays for their values.
            messages = defect_warnings(mesh) + messages
        if file_format.is_lossless:
            messages += uncopied_link_warnings(contents) if folder is None else []
            contents, copies = relink(contents, folder)
        else:
            _check_representable(mesh, contents.verts, format_name)
        chunks, losses = file_format.encode(contents)
    if losses:
        messages.append(f"{format_name} {'; it '.join(losses)}. {LOSSLESS_ADVICE}")
    return chunks, messages, copies


def _choose_writable_suffix(name: str, format: str | None) -> str:
    suffix, compression = choose_suffix("save", name, format)
    if suffix in WRITABLE_SUFFIXES and not compression:
        return suffix
    choices = ", ".join(WRITABLE_SUFFIXES)
    if format is None:
        raise ValueError(f"save: {name!r} must end in one of {choices}, or format= must give one.")
    raise ValueError(f"save: format={format!r} must be one of {choices}.")


def _as_contents(mesh: Mesh) -> Contents:
    verts = _as_array(mesh.verts)
    return Contents(
        verts.astype(np.float32) if verts.dtype == np.float16 else verts,
        no_faces() if mesh.faces is None else _as_array(mesh.faces),
        _storable_arrays(mesh.vertex_data),
        _storable_arrays(mesh.face_data),
        dict(mesh.metadata),
        seams=None if mesh.seams is None else _as_array(mesh.seams),
        up_axis=mesh.up_axis,
    )


def _as_array(values: Tensor) -> np.ndarray:
    if values.is_floating_point() and values.element_size() < 4 and values.dtype != torch.float16:
        values = values.float()  # NumPy has no bfloat16 or float8.
    return values.numpy(force=True)


def _storable_arrays(data: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: _as_array(values) for name, values in data.items() if _is_storable(name, values)}


def _is_storable(name: object, values: Tensor) -> bool:
    return isinstance(name, str) and not values.is_complex() and 0 not in values.shape[1:]


def _unstorable_data_warnings(mesh: Mesh | MeshBatch) -> list[str]:
    return [
        f"{kind} {', '.join(names)} is left out: files hold real numbers, by name."
        for kind, data in [("vertex_data", mesh.vertex_data), ("face_data", mesh.face_data)]
        if (names := [repr(name) for name, values in data.items() if not _is_storable(name, values)])
    ]


def _describe_mask(mask: Tensor, singular: str, plural: str) -> tuple[str, list[int]]:
    """A phrase such as "2 non-finite vertices (4, 7)" for the true entries of a mask, and their indices."""
    indices = mask.nonzero()[:, 0].tolist()
    return f"{counted(len(indices), singular, plural)} ({preview(indices)})", indices


def _describe_invalid_faces(mesh: Mesh) -> tuple[str, list[int]]:
    mask = torch.zeros(0) if mesh.faces is None else invalid_faces(mesh.faces, len(mesh.verts))
    return _describe_mask(mask, "face with an index out of range", "faces with an index out of range")


def defect_warnings(mesh: Mesh) -> list[str]:
    """A message for each kind of defect that other programs may not accept."""
    nonfinite = _describe_mask(nonfinite_points(mesh.verts), "non-finite vertex", "non-finite vertices")
    return [
        f"the mesh has {phrase}, saved unchanged. Other programs may refuse the file."
        for phrase, indices in [nonfinite, _describe_invalid_faces(mesh)]
        if indices
    ]


def _check_representable(mesh: Mesh, verts: np.ndarray, format_name: str) -> None:
    """Raise if a format that needs valid indices and float32 positions cannot hold the mesh at all."""
    overflows = torch.from_numpy((np.isinf(verts.astype(np.float32)) & np.isfinite(verts)).any(1))
    too_large = _describe_mask(overflows, "vertex too large for float32", "vertices too large for float32")
    for phrase, indices in [_describe_invalid_faces(mesh), too_large]:
        if indices:
            raise GeometryError(
                f"save: {format_name} cannot hold {phrase}. {LOSSLESS_ADVICE}", indices=indices
            )


def _check_replaceable(path: Path, suffix: str) -> None:
    """Raise FileExistsError if there is a file with something in it that `save` could not write."""
    if not os.path.isfile(path) or _fingerprint(path) in _written_files:
        return
    try:
        with np.errstate(all="ignore"):
            old = FORMAT_BY_SUFFIX[suffix].read(open_source(path, suffix))
    except FileFormatError as error:
        if path.stat().st_size < _MIN_MODEL_BYTES:
            return
        reason = f"cannot be read ({error.cause}), so replacing it might lose what it holds"
    except PermissionError:
        reason = "may not be read, so replacing it might lose what it holds"
    else:
        items = old if isinstance(old, list) else [old]
        if not (omitted := dict.fromkeys(phrase for item in items for phrase in item.omitted)):
            return
        reason = f"holds what cannot be written, and replacing it would lose that: {', '.join(omitted)}"
    raise FileExistsError(f"save: {str(path)!r} {reason}. Save under another name, or pass overwrite=True.")


def _remember_written(path: Path) -> None:
    if len(_written_files) >= _MAX_WRITTEN_FILES:
        _written_files.clear()
    with contextlib.suppress(OSError):  # Another program may have moved it already.
        _written_files.add(_fingerprint(path))


def _fingerprint(path: Path) -> tuple[int, ...]:
    """A value that changes whenever the file does."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
