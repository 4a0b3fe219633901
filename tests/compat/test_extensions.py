"""The code of docs/extensions.md, against plain loops that do what the original CUDA kernels do."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import workbench as wb
from tests.pages import code_blocks, run

PAGE = "extensions.md"


@pytest.fixture(scope="module")
def pointnet2():
    return SimpleNamespace(**run(code_blocks(PAGE, "pointnet2_ops")[0]))


def squares(a, b):
    return (a[..., :, None, :] - b[..., None, :, :]).square().sum(-1)


def assert_same_with_gradients(actual, expected, inputs):
    assert_close(actual, expected)
    losses = [sum(part.sin().sum() for part in parts) for parts in (actual, expected)]
    assert_close(*(torch.autograd.grad(loss, inputs, retain_graph=True) for loss in losses))


def test_the_opening_example_runs():
    page = SimpleNamespace(**run(code_blocks(PAGE)[0]))
    assert (page.edge_index.shape, page.kept.shape) == ((2, 2400), (75,))
    assert (page.pos[page.kept[page.centers]] - page.pos[page.neighbors]).norm(dim=-1).max() < 0.2


def test_distcuda2_counts_copies_but_not_the_point_itself():
    points = torch.rand(60, 3)
    points[:3] = points[3]
    expected = squares(points, points).fill_diagonal_(math.inf).sort().values[:, :3].mean(1)
    actual = run(*code_blocks(PAGE, "simple_knn"))["distCUDA2"](points.requires_grad_())
    assert_close(actual, expected)
    assert not actual.requires_grad


def furthest(xyz, npoint):
    picks = []
    for cloud in xyz:
        gaps, own = torch.where(cloud.square().sum(1) > 1e-3, 1e10, -1.0), [0]
        while len(own) < npoint:
            gaps = gaps.minimum((cloud - cloud[own[-1]]).square().sum(1))
            own.append(int(gaps.argmax()))
        picks.append(own)
    return torch.tensor(picks, dtype=torch.int32)


@pytest.mark.parametrize("npoint", [20, 60])
def test_furthest_point_sample(pointnet2, npoint):
    xyz = torch.rand(3, 50, 3) + 0.1
    assert_close(pointnet2.furthest_point_sample(xyz, npoint), furthest(xyz, npoint))


def test_the_second_furthest_point_sample_passes_over_the_origin(pointnet2):
    xyz = torch.rand(3, 50, 3) + 0.5
    xyz[:, 40:], xyz[1, 0], xyz[2, 9] = 0, 0, 0.01
    assert_close(
        run(*code_blocks(PAGE, "pointnet2_ops"))["furthest_point_sample"](xyz, 20), furthest(xyz, 20)
    )
    assert not torch.equal(pointnet2.furthest_point_sample(xyz, 20), furthest(xyz, 20))


def test_ball_query_takes_the_first_and_fills_with_the_very_first(pointnet2):
    xyz, new_xyz = torch.randint(6, (2, 200, 3)) / 4, torch.randint(9, (2, 40, 3)) / 4
    expected, counts = [], set()
    for row in squares(new_xyz, xyz).flatten(0, 1):
        inside = (row < 0.25).nonzero()[:8, 0].tolist()
        expected.append(inside + (inside or [0])[:1] * (8 - len(inside)))
        counts.add(len(inside))
    assert counts > {0, 8}
    assert_close(pointnet2.ball_query(0.5, 8, xyz, new_xyz), torch.tensor(expected).int().view(2, 40, 8))


@pytest.mark.parametrize(("name", "shape"), [("gather_operation", (2, 7)), ("grouping_operation", (2, 7, 4))])
def test_gathering_and_grouping(pointnet2, name, shape):
    features, idx = torch.rand(2, 5, 30, requires_grad=True), torch.randint(30, shape, dtype=torch.int32)
    actual = getattr(pointnet2, name)(features, idx)
    assert actual.is_contiguous()
    actual -= 1  # QueryAndGroup centers the groups in place.
    expected = torch.stack([item[:, own] for item, own in zip(features, idx, strict=True)]) - 1
    assert_same_with_gradients([actual], [expected], features)


@pytest.mark.parametrize("count", [30, 2])
def test_three_nn_and_three_interpolate(pointnet2, count):
    unknown, known = torch.rand(2, 20, 3, requires_grad=True), torch.rand(2, count, 3)
    dists, idx = pointnet2.three_nn(unknown, known)
    table = torch.nn.functional.pad(squares(unknown, known), (0, 1), value=math.inf)
    expected_squares, expected_idx = table.topk(3, largest=False)
    assert_close((dists, idx), (expected_squares.sqrt(), (expected_idx % count).int()))
    assert not dists.requires_grad

    features, weight = torch.rand(2, 5, count, requires_grad=True), torch.rand(2, 20, 3, requires_grad=True)
    expected = torch.stack(
        [sum(features[b][:, idx[b, :, j]] * weight[b, :, j] for j in range(3)) for b in (0, 1)]
    )
    actual = pointnet2.three_interpolate(features, idx, weight)
    assert_same_with_gradients([actual], [expected], features)
    assert torch.autograd.grad(actual.sum(), weight, allow_unused=True) == (None,)


def test_chamfer3d():
    xyz1, xyz2 = torch.rand(2, 30, 3, requires_grad=True), torch.rand(2, 45, 3, requires_grad=True)
    (dist1, idx1), (dist2, idx2) = squares(xyz1, xyz2).min(2), squares(xyz1, xyz2).min(1)
    page = SimpleNamespace(**run(*code_blocks(PAGE, "chamfer3D"), wb=wb, xyz1=xyz1, xyz2=xyz2))
    assert_same_with_gradients([page.dist1, page.dist2], [dist1, dist2], (xyz1, xyz2))
    whole = page.chamfer_3DDist()(xyz1, xyz2)
    assert_same_with_gradients(whole, (dist1, dist2, idx1.int(), idx2.int()), (xyz1, xyz2))
    assert_close(wb.chamfer(xyz1, xyz2), dist1.mean() + dist2.mean())
