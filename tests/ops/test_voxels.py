"""`voxel_downsample` against a Python dict of cells, and against Open3D."""

from collections import defaultdict

import numpy as np
import pytest
import torch

import workbench as wb

both_backends = pytest.mark.parametrize("backend", ["cpu", "portable"])


def random_points(count, dims=3, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, dims))


def groups(points, size):
    members = defaultdict(list)
    for row, cell in enumerate(np.floor(points / size).tolist()):
        members[tuple(cell)].append(row)
    return list(members.values())


CLOUDS = {
    "plain": (random_points(3000), 0.2),
    "a voxel each": (random_points(3000), 1e-4),
    "UTM": (random_points(3000) + np.array([512_700, 5_403_500, 300]), 0.25),
    "far copies": (np.concatenate([random_points(50) + far for far in (1e7, 0, 2.0**21, -1e12, 1e7)]), 1.0),
    "huge extent": (np.repeat(random_points(500) * 1e300, 2, 0), 1e-3),
    "on the cells' sides": (np.round(random_points(500) * 3) / 10, 0.1),
    "70 dimensions": (np.tile(random_points(30, 70), (2, 1)), 0.5),
}


@both_backends
@pytest.mark.parametrize("name", CLOUDS)
def test_each_occupied_cell_gives_its_mean_in_the_order_of_first_points(name, backend):
    points, size = CLOUDS[name]
    with wb.use_backend(backend):
        means, inverse = wb.voxel_downsample(points, size, return_inverse=True)
    expected = groups(points, size)
    assert [np.flatnonzero(inverse == i).tolist() for i in range(len(means))] == expected
    np.testing.assert_allclose(means, [points[rows].mean(0) for rows in expected], rtol=1e-15, atol=1e-15)


def test_voxels_keep_their_numbers_while_a_large_table_grows():
    cells = np.random.default_rng(0).permutation(np.indices((110, 100, 100)).reshape(3, -1).T)
    means, inverse = wb.voxel_downsample(np.concatenate([cells + 0.25, cells + 0.75]), 1, return_inverse=True)
    assert np.array_equal(means, cells + 0.5)
    assert np.array_equal(inverse, np.tile(np.arange(len(cells)), 2))


@both_backends
def test_points_whose_cells_overflow_stay_apart(backend):
    points = np.array([[1e308, 0, 0], [1.5e308, 0, 0], [1e307, 0, 0], [1e308, 0, 0], [-1e308, 0, 0]])
    with wb.use_backend(backend):
        assert np.array_equal(wb.voxel_downsample(points, 0.1), points[[0, 1, 2, 4]])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_float32_means_far_from_the_origin_are_correctly_rounded(requires_grad):
    points = torch.from_numpy(40 * random_points(50_000) + 5_000_050).float().requires_grad_(requires_grad)
    assert torch.equal(wb.voxel_downsample(points, 100), points.double().mean(0, keepdim=True).float())


@pytest.mark.slow
def test_it_agrees_with_open3d_on_open3d_s_grid():
    open3d = pytest.importorskip("open3d")
    points = random_points(5000)
    theirs = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).voxel_down_sample(0.3).points
    ours = wb.voxel_downsample(points, 0.3, origin=points.min(0) - 0.15).numpy()
    np.testing.assert_allclose(sorted(ours.tolist()), sorted(np.array(theirs).tolist()), atol=1e-14)


def test_a_point_s_gradient_is_its_share_of_its_voxel():
    points = torch.tensor([[0.1] * 3, [5.0] * 3, [torch.nan] * 3, [0.2] * 3], requires_grad=True)
    weights = torch.tensor([1.0, 2, 3, 4], requires_grad=True)
    cloud = wb.voxel_downsample(wb.Mesh(points, vertex_data={"w": weights}), 1, nan_policy="omit")
    (cloud.verts.sum() + cloud.vertex_data["w"].sum()).backward()
    assert points.grad[:, 0].tolist() == weights.grad.tolist() == [0.5, 1, 0, 0.5]


