"""Files, read as they are written: the same vertices in the same order, defects included. And saved so."""

from workbench.io.formats import SUFFIXES, is_readable
from workbench.io.loading import load
from workbench.io.saving import save

__all__ = ["SUFFIXES", "is_readable", "load", "save"]
