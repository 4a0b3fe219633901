"""The arrays in NPY, NPZ and PT files. No code in a file is ever run."""

import math
import pickle
import re
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.source import (
    Archive,
    NoGeometryError,
    Source,
    check_no_trailing_data,
    check_unpacked_size,
    reraise_as_format_error,
    truncation_error,
)
from workbench.mesh import Mesh, MeshBatch

_NPY_START = b"\x93NUMPY"
_MOST_NODES = 1_000_000
_CHECKPOINT_MARK = re.compile(rb"torch\.nn\.modules|state_dict|\w\.weight")


def read_tree(source: Source) -> Any:
    """An array, a Mesh's `Contents`, or dicts and lists of them. None stands for anything else."""
    data = source.data
    if data.startswith(_NPY_START):
        if (array := _npy(data)) is None:
            raise FileFormatError(
                "it holds pickled Python objects, and reading those could run code; "
                "save plain arrays with np.savez"
            )
        return array
    # Both kinds of archive are found under either kind of name.
    archive = Archive(data, source.max_bytes) if data.startswith(b"PK") else None
    if archive is not None and not any(name.endswith("data.pkl") for name in archive.names):
        members = [name for name in archive.names if name.endswith(".npy")]
        return {name.removesuffix(".npy"): _npy(archive.read(name)) for name in members}
    if archive is not None and any(name.endswith("/constants.pkl") for name in archive.names):
        raise NoGeometryError("it holds a TorchScript program, not tensors")
    if archive is None and not data.startswith(b"\x80"):
        raise FileFormatError("this is not a file from np.save, np.savez or torch.save")
    return _Converter(max(source.max_bytes, 2 * len(data))).tree(_unpickled(data))


def _npy(data: bytes) -> np.ndarray | None:
    file, npy = BytesIO(data), np.lib.format
    with reraise_as_format_error("the array's header is damaged or truncated"):
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            return None
        count, start = math.prod(shape), file.tell()
        if min(shape, default=0) < 0 or dtype.itemsize == 0:
            raise FileFormatError(f"the header declares an impossible array: {dtype} of shape {shape}")
        if (size := count * dtype.itemsize) > len(data) - start:
            raise truncation_error(
                f"an array of shape {shape}", f"it needs {size:,} bytes, and {len(data) - start:,} are left"
            )
        check_no_trailing_data(data, start + size)
        return np.frombuffer(data, dtype, count, start).reshape(shape, order="F" if is_fortran else "C")


def _unpickled(data: bytes) -> Any:
    with reraise_as_format_error("torch cannot read it; it may be damaged or truncated"):
        try:
            return torch.load(BytesIO(data), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if not (found := re.search(r"GLOBAL (\S+)", str(error))):
                raise FileFormatError(
                    "its pickle is damaged, or is not one that torch.save writes by default"
                ) from error
            kind = NoGeometryError if _CHECKPOINT_MARK.search(data) else FileFormatError
            raise kind(
                f"it holds a pickled {found[1]!r}, and reading that could run code; "
                "save only tensors, or dicts and lists of them"
            ) from None


class _Converter:
    """Tensors to arrays, within a limit: views and shared objects let a small file stand for a vast one."""

    def __init__(self, limit: int) -> None:
        self._limit, self._bytes, self._nodes = limit, 0, 0

    def tree(self, thing: Any) -> Any:
        with reraise_as_format_error("its tensors cannot be read"):
            return self._converted(thing)

    def _contents(self, mesh: Mesh) -> Contents:
        vertex_data, face_data = (
            {name: array for name, array in self._converted(data).items() if array is not None}
            for data in (mesh.vertex_data, mesh.face_data)
        )
        verts = self._converted(mesh.verts)
        faces = no_faces() if mesh.faces is None else self._converted(mesh.faces)
        seams = self._converted(mesh.seams)
        # A pickle sets a mesh's fields without a check.
        Mesh(verts, faces, vertex_data=vertex_data, face_data=face_data, metadata=mesh.metadata, seams=seams)
        return Contents(verts, faces, vertex_data, face_data, mesh.metadata, seams=seams)

    def _converted(self, thing: Any) -> Any:
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise FileFormatError(f"it holds more than {_MOST_NODES:,} Python objects; save tensors instead")
        if isinstance(thing, Mesh):
            return self._contents(thing)
        if isinstance(thing, Mapping):
            return {str(name): self._converted(value) for name, value in thing.items()}
        if isinstance(thing, list | tuple) and thing and all(type(item) is int for item in thing):
            thing = torch.tensor(thing)  # Lengths are often kept as a list.
        if isinstance(thing, list | tuple | MeshBatch):
            return [self._converted(item) for item in thing]
        if not isinstance(thing, Tensor) or thing.layout != torch.strided or thing.is_complex():
            return None
        self._bytes += thing.numel() * thing.element_size()
        check_unpacked_size(self._bytes, self._limit)
        if thing.is_nested:
            return self._converted(thing.unbind())
        is_narrow_float = thing.is_floating_point() and thing.element_size() < 4
        return (thing.float() if is_narrow_float else thing).numpy(force=True)
