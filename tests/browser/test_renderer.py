"""The 3D view by itself: what it paints, how its camera moves and what a click picks."""

import math
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.browser.polling import poll
from tests.browser.stage import FRONT, Stage, scene_of
from workbench.view.model.frame import Frame
from workbench.view.scene import palette
from workbench.view.scene.layers import (
    NONFINITE_LEVEL,
    TOP_LEVEL,
    ZERO_LEVEL,
    Cell,
    Levels,
    Lines,
    Plane,
    Points,
    Surface,
)
from workbench.view.scene.palette import Marker
from workbench.view.scene.scale import Scale

pytestmark = [pytest.mark.browser, pytest.mark.slow]

RED, GREEN, BLUE = "#ff0000", "#00ff00", "#0000ff"
CENTER = (200, 150)
# The pixels in a unit of length at the origin, in a viewport 300 high seen by FRONT.
PIXELS_PER_UNIT = 150 / (3 * np.tan(np.pi / 8))


@pytest.fixture(scope="module")
def shared_stage(lab):
    with lab.new_page(viewport={"width": 600, "height": 400}) as page:
        yield Stage(page, lab.root / "stage.html")


@pytest.fixture
def stage(shared_stage):
    shared_stage.open()
    yield shared_stage
    assert not shared_stage.errors


def surface(verts, faces, color=palette.SURFACE, **options):
    """Its vertices are numbered from 100 and its faces from 500, unlike their rows."""
    verts, faces = np.asarray(verts, dtype=np.float32), np.asarray(faces)
    return Surface(
        "surface", verts, faces, 100 + np.arange(len(verts)), 500 + np.arange(len(faces)), color, **options
    )


def wall(color=palette.SURFACE, *, y=0.0, size=0.8, **options):
    """A square that faces the camera. Face 0 is its lower right half."""
    corners = [[-size, y, -size], [size, y, -size], [size, y, size], [-size, y, size]]
    return surface(corners, [[0, 1, 2], [0, 2, 3]], color, **options)


def ball(radius, color=palette.SURFACE, *, level=3, **options):
    sphere = wb.examples.sphere(level)
    return surface(radius * sphere.verts.numpy(), sphere.faces.numpy(), color, **options)


def points(positions, color=RED, *, symbol="circle", size=12, name="points", **options):
    positions = np.asarray(positions, dtype=np.float32)
    return Points(name, positions, 900 + np.arange(len(positions)), Marker(color, symbol, size), **options)


def at(x, z):
    """The place on screen of a point in the plane y = 0."""
    return round(200 + x * PIXELS_PER_UNIT), round(150 - z * PIXELS_PER_UNIT)


def color_at(pixels, place):
    return pixels[round(place[1]), round(place[0]), :3]


def is_shade_of(found, color):
    """Whether a color is another, in the light that falls on a surface that faces the camera."""
    return np.abs(found - 0.94 * palette.rgb(color)).max() < 16


def test_surfaces_have_the_colors_of_their_ramp_codes_and_faces(stage):
    def halves(**options):
        stage.show(scene_of(wall(**options)))
        pixels = stage.pixels()
        assert pixels[5, 5, 3] == 0
        return color_at(pixels, at(0.4, -0.4)), color_at(pixels, at(-0.4, 0.4))

    def levels(*values):
        return Levels(np.array(values, dtype=np.uint16), Scale("x", 0, 1, ramp=(RED, GREEN, BLUE)))

    # Midway between the ends of the ramp is its middle stop, which mixing the corners' colors would miss.
    stage.show(scene_of(wall(colors=levels(0, TOP_LEVEL, TOP_LEVEL, 0))))
    assert is_shade_of(color_at(stage.pixels(), CENTER), GREEN)
    lower, upper = halves(colors=levels(ZERO_LEVEL, NONFINITE_LEVEL, ZERO_LEVEL, ZERO_LEVEL))
    assert is_shade_of(lower, palette.NONFINITE_VALUE.color)
    assert is_shade_of(upper, palette.ZERO.color)
    lower, upper = halves(colors=np.array([[255, 128, 0], [0, 128, 255]], dtype=np.uint8), element="face")
    assert is_shade_of(lower, "#ff8000")
    assert is_shade_of(upper, "#0080ff")


