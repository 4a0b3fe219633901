"""From a path to a Mesh: the choice of reader, and the steps that all formats share."""

import os
from pathlib import Path

import numpy as np
import torch

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats import READERS
from workbench.io.precision import with_precision
from workbench.io.welding import welded
from workbench.mesh import Mesh


def load(path: str | os.PathLike[str], *, dtype: torch.dtype | None = None, weld: bool | None = None) -> Mesh:
    """Read an OBJ or PLY file as it is written: the same vertices in the same order, defects included.

    Polygons become triangles, in the file's order. A file without faces gives a point cloud.

    Args:
        path: The file. Its extension, in any letter case, chooses the format.
        dtype: The vertices' dtype. None gives float32, or float64 where rounding to float32 would visibly
            move them, as it does georeferenced data.
        weld: Whether to merge vertices at exactly the same position. OBJ and PLY are not welded by default.

    Returns:
        A mesh with verts (V, 3) and faces (F, 3) or None. Its `vertex_data` has the file's "colors" (V, 3)
        or (V, 4) from 0 to 1, "normals" (V, 3), "uv" (V, 2), and other PLY properties under their own names.

    Raises:
        FileFormatError: The file is broken, or of another format. It names the file, the line and the cause.

    Example:
        >>> path = getfixture("tmp_path") / "square.obj"
        >>> _ = path.write_text("v 0 0 0\\nv 1 0 0\\nv 1 1 0\\nv 0 1 0\\nf 1 2 3 4\\n")
        >>> wb.load(path).faces
        tensor([[0, 1, 2],
                [0, 2, 3]])
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load: path must be a str or a Path, not {type(path).__name__}.")
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"load: dtype must be a floating-point torch dtype or None, not {dtype!r}.")
    if weld is not None and not isinstance(weld, bool):
        raise TypeError(f"load: weld must be True, False or None, not {weld!r}. Welding takes no tolerance.")
    # NaN, infinity and overflow are data here, not events to warn of.
    with np.errstate(all="ignore"):
        try:
            contents = _read(Path(path).expanduser())
        except FileFormatError as error:
            raise FileFormatError(error.cause, path, error.line) from None
        verts, faces, vertex_data = welded(contents) if weld else contents
        return Mesh(with_precision(verts, dtype), faces if len(faces) else None, vertex_data=vertex_data)


def _read(path: Path) -> Contents:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        kind = f"{path.suffix} files" if path.suffix else "a file without an extension"
        raise FileFormatError(f"cannot read {kind}; the supported extensions are {', '.join(READERS)}")
    data = path.read_bytes()
    if not data or data.isspace():
        raise FileFormatError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FileFormatError("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    return reader(data)
