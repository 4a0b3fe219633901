"""The table of file formats. To add one, write its module in `formats/` and give it a record in `FORMATS`."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from types import MappingProxyType
from typing import NamedTuple

from workbench.io.contents import Contents
from workbench.io.formats.arrays.npz import encode_npz
from workbench.io.formats.arrays.reader import read_arrays
from workbench.io.formats.colmap import is_colmap_binary, is_colmap_text, read_colmap_binary, read_colmap_text
from workbench.io.formats.dae import read_dae
from workbench.io.formats.freesurfer import SURFACE_NAMES, read_freesurfer
from workbench.io.formats.gifti import read_gifti
from workbench.io.formats.gltf.reader import read_gltf
from workbench.io.formats.gltf.writer import encode_glb
from workbench.io.formats.kitti import read_kitti
from workbench.io.formats.las.header import LAS_PACKAGES, LAZ_PACKAGES
from workbench.io.formats.las.reader import read_las
from workbench.io.formats.las.writer import encode_las
from workbench.io.formats.obj.reader import read_obj
from workbench.io.formats.obj.writer import encode_obj
from workbench.io.formats.off import read_off
from workbench.io.formats.pcd import read_pcd
from workbench.io.formats.ply.reader import read_ply
from workbench.io.formats.ply.writer import encode_ply
from workbench.io.formats.stl import encode_stl, read_stl
from workbench.io.formats.table.reader import read_table
from workbench.io.formats.three_mf.reader import read_3mf
from workbench.io.formats.via_trimesh import read_with_trimesh
from workbench.io.formats.vtk.reader import read_vtk
from workbench.io.source import COMPRESSIONS, Source


class Format(NamedTuple):
    """All that `load` and `save` know about a file format."""

    suffixes: tuple[str, ...]
    # Returns a list for a batch of different topologies. `load` adds the path to its FileFormatError.
    read: Callable[[Source], Contents | list[Contents]]
    # Returns the file in chunks, and a phrase for each thing that it loses, such as "has no place for ...".
    encode: Callable[[Contents], tuple[list[bytes], list[str]]] | None = None
    # As `encode`, for the items of a MeshBatch. With it, `encode` takes batch dimensions too.
    encode_batch: Callable[[list[Contents]], tuple[list[bytes], list[str]]] | None = None
    encode_packages: Mapping[str, str] = MappingProxyType({})  # The modules that `encode` needs, as on PyPI
    names: str | None = None  # A pattern for the whole names, in lower case, of files without its suffixes
    is_lossless: bool = False  # `encode` keeps any coordinate and index, and the names of linked files.
    writes_text: bool = False  # The output can go to a file that is open in text mode.
    can_be_empty: bool = False  # A file may have no vertices.
    is_triangle_soup: bool = False  # Triangles share no vertices, so `load` welds them by default.
    has_columns: bool = False  # The `columns` option of `load` applies.
    has_keys: bool = False  # The `key` option of `load` applies.
    has_text: bool = True  # A wrong `encoding` may be the cause of an error.
    has_arbitrary_header: bool = False  # A file may start with any bytes, even with gzip's signature.
    is_general_purpose: bool = False  # Many such files hold no geometry, which `audit` allows for.


def _read_text(source: Source) -> Contents:
    return read_colmap_text(source) if is_colmap_text(source) else read_table(source)


def _read_bin(source: Source) -> Contents:
    return read_colmap_binary(source) if is_colmap_binary(source) else read_kitti(source)


_ARRAYS = Format(
    (".npy", ".pt", ".pth"),
    read_arrays,
    has_columns=True,
    has_keys=True,
    has_text=False,
    is_general_purpose=True,
)
_LAS = Format(
    (".las",), read_las, encode_las, encode_packages=LAS_PACKAGES, can_be_empty=True, has_text=False
)
FORMATS = (
    Format((".obj",), read_obj, encode_obj, is_lossless=True, writes_text=True),
    Format((".ply",), read_ply, encode_ply, is_lossless=True, can_be_empty=True),
    Format((".stl",), read_stl, encode_stl, is_triangle_soup=True, has_arbitrary_header=True),
    Format((".off", ".coff", ".noff"), read_off),
    Format((".pcd",), read_pcd),
    Format((".xyz", ".xyzn", ".xyzrgb", ".pts"), read_table, has_columns=True),
    Format((".csv", ".tsv", ".txt", ".asc"), _read_text, has_columns=True, is_general_purpose=True),
    Format((".glb",), read_gltf, encode_glb),
    Format((".gltf",), read_gltf),
    Format((".3mf",), read_3mf),
    Format((".3dxml", ".xaml"), read_with_trimesh),
    Format((".dae", ".zae"), read_dae, is_triangle_soup=True),
    _ARRAYS,
    _ARRAYS._replace(
        suffixes=(".npz",), encode=encode_npz, encode_batch=encode_npz, is_lossless=True, can_be_empty=True
    ),
    _LAS,
    _LAS._replace(
        suffixes=(".laz",), encode=partial(encode_las, compress=True), encode_packages=LAZ_PACKAGES
    ),
    Format(
        (".bin",),
        _read_bin,
        has_columns=True,
        has_text=False,
        has_arbitrary_header=True,
        is_general_purpose=True,
    ),
    Format((".vtk", ".vtp", ".vtu", ".vts"), read_vtk),
    Format((".gii",), read_gifti),
    Format((".surf", ".pial", ".white", ".inflated"), read_freesurfer, names=SURFACE_NAMES, has_text=False),
)
FORMAT_BY_SUFFIX = {suffix: record for record in FORMATS for suffix in record.suffixes}
SUFFIXES = (*FORMAT_BY_SUFFIX, ".zip")
WRITABLE_SUFFIXES = tuple(suffix for suffix, record in FORMAT_BY_SUFFIX.items() if record.encode)
COLUMN_SUFFIXES = tuple(suffix for suffix, record in FORMAT_BY_SUFFIX.items() if record.has_columns)
GENERAL_PURPOSE_SUFFIXES = (
    *(suffix for suffix, record in FORMAT_BY_SUFFIX.items() if record.is_general_purpose),
    ".zip",
)


def is_readable(path: str | os.PathLike[str]) -> bool:
    """Whether `load` takes a file of this name, such as "a.obj" or "b.PLY.gz". The file is not opened."""
    return split_suffix(path)[0] in SUFFIXES


def split_suffix(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The suffixes of a file's format and of its compression, in lower case. Either may be empty."""
    name = PurePath(PurePath(path).name.lower())
    name, compression = (PurePath(name.stem), name.suffix) if name.suffix in COMPRESSIONS else (name, "")
    by_name = (each.suffixes[0] for each in FORMATS if each.names and re.fullmatch(each.names, name.name))
    return next(by_name, name.suffix), compression


def choose_suffix(function: str, name: str | None, format: str | None) -> tuple[str, str]:
    """`split_suffix` of the caller's `format`, such as "ply" or "scan.ply.gz", or else of the file's name."""
    if format is not None and not isinstance(format, str):
        raise TypeError(f"{function}: format must be a str or None, not {format!r}.")
    return split_suffix(name or "") if format is None else split_suffix(f"file.{format}")