def test_a_wireframe_draws_edges_and_smooth_shading_hides_them(stage):
    stage.show(scene_of(wall(wireframe=True)))
    pixels = stage.pixels()
    assert pixels[148:152, 198:202, 0].min() < 0.7 * color_at(pixels, at(0.4, -0.4))[0]

    def largest_step(**options):
        stage.show(scene_of(ball(0.9, level=1, **options)))
        return np.abs(np.diff(stage.pixels()[140, 130:270, 0])).max()

    assert largest_step(smooth=True) <= 3 < 8 < largest_step()


def test_marks_and_lines_have_exact_colors_and_sizes_at_any_pixel_ratio(lab):
    symbols = {"circle": np.pi / 4, "square": 0.77, "diamond": 0.58, "cross": 0.59, "circle-open": 0.22}
    marks = [
        points([[0.4 * column - 0.8, 0, 0.5]], "#c86432", symbol=symbol, size=30, name=symbol)
        for column, symbol in enumerate(symbols)
    ]
    line = Lines("line", np.array([[[-0.5, 0, -0.5], [0.5, 0, -0.5]]]), "#3264c8", 4)
    with lab.new_page(viewport={"width": 400, "height": 300}, device_scale_factor=2) as page:
        stage = Stage(page, lab.root / "retina.html")
        stage.open()
        stage.show(scene_of(*marks, line))
        pixels = stage.pixels()
    assert pixels.shape == (600, 800, 4)
    for column, share in enumerate(symbols.values()):
        x, y = 2 * np.array(at(0.4 * column - 0.8, 0.5))
        is_filled = (pixels[y - 40 : y + 40, x - 40 : x + 40] == [200, 100, 50, 255]).all(-1)
        assert is_filled.sum() / 60**2 == pytest.approx(share, rel=0.25)
    assert pixels[300:, 400, 3].sum() / 255 == pytest.approx(8, abs=0.2)
    assert color_at(pixels, 2 * np.array(at(0, -0.5))).tolist() == [50, 100, 200]


def test_a_click_picks_in_the_users_numbering_and_a_drag_does_not(stage):
    faint, hidden = points([[0.3, 0.5, 0]], xray=True), points([[-0.3, 0.5, 0]], name="hidden")
    edge = replace(points([[0, 0, 0.5]], name="edge"), ids=np.array([[7, 9]]), element="edge")
    stage.show(scene_of(wall("#ffffff"), faint, hidden, edge))
    pixels = stage.pixels()
    redness = [np.ptp(color_at(pixels, stage.place(layer, 0))) for layer in (hidden, faint, edge)]
    assert redness[0] < 10 < 40 < redness[1] < 120 < redness[2]

    assert stage.pick(*at(0.6, -0.5)) == ["", "vertex", 101]
    assert stage.pick(*at(-0.6, 0.5), shift=True) == ["", "face", 501]
    assert stage.pick(*stage.place(faint, 0)) == ["", "vertex", 900]
    assert stage.pick(*stage.place(hidden, 0))[2] in (100, 103)
    assert stage.pick(*stage.place(edge, 0)) == ["", "edge", [7, 9]]
    assert stage.pick(5, 5) is None
    stage.page.mouse.move(*at(0.6, 0.6))
    assert stage.page.locator(".wb-hover").inner_text() == "vertex 102"
    stage.drag(CENTER, (230, 150))
    assert stage.page.evaluate("stage.picks") == []


def test_a_cloud_shows_its_depth_and_gives_its_front_point(stage):
    x, z = np.mgrid[-0.8:0.8:80j, -0.8:0.8:80j].reshape(2, -1)
    sheet = np.stack([x, np.where(x < 0, -0.3, 0), z], -1)
    white = np.full((len(sheet) + 1, 3), 255, dtype=np.uint8)
    cloud = points([*sheet, [0.4, -0.5, 0.4]], size=3, raised=False, colors=white)
    stage.show(scene_of(cloud))
    across = stage.pixels()[160:200, :, 0].mean(0)
    assert across[195:205].min() < 0.85 * across[230:260].mean()
    x, y = stage.place(cloud, len(sheet))
    assert stage.pick(x + 2, y) == ["", "vertex", 900 + len(sheet)]


