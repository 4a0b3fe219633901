"""Argument handling that the OBJ and PLY functions share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import as_faces, check_tensor
from workbench.errors import FileFormatError
from workbench.io.files import File, file_name, file_path
from workbench.mesh import Mesh
from workbench.ops.options import as_count


def check_file(function: str, f: File, method: str) -> None:
    """Raise unless `f` is a path, or an object with the `method` "read" or "write"."""
    if file_path(f) is None and not hasattr(f, method):
        raise TypeError(f"{function}: f must be a path or an open file, not {type(f).__name__}.")


@contextmanager
def name_file_in_errors(f: File) -> Iterator[None]:
    try:
        yield
    except FileFormatError as error:
        raise FileFormatError(error.cause, file_name(f) or "the open file", error.line) from None


def mesh_to_save(function: str, verts: Tensor, faces: Tensor | None, decimal_places: int | None) -> Mesh:
    """The arguments as a mesh on the CPU, with rounded vertices."""
    check_tensor(function, "verts", verts, "V", 3)
    if isinstance(faces, Tensor) and faces.numel() == 0:
        faces = None
    if faces is not None:
        check_tensor(function, "faces", faces, "F", 3)
        faces = as_faces(function, faces, torch.device("cpu"))
    mesh = Mesh(verts.detach().cpu(), faces)
    return mesh.with_verts(round_decimals(function, mesh.verts, decimal_places))


def round_decimals(function: str, values: Tensor, decimal_places: int | None) -> Tensor:
    """Round in float64, so that the writer prints just the digits that were asked for."""
    if decimal_places is None:
        return values
    result = values.double().round(decimals=as_count(function, "decimal_places", decimal_places, 0))
    return torch.where(result.isfinite(), result, values.double())


def reject_options(function: str, advice: str, **options: Any) -> None:
    """Raise for the first of the unsupported options that is not None."""
    for name, value in options.items():
        if value is not None:
            raise NotImplementedError(f"{function}: workbench.compat does not support {name}. {advice}")


def reject_path_manager(function: str, path_manager: Any) -> None:
    reject_options(function, "Pass the file that path_manager.open gives.", path_manager=path_manager)
