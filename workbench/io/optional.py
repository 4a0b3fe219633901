"""The check that a format's optional libraries are installed."""

from collections.abc import Mapping
from importlib.util import find_spec

from workbench.errors import FileFormatError


def install_command(packages: Mapping[str, str]) -> str | None:
    """The command that installs what is missing, or None. `packages` maps each module to its name on PyPI."""
    missing = [package for module, package in packages.items() if not find_spec(module)]
    return f"pip install {' '.join(missing)}" if missing else None


def require_packages(suffix: str, packages: Mapping[str, str]) -> None:
    """Raise unless every module that is needed to read a format can be imported."""
    if command := install_command(packages):
        raise FileFormatError(f"reading {suffix} files needs `{command}`")
