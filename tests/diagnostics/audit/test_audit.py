import dataclasses
import multiprocessing
import os
import zipfile
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.diagnostics.audit import file_check

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
FILES = {
    "broken.obj": "v 0 0 0\nv 1 0\n",
    "nan.obj": TRIANGLE.replace("v 1", "v nan"),
    "open.OBJ": TRIANGLE,
    "sub/deep/points.xyz": "0 0 0\n1 0 0\n",
}

needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    others = dict.fromkeys(["notes.md", "README.txt", "._open.obj", ".cache/old.obj"], "not a mesh")
    for name, text in (FILES | others).items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def quiet(paths, **options):
    return wb.audit(paths, progress=False, **options)


def test_a_folder_gives_one_row_for_each_file_and_a_progress_bar(folder, capsys):
    broken, nan, opened, points = rows = wb.audit("data")
    assert [row.path for row in rows] == [os.path.join("data", *name.split("/")) for name in FILES]
    assert (broken.ok, broken.num_verts, broken.error[:7]) == (False, None, "line 2:")
    assert (nan.ok, nan.defects) == (
        False,
        {"nonfinite_vertices": 1, "nonfinite_faces": 1, "boundary_edges": 3},
    )
    assert dataclasses.astuple(opened)[1:] == (True, None, 3, 1, {"boundary_edges": 3}, [])
    assert (points.ok, points.num_faces, points.defects) == (True, 0, {})
    assert (rows.ok, rows[2:].ok) == (False, True)
    assert str(rows).startswith("Not OK: errors in 2 of 4 files")
    assert "4/4" in capsys.readouterr().err


def test_paths_patterns_and_repeats(folder):
    rows = quiet(iter([folder / "open.OBJ", "data/**/*.xyz", "data/open.OBJ"]))
    assert [os.path.basename(row.path) for row in rows] == ["open.OBJ", "points.xyz"]
    (folder / "part[1].obj").write_text(TRIANGLE)
    assert quiet(folder / "part[1].obj").ok


def test_finding_nothing_is_not_a_pass(folder):
    (folder / "empty").mkdir()
    rows = quiet(["absent.obj", "data/*.stl", folder / "empty", folder / "notes.md"])
    causes = ["No such file", "matches this pattern", "holds no file", "cannot read .md"]
    assert all(not row.ok and cause in row.error for row, cause in zip(rows, causes, strict=True))
    for nothing in [], folder.glob("*.absent"):
        with pytest.raises(ValueError, match="paths is empty"):
            quiet(nothing)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes and links")
def test_link_loops_dead_links_and_pipes_do_not_stop_it(folder):
    (folder / "sub" / "loop").symlink_to(folder)
    (folder / "x_dead.obj").symlink_to(folder / "gone")
    os.mkfifo(folder / "y_pipe.obj")
    errors = {os.path.basename(row.path): row.error for row in quiet(folder)}
    assert len(errors) == len(FILES) + 2
    assert (errors["x_dead.obj"], errors["y_pipe.obj"]) == (
        "No such file or directory",
        "This is not a regular file",
    )


def test_a_file_of_predictions_names_its_bad_items(tmp_path):
    clouds = np.random.default_rng(0).random((4, 10, 3))
    clouds[1, :2] = clouds[3, 5] = np.nan
    np.save(tmp_path / "batch.npy", clouds)
    (row,) = quiet(tmp_path)
    assert (row.num_verts, row.defects, row.bad_items) == (40, {"nonfinite_vertices": 3}, [1, 3])


def test_odd_names_stay_text_and_long_lists_are_cut():
    rows = quiet(["<b>\x1b[2J\udcff\n.obj", *(f"{i}.obj" for i in range(30))])
    assert r"<b>\x1b[2J\udcff\n.obj" in str(rows)
    assert "&lt;b&gt;" in rows._repr_html_()
    assert str(rows).endswith("11 more files with defects.")


