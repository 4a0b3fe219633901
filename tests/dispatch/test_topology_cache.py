import gc
import weakref

import pytest
import torch

import workbench as wb
from tests import oracles
from tests.ops.shapes import assert_near, crumpled, rand
from workbench.cpu import graph


@pytest.fixture
def derived(monkeypatch):
    """Weak references to the edges of each derivation so far."""
    edges, derive = [], graph.mesh_edges

    def recording(*arguments):
        result = derive(*arguments)
        edges.append(weakref.ref(result))
        return result

    monkeypatch.setattr(graph, "mesh_edges", recording)
    return edges


def test_edges_are_derived_once_when_first_needed_and_freed_with_the_mesh(derived):
    mesh = crumpled()
    wb.sample_surface(mesh, 3)
    assert len(derived) == 0
    wb.edge_loss(wb.taubin_smooth(mesh))
    wb.laplacian_loss(mesh.with_verts(rand(2, 36, 3)).to(torch.float32).detach()[1])
    wb.edge_loss((mesh.verts, mesh.faces))
    assert len(derived) == 1
    assert derived[0]() is not None
    del mesh
    gc.collect()
    assert derived[0]() is None


@pytest.mark.parametrize(
    "view", [lambda f: f, lambda f: f.data, lambda f: f.numpy()], ids=["in place", "data", "numpy"]
)
@pytest.mark.parametrize("inference", [False, True])
def test_faces_edited_in_place_leave_no_stale_edges(view, inference):
    with torch.inference_mode(inference):
        mesh = crumpled()
        shared = mesh.with_verts(mesh.verts.clone())
        wb.edge_loss(mesh)
        view(mesh.faces)[0, 2] = 35
        assert_near(wb.edge_loss(shared), oracles.edge_loss(mesh.verts, mesh.faces))
        view(mesh.faces)[0, 2] = 36
        with pytest.raises(wb.GeometryError, match="out of range"):
            wb.edge_loss(shared)


def test_one_faces_tensor_serves_meshes_of_different_vertex_counts():
    mesh = crumpled()
    for count in (36, 40, 30):
        verts, faces = rand(count, 3), mesh.faces[(mesh.faces < count).all(1)]
        expected = oracles.laplacian_loss(verts.numpy(), faces.numpy())
        assert_near(wb.laplacian_loss((verts, mesh.faces), nan_policy="omit"), expected)
