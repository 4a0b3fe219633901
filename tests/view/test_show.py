"""`show` and `update`."""

import threading

import numpy as np
import pytest
import torch

import workbench as wb
from tests.view.looking import (
    MARKUP,
    canvas,
    color_values,
    names,
    scene,
    segments,
    stated_factor,
    text,
    trace,
    xyz,
)
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.throttle import Throttle

THINGS = {
    "pair": lambda ball: (ball.verts.numpy(), ball.faces.numpy()),
    "trimesh": lambda ball: ball.to_trimesh(),
    "batch": lambda ball: wb.MeshBatch([ball, wb.examples.sphere(0)]),
    "stack": lambda ball: ball.with_verts(ball.verts.expand(2, 2, -1, -1)),
    "report": wb.diagnose,
    "repaired": wb.repair,
    "flow": lambda ball: wb.gradient_flow(wb.edge_loss, ball),
    "cloud": lambda ball: ball.verts,
}


@pytest.mark.parametrize("kind", THINGS)
def test_it_draws(ball, kind):
    viewer = wb.show(THINGS[kind](ball))
    np.testing.assert_array_equal(xyz(viewer.figure.data[0]), ball.verts)
    assert viewer.error is None
    assert "image/png" in viewer._repr_mimebundle_()


def test_a_batch_of_one_is_described_as_a_single_mesh(ball):
    assert repr(wb.show(wb.MeshBatch([ball]))) == repr(wb.show(ball))


def test_a_report_is_drawn_as_it_was_and_opens_on_its_first_bad_item(ball):
    verts = ball.verts.repeat(3, 1, 1)
    verts[2, 40] = torch.nan
    report = wb.diagnose((verts, ball.faces))
    verts.zero_()
    viewer = wb.show(report)
    assert (viewer.item, trace(viewer, "Non-finite vertices").customdata.tolist()) == (2, [40])
    assert repr(viewer).startswith("Viewer(162 vertices, 320 faces, item 2 of 3, 1 with errors; 1 non-finite")


