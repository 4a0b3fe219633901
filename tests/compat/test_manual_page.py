"""The examples and the advice of docs/pytorch3d.md work as they are written."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from torch.testing import assert_close

from workbench import compat

PAGE = (Path(__file__).parents[2] / "docs/pytorch3d.md").read_text()
PARTS = compat.io, compat.loss, compat.ops, compat.structures, compat.utils


def run_example(word):
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if word in code]
    variables = {}
    exec(code, variables)
    return variables


@pytest.fixture
def _no_alias_afterwards():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "pytorch3d"]:
        del sys.modules[name]


@pytest.mark.slow
def test_the_opening_example_fits_its_target():
    verts = run_example("optimizer")["mesh"].verts_packed()
    assert ((verts / torch.tensor([1.3, 0.8, 0.6])).norm(dim=1) - 1).abs().mean() < 0.05  # It starts at 0.26.


def test_the_containers_example_has_a_gradient():
    assert_close(run_example(".grad")["gradient"], torch.ones(8, 3))


@pytest.mark.slow
def test_the_graph_convolution_sums_over_all_neighbors():
    pytest.importorskip("torch_geometric")
    found = run_example("GraphConv")
    layer, mesh = found["layer"], found["mesh"]
    verts, adjacent = mesh.verts_packed(), (mesh.laplacian_packed().to_dense() > 0).float()
    assert_close(found["features"], layer.lin_root(verts) + layer.lin_rel(adjacent @ verts))


def test_each_replacement_binds_the_name_that_the_old_import_did():
    rows = re.findall(r"^\| `((?:from|import) pytorch3d.*?)` \| `(.*?)` \|$", PAGE, re.MULTILINE)
    assert len(rows) == 6
    uses = {"knn_points": "knn_points", "ops": "ops.knn_points", "pytorch3d": "pytorch3d.ops.knn_points"}
    for old, new in rows:
        variables = {}
        exec(new, variables)
        assert eval(uses[old.split()[-1].partition(".")[0]], variables) is compat.ops.knn_points


@pytest.mark.usefixtures("_no_alias_afterwards")
def test_the_alias_serves_every_form_of_import_with_the_same_objects():
    variables = run_example("alias_as_pytorch3d")
    assert variables["pytorch3d"].ops is compat.ops
    compat.alias_as_pytorch3d()
    exec("from pytorch3d.structures.meshes import Meshes; from pytorch3d.ops import ball_query", variables)
    assert variables["Meshes"] is compat.structures.Meshes
    assert callable(variables["ball_query"])
    with pytest.raises(ModuleNotFoundError, match=r"pytorch3d\.renderer"):
        exec("import pytorch3d.renderer", {})


def test_the_alias_does_not_replace_a_pytorch3d_that_is_in_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch3d", ModuleType("pytorch3d"))
    with pytest.raises(RuntimeError, match="imported already"):
        compat.alias_as_pytorch3d()
    assert "pytorch3d.ops" not in sys.modules


def test_the_page_lists_every_name():
    assert [name for part in PARTS for name in part.__all__ if f"`{name}`" not in PAGE] == []
