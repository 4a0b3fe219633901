"""Several named things in one scene, and the settings of each."""

import numpy as np
import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import (
    card,
    click,
    control,
    layer,
    layer_names,
    looked_at,
    names,
    of_class,
    open_display,
    scene,
    structure_control,
    text,
    trace,
    xyz,
)


@pytest.fixture
def large():
    ball = wb.examples.sphere(1)
    return ball.with_verts(1.5 * ball.verts)


@pytest.fixture
def pair(ball, large):
    return wb.show({"fit": ball, "target": large})


def cells(viewer):
    return [(cell.title, cell.structures) for cell in scene(viewer).cells]


def assert_drawn(viewer, name, verts):
    np.testing.assert_array_equal(layer(viewer, "surface", name).positions, verts)


class TestLayout:
    def test_an_overlay_draws_each_at_its_own_size_and_the_target_translucent(self, pair, ball, large):
        fit, target = pair.figure.data
        np.testing.assert_array_equal(xyz(fit), ball.verts)
        np.testing.assert_array_equal(xyz(target), large.verts)
        assert (fit.name, target.name, list(pair)) == ("fit", "target", ["fit", "target"])
        assert target.opacity < fit.opacity == 1
        assert target.color != fit.color
        assert scene(pair).frame.radius == pytest.approx(1.5, rel=0.01)

    def test_the_target_is_not_the_main_one_even_if_it_comes_first(self, ball, large):
        viewer = wb.show({"target": large, "fit": ball})
        assert viewer["target"].opacity < viewer["fit"].opacity
        assert repr(viewer) == "Viewer(fit: 162 vertices, 320 faces; with target)"
        viewer.update(0.5 * ball.verts)
        assert_drawn(viewer, "fit", 0.5 * ball.verts)
        assert_drawn(viewer, "target", large.verts)

    def test_a_grid_has_a_cell_for_each_visible_one_and_one_camera(self, pair):
        open_display(pair)
        control(pair, "layout").value = "grid"
        assert cells(pair) == [("fit", ("fit",)), ("target", ("target",))]
        layout = pair.figure.layout
        assert (layout.scene.camera, layout.scene.xaxis) == (layout.scene2.camera, layout.scene2.xaxis)
        pair["fit"].visible = False
        assert cells(pair) == [("target", ("target",))]

    def test_things_far_apart_are_both_in_view(self, ball):
        viewer = wb.show({"here": ball, "there": ball.verts[:5] + 1000})
        assert len(layer(viewer, "surface", "here").faces) == 320
        assert len(layer(viewer, "points", "there").ids) == 5

    def test_an_overlay_marks_only_the_errors_of_the_others_and_a_grid_marks_all(self, ball):
        viewer = wb.show({"fit": ball, "scan": wb.examples.damaged(ball)})
        kinds = {"Non-finite vertices", "Duplicate faces"}
        assert kinds & set(layer_names(viewer, "scan")) == {"Non-finite vertices"}
        viewer.layout = "grid"
        assert kinds <= set(layer_names(viewer, "scan"))


