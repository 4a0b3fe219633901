"""The explorer without a browser: what it computes, what its figure holds and what its panels say."""

import base64
import re
from html.parser import HTMLParser

import ipywidgets
import numpy as np
import plotly.graph_objects as go
import pytest
import torch
import traitlets
import trimesh
from scipy.spatial import KDTree

import workbench as wb
from workbench.view.canvas import Canvas, PlotlyScript

MARKUP = "<img src=x onerror=alert(1)><b>"


@pytest.fixture
def ball():
    return wb.examples.noisy(wb.examples.sphere(2))


def widgets(root):
    yield root
    for child in getattr(root, "children", ()):
        yield from widgets(child)


def control(lab, description):
    (found,) = [w for w in widgets(lab._widget) if getattr(w, "description", None) == description]
    return found


def choose_laplacian(lab):
    (method,) = [w for w in widgets(lab._widget) if isinstance(w, ipywidgets.ToggleButtons)]
    method.value = "Laplacian"


def click(lab, vertex):
    lab._canvas._handle_custom_msg({"vertex": vertex}, [])


def text(lab):
    """What a reader sees in the widget: markup that was not escaped disappears from it."""
    pieces = []
    parser = HTMLParser()
    parser.handle_data = pieces.append
    parser.feed("".join(w.value for w in widgets(lab._widget) if isinstance(w, ipywidgets.HTML)))
    return " ".join(" ".join(pieces).split())


def trace(lab, name):
    (found,) = lab.figure.select_traces({"name": name})
    return found


def xyz(drawn):
    return np.stack([drawn.x, drawn.y, drawn.z], -1)


class TestSmoothing:
    def test_it_opens_on_the_operators_defaults(self, ball):
        lab = wb.explore(ball)
        assert (lab.k, lab.lam, lab.mu, lab.steps, lab.error) == (16, 0.5, -0.53, 10, None)
        assert torch.equal(lab.result.verts, wb.taubin_smooth(ball).verts)

    def test_sliders_set_the_traits_the_result_and_the_picture(self, ball):
        lab = wb.explore(ball)
        for label, ticks in {"λ": 30, "μ": -34, "Steps": 3}.items():
            control(lab, label).value = ticks
        expected = wb.taubin_smooth(ball, lam=0.3, mu=-0.34, steps=3).verts
        assert (lab.lam, lab.mu, lab.steps) == (0.3, -0.34, 3)
        assert torch.equal(lab.result.verts, expected)
        np.testing.assert_array_equal(xyz(trace(lab, "surface")), expected)

    def test_traits_move_the_sliders_even_past_their_ends(self, ball):
        lab = wb.explore(ball)
        lab.k, lab.steps = 5000, 150
        assert (lab.k, lab.steps) == (control(lab, "K").value, control(lab, "Steps").value) == (5000, 150)

    @pytest.mark.parametrize(("name", "value"), [("k", 0), ("steps", -1), ("steps", 2.5), ("lam", np.nan)])
    def test_a_meaningless_setting_is_refused_at_the_assignment(self, ball, name, value):
        with pytest.raises(traitlets.TraitError, match=name):
            setattr(wb.explore(ball), name, value)

    def test_laplacian_ignores_mu_and_greys_it_out(self, ball):
        lab = wb.explore(ball)
        choose_laplacian(lab)
        assert torch.equal(lab.result.verts, wb.laplacian_smooth(ball).verts)
        assert control(lab, "μ").disabled

    def test_a_cloud_is_smoothed_over_its_k_nearest(self, ball):
        lab = wb.explore(ball.verts)
        lab.k = 5
        assert lab.error is None
        assert torch.equal(lab.result.verts, wb.taubin_smooth(wb.Mesh(ball.verts), k=5).verts)
        np.testing.assert_array_equal(xyz(trace(lab, "points")), lab.result.verts)

    def test_the_operators_warning_shows_for_as_long_as_it_applies(self, ball, recwarn):
        lab = wb.explore(ball)
        lab.mu = -0.9
        lab.lam = 0.9
        assert len(recwarn) == 0
        with pytest.warns(RuntimeWarning) as expected:
            wb.taubin_smooth(ball, lam=0.9, mu=-0.9)
        click(lab, 3)
        assert text(lab).count(str(expected[0].message)) == 1
        lab.lam = 0.5
        assert "Warning" not in text(lab)

    @pytest.mark.parametrize("steps", [20, 75, 500])
    def test_a_mesh_that_blows_up_stays_in_view_or_is_counted(self, ball, steps):
        lab = wb.explore(ball)
        lab.lam, lab.mu, lab.steps = 1.5, -1, steps
        drawn = sum(len(each.x) for each in lab.figure.data if each.name.startswith(("surface", "points")))
        missing = re.search(r"too far out to draw (\d+)", text(lab))
        assert drawn + (int(missing[1]) if missing else 0) == 162
        assert drawn >= lab.result.verts.isfinite().all(-1).sum() / 2

    def test_settings_that_the_operator_refuses_give_an_error_and_no_stale_result(self, ball):
        lab = wb.explore(ball)
        lab.mu = 0.53
        assert lab.mu == 0.53
        assert isinstance(lab.error, ValueError)
        assert str(lab.error) in text(lab)
        np.testing.assert_array_equal(xyz(trace(lab, "surface")), ball.verts)
        with pytest.raises(ValueError, match="mu"):
            _ = lab.result
        lab.mu = -0.53
        assert lab.error is None

    def test_editing_the_input_or_the_result_does_not_reach_the_explorer(self, ball):
        expected = wb.taubin_smooth(ball, steps=2).verts
        lab = wb.explore(ball)
        ball.verts.zero_()
        lab.steps = 2
        lab.result.verts.zero_()
        assert torch.equal(lab.result.verts, expected)


