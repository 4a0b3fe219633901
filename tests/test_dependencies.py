"""pyproject.toml declares what the code imports, and the other lists of dependencies agree with it."""

import ast
import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.install.requirements import pin_to_lower_bound, requirements

CHECKOUT = Path(__file__).parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

# The modules whose distribution has another name.
DISTRIBUTIONS = {
    "PIL": "pillow",
    "collada": "pycollada",
    "faiss": "faiss-cpu",
    "igl": "libigl",
    "lzf": "python-neo-lzf",
    "vtkmodules": "vtk",
}
OWN_MODULES = {"benchmarks", "ptx_emulator", "tests", "website", "workbench"}


def names(requirements):
    return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in requirements}


def declared(*extras):
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return names(PROJECT["dependencies"] + optional)


def imported(folder):
    """The distributions that the code in `folder` imports, anywhere in a file."""
    modules = set()
    for path in (CHECKOUT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - OWN_MODULES
    return names(DISTRIBUTIONS.get(package, package) for package in packages)


def test_the_package_imports_exactly_its_dependencies():
    optional = {"laspy", "nibabel", "pycollada", "vtk"}
    assert imported("workbench") - optional - {"triton"} == declared()  # torch installs Triton.
    assert optional <= declared("formats", "las", "neuro", "vtk")


@pytest.mark.parametrize(
    ("folder", "extras"),
    [("tests", ["test"]), ("benchmarks", ["test", "bench"]), ("website", ["test", "docs"])],
)
def test_the_extras_have_what_the_tests_the_benchmarks_and_the_site_import(folder, extras):
    assert imported(folder) - declared(*extras) == set()


def test_everything_declared_is_pinned():
    pinned = names((CHECKOUT / "constraints.txt").read_text().split())
    assert declared(*PROJECT["optional-dependencies"]) - pinned == {PROJECT["name"]}


@pytest.mark.parametrize(
    ("requirement", "pin"),
    [
        ("torch>=2.11,<3", "torch==2.11"),
        ("python-neo-lzf >= 0.3.5", "python-neo-lzf==0.3.5"),
        ("dask[array]>=2025.1; os_name == 'nt'", "dask[array]==2025.1; os_name == 'nt'"),
    ],
)
def test_the_oldest_version_is_the_lower_bound(requirement, pin):
    assert pin_to_lower_bound(requirement) == pin


def test_every_dependency_needs_a_lower_bound():
    assert declared() <= names(line for line in requirements("oldest") if "==" in line)
    with pytest.raises(ValueError, match="'numpy<3' must start with a lower bound"):
        pin_to_lower_bound("numpy<3")


def test_no_dependency_excludes_colabs_version():
    lines = (CHECKOUT / "tests/install/colab.txt").read_text().splitlines()
    colab = dict(line.split("==") for line in lines if not line.startswith("#"))
    shared = [each for each in map(Requirement, PROJECT["dependencies"]) if each.name in colab]
    assert {"anywidget", "ipywidgets", "plotly", "torch"} <= {each.name for each in shared}
    assert [str(each) for each in shared if colab[each.name] not in each.specifier] == []


def test_the_frontends_packages_are_locked_at_exact_versions_and_to_no_registry():
    package, lock = (
        json.loads((CHECKOUT / "frontend" / name).read_text())
        for name in ("package.json", "package-lock.json")
    )
    for name, version in (package["dependencies"] | package["devDependencies"]).items():
        assert lock["packages"][f"node_modules/{name}"]["version"] == version
    assert [name for name, locked in lock["packages"].items() if "resolved" in locked] == []
