"""The explorer as a whole: its inputs, its controls, its code, and what it sends to the page."""

import base64
import re
from pathlib import Path

import ipywidgets
import numpy as np
import plotly.graph_objects as go
import pytest
import torch
import traitlets
import trimesh

import workbench as wb
from tests.view.looking import MARKUP, PANELS, canvas, click, control, html, names, text, trace
from workbench.view.widgets.bundle import Bundle
from workbench.view.widgets.canvas import Canvas


class TestControls:
    def test_it_opens_on_the_operators_defaults(self, ball):
        lab = wb.explore(ball)
        assert (lab.k, lab.lam, lab.mu, lab.steps, lab.error) == (16, 0.5, -0.53, 10, None)
        assert torch.equal(lab.result.verts, wb.taubin_smooth(ball).verts)

    def test_it_opens_on_the_panel_that_matters(self, ball):
        damaged = wb.examples.damaged(ball)
        assert wb.explore(ball).panel == "smoothing"
        assert wb.explore(damaged).panel == "defects"
        assert wb.explore(damaged, loss=lambda mesh: mesh.verts.nansum()).panel == "gradients"

    @pytest.mark.parametrize(
        ("panel", "trait", "shown", "value"),
        [
            ("smoothing", "method", "laplacian", "laplacian"),
            ("smoothing", "graph", "knn", "knn"),
            ("smoothing", "weighting", "cotangent", "cotangent"),
            ("smoothing", "pin", True, "boundary"),
            ("smoothing", "color", False, False),
            ("smoothing", "before", True, True),
            ("neighbors", "normals", True, True),
            ("sampling", "sampling", "even", "even"),
            ("gradients", "loss", "edge", "edge"),
            ("gradients", "lines", False, False),
        ],
    )
    def test_a_control_and_its_trait_are_linked_both_ways(self, ball, panel, trait, shown, value):
        lab = wb.explore(ball)
        control(lab, "panel").value = panel
        widget = control(lab, trait)
        first, first_shown = getattr(lab, trait), widget.value
        widget.value = shown
        assert (getattr(lab, trait), lab.error) == (value, None)
        setattr(lab, trait, first)
        assert widget.value == first_shown

    def test_k_runs_from_1_into_the_thousands(self, ball):
        lab = wb.explore(ball)
        slider, box = control(lab, "k").children
        for index, k in (0, 1), (16, 17), (len(slider.options) - 1, 4096):
            slider.index = index
            assert lab.k == box.value == k
        lab.k = 1001
        assert (lab.k, box.value, slider.value) == (1001, 1001, 1024)

    @pytest.mark.parametrize(("value", "ticks"), [(1 / 3, 33), (2.5, 250), (-0.75, -75), (1e308, 10**9)])
    def test_a_value_from_python_is_neither_rounded_nor_clamped(self, ball, value, ticks):
        lab = wb.explore(ball)
        slider, box = control(lab, "lam").children
        lab.lam = value
        assert (lab.lam, box.value, slider.value) == (value, value, ticks)

    def test_a_stretched_slider_keeps_its_ends_while_it_is_dragged(self, ball):
        lab = wb.explore(ball)
        slider, _ = control(lab, "lam").children
        lab.lam = 3
        slider.value = 200
        assert (lab.lam, slider.max) == (2, 300)

    def test_a_typed_value_is_taken_exactly_or_springs_back(self, ball):
        lab = wb.explore(ball)
        control(lab, "lam").children[1].value = 0.123
        control(lab, "k").children[1].value = 0
        assert (lab.lam, lab.k, control(lab, "k").children[1].value) == (0.123, 16, 16)

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            *[("k", 0), ("steps", -1), ("steps", 2.5), ("lam", np.nan), ("panel", "x"), ("item", 0)],
            *[("marks", ["holes"]), ("marks", None), ("repairs", "boundary_edges"), ("loss", "chamfer")],
            *[("selected", 162), ("selected", -1), ("selected", ("face", 320)), ("selected", "top")],
            *[("selected", ("edge", 3)), ("defect", "sliver_faces"), ("defect", 0), ("up", "x")],
            *[("k", True), ("num_samples", "9"), ("lam", "0.3"), ("lam", True), ("mu", torch.zeros(2))],
            *[("pin", np.arange(2)), ("selected", True), ("selected", ("sample", -1)), ("error", None)],
            *[("selected", ("edge", (0, 0))), ("selected", ("edge", (0, 3))), ("term", 1), ("color", "no")],
            *[("method", "x"), ("weighting", None), ("graph", 3), ("sampling", "x"), ("before", None)],
            *[("normals", 2), ("lines", None)],
        ],
    )
    def test_a_meaningless_setting_is_refused_at_the_assignment(self, ball, name, value):
        with pytest.raises(traitlets.TraitError, match=name):
            setattr(wb.explore(ball), name, value)

    def test_numbers_of_numpy_and_torch_become_pythons(self, ball):
        lab = wb.explore(ball)
        lab.k, lab.steps = torch.tensor(5), np.int32(2)
        lab.lam, lab.mu = torch.tensor(0.25, requires_grad=True), np.float32(-0.5)
        assert lab.code.endswith("\nresult = wb.taubin_smooth(given.mesh, lam=0.25, mu=-0.5, steps=2)")
        assert repr(lab.k) == "5"

    @pytest.mark.parametrize(
        ("name", "advice"),
        [("colour", "mean 'color'"), ("K", "mean 'k'"), ("verts", "are axes, before, clip, ")],
    )
    def test_a_name_that_is_no_setting_is_refused(self, ball, name, advice):
        with pytest.raises(AttributeError, match=f"Explorer has no setting '{name}'.*{advice}"):
            setattr(wb.explore(ball), name, 1)

    @pytest.mark.parametrize("viewer", [wb.explore, wb.show])
    def test_every_public_member_is_documented(self, ball, viewer):
        docs = Path(__file__).parents[2] / "docs"
        manual = "".join((docs / page).read_text(encoding="utf-8") for page in ("viewers.md", "explorer.md"))
        own = {name for name in dir(viewer(ball)) if name[0] != "_"} - set(dir(traitlets.HasTraits))
        assert own - set(re.findall(r"`(\w+)[`(]", manual)) == set()

    def test_a_plain_picture_can_be_had_from_code(self, ball):
        lab = wb.explore(wb.examples.damaged(ball), loss=lambda mesh: mesh.verts.nansum())
        lab.color, lab.lines, lab.selected, lab.marks = False, False, None, []
        assert names(lab) == ["surface"]
        assert trace(lab, "surface").intensity is None


