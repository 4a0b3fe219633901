import numpy as np
import pytest
import torch

import workbench as wb
from tests.ops.shapes import assert_near, doubles, rand


def test_a_ball_querys_padding_gives_zeros_and_no_gradient():
    values = doubles([[7, 7], [1, 2], [9, 9]]).requires_grad_()
    taken = wb.gather(values, wb.ball_query([[0]], [[5], [0.5], [6]], 1, 3).idx)
    taken.sum().backward()
    assert taken.tolist() == [[[1, 2], [0, 0], [0, 0]]]
    assert values.grad.tolist() == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("features", [(), (4,), (3, 3)])
def test_each_item_is_indexed_on_its_own_for_any_feature_shape(features):
    values, idx = rand(2, 3, 7, *features), torch.randint(7, (2, 3, 5, 2))
    taken = wb.gather(values, idx)
    for item in np.ndindex(2, 3):
        assert torch.equal(taken[item], values[item][idx[item]])


def test_batch_dims_suits_shared_values_and_farthest_points():
    values, idx = rand(2, 7, 3), torch.randint(7, (2, 5, 4))
    assert torch.equal(wb.gather(values[0], idx, batch_dims=0), values[0][idx])
    assert torch.equal(wb.gather(values[:1], idx), values[0][idx])
    assert torch.equal(wb.gather(values, idx[..., 0], batch_dims=1)[1], values[1][idx[1, :, 0]])


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool])
def test_labels_keep_their_dtype(dtype):
    taken = wb.gather(torch.tensor([1, 0, 1], dtype=dtype), [[2, 1, -1]])
    assert (taken.dtype, taken.tolist()) == (dtype, [[1, 0, 0]])


def test_a_row_taken_twice_gets_both_gradients():
    values = rand(3).requires_grad_()
    (wb.gather(values, [[2, 2, 0]]) * doubles([1, 10, 100])).sum().backward()
    assert_near(values.grad, [100, 0, 11])


@pytest.mark.parametrize("index", [3, -2])
def test_an_index_out_of_range_never_reads_another_item(index):
    values, idx = doubles([[1, 2, 3], [4, 5, 6]]), [[[0, index]], [[index, 1]]]
    with pytest.raises(
        wb.GeometryError, match=r"idx, item 0 of 2, has 1 entry out of range \(1\) for 3 rows"
    ):
        wb.gather(values, idx)
    assert wb.gather(values, idx, nan_policy="omit").tolist() == [[[1, 0]], [[0, 5]]]
    assert wb.gather(values, idx, nan_policy="propagate").isnan().tolist() == [
        [[False, True]],
        [[True, False]],
    ]


def test_only_the_rows_asked_for_need_be_finite():
    assert wb.gather([torch.nan, 2.0], [[1, -1]]).tolist() == [[2, 0]]


@pytest.mark.parametrize(("values", "idx"), [((2, 9, 3), (2, 4)), ((9, 3), (1, 4, 2)), ((9, 3), (2, 4, 2))])
def test_indices_of_the_wrong_rank_point_to_batch_dims(values, idx):
    with pytest.raises(ValueError, match="batch_dims"):
        wb.gather(rand(*values), torch.full(idx, 8))


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"4,398\.0 GB"):
        wb.gather(torch.zeros(1, 2**20), torch.zeros(2**20, dtype=torch.int64))


def clouds(*counts):
    return wb.MeshBatch(
        [wb.Mesh(rand(count, 3), vertex_data={"label": torch.randperm(count)}) for count in counts]
    )


SEARCHES = {
    "knn": lambda batch: wb.knn(batch, batch, 8).idx,
    "ball_query": lambda batch: wb.ball_query(batch, batch, 0.4, 8).idx,
    "farthest_points": lambda batch: wb.farthest_points(batch, 8),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("counts", [(20, 5, 0, 12), (20,), (9, 9, 9)])
def test_a_mesh_batch_and_its_packed_values_give_each_items_own_rows(search, counts):
    batch = clouds(*counts)
    idx = search(batch)
    points, labels = wb.gather(batch, idx), wb.gather(batch.vertex_data["label"], idx, packed_as=batch)
    assert torch.equal(wb.gather(batch.verts, idx, packed_as=batch), points)
    for mesh, own, taken, taken_labels in zip(batch, idx, points, labels, strict=True):
        assert torch.equal(taken[own >= 0], mesh.verts[own[own >= 0]])
        assert torch.equal(taken_labels[own >= 0], mesh.vertex_data["label"][own[own >= 0]])
        assert not taken[own < 0].any()


@pytest.mark.parametrize("counts", [(20, 12), (20,)])
def test_packed_values_alone_get_advice_that_gives_the_right_rows(counts):
    batch = clouds(*counts)
    found = wb.knn(batch, batch, 8)
    with pytest.raises(ValueError, match="packed_as=batch"):
        wb.gather(batch.verts, found.idx)
    neighbors = wb.gather(batch.verts, found.idx, packed_as=batch)[-1, : counts[-1]]
    assert_near((neighbors - batch[-1].verts[:, None]).norm(dim=-1), found.dists[-1, : counts[-1]])


def test_a_batch_with_faces_gets_advice_that_keeps_its_items_apart():
    batch = wb.MeshBatch([wb.examples.sphere(0), wb.examples.sphere(1)])
    with pytest.raises(TypeError, match=r"Pass wb\.MeshBatch\(mesh\.verts for mesh in batch\)"):
        wb.farthest_points(batch, 4)
    idx = wb.farthest_points(wb.MeshBatch(mesh.verts for mesh in batch), 4)
    assert torch.equal(wb.gather(batch.verts, idx, packed_as=batch)[1], batch[1].verts[idx[1]])


def test_a_packed_index_never_reads_the_next_item():
    batch = clouds(2, 5)
    with pytest.raises(wb.GeometryError, match=r"item 0 of 2, has 1 entry out of range \(1\)"):
        wb.gather(batch, [[0, 2], [4, 2]])
    assert not wb.gather(batch, [[0, 2], [4, 2]], nan_policy="omit")[0, 1].any()
    with pytest.raises(ValueError, match="batch_dims is 0, but values has 1"):
        wb.gather(batch, [[0], [0]], batch_dims=0)
    with pytest.raises(ValueError, match=r"the batch's shape, \(2,\)"):
        wb.gather(batch, [[0]] * 3)


def test_batched_clouds_and_samples_know_their_batch_dimensions():
    batch = clouds(6, 9)
    moving = batch.with_verts(rand(4, 15, 3))
    idx = wb.farthest_points(moving, 3)
    assert torch.equal(wb.gather(moving, idx)[2, 1], moving[1].verts[2, idx[2, 1]])
    labels = wb.gather(batch.vertex_data["label"], idx, packed_as=moving)
    assert torch.equal(labels[2, 1], batch[1].vertex_data["label"][idx[2, 1]])
    samples = wb.sample_surface(wb.MeshBatch([wb.examples.sphere(0)] * 9), 5)
    idx = wb.farthest_points(samples, 3)
    assert torch.equal(wb.gather(samples, idx)[7], samples.points[7, idx[7]])
