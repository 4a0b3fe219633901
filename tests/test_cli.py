import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from workbench.cli import main

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    (tmp_path / "open.obj").write_text(TRIANGLE)
    (tmp_path / "twice.obj").write_text(TRIANGLE + "f 2 3 1\n")
    (tmp_path / "nan.obj").write_text(TRIANGLE.replace("v 1", "v nan"))
    (tmp_path / "cassé.obj").write_text("v 0 0\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("open.obj twice.obj", 0),
        ("open.obj --strict", 0),
        ("twice.obj --strict", 1),
        ("open.obj nan.obj", 1),
        ("cassé.obj", 1),
        ("absent.obj", 1),
    ],
)
@pytest.mark.parametrize("style", [[], ["--json"]])
def test_the_exit_status_says_whether_there_are_errors(arguments, style, status):
    assert main(["check", *arguments.split(), *style]) == status


def test_the_text_lists_errors_first_and_then_effects_and_fixes(capsys):
    main(["check", "."])
    output, errors = capsys.readouterr()
    lines = output.splitlines()
    assert lines[0] == "Not OK: errors in 2 of 4 files"
    assert [line.split()[0] for line in lines[2:6]] == ["error", "error", "warning", "info"]
    assert "line 1:" in lines[2]
    assert "Fix: Drop them with wb.repair(mesh)" in output
    assert errors == ""


def test_json_is_one_object_for_each_file(capsys):
    main(["check", "--json", "twice.obj", "absent.obj"])
    twice, absent = json.loads(capsys.readouterr().out)
    assert twice == {
        "path": "twice.obj",
        "ok": True,
        "error": None,
        "num_verts": 3,
        "num_faces": 2,
        "defects": {"duplicate_faces": 1},
        "bad_items": [],
    }
    assert (absent["ok"], absent["error"]) == (False, "No such file or directory")


def test_a_file_without_geometry_is_named_but_fails_nothing(capsys):
    Path("other.txt").write_text("Scanned in May.")
    assert main(["check", "--json", "o*"]) == 0
    output, errors = capsys.readouterr()
    assert [row["path"] for row in json.loads(output)] == ["open.obj"]
    assert errors == "Skipped 1 file without geometry: 'other.txt'\n"


def test_every_output_says_what_was_passed_over(capsys):
    for name in "one.fbx", "other.fbx", "old.usd":
        Path(name).write_text("?")
    note = "Passed over, since their formats are not read: 2 .fbx, 1 .usd\n"
    assert main(["check", "o*"]) == 0
    output = capsys.readouterr().out
    assert (note in output, "1 file; 3 other files not checked" in output) == (True, True)
    main(["check", "--json", "o*"])
    output, errors = capsys.readouterr()
    assert (len(json.loads(output)), errors) == (1, note)
    main(["check", "--json-report", "o*"])
    report = json.loads(capsys.readouterr().out)
    assert report["passed_over"] == {".fbx": ["one.fbx", "other.fbx"], ".usd": ["old.usd"]}
    assert report["files"] == json.loads(output)


def test_an_encoding_and_columns_can_be_given():
    Path("a.csv").write_text("826,0.1,0.2,0.3\n", encoding="utf-16-le")
    assert main(["check", "a.csv", "--encoding", "utf-16-le"]) == 1
    assert main(["check", "a.csv", "--encoding", "utf-16-le", "--columns", "id,x,y,z"]) == 0


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["mend"],
        ["check"],
        ["check", ".", "--jobs", "0"],
        ["check", ".", "--str"],
        ["check", ".", "--encoding", "klingon"],
        ["check", ".", "--columns", "x,y"],
    ],
)
def test_misuse_prints_the_usage(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    assert capsys.readouterr().err.startswith("usage: workbench")


def test_the_installed_command_is_this_one():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert EntryPoint("workbench", project["scripts"]["workbench"], "console_scripts").load() is main


@pytest.mark.slow
def test_as_a_process_with_workers_and_an_ascii_terminal():
    command = [sys.executable, "-m", "workbench", "check", ".", "--jobs", "2"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "errors in 2 of 4 files" in done.stdout
    assert r"cass\xe9.obj" in done.stdout
