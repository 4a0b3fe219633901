import copy
import io
import pickle

import numpy as np
import pytest
import torch

import workbench as wb
from tests.ops.shapes import assert_near, crumpled, rand, tetrahedron


def painted(*batch):
    mesh = tetrahedron()
    verts = mesh.verts + rand(*batch, 1, 1)
    return wb.Mesh(verts, mesh.faces, vertex_data={"colors": torch.rand(*batch, 4, 3), "label": [5, 6, 7, 8]})


def test_tensors_are_held_as_they_are_and_arrays_are_copied():
    verts, faces, array = rand(3, 3).requires_grad_(), torch.tensor([[0, 1, 2]]), np.zeros((3, 3))
    mesh, from_array = wb.Mesh(verts, faces), wb.Mesh(array)
    array += 1
    assert mesh.verts is verts
    assert mesh.faces is faces
    assert (from_array.faces, from_array.verts.dtype, from_array.verts.sum()) == (None, torch.float64, 0)


def test_whole_numbers_become_floats_and_faces_int64():
    mesh = wb.Mesh(np.eye(3, dtype=int), np.array([[0, 1, 2]], np.uint16))
    assert (mesh.verts.dtype, mesh.faces.dtype) == (torch.float32, torch.int64)


def test_a_mesh_may_be_empty_or_broken():
    assert repr(wb.Mesh([], [])) == "Mesh(verts=(0, 3), faces=(0, 3))"
    mesh = wb.Mesh([[torch.nan, 0, torch.inf]], [[-1, 0, 9]])
    assert (mesh.verts.isfinite().tolist(), mesh.faces.tolist()) == ([[False, True, False]], [[-1, 0, 9]])


@pytest.mark.parametrize("row", [0, 9])
def test_a_tensor_anywhere_in_a_nested_list_keeps_its_gradient(row):
    height, rows = torch.tensor(2.0, requires_grad=True), [[0, 0, 0] for _ in range(10)]
    rows[row][2] = height
    wb.Mesh(rows).verts.square().sum().backward()
    assert height.grad == 4


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ((np.zeros((3, 5)),), None, r"verts must have shape \(\.\.\., V, 3\), not \(3, 5\)"),
        (([[0, 0, 0], [0, 0]],), None, "verts must be .* evenly nested"),
        ((np.eye(3), [[0, 1, 2, 0]]), None, r"faces must be triangles"),
        ((np.eye(3), [[0.0, 1.0, 2.0]]), None, "faces must hold integers"),
        ((np.eye(3), [[[0, 1, 2]]]), None, "from_padded"),
        ((np.eye(3),), {"label": [1, 2]}, r"vertex_data\['label'\] needs a row for each vertex"),
        ((np.eye(3),), np.eye(3), "vertex_data must map names"),
    ],
)
def test_a_wrong_shape_or_type_is_named(arguments, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wb.Mesh(*arguments, vertex_data=data)


def test_with_verts_shares_the_rest_and_leaves_the_original():
    mesh, verts = painted(), rand(2, 4, 3)
    moved = mesh.with_verts(verts)
    assert moved.verts is verts
    assert moved.faces is mesh.faces
    assert moved[1].vertex_data["colors"] is mesh.vertex_data["colors"]
    assert mesh.verts.shape == (4, 3)
    with pytest.raises(ValueError, match=r"has 4 vertices.*select"):
        mesh.with_verts(rand(3, 3))


def test_select_renumbers_faces_and_keeps_data_and_gradients():
    mesh = painted(2)
    mesh = wb.Mesh(
        mesh.verts.requires_grad_(),
        [*mesh.faces.tolist(), [1, 2, 4], [1, 2, -1]],
        vertex_data=mesh.vertex_data,
    )
    part = mesh.select([False, True, True, True])
    assert part.faces.tolist() == [[0, 1, 2]]
    assert part.vertex_data["label"].tolist() == [6, 7, 8]
    assert torch.equal(part.vertex_data["colors"], mesh.vertex_data["colors"][:, 1:])
    assert torch.autograd.grad(part.verts.sum(), mesh.verts)[0][..., 0].tolist() == [[0, 1, 1, 1]] * 2
    assert repr(tetrahedron().select([False] * 4)).startswith("Mesh(verts=(0, 3), faces=(0, 3)")
    with pytest.raises(ValueError, match="boolean mask"):
        mesh.select([0, 1, 1, 1])


def test_a_dtype_applies_to_the_vertices_and_a_device_to_everything():
    half, moved = painted().to(torch.float16), painted().to("meta")
    assert [x.dtype for x in (half.verts, half.faces, half.vertex_data["label"])] == [
        torch.float16,
        torch.int64,
        torch.int64,
    ]
    assert all(x.is_meta for x in (moved.verts, moved.faces, *moved.vertex_data.values()))
    with pytest.raises(TypeError, match="floating-point"):
        half.to(torch.int32)


def test_detach_cuts_vertices_and_data():
    verts = rand(4, 3).requires_grad_()
    mesh = wb.Mesh(verts, vertex_data={"height": verts[:, 2]}).detach()
    assert not mesh.verts.requires_grad
    assert not mesh.vertex_data["height"].requires_grad


def test_indexing_reaches_only_the_batch_dimensions():
    mesh = painted(2, 3)
    assert torch.equal(mesh[1, 2].verts, mesh.verts[1, 2])
    assert torch.equal(mesh[..., 0].vertex_data["colors"], mesh.vertex_data["colors"][:, 0])
    assert [item.vertex_data["label"].tolist() for item in mesh[0]] == [[5, 6, 7, 8]] * 3
    with pytest.raises(IndexError):
        mesh[0, 0, 0]
    with pytest.raises(TypeError, match="not a batch"):
        painted()[0]


def through_torch_save(thing):
    buffer = io.BytesIO()
    torch.save(thing, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_torch_save]
)
def test_a_copy_is_equal_independent_and_usable(duplicate):
    mesh = painted()
    batch = wb.MeshBatch([crumpled(), mesh])
    loss, verts = wb.edge_loss(mesh), mesh.verts.clone()
    single, packed = duplicate(mesh), duplicate(batch)
    for original in (mesh, batch):
        original.verts.zero_(), original.faces.zero_()
    for twin in (single, packed[1]):
        assert torch.equal(twin.verts, verts)
        torch.testing.assert_close(twin.vertex_data, mesh.vertex_data)
        assert_near(wb.edge_loss(twin), loss)
    assert packed[0].vertex_data == {}
