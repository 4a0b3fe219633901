"""Files, read as they are written: the same vertices in the same order, defects included. And saved so."""

from workbench.io.load import load
from workbench.io.registry import SUFFIXES, is_readable
from workbench.io.save import save

__all__ = ["SUFFIXES", "is_readable", "load", "save"]
