import gc
import math
import pickle
import weakref

import pytest
import torch

import workbench as wb
from tests.diagnostics.recorder.runs import BALL, recorded_run
from workbench.diagnostics.recorder import loss_curves
from workbench.diagnostics.recorder.history import size_in_bytes


def held_bytes(recorder):
    parts = [p for s in recorder for p in (s.mesh.verts, s.mesh.faces, s.grad) if p is not None]
    return sum({part.data_ptr(): part.nbytes for part in parts}.values())


@pytest.mark.parametrize("watch_every_step", [False, True])
def test_a_parameters_steps_are_copied_with_their_gradients(watch_every_step):
    verts, recorder, seen = BALL.verts.clone().requires_grad_(), wb.Recorder(), []
    optimizer = torch.optim.SGD([verts], lr=0.1)
    recorder.watch(verts)
    for _ in range(5):
        if watch_every_step:
            recorder.watch(BALL.with_verts(verts))
        loss = verts.square().sum()
        loss.backward()
        seen.append(verts.detach().clone())
        torch.nn.utils.clip_grad_norm_(verts, 1.0)
        recorder.log(BALL.with_verts(verts), {"size": loss})
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    assert (recorder.steps, recorder.first_bad, recorder.last_good) == ([0, 1, 2, 3, 4], None, 4)
    for step, expected in zip(recorder, seen, strict=True):
        torch.testing.assert_close((step.mesh.verts, step.grad), (expected, 2 * expected))
        assert step.losses == {"size": pytest.approx(expected.square().sum().item())}


def test_a_networks_output_is_watched_through_several_backward_passes_and_then_freed():
    network, recorder = torch.nn.Linear(3, 3), wb.Recorder()
    verts = network(BALL.verts)
    recorder.watch((verts, BALL.faces))
    verts.sum().backward(retain_graph=True)
    verts.square().sum().backward()
    recorder.log((verts, BALL.faces))
    torch.testing.assert_close(recorder[0].grad, 1 + 2 * verts.detach())
    output = weakref.ref(verts)
    del verts
    assert output() is None
    recorder.log(BALL)
    assert recorder[1].grad is None


def test_a_dropped_recorder_lets_go_of_its_parameter():
    verts, recorder = torch.eye(3, requires_grad=True), wb.Recorder()
    recorder.watch(verts)
    del recorder
    gc.collect()
    verts.sum().backward()
    assert not verts._post_accumulate_grad_hooks


@pytest.mark.parametrize("bad", [1, 137, 300, 499])
@pytest.mark.parametrize("bounds", [{"max_steps": 3}, {"max_steps": 20}, {"max_bytes": 20_000}])
def test_the_last_good_and_first_bad_step_survive_any_bound(bounds, bad):
    recorder = recorded_run(sizes=[1.0] * bad + [math.nan] * (500 - bad), **bounds)
    assert (recorder.last_good, recorder.first_bad) == (bad - 1, bad)
    assert {bad - 1, bad, 499} <= set(recorder.steps)
    assert recorder[bad - 1].mesh.verts.isfinite().all()
    assert recorder[bad].mesh.verts.isnan().all()
    assert len(recorder) <= bounds.get("max_steps", 200)
    assert held_bytes(recorder) <= bounds.get("max_bytes", math.inf)


def test_kept_steps_are_evenly_spaced_and_share_their_faces():
    recorder = recorded_run(sizes=[1.0] * 100, max_steps=20)
    assert recorder.steps == [*range(0, 100, 8), 99]
    assert len({step.mesh.faces.data_ptr() for step in recorder}) == 1


@pytest.mark.parametrize("contain", [lambda mesh: mesh, lambda mesh: wb.MeshBatch([mesh])])
def test_face_data_metadata_and_seams_are_kept_once_and_count_towards_the_bound(contain):
    def log(recorder, uv):
        mesh = wb.Mesh(*split, face_data={"uv": uv}, metadata={"material": ["wood"]}, seams=True)
        recorder.log(contain(mesh))
        return mesh

    split = BALL.verts[BALL.faces].flatten(0, 1), torch.arange(240).view(80, 3)
    uv, recorder = torch.rand(80, 3, 200), wb.Recorder(max_bytes=1e6)
    for _ in range(10):
        mesh = log(recorder, uv)
    size, recorder = size_in_bytes(list(recorder)), pickle.loads(pickle.dumps(recorder))
    assert (len(recorder), size_in_bytes(list(recorder))) == (10, size)
    assert len({(s.mesh.face_data["uv"].data_ptr(), s.mesh.seams.data_ptr()) for s in recorder}) == 1
    kept = recorder[9].mesh if isinstance(recorder[9].mesh, wb.Mesh) else recorder[9].mesh[0]
    torch.testing.assert_close((kept.face_data["uv"], kept.seams), (uv, mesh.seams))
    assert kept.metadata == {"material": ("wood",)}
    for _ in range(10):
        log(recorder, torch.rand_like(uv))
    assert len({s.mesh.face_data["uv"].data_ptr() for s in recorder}) * uv.nbytes <= 1e6


def test_faces_and_data_edited_in_place_are_recorded_as_they_were():
    mesh, recorder = wb.Mesh(torch.eye(3), [[0, 1, 2]], vertex_data={"heat": torch.zeros(3)}), wb.Recorder()
    recorder.log(mesh)
    mesh.faces[0, 0], mesh.vertex_data["heat"][0] = 1, 5
    recorder.log(mesh)
    assert [(s.mesh.faces[0, 0], s.mesh.vertex_data["heat"][0]) for s in recorder] == [(0, 0), (1, 5)]


