"""Every result is stored under public names only, and `torch.load` opens it with its defaults."""

import copy
import copyreg
import doctest
import io
import math
import pickle
import pickletools
import re
import subprocess
import sys
import typing
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from tests.diagnostics.recorder.runs import recorded_run
from workbench import compat
from workbench.checkpoints.migration import PUBLIC_CLASSES, REMOVED_CLASSES

HERE = Path(__file__).parent
BALL = wb.examples.sphere(1)


def raised(call):
    with pytest.raises((ValueError, FloatingPointError)) as caught:
        call()
    return caught.value


def recorders():
    """In each state that holds something more: empty, watching, surging, and after all kinds of fault."""
    watching, verts = (
        wb.Recorder(max_steps=np.int64(9), explosion=np.float64(50)),
        torch.eye(3, requires_grad=True),
    )
    watching.watch(verts)
    verts.sum().backward()
    watching.log(wb.MeshBatch([verts]), {"fit": np.float32(1)}, step=np.int64(4))
    surging = recorded_run(losses=[1.0, 1e3, 1e5])
    return [wb.Recorder(), watching, surging, recorded_run(losses=[1.0] * 5 + [1e3, 1.0, 1e3, math.nan])]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, broken = tmp_path_factory.mktemp("models"), wb.examples.damaged(BALL)
    wb.save(BALL, folder / "ball.obj")
    torch.save(wb.MeshBatch([BALL, broken]), folder / "batch.pt")
    (folder / "empty.ply").touch()
    (folder / "survey.e57").touch()
    batch, audit = wb.MeshBatch([BALL, broken]), wb.audit(folder, progress=False)
    meshes = compat.structures.Meshes([BALL.verts], [BALL.faces])
    meshes.edges_packed(), meshes.verts_normals_padded()
    return [
        *(broken, batch, audit, audit[0], *recorders(), recorders()[-1][8]),
        *(job(mesh) for job in (wb.diagnose, wb.repair) for mesh in (broken, batch)),
        wb.gradient_flow(lambda mesh: {"size": mesh.verts.square().sum()}, BALL),
        wb.PointIndex(BALL.verts),
        wb.PointIndex(wb.MeshBatch([BALL.verts, BALL.verts[:5]])),
        wb.knn(BALL.verts, BALL.verts, 2),
        wb.sample_surface(BALL, 5),
        wb.closest_point(BALL.verts, BALL),
        wb.compare(BALL, BALL, samples=5),
        raised(lambda: wb.edge_loss(batch)),
        raised(lambda: wb.load(folder / "empty.ply")),
        raised(lambda: wb.trace_nan()(torch.sqrt)(-torch.ones(1))),
        meshes,
        compat.structures.Pointclouds([BALL.verts]),
        compat.ops.knn_points(BALL.verts[None], BALL.verts[None]),
        compat.ops.iterative_closest_point(BALL.verts[None], BALL.verts[None]),
        compat.io.load_obj(folder / "ball.obj"),
    ]