def test_a_translucent_target_shows_around_inside_and_on_a_prediction(stage):
    def redness(radius):
        target = ball(0.6, RED, opacity=0.35, structure="target")
        stage.show(scene_of(ball(radius, "#ffffff", level=4, structure="fit"), target))
        pixels = stage.pixels()
        return 1 - pixels[..., 1] / np.maximum(pixels[..., 0], 1)

    around = redness(0.3)[150, 200]
    assert stage.pick(*CENTER)[0] == "fit"
    assert stage.pick(*at(0.5, 0))[0] == "target"
    inside = redness(0.9)[150]
    assert 0.1 < inside[200] < around < 0.6
    assert inside[255:275].max() > 1.5 * inside[200]
    assert inside[290] < 0.03
    # These two surfaces cross each other all over.
    assert redness(0.599)[130:170, 180:220].std() < 0.02


def test_what_is_clipped_or_hides_the_focus_is_neither_drawn_nor_picked(stage):
    front, back = wall(RED, y=-0.4, size=1.0, structure="front"), wall(GREEN, structure="back")
    stage.show(scene_of(front, back, clip=Plane(np.array([0.0, -1, 0]), 0.2)))
    assert is_shade_of(color_at(stage.pixels(), CENTER), GREEN)
    assert stage.pick(*CENTER)[0] == "back"

    stage.show(scene_of(front, back, focus=np.zeros(3)))
    assert is_shade_of(color_at(stage.pixels(), CENTER), GREEN)
    assert [stage.pick(*place)[0] for place in (CENTER, (325, 150))] == ["back", "front"]

    # Seen at a slant, much of a wall is nearer than a point on it, and none of that may go.
    stage.show(scene_of(front, back))
    stage.drag(CENTER, (300, 150))
    uncut = stage.pixels()
    stage.show(scene_of(front, back, focus=np.array([0, -0.4, 0])))
    assert np.abs(stage.pixels() - uncut).mean() < 0.1


def test_cells_share_a_camera_and_pick_their_own(stage):
    layers = [wall(RED, structure="a"), wall(BLUE, structure="b")]
    stage.show(scene_of(*layers, cells=(Cell("<b>a</b>", ("a",)), Cell("b", ("b",)))))
    pixels = stage.pixels()
    assert is_shade_of(color_at(pixels, (100, 150)), RED)
    assert is_shade_of(color_at(pixels, (300, 150)), BLUE)
    assert stage.page.locator(".wb-cell-title").all_inner_texts() == ["<b>a</b>", "b"]
    assert [stage.pick(x + 30, 120) for x in (100, 300)] == [["a", "vertex", 102], ["b", "vertex", 102]]
    stage.drag((100, 150), (140, 170))
    assert np.subtract(stage.place(layers[1], 2), stage.place(layers[0], 2)) == pytest.approx([200, 0])


def test_the_camera_turns_pans_and_zooms_to_the_pointer(stage):
    layer = points([[0.5, -0.4, 0.3], [0, 0, 0]], raised=False, size=4)
    stage.show(scene_of(layer))
    eye = stage.drag(CENTER, (260, 150))["camera"]["eye"]
    assert eye[0] < -0.2
    assert eye[2] == pytest.approx(0)
    camera = stage.drag(CENTER, (170, 190), button="right")["camera"]
    assert stage.place(layer, 1) == pytest.approx((170, 190))
    assert stage.page.evaluate("stage.cameras.at(-1)") == camera

    x, y = stage.place(layer, 0)
    stage.page.mouse.move(x + 2, y)
    for _ in range(22):
        stage.page.mouse.wheel(0, -500)
    poll(lambda: stage.rest()["camera"]["distance"] < 1.01e-4, "the closest zoom")
    assert stage.place(layer, 0) == pytest.approx((x, y), abs=0.01)
    assert color_at(stage.pixels(), (x, y))[0] > 150


def test_the_camera_stays_across_scenes_until_a_flight_or_a_reset(stage):
    stage.show(scene_of(wall()))
    turned = stage.drag(CENTER, (260, 170))["camera"]
    close = replace(FRONT, distance=1.0)
    assert stage.show(scene_of(wall(RED), camera=close))["camera"] == turned
    assert stage.show(scene_of(wall(RED), camera=close, flight=1))["camera"]["distance"] == 1
    stage.call("reset", "y")
    overview = {"eye": [0, 0, 1], "distance": 3, "center": [0, 0, 0]}
    assert stage.rest()["camera"] == stage.page.evaluate("stage.cameras.at(-1)") == overview


