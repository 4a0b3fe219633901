import numpy as np
import pytest

from workbench.view.model.frame import Frame


def ball(count=500):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


@pytest.mark.parametrize("outliers", [[50], [1e9], [1e308], [1e3, 1e6, 1e9], 5.0 ** np.arange(3, 12)])
def test_far_outliers_do_not_shrink_the_picture(outliers):
    frame = Frame.around(np.concatenate([ball(), np.outer(outliers, [1, -1, 0])]))
    assert frame.radius == pytest.approx(1, abs=0.05)


def test_a_long_tail_without_a_gap_is_all_in_view():
    points = ball() * np.linspace(0.1, 1, 500)[:, None] ** -1
    assert Frame.around(points).holds(points).all()


def test_two_objects_far_apart_are_both_in_view():
    points = np.concatenate([ball(), ball(200) + 100])
    assert Frame.around(points).holds(points).all()


def test_a_pile_of_zeros_does_not_turn_the_real_points_into_outliers():
    points = np.concatenate([np.zeros((5000, 3)), ball(100) + 3])
    assert Frame.around(points).holds(points).all()


def test_ordinary_coordinates_are_drawn_unchanged():
    points = 20 * ball() + 5
    np.testing.assert_array_equal(Frame.around(points).drawn(points), points.astype(np.float32))


@pytest.mark.parametrize(("size", "offset"), [(1, 1e7), (1e-9, 0), (1e200, 0), (1e-200, 0)])
def test_the_shape_survives_float32_at_any_offset_and_size(size, offset):
    points = size * ball() + offset
    frame = Frame.around(points)
    restored = frame.drawn(points).astype(np.float64) * frame.unit + frame.origin
    np.testing.assert_allclose((restored - offset) / size, ball(), atol=1e-6)


@pytest.mark.parametrize("up", "zy")
@pytest.mark.parametrize("axis", range(3))
def test_a_flat_shape_is_seen_from_its_broad_side(axis, up):
    points = ball()
    points[:, axis] = 0
    assert abs(Frame.around(points).homes[up].eye[axis]) > 0.8