FIELDS = {  # Three points in one voxel, a fourth alone, and what the two voxels get.
    "height": ([1.0, 2, 6, 5], [3.0, 5]),
    "part": ([9, 2, 2, 5], [2, 5]),
    "tie": ([7, 1, 4, 5], [7, 5]),
    "is_ground": ([False, True, True, False], [True, False]),
    "scalar_Classification": ([6.0, 2, 2, 5], [2.0, 5]),
    "class_scores": ([0.25, 0.25, 1, 0.5], [0.5, 0.5]),
    "pairs": ([[1, 2], [3, 2], [3, 2], [0, 0]], [[3, 2], [0, 0]]),
    "colors": (np.uint8([[250] * 3, [255] * 3, [0] * 3, [9] * 3]), np.uint8([[168] * 3, [9] * 3])),
    "intensity": (np.uint16([60_000, 30_000, 0, 1]), np.uint16([30_000, 1])),
    "normals": ([[np.nan] * 3, [0.6, 0, 0.8], [0.6, 0, -0.8], [0, 1, 0]], [[0.0, 0, 1], [0, 1, 0]]),
    "features": (np.float16([1, 2, 3, 4]), np.float16([2, 4])),
}


def labeled_cloud():
    points = [[0.1, 0, 0], [0.2, 0, 0], [0.3, 0, 0], [4, 0, 0]]
    data = {name: values for name, (values, _) in FIELDS.items()}
    return wb.Mesh(points, vertex_data=data, metadata={"source": ["lidar"]}, up_axis="y")


def assert_is_pooled(cloud):
    assert (cloud.faces, cloud.metadata, cloud.up_axis) == (None, {"source": ("lidar",)}, "y")
    expected = {name: torch.as_tensor(values) for name, (_, values) in FIELDS.items()}
    torch.testing.assert_close(cloud.vertex_data, expected)


def test_measures_are_averaged_and_labels_take_the_majority():
    assert_is_pooled(wb.voxel_downsample(labeled_cloud(), 1))


def test_each_item_of_a_batch_keeps_its_own_data():
    cloud = labeled_cloud()
    batch = wb.MeshBatch([torch.zeros(9, 3), torch.zeros(0, 3), cloud])
    packed, inverse = wb.voxel_downsample(batch, 1, return_inverse=True)
    assert (packed.num_verts.tolist(), packed[0].vertex_data) == ([1, 0, 2], {})
    assert inverse.tolist() == [[0] * 9, [-1] * 9, [0, 0, 0, 1, *[-1] * 5]]
    assert_is_pooled(packed[2])
    assert_is_pooled(wb.voxel_downsample(cloud.with_verts(cloud.verts.expand(2, 3, 4, 3)), 1)[5])
    assert_is_pooled(wb.voxel_downsample(batch.with_verts(batch.verts.expand(2, -1, -1)), 1)[5])


def test_padding_is_left_out():
    points = torch.from_numpy(random_points(200)).view(2, 100, 3).clone()
    points[1, 40:] = torch.nan
    batch = wb.voxel_downsample(points, 0.5, lengths=[100, 40])
    assert torch.equal(batch[1].verts, wb.voxel_downsample(points[1, :40], 0.5))


@pytest.mark.parametrize(
    ("points", "options", "error", "message"),
    [
        (torch.eye(3), {"size": 0}, ValueError, "size must be greater than 0"),
        (torch.eye(3), {"size": np.nan}, ValueError, "size must be a finite number"),
        (torch.eye(3), {"size": 1, "origin": [0, 0]}, ValueError, "origin must be one number or 3"),
        (torch.zeros(2, 5, 2), {"size": 1}, ValueError, "one by one"),
        (wb.examples.sphere(0), {"size": 1}, TypeError, "a mesh with faces"),
    ],
)
def test_bad_arguments_are_named(points, options, error, message):
    with pytest.raises(error, match=message):
        wb.voxel_downsample(points, **options)
