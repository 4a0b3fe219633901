"""`show(recorder)`, and exported pages as files. The browser tests open those."""

import html

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import MARKUP, SavedPage, canvas, segments, stated_factor, text, trace, xyz
from workbench.view.model import tangles
from workbench.view.scene import palette


@pytest.fixture
def recorder(ball):
    """Forty steps of a shrinking ball. A gradient turns NaN at step 25, and every vertex at step 30."""
    recorder = wb.Recorder(max_steps=12)
    for step in range(40):
        verts = (ball.verts * (1 - step / 100 if step < 30 else torch.nan)).requires_grad_()
        losses = {"size": verts.square().sum(), MARKUP: (verts[7, 0] * 0 + (step < 25)).sqrt()}
        sum(losses.values()).backward()
        recorder.log((verts, ball.faces), losses)
    return recorder


def saved_steps(path):
    """The steps on an exported page's timeline. It must have a frame for each."""
    page = SavedPage(path)
    steps = page[page.frames[0]["timeline"]]["steps"]
    assert sorted(frame["action"] for frame in page["index"]["frames"]) == [
        ["seek", i] for i in range(len(steps))
    ]
    return steps


def test_it_opens_on_the_first_bad_step_and_names_the_fault(recorder):
    viewer = wb.show(recorder)
    assert viewer.step == 25
    assert trace(viewer, "NaN or infinite gradients").customdata.tolist() == [7]
    assert recorder[25].fault in text(viewer)
    assert f"{MARKUP} 0" in text(viewer)
    timeline = canvas(viewer).timeline
    assert (timeline["steps"], timeline["steps"][timeline["firstBad"]]) == (recorder.steps, 25)
    assert [curve["name"] for curve in timeline["chart"]["data"]] == ["size", html.escape(MARKUP)]


def test_each_step_shows_its_own_mesh_and_gradient_in_one_frame(recorder):
    viewer, ranges = wb.show(recorder), set()
    for position, step in enumerate(step for step in recorder.steps if step < 25):
        canvas(viewer).position = position
        assert viewer.step == step
        np.testing.assert_array_equal(xyz(trace(viewer, "surface")), recorder[step].mesh.verts)
        start, end = segments(trace(viewer, "Descent"))
        np.testing.assert_allclose(end - start, -2 * stated_factor(viewer) * start, atol=1e-6)
        ranges.add(viewer.figure.layout.scene.xaxis.range)
    assert len(ranges) == 1


def test_a_step_that_is_all_nan_is_drawn_where_the_mesh_last_was(recorder):
    viewer = wb.show(recorder)
    viewer.step = 39
    last = recorder[max(step for step in recorder.steps if step < 30)].mesh.verts
    np.testing.assert_array_equal(xyz(trace(viewer, "Non-finite vertices")), last)


def test_a_spike_is_marked_apart_from_the_fault_and_an_export_keeps_the_first_nan(
    ball, tmp_path, monkeypatch
):
    recorder = wb.Recorder()
    for loss in [1.0] * 5 + [500.0] + [1.0] * 4 + [1e4] * 4 + [torch.nan] * 3:
        recorder.log(ball, loss)
    viewer = wb.show(recorder)
    assert (viewer.step, "spike" in text(viewer)) == (10, False)
    viewer.step = 5
    assert "a spike that passed: the loss exploded to 500" in text(viewer)
    shapes = canvas(viewer).timeline["chart"]["layout"]["shapes"]
    bands = {shape["path"].split(",")[0]: shape["fillcolor"] for shape in shapes if "fillcolor" in shape}
    assert bands == {"M5.0": "#e69f00", "M10.0": palette.ALARM}
    monkeypatch.setattr("workbench.view.render.export._REPLAY_BYTES", 1)
    viewer.save_html(tmp_path / "run.html")
    assert saved_steps(tmp_path / "run.html") == [0, 5, 9, 10, 13, 14, 16]


def test_a_step_moves_to_the_nearest_kept(recorder, ball):
    viewer = wb.show(recorder)
    for asked in -5, 3, 13, 1000:
        viewer.step = asked
        assert viewer.step == min(recorder.steps, key=lambda step: abs(step - asked))
    for shown, step in (viewer, 1.5), (viewer, None), (wb.show(ball), 3):
        with pytest.raises(traitlets.TraitError, match="step must be"):
            shown.step = step


def test_only_a_replay_can_play(recorder, ball):
    viewer = wb.show(recorder)
    view = canvas(viewer)
    viewer.playing = True
    assert view.playing
    viewer.update(ball)
    with pytest.raises(traitlets.TraitError, match="playing must be False"):
        viewer.playing = True
    assert not view.playing


def test_an_empty_recorder_can_be_followed_as_it_fills_with_any_topology(ball):
    recorder = wb.Recorder()
    viewer = wb.show(recorder)
    assert "No steps yet" in text(viewer)
    for mesh in wb.examples.sphere(0), wb.MeshBatch([ball, ball]), wb.Mesh(ball.verts):
        recorder.log(mesh)
        viewer.update()
        assert len(viewer.figure.data[0].x) == min(len(mesh.verts), 162)
    for viewer.step in 1, 0:
        assert viewer.error is None
    assert len(trace(viewer, "surface").i) == 20