class TestCode:
    @pytest.mark.parametrize(
        "settings",
        [
            {},
            {"method": "laplacian", "lam": 1 / 3, "weighting": "inverse_distance", "pin": "boundary"},
            {"graph": "knn", "k": 5, "steps": 3, "repairs": True},
            {"repairs": ["nonfinite_vertices", "flipped_faces"], "item": 0},
        ],
    )
    def test_it_reproduces_the_result(self, ball, settings):
        batch = wb.MeshBatch([wb.examples.garment(resolution=12), wb.examples.damaged(ball)])
        lab = wb.explore(batch)
        for name, value in settings.items():
            setattr(lab, name, value)
        scope = {}
        exec(lab.code, scope)
        torch.testing.assert_close(scope["result"].verts, lab.result.verts, rtol=0, atol=0, equal_nan=True)
        assert " ".join(lab.code.split()) in text(lab)

    def test_it_loads_a_path(self, ball, tmp_path):
        wb.save(ball, tmp_path / "it's.ply")
        lab, scope = wb.explore(tmp_path / "it's.ply"), {}
        exec(lab.code, scope)
        assert torch.equal(scope["result"].verts, lab.result.verts)


class TestInputs:
    def test_a_path_is_loaded_and_its_name_stays_text(self, ball, tmp_path):
        path = tmp_path / f"{MARKUP}.obj"
        ball.to_trimesh().export(path)
        lab = wb.explore(path)
        assert text(lab).startswith(f"{MARKUP}.obj 162 vertices, 320 faces")
        assert "<img" not in html(lab)
        assert "onerror" not in lab.figure.to_json()

    def test_a_trimesh_stays_float64(self):
        assert wb.explore(trimesh.creation.box()).result.verts.dtype == torch.float64

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_half_precision_is_drawn(self, ball, dtype):
        lab = wb.explore(ball.with_verts(ball.verts.to(dtype).requires_grad_()))
        for panel in PANELS:
            lab.panel = panel
            assert lab.error is None
            assert len(trace(lab, "surface").i) == 320

    @pytest.mark.parametrize("verts", [torch.empty(0, 3), torch.ones(1, 3), torch.full((3, 3), torch.nan)])
    @pytest.mark.parametrize("faces", [None, [], [[0, 1, 2]]])
    def test_every_panel_opens_on_next_to_nothing(self, verts, faces):
        lab = wb.explore(wb.Mesh(verts, faces))
        lab.normals = True
        for panel in PANELS:
            lab.panel = panel
            assert lab.error is None or isinstance(lab.error, wb.GeometryError)
            assert bool(lab.figure.data) == bool(verts.isfinite().any())
        assert "image/png" in lab._repr_mimebundle_()

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_gradients_and_tuning_work_where_autograd_is_off(self, ball, mode):
        with mode():
            lab = wb.explore(ball, target=wb.examples.sphere(2))
            lab.panel, lab.steps = "gradients", 2
            lab.tune()
        assert (lab.error, "Descent (mesh)" in names(lab)) == (None, True)

    @pytest.mark.parametrize("cloud", [False, True])
    def test_the_default_device_need_not_be_the_meshs(self, ball, cloud):
        mesh = ball.verts.repeat(2, 1, 1) if cloud else wb.examples.damaged(ball)
        with torch.device("meta"):
            lab = wb.explore(mesh, target=ball)
            lab.normals, lab.steps = True, 1
            for lab.panel in PANELS:
                assert lab.error is None
            lab.tune()
            assert lab.result.verts.device == ball.verts.device

    def test_editing_the_input_or_the_result_does_not_reach_the_explorer(self, ball):
        expected = wb.taubin_smooth(ball, steps=2).verts
        lab = wb.explore(ball)
        ball.verts.zero_()
        lab.steps = 2
        lab.result.verts.zero_()
        lab.result.faces.zero_()
        assert torch.equal(lab.result.verts, expected)
        assert lab.result.faces.any()

    def test_a_batch_opens_on_its_first_bad_item_and_the_selector_moves_on(self, ball):
        bad = wb.examples.damaged(wb.examples.sphere(1))
        batch = wb.MeshBatch([ball, bad, ball, (ball.verts, ball.faces + 1)])
        lab = wb.explore(batch)
        menu = control(lab, "item")
        assert [item for label, item in menu.options if "errors" in label] == wb.diagnose(batch).bad_items
        assert lab.item == menu.value == 1
        assert torch.equal(lab.result.faces, bad.faces)
        menu.value = 2
        assert torch.equal(lab.result.verts, wb.taubin_smooth(ball).verts)
        assert "item 2 of 4, 2 with errors" in text(lab)
        lab.item = -1
        assert menu.value == 3

    def test_a_batch_of_targets_follows_the_item(self, ball):
        targets = torch.randn(2, 3, 20, 3)
        clouds = targets.clone()
        clouds[1, 2, 0] = targets[1, 2, 0] = torch.nan
        lab = wb.explore(clouds, target=targets)
        lab.steps, lab.panel = 0, "gradients"
        assert lab.item == (1, 2)
        assert "Total 0 0" in text(lab)
        lab.item = 0, 1
        assert "Total 0 0" in text(lab)

    @pytest.mark.parametrize(
        ("arguments", "error", "message"),
        [
            (
                {"target": torch.zeros(2, 5, 3)},
                ValueError,
                r"batch shape \(2,\), but the mesh is not a batch",
            ),
            ({"mesh": wb.MeshBatch([])}, ValueError, "batch is empty"),
            ({"mesh": torch.empty(4, 3, device="meta")}, ValueError, "meta device"),
            ({"loss": torch.ones(())}, TypeError, "function of the mesh, not a Tensor"),
            ({"max_faces": 10}, ValueError, "max_faces must be an integer of at least 1000"),
        ],
    )
    def test_bad_arguments_are_refused(self, ball, arguments, error, message):
        with pytest.raises(error, match=message):
            wb.explore(**{"mesh": ball, **arguments})


