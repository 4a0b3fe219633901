"""Loading and saving meshes, with the same vertices in the same order, defects included.

`load` turns a file into a `Source`, and the reader of its format turns that into `Contents`, which become a
Mesh. `save` gives `Contents` to a writer. `registry.py` lists the formats, whose code is in `formats/`.
"""

from workbench.io.load import load
from workbench.io.registry import SUFFIXES, is_readable
from workbench.io.save import save

__all__ = ["SUFFIXES", "is_readable", "load", "save"]
