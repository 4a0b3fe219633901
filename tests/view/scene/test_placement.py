import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.view.scenes import scene
from workbench.view.model.frame import REACH, Frame
from workbench.view.model.state import Style
from workbench.view.render.traces import layer_trace
from workbench.view.scene import palette
from workbench.view.scene.body import body_layers
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import Budget, Reduction

MARKER = palette.DEFECTS["nonfinite_vertices"]


def grid(side=9):
    x, y = np.divmod(np.arange(side * side), side)
    corner = np.flatnonzero((x < side - 1) & (y < side - 1))
    faces = corner[:, None, None] + np.array([[0, side, side + 1], [0, side + 1, 1]])
    return np.stack([x, y, 0 * x], -1).astype(np.float64), faces.reshape(-1, 3)


def place(verts, faces):
    frame = Frame.around(verts)
    return Placement(verts, frame, Reduction(faces, frame.holds(verts), Budget.of(1000)))


def plain(placement):
    """The surface and the dots."""
    return body_layers(placement, Style(palette.SURFACE), None, "vertex")


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e12])
def test_a_lost_vertex_is_marked_amid_its_neighbors(bad):
    verts, faces = grid()
    verts[40, 2] = bad
    marks = place(verts, faces).marks("lost", "vertex", np.array([40]), MARKER)
    np.testing.assert_allclose(marks.positions, [[4, 4, 0]])


def test_the_middle_of_a_large_hole_is_marked_inside_the_hole():
    verts, faces = grid()
    hole = np.flatnonzero(np.abs(verts[:, :2] - 4).max(-1) <= 2)
    verts[hole] = np.nan
    marks = place(verts, faces).marks("lost", "vertex", hole, MARKER)
    assert marks.ids.tolist() == hole.tolist()
    assert np.abs(marks.positions[:, :2] - 4).max() <= 3
    np.testing.assert_allclose(marks.positions[hole == 40], [[4, 4, 0]])


def test_in_a_cloud_a_far_point_is_marked_in_its_direction_and_nan_nowhere():
    verts = np.concatenate([grid()[0], [[4, 4, -1e9], [np.nan, 0, 0]]])
    marks = place(verts, np.empty((0, 3), dtype=int)).marks("lost", "vertex", np.array([81, 82]), MARKER)
    assert marks.ids.tolist() == [81]
    np.testing.assert_allclose(marks.positions, [[4, 4, -np.hypot(4, 4)]])


@pytest.mark.parametrize("index", [-1, 81, 2**40])
def test_a_face_with_a_bad_index_is_left_out_and_marked_between_its_other_corners(index):
    verts, faces = grid()
    faces[10, 2] = index
    placement = place(verts, faces)
    surface = plain(placement)[0]
    np.testing.assert_array_equal(surface.ids[surface.faces], np.delete(faces, 10, axis=0))
    marks = placement.marks("bad", "face", np.array([10]), MARKER)
    np.testing.assert_allclose(marks.positions, [verts[faces[10, :2]].mean(0)])


def test_vertices_in_no_drawable_face_become_dots():
    verts, faces = grid()
    surface, dots = plain(place(verts, faces + 1000))
    assert len(surface.faces) == 0
    np.testing.assert_array_equal(dots.positions, verts)


@given(
    arrays(np.float64, st.tuples(st.integers(0, 12), st.just(3)), elements=st.floats(width=32)),
    arrays(np.int64, st.tuples(st.integers(0, 12), st.just(3)), elements=st.integers(-2, 13)),
)
def test_no_input_puts_a_bad_index_or_position_in_the_figure(verts, faces):
    placement = place(verts, faces)
    marks = [
        placement.marks("vertices", "vertex", np.arange(len(verts)), MARKER),
        placement.marks("faces", "face", np.arange(len(faces)), MARKER),
        placement.patch("patch", np.arange(len(faces)), MARKER.color),
    ]
    frame = placement.frame
    drawn, reach = scene(*plain(placement), *marks, frame=frame), REACH * frame.radius / frame.unit
    for trace in (layer_trace(layer, drawn, {}) for layer in drawn.layers):
        for axis, middle in zip("xyz", frame.drawn(frame.center).tolist(), strict=True):
            assert (np.abs(trace[axis].astype(np.float64) - middle) <= reach * (1 + 2e-6)).all()
        for corner in "ijk" if trace["type"] == "mesh3d" else "":
            assert set(trace[corner]) <= set(range(len(trace["x"])))
