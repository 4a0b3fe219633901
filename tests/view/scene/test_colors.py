"""Quantities as colors and lines: their menus, shared scales, color maps, limits and classes."""

import matplotlib
import numpy as np
import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import color_values, control, layer, layer_names, of_class, open_display, scene, text
from workbench.view.scene.layers import TOP_LEVEL

HEAT = torch.linspace(0.25, 1.25, 162)


def shares(viewer, structure="mesh"):
    """Where each element's color lies on the ramp, from 0 to 1."""
    return layer(viewer, "surface", structure).colors.levels / TOP_LEVEL


def class_colors(viewer, labels, structure="mesh"):
    """The one color in which each label is drawn."""
    drawn = ["#" + bytes(rgb).hex() for rgb in layer(viewer, "surface", structure).colors.tolist()]
    pairs = set(zip(labels.tolist(), drawn, strict=True))
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


class TestQuantities:
    def test_the_menu_chooses_among_the_given_and_the_meshs_own(self, ball):
        mesh = wb.Mesh(ball.verts, ball.faces, face_data={"area": torch.rand(320)})
        viewer = wb.show(mesh, values={"heat": HEAT, "cold": 2 - HEAT})
        menu = control(viewer, "quantity")
        assert [label for label, _ in menu.options] == ["heat", "cold", "area", "(no color)"]
        assert viewer.quantity == menu.value == "heat"
        menu.label = "cold"
        np.testing.assert_allclose(color_values(viewer)[0], 2 - HEAT, atol=1e-3)
        viewer.quantity = "area"
        assert (menu.label, len(shares(viewer))) == ("area", 320)
        menu.label = "(no color)"
        assert (viewer.quantity, layer(viewer, "surface").colors) == (None, None)

    def test_the_choice_outlasts_updates_until_its_quantity_goes(self, ball):
        viewer = wb.show(ball, values={"heat": HEAT, "cold": -HEAT})
        viewer.quantity = "cold"
        viewer.update(ball.verts, values={"heat": 2 * HEAT, "cold": -2 * HEAT})
        np.testing.assert_allclose(color_values(viewer)[0], -2 * HEAT, atol=1e-3)
        viewer.update(values={"heat": HEAT})
        np.testing.assert_allclose(color_values(viewer)[0], HEAT, atol=1e-3)
        assert viewer.quantity == "heat"

    def test_the_vectors_have_a_menu_too(self, ball):
        viewer = wb.show(ball, vectors={"east": torch.eye(3)[[0] * 162], "north": torch.eye(3)[[1] * 320]})
        open_display(viewer)
        for axis, (name, count) in enumerate([("east", 162), ("north", 320)]):
            control(viewer, "vector_quantity").value = name
            lines = np.diff(layer(viewer, name).segments, axis=1)[:, 0]
            np.testing.assert_allclose(lines / lines.max(), np.eye(3)[[axis] * count], atol=1e-6)
        viewer.vector_quantity = None
        assert layer_names(viewer) == ["surface"]

    @pytest.mark.parametrize("named", [False, True])
    def test_things_with_their_own_values_share_one_scale(self, ball, named):
        values = {"a": {"error": HEAT}, "b": {"error": 2 * HEAT}} if named else {"a": HEAT, "b": 2 * HEAT}
        viewer = wb.show({"a": ball, "b": ball}, values=values, layout="grid")
        (scale,) = scene(viewer).drawing.scales
        assert scale.ends == (0.25, 2.5)
        np.testing.assert_allclose(shares(viewer, "a"), (HEAT - 0.25) / 2.25, atol=1e-4)
        np.testing.assert_allclose(shares(viewer, "b"), (2 * HEAT - 0.25) / 2.25, atol=1e-4)

    def test_values_go_to_each_thing_that_they_fit(self, ball):
        viewer = wb.show({"a": ball, "b": wb.examples.sphere(0), "c": ball}, values={"heat": HEAT})
        assert [layer(viewer, "surface", name).colors is not None for name in "abc"] == [True, False, True]

    def test_a_structure_without_the_chosen_name_shows_its_own_on_a_scale_of_its_own(self, ball):
        viewer = wb.show({"a": ball, "b": ball}, values={"a": {"heat": HEAT}, "b": {"age": 100 * HEAT}})
        ends = {scale.name: scale.ends for scale in scene(viewer).drawing.scales}
        assert ends == {"heat": (0.25, 1.25), "age": (25, 125)}

    def test_all_lines_share_one_scale_of_length(self, ball):
        viewer = wb.show({"a": ball, "b": ball}, vectors={"a": ball.verts, "b": 3 * ball.verts})
        short, long = (np.diff(layer(viewer, "Vectors", name).segments, axis=1) for name in "ab")
        np.testing.assert_allclose(np.sort(long, axis=0), 3 * np.sort(short, axis=0), atol=1e-6)
        assert text(viewer).count("Vectors") == 1

    def test_a_gaussian_splat_has_the_colors_of_its_harmonics(self, ball, tmp_path):
        colors = torch.rand(162, 3)
        harmonics = (colors - 0.5) * 2 * torch.pi**0.5
        data = {f"f_dc_{i}": harmonics[:, i] for i in range(3)} | {"opacity": HEAT}
        wb.save(wb.Mesh(ball.verts, vertex_data=data), tmp_path / "splat.ply")
        drawn = layer(wb.show(tmp_path / "splat.ply"), "points").colors
        np.testing.assert_allclose(drawn, 255 * colors, atol=0.51)


