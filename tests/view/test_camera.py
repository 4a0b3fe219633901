"""Where a view is seen from: the user's turns, flights, the upright axis, growth and the clipping plane."""

import io

import numpy as np
import pytest
import traitlets
from PIL import Image

import workbench as wb
from tests.view.looking import (
    SavedPage,
    canvas,
    click,
    control,
    looked_at,
    open_display,
    press,
    scene,
    send,
    trace,
    xyz,
)

TURNED = {"eye": [-0.6, 0.8, 0.0], "distance": 4.0, "center": [0.0, 0.0, 0.25]}


def turn(viewer, camera=TURNED):
    """Report, as the page does, that the user has moved the camera."""
    send(viewer, "camera", canvas(viewer).scene["flight"], camera)


def eye_in_figure(viewer):
    camera = viewer.figure.layout.scene.camera
    return np.array([camera.eye[axis] - camera.center[axis] for axis in "xyz"])


def count_pixels(viewer, channel, tmp_path):
    """How many pixels of the saved picture are mostly red (0), green (1) or blue (2)."""
    viewer.save_png(tmp_path / "view.png")
    pixels = np.array(Image.open(io.BytesIO((tmp_path / "view.png").read_bytes())).convert("RGB"), dtype=int)
    return int((2 * pixels[..., channel] > pixels.sum(-1) + 50).sum())


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr("workbench.view.widgets.base._PNG_HEIGHT", 200)


class TestTurning:
    def test_the_figure_and_the_saved_page_open_at_that_angle(self, ball, tmp_path):
        viewer = wb.show(ball)
        flight = canvas(viewer).scene["flight"]
        turn(viewer)
        viewer.update(0.9 * ball.verts)
        np.testing.assert_allclose(eye_in_figure(viewer), [-2.4, 3.2, 0])
        assert canvas(viewer).scene["flight"] == flight
        viewer.save_html(tmp_path / "view.html")
        assert SavedPage(tmp_path / "view.html").frames[0]["scene"]["camera"] == TURNED

    def test_the_saved_picture_shows_that_side(self, tmp_path):
        ball = wb.examples.sphere(2)
        is_east = (ball.verts[:, :1] > 0).numpy()
        viewer = wb.show(ball, values=np.where(is_east, [1.0, 0, 0], [0, 0, 1.0]))
        for x, seen, hidden in (1, 0, 2), (-1, 2, 0):
            turn(viewer, {"eye": [x, 0, 0], "distance": 3, "center": [0, 0, 0]})
            assert count_pixels(viewer, seen, tmp_path) > 10_000 > 20 * count_pixels(viewer, hidden, tmp_path)

    def test_a_turn_from_before_a_flight_does_not_undo_it(self, ball):
        viewer = wb.show(ball)
        flight, viewer.selected = canvas(viewer).scene["flight"], 8
        viewer.fly_to_selection()
        send(viewer, "camera", flight, TURNED)
        np.testing.assert_allclose(looked_at(viewer), ball.verts[8], atol=1e-5)

    def test_reset_returns_to_the_first_view(self, ball):
        viewer = wb.show(ball)
        first = eye_in_figure(viewer)
        turn(viewer)
        send(viewer, "reset")
        np.testing.assert_allclose(eye_in_figure(viewer), first)


class TestFlights:
    def test_each_press_flies_to_the_selection_and_clears_the_way_to_it(self, ball):
        viewer = wb.show(ball)
        click(viewer, 17, "face")
        middle, flights = ball.verts[ball.faces[17]].mean(0), {scene(viewer).flight}
        assert scene(viewer).focus is None
        for _ in range(2):
            turn(viewer)
            press(viewer, "Fly to the selection")
            np.testing.assert_allclose(looked_at(viewer), middle, atol=1e-5)
            flights.add(scene(viewer).flight)
        frame = scene(viewer).frame
        np.testing.assert_allclose(frame.center + frame.radius * scene(viewer).focus, middle, atol=1e-5)
        click(viewer, 0)
        assert (len(flights), scene(viewer).flight, scene(viewer).focus) == (3, max(flights), None)

    def test_a_flight_comes_close_in_a_dense_cloud(self):
        viewer = wb.show(np.random.default_rng(0).random((20_000, 3)) * [100, 100, 1] + 5e6)
        far, viewer.selected = scene(viewer).camera.distance, 7
        viewer.fly_to_selection()
        assert scene(viewer).camera.distance < far / 4

    def test_it_goes_to_a_sample(self, ball):
        lab = wb.explore(ball)
        lab.panel, lab.num_samples, lab.selected = "sampling", 20, ("sample", 3)
        lab.fly_to_selection()
        np.testing.assert_allclose(looked_at(lab), xyz(trace(lab, "Samples"))[3], atol=1e-5)


