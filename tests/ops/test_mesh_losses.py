from functools import partial

import numpy as np
import pytest
import torch

import workbench as wb
from tests import oracles
from tests.ops.shapes import WEIGHTINGS, assert_near, crumpled, doubles, grid, tetrahedron, with_extra

LOSSES = [
    *[("laplacian_loss", {"weighting": weighting}) for weighting in WEIGHTINGS],
    ("edge_loss", {}),
    ("edge_loss", {"target_length": 0.7}),
    ("normal_consistency_loss", {}),
]
every_loss = pytest.mark.parametrize(
    ("loss", "oracle"),
    [
        (partial(getattr(wb, name), **options), partial(getattr(oracles, name), **options))
        for name, options in LOSSES
    ],
    ids=[" ".join([name, *map(str, options.values())]) for name, options in LOSSES],
)


def answer(oracle, mesh):
    return oracle(mesh.verts.numpy(), mesh.faces.numpy())


@every_loss
def test_items_equal_the_definition_and_weigh_the_same(backend, loss, oracle):
    fin = with_extra(tetrahedron(), [[1, -1, -2]], [[0, 1, 4]])  # Three faces meet at one edge.
    meshes = [crumpled(), tetrahedron(), fin]
    expected, batch = [answer(oracle, mesh) for mesh in meshes], wb.MeshBatch(meshes)
    assert_near([loss(mesh).item() for mesh in meshes], expected)
    assert_near(loss(batch, reduction="none"), expected)
    assert_near(loss(batch, reduction="sum"), np.sum(expected))
    assert_near(loss(batch), np.mean(expected))


@every_loss
def test_an_unused_vertex_adds_nothing(loss, oracle):
    mesh = with_extra(tetrahedron(), [[7, 8, 9]])
    mesh.verts.requires_grad_()
    assert_near(loss(mesh), answer(oracle, tetrahedron()))
    assert torch.autograd.grad(loss(mesh), mesh.verts)[0][4].tolist() == [0, 0, 0]


@every_loss
def test_a_face_that_repeats_a_vertex_adds_nothing(loss, oracle):
    assert_near(loss(with_extra(tetrahedron(), faces=[[0, 0, 1]])), answer(oracle, tetrahedron()))


@every_loss
def test_omit_gives_the_loss_of_the_sound_faces(loss, oracle):
    mesh = with_extra(crumpled(), faces=[[0, 35, 36]])
    expected = answer(oracle, wb.Mesh(mesh.verts, mesh.faces[:-1][(mesh.faces[:-1] != 14).all(1)]))
    mesh.verts[14, 0] = torch.nan
    assert_near(loss(mesh, nan_policy="omit"), expected)


@every_loss
@pytest.mark.parametrize("corner", [[1, 0, 0], [0.25, 0, 0]], ids=["coincident", "collinear"])
def test_degenerate_faces_give_finite_gradients(loss, oracle, corner):
    mesh = with_extra(tetrahedron(), [corner], [[0, 1, 4]])
    mesh.verts.requires_grad_()
    assert 0 < torch.autograd.grad(loss(mesh), mesh.verts)[0].abs().max() < 10


@every_loss
def test_an_item_without_faces_is_named_and_never_a_perfect_score(loss, oracle):
    batch = wb.MeshBatch([tetrahedron(), tetrahedron().verts])
    with pytest.raises(wb.GeometryError, match="mesh 1 of 2 has no usable face"):
        loss(batch)
    assert loss(batch, reduction="none", nan_policy="propagate").isnan().tolist() == [False, True]


@pytest.mark.parametrize("degrees", [0, 60, 90, 180])
def test_a_hinge_costs_one_minus_the_cosine_and_a_flipped_face_the_opposite(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    verts = doubles([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, -cos, sin]])
    assert_near(wb.normal_consistency_loss((verts, [[0, 1, 2], [1, 0, 3]])), 1 - cos)
    assert_near(wb.normal_consistency_loss((verts, [[0, 1, 2], [0, 1, 3]])), 1 + cos)


def test_a_slight_bend_is_not_lost_to_float32_rounding():
    verts = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, -1, 1e-5]])
    assert wb.normal_consistency_loss((verts, [[0, 1, 2], [1, 0, 3]])).item() == pytest.approx(5e-11, 1e-4, 0)


def test_faces_that_share_no_edge_cost_nothing():
    assert wb.normal_consistency_loss((grid(2).verts, [[0, 1, 2]])) == 0
