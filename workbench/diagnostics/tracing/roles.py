"""Whose code a stack frame runs, which decides whose fault a NaN is and which line the error shows."""

import sysconfig
from enum import Enum, auto
from functools import cache
from pathlib import Path

import torch


class Role(Enum):
    """What a source file is to the NaN tracer."""

    # The user's own code. The error points at its lines.
    USER = auto()
    # An installed third-party package. The error shows its line in front of the user's.
    LIBRARY = auto()
    # torch's gradient scaler, under which gradients overflow by design.
    GRAD_SCALER = auto()
    # Code of this package that computes for the user. A NaN that it makes is an error at the user's line.
    # A NaN that it is given gets no warning, because `nan_policy` deals with that.
    OPERATOR = auto()
    # Code of this package whose job includes broken data. No NaN that it makes is an error.
    INSPECTOR = auto()
    # Code that acts for its caller, whose role counts instead: torch, the standard library, shared helpers.
    TRANSPARENT = auto()


# The role of every module and folder at the top of this package. A longer name overrides its folder's role.
PACKAGE_ROLES = {
    "__init__": Role.TRANSPARENT,
    "__main__": Role.INSPECTOR,
    "checkpoints": Role.TRANSPARENT,
    "checks": Role.TRANSPARENT,
    "cli": Role.INSPECTOR,
    "compat": Role.OPERATOR,
    "cpu": Role.OPERATOR,
    "cuda": Role.OPERATOR,
    "diagnostics": Role.INSPECTOR,
    "diagnostics.tracing": Role.TRANSPARENT,  # Its frames are on top of every stack that it reads.
    "dispatch": Role.OPERATOR,
    "errors": Role.TRANSPARENT,
    "examples": Role.INSPECTOR,  # `examples.damaged` makes NaN on purpose.
    "fitting": Role.OPERATOR,
    "forking": Role.TRANSPARENT,
    "info": Role.INSPECTOR,
    "io": Role.INSPECTOR,
    "lab": Role.INSPECTOR,
    "mesh": Role.OPERATOR,
    "ops": Role.OPERATOR,
    "portable": Role.OPERATOR,
    "problems": Role.OPERATOR,
    "torch_internals": Role.TRANSPARENT,
    "view": Role.INSPECTOR,
}

_PACKAGE_DIR = Path(__file__).parents[2]
_TORCH_DIR = Path(torch.__file__).parent
_STDLIB_DIR = Path(sysconfig.get_path("stdlib"))


@cache
def role_of(filename: str) -> Role:
    """The role of the code in a source file, named as a code object's `co_filename` names it."""
    path = Path(filename)
    if path.is_relative_to(_PACKAGE_DIR):
        return _role_in_package(path.relative_to(_PACKAGE_DIR).with_suffix("").parts)
    if path.is_relative_to(_TORCH_DIR):
        return Role.GRAD_SCALER if path.name.endswith("grad_scaler.py") else Role.TRANSPARENT
    if {"site-packages", "dist-packages"} & set(path.parts):
        return Role.LIBRARY
    if path.is_relative_to(_STDLIB_DIR) or filename.startswith("<frozen"):
        return Role.TRANSPARENT
    return Role.USER


def _role_in_package(module_path: tuple[str, ...]) -> Role:
    for length in range(len(module_path), 0, -1):
        if role := PACKAGE_ROLES.get(".".join(module_path[:length])):
            return role
    return Role.OPERATOR  # The strictest role that ours can have. A test asks for new modules to be listed.
