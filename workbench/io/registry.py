"""Which reader a file's name calls for."""

import os
from collections.abc import Callable
from pathlib import PurePath

from workbench.io.contents import Contents
from workbench.io.formats.arrays.reader import read_arrays
from workbench.io.formats.dae import read_dae
from workbench.io.formats.gltf.reader import read_gltf
from workbench.io.formats.obj.reader import read_obj
from workbench.io.formats.off import read_off
from workbench.io.formats.pcd import read_pcd
from workbench.io.formats.ply.reader import read_ply
from workbench.io.formats.stl.reader import read_stl
from workbench.io.formats.table.reader import read_table
from workbench.io.formats.three_mf.reader import read_3mf
from workbench.io.formats.via_trimesh import read_with_trimesh
from workbench.io.source import Source
from workbench.io.unpacking import STREAMS

TABLE_SUFFIXES = (".xyz", ".xyzn", ".xyzrgb", ".csv", ".tsv", ".txt", ".asc", ".pts")
ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")
# Formats that hold much else besides geometry
GENERAL_SUFFIXES = (".txt", ".csv", ".tsv", ".asc", *ARRAY_SUFFIXES, ".zip")
# Formats that arrive with separate vertices for every triangle
WELDED_SUFFIXES = (".stl", ".dae", ".zae")

# A reader raises FileFormatError without a path; `load` adds it. A list is a batch of different topologies.
READERS: dict[str, Callable[[Source], Contents | list[Contents]]] = {
    ".obj": read_obj,
    ".ply": read_ply,
    ".stl": read_stl,
    **dict.fromkeys([".off", ".coff", ".noff"], read_off),
    ".pcd": read_pcd,
    **dict.fromkeys(TABLE_SUFFIXES, read_table),
    **dict.fromkeys(ARRAY_SUFFIXES, read_arrays),
    **dict.fromkeys([".glb", ".gltf"], read_gltf),
    ".3mf": read_3mf,
    **dict.fromkeys([".3dxml", ".xaml"], read_with_trimesh),
    **dict.fromkeys([".dae", ".zae"], read_dae),
}
SUFFIXES = (*READERS, ".zip")


def is_readable(path: str | os.PathLike[str]) -> bool:
    """Whether `load` takes a file of this name, such as "a.obj" or "b.PLY.gz". The file is not opened."""
    return split_suffix(path)[0] in SUFFIXES


def split_suffix(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The suffixes of a file's format and of its compression, in lower case. Either may be empty."""
    name = PurePath(PurePath(path).name.lower())
    return (PurePath(name.stem).suffix, name.suffix) if name.suffix in STREAMS else (name.suffix, "")
