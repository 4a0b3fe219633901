"""The notebooks that `workbench lab` opens. None is ever overwritten, since it may hold the user's work.

nbformat is imported inside the functions: it takes a second to load, and the other commands do not need it.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from workbench.io import is_readable
from workbench.io.files import expand_user, write_atomically

_FIRST_TUTORIAL = "tour.ipynb"
_KERNELSPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}


def copy_tutorials(folder: Path) -> Path:
    """Copy the tutorials that `folder` lacks, and return the one to start with."""
    for source in sorted(_tutorial_folder().glob("*.ipynb")):
        if _is_unused(folder / source.name):
            write_atomically([source.read_bytes()], folder / source.name)
    return folder / _FIRST_TUTORIAL


def notebook_for(file: Path, folder: Path) -> Path:
    """A notebook in `folder` that explores the mesh in `file`: the one made earlier, or else a new one."""
    file = Path(expand_user(file))
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {str(file)!r}")
    if not is_readable(file):
        raise ValueError(f"{file.name!r} does not have the suffix of a format that wb.load reads")
    file = file.absolute()
    if file.is_relative_to(folder):
        file = file.relative_to(folder)
    load_statement = f"mesh = wb.load({str(file)!r})"
    candidates = _numbered_paths(folder, file.stem.lstrip("."))
    path = next(path for path in candidates if _is_unused(path) or _has_code(path, load_statement))
    if _is_unused(path):
        first_cell = f"import workbench as wb\n\n{load_statement}\nwb.diagnose(mesh)"
        _write_notebook([first_cell, "lab = wb.explore(mesh)\nlab"], path)
    return path


def _tutorial_folder() -> Path:
    """A wheel has the notebooks inside the package, and a checkout has them beside it."""
    package = Path(__file__).parent
    installed = package / "notebooks"
    return installed if installed.is_dir() else package.parent / "notebooks"


def _numbered_paths(folder: Path, stem: str) -> Iterator[Path]:
    """`stem.ipynb`, `stem-2.ipynb`, `stem-3.ipynb` and so on, without end."""
    yield folder / f"{stem}.ipynb"
    for number in count(2):
        yield folder / f"{stem}-{number}.ipynb"


def _is_unused(path: Path) -> bool:
    return not (path.exists() or path.is_symlink())


def _has_code(path: Path, code: str) -> bool:
    """Whether `path` is a notebook with `code` in one of its cells."""
    import nbformat

    try:
        return any(code in cell.source for cell in nbformat.read(path, as_version=4).cells)
    except Exception:  # nbformat raises errors of many types for a file that is not a notebook.
        return False


def _write_notebook(cell_sources: list[str], path: Path) -> None:
    import nbformat

    cells = [nbformat.v4.new_code_cell(source) for source in cell_sources]
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNELSPEC})
    write_atomically([nbformat.writes(notebook).encode()], path)
