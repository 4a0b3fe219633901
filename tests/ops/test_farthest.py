import pytest
import torch

import workbench as wb

pytestmark = pytest.mark.usefixtures("backend")

LINE = [[0], [1], [2], [10]]


def test_a_copy_is_picked_rather_than_a_repeat():
    assert wb.farthest_points([[0, 0], [1, 1], [1, 1]], 3).tolist() == [0, 1, 2]


def test_the_first_pick_is_the_start():
    assert wb.farthest_points(LINE, 2, start=2).tolist() == [2, 3]


def test_minus_one_follows_the_last_point():
    assert wb.farthest_points([LINE, LINE], 5, lengths=[4, 2]).tolist() == [
        [0, 3, 2, 1, -1],
        [0, 1, -1, -1, -1],
    ]
    assert wb.farthest_points(LINE, 0).shape == (0,)


@pytest.mark.parametrize("start", [2, -1])
def test_a_start_outside_its_cloud_names_the_item(start):
    with pytest.raises(wb.GeometryError, match="start, item 1 of 2, is not the index"):
        wb.farthest_points([LINE, LINE], 2, start=[3, start], lengths=[4, 2])


def test_omit_skips_bad_points_even_as_the_start():
    points = [[torch.nan], [1], [torch.inf], [5], [2]]
    assert wb.farthest_points(points, 4, nan_policy="omit").tolist() == [1, 3, 4, -1]
