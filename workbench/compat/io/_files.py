"""`wb.load` and `wb.save` for what PyTorch3D takes: a path with any extension, or an open file."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeAlias

import torch
from torch import Tensor

from workbench.compat._arguments import as_faces, check_tensor
from workbench.errors import FileFormatError
from workbench.io import save
from workbench.io.files import expand_user, write_atomically
from workbench.mesh import Mesh
from workbench.ops.options import as_count

File: TypeAlias = str | os.PathLike[str] | IO[Any]


@contextmanager
def as_path(function: str, f: File, suffix: str) -> Iterator[Path]:
    """The file's path, or a copy's, ending in `suffix`. Errors name the file as the caller knows it."""
    path = path_of(f)
    try:
        if path and path.suffix.lower() == suffix:
            yield path
            return
        with TemporaryDirectory() as folder:
            copy = Path(folder, f"mesh{suffix}")
            copy.write_bytes(_contents_of(function, f))
            yield copy
    except FileFormatError as error:
        name = f if isinstance(f, str | os.PathLike) else str(getattr(f, "name", "the open file"))
        raise FileFormatError(error.cause, name, error.line) from None


def path_of(f: File) -> Path | None:
    """None for an open file."""
    return Path(expand_user(f)) if isinstance(f, str | os.PathLike) else None


def write(function: str, f: File, suffix: str, mesh: Mesh) -> None:
    if (path := path_of(f)) and path.suffix.lower() == suffix:
        save(mesh, path, overwrite=True)  # As PyTorch3D does
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, f"mesh{suffix}")
        save(mesh, copy)
        data = copy.read_bytes()
    write_bytes(function, f, suffix, data)


def write_bytes(function: str, f: File, suffix: str, data: bytes) -> None:
    if isinstance(f, str | os.PathLike):
        write_atomically([data], Path(expand_user(f)))
        return
    _check_open(function, f, "write")
    # A temporary file is a wrapper, which only its mode gives away.
    mode = getattr(f, "mode", None)
    is_text = isinstance(f, io.TextIOBase) or (
        not isinstance(f, io.IOBase) and isinstance(mode, str) and "b" not in mode
    )
    if is_text and suffix == ".ply":
        raise ValueError(f'{function}: the PLY is binary, so open the file with "wb".')
    f.write(data.decode() if is_text else data)


def as_stored(function: str, verts: Tensor, faces: Tensor | None, decimal_places: int | None) -> Mesh:
    check_tensor(function, "verts", verts, "V", 3)
    if isinstance(faces, Tensor) and faces.numel() == 0:
        faces = None
    if faces is not None:
        check_tensor(function, "faces", faces, "F", 3)
        faces = as_faces(function, faces, torch.device("cpu"))
    mesh = Mesh(verts.detach().cpu(), faces)
    return mesh.with_verts(rounded(function, mesh.verts, decimal_places))


def rounded(function: str, values: Tensor, decimal_places: int | None) -> Tensor:
    """Rounded values are float64, in which their digits are the ones that get written."""
    if decimal_places is None:
        return values
    result = values.double().round(decimals=as_count(function, "decimal_places", decimal_places, 0))
    return torch.where(result.isfinite(), result, values.double())


def refuse_given(function: str, advice: str, **options: Any) -> None:
    """Raise for the first of the options that is not None."""
    for name, value in options.items():
        if value is not None:
            raise NotImplementedError(f"{function}: workbench.compat does not support {name}. {advice}")


def refuse_path_manager(function: str, path_manager: Any) -> None:
    refuse_given(function, "Pass the file that path_manager.open gives.", path_manager=path_manager)


def _contents_of(function: str, f: File) -> bytes:
    if isinstance(f, str | os.PathLike):
        return Path(expand_user(f)).read_bytes()
    _check_open(function, f, "read")
    data = f.read()
    return data.encode() if isinstance(data, str) else data


def _check_open(function: str, f: Any, method: str) -> None:
    if not hasattr(f, method):
        raise TypeError(f"{function}: f must be a path or an open file, not {type(f).__name__}.")
