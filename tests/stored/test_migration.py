"""The pickles of release 0.1.0 open whole, in every way of loading them."""

import copy
import copyreg
import io
import math
import pickle
import pickletools
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
import torch

import workbench as wb
from tests.diagnostics.defective_meshes import listed_defects, with_every_defect
from tests.stored import many_states
from workbench.checkpoints.migration import PUBLIC_CLASSES, REMOVED_CLASSES, REMOVED_MODULES
from workbench.diagnostics.recorder import loss_curves

ROOT = Path(wb.__file__).parent.parent
OLD_NAMES = {migration.old_name: name for name, migration in PUBLIC_CLASSES.items() if migration.old_name}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with zipfile.ZipFile(Path(__file__).parent / "many_states_0_1_0.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def old(folder):
    return torch.load(folder / "objects.pt")


def run(script):
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "load",
    [
        "import workbench; things = torch.load(folder / 'objects.pt')",
        "things = torch.load(folder / 'objects.pt', weights_only=False)",
        "things = pickle.loads((folder / 'protocol_5.pickle').read_bytes())",
    ],
)
def test_a_new_process_reads_what_that_release_read(folder, load):
    script = f"""
import pathlib, pickle, torch
folder = pathlib.Path({str(folder)!r})
{load}
from tests.stored.many_states import describe_all
print(describe_all(things), end="")
"""
    assert run(script).splitlines() == (folder / "expected.txt").read_text().splitlines()


@pytest.mark.parametrize("protocol", [0, 2])
def test_older_pickle_protocols_open_too(folder, protocol):
    things = pickle.loads((folder / f"protocol_{protocol}.pickle").read_bytes())
    assert many_states.describe_all(things) == (folder / "expected.txt").read_text()


def test_each_old_name_is_found_before_workbench_is_imported():
    script = f"""
import pickle
print(pickle.loads(b"cworkbench.diagnostics.report\\nReport\\n.").__name__)
for old_name in {list(OLD_NAMES)!r}:
    cls = pickle.loads("c{{}}\\n{{}}\\n.".format(*old_name.rsplit(".", 1)).encode())
    print(f"{{cls.__module__}}.{{cls.__name__}}")
"""
    assert run(script).splitlines() == ["Report", *OLD_NAMES.values()]


def test_the_table_has_exactly_the_names_that_were_stored(folder):
    opcodes = pickletools.genops((folder / "protocol_2.pickle").read_bytes())
    names = {argument.replace(" ", ".") for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    assert {name for name in names if name.startswith("workbench")} == {*OLD_NAMES, *REMOVED_CLASSES}


def test_the_removed_modules_are_those_that_have_no_file():
    modules = {name.rpartition(".")[0] for name in [*OLD_NAMES, *REMOVED_CLASSES]}
    paths = {module: ROOT / module.replace(".", "/") for module in modules}
    files = {module: [path.with_suffix(".py"), path / "__init__.py"] for module, path in paths.items()}
    assert set(REMOVED_MODULES) == {module for module in modules if not any(map(Path.exists, files[module]))}


def test_a_removed_module_offers_only_the_stored_classes():
    assert not hasattr(import_module("workbench.diagnostics.history"), "size_in_bytes")


def test_old_objects_can_be_printed_copied_and_stored_again(old, folder, monkeypatch):
    # Importing dask, as an earlier test may have, makes tblib take over the pickling of every exception.
    for thing in old.values():
        if isinstance(thing, Exception):
            monkeypatch.delitem(copyreg.dispatch_table, type(thing), raising=False)
    assert all(repr(thing) for thing in old.values())
    file = io.BytesIO()
    torch.save(copy.deepcopy(old), file)
    again = torch.load(io.BytesIO(file.getvalue()))
    assert many_states.describe_all(again) == (folder / "expected.txt").read_text()


def test_an_old_report_gains_the_key_that_it_lacked(old):
    assert old["report of mesh"]["nonfinite_data"].tolist() == [2]
    assert old["report of batch"][1]["nonfinite_data"].tolist() == []
    assert "vertex_data['heat']" in str(old["report of mesh"])


def test_an_old_report_gains_the_keys_for_tangles():
    report = wb.diagnose(with_every_defect())
    state = report.__getstate__()
    for key in "inverted_faces", "self_intersecting_faces", "folded_edges":
        assert len(state["indices"].pop(key))
    older = wb.Report.__new__(wb.Report)
    older.__setstate__(state)
    assert list(listed_defects(older).items()) == list(listed_defects(report).items())


def test_an_old_repair_says_what_it_did(old):
    assert old["welded"].actions["duplicate_vertices"]["welded"].tolist() == [4]
    assert old["repaired batch"].actions[1]["nonfinite_vertices"]["dropped"].tolist() == [5]
    assert old["repaired batch"].remaining == [{}, {}]


def test_a_field_that_load_obj_skipped_does_not_pass_for_absent(old):
    with pytest.raises(NotImplementedError, match="Load the file again"):
        bool(old["Properties"].normals)


@pytest.mark.parametrize(
    ("name", "first_nonfinite"),
    [("healthy", None), ("exploded", None), ("exploded, then NaN", 12), ("NaN at once", 0)],
)
def test_an_old_recorder_knows_its_losses_and_its_first_nan(old, name, first_nonfinite):
    recorder = old[f"recorder, {name}"]
    assert recorder.first_nonfinite == first_nonfinite
    assert str(loss_curves(recorder)["fit"][1]) == str(many_states.RECORDED_LOSSES[name])


def test_an_old_recorder_goes_on_recording(old):
    mesh, healthy, exploded = old["mesh"], old["recorder, healthy"], old["recorder, exploded"]
    for loss in 0.5, 1e4:
        healthy.log(mesh, loss)
    assert (healthy.last_good, healthy.first_bad, len(healthy) <= 6) == (30, 31, True)
    for _ in range(3):
        exploded.log(mesh, 1.0)
    assert (exploded.first_bad, exploded.spikes) == (None, [10])


def test_an_old_recorder_remembers_where_the_skipped_steps_began(old):
    recorder, verts = old["recorder, skipping"], many_states.VERTS.clone().requires_grad_()
    verts.grad = torch.full_like(verts, math.inf)
    recorder.log(verts, 1.0)
    assert (recorder.last_good, recorder.first_bad) == (1, 2)
    assert old["recorder, skipped in vain"].first_nonfinite == 2