def test_a_long_loss_curve_is_thinned_but_keeps_its_spikes():
    recorder, point = wb.Recorder(max_steps=3), wb.Mesh(torch.zeros(0, 3))
    for step in range(8100):
        recorder.log(point, {"fit": {1235: 50.0, 4001: -3.0, 7003: math.nan, 7777: math.nan}.get(step, 1.0)})
    steps, values = loss_curves(recorder)["fit"]
    assert len(steps) < 4100
    assert steps == sorted(set(steps))
    assert [step for step, value in zip(steps, values, strict=True) if value != 1] == [1235, 4001, 7003, 7777]


def scaled_run(loss_fn, scaler, steps, log_after_update=False):
    verts, recorder = BALL.verts.clone().requires_grad_(), wb.Recorder(max_steps=50)
    optimizer = torch.optim.SGD([verts], lr=0.0)
    for _ in range(steps):
        optimizer.zero_grad()
        recorder.watch(verts)
        loss = loss_fn(verts)
        scaler.scale(loss).backward()
        if not log_after_update:
            recorder.log(verts, loss, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
        if log_after_update:
            recorder.log(verts, loss, scaler=scaler)
    return recorder


@pytest.mark.parametrize("log_after_update", [False, True])
def test_a_scalers_back_off_is_not_bad_and_gradients_are_unscaled(log_after_update):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18, growth_interval=2)
    recorder = scaled_run(lambda verts: verts.half().float().sum(), scaler, 10, log_after_update)
    assert recorder.first_bad is None
    assert [step.step for step in recorder if step.skipped] == [0, 1, 2, 5, 8]
    assert all((step.grad == 1).all() for step in recorder if not step.skipped)


def test_a_nan_gradient_that_backing_off_cannot_cure_is_bad_from_its_first_step():
    calls = iter(range(30))
    recorder = scaled_run(
        lambda v: (v * 0).sum().sqrt() if next(calls) >= 3 else v.sum(), torch.amp.GradScaler("cpu"), 30
    )
    assert (recorder.last_good, recorder.first_bad) == (2, 3)
    assert "no lower loss scale" in recorder[3].fault


def test_a_nan_loss_is_bad_under_a_scaler_too():
    assert scaled_run(lambda verts: verts.sum() * math.nan, torch.amp.GradScaler("cpu"), 2).first_bad == 0


@pytest.mark.parametrize("contain", [wb.Mesh, lambda verts: wb.MeshBatch(list(verts))])
def test_a_fault_in_a_batch_names_the_item_and_its_own_vertices(contain):
    verts, recorder = torch.rand(3, 10, 3), wb.Recorder()
    verts[2, [0, 7]] = math.nan
    recorder.log(contain(verts), step=40)
    assert (recorder.first_bad, recorder.last_good) == (40, None)
    assert recorder[40].fault == "2 non-finite vertices (0, 7) of item 2"
    verts[0, 9] = math.inf
    recorder.log(contain(verts))
    assert recorder[41].fault == "1 non-finite vertex (9) of item 0, and more in 1 other item"


def test_a_nan_in_a_batch_of_very_different_sizes_is_located_without_padding():
    batch = wb.MeshBatch([torch.rand(5000, 3), *torch.rand(200, 1, 3), torch.full((1, 3), math.nan)])
    recorder = wb.Recorder()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        recorder.log(batch)
    assert recorder[0].fault == "1 non-finite vertex (0) of item 201"
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 5 * batch.verts.nbytes


def test_a_watching_recorder_survives_pickling():
    recorder, verts = recorded_run(sizes=[1.0, math.nan]), torch.eye(3, requires_grad=True)
    recorder.watch(verts)
    copy = pickle.loads(pickle.dumps(recorder))
    copy.log(BALL)
    assert (copy.steps, copy.first_bad) == ([0, 1, 2], 1)


def test_markup_in_a_term_name_is_escaped():
    recorder = wb.Recorder()
    recorder.log(BALL, {"<b>": math.nan})
    assert "&lt;b&gt;" in recorder._repr_html_()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda recorder: recorder.watch(BALL), "do not require grad"),
        (lambda recorder: recorder.log(BALL, torch.ones(2)), r"one real number.*\(2,\)"),
        (lambda recorder: recorder.log(BALL, {"fit": None}), "'fit' must be one real number"),
        (lambda recorder: recorder.log(BALL, step=0), "does not come after step 0"),
        (lambda recorder: recorder.log(BALL, step=1.5), "must be an integer"),
        (lambda recorder: recorder.log(BALL, scaler=2.0), "must be a GradScaler"),
        (lambda recorder: recorder[5], "not among those kept"),
        (lambda recorder: wb.Recorder(max_steps=2), "at least 3"),
        (lambda recorder: wb.Recorder(explosion=1), "above 1"),
    ],
)
def test_misuse_is_named_and_records_nothing(misuse, message):
    recorder = recorded_run(sizes=[1.0])
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        misuse(recorder)
    assert recorder.steps == [0]


@pytest.mark.parametrize("too_early", [True, False])
def test_a_run_whose_gradients_were_all_missed_says_so(too_early):
    weights, recorder = torch.eye(3, requires_grad=True), wb.Recorder()
    verts = 2 * weights
    recorder.watch(verts)
    if not too_early:
        verts.sum().backward()
    recorder.log(verts)
    assert ("No gradient arrived" in str(recorder)) == too_early
