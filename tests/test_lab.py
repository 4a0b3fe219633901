"""`workbench lab` and `workbench info`."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import pytest
import torch
from jupyterlab.labapp import LabApp

from workbench.cli import main

CHECKOUT = Path(__file__).parents[1]
TUTORIALS = sorted(path.name for path in (CHECKOUT / "notebooks").glob("*.ipynb"))
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"


@pytest.fixture
def launches(tmp_path, monkeypatch):
    """The arguments of each start of JupyterLab, from an empty current folder."""
    seen = []
    monkeypatch.setattr(LabApp, "launch_instance", seen.append)
    monkeypatch.chdir(tmp_path)
    return seen


def test_tutorials_are_copied_without_overwriting(tmp_path, launches):
    (tmp_path / "denoising.ipynb").write_text("my work")
    assert main(["lab"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == TUTORIALS
    assert (tmp_path / "denoising.ipynb").read_text() == "my work"
    assert (tmp_path / "tour.ipynb").read_bytes() == (CHECKOUT / "notebooks/tour.ipynb").read_bytes()
    assert launches[0][0] == str(tmp_path / "tour.ipynb")


def test_the_wheel_ships_every_tutorial():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    shipped = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert shipped == {f"notebooks/{name}": f"workbench/notebooks/{name}" for name in TUTORIALS}


@pytest.mark.parametrize("name", ["scan.obj", 'it\'s a "scan" é.OBJ', "../elsewhere.obj"])
def test_a_file_gets_a_notebook_that_explores_it(name, tmp_path, launches, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    Path(name).write_text(TRIANGLE)
    assert main(["lab", name]) == 0
    notebook, variables = nbformat.read(launches[0][0], 4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        exec(cell.source, variables)
    assert variables["lab"].result.faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("other", ["my work", "[]", '{"nbformat": 4}', '{"nbformat": 99, "cells": []}'])
def test_a_files_own_notebook_is_reopened_and_another_is_left_alone(other, tmp_path, launches):
    (tmp_path / "scan.obj").write_text(TRIANGLE)
    (tmp_path / "scan.ipynb").write_text(other)
    main(["lab", "scan.obj"])
    made = tmp_path / "scan-2.ipynb"
    edited = json.dumps(json.loads(made.read_text()) | {"metadata": {"title": "mine"}})
    made.write_text(edited)
    main(["lab", "scan.obj"])
    assert [arguments[0] for arguments in launches] == [str(made)] * 2
    assert ((tmp_path / "scan.ipynb").read_text(), made.read_text()) == (other, edited)


@pytest.mark.parametrize(("name", "cause"), [("absent.obj", "no file 'absent.obj'"), ("a.docx", "suffix")])
def test_a_bad_file_is_refused_before_anything_is_written(name, cause, tmp_path, launches, capsys):
    (tmp_path / "a.docx").touch()
    assert main(["lab", name]) == 1
    assert cause in capsys.readouterr().err
    assert (launches, [path.name for path in tmp_path.iterdir()]) == ([], ["a.docx"])


def test_other_options_reach_jupyter_and_none_turns_its_token_off(tmp_path, launches):
    own = {"--allow-root", f"--ServerApp.root_dir={tmp_path}", "--LabApp.default_url=/lab/tree/tour.ipynb"}
    main(["lab", "--no-browser", "--port", "9999"])
    assert set(launches[0][1:]) - own == {"--no-browser", "--port=9999"}
    with pytest.raises(SystemExit):
        main(["info", "--no-browser"])


def test_the_other_commands_do_not_import_nbformat():
    script = "import sys, workbench.cli; assert 'nbformat' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)


def test_info_gives_versions_and_the_backend(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert f"torch {torch.__version__.partition('+')[0]}" in text
    assert 'backend "cpu"' in text
