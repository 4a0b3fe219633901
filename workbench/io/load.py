"""From a path to a Mesh: the steps that all formats share."""

import numbers
import os
from pathlib import Path
from typing import cast

import numpy as np
import torch

from workbench.dispatch.seams import find_seams
from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnsLike, as_column_choice
from workbench.io.contents import Contents
from workbench.io.linked_files import with_folder
from workbench.io.opening import opened
from workbench.io.paths import expand_user
from workbench.io.precision import with_precision
from workbench.io.registry import ARRAY_SUFFIXES, READERS, TABLE_SUFFIXES, WELDED_SUFFIXES
from workbench.io.source import Source
from workbench.io.text import checked_encoding, encoding_hint
from workbench.io.weld import welded
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import TensorLike, as_tensor


def load(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | None = None,
    weld: bool | None = None,
    key: str | None = None,
    encoding: str | None = None,
    columns: ColumnsLike | None = None,
    max_unpacked_bytes: int = 2**30,
) -> Mesh:
    """Read a mesh or a point cloud as it is written: the same vertices in the same order, defects included.

    Reads OBJ, PLY, STL, OFF, PCD, tables (XYZ, CSV, TXT, PTS), arrays (NPY, NPZ, PT), glTF and trimesh's
    other formats, also inside .gz, .bz2, .xz and .zip. Polygons become triangles, in the file's order. No
    code in a file is run, and nothing is fetched from a network or from outside the file's folder.

    Args:
        path: The file. Its extension, in any letter case, chooses the format.
        dtype: The vertices' dtype. None gives float32, or float64 where rounding to float32 would visibly
            move them, as it does georeferenced data.
        weld: Whether to merge vertices at exactly the same position. By default only STL and COLLADA are
            welded, which come with three separate vertices for every triangle.
        key: Where there is a choice, the array of an NPZ or PT file that holds the positions, or the member
            of a ZIP archive to read.
        encoding: That of the file's text, by any of Python's names, such as "cp1251". The default is UTF-8,
            and a byte order mark comes first. Only the names of columns have to decode.
        columns: The names of a table's or an array's columns, in place of its own: `["id", "x", "y", "z"]`
            or "id x y z". None or "_" skips a column, and a last `...` stands for all the rest. Three
            indices or three of the header's names choose x, y and z, as does `{"x": 1, "y": 2, "z": "H"}`.
        max_unpacked_bytes: A file that would unpack to more than this is refused. The default is 1 GiB.

    Returns:
        A mesh with verts (V, 3) and faces (F, 3) or None. Its `vertex_data` has the file's "colors" (V, 3)
        or (V, 4) from 0 to 1, "normals" (V, 3), "uv" (V, 2), and other properties under their own names.
        `face_data` has the same for faces and corners, and `metadata` the names of materials and groups.
        Arrays with a batch dimension give verts (N, V, 3), or a MeshBatch if the items differ in topology.

    Raises:
        FileFormatError: The file is broken, ambiguous or of another format. It names the file, the line and
            the cause.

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
    if key is not None and not isinstance(key, str):
        raise TypeError(f"load: key must be a str or None, not {key!r}.")
    if not isinstance(max_unpacked_bytes, numbers.Real) or not max_unpacked_bytes > 0:
        raise ValueError(f"load: max_unpacked_bytes must be a positive number, not {max_unpacked_bytes!r}.")
    encoding = checked_encoding("load", encoding)
    choice = as_column_choice("load", columns)
    # NaN, infinity and overflow are data here, not events to warn of.
    with np.errstate(all="ignore"):
        try:
            source = opened(Path(expand_user(path)), key, int(min(max_unpacked_bytes, 2**62)))
            found = _read(source._replace(encoding=encoding, columns=choice))
        except FileFormatError as error:
            raise FileFormatError(error.cause, path, error.line) from error.__cause__
        items = [with_folder(item, source.folder) for item in (found if isinstance(found, list) else [found])]
        weld = source.suffix in WELDED_SUFFIXES if weld is None else weld
        if weld:
            if items[0].verts.ndim > 2:
                raise ValueError(
                    "load: the items of this batch share their faces, so none can be welded alone."
                )
            items = [welded(item) for item in items]
        meshes = [
            _as_mesh(item, verts)
            for item, verts in zip(items, with_precision([item.verts for item in items], dtype), strict=True)
        ]
    # Only array files give a MeshBatch. Declaring the union would make every other caller narrow it.
    return cast(Mesh, MeshBatch(meshes)) if isinstance(found, list) else meshes[0]


def _read(source: Source) -> Contents | list[Contents]:
    if source.columns is not None and source.suffix not in (*TABLE_SUFFIXES, *ARRAY_SUFFIXES):
        raise ValueError(
            f"load: columns names the columns of a table or an array. A {source.suffix} file says itself "
            "what its values mean, so leave columns out."
        )
    try:
        return READERS[source.suffix](source)
    except FileFormatError as error:
        if source.suffix not in ARRAY_SUFFIXES:
            error.cause += encoding_hint(source.data, error.cause)
        raise


def _as_mesh(contents: Contents, verts: torch.Tensor) -> Mesh:
    """`verts` may be rounded, so copies are looked for among the file's own positions."""
    faces = contents.faces if len(contents.faces) else None
    seams: TensorLike | None = None
    if faces is not None:
        seams = find_seams(as_tensor(contents.verts, "verts")) if contents.seams is None else contents.seams
    return Mesh(
        verts,
        faces,
        vertex_data=contents.vertex_data,
        face_data=contents.face_data,
        metadata=contents.metadata,
        seams=seams,
    )
