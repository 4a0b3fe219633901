"""The PNG of a scene, against what a pinhole camera would see."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.view.scenes import BLUE, RED, SCALE, dots, levels, scene, square
from workbench.view.model.frame import Frame
from workbench.view.render.image import scene_png
from workbench.view.render.raster.viewport import BACKGROUND, render_cell
from workbench.view.scene import palette
from workbench.view.scene.layers import NONFINITE_LEVEL, ZERO_LEVEL, Cell, LegendEntry, Lines, Plane, Surface

pytestmark = pytest.mark.filterwarnings("error")

WIDTH, HEIGHT = 150, 120
ROW, COLUMN = HEIGHT // 2, WIDTH // 2
# In pixels, for a vertical field of view of 45 degrees.
FOCAL_LENGTH = HEIGHT / 2 / np.tan(np.radians(22.5))


def render(*layers, width=WIDTH, **options):
    shown = scene(*layers, **options)
    return np.array(render_cell(shown, shown.cells[0], width, HEIGHT)).astype(int)


def picture(shown, **options):
    return np.array(Image.open(io.BytesIO(scene_png(shown, "Title", ["Detail"], **options)))).astype(int)


def coverage(pixels):
    """How much of each pixel is covered by something without green."""
    return 1 - pixels[..., 1] / palette.rgb(BACKGROUND)[1]


def is_red(pixels):
    return pixels[..., 0] > pixels[..., 2] + 60


def is_blue(pixels):
    return is_red(pixels[..., ::-1])


def has_hue(pixels, color):
    """Whether pixels are this color, in any light."""
    shares, expected = pixels / np.maximum(pixels.sum(-1, keepdims=True), 1), palette.rgb(color)
    return np.abs(shares - expected / expected.sum()).max(-1) < 0.006


class TestCamera:
    @pytest.mark.parametrize("y", [-1, 0, 2])
    def test_a_square_shrinks_with_its_distance_whichever_way_its_faces_wind(self, y):
        assert coverage(render(square(y=y))).sum() ** 0.5 == pytest.approx(FOCAL_LENGTH / (3 + y), abs=0.5)

    def test_a_narrow_picture_keeps_the_horizontal_field(self):
        side = coverage(render(square(), width=WIDTH // 2)).sum() ** 0.5
        assert side == pytest.approx(FOCAL_LENGTH / 6, abs=0.5)

    @pytest.mark.parametrize("raised", [False, True])
    def test_up_is_up_and_right_is_right(self, raised):
        rows, columns = np.nonzero(is_red(render(dots([0.9, 0, 0.6], raised=raised))))
        assert columns.mean() + 0.5 == pytest.approx(COLUMN + 0.3 * FOCAL_LENGTH, abs=0.5)
        assert rows.mean() + 0.5 == pytest.approx(ROW - 0.2 * FOCAL_LENGTH, abs=0.5)

    @pytest.mark.parametrize(("center", "radius"), [(5e6, 0.01), (0, 1e-200), (0, 1e300)])
    def test_the_picture_is_the_same_in_any_frame(self, center, radius):
        moved = replace(square(), positions=center + radius * square().positions)
        np.testing.assert_array_equal(
            render(moved, frame=Frame(np.full(3, center), radius)), render(square())
        )

    def test_a_floor_that_passes_under_the_camera_reaches_the_bottom_of_the_picture(self):
        corners = np.array([[x, y, -0.4] for x in (-9, 9) for y in (-9, 1)])
        covered = coverage(render(replace(square(), positions=corners)))
        assert covered[:, COLUMN].sum() == pytest.approx(HEIGHT / 2 - 0.4 / 4 * FOCAL_LENGTH, abs=0.5)
        assert covered[-1].min() == 1

    def test_nothing_behind_the_camera_is_drawn(self):
        line = Lines("line", np.array([[[0.0, -4, 0], [0.1, -5, 0]]]), RED, 2)
        behind = square(y=-4), dots([0, -4, 0]), dots([0, -4, 0], raised=False), line
        assert not coverage(render(*behind)).any()


class TestSurfaces:
    def test_where_two_squares_cross_the_nearer_half_of_each_shows(self):
        row = render(square(RED, tilt=0.3), square(BLUE, tilt=-0.3))[ROW]
        assert is_red(row[COLUMN - 20 : COLUMN]).all()
        assert is_blue(row[COLUMN : COLUMN + 20]).all()

    def test_faces_smaller_than_a_sample_leave_no_gap(self):
        x, z = np.mgrid[-0.5:0.5:201j, -0.5:0.5:201j].reshape(2, -1)
        first = np.arange(201 * 201).reshape(201, 201)[:-1, :-1].reshape(-1, 1)
        faces = np.concatenate([first + np.array([0, 1, 201]), first + np.array([1, 202, 201])])
        fine = Surface(
            "fine", np.stack([x, 0 * x, z], 1), faces, np.arange(len(x)), np.arange(len(faces)), RED
        )
        np.testing.assert_array_equal(render(fine), render(square()))

    @pytest.mark.parametrize(
        "colors", [levels(0.0, 0.0, 1.0, 1.0), np.uint8([[0, 0, 255]] * 2 + [[255, 0, 0]] * 2)]
    )
    def test_vertex_colors_are_interpolated_in_space(self, colors):
        columns = np.arange(COLUMN - 20, COLUMN + 15)
        shown, black, white = (
            render(surface)[ROW, columns].T
            for surface in (
                square(tilt=1.5, colors=colors),
                square("#000000", tilt=1.5),
                square("#c8c8c8", tilt=1.5),
            )
        )
        red, _, blue = (shown - black) / (white - black)  # This takes the light out.
        slopes = (columns + 0.5 - COLUMN) / FOCAL_LENGTH
        np.testing.assert_allclose(red / (red + blue), 0.5 + 3 * slopes / (1 - 1.5 * slopes), atol=0.01)

    def test_a_face_is_set_apart_if_any_corner_is_not_finite_or_if_all_are_zero(self):
        pixels = render(square(colors=levels(ZERO_LEVEL, ZERO_LEVEL, ZERO_LEVEL, NONFINITE_LEVEL)))
        assert has_hue(pixels[ROW + 10, COLUMN - 10], palette.ZERO.color)
        assert has_hue(pixels[ROW - 10, COLUMN + 10], palette.NONFINITE_VALUE.color)
        assert has_hue(render(square(colors=levels(ZERO_LEVEL, 0.0, 0.0, 0.0)))[ROW + 10, COLUMN - 10], BLUE)

    @pytest.mark.parametrize("smooth", [False, True])
    def test_a_crease_is_a_step_in_the_light_unless_the_shading_is_smooth(self, smooth):
        corners = np.array([[-1, 0.8, 0], [0, 0, -1], [0, 0, 1], [1, 0.8, 0]])
        roof = replace(square(smooth=smooth), positions=corners, faces=np.array([[0, 1, 2], [2, 1, 3]]))
        light = render(roof)[ROW, COLUMN - 30 : COLUMN + 30, 0]
        assert light[0] - light[-1] > 20
        assert (np.abs(np.diff(light)).max() < 4) == smooth

    def test_a_wireframe_darkens_the_edges_and_nothing_else(self):
        darkening = (render(square()) - render(square(wireframe=True)))[..., 0]
        assert darkening.diagonal(COLUMN - ROW)[ROW - 15 : ROW + 15].min() > 40
        assert not darkening[ROW + 5 : ROW + 20, COLUMN - 20 : COLUMN].any()

    def test_a_translucent_surface_shows_faintly_where_hidden_and_most_at_a_slant(self):
        def tint(**place):
            return render(square(BLUE, opacity=0.3, **place), square(RED))[ROW, COLUMN, 2]

        assert 0 < tint(y=0.5) < tint(y=-0.5) < 0.3 * 255
        assert tint(y=-0.5) < tint(y=-0.5, tilt=3)

    def test_a_patch_shows_over_the_surface_that_it_lies_in(self):
        assert not is_blue(
            render(square(RED, tilt=0.7, side=1.02, raised=True), square(BLUE, tilt=0.7))
        ).any()

    @pytest.mark.parametrize("front", [0, 1])
    def test_of_two_coincident_faces_the_one_that_faces_the_camera_shows(self, front):
        # Seen from -y, the corners 0, 2, 1 run counterclockwise.
        faces = np.roll([[0, 2, 1], [0, 1, 2]], front, axis=0)
        colors = np.roll(np.uint8([[255, 0, 0], [0, 0, 255]]), front, axis=0)
        pixels = render(replace(square(tilt=0.7, colors=colors, element="face"), faces=faces))
        assert (is_red(pixels).any(), is_blue(pixels).any()) == (True, False)

    def test_a_stack_of_many_sheets_has_no_holes(self):
        sheet = square(side=4, y=0.3)
        positions = np.concatenate([sheet.positions + np.array([0, 0.001 * i, 0]) for i in range(200)])
        faces = np.concatenate([sheet.faces + 4 * i for i in range(200)])
        colors = np.uint8([[255, 0, 0]] * 2 + [[0, 0, 255]] * 398)
        stack = Surface("stack", positions, faces, np.arange(800), np.arange(400), RED, colors, "face")
        assert is_red(render(stack)).all()

    def test_a_mesh_of_huge_overlapping_faces_keeps_its_outline(self):
        rng = np.random.default_rng(0)
        angles = rng.uniform(0, 2 * np.pi, 300)
        rim = np.stack([np.cos(angles), rng.uniform(-0.01, 0.01, 300), np.sin(angles)], 1)
        tangle = Surface(
            "tangle", rim, rng.integers(300, size=(20_000, 3)), np.arange(300), np.arange(20_000), RED
        )
        assert coverage(render(tangle)).sum() == pytest.approx(np.pi * (FOCAL_LENGTH / 3) ** 2, rel=0.02)


class TestPointsAndLines:
    @pytest.mark.parametrize("xray", [False, True])
    def test_only_an_xray_mark_shows_from_behind_the_surface_and_faintly(self, xray):
        red = render(square(BLUE), dots([0, 0.5, 0], xray=xray))[ROW, COLUMN, 0]
        assert (0 < red < 128) if xray else (red == 0)

    def test_a_mark_on_a_steep_surface_is_whole(self):
        mark = dots([0, 0, 0], size=12)
        assert (
            (render(square(BLUE, tilt=2), mark)[..., 0] == 255).sum()
            == (render(mark)[..., 0] == 255).sum()
            > 80
        )

    def test_a_line_is_unbroken_even_if_its_ends_are_far_outside(self):
        line = Lines("line", np.array([[[-300, 0, -20], [300, 0, 20.0]]]), RED, width=2)
        assert coverage(render(line)).sum(0) == pytest.approx(2, abs=0.55)

    def test_a_cloud_is_darker_beside_what_is_in_front_of_it(self):
        x, z = np.mgrid[-0.6:0.6:50j, -0.6:0.6:50j].reshape(2, -1)
        steps = np.stack([x, np.where(x < 0, -0.5, 0.5), z], 1)
        light = render(dots(*steps, size=5, raised=False))[ROW, COLUMN - 15 : COLUMN + 15, 0]
        assert light.min() < 0.8 * min(light[0], light[-1])
        assert 15 <= light.argmin() <= 19


class TestCutting:
    def test_the_clipping_plane_cuts_faces_lines_and_points_alike(self):
        line = Lines("line", np.array([[[-1, 0, 0.8], [1, 0, 0.8]]]), RED, 2)
        beyond = dots([0.5, 0, -0.8]), dots([0.5, 0, -0.8], raised=False)
        colored = replace(square(colors=levels(0.0, 0.0, 1.0, 1.0)), faces=np.array([[0, 2, 1], [1, 2, 3]]))
        pixels = render(colored, line, *beyond, clip=Plane(np.array([1.0, 0, 0]), 0.25))
        cut = int(COLUMN + 0.25 / 3 * FOCAL_LENGTH)
        assert not coverage(pixels)[:, cut + 1 :].any()
        np.testing.assert_allclose(pixels[:, :cut], render(colored, line)[:, :cut], atol=1)

    def test_a_cut_tints_the_backs_of_faces(self):
        green = render(square(), clip=Plane(np.array([1.0, 0, 0]), 0.9))[..., 1]
        assert green[ROW + 10, COLUMN - 10] > 20 > green[ROW - 10, COLUMN + 10]

    def test_a_window_is_cut_in_what_hides_the_focus_but_not_in_what_it_lies_on(self):
        pixels = render(square(BLUE, y=-1.5, side=3), square(RED, tilt=1), focus=np.zeros(3))
        assert is_red(pixels[ROW - 8 : ROW + 8, COLUMN - 8 : COLUMN + 8]).all()
        assert is_blue(pixels[[0, -1]]).all()

    def test_no_window_is_cut_if_nothing_hides_the_focus(self):
        layers = square(RED), replace(square(BLUE), positions=square().positions / 4 + [0.3, -1, 0])
        np.testing.assert_array_equal(render(*layers, focus=np.zeros(3)), render(*layers))


class TestLayout:
    def test_each_cell_of_a_grid_shows_its_own_structures(self):
        cells = Cell("left", ("a",)), Cell("right\n\0" * 99, ("b",))
        pixels = picture(
            scene(square(RED, structure="a"), square(BLUE, structure="b"), cells=cells), height=200
        )
        assert is_red(pixels[100, 112])
        assert is_blue(pixels[100, 337])
        assert pixels.shape[1] > picture(scene(square()), height=200).shape[1]

    def test_marks_grow_with_the_picture(self):
        marked = scene(dots([0, 0, 0], size=20), axes=False)
        for height in 200, 400:
            across = is_red(picture(marked, height=height)[height // 2]).sum()
            assert across == pytest.approx(20 * height / 400, abs=1.5)

    def test_the_scale_bar_is_as_long_as_what_it_measures(self):
        # Of the round lengths, 0.5 is the longest that it has room for.
        shown = scene(square(side=0.5))
        pixels = picture(shown)
        bar = np.flatnonzero(coverage(pixels[385, 250:499]) > 0.2)
        assert np.ptp(bar) == pytest.approx(is_red(pixels[200, :499]).sum(), abs=1.5)
        assert not coverage(picture(replace(shown, axes=False))[300:, :499]).any()

    @pytest.mark.parametrize(("count", "least_shown"), [(30, 30), (300, 24)])
    def test_the_legend_has_room_for_several_scales_and_many_classes(self, count, least_shown):
        colors = [f"#{40 + i % 200:02x}c8{i // 200:02x}" for i in range(count)]
        legend = [LegendEntry(palette.Swatch(color, "patch"), str(i), "12") for i, color in enumerate(colors)]
        scales = SCALE, replace(SCALE, ramp=("#ff00ff", "#ff00ff"))
        pixels = picture(scene(legend=legend, scales=scales, notes=["A note"]))
        found = {
            "#" + bytes(color).hex() for color in set(map(tuple, pixels[:, 500:].reshape(-1, 3).tolist()))
        }
        assert {"#ff00ff", *colors[:least_shown]} <= found
        assert is_red(pixels).any()
        assert not coverage(pixels[-4:, 510:]).any()


def picture_of(viewer):
    return np.array(Image.open(io.BytesIO(viewer._png()))).astype(int)


@pytest.mark.filterwarnings("default")
class TestViewers:
    @pytest.mark.parametrize("viewer", [wb.show, wb.explore])
    def test_a_picture_is_shaded_and_has_its_defects_marked_and_explained(self, viewer):
        pixels = picture_of(viewer(wb.examples.damaged(wb.examples.sphere(3))))
        view, legend = pixels[:, :500], pixels[:, 500:]
        assert len(np.unique(view[200, :, 2])) > 15
        for key in "nonfinite_vertices", "invalid_index_faces", "degenerate_faces", "duplicate_faces":
            for part in view, legend:
                assert (np.abs(part - palette.rgb(palette.DEFECTS[key].color)).max(-1) < 8).any()

    def test_a_close_up_has_its_defect_in_the_middle(self):
        viewer = wb.show(wb.examples.damaged(wb.examples.knot(resolution=16)))
        viewer.marks = []
        for position in range(6):
            viewer.defect = "degenerate_faces", position
            middle = picture_of(viewer)[200, 250]
            assert middle.tolist() == palette.rgb(palette.DEFECTS["degenerate_faces"].color).tolist()