class TestChanges:
    def test_things_are_added_replaced_and_removed_by_name(self, ball, large):
        viewer = wb.show(ball)
        handle = viewer.add(large, "other", values=large.verts[:, 0])
        assert handle is viewer["other"]
        assert layer(viewer, "surface", "other").colors is not None
        handle.wireframe = True
        assert viewer.add(2 * large.verts, "other") is handle
        assert_drawn(viewer, "other", 2 * large.verts)
        assert layer(viewer, "surface", "other").wireframe
        viewer.remove("other")
        assert (list(viewer), names(viewer), viewer.quantity) == (["mesh"], ["surface"], None)
        assert not viewer.add(large, "other").wireframe

    def test_an_update_replaces_those_that_it_names_and_leaves_the_rest(self, pair, ball, large):
        pair.update(values=ball.verts[:, 0])
        pair.update({"target": 0.9 * large.verts, "new": ball.verts})
        assert list(pair) == ["fit", "target", "new"]
        assert_drawn(pair, "target", 0.9 * large.verts)
        assert layer(pair, "surface", "fit").colors is not None

    def test_values_alone_go_to_the_structure_that_they_name(self, pair, large):
        pair.update(values={"target": large.verts[:, 0]})
        assert [layer(pair, "surface", name).colors is None for name in pair] == [True, False]

    def test_values_go_to_the_structure_that_they_name_even_if_another_is_replaced(self, ball):
        viewer = wb.show({"fit": ball, "target": ball})
        viewer.update(0.9 * ball.verts, values={"target": ball.verts[:, 0]})
        assert_drawn(viewer, "fit", 0.9 * ball.verts)
        assert [layer(viewer, "surface", name).colors is None for name in viewer] == [True, False]
        viewer.update(values={"fit": ball.verts[:, 0]}, vectors={"target": ball.verts})
        assert [layer_names(viewer, name)[-1] for name in viewer] == ["surface", "Vectors"]
        assert [layer(viewer, "surface", name).colors is None for name in viewer] == [False, True]

    def test_values_for_a_recorder_do_not_go_to_its_target(self, ball):
        with pytest.raises(ValueError, match="takes no values"):
            wb.show({"fit": wb.Recorder(), "target": ball}, values={"fit": ball.verts[:, 0]})

    def test_an_update_does_not_replace_a_target_that_is_alone(self, ball, large):
        viewer = wb.show({"target": large})
        viewer.update(values=large.verts[:, 0])
        viewer.update(ball)
        assert_drawn(viewer, "target", large.verts)
        assert_drawn(viewer, "mesh", ball.verts)

    def test_the_scene_may_be_emptied_and_filled_again(self, pair, ball, tmp_path):
        click(pair, 3, structure="target")
        pair.remove("target")
        assert (pair.structure, pair.selected) == ("fit", None)
        pair.remove("fit")
        assert (pair.structure, names(pair), repr(pair), pair.error) == (None, [], "Viewer()", None)
        assert "Nothing to show" in text(pair)
        pair.save_html(tmp_path / "empty.html")
        pair.update(ball)
        assert_drawn(pair, "mesh", ball.verts)

    @pytest.mark.parametrize(
        ("call", "error", "message"),
        [
            (lambda v, x: v.update({}), ValueError, "update: the dict is empty"),
            (lambda v, x: v.update({"fit": 2 * x, 3: x}), TypeError, "a name must be a string"),
            (lambda v, x: v.update({"fit": 2 * x, "new": torch.zeros(4, 2)}), ValueError, "3"),
            (lambda v, x: v.update(2 * x, values={"a": x[:, 0], "b": x[:5, 0]}), ValueError, "about 'b'"),
            (lambda v, x: v.add(x, ""), TypeError, "add: a name must be"),
            (lambda v, x: v.add(x, "new", vectors=x[:5]), ValueError, "add: vectors must have shape"),
            (lambda v, x: v.add(wb.Recorder(), "new", values=x), ValueError, "takes no values"),
            (lambda v, x: v.remove("typo"), KeyError, r"no structure 'typo'.*\['fit', 'target'\]"),
            (lambda v, x: v[0], KeyError, "no structure 0"),
            (lambda v, x: v.fly_to_selection(), ValueError, "nothing is selected"),
            (lambda v, x: v.save_png(3), TypeError, "save_png: path must be"),
        ],
    )
    def test_a_refused_call_changes_nothing(self, pair, ball, call, error, message):
        with pytest.raises(error, match=message):
            call(pair, ball.verts)
        pair.axes = False
        assert (list(pair), pair.quantity, pair.error) == (["fit", "target"], None, None)
        assert_drawn(pair, "fit", ball.verts)


