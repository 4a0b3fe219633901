import pytest
import torch

import workbench as wb
from tests.ops.shapes import crumpled, rand, tetrahedron, with_extra


def assert_same(actual, expected):
    parts = [(mesh.verts, mesh.faces, mesh.vertex_data) for mesh in (actual, expected)]
    torch.testing.assert_close(*parts, rtol=0, atol=0, equal_nan=True)


def test_items_are_packed_end_to_end():
    first, second = tetrahedron(), crumpled(3)
    batch = wb.MeshBatch([first, second])
    assert (len(batch), batch.num_verts.tolist(), batch.num_faces.tolist()) == (2, [4, 9], [4, 8])
    assert torch.equal(batch.verts, torch.cat([first.verts, second.verts]))
    assert torch.equal(batch.faces, torch.cat([first.faces, second.faces + 4]))


def test_items_come_back_as_they_went_in_even_empty_or_broken():
    broken = with_extra(tetrahedron(), [[torch.nan, 0, 0]], [[0, 1, 5], [-1, 0, 2**62]])
    labeled = wb.Mesh(broken.verts, broken.faces, vertex_data={"label": range(5), "colors": rand(5, 3)})
    meshes = [broken, wb.Mesh(rand(0, 3), []), labeled, crumpled()]
    batch = wb.MeshBatch(iter(meshes))
    for actual, expected in zip(batch, meshes, strict=True):
        assert_same(actual, expected)
    assert batch.vertex_data["colors"].isnan().all(1).tolist() == [True] * 5 + [False] * 5 + [True] * 36


def test_an_index_out_of_range_stays_out_of_range_when_packed():
    broken = with_extra(tetrahedron(), faces=[[0, 1, 4], [0, 1, -1]])
    batch = wb.MeshBatch([tetrahedron(), broken, tetrahedron()])
    assert ((batch.faces < 0) | (batch.faces >= 12)).nonzero().tolist() == [[8, 2], [9, 2]]


@pytest.mark.parametrize(
    ("index", "sizes"),
    [
        (slice(1, None), [2, 3]),
        (slice(None, None, -1), [3, 2, 1]),
        ([2, 0], [3, 1]),
        ([], []),
        (torch.tensor([False, True, True]), [2, 3]),
    ],
)
def test_a_slice_a_list_or_a_mask_gives_a_smaller_batch(index, sizes):
    assert wb.MeshBatch([rand(n, 3) for n in (1, 2, 3)])[index].num_verts.tolist() == sizes


def test_an_item_is_counted_from_either_end_and_no_further():
    batch = wb.MeshBatch([rand(1, 3), rand(2, 3)])
    assert [len(batch[i].verts) for i in (-1, -2, torch.tensor(1))] == [2, 1, 2]
    with pytest.raises(IndexError, match="no item 2 in a batch of 2"):
        batch[2]


def test_gradients_reach_the_meshes_that_were_packed():
    first, second = rand(2, 3).requires_grad_(), rand(3, 3).requires_grad_()
    batch = wb.MeshBatch([first, second])
    batch.with_verts(2 * batch.verts)[1].verts.sum().backward()
    assert (first.grad.unique().tolist(), second.grad.unique().tolist()) == ([0], [2])


def test_batches_join_and_a_batched_mesh_splits():
    batch, stacked = wb.MeshBatch([tetrahedron(), crumpled(3)]), tetrahedron().with_verts(rand(3, 4, 3))
    assert wb.MeshBatch([batch, tetrahedron()]).num_verts.tolist() == [4, 9, 4]
    assert_same(wb.MeshBatch(stacked)[2], stacked[2])
    with pytest.raises(ValueError, match="item 1 is itself a batch"):
        wb.MeshBatch([tetrahedron(), stacked])


def test_nested_lists_and_batches_are_flattened_in_order():
    clouds = [rand(count, 3) for count in (1, 2, 3, 4, 5)]
    batch = wb.MeshBatch([clouds[0], [wb.Mesh(clouds[1]), [wb.MeshBatch(clouds[2:4])]], clouds[4]])
    assert batch.num_verts.tolist() == [1, 2, 3, 4, 5]
    assert torch.equal(batch.verts, torch.cat(clouds))


def test_one_pair_is_not_mistaken_for_two_clouds():
    mesh = tetrahedron()
    with pytest.raises(TypeError, match=r"\[\(verts, faces\)\]"):
        wb.MeshBatch((mesh.verts, mesh.faces))
    assert len(wb.MeshBatch((mesh.verts, mesh.verts))) == 2


def test_items_that_cannot_be_packed_are_named():
    with pytest.raises(ValueError, match="item 1 is on meta"):
        wb.MeshBatch([tetrahedron(), tetrahedron().to("meta")])
    with pytest.raises(ValueError, match=r"'colors'.*\(5,\) in item 1"):
        wb.MeshBatch([wb.Mesh(rand(2, 3), vertex_data={"colors": rand(2, n)}) for n in (3, 5)])


def test_from_padded_drops_only_rows_that_are_all_minus_one():
    verts, faces = rand(2, 4, 3), [[[0, 1, 2], [-1, -1, -1]], [[1, 2, 3], [0, -1, 1]]]
    batch = wb.MeshBatch.from_padded(verts, faces, num_verts=[3, 4])
    assert_same(batch[0], wb.Mesh(verts[0, :3], faces[0][:1]))
    assert_same(batch[1], wb.Mesh(verts[1], faces[1]))
    assert wb.MeshBatch.from_padded(verts, faces).num_verts.tolist() == [4, 4]
    assert wb.MeshBatch.from_padded(verts).faces is None
    with pytest.raises(wb.GeometryError, match="item 1 has num_verts 5"):
        wb.MeshBatch.from_padded(verts, faces, num_verts=[3, 5])
    with pytest.raises(ValueError, match=r"faces must have shape \(2, F, 3\)"):
        wb.MeshBatch.from_padded(verts, faces[:1])
