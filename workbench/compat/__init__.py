"""PyTorch3D's names over our operators: replace `pytorch3d` by `workbench.compat` in an import.

The subpackages and their modules are named as PyTorch3D 0.7.9 names them. Those with an underscore are ours.
`torch_cluster` stands in for the package of that name.
"""

from workbench.compat import _missing, io, loss, ops, structures, torch_cluster, utils
from workbench.compat._aliasing import alias_as_pytorch3d

__all__ = ["alias_as_pytorch3d", "io", "loss", "ops", "structures", "torch_cluster", "utils"]

__getattr__ = _missing.missing_name_handler(__name__)