class TestValues:
    @pytest.mark.parametrize("count", [162, 320])
    @pytest.mark.parametrize(
        "make",
        [
            lambda x: x,
            lambda x: x.half()[:, None],
            lambda x: (100 * x).round().float(),
            lambda x: (100 * x).long().tolist(),
            lambda x: (1e-30 * x.double().abs()).numpy(),
            lambda x: x.double() + 1e7,
        ],
    )
    def test_the_colors_read_back_as_the_values(self, ball, count, make):
        values = make(torch.linspace(-1, 2, count))
        viewer = wb.show(ball, values=values)
        read, low, high = color_values(viewer)
        np.testing.assert_allclose(read, np.ravel(values).astype(float), atol=0.02 * (high - low), rtol=0)
        assert trace(viewer, "surface").intensitymode == ("vertex" if count == 162 else "cell")
        assert trace(viewer, "surface").intensity.dtype == np.float32

    @pytest.mark.parametrize(("count", "element"), [(162, "vertex"), (320, "face")])
    def test_what_is_not_finite_is_set_apart_and_does_not_stretch_the_scale(self, ball, count, element):
        values = torch.linspace(0, 1, count)
        values[[5, 6, 7]] = torch.tensor([torch.nan, torch.inf, -torch.inf])
        viewer = wb.show(ball, values=values)
        assert trace(viewer, "NaN or infinite values").customdata.tolist() == [5, 6, 7]
        assert not {5, 6, 7} & set(trace(viewer, "surface").customdata)
        assert color_values(viewer)[1:] == (0, 1)
        viewer.selected = element, 6
        assert "Value inf" in text(viewer)

    @pytest.mark.parametrize(
        ("cloud", "count", "symbol", "layer"),
        [(False, 3, "circle-open", ""), (False, 150, "patch", ": faces"), (True, 150, "circle", ": points")],
    )
    def test_the_legends_show_nan_values_in_the_form_that_they_are_drawn(
        self, ball, cloud, count, symbol, layer
    ):
        values = torch.linspace(0, 1, 162).index_fill(0, torch.arange(count), torch.nan)
        viewer, label = wb.show(ball.verts if cloud else ball, values=values), "NaN or infinite values"
        assert [entry.sign.symbol for entry in scene(viewer).drawing.legend] == [symbol]
        assert [drawn.name for drawn in viewer.figure.data if drawn.showlegend] == [label + layer]
        assert (label in names(viewer)) == (symbol == "circle-open")

    @pytest.mark.parametrize("value", [0.0, 7.0, torch.nan, 1.7e308])
    def test_a_constant_is_drawn(self, ball, value, recwarn):
        viewer = wb.show(ball, values=torch.full((162,), value, dtype=torch.float64))
        assert (viewer.error, len(viewer.figure.data[0].i), len(recwarn)) == (None, 320, 0)

    def test_one_huge_value_does_not_flatten_the_rest(self, ball):
        values = torch.linspace(0, 1, 162).index_fill(0, torch.tensor(9), 1e12)
        viewer = wb.show(ball, values=values)
        assert viewer.figure.layout.coloraxis.colorbar.ticktext[-1].startswith("≥")
        assert color_values(viewer)[2] <= 1

    def test_a_meshs_own_colors_and_named_data(self, ball):
        colors = torch.eye(3).repeat(54, 1)
        mesh = wb.Mesh(ball.verts, ball.faces, vertex_data={"colors": colors, MARKUP: ball.verts[:, 0]})
        assert trace(wb.show(mesh), "surface").vertexcolor[:2] == ("rgb(255,0,0)", "rgb(0,255,0)")
        white = wb.Mesh(ball.verts, ball.faces, vertex_data={"colors": torch.ones(162, 4)})
        assert trace(wb.show(white), "surface").vertexcolor is None
        viewer = wb.show(mesh, values=MARKUP)
        np.testing.assert_allclose(color_values(viewer)[0], ball.verts[:, 0], atol=0.01)
        assert MARKUP in text(viewer)

    def test_per_settles_what_a_tetrahedron_leaves_open(self):
        mesh = torch.eye(4)[:, :3], [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]]
        for per, mode in (None, "vertex"), ("face", "cell"):
            assert trace(wb.show(mesh, values=[1, 2, 3, 4.5], per=per), "surface").intensitymode == mode

    def test_a_batchs_values_follow_its_item(self, ball):
        packed = wb.MeshBatch([wb.examples.sphere(0), ball])
        stacked = ball.with_verts(torch.stack([2 * ball.verts, ball.verts]))
        for batch in packed, stacked:
            viewer = wb.show(batch, values=batch.verts[..., 0], vectors=batch.verts)
            viewer.item = 1
            np.testing.assert_allclose(color_values(viewer)[0], ball.verts[:, 0], atol=0.01)
            start, end = segments(trace(viewer, "Vectors"))
            np.testing.assert_allclose(end - start, stated_factor(viewer) * start, atol=1e-6)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"values": torch.zeros(5)}, r"\(162,\) for each vertex or \(320,\) for each face, not \(5,\)"),
            ({"vectors": torch.zeros(162)}, r"\(162, 3\) for each vertex"),
            ({"values": torch.zeros(162), "per": "face"}, r"shape \(320,\) for each face, not"),
            ({"values": -torch.ones(162, 3)}, "Pass directions as vectors="),
            ({"values": "heat"}, "not in the mesh's vertex_data"),
            ({"per": "edge"}, 'per must be "vertex" or "face"'),
        ],
    )
    def test_wrong_shapes_are_refused_at_the_call(self, ball, arguments, message):
        with pytest.raises(ValueError, match=f"show: .*{message}"):
            wb.show(ball, **arguments)
        viewer = wb.show(ball)
        with pytest.raises(ValueError, match=f"update: .*{message}"):
            viewer.update(2 * ball.verts, **arguments)
        np.testing.assert_array_equal(xyz(trace(viewer, "surface")), ball.verts)


class TestVectors:
    @pytest.mark.parametrize("size", [1, 1e-6, 1e-30, 1e30])
    @pytest.mark.parametrize("element", ["vertex", "face"])
    def test_lines_are_the_stated_multiple_at_any_size(self, ball, size, element):
        places = ball.verts if element == "vertex" else ball.verts[ball.faces].mean(1)
        vectors = places.roll(1, 1).double() * size
        viewer = wb.show(ball, vectors=vectors)
        start, end = segments(trace(viewer, "Vectors"))
        gaps, ids = torch.cdist(torch.tensor(start).double(), places.double()).min(1)
        assert (len(ids), gaps.max() < 1e-6) == (len(places), True)
        np.testing.assert_allclose(end - start, stated_factor(viewer) * vectors[ids], atol=1e-6)
        assert np.linalg.norm(end - start, axis=-1).max() > 0.05

    def test_nan_vectors_are_marked(self, ball):
        vectors = ball.verts.index_fill(0, torch.tensor([4]), torch.nan)
        assert trace(wb.show(ball, vectors=vectors), "NaN or infinite vectors").customdata.tolist() == [4]

    def test_a_flows_terms_can_be_chosen_and_a_nan_gradient_chooses_the_item(self, ball):
        batch = wb.MeshBatch([ball, ball])
        flow = wb.gradient_flow(
            lambda m: {"up": m.verts[:, 2].sum(), "bad": (0 * m.verts[170, 0]).sqrt()}, batch
        )
        viewer = wb.show(flow)
        assert (viewer.item, trace(viewer, "NaN or infinite gradients").customdata.tolist()) == (1, [8])
        viewer.term = "up"
        start, end = segments(trace(viewer, "Descent"))
        np.testing.assert_allclose(end - start, [[0, 0, -stated_factor(viewer)]] * 162, atol=1e-6)