class TestDisplay:
    def test_the_bundle_has_the_widget_a_stable_text_and_a_picture(self, ball):
        bundle = wb.explore(ball)._repr_mimebundle_()
        assert "application/vnd.jupyter.widget-view+json" in bundle
        assert bundle["text/plain"] == "Explorer(162 vertices, 320 faces; k=16, lam=0.5, mu=-0.53, steps=10)"
        assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")

    def test_the_figure_is_a_plain_one_with_its_own_color_bar(self, ball):
        figure = wb.explore(ball).figure
        assert type(figure) is go.Figure
        assert figure.layout.coloraxis.showscale

    def test_an_event_sends_the_canvas_one_message_without_the_faces(self, ball, monkeypatch):
        lab, sent = wb.explore(ball), []
        slider = control(lab, "lam").children[0]
        monkeypatch.setattr(Canvas, "_send", lambda _, _message, buffers: sent.append(buffers))
        slider.value = 40
        click(lab, 0)
        with lab.hold_trait_notifications():
            lab.lam, lab.mu, lab.steps = 0.6, -0.63, 3
        assert len(sent) == 3
        assert max(buffer.nbytes for buffers in sent for buffer in buffers) == ball.verts.nbytes

    def test_viewers_share_one_copy_of_the_scripts_and_replace_a_closed_one(self, ball):
        first, second = canvas(wb.explore(ball)), canvas(wb.show(ball))
        assert first._bundle is second._bundle
        first._bundle.close()
        assert canvas(wb.show(ball))._bundle.comm is not None

    def test_no_widget_exists_before_display_or_after_close(self, ball):
        Bundle.shared()
        registry = ipywidgets.widgets.widget._instances
        count, lab = len(registry), wb.explore(ball)
        assert len(registry) == count
        lab._repr_mimebundle_()
        assert len(registry) > count
        lab.close()
        assert len(registry) == count
        lab.steps = 1
        assert torch.equal(lab.result.verts, wb.taubin_smooth(ball, steps=1).verts)
