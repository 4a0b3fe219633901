"""Helping `pickle.load` and `torch.load` to find the class behind a stored name."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from torch.serialization import add_safe_globals

from workbench.checkpoints.migration import PUBLIC_CLASSES, REMOVED_CLASSES, REMOVED_MODULES
from workbench.forking import delay_forks


def install_removed_modules() -> None:
    """Let pickle import the modules that release 0.1.0 stored the names of, and that no longer exist.

    Python looks in `sys.modules` again after it has imported a module's parents. So this also serves a pickle
    that is itself the cause of `import workbench`, and no import hook is needed.
    """
    for name in REMOVED_MODULES:
        module = module_from_spec(ModuleSpec(name, loader=None))
        vars(module)["__getattr__"] = old_name_getter(name)
        sys.modules[name] = module


def old_name_getter(module: str) -> Callable[[str], type]:
    """A `__getattr__` for `module` that finds the classes which release 0.1.0 defined there."""

    def get_class(name: str) -> type:
        old_name = f"{module}.{name}"
        if old_name in REMOVED_CLASSES:
            return REMOVED_CLASSES[old_name]
        for public_name, migration in PUBLIC_CLASSES.items():
            if migration.old_name == old_name:
                return _import_class(public_name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return get_class


def allow_weights_only_loading() -> None:
    """Let `torch.load`, with its default `weights_only=True`, rebuild every public class under every name.

    torch must be given each class beforehand, but importing them all would make `import workbench` three
    times as slow. A class that is not imported yet is represented by a proxy, which imports it on first use.
    """
    allowed: list[Any] = [(cls, old_name) for old_name, cls in REMOVED_CLASSES.items()]
    for public_name, migration in PUBLIC_CLASSES.items():
        cls = _class_if_imported(public_name) or _lazy_proxy(public_name)
        allowed += [(cls, public_name), _with_unique_name(cls, "allowed")]
        if migration.old_name is not None:
            allowed.append((cls, migration.old_name))
    add_safe_globals(allowed)


def _class_if_imported(public_name: str) -> type | None:
    module, _, name = public_name.rpartition(".")
    return vars(sys.modules[module]).get(name) if module in sys.modules else None


def _import_class(public_name: str) -> Any:
    module, _, name = public_name.rpartition(".")
    with delay_forks():
        return getattr(import_module(module), name)


def _with_unique_name(cls: type, suffix: str) -> tuple[type, str]:
    """An entry for torch's allowlist that neither displaces another nor can be displaced.

    torch keeps one class for each name, and users may add the real class under the name that its proxy has.
    """
    return cls, f"{cls.__module__}.{cls.__name__} ({suffix})"


def _lazy_proxy(public_name: str) -> type:
    """A class that makes instances of the real one. A pickle calls either the class or its `__new__`."""

    def real_class() -> Any:
        cls = _import_class(public_name)
        # torch checks the new object's own class before it restores the state.
        add_safe_globals([_with_unique_name(cls, "imported")])
        return cls

    class ProxyMeta(type):
        def __call__(cls, *args: Any) -> Any:
            return real_class()(*args)

    def new(_: type, *args: Any) -> Any:
        cls = real_class()
        return cls.__new__(cls, *args)

    module, _, name = public_name.rpartition(".")
    return ProxyMeta(name, (), {"__module__": module, "__new__": new})
