"""Pickles and `torch.save` files that outlive changes to the package.

A stored object names only its public class, such as `workbench.Mesh`, and its state is a dict of plain data
with a format version. Files can therefore move, and attributes be renamed, without breaking what users keep.

To make a new public class storable:

1. Decorate it with `@public_class()`.
2. Write `__getstate__` with `make_state` and `__setstate__` with `read_state`. A named tuple or an exception
   needs neither, because it is stored as its documented fields.
3. Add it to `migration.PUBLIC_CLASSES`, which lets `torch.load` open it.
"""

from workbench.checkpoints.loading import allow_weights_only_loading, install_removed_modules, old_name_getter
from workbench.checkpoints.migration import State, upgrade_batch_items
from workbench.checkpoints.state import make_state, public_class, read_state

__all__ = [
    "State",
    "allow_weights_only_loading",
    "install_removed_modules",
    "make_state",
    "old_name_getter",
    "public_class",
    "read_state",
    "upgrade_batch_items",
]