@pytest.mark.parametrize(
    "make",
    [
        lambda: ThreadPoolExecutor(2),
        pytest.param(lambda: ProcessPoolExecutor(2, multiprocessing.get_context("fork")), marks=needs_fork),
        pytest.param(
            lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")), marks=pytest.mark.slow
        ),
    ],
    ids=["threads", "fork", "spawn"],
)
def test_an_executor_gives_the_same_rows_and_stays_usable(folder, make):
    np.save(folder / "large.npy", torch.rand(100_000, 3).numpy())  # Large enough for torch's thread pool.
    expected = quiet("data")
    with make() as executor:
        assert quiet("data", executor=executor) == expected
        assert executor.submit(abs, -1).result() == 1


def die_on_nan(path):
    return os._exit(1) if path.endswith("nan.obj") else wb.diagnose(path)


@needs_fork
@pytest.mark.parametrize("workers", [1, 2])
def test_a_file_that_kills_its_worker_costs_only_its_own_row(folder, monkeypatch, workers):
    (folder / "sub" / "more_nan.obj").write_text(FILES["nan.obj"])
    expected = quiet(folder)
    monkeypatch.setattr(file_check, "diagnose", die_on_nan)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        rows = quiet(folder, executor=pool)
    for row, alone in zip(rows, expected, strict=True):
        assert "died" in row.error if row.path.endswith("nan.obj") else row == alone


