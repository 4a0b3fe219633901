"""The card of the selected element."""

import re

import numpy as np
import pytest
import torch

import workbench as wb
from tests.view.looking import card, click


def numbers(viewer, label):
    """The numbers in one row of the card."""
    return [float(x) for x in re.search(rf"{label} ((?:[-+.e\d]+,? ?)+)", card(viewer))[1].split(",")]


@pytest.mark.parametrize(
    ("value", "dtype", "shown"),
    [
        (5598, torch.int32, "5598"),
        (5598, torch.float32, "5598"),
        (349.6, torch.float32, "349.6"),
        (1.7e9 + 0.25, torch.float64, "1700000000.25"),
        (2**53 + 1, torch.int64, "9007199254740993"),
    ],
)
def test_a_value_has_the_digits_that_tell_it_from_its_neighbors(ball, value, dtype, shown):
    viewer = wb.show(ball, values=torch.tensor([value + i for i in range(162)], dtype=dtype))
    click(viewer, 0)
    assert card(viewer).endswith(f"Value {shown}")


def test_a_position_in_utm_is_given_to_the_millimeter(ball):
    points = 30 * ball.verts.double() + torch.tensor([512_700, 5_403_547, 349.6])
    viewer = wb.show(points)
    click(viewer, 20)
    np.testing.assert_allclose(numbers(viewer, "Position"), points[20], rtol=0, atol=1e-3)


def test_the_fields_on_show_are_listed_however_many_there_are(ball):
    data = {f"field{i}": torch.full((162,), i + 0.5) for i in range(12)} | {"wind": torch.ones(162, 3)}
    viewer = wb.show(wb.Mesh(ball.verts, ball.faces, vertex_data=data))
    click(viewer, 3)
    assert "field11" not in card(viewer)
    viewer.quantity, viewer.vector_quantity = "field11", "wind"
    assert (numbers(viewer, "field11"), numbers(viewer, "wind")) == ([11.5], [1, 1, 1])


def test_colors_for_each_face_give_the_face_and_its_color(ball):
    colors = torch.rand(320, 3)
    viewer = wb.show(ball, values=colors)
    click(viewer, 300, "face")
    assert card(viewer).startswith("Face 300 ")
    np.testing.assert_allclose(numbers(viewer, "Value"), colors[300], rtol=1e-4)
    click(viewer, 3)
    assert "Value" not in card(viewer)


@pytest.mark.parametrize("has_seams", [False, True])
def test_a_vertexs_normal_is_that_of_its_faces_by_area(ball, has_seams):
    vertex = int(ball.faces[0, 0])
    a, b, c = ball.verts[ball.faces[(ball.faces == vertex).any(-1)]].unbind(1)
    expected = torch.linalg.cross(b - a, c - a).sum(0)
    split = wb.Mesh(ball.verts[ball.faces].flatten(0, 1), torch.arange(960).view(-1, 3), seams=True)
    viewer = wb.show(split if has_seams else ball)
    click(viewer, 0 if has_seams else vertex)
    np.testing.assert_allclose(numbers(viewer, "Normal"), expected / expected.norm(), atol=1e-3)


def test_a_points_normal_is_that_of_the_slope_that_it_lies_on():
    x, y = torch.rand(2, 200, dtype=torch.float64)
    viewer = wb.show(torch.stack([x + 5e5, y + 5e6, -0.75 * x], -1))
    click(viewer, int(((x - 0.5).abs() + (y - 0.5).abs()).argmin()))
    assert numbers(viewer, "Normal") == [0.6, 0, 0.8]


def test_points_on_a_line_have_no_normal():
    viewer = wb.show(torch.arange(9.0)[:, None] * torch.ones(3))
    click(viewer, 4)
    assert card(viewer).endswith("Position 4, 4, 4")
