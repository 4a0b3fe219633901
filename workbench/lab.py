"""The notebooks that `workbench lab` opens. It never overwrites one, since it may hold the user's work."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from workbench.io import is_readable
from workbench.io.atomic import write_atomically
from workbench.io.paths import expand_user

_FIRST_TUTORIAL = "tour.ipynb"


def copy_tutorials(folder: Path) -> Path:
    """Copy the tutorials that `folder` lacks, and return the one to start with."""
    package = Path(__file__).parent
    shipped = package / "notebooks"  # In a checkout they lie beside the package.
    for source in sorted((shipped if shipped.is_dir() else package.parent / "notebooks").glob("*.ipynb")):
        if _is_free(folder / source.name):
            write_atomically([source.read_bytes()], folder / source.name)
    return folder / _FIRST_TUTORIAL


def notebook_for(file: Path, folder: Path) -> Path:
    """A notebook in `folder` that explores `file`: the one made earlier, or else a new one."""
    file = Path(expand_user(file))
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {str(file)!r}")
    if not is_readable(file):
        raise ValueError(f"{file.name!r} does not have the suffix of a format that wb.load reads")
    file = file.absolute()
    loading = f"mesh = wb.load({str(file.relative_to(folder) if file.is_relative_to(folder) else file)!r})"
    names = (f"{file.stem.lstrip('.')}{'' if n == 1 else f'-{n}'}.ipynb" for n in count(1))
    path = next(folder / name for name in names if _is_free(folder / name) or _holds(folder / name, loading))
    if _is_free(path):
        cells = [f"import workbench as wb\n\n{loading}\nwb.diagnose(mesh)", "lab = wb.explore(mesh)\nlab"]
        write_atomically([json.dumps(_notebook(cells), indent=1).encode()], path)
    return path


def _is_free(path: Path) -> bool:
    return not (path.exists() or path.is_symlink())


def _holds(notebook: Path, code: str) -> bool:
    try:
        return any(code in "".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _notebook(cells: list[str]) -> dict[str, Any]:
    blank: dict[str, Any] = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    return {
        "cells": [{**blank, "id": f"cell-{i}", "source": source} for i, source in enumerate(cells)],
        "metadata": {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
