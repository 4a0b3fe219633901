"""Which reader a file's name calls for."""

import os
from collections.abc import Callable
from pathlib import PurePath

from workbench.io.contents import Contents
from workbench.io.obj import read_obj
from workbench.io.ply import read_ply

# A reader raises FileFormatError without a path; `load` adds it.
READERS: dict[str, Callable[[bytes], Contents]] = {".obj": read_obj, ".ply": read_ply}
SUFFIXES = tuple(READERS)


def is_readable(path: str | os.PathLike[str]) -> bool:
    """Whether `load` takes a file of this name, in any letter case. The file is not opened."""
    return PurePath(path).suffix.lower() in SUFFIXES