class TestScales:
    @pytest.mark.parametrize("cmap", ["magma", "Magma", matplotlib.colormaps["magma"]])
    def test_a_color_map_is_matplotlibs(self, ball, cmap):
        viewer = wb.show(ball, values=HEAT, cmap=cmap)
        ramp = layer(viewer, "surface").colors.scale.ramp
        expected = matplotlib.colormaps["magma"](np.linspace(0, 1, len(ramp)))
        assert list(ramp) == [matplotlib.colors.to_hex(color) for color in expected]
        open_display(viewer)
        control(viewer, "cmap").label = "automatic"
        assert viewer.cmap is None
        assert layer(viewer, "surface").colors.scale.ramp != ramp

    def test_a_list_of_colors_is_a_color_map(self, ball):
        viewer = wb.show(ball, values=HEAT, cmap=["black", (1, 0, 0)])
        assert viewer.figure.layout.coloraxis.colorscale == ((0, "#000000"), (1, "#ff0000"))

    @pytest.mark.parametrize(
        ("limits", "low", "high"),
        [((0, 1), 0, 1), ((None, 0.5), 0.25, 0.5), ([1, None], 1, 1.25), (torch.tensor([-2, 2]), -2, 2)],
    )
    def test_limits_are_the_ends_of_the_ramp(self, ball, limits, low, high):
        viewer = wb.show(ball, values=HEAT, limits=limits)
        np.testing.assert_allclose(shares(viewer), ((HEAT - low) / (high - low)).clip(0, 1), atol=1e-4)
        assert ("≤" in text(viewer), "≥" in text(viewer)) == (low > 0.25, high < 1.25)

    def test_limits_keep_a_gradients_scale_logarithmic(self, ball):
        sizes = torch.logspace(-4, 0, 162)
        viewer = wb.show(wb.gradient_flow(lambda mesh: mesh.verts[:, 0] @ sizes, ball), limits=(1e-4, 1))
        np.testing.assert_allclose(shares(viewer), np.linspace(0, 1, 162), atol=1e-4)

    def test_a_typed_limit_is_taken_or_springs_back(self, ball):
        viewer = wb.show(ball, values=HEAT)
        open_display(viewer)
        low, high = control(viewer, "limit-0"), control(viewer, "limit-1")
        high.value = "1e0"
        for low.value in "warm", "2", "nan":
            assert (viewer.limits, low.value, high.value) == ((None, 1), "", "1")
        high.value = ""
        assert viewer.limits is None

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            *[("cmap", "virdis"), ("cmap", ["red"]), ("cmap", 3), ("cmap", ["red", "reed"]), ("cmap", len)],
            *[("limits", (1, 1)), ("limits", (0, np.inf)), ("limits", 1), ("limits", "01")],
            *[("limits", (0, 1, 2)), ("limits", torch.tensor(1.0)), ("layout", "row")],
        ],
    )
    def test_a_meaningless_argument_is_refused(self, ball, name, value):
        with pytest.raises(ValueError, match=f"show: .*{name}"):
            wb.show(ball, **{name: value})

    @pytest.mark.parametrize(
        ("name", "value"), [("quantity", "typo"), ("quantity", HEAT), ("vector_quantity", "values")]
    )
    def test_an_unknown_quantity_is_refused(self, ball, name, value):
        with pytest.raises(traitlets.TraitError, match=f"{name} must be None or one of"):
            setattr(wb.show(ball, values=HEAT), name, value)


