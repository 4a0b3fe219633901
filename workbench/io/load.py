"""From a file to a Mesh: the steps that all formats share."""

import codecs
import numbers
import posixpath
import zipfile
from functools import partial
from pathlib import Path, PurePath
from typing import cast

import numpy as np
import torch

from workbench.checks import counted, preview
from workbench.dispatch.seams import find_seams
from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnsLike, as_column_choice
from workbench.io.contents import Contents
from workbench.io.files import File, file_name, file_path, read_file_object
from workbench.io.linked_files import with_source_folder
from workbench.io.precision import cast_vertices
from workbench.io.registry import FORMAT_BY_SUFFIX, SUFFIXES, choose_suffix, split_suffix
from workbench.io.source import COMPRESSIONS, Archive, NoGeometryError, Source, decompress, read_linked_file
from workbench.io.text import encoding_hint, validate_encoding
from workbench.io.weld import weld_vertices
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import TensorLike, as_tensor

_DEFAULT_MAX_BYTES = 2**30


def load(
    path: File,
    *,
    format: str | None = None,
    dtype: torch.dtype | None = None,
    weld: bool | None = None,
    key: str | None = None,
    encoding: str | None = None,
    columns: ColumnsLike | None = None,
    max_unpacked_bytes: int = _DEFAULT_MAX_BYTES,
) -> Mesh:
    """Read a mesh or a point cloud as it is written: the same vertices in the same order, defects included.

    Reads these formats, also inside .gz, .bz2, .xz and .zip:

    - Meshes: OBJ, PLY, STL, OFF, VTK (.vtk, .vtp, .vtu, .vts), GIFTI, and FreeSurfer's surfaces.
    - Clouds: PCD, LAS, LAZ, the .bin of KITTI and nuScenes, and COLMAP's points3D.
    - Tables: XYZ, CSV, TXT and PTS.
    - Arrays: NPY, NPZ and PT.
    - Scenes: glTF, 3MF, COLLADA, 3DXML and XAML.

    Some need an optional library, and the error then gives the command that installs it. Polygons become
    triangles, in the file's order. No code in a file is run, and nothing is fetched from a network or from
    outside the file's folder.

    Args:
        path: A path, or a file object, which is read from its current position and left open.
        format: An extension such as "ply" or "obj.gz". The default is that of the file's name.
        dtype: The vertices' dtype. None gives float32, or float64 where rounding to float32 would visibly
            move them, as it does georeferenced data. LAS gives float64, and an NPZ from `save` its own dtype.
        weld: Whether to merge vertices at exactly the same position. By default only STL and COLLADA are
            welded, which come with three separate vertices for every triangle.
        key: Where there is a choice, the array of an NPZ or PT file that holds the positions, or the member
            of a ZIP archive to read.
        encoding: The encoding of the file's text, such as "cp1251". The default is UTF-8, and a byte order
            mark takes precedence. Only the names of columns have to decode.
        columns: The names of a table's or an array's columns, in place of its own: `["id", "x", "y", "z"]`
            or "id x y z". None or "_" skips a column, and a last `...` stands for all the rest. Three
            indices or three of the header's names choose x, y and z, as does `{"x": 1, "y": 2, "z": "H"}`.
        max_unpacked_bytes: A file that would unpack to more than this is refused. The default is 1 GiB.

    Returns:
        A mesh with verts (V, 3) and faces (F, 3) or None. Its `vertex_data` has the file's "colors" (V, 3)
        or (V, 4) from 0 to 1, "normals" (V, 3), "uv" (V, 2), and other properties under their own names.
        `face_data` has the same for faces and corners, and `metadata` the names of materials and groups.
        Its `up_axis` is "y" or "z" if the format says which way is up.
        Arrays with a batch dimension give verts (N, V, 3), or a MeshBatch if the items differ in topology.

    Raises:
        FileFormatError: The file is broken, ambiguous or of another format. It names the line and the cause.

    Example:
        >>> from io import StringIO
        >>> wb.load(StringIO("v 0 0 0\\nv 1 0 0\\nv 1 1 0\\nv 0 1 0\\nf 1 2 3 4\\n"), format="obj").faces
        tensor([[0, 1, 2],
                [0, 2, 3]])
    """
    if file_path(path) is None and not hasattr(path, "read"):
        raise TypeError(
            f"load: path must be a str, a Path or a file such as a BytesIO, not {type(path).__name__}."
        )
    if isinstance(path, zipfile.ZipFile):  # Its `read` takes the name of a member.
        raise TypeError("load: path cannot be a ZipFile. Pass its path, or a member: archive.open(name).")
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"load: dtype must be a floating-point torch dtype or None, not {dtype!r}.")
    if weld is not None and not isinstance(weld, bool):
        raise TypeError(f"load: weld must be True, False or None, not {weld!r}. Welding takes no tolerance.")
    if key is not None and not isinstance(key, str):
        raise TypeError(f"load: key must be a str or None, not {key!r}.")
    if not isinstance(max_unpacked_bytes, numbers.Real) or not max_unpacked_bytes > 0:
        raise ValueError(f"load: max_unpacked_bytes must be a positive number, not {max_unpacked_bytes!r}.")
    encoding = validate_encoding("load", encoding)
    column_choice = as_column_choice("load", columns)
    # NaN, infinity and overflow are data here, not events to warn of.
    with np.errstate(all="ignore"):
        try:
            max_bytes = int(min(max_unpacked_bytes, 2**62))  # It may be infinity.
            source = open_source(path, format, key, encoding, max_bytes)
            result = _run_reader(source._replace(columns=column_choice))
        except FileFormatError as error:
            raise FileFormatError(error.cause, file_name(path), error.line) from error.__cause__
        items = result if isinstance(result, list) else [result]
        items = [with_source_folder(item, source.folder) for item in items]
        if weld or (weld is None and FORMAT_BY_SUFFIX[source.suffix].is_triangle_soup):
            items = [weld_vertices(item) for item in items]
        if dtype is None and items and all(item.keeps_dtype for item in items):
            dtype = torch.float64 if any(item.verts.dtype == np.float64 for item in items) else torch.float32
        meshes = list(map(_as_mesh, items, cast_vertices([item.verts for item in items], dtype)))
    # Only array files give a MeshBatch. Declaring the union would make every other caller narrow it.
    return cast(Mesh, MeshBatch(meshes)) if isinstance(result, list) else meshes[0]


