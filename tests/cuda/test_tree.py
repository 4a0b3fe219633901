"""A tree holds every element once, in tight boxes that are small enough to prune."""

import pytest
import torch

from tests.cuda.support import moved

pytest.importorskip("triton")

from workbench.cuda import traversal, tree
from workbench.cuda.top_k import NO_INDEX


def build(*args):
    return tree.Tree(*moved(tuple(tree.build(*moved(args))), "cpu"))


@pytest.mark.parametrize("count", [1, 33, 1025, 5000, pytest.param(70_000, marks=pytest.mark.slow)])
def test_each_valid_point_is_held_once_in_tight_boxes(count):
    points, valid = torch.randn(2, count, 3), torch.rand(2, count) > 0.2
    points[~valid] = torch.nan
    for item, (coords, ids, boxes, lowest, order) in enumerate(zip(*build(points, valid), strict=True)):
        held = ids != NO_INDEX.value
        assert ids[held].sort().values.tolist() == valid[item].nonzero()[:, 0].tolist()
        assert order[:count].sort().values.tolist() == list(range(count))
        assert torch.equal(coords.mT[held], points[item, ids[held]])
        assert torch.equal(boxes[:, :3].mT.flatten(0, 1)[: len(ids)], coords.amin(2))
        root = boxes[-1, :3].amin(1), boxes[-1, 3:].amax(1), lowest[-1].min()
        bounds = points[item].nan_to_num(torch.inf).amin(0), points[item].nan_to_num(-torch.inf).amax(0)
        torch.testing.assert_close(root, (*bounds, ids.min()), rtol=0, atol=0)


@pytest.mark.parametrize("outlier", [1.0, 1e30])
def test_leaves_are_compact_despite_an_outlier(outlier):
    """Cubes of 32 among 16,384 points in the unit cube would have sides of an eighth."""
    points = torch.rand(1, 16_384, 3)
    points[0, 0] = outlier
    coords = build(points, None).coords[0]
    assert (coords.amax(2) - coords.amin(2)).amax(1).median() < 1.5 / 8


def test_copies_of_a_point_stay_in_the_order_of_their_indices():
    assert build(torch.ones(1, 5000, 3), None).order[0, :5000].tolist() == list(range(5000))


def test_packed_clouds_keep_their_own_ranges():
    owners = torch.arange(5, dtype=torch.int32).repeat_interleave(torch.tensor([3, 2500, 0, 40, 2457]))
    order = build(torch.rand(2, 5000, 3), None, owners).order[:, :5000]
    assert torch.equal(owners[order], owners.expand(2, -1))
    assert order.sort().values.tolist() == [list(range(5000))] * 2


def test_queries_in_tree_order_follow_one_another_closely():
    points, query = moved((torch.rand(1, 4096, 3), torch.rand(1, 2000, 3)))
    order = traversal.sort_queries(query, tree.build(points, None))[0]
    assert order.sort().values.tolist() == list(range(2000))
    assert query[0, order].diff(dim=0).norm(dim=1).mean() < 0.3 * query[0].diff(dim=0).norm(dim=1).mean()