class TestClasses:
    @pytest.mark.parametrize("count", [162, 320])
    @pytest.mark.parametrize(
        "kinds",
        [[0, 1, 12], [0, 1, 255], [-1, 0, 1], [False, True], [0.0, 1.0, 12.0], [2**40, 2**40 + 1]],
        ids=str,
    )
    def test_each_has_a_color_of_its_own_and_an_entry_in_the_legend(self, ball, kinds, count):
        labels = torch.tensor(kinds)[torch.arange(count) % len(kinds)]
        viewer = wb.show(ball, values=labels)
        colors, drawing = class_colors(viewer, labels), scene(viewer).drawing
        assert len(set(colors.values())) == len(kinds)
        assert [(entry.label, entry.sign.color, entry.value) for entry in drawing.legend] == [
            (f"Class {str(kind).removesuffix('.0')}", colors[kind], str(int((labels == kind).sum())))
            for kind in kinds
        ]
        assert drawing.scales == []

    def test_those_to_ignore_are_gray(self, ball):
        labels = torch.tensor([-1, 255, 3]).repeat(54)
        colors = class_colors(wb.show(ball, values=labels), labels)
        spreads = {label: np.ptp(list(bytes.fromhex(color[1:]))) for label, color in colors.items()}
        assert max(spreads[-1], spreads[255]) < 25 < spreads[3]

    def test_a_class_keeps_its_color_whichever_others_are_there(self, ball):
        first, second = torch.tensor([0, 1, 12]).repeat(54), torch.tensor([12, 5, 700]).repeat(54)
        viewer = wb.show(ball, values=first)
        before = class_colors(viewer, first)
        viewer.update(values=second)
        assert class_colors(viewer, second)[12] == before[12]

    def test_things_share_their_classes(self, ball):
        first, second = torch.tensor([100, 200]).repeat(81), torch.tensor([200, 300]).repeat(81)
        viewer = wb.show({"a": ball, "b": ball}, values={"a": first, "b": second})
        colors = {*class_colors(viewer, first, "a").items(), *class_colors(viewer, second, "b").items()}
        assert len(colors) == len({color for _, color in colors}) == 3
        assert "Class 200 162 " in text(viewer)

    @pytest.mark.parametrize("cmap", [None, "viridis", "tab10"])
    def test_two_hundred_are_classes_if_their_name_says_so(self, ball, cmap):
        labels = torch.arange(320) % 200
        viewer = wb.show(ball, values={"label": labels, "count": labels}, cmap=cmap)
        assert len(set(class_colors(viewer, labels).values())) == 200
        assert "The largest 64 of 200 classes are listed." in text(viewer)
        viewer.quantity = "count"
        np.testing.assert_allclose(shares(viewer), labels / 199, atol=1e-4)

    def test_limits_put_whole_numbers_on_a_ramp(self, ball):
        counts = torch.tensor([0, 1, 12]).repeat(54)
        viewer = wb.show(ball, values=counts)
        open_display(viewer)
        assert of_class(viewer, "set-limit-0")
        viewer.limits = 0, 12
        np.testing.assert_allclose(shares(viewer), counts / 12, atol=1e-4)

    def test_a_nan_among_float_labels_is_no_class(self, ball):
        labels = torch.tensor([0.0, 1.0]).repeat(81).index_fill(0, torch.tensor([4]), torch.nan)
        viewer = wb.show(ball, values=labels)
        assert "Class 0 80 Class 1 81 NaN or infinite values 1" in text(viewer)
        assert len({tuple(rgb) for rgb in layer(viewer, "surface").colors[[0, 1, 4]]}) == 3


class TestLegend:
    def labels(self, viewer):
        return [(entry.label, entry.value) for entry in scene(viewer).drawing.legend]

    def test_a_rare_label_among_floats_is_a_class(self):
        labels = torch.zeros(20_000)
        labels[1] = 1
        viewer = wb.show(torch.rand(20_000, 3), values=labels)
        assert self.labels(viewer) == [("Class 0", "19,999"), ("Class 1", "1")]

    def test_a_prediction_of_one_label_has_the_classes_of_its_truth(self, ball):
        values = {"ours": torch.ones(162), "truth": torch.arange(162.0) % 2}
        viewer = wb.show({"ours": ball, "truth": ball}, values=values)
        assert self.labels(viewer) == [("Class 0", "81"), ("Class 1", "243")]

    def test_a_mask_beside_labels_leaves_them_their_numbers(self, ball):
        viewer = wb.show({"a": ball, "b": ball}, values={"a": HEAT > 9, "b": torch.arange(162) % 3})
        assert self.labels(viewer) == [("Class 0", "216"), ("Class 1", "54"), ("Class 2", "54")]

    def test_zero_has_no_sign(self, ball):
        (scale,) = scene(wb.show(ball, values=-(HEAT - 0.25))).drawing.scales
        assert scale.labels() == ["-1", "-0.5", "0"]
