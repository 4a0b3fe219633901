"""Reading files as they are written: the same vertices in the same order, defects included."""

from workbench.io.formats import SUFFIXES, is_readable
from workbench.io.loading import load

__all__ = ["SUFFIXES", "is_readable", "load"]
