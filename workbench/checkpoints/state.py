"""What a class uses to be pickled under its public name, with a versioned state."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from workbench.checkpoints.migration import PUBLIC_CLASSES, State

# Increase it when a stored key is removed or changes its meaning, and convert older states in `read_state`.
# Release 0.1.0 stored no version, and counts as format 1.
FORMAT_VERSION = 2

ClassT = TypeVar("ClassT", bound=type)


def public_class(module: str = "workbench") -> Callable[[ClassT], ClassT]:
    """A class decorator that makes pickles name the class by the public `module` that exports it.

    Put it above `@dataclass`, which needs to see the module that defines the class. The price is that
    `inspect.getsource` finds the source of each method, but not that of the whole class.
    """

    def decorate(cls: ClassT) -> ClassT:
        # doctest skips a class whose `__module__` is another module, unless `__test__` lists it.
        vars(sys.modules[cls.__module__]).setdefault("__test__", {})[cls.__name__] = cls
        cls.__module__ = module
        return cls

    return decorate


def make_state(**fields: Any) -> State:
    """The result of a `__getstate__`: these fields and the format version.

    The keys are a file format, so they stay when attributes are renamed. The values must be tensors, numbers,
    strings, None, objects of public classes, or lists, tuples and dicts of those.
    """
    return {"version": FORMAT_VERSION, **fields}


def read_state(cls: type, state: State) -> State:
    """The state that the public class `cls` was given in `__setstate__`, converted to the current format."""
    name = f"{cls.__module__}.{cls.__name__}"
    if "version" not in state:
        return PUBLIC_CLASSES[name].upgrade(state)
    if state["version"] != FORMAT_VERSION:
        # Not an UnpicklingError, which `torch.load` would answer with advice to switch `weights_only` off.
        raise ValueError(
            f"This {name} is stored in format {state['version']!r}, but this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade Mesh Workbench to open it."
        )
    return state
