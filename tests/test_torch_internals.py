"""The package names torch's private parts in one module, and its operators work without any of them."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from workbench import torch_internals

PACKAGE = Path(torch_internals.__file__).parent

# Torch itself needs these parts, so they are hidden from `torch_internals` alone, while it is imported.
HIDING = """
import importlib, re, sys
import torch
from torch.autograd import forward_ad

class Without:
    def __init__(self, real, path):
        self.__dict__.update(real=real, path=path)
    def __getattr__(self, name):
        path = f"{self.path}.{name}"
        if re.search(sys.argv[1], path):
            raise AttributeError(name)
        return getattr(self.real, name)

def import_module(name, package=None, real=importlib.import_module):
    is_ours = sys._getframe(1).f_globals["__name__"] == "workbench.torch_internals"
    return Without(real(name), name) if is_ours else real(name, package)

importlib.import_module = import_module
import workbench as wb
from workbench import torch_internals
torch_internals.forward_ad = Without(forward_ad, "forward_ad")
"""

OPERATORS = """
assert torch_internals.MISSING or not hasattr(torch_internals.forward_ad, "_current_level")
torch.manual_seed(0)
query, points = torch.rand(2, 20, 3, dtype=torch.float64), torch.rand(2, 30, 3, dtype=torch.float64)

def ours(query, points=points):
    return wb.knn(query, points, 3).dists

def brute_force(query):
    return (query[:, :, None] - points[:, None]).norm(dim=-1).topk(3, largest=False).values

def check_derivatives(f, g, x):
    torch.testing.assert_close(f(x), g(x))
    x = x.clone().requires_grad_()
    torch.testing.assert_close(*[torch.autograd.grad(h(x).square().sum(), x) for h in (f, g)])
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), torch.rand_like(x))
        torch.testing.assert_close(*[forward_ad.unpack_dual(h(dual)).tangent for h in (f, g)])

check_derivatives(ours, brute_force, query)
torch.testing.assert_close(torch.vmap(ours)(query, points), brute_force(query))
check_derivatives(
    lambda x: wb.chamfer(x, points, one_way=True), lambda x: brute_force(x)[..., 0].square().mean(), query
)
corners, face = query[0, :3], [[0, 1, 2]]
check_derivatives(
    lambda x: wb.edge_loss((x, face)), lambda x: (x - x.roll(1, 0)).square().sum(1).mean(), corners
)
check_derivatives(
    lambda x: wb.laplacian_smooth((x, face), steps=1).verts, lambda x: (x + x.sum(0)) / 4, corners
)
heights = wb.sample_surface(wb.Mesh([[0, 0, 2], [1, 0, 2], [0, 1, 2]], face), 5).points[:, 2]
assert heights.tolist() == [2] * 5

query[1, 4, 0] = torch.nan
try:
    ours(query)
except wb.GeometryError as error:
    assert (list(error.items), list(error.indices)) == ([1], [4])
else:
    raise AssertionError("The NaN went unnoticed.")
"""


def run_without(pattern, program):
    command = [sys.executable, "-c", HIDING + program, pattern]
    return subprocess.run(command, capture_output=True, text=True, cwd=PACKAGE.parent)


def test_the_tested_torch_has_every_part():
    assert torch_internals.MISSING == []


@pytest.mark.parametrize(
    "pattern",
    [
        ".",
        pytest.param("_get_dispatch_mode", marks=pytest.mark.slow),
        pytest.param("_TorchDispatchModeKey", marks=pytest.mark.slow),
        pytest.param("_are_functorch_transforms_active", marks=pytest.mark.slow),
        pytest.param("_current_level", marks=pytest.mark.slow),
    ],
)
def test_operators_are_right_without(pattern):
    result = run_without(pattern, OPERATORS)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_trace_nan_names_the_part_that_it_lacks():
    result = run_without("_current_autograd_node", "with wb.trace_nan(): pass")
    assert re.search(r"RuntimeError: trace_nan .* lacks torch._C._current_autograd_node\.", result.stderr)


def private_torch_names(source):
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        yield from (name for name in names if re.fullmatch(r"(torch|forward_ad)[\w.]*\._[^_][\w.]*", name))


def test_no_other_module_names_a_private_part():
    assert list(private_torch_names("from torch.utils import _pytree\ntorch._C")) == [
        "torch.utils._pytree",
        "torch._C",
    ]
    found = {
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in PACKAGE.rglob("*.py")
        if path.name != "torch_internals.py"
        for name in private_torch_names(path.read_text(encoding="utf-8"))
    }
    assert not found