@pytest.mark.parametrize("function", [wb.show, wb.explore])
def test_the_first_view_is_upright_where_the_format_says_which_way_that_is(ball, function, tmp_path):
    wb.save(ball, tmp_path / "ball.glb")
    viewer = function(tmp_path / "ball.glb")
    assert (viewer.up, viewer.figure.layout.scene.camera.up.y, function(ball).up) == ("y", 1, "z")
    send(viewer, "up", "z")
    viewer.add(tmp_path / "ball.glb", "again")
    assert (canvas(viewer).scene["up"], viewer.up) == ("z", "z")


def test_growth_by_half_shows_as_a_larger_picture(ball, tmp_path):
    viewer = wb.show(ball.with_verts(ball.verts / 1.5))
    viewer["mesh"].color = "red"
    turn(viewer, TURNED | {"distance": 8})
    before = count_pixels(viewer, 0, tmp_path)
    viewer.update(ball.verts)
    assert count_pixels(viewer, 0, tmp_path) / before == pytest.approx(1.5**2, rel=0.1)


def test_growth_beyond_the_view_changes_the_scale():
    ball = wb.examples.sphere(2)
    viewer = wb.show(ball)
    first = canvas(viewer).scene["trueRadius"]
    for size, radius in (1.75, 1), (1.85, 1.85):
        viewer.update(size * ball.verts)
        assert canvas(viewer).scene["trueRadius"] == pytest.approx(radius * first)


class TestFitting:
    @pytest.mark.parametrize("first", [np.empty((0, 3)), np.zeros((162, 3))], ids=["empty", "collapsed"])
    def test_a_mesh_that_follows_nothing_is_seen_as_if_it_had_come_first(self, first):
        ball, viewer = wb.examples.sphere(2), wb.show(first)
        viewer.update(ball)
        np.testing.assert_allclose(eye_in_figure(viewer), eye_in_figure(wb.show(ball)))

    def test_what_is_too_small_to_see_is_named_and_fills_the_view_once_it_is_alone(self, ball, tmp_path):
        viewer, alone = wb.show({"meters": ball, "millimeters": 1000 * ball.verts}), wb.show(ball)
        viewer["meters"].color = alone["mesh"].color = "red"
        assert scene(viewer).drawing.notes == ["Too small to see at this scale: meters. Hide the others."]
        viewer["millimeters"].visible = False
        assert scene(viewer).drawing.notes == []
        assert count_pixels(viewer, 0, tmp_path) == pytest.approx(count_pixels(alone, 0, tmp_path), rel=0.01)
        viewer["millimeters"].visible = True
        assert len(xyz(trace(viewer, "millimeters"))) == 162

    def test_a_close_view_outlasts_a_thing_added_nearby_and_gives_way_to_one_far_off(self, ball):
        viewer = wb.show(ball)
        viewer.selected = 8
        viewer.fly_to_selection()
        viewer.add(1.2 * ball.verts, "near")
        np.testing.assert_allclose(looked_at(viewer), ball.verts[8], atol=1e-5)
        flight = scene(viewer).flight
        viewer.add(ball.verts + 10, "far")
        np.testing.assert_allclose(looked_at(viewer), [5, 5, 5], atol=0.2)
        assert scene(viewer).flight > flight


class TestClip:
    @pytest.mark.parametrize(
        ("axis", "column", "sign"), [("x", 0, 1), ("-x", 0, -1), ("y", 1, 1), ("-z", 2, -1)]
    )
    def test_the_plane_hides_one_side_of_a_coordinate(self, ball, axis, column, sign):
        verts = (4 * ball.verts + 10).numpy()
        viewer = wb.show(verts)
        viewer.clip = axis, 11
        expected = np.flatnonzero(sign * (verts[:, column] - 11) <= 0)
        assert trace(viewer, "points").customdata.tolist() == expected.tolist()

    def test_the_menu_cuts_through_the_middle_and_the_slider_runs_from_end_to_end(self):
        points = np.linspace([0, 100, 0], [1, 110, 3], 11)
        viewer = wb.show(points)
        open_display(viewer)
        menu, (slider,) = control(viewer, "clip"), control(viewer, "clip-position").children
        assert slider.disabled
        menu.value = "y"
        assert (viewer.clip, 2 * slider.value) == (("y", 105), slider.max)
        slider.value = 0
        assert 99.5 < viewer.clip[1] < 100
        slider.value = slider.max
        assert 110 < viewer.clip[1] < 110.5
        viewer.clip = "-y", 1e300
        assert (menu.value, viewer.clip, viewer.error) == ("-y", ("-y", 1e300), None)
        menu.value = "off"
        assert (viewer.clip, canvas(viewer).scene["clip"]) == (None, None)

    @pytest.mark.parametrize("clip", ["w", 0.5, ("x", np.nan), ("x",), (0, 1), ("x", "1"), True], ids=str)
    def test_a_meaningless_plane_is_refused(self, ball, clip):
        with pytest.raises(traitlets.TraitError, match="clip must be"):
            wb.show(ball).clip = clip
