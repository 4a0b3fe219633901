"""PyTorch3D's names over our operators: replace `pytorch3d` by `workbench.compat` in an import.

The subpackages and their modules are named as PyTorch3D 0.7.9 names them. Those with an underscore are ours.
"""

import sys as _sys

from workbench.compat import _absent, io, loss, ops, structures, utils

__all__ = ["io", "loss", "ops", "structures", "utils"]

_sys.meta_path.append(_absent.Absent)