def test_a_camera_that_the_user_has_not_moved_is_fitted_again_with_the_scene(stage):
    stage.show(scene_of(wall(), camera=replace(FRONT, distance=1.5)))
    assert stage.show(scene_of(ball(1)))["camera"]["distance"] == 3


def test_the_scale_bar_is_true_and_goes_into_the_png(stage):
    stage.show(scene_of(wall(RED, size=20), frame=Frame(np.zeros(3), 40.0), axes=True))
    bar = stage.page.locator(".wb-scale-bar")
    box = bar.bounding_box()
    assert bar.inner_text() == "20"
    assert box["width"] == pytest.approx(20 / 40 * PIXELS_PER_UNIT, abs=0.1)
    png = stage.png()
    assert png[5, 5].tolist() == [255, 255, 255, 255]
    assert is_shade_of(color_at(png, CENTER), RED)
    assert (png[round(box["y"] + box["height"]) - 1, 270:, 0] < 200).sum() == pytest.approx(
        box["width"], abs=2
    )


def test_slow_graphics_get_a_draft_first_and_only_new_arrays_are_uploaded(stage):
    large = ball(0.8, level=6)
    moved = replace(large, positions=large.positions / 2)
    with stage.graphics("SwiftShader", draw_ms=80):
        assert stage.show(scene_of(large))["layers"][0]["triangles"] == len(large.faces)
        draft, calls = stage.first_paint(scene_of(moved))
        assert stage.rest()["layers"][0]["triangles"] == len(large.faces)
    triangles = draft["layers"][0]["triangles"]
    assert not draft["atRest"]
    assert 1000 < triangles < len(large.faces) / 3
    # A draft reads the positions and its faces' normals from textures, whose rows hold 4096 numbers.
    rows = [math.ceil(3 * count / 4096) for count in (len(moved.positions), triangles)]
    assert sorted(calls) == sorted(["texSubImage2D", 4 * 4096 * count] for count in rows)
    radius = PIXELS_PER_UNIT * 3 * np.tan(np.arcsin(0.4 / 3))
    assert stage.pixels()[..., 3].sum() / 255 == pytest.approx(np.pi * radius**2, rel=0.005)


def test_fast_graphics_draw_the_whole_at_once_and_free_what_has_gone(stage):
    large = ball(0.8, level=6, structure="large")
    with stage.graphics("A graphics card", draw_ms=0):
        first, _ = stage.first_paint(scene_of(large, wall()))
        _, calls = stage.first_paint(scene_of(wall()))
    assert first["atRest"]
    assert first["layers"][0]["triangles"] == len(large.faces)
    assert [name for name, _ in calls] == ["deleteBuffer", "deleteBuffer"]


def test_two_dozen_viewports_all_draw_even_after_the_context_is_lost(stage):
    stage.open(count=24, width=100, height=100)
    stage.page.evaluate("""() => {
      const gl = WebGL2RenderingContext.prototype;
      const { flush } = gl;
      gl.flush = function () {
        gl.flush = flush;
        this.getExtension("WEBGL_lose_context").loseContext();
      };
    }""")
    stage.show(scene_of(wall(GREEN)))
    assert all(is_shade_of(color_at(stage.pixels(position), (50, 50)), GREEN) for position in range(24))


def test_it_says_why_it_draws_nothing(stage):
    notice = stage.page.locator(".wb-notice")
    stage.page.evaluate("scene => stage.show(scene)", stage.send(scene_of()))
    assert poll(notice.inner_text, "a notice") == "There is no finite vertex to draw."
    assert not stage.call("status")
    stage.show(scene_of(wall()))
    assert notice.is_hidden()

    stage.open()
    without_webgl = """async (scene) => {
      const canvas = HTMLCanvasElement.prototype;
      const { getContext } = canvas;
      canvas.getContext = () => null;
      stage.show(scene);
      while (stage.viewports[0].isBusy) await new Promise((resolve) => setTimeout(resolve));
      canvas.getContext = getContext;
    }"""
    stage.page.evaluate(without_webgl, stage.send(scene_of(wall())))
    assert "needs WebGL" in notice.inner_text()
