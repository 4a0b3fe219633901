"""Answering to PyTorch3D's own name, for code that cannot be edited."""

import sys

_PACKAGE = "workbench.compat"
_PARTS = ("io", "loss", "ops", "structures", "utils")


def alias_as_pytorch3d() -> None:
    """Make every later `import pytorch3d` in this process give `workbench.compat`, with its submodules.

    Call it before importing a library that you cannot edit. An installed PyTorch3D is hidden from then on,
    its renderer included. Calling it again does nothing.

    Raises:
        RuntimeError: PyTorch3D itself has been imported already.
    """
    package = sys.modules[_PACKAGE]
    if sys.modules.setdefault("pytorch3d", package) is not package:
        raise RuntimeError(
            "alias_as_pytorch3d: PyTorch3D itself has been imported already. Call this before that import."
        )
    # Without an entry of its own, a submodule would be run again, and its classes would exist twice.
    parts = tuple(f"{_PACKAGE}.{part}." for part in _PARTS)
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(parts):
            sys.modules[name.replace(_PACKAGE, "pytorch3d", 1)] = module