class TestUpdate:
    def test_bare_vertices_keep_the_faces_and_old_values_go(self, ball):
        viewer = wb.show(ball, values=ball.verts[:, 0])
        viewer.update(0.9 * ball.verts.clone().requires_grad_())
        surface = trace(viewer, "surface")
        assert (len(surface.i), surface.intensity) == (320, None)
        viewer.update(vectors=ball.verts)
        np.testing.assert_array_equal(xyz(trace(viewer, "surface")), 0.9 * ball.verts)
        assert "Vectors" in names(viewer)

    def test_a_repaired_mesh_is_copied_like_any_other(self, ball):
        repaired = wb.repair(ball.with_verts(ball.verts.clone()))
        viewer = wb.show(repaired)
        repaired.mesh.verts.zero_()
        viewer.update(vectors=ball.verts)
        np.testing.assert_array_equal(xyz(trace(viewer, "surface")), ball.verts)

    def test_the_topology_may_change_under_a_selection(self, ball):
        viewer = wb.show(wb.examples.damaged(ball))
        viewer.defect = "duplicate_faces"
        viewer.update(wb.examples.sphere(0))
        assert len(trace(viewer, "surface").i) == 20
        assert (viewer.selected, viewer.defect, viewer.error) == (None, None, None)

    def test_a_setting_is_checked_against_the_last_update_even_in_a_burst(self, ball):
        viewer = wb.show(ball)
        for mesh in wb.examples.sphere(0), wb.examples.sphere(0), ball:
            viewer.update(mesh)
        viewer.selected = 161
        np.testing.assert_array_equal(xyz(trace(viewer, "Selected"))[0], ball.verts[161])

    def test_the_view_holds_still_until_the_mesh_outgrows_it(self, ball):
        viewer = wb.show(ball)
        first = viewer.figure.layout.scene.xaxis.range
        viewer.update(0.8 * ball.verts)
        assert viewer.figure.layout.scene.xaxis.range == first
        viewer.update(50 * ball.verts)
        assert viewer.figure.layout.scene.xaxis.range == pytest.approx(50 * np.array(first))

    def test_vertices_that_turn_nan_are_marked_where_they_last_were(self, ball):
        viewer = wb.show(ball)
        for _ in range(2):
            viewer.update(ball.verts * torch.nan)
            np.testing.assert_array_equal(xyz(trace(viewer, "Non-finite vertices")), ball.verts)

    def test_a_lone_nan_vertex_is_still_marked_amid_its_neighbors(self, ball):
        viewer, verts = wb.show(ball), (0.8 * ball.verts).index_fill(0, torch.tensor([30]), torch.nan)
        viewer.update(verts)
        ring = verts[ball.faces[(ball.faces == 30).any(-1)].unique()]
        np.testing.assert_allclose(xyz(trace(viewer, "Non-finite vertices"))[0], ring.nanmean(0), atol=1e-6)

    def test_it_moves_to_an_item_that_has_just_gone_bad(self, ball):
        verts = ball.verts.repeat(3, 1, 1)
        viewer = wb.show((verts, ball.faces))
        verts[2, 0] = torch.nan
        viewer.update(verts)
        assert "Non-finite vertices" in names(viewer)
        assert viewer.item == 2

    def test_a_burst_is_thinned_and_its_last_call_is_drawn_as_it_was_passed(self, ball, monkeypatch):
        viewer, sent, arrived = wb.show(ball), [], threading.Event()
        canvas(viewer)
        last = (ball.verts + 200 / 1024).numpy().ravel()

        def send(_canvas, message, buffers):
            sent.append(message)
            if buffers and np.allclose(np.frombuffer(buffers[0], np.float32), last, atol=1e-5):
                arrived.set()

        monkeypatch.setattr(Canvas, "_send", send)
        for _ in range(200):
            viewer.update(ball.verts.add_(1 / 1024))
        ball.verts.zero_()
        assert arrived.wait(60)
        assert len(sent) < 100

    def test_it_is_no_suspect_for_trace_nan(self, ball):
        viewer, damaged = wb.show(ball), wb.examples.damaged(ball)
        with wb.trace_nan():
            viewer.update(damaged, values=damaged.verts.detach()[:, 0])
            viewer.selected = 1
        assert viewer.error is None


def test_the_throttle_pauses_for_four_times_as_long_as_a_job_took():
    now, done = [0.0], []
    throttle = Throttle(threading.RLock(), lambda: now[0])

    def job(name):
        done.append(name)
        now[0] += 100

    for name, now[0] in ("a", 0), ("b", 101), ("c", 499), ("d", 501), ("e", 602):
        throttle.submit(lambda name=name: job(name))
    assert done == ["a", "d"]
    throttle.flush()
    throttle.flush()
    assert done == ["a", "d", "e"]