class TestNeighbours:
    @pytest.mark.parametrize("k", [1, 7, 161, 1000])
    def test_a_click_shows_the_k_nearest_other_vertices(self, ball, k):
        lab = wb.explore(ball)
        lab.k = k
        click(lab, 42)
        expected = KDTree(ball.verts).query(ball.verts[42], min(k + 1, 162))[1][1:]
        assert trace(lab, "Neighbours").customdata.tolist() == expected.tolist()
        np.testing.assert_array_equal(xyz(trace(lab, "Neighbours")), lab.result.verts[expected])
        assert "Vertex 42 at" in text(lab)

    def test_a_vertex_is_not_its_own_neighbour_among_copies(self):
        lab = wb.explore(torch.zeros(6, 3))
        lab.k = 2
        click(lab, 1)
        assert trace(lab, "Neighbours").customdata.tolist() == [0, 2]

    def test_a_nan_vertex_has_none(self, ball):
        ball.verts[7] = torch.nan
        lab = wb.explore(ball)
        click(lab, 7)
        assert "Vertex 7 at (nan, nan, nan) No neighbours" in text(lab)
        assert lab.error is None


class TestDefects:
    def test_each_kind_is_counted_and_marked_with_its_original_index(self, ball):
        faces = torch.cat(
            [ball.faces, torch.tensor([[0, 1, 162], [3, 4, -1], [20, 21, 21]]), ball.faces[300:301]]
        )
        ball.verts[[5, 9]] = torch.tensor([torch.nan, torch.inf])[:, None]
        lab = wb.explore((ball.verts, faces))
        expected = {
            "NaN or infinite vertices": [5, 9],
            "Faces with an invalid index": [320, 321],
            "Degenerate faces": [322],
            "Duplicate faces": [323],
        }
        for name, ids in expected.items():
            assert trace(lab, name).customdata.tolist() == ids
            assert f"{name} {len(ids)}" in text(lab)
        surface = trace(lab, "surface")
        np.testing.assert_array_equal(xyz(surface), lab.result.verts[surface.customdata.copy()])
        assert lab.error is None

    def test_nan_points_of_a_cloud_are_counted_though_they_have_no_place(self, ball):
        ball.verts[:3] = torch.nan
        lab = wb.explore(ball.verts)
        assert "NaN or infinite vertices 3 3 not marked" in text(lab)
        assert lab.error is None

    def test_a_far_outlier_is_counted_and_does_not_hide_the_mesh(self, ball):
        ball.verts[11] = 1e9
        lab = wb.explore(ball)
        lab.steps = 0
        assert trace(lab, "Vertices too far out to draw").customdata.tolist() == [11]
        assert np.ptp(lab.figure.layout.scene.xaxis.range) < 10

    def test_a_georeferenced_mesh_keeps_its_detail(self, ball):
        lab = wb.explore(ball.with_verts(ball.verts.double() + 1e7))
        restored = xyz(trace(lab, "surface")) + np.array(lab.figure.layout.meta["origin"])
        np.testing.assert_allclose(restored, lab.result.verts, rtol=0, atol=1e-6)

    @pytest.mark.parametrize("verts", [torch.empty(0, 3), torch.ones(1, 3), torch.full((3, 3), torch.nan)])
    @pytest.mark.parametrize("faces", [None, [], [[0, 1, 2]]])
    def test_it_opens_on_next_to_nothing(self, verts, faces):
        lab = wb.explore(wb.Mesh(verts, faces))
        assert "The view failed" not in text(lab)
        assert "image/png" in lab._repr_mimebundle_()
        assert bool(lab.figure.data) == bool(verts.isfinite().any())