def test_an_exported_replay_has_its_steps_thinned_but_for_those_that_matter(recorder, tmp_path, monkeypatch):
    viewer, path = wb.show(recorder), tmp_path / "run.html"
    viewer.save_html(path)
    assert saved_steps(path) == recorder.steps
    assert MARKUP not in path.read_text()
    monkeypatch.setattr("workbench.view.render.export._REPLAY_BYTES", 1)
    viewer.save_html(path)
    assert saved_steps(path) == [0, 24, 25, 39]
    assert viewer.step == 25


def test_an_export_that_fails_leaves_the_old_file_and_nothing_else(ball, tmp_path, monkeypatch):
    path = tmp_path / "view.html"
    path.write_text("old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space left.*view\.html"):
        wb.explore(ball).save_html(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    with pytest.raises(FileNotFoundError, match="missing"):
        wb.show(ball).save_html(tmp_path / "missing" / "view.html")


def tangling(ball, step):
    """From step 6 on, more and more vertices are pushed out through the far side."""
    verts = ball.verts.clone()
    verts[: max(step - 5, 0)] *= -1.5
    return ball.with_verts(verts)


def test_tangles_are_plotted_and_the_first_can_be_jumped_to(tmp_path, monkeypatch):
    ball, recorder = wb.examples.sphere(1), wb.Recorder()
    for step in range(0, 12, 2):
        recorder.log(tangling(ball, step), 1.0, step=step)
    counts = [len(wb.self_intersections(kept.mesh).unique()) for kept in recorder]
    viewer = wb.show(recorder)
    timeline = canvas(viewer).timeline
    curve = timeline["chart"]["data"][-1]
    assert (curve["name"], curve["x"], curve["y"]) == ("self-intersecting faces", recorder.steps, counts)
    assert (viewer.step, viewer.first_tangled, timeline["firstBad"]) == (10, 6, None)
    assert go.Figure(timeline["chart"]).layout.yaxis2.ticktext == (str(max(counts)),)

    canvas(viewer).position = timeline["firstTangled"]
    assert viewer.step == 6
    assert f"self-intersecting faces {counts[3]}" in text(viewer)
    marked = trace(viewer, "Self-intersecting faces").customdata
    assert marked.tolist() == wb.self_intersections(recorder[6].mesh).unique().tolist()

    viewer.step = 0
    monkeypatch.setattr("workbench.view.render.export._REPLAY_BYTES", 1)
    viewer.save_html(tmp_path / "run.html")
    page = SavedPage(tmp_path / "run.html")
    assert (saved_steps(tmp_path / "run.html"), page[page.frames[0]["timeline"]]["firstTangled"]) == (
        [0, 6, 10],
        1,
    )


@pytest.mark.parametrize("is_packed", [False, True])
def test_tangles_are_those_of_the_item_on_show(is_packed):
    ball, recorder = wb.examples.sphere(1), wb.Recorder()
    for step in range(5, 8):
        items = [ball, tangling(ball, step)]
        recorder.log(
            wb.MeshBatch(items) if is_packed else (torch.stack([x.verts for x in items]), ball.faces)
        )
    viewer = wb.show(recorder)
    assert (viewer.item, viewer.first_tangled) == (1, 1)
    viewer.item = 0
    timeline = canvas(viewer).timeline
    assert (viewer.first_tangled, timeline["firstTangled"], timeline["chart"]["data"]) == (None, None, [])
    assert "intersecting" not in text(viewer)


def test_following_a_run_tests_each_step_only_once(monkeypatch):
    calls, count = [], tangles.count_self_intersecting_faces
    monkeypatch.setattr(tangles, "count_self_intersecting_faces", lambda *x: calls.append(x) or count(*x))
    ball, recorder = wb.examples.sphere(1), wb.Recorder()
    viewer = wb.show(recorder)
    for step in range(4, 8):
        recorder.log(tangling(ball, step), step=step)
        viewer.update()
        assert viewer.first_tangled == (6 if step >= 6 else None)
    assert len(calls) == 4


@pytest.mark.parametrize("start", [0, 1, 7, 13, 29, 30])
def test_a_large_run_is_tested_at_few_steps_and_its_first_tangle_is_still_found(start, monkeypatch):
    ball, recorder = wb.examples.sphere(1), wb.Recorder()
    monkeypatch.setattr(tangles, "_MAX_FACES", 3 * len(ball.faces))
    calls, count = [], tangles.count_self_intersecting_faces
    monkeypatch.setattr(tangles, "count_self_intersecting_faces", lambda *x: calls.append(x) or count(*x))
    for step in range(30):
        recorder.log(tangling(ball, 6 * (step >= start)), step=step)
    viewer = wb.show(recorder)
    assert viewer.first_tangled == (start if start < 30 else None)
    assert len(calls) <= 3 + 4
    assert (f"at {len(calls)} of 30 steps" in text(viewer)) == (start < 30)


def test_the_header_names_a_tangle_before_its_slivers():
    mesh = wb.examples.noisy(wb.examples.sphere(3), amount=3.0)
    a, b, c = mesh.faces[0]
    mesh.verts[c] = ((mesh.verts[a] + mesh.verts[b]) / 2).lerp(mesh.verts[c], 1e-3)
    report = wb.diagnose(mesh)
    assert len(report["sliver_faces"]) > 0
    assert f"{len(report['self_intersecting_faces']):,} self-intersecting faces and 2 more" in text(
        wb.show(mesh)
    )