class TestHandles:
    @pytest.mark.parametrize(
        ("trait", "shown", "value", "field", "drawn"),
        [
            ("color", "#102030", "#102030", "color", "#102030"),
            ("opacity", 0.125, 0.125, "opacity", 0.125),
            ("wireframe", True, True, "wireframe", True),
            ("shading", True, "smooth", "smooth", True),
        ],
    )
    def test_a_control_and_its_trait_are_linked_both_ways(self, pair, trait, shown, value, field, drawn):
        widget = structure_control(pair, "target", trait)
        widget = widget.children[1] if trait == "opacity" else widget
        first, first_shown = getattr(pair["target"], trait), widget.value
        widget.value = shown
        assert getattr(pair["target"], trait) == value
        assert [getattr(layer(pair, "surface", name), field) == drawn for name in pair] == [False, True]
        setattr(pair["target"], trait, first)
        assert widget.value == first_shown

    def test_what_is_hidden_is_not_drawn_and_the_rest_holds_still(self, pair):
        frame = scene(pair).frame
        structure_control(pair, "target", "visible").value = False
        assert (pair["target"].visible, layer_names(pair, "target")) == (False, [])
        assert scene(pair).frame is frame

    @pytest.mark.parametrize("color", ["red", "#FF0000", (1, 0, 0), torch.tensor([1.0, 0, 0])])
    def test_a_color_has_many_forms(self, pair, color):
        pair["fit"].color = color
        assert (
            layer(pair, "surface", "fit").color == structure_control(pair, "fit", "color").value == "#ff0000"
        )

    @pytest.mark.parametrize(
        ("trait", "value"),
        [
            *[("opacity", 1.5), ("opacity", np.nan), ("opacity", True), ("visible", "no"), ("shading", None)],
            *[("color", "reed"), ("color", (255, 0, 0)), ("color", None), ("color", 3)],
        ],
    )
    def test_a_meaningless_setting_is_refused(self, pair, trait, value):
        before = repr(pair["fit"])
        with pytest.raises(traitlets.TraitError, match=trait):
            setattr(pair["fit"], trait, value)
        assert repr(pair["fit"]) == before

    def test_a_name_that_is_no_setting_is_refused(self, pair):
        with pytest.raises(AttributeError, match="Did you mean 'color'"):
            pair["fit"].colour = "red"

    def test_the_defaults_follow_the_layout(self, pair):
        overlaid = pair["target"].trait_values()
        pair.layout = "grid"
        assert pair["target"].trait_values() == pair["fit"].trait_values() != overlaid
        pair.layout = "overlay"
        assert pair["target"].trait_values() == overlaid

    @pytest.mark.parametrize("opacity", [0.2, 1.0])
    def test_the_users_value_outlasts_layouts_and_updates(self, pair, large, opacity):
        pair["target"].opacity = opacity
        pair.layout = "grid"
        pair.update({"target": large.verts})
        pair.layout = "overlay"
        assert pair["target"].opacity == opacity

    def test_the_users_value_outlasts_the_absence_of_its_structure(self, ball):
        lab = wb.explore(ball)
        lab["before"].color = "red"
        for lab.layout in "grid", "overlay", "grid":
            assert lab["before"].color == "red"
        assert layer(lab, "surface", "before").color == "#ff0000"

    def test_a_value_that_is_set_at_once_after_add_is_kept(self, pair, ball):
        pair.add(ball, "third").opacity = 1
        assert layer(pair, "surface", "third").opacity == 1

    def test_rows_of_controls_come_and_go(self, pair, ball):
        open_display(pair)
        pair.add(ball.verts, "cloud")
        pair.remove("target")
        assert len(of_class(pair, "structure")) == 2
        assert structure_control(pair, "cloud", "visible").value


class TestSelection:
    def test_a_click_chooses_the_structure_even_for_the_same_index(self, pair, large):
        for name in "fit", "target":
            click(pair, 7, structure=name)
            assert (pair.structure, pair.selected) == (name, ("vertex", 7))
            assert card(pair).startswith(f"Vertex 7 {name} ")
        np.testing.assert_array_equal(layer(pair, "Selected", "target").positions, large.verts[7:8])
        assert "Selected" not in layer_names(pair, "fit")

    def test_an_index_is_checked_against_the_chosen_structure(self, pair):
        pair.selected = 100
        pair.structure = "target"
        assert pair.selected is None
        assert text(pair).startswith("target 42 vertices")
        with pytest.raises(traitlets.TraitError, match="no vertex 100 in 42 vertices"):
            pair.selected = 100

    def test_the_defects_of_another_structure_can_be_visited(self, ball):
        doubled = wb.Mesh(ball.verts + 3, torch.cat([ball.faces, ball.faces[9:10]]))
        viewer = wb.show({"fit": ball, "scan": doubled})
        viewer.structure, viewer.defect = "scan", "duplicate_faces"
        assert viewer.selected == ("face", 320)
        np.testing.assert_allclose(looked_at(viewer), doubled.verts[ball.faces[9]].mean(0), atol=1e-5)

    def test_a_click_on_what_has_just_gone_leaves_the_traits_as_the_view_is(self, pair):
        click(pair, 100, structure="fit")
        click(pair, 100, structure="target")
        assert text(pair).startswith(pair.structure)
        assert bool(card(pair)) == (pair.selected is not None)