def open_source(
    file: File,
    format: str | None,
    key: str | None = None,
    encoding: str = "utf-8",
    max_bytes: int = _DEFAULT_MAX_BYTES,
) -> Source:
    """Read the bytes of one model, through compression and archives. The arguments are those of `load`."""
    path = file_path(file)
    suffix, compression = choose_suffix("load", file_name(file), format)
    _check_suffix(suffix, path, key)
    name = PurePath(format if format and "." in format[1:] else file_name(file) or "")
    name = PurePath(name.stem) if name.suffix.lower() in COMPRESSIONS else name
    if path:
        data = path.read_bytes()
    else:
        data, is_text = read_file_object(file, max_bytes)
        encoding = "utf-8" if is_text else encoding
        if is_text and data.startswith(b"<?xml"):
            data = codecs.BOM_UTF8 + data  # The mark overrides the declared encoding, which no longer holds.
        if compression and not data.startswith(COMPRESSIONS[compression].signature):
            compression = ""  # gzip.open decompresses a file, but keeps its name.
    _check_has_content(data)
    has_arbitrary_header = suffix != ".zip" and FORMAT_BY_SUFFIX[suffix].has_arbitrary_header
    if not compression and not has_arbitrary_header and data.startswith(COMPRESSIONS[".gz"].signature):
        compression = ".gz"  # A download may be compressed without a suffix that says so.
    if compression:
        data = decompress(data, compression, max_bytes)
    folder = path.parent if path else None
    read_linked = partial(read_linked_file, folder)
    if suffix == ".zip":
        archive = Archive(data, max_bytes)
        member = _choose_member(archive.names, key)
        data, suffix, key = archive.read(member), split_suffix(member)[0], None
        name = PurePath(member)
        read_linked = partial(archive.read_linked_file, posixpath.dirname(member))
        # Normalizing keeps the folder inside the archive, even if the member's name contains "..".
        folder = Path(f"{path}{posixpath.normpath(f'/{member}')}").parent if path else None
    _check_has_content(data)
    return Source(data, suffix, max_bytes, read_linked, folder, key, encoding, name=name.name)


def _check_suffix(suffix: str, path: Path | None, key: str | None) -> None:
    """Raise, before anything is read, for a folder, an unknown format, or a `key` that does not apply."""
    if path and path.is_dir():
        raise IsADirectoryError(f"load: {str(path)!r} is a folder. Load the files in it one by one.")
    if suffix in (".tar", ".tgz") and path is None:  # A member may have its archive's name.
        raise FileFormatError("tar archives are not read; for a member of one, pass its name as format=")
    if suffix not in SUFFIXES:
        if path:
            path.stat()  # A mistyped name is better reported as missing than as unsupported.
        kind = f"{suffix} files" if suffix else "a file whose name does not give its format"
        raise FileFormatError(
            f"cannot read {kind}; the supported extensions are {', '.join(SUFFIXES)}, "
            f'and each of them before {", ".join(COMPRESSIONS)}; name one with format=, as in format="ply"'
        )
    if key is not None and suffix != ".zip" and not FORMAT_BY_SUFFIX[suffix].has_keys:
        raise ValueError(f"load: key chooses an array or an archive's member, and a {suffix} file has none.")


def _check_has_content(data: bytes) -> None:
    if not data or data.isspace():
        raise FileFormatError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FileFormatError("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")


def _choose_member(names: list[str], key: str | None) -> str:
    """The member of a ZIP archive that `key` names, or else the only one that is a model."""
    suffixes = {name: split_suffix(name) for name in names}
    models = [
        name for name, (suffix, packed) in suffixes.items() if suffix in FORMAT_BY_SUFFIX and not packed
    ]
    models = [name for name in models if not PurePath(name).name.startswith("._")]  # macOS adds these.
    if key in models:
        return key
    # Beside a mesh, a text file is its license, and a .bin file its buffer.
    candidates = [name for name in models if suffixes[name][0] not in (".txt", ".bin")] or models
    if key is None and len(candidates) == 1:
        return candidates[0]
    if not models:
        raise NoGeometryError("the archive holds no file of a supported format")
    listing = f"{counted(len(models), 'model')} ({preview([repr(name) for name in models], 10)})"
    raise FileFormatError(f"the archive holds {listing}; choose one with key=")


def _run_reader(source: Source) -> Contents | list[Contents]:
    file_format = FORMAT_BY_SUFFIX[source.suffix]
    if source.columns is not None and not file_format.has_columns:
        raise ValueError(
            f"load: columns names the columns of a table or an array. A {source.suffix} file says itself "
            "what its values mean, so leave columns out."
        )
    try:
        return file_format.read(source)
    except FileFormatError as error:
        if file_format.has_text:
            error.cause += encoding_hint(source.data, error.cause)
        raise


def _as_mesh(contents: Contents, verts: torch.Tensor) -> Mesh:
    """A Mesh with the positions `verts`. They may be rounded, so seams are found among the file's own."""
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
        up_axis=contents.up_axis,
    )
