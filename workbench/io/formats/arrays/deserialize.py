"""Deserializes NPY, NPZ and PT files into NumPy arrays. No code in a file is ever run."""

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

_NPY_MAGIC = b"\x93NUMPY"
_MAX_OBJECTS = 1_000_000
_MODEL_CHECKPOINT = re.compile(rb"torch\.nn\.modules|state_dict|\w\.weight")


def deserialize(source: Source) -> Any:
    """An array, the `Contents` of a stored Mesh, or dicts and lists of them. Other objects become None."""
    data = source.data
    if data.startswith(_NPY_MAGIC):
        if (array := _read_npy(data)) is None:
            cause = "it holds pickled Python objects, and reading those could run code"
            raise FileFormatError(f"{cause}; save plain arrays with np.savez")
        return array
    # np.savez and torch.save both write ZIP archives, and the file's suffix does not reliably say which.
    archive = Archive(data, source.max_bytes) if data.startswith(b"PK") else None
    if archive is not None and not any(name.endswith("data.pkl") for name in archive.names):
        members = [name for name in archive.names if name.endswith(".npy")]
        return {name.removesuffix(".npy"): _read_npy(archive.read(name)) for name in members}
    if archive is not None and any(name.endswith("/constants.pkl") for name in archive.names):
        raise NoGeometryError("it holds a TorchScript program, not tensors")
    if archive is None and not data.startswith(b"\x80"):
        raise FileFormatError("this is not a file from np.save, np.savez or torch.save")
    with reraise_as_format_error("its tensors cannot be read"):
        return _ArrayConverter(max(source.max_bytes, 2 * len(data))).convert(_torch_load(data))


def _read_npy(data: bytes) -> np.ndarray | None:
    """The array in an NPY file, or None if it holds pickled objects."""
    file, npy = BytesIO(data), np.lib.format
    with reraise_as_format_error("the array's header is damaged or truncated"):
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            return None
        count, start = math.prod(shape), file.tell()
        if min(shape, default=0) < 0 or dtype.itemsize == 0:
            raise FileFormatError(f"the header declares an impossible array: {dtype} of shape {shape}")
        if (size := count * dtype.itemsize) > len(data) - start:
            detail = f"it needs {size:,} bytes, and {len(data) - start:,} are left"
            raise truncation_error(f"an array of shape {shape}", detail)
        check_no_trailing_data(data, start + size)
        return np.frombuffer(data, dtype, count, start).reshape(shape, order="F" if is_fortran else "C")


def _torch_load(data: bytes) -> Any:
    with reraise_as_format_error("torch cannot read it; it may be damaged or truncated"):
        try:
            return torch.load(BytesIO(data), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if not (found := re.search(r"GLOBAL (\S+)", str(error))):
                cause = "its pickle is damaged, or is not one that torch.save writes by default"
                raise FileFormatError(cause) from error
            error_type = NoGeometryError if _MODEL_CHECKPOINT.search(data) else FileFormatError
            cause = f"it holds a pickled {found[1]!r}, and reading that could run code"
            raise error_type(f"{cause}; save only tensors, or dicts and lists of them") from None


class _ArrayConverter:
    """Converts tensors to arrays within a size limit. Views and shared objects can make a small file huge."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._num_bytes, self._num_objects = max_bytes, 0, 0

    def _convert_mesh(self, mesh: Mesh) -> Contents:
        vertex_data, face_data = (
            {name: array for name, array in self.convert(data).items() if array is not None}
            for data in (mesh.vertex_data, mesh.face_data)
        )
        verts = self.convert(mesh.verts)
        faces = no_faces() if mesh.faces is None else self.convert(mesh.faces)
        seams = self.convert(mesh.seams)
        # Unpickling skips the checks of Mesh's constructor, so they are run here.
        Mesh(
            verts,
            faces,
            vertex_data=vertex_data,
            face_data=face_data,
            metadata=mesh.metadata,
            seams=seams,
            up_axis=mesh.up_axis,
        )
        return Contents(
            verts, faces, vertex_data, face_data, mesh.metadata, seams=seams, up_axis=mesh.up_axis
        )

    def convert(self, value: Any) -> Any:
        self._num_objects += 1
        if self._num_objects > _MAX_OBJECTS:
            raise FileFormatError(f"it holds more than {_MAX_OBJECTS:,} Python objects; save tensors instead")
        if isinstance(value, Mesh):
            return self._convert_mesh(value)
        if isinstance(value, Mapping):
            return {str(name): self.convert(item) for name, item in value.items()}
        if isinstance(value, list | tuple) and value and all(type(item) is int for item in value):
            value = torch.tensor(value)  # Lengths are often kept as a list.
        if isinstance(value, list | tuple | MeshBatch):
            return [self.convert(item) for item in value]
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_complex():
            return None
        self._num_bytes += value.numel() * value.element_size()
        check_unpacked_size(self._num_bytes, self._max_bytes)
        if value.is_nested:
            return self.convert(value.unbind())
        is_narrow_float = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow_float else value).numpy(force=True)