class TestGradients:
    @staticmethod
    def assert_shows(lab, expected):
        """The needles are the stated multiple of minus `expected`, and the colours follow its size."""
        expected = expected.numpy()
        factor = float(re.search(r"Length (\S+)", text(lab))[1])
        start, head = xyz(trace(lab, "Downhill")).reshape(-1, 3, 3)[:, :2].transpose(1, 0, 2)
        tail = xyz(trace(lab, "Uphill"))[1::3]
        ids = KDTree(lab.result.verts).query(start)[1]
        sizes = np.linalg.norm(expected, axis=-1)
        assert sizes.argmax() in ids
        assert 0.1 < np.linalg.norm(head - tail, axis=-1).max() < 0.5
        np.testing.assert_allclose(head - tail, -factor * expected[ids], atol=1e-5)

        low, high = (float(end) for end in re.search(r"≤ (\S+) \S+ ≥ (\S+)", text(lab)).groups())
        body = lab.figure.data[0]
        levels = body.intensity if body.type == "mesh3d" else body.marker.color
        # The legend's ends are printed to two digits.
        np.testing.assert_allclose(low * (high / low) ** levels, sizes.clip(low, high), rtol=0.05)

    @staticmethod
    def through_smoothing(loss, mesh, **settings):
        return torch.func.grad(lambda v: loss(wb.taubin_smooth(mesh.with_verts(v), **settings)))(mesh.verts)

    def test_the_users_loss_flows_back_through_the_current_smoothing(self, ball):
        def loss(mesh):
            return mesh.verts[:, 2].exp().sum()

        lab = wb.explore(ball, loss=loss)
        lab.lam, lab.steps = 0.7, 4
        self.assert_shows(lab, self.through_smoothing(loss, ball, lam=0.7, steps=4))

    def test_the_terms_of_a_loss_are_summed(self, ball):
        lab = wb.explore(ball, loss=lambda mesh: {"a": mesh.verts.square().sum(), "b": mesh.verts.sum()})
        lab.steps = 0
        self.assert_shows(lab, 2 * ball.verts + 1)
        assert f"Loss {ball.verts.square().sum() + ball.verts.sum():.3g};" in text(lab)

    def test_a_target_gives_the_chamfer_distance(self, ball):
        target = wb.examples.torus(resolution=8)

        def loss(mesh):
            squares = (mesh.verts[:, None] - target.verts).square().sum(-1)
            return squares.amin(0).mean() + squares.amin(1).mean()

        self.assert_shows(wb.explore(ball, target=target), self.through_smoothing(loss, ball))

    def test_the_default_loss_is_the_roughness_left(self, ball):
        self.assert_shows(wb.explore(ball), self.through_smoothing(wb.laplacian_loss, ball))

    def test_a_clouds_roughness_is_over_its_k_nearest(self, ball):
        lab = wb.explore(ball.verts)
        lab.k, lab.steps = 4, 0
        linked = torch.zeros(162, 162).scatter(
            1, torch.tensor(KDTree(ball.verts).query(ball.verts, 5)[1][:, 1:]), 1
        )
        linked = linked.maximum(linked.T)
        laplacian = linked / linked.sum(1, keepdim=True) - torch.eye(162)
        self.assert_shows(lab, 2 * laplacian.T @ laplacian @ ball.verts / 162)

    def test_a_nan_gradient_never_gets_a_colour_of_the_ramp(self, ball):
        lab = wb.explore(ball, loss=lambda mesh: (mesh.verts - ball.verts[30]).square().sum(-1).sqrt().sum())
        lab.steps = 0
        assert trace(lab, "NaN or infinite gradients").customdata.tolist() == [30]
        assert 30 not in trace(lab, "surface").customdata
        assert len(trace(lab, "surface without a finite value").i) == (ball.faces == 30).sum()
        assert np.isfinite(trace(lab, "surface").intensity).all()

    def test_a_zero_gradient_is_said_to_be_zero(self, ball):
        lab = wb.explore(ball, loss=lambda mesh: 0 * mesh.verts.sum())
        assert "Exactly zero at 162 of 162" in text(lab)
        assert lab.error is None

    def test_an_error_in_the_loss_is_shown_as_text_and_the_rest_keeps_working(self, ball):
        failures = [RuntimeError(MARKUP)]

        def loss(mesh):
            if failures:
                raise failures[0]
            return mesh.verts.sum()

        lab = wb.explore(ball, loss=loss)
        lab.steps = 3
        assert lab.error is failures[0]
        assert f"RuntimeError: {MARKUP}" in text(lab)
        np.testing.assert_array_equal(xyz(trace(lab, "surface")), wb.taubin_smooth(ball, steps=3).verts)
        failures.clear()
        lab.steps = 4
        assert lab.error is None
        assert "RuntimeError" not in text(lab)

    def test_the_loss_runs_only_when_its_gradient_changes_and_is_shown(self, ball):
        calls = []
        lab = wb.explore(ball, loss=lambda mesh: calls.append(1) or mesh.verts.sum())
        lab.k = 3
        click(lab, 1)
        control(lab, "Colour").value = control(lab, "Lines").value = False
        lab.steps = 2
        assert len(calls) == 1
        assert trace(lab, "surface").intensity is None

    def test_a_loss_that_is_not_a_function_is_refused(self, ball):
        with pytest.raises(TypeError, match="function of the mesh, not a Tensor"):
            wb.explore(ball, loss=ball.verts.sum())


