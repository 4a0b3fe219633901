"""Every kernel is declared in `dispatch.kernels`, and has the same signature on every backend."""

import ast
import inspect
import shutil
from pathlib import Path

import pytest

import workbench as wb
from workbench.dispatch import kernels

PACKAGE = Path(wb.__file__).parent
BACKENDS = ("cpu", "cuda", "portable")

# What a backend offers to `dispatch/` besides its kernels.
NO_KERNELS = {
    "cpu": {
        "chamfer.nearest_both_ways",
        "chamfer.squared_gradient",
        "compilations.on_compilation",
        "cotangents.half_cotangents",
        "cotangents.half_cotangents_backward",
        "edge_list.edge_list",
        "farthest.farthest_packed",
        "fused_smoothing.smooth_backward",
        "fused_smoothing.smooth_with_states",
        "holes.hole_patches",
        "intersections.intersecting_faces",
        "intersections.intersecting_pairs",
        "jit.cache_marks",
        "samples.spread_to_corners",
        "vertex_losses.edge_terms",
        "vertex_losses.laplacian_terms",
        "volume.signed_volume",
    },
    "cuda": {"probe.probe", "neighbors.variant", "packed_neighbors.variant"},
    "portable": set(),
}


def entry_points(folder):
    """The public functions of a backend that nothing in it uses, as "module.function"."""
    defined, used = set(), set()
    for path in folder.glob("*.py"):
        tree = ast.parse(path.read_text())
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        defined |= {f"{path.stem}.{name}" for name in functions if not name.startswith("_")}
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                used |= {f"{node.module.rpartition('.')[2]}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                used.add(f"{node.value.id}.{node.attr}")
            elif isinstance(node, ast.Name):
                used.add(f"{path.stem}.{node.id}")
    return defined - used


def unregistered(folder):
    registered = {f"{kernel.module_name}.{kernel.name}" for kernel in kernels.registered()}
    return entry_points(folder) - registered - NO_KERNELS[folder.name]


def differences(twin, portable):
    """Where `portable` says `object`, each backend has a type of its own."""
    ours, theirs = inspect.signature(twin), inspect.signature(portable)
    if list(ours.parameters) != list(theirs.parameters):
        return ["names"]
    found = [
        name
        for name, parameter in theirs.parameters.items()
        if ours.parameters[name] != parameter
        and ours.parameters[name].replace(annotation=object) != parameter
    ]
    return found if theirs.return_annotation in (object, ours.return_annotation) else [*found, "result"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_kernel_is_registered(backend):
    assert unregistered(PACKAGE / backend) == set()


def test_a_new_module_or_function_is_noticed(tmp_path):
    folder = shutil.copytree(PACKAGE / "portable", tmp_path / "portable")
    (folder / "winding.py").write_text("def search(x): ...\n")
    with (folder / "graph.py").open("a") as file:
        file.write("def boundary(faces): ...\n")
    assert unregistered(folder) == {"winding.search", "graph.boundary"}


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_twins_have_the_signatures_of_portable(backend):
    if backend == "cuda":
        pytest.importorskip("triton")
    for kernel in kernels.registered():
        if backend == "cuda" and kernel.check is None:  # A GPU runs `portable` itself.
            continue
        assert differences(getattr(kernel.module(backend), kernel.name), kernel.portable) == [], kernel.name


def test_a_signature_that_differs_is_noticed():
    def portable(x: int, index: object = None) -> int: ...
    def alike(x: int, index: list | None = None) -> int: ...
    def renamed(y: int, index: object = None) -> int: ...
    def retyped(x: float, index: object = 0) -> float: ...

    assert differences(alike, portable) == []
    assert differences(renamed, portable) == ["names"]
    assert differences(retyped, portable) == ["x", "index", "result"]