class TestBatchesAndReplays:
    def test_batches_follow_one_item_and_a_single_mesh_stays(self, ball, large):
        sizes = torch.tensor([1.0, 0.9, 0.8])[:, None, None]
        three, two = ball.with_verts(sizes * ball.verts), ball.with_verts(-sizes[:2] * ball.verts)
        viewer = wb.show({"single": large, "three": three, "two": two})
        viewer["two"].opacity, viewer.item = 0.75, 2
        assert_drawn(viewer, "three", three.verts[2])
        assert (layer_names(viewer, "two"), "two has no item 2." in text(viewer)) == ([], True)
        viewer.item = 1
        assert_drawn(viewer, "two", two.verts[1])
        assert_drawn(viewer, "single", large.verts)
        assert viewer["two"].opacity == 0.75

    def test_a_replay_closes_on_a_target_that_holds_still(self, ball, large):
        recorder = wb.Recorder()
        for size in 1, 1.2, 1.4:
            recorder.log(ball.with_verts(size * ball.verts), 1.5 - size)
        viewer = wb.show({"target": large, "fit": recorder})
        frame = scene(viewer).frame
        for viewer.step in 2, 0, 1:
            assert_drawn(viewer, "fit", recorder[viewer.step].mesh.verts)
            assert_drawn(viewer, "target", large.verts)
            assert scene(viewer).frame is frame
        viewer.update({"target": 0.9 * large.verts})
        assert (viewer["target"].visible, viewer.step) == (True, 1)
        viewer.playing = True
        viewer.remove("fit")
        assert (viewer.step, viewer.playing, viewer.error) == (None, False, None)


class TestExplorer:
    def test_its_target_is_drawn_translucent(self, ball, large):
        target = trace(wb.explore(ball, target=large), "target")
        np.testing.assert_array_equal(xyz(target), large.verts)
        assert target.opacity < 1

    def test_before_and_after_stand_side_by_side_each_with_the_target(self, ball, large):
        lab = wb.explore(ball, target=large)
        lab.before = True
        control(lab, "before").value = "both"
        assert [structures for _, structures in cells(lab)] == [("before", "target"), ("mesh", "target")]
        assert_drawn(lab, "before", ball.verts)
        assert_drawn(lab, "mesh", wb.taubin_smooth(ball).verts)
        click(lab, 5, structure="before")
        control(lab, "before").value = False
        assert (lab.layout, lab.structure, lab.selected) == ("overlay", "mesh", ("vertex", 5))

    def test_others_can_be_added_but_its_own_stay(self, ball, large):
        lab = wb.explore(ball, target=large)
        lab.add(ball, "extra")
        assert_drawn(lab, "extra", ball.verts)
        lab.remove("extra")
        for name in "mesh", "before", "target":
            with pytest.raises(ValueError, match="workbench's own"):
                lab.remove(name)
            with pytest.raises(ValueError, match="workbench's own"):
                lab.add(ball, name)
        assert list(lab) == ["mesh", "before", "target"]

    def test_an_added_batch_that_cannot_follow_the_item_is_said_to_be_missing(self, ball):
        lab = wb.explore(ball)
        lab.add(wb.MeshBatch([ball, ball]), "batch")
        assert "batch has no item" in text(lab)

    def test_a_sample_cannot_be_selected_on_the_target(self, ball, large):
        lab = wb.explore(ball, target=large)
        lab.panel, lab.structure, lab.selected = "sampling", "target", ("sample", 3)
        assert (lab.selected, lab.error) == (None, None)
