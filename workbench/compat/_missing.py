"""The error for a name that PyTorch3D may have and this package does not."""

from collections.abc import Callable
from typing import NoReturn

_ALTERNATIVES = {
    "GraphConv": "torch_geometric.nn.GraphConv",
    "IO": "wb.load and wb.save",
    "torus": "wb.examples.torus",
    "transforms": "the package roma, for rotations",
    "vis": "wb.show",
}


def missing_name_handler(package: str) -> Callable[[str], NoReturn]:
    """A module `__getattr__` for `package`, whose AttributeError says what to use instead.

    Only attribute access shows the message. A `from` import replaces it with Python's own ImportError.
    """

    def raise_missing(name: str) -> NoReturn:
        path = f"{package}.{name}".removeprefix("workbench.compat.")
        message = (
            f"workbench.compat does not provide {path}. If PyTorch3D does, keep importing it from pytorch3d: "
            "the two work side by side."
        )
        if name in _ALTERNATIVES:
            message += f" Or see {_ALTERNATIVES[name]}."
        raise AttributeError(message)

    return raise_missing