def saved(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    return io.BytesIO(file.getvalue())


def test_the_results_here_are_of_every_public_class_that_holds_data(results):
    classes = {thing for name in wb.__all__ if isinstance(thing := getattr(wb, name), type)}
    assert classes - set(map(type, results)) == {wb.Explorer, wb.Viewer, wb.SmoothDeformation, wb.UniformAdam}


@pytest.fixture
def _standard_exception_pickling(results, monkeypatch):
    """Importing dask, as an earlier test may have, makes tblib take over the pickling of every exception."""
    for result in results:
        if isinstance(result, Exception):
            monkeypatch.delitem(copyreg.dispatch_table, type(result), raising=False)


def public_names():
    """The full names of the classes that the manual lets users import."""
    names = {f"workbench.{name}" for name in wb.__all__}
    names |= {f"workbench.compat.structures.{name}" for name in compat.structures.__all__}
    names |= {
        f"workbench.compat.ops.points_alignment.{name}" for name in ("ICPSolution", "SimilarityTransform")
    }
    return names | {
        f"workbench.compat.{name}" for name in ("io.obj_io.Faces", "io.obj_io.Properties", "ops.knn.KNN")
    }


@pytest.mark.usefixtures("_standard_exception_pickling")
def test_pickles_name_only_public_classes(results):
    opcodes = pickletools.genops(pickle.dumps(results, protocol=2))
    names = {argument.replace(" ", ".") for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    ours = {name for name in names if name.startswith("workbench")}
    assert ours - public_names() == set()
    assert ours == set(PUBLIC_CLASSES)


def assert_is_plain(value):
    if type(value) is dict:
        assert [key for key in value if key.startswith("_")] == []
        value = list(value.values())
    if type(value) in (list, tuple):
        for part in value:
            assert_is_plain(part)
    elif type(value) not in (torch.Tensor, bool, int, float, str, type(None)):
        assert f"{type(value).__module__}.{type(value).__name__}" in public_names()
        if not isinstance(value, tuple | Exception):  # Those are stored as their documented fields.
            state = value.__getstate__()
            assert state["version"] == 2
            assert_is_plain(state)


def test_states_are_plain_data_with_a_version(results):
    assert_is_plain(results)


def test_a_newer_format_is_refused_with_advice():
    with pytest.raises(ValueError, match=r"workbench\.Mesh is stored in format 3.* Upgrade"):
        object.__new__(wb.Mesh).__setstate__({**BALL.__getstate__(), "version": 3})


def test_results_can_be_copied(results):
    for copied in copy.deepcopy(results), [copy.copy(result) for result in results]:
        assert without_addresses(repr(copied)) == without_addresses(repr(results))


class NamedRecorder(wb.Recorder):
    def __init__(self, name):
        super().__init__()
        self._name = name


def test_a_subclass_keeps_its_own_attributes():
    copied = copy.deepcopy(NamedRecorder("first run"))
    assert (type(copied), copied._name) == (NamedRecorder, "first run")


@pytest.mark.usefixtures("_standard_exception_pickling")
def test_a_new_process_opens_them_and_those_of_every_release(results, tmp_path):
    torch.save(results, tmp_path / "results.pt")
    paths = [str(path) for path in [*HERE.glob("stored/*/*.pt"), tmp_path / "results.pt"]]
    script = f"""
import sys, torch, workbench
assert not {{"workbench.compat", "workbench.diagnostics", "workbench.io"}} & set(sys.modules)
*_, results = [torch.load(path) for path in {paths!r}]
print(ascii(results))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=HERE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert without_addresses(done.stdout.strip()) == without_addresses(ascii(results))


def without_addresses(text):
    return re.sub(r" at 0x\w+", "", text)


@pytest.mark.parametrize("public_name", PUBLIC_CLASSES)
def test_each_allowed_class_has_its_public_name_and_its_type_hints(public_name):
    module, _, name = public_name.rpartition(".")
    cls = getattr(import_module(module), name)
    assert (cls.__module__, cls.__qualname__) == (module, name)
    assert typing.get_type_hints(cls).keys() >= vars(cls).get("__annotations__", {}).keys()


def test_doctest_still_finds_the_examples_of_a_class_and_of_its_methods():
    tests = doctest.DocTestFinder().find(sys.modules[wb.Mesh.select.__module__])
    assert {test.name.rpartition(".")[2] for test in tests if test.examples} >= {"Mesh", "select"}


@pytest.mark.parametrize("name", ["load", "save", "audit", "Viewer", "checkpoints.old_name_getter"])
def test_nothing_that_opens_a_file_or_imports_is_allowed(name):
    module, _, attribute = f"workbench.{name}".rpartition(".")
    with pytest.raises(pickle.UnpicklingError, match="Unsupported global"):
        torch.load(saved(getattr(import_module(module), attribute)))


def test_the_allowlist_holds_only_the_classes_of_the_table():
    torch.load(saved(wb.Recorder()))
    entries = [x if isinstance(x, tuple) else (x, "") for x in torch.serialization.get_safe_globals()]
    ours = {f"{x.__module__}.{x.__qualname__}" for x, _ in entries if x.__module__.startswith("workbench")}
    placeholders = {f"{cls.__module__}.{cls.__qualname__}" for cls in REMOVED_CLASSES.values()}
    assert ours == {*PUBLIC_CLASSES, *placeholders}


def test_a_user_may_allow_our_classes_too():
    report = wb.diagnose(BALL)
    with torch.serialization.safe_globals([wb.Report, wb.Mesh]):
        assert str(torch.load(saved(report))) == str(report)
    assert str(torch.load(saved(report))) == str(report)


def test_a_loaded_recorder_goes_on_as_if_it_had_never_stopped():
    losses = (
        [1e-3, 1.0, 2.0] + [1.0] * 9 + [1e4] * 2 + [1.0] * 4 + [5.0**step for step in range(9)] + [math.nan]
    )
    recorder, unbroken = wb.Recorder(max_steps=8), wb.Recorder(max_steps=8)
    for loss in losses:
        recorder = torch.load(saved(recorder))
        recorder.log(BALL, loss)
        unbroken.log(BALL, loss)
        assert (str(recorder), recorder.steps) == (str(unbroken), unbroken.steps)
    assert (recorder.spikes, recorder.first_bad) == ([12], 22)


def test_an_index_whose_points_have_become_nan_does_not_break_its_checkpoint():
    points = torch.eye(3)
    index = wb.PointIndex(points)
    points[0] = math.nan
    loaded = torch.load(saved({"index": index, "step": 7}))
    assert loaded["step"] == 7
    with pytest.raises(wb.GeometryError, match="changed in place"):
        loaded["index"].knn(torch.eye(3), 1)


def test_a_part_of_a_result_is_saved_without_the_whole():
    verts = torch.rand(50, 2000, 3)
    verts[:, ::2] = math.nan
    recorder = wb.Recorder()
    recorder.log(verts[1])
    flow = wb.gradient_flow(lambda mesh: mesh.verts.expand(50, -1, -1).square()[0, 1, 0], verts[1])
    packed = wb.MeshBatch(list(verts))
    for part in wb.diagnose(verts)[1], wb.diagnose(packed)[1], recorder[0], flow, wb.repair(verts[1]):
        assert len(saved(part).getvalue()) < verts.nbytes / 10