class TestInputs:
    def test_a_path_is_loaded_and_its_name_stays_text(self, ball, tmp_path):
        path = tmp_path / f"{MARKUP}.obj"
        ball.to_trimesh().export(path)
        lab = wb.explore(path)
        assert text(lab).startswith(f"{MARKUP}.obj 162 vertices, 320 faces")
        assert "onerror" not in lab.figure.to_json()

    def test_a_trimesh_stays_float64(self):
        assert wb.explore(trimesh.creation.box()).result.verts.dtype == torch.float64

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_half_precision_is_drawn(self, ball, dtype):
        lab = wb.explore(ball.with_verts(ball.verts.to(dtype).requires_grad_()))
        assert lab.error is None
        assert len(trace(lab, "surface").i) == 320

    def test_a_batch_opens_on_its_first_bad_item(self, ball):
        bad = wb.examples.damaged(wb.examples.sphere(1))
        lab = wb.explore(wb.MeshBatch([ball, bad, bad]))
        assert "item 1 of a batch of 3, the first of 2 with errors" in text(lab)
        assert torch.equal(lab.result.faces, bad.faces)

    def test_a_sound_batch_opens_on_its_first_item(self, ball):
        assert "item 0 of a batch of 2, in which none has errors" in repr(wb.explore([ball, ball]))

    def test_a_batch_of_targets_follows_the_item(self, ball):
        targets = torch.randn(2, 3, 20, 3)
        clouds = targets.clone()
        clouds[1, 2, 0] = targets[1, 2, 0] = torch.nan
        lab = wb.explore(clouds, target=targets)
        lab.steps = 0
        assert "item (1, 2) of a batch of 2 x 3" in text(lab)
        assert "Loss 0 " in text(lab)

    def test_targets_that_do_not_match_the_batch_are_refused(self, ball):
        with pytest.raises(ValueError, match=r"batch shape \(2,\), but the mesh is not a batch"):
            wb.explore(ball, target=[ball, ball])

    def test_an_empty_batch_is_refused(self):
        with pytest.raises(ValueError, match="batch is empty"):
            wb.explore(wb.MeshBatch([]))


class TestDisplay:
    def test_the_bundle_has_the_widget_a_stable_text_and_a_picture(self, ball):
        bundle = wb.explore(ball)._repr_mimebundle_()
        assert "application/vnd.jupyter.widget-view+json" in bundle
        assert bundle["text/plain"] == "Explorer(162 vertices, 320 faces; k=16, lam=0.5, mu=-0.53, steps=10)"
        assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")

    def test_the_figure_is_a_plain_one_with_its_own_colour_bar(self, ball):
        figure = wb.explore(ball).figure
        assert type(figure) is go.Figure
        assert figure.layout.coloraxis.showscale

    def test_an_event_sends_one_message_without_the_faces(self, ball, monkeypatch):
        lab, sent = wb.explore(ball), []
        monkeypatch.setattr(
            Canvas, "_send", lambda _, message, buffers=None: sent.append(list(message["state"]))
        )
        control(lab, "λ").value = 40
        click(lab, 0)
        assert sent == [["figure"], ["figure"]]

    def test_explorers_share_one_copy_of_plotlys_script_and_replace_a_closed_one(self, ball):
        first = wb.explore(ball)._canvas.script
        assert wb.explore(ball)._canvas.script is first
        first.close()
        assert PlotlyScript.shared().comm is not None