def test_an_interrupt_cancels_what_has_not_started(folder):
    futures = []

    class Stalled(Executor):
        def submit(self, *_):
            if len(futures) == 3:
                raise KeyboardInterrupt
            futures.append(Future())
            return futures[-1]

    with pytest.raises(KeyboardInterrupt):
        quiet(folder, executor=Stalled())
    assert [future.cancelled() for future in futures] == [True] * 3


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_local_dask_cluster(folder, tmp_path, processes):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    import dask

    expected = quiet("data")
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": processes, "protocol": "tcp://"}
    # Without a dashboard the scheduler still opens a status port, which would be 8787.
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        dask.config.set({"temporary-directory": str(tmp_path), "distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(**options, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert quiet("data", executor=client.get_executor()) == expected
        with pytest.raises(TypeError, match=r"client\.get_executor\(\)"):
            quiet("data", executor=client)
        if processes:

            class Fragile(distributed.WorkerPlugin):
                def setup(self, worker):
                    file_check.diagnose = die_on_nan

            client.register_plugin(Fragile())
            rows = quiet("data", executor=client.get_executor())
            assert "KilledWorker" in rows[1].error
            assert [rows[0], *rows[2:]] == [expected[0], *expected[2:]]


def test_a_mesh_is_refused_with_the_way_to_check_it():
    with pytest.raises(TypeError, match=r"wb\.diagnose"):
        quiet(wb.examples.sphere(0))


def add_other_files(folder):
    """What lies about in a dataset's folder. Returns the names."""
    network = torch.nn.Sequential(torch.nn.Linear(3, 8))
    texts = {
        "notes.txt": "Scanned in May.",
        "train.txt": "0001\n0002\n",
        "log.csv": "epoch,loss,f1\n1,.5,.2\n",
    }
    texts |= {"run.txt": "step 1 loss 0.5 lr 0.1\n", "meta.tsv": "name\tage\tmass\tsize\na\t1\t2\t3\n"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    np.save(folder / "labels.npy", np.arange(50))
    torch.save(network.state_dict(), folder / "checkpoint.pt")
    torch.save(network, folder / "model.pth")
    with zipfile.ZipFile(folder / "photos.zip", "w") as archive:
        archive.writestr("a.png", "pixels")
    with zipfile.ZipFile(folder / "script.pt", "w") as archive:
        archive.writestr("script/data.pkl", "")
        archive.writestr("script/constants.pkl", "")
    return sorted([*texts, "labels.npy", "checkpoint.pt", "model.pth", "photos.zip", "script.pt"])


def test_files_that_are_not_geometry_are_listed_apart_and_fail_nothing(tmp_path):
    names = add_other_files(tmp_path)
    (tmp_path / "a.obj").write_text(TRIANGLE)
    rows = quiet(tmp_path)
    assert (rows.ok, [os.path.basename(row.path) for row in rows]) == (True, ["a.obj"])
    assert [os.path.basename(path) for path in rows.skipped] == names
    assert "no row of three" in rows.skipped[str(tmp_path / "notes.txt")]
    assert "Skipped 10 files without geometry" in str(rows)
    with ThreadPoolExecutor(2) as pool:
        assert quiet(tmp_path, executor=pool) == rows


def test_a_file_that_should_have_been_geometry_is_never_skipped(tmp_path):
    def failing(*paths):
        return {os.path.basename(row.path) for row in quiet(paths) if not row.ok}

    names = add_other_files(tmp_path)
    assert failing(tmp_path) == set(names)  # Nothing else is there.
    (tmp_path / "a.obj").write_text(TRIANGLE)
    assert failing(tmp_path, tmp_path / "notes.txt") == {"notes.txt"}
    (tmp_path / "scans").mkdir()
    damaged = {"2.txt": "Timed out", "words.xyz": "Timed out", "cut.csv": "1,2,3\n4,5", "junk.npy": "junk"}
    for name, text in (damaged | {"1.txt": "1 2 3\n"}).items():
        (tmp_path / "scans" / name).write_text(text)
    assert failing(tmp_path) == set(damaged)


def test_files_of_other_formats_are_counted_by_extension(tmp_path):
    others = {".fbx": ["a.fbx", "sub/b.FBX"], ".usd": ["c.usd"], ".usd.gz": ["d.usd.gz"], ".<b\n": ["e.<b\n"]}
    if os.name == "nt":
        del others[".<b\n"]
    (tmp_path / "sub").mkdir()
    for name in [*(name for names in others.values() for name in names), "Makefile", ".hidden"]:
        (tmp_path / name).write_text("?")
    alone = quiet(tmp_path)
    assert (alone.ok, "2 .fbx" in str(alone)) == (False, True)
    (tmp_path / "open.obj").write_text(TRIANGLE)
    expected = {suffix: [str(tmp_path / name) for name in names] for suffix, names in others.items()}
    for paths in tmp_path, tmp_path / "*", [tmp_path, tmp_path / "**" / "*"]:
        rows = quiet(paths)
        assert (rows.ok, len(rows)) == (True, 1)
        assert rows.passed_over == {**expected, "": [str(tmp_path / "Makefile")]}
        for shown in str(rows), rows._repr_html_():
            assert all(part in shown for part in ["other files not checked", "2 .fbx, 1 without", "1 .usd,"])
        assert ".<b" not in rows._repr_html_()
    named = quiet([tmp_path, tmp_path / "c.usd"])
    assert (named.ok, ".usd" in named.passed_over) == (False, False)


def test_an_encoding_and_columns_reach_the_files_that_they_apply_to(tmp_path):
    (tmp_path / "ids.csv").write_text("826,0.1,0.2,0.3\n17,0.4,0.5,0.6\n")
    (tmp_path / "wide.obj").write_text(TRIANGLE, encoding="utf-16-le")
    assert [row.ok for row in quiet(tmp_path)] == [False, False]
    (tmp_path / "ids.csv").write_text("826,0.1,0.2,0.3\n17,0.4,0.5,0.6\n", encoding="utf-16-le")
    with ThreadPoolExecutor(1) as pool:
        rows = wb.audit(tmp_path, executor=pool, progress=False, encoding="utf-16-le", columns="id x y z")
    assert [row.num_verts for row in rows] == [2, 3]
    with pytest.raises(ValueError, match="audit: encoding must name"):
        wb.audit(tmp_path, encoding="klingon")
