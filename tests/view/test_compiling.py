"""The notice while kernels compile, and the process that compiles the panels' kernels ahead of their use."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

import workbench as wb
from tests.view.test_display import DEADLINE_S, JUPYTERLAB, NBCLIENT, VS_CODE, Host
from workbench.cpu import jit
from workbench.cpu.compilations import announce_compilation
from workbench.dispatch.compilations import is_worth_precompiling, mark_precompiled, on_compilation
from workbench.view import explorer, rehearsal
from workbench.view.widgets import compiling, precompiling

NOTICE = "Compiling kernels."


@pytest.fixture
def host(monkeypatch):
    """A running cell of JupyterLab. `precompiled` lists what its explorers asked to have compiled."""
    host = Host(monkeypatch)
    host.displayhook.exec_result, host.precompiled = "running", []
    monkeypatch.setattr(explorer, "precompile_panels", lambda *meshes: host.precompiled.append(meshes))
    return host


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    """For the marks, and for kernels that are defined from here on."""
    jit.cache_marks.cache_clear()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    jit.cache_marks.cache_clear()


def compiling_loss(look):
    """A loss that has a kernel compiled on another thread, as the pool does, and then calls `look`."""

    def loss(mesh):
        thread = threading.Thread(target=announce_compilation, daemon=True)
        thread.start()
        thread.join(DEADLINE_S)
        look()
        return mesh.verts.sum()

    return loss


def new_kernel():
    def fill(out):
        out[0] = 1

    return jit.kernel(fill)


def test_only_a_miss_in_the_cache_is_announced(empty_cache):
    def count(function, dtype):
        heard = []
        with on_compilation(lambda: heard.append(None)):
            function(np.zeros(1, dtype))
        return len(heard)

    first = new_kernel()
    assert [count(first, "f4"), count(first, "f4"), count(first, "f8")] == [1, 0, 1]
    assert count(new_kernel(), "f4") == 0
    assert count(numba.njit(lambda values: None), "f4") == 0


def test_the_widget_says_so_while_it_lasts_and_keeps_its_other_messages(ball, tmp_path):
    lab, seen = wb.explore(ball), []
    lab._repr_mimebundle_()
    canvas = lab._widgets[1]
    lab.lam = 3.0
    lab.panel = "gradients"
    warning = canvas.messages
    assert "Warning." in warning

    lab.loss = compiling_loss(lambda: seen.append(canvas.messages))
    assert NOTICE in seen[0]
    assert seen[0].endswith(warning)
    assert canvas.messages == warning
    lab.save_html(tmp_path / "page.html")
    assert NOTICE not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_interrupt_takes_the_notice_away(ball):
    def interrupt():
        raise KeyboardInterrupt

    lab = wb.explore(ball, loss=lambda mesh: mesh.verts.sum())
    lab._repr_mimebundle_()
    with pytest.raises(KeyboardInterrupt):
        lab.loss = compiling_loss(interrupt)
    announce_compilation()
    assert lab._widgets[1].messages == ""


def test_before_the_first_picture_jupyterlab_gets_one_banner_and_no_output(ball, host, monkeypatch):
    banners, was_open, make = [], [], compiling.Banner
    monkeypatch.setattr(compiling, "Banner", lambda text: banners.append(make(text)) or banners[-1])
    wb.explore(ball, loss=compiling_loss(lambda: was_open.append(banners[0].comm is not None)))
    (banner,) = banners
    assert NOTICE in banner.text
    assert set(was_open) == {True}
    assert banner.comm is None
    assert host.outputs == []

    wb.explore(ball)
    assert len(banners) == 1


def test_other_hosts_get_an_output_that_is_emptied(ball, host):
    host.request, updates_meanwhile = VS_CODE, []
    wb.explore(ball, loss=compiling_loss(lambda: updates_meanwhile.append(host.updates.qsize())))
    assert [NOTICE in output["text/plain"] for output in host.outputs] == [True]
    assert set(updates_meanwhile) == {0}
    assert host.updates.get_nowait() == {"text/plain": ""}


@pytest.mark.parametrize("has_kernel", [True, False])
def test_with_nobody_watching_nothing_is_said_or_started(ball, host, has_kernel, capsys):
    host.request = NBCLIENT
    if not has_kernel:
        del host.kernel
    wb.explore(ball, loss=compiling_loss(lambda: None))._repr_mimebundle_()
    assert (host.outputs, host.precompiled, capsys.readouterr().out) == ([], [], "")


def test_the_background_work_starts_when_an_explorer_is_displayed(ball, host):
    host.request = JUPYTERLAB
    lab = wb.explore(ball, target=ball.verts)
    assert host.precompiled == []
    lab._repr_mimebundle_()
    ((mesh, target),) = host.precompiled
    assert torch.equal(mesh.faces, ball.faces)
    assert target.faces is None


@pytest.fixture
def child(monkeypatch, tmp_path, empty_cache):
    """Replaces the rehearsal with a program that logs its arguments, and exits with the status in a file."""
    log, status = tmp_path / "log", tmp_path / "status"
    log.touch()
    status.write_text("0")
    program = (
        f"import sys; print(*sys.argv[1:], file=open({str(log)!r}, 'a'), flush=True);"
        f"sys.exit(int(open({str(status)!r}).read()))"
    )
    monkeypatch.setattr(precompiling, "_PROGRAM", ["-S", "-c", program])
    monkeypatch.setattr(precompiling, "_LOWEST_PRIORITY", os.nice(0))  # A busy machine would starve it.
    monkeypatch.setattr(precompiling, "_tried", set())

    def runs_after(mesh, target=None, *, new_session=False):
        if new_session:
            precompiling._tried.clear()
        precompiling.precompile_panels(mesh, target).join(DEADLINE_S)
        return log.read_text().splitlines()

    return SimpleNamespace(runs_after=runs_after, status=status)


def test_each_kind_of_input_is_rehearsed_once_for_a_cache(ball, child):
    assert child.runs_after(ball) == ["float32 mesh"]
    assert child.runs_after(ball, new_session=True) == ["float32 mesh"]
    assert child.runs_after(wb.Mesh(ball.verts.double()), ball) == ["float32 mesh", "float64 cloud mesh"]


def test_a_rehearsal_that_fails_is_tried_again_only_in_the_next_session(ball, child):
    child.status.write_text("1")
    assert [len(child.runs_after(ball, new_session=each)) for each in (False, False, True)] == [1, 1, 2]


def test_no_process_is_started_without_a_cache_on_disk(ball, child, monkeypatch):
    monkeypatch.setattr(jit.CacheMarks._impl_class, "_locator_classes", [])
    assert child.runs_after(ball) == []


def test_damaged_marks_count_as_none_and_are_written_again(empty_cache):
    mark_precompiled("done")
    assert not is_worth_precompiling("done")
    next(empty_cache.rglob("*.nbi")).write_bytes(b"")
    assert is_worth_precompiling("done")
    mark_precompiled("done")
    assert not is_worth_precompiling("done")


@pytest.mark.parametrize("kind", ["mesh", "cloud"])
def test_the_rehearsal_opens_every_panel_that_computes_with_settings_that_exist(kind):
    lab = wb.explore(rehearsal.stand_in(kind, torch.float32, is_damaged=False))
    steps = rehearsal.steps(kind)
    assert {step.get("panel", "defects") for step in steps} == set(lab._workspace.panels)
    with lab._holding():  # Settings are checked, and nothing is drawn.
        for step in steps:
            for name, value in step.items():
                assert lab.has_trait(name)
                setattr(lab, name, value)


def test_the_rehearsal_draws_each_step_from_the_default_settings(monkeypatch):
    drawn = []

    def note(lab, state, _changed):
        drawn.append((state.k, state.steps, lab._workspace.batch.whole.verts.dtype))

    monkeypatch.setattr(explorer.Explorer, "_draw", note)
    monkeypatch.setattr(rehearsal, "steps", lambda _kind: [{"k": 5}, {"steps": 3}])
    rehearsal.rehearse("float64", "cloud", "cloud")
    assert set(drawn) == {(k, steps, torch.float64) for k, steps in [(16, 10), (5, 10), (16, 3)]}


@pytest.mark.slow
def test_the_rehearsal_ends_with_the_process_that_started_it():
    command = [sys.executable, *precompiling._PROGRAM, "float32", "mesh"]
    ended = subprocess.run(command, input=b"", capture_output=True, timeout=DEADLINE_S, check=False)
    assert (ended.returncode, ended.stderr) == (1, b"")
