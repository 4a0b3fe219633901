"""Each kind of fault fails the build of a small site that has the real one's settings."""

from pathlib import Path

import nbformat
import pytest
from sphinx.cmd.build import build_main

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # myst-parser's, by the hundred.

README = """# Home

## Manual

| Page | Topic |
|---|---|
| [Conventions](docs/conventions.md) | [Inputs](docs/conventions.md#inputs), and `wb.examples` |
"""


@pytest.fixture
def sources(tmp_path):
    for folder in "docs", "notebooks":
        (tmp_path / folder).mkdir()
    (tmp_path / "README.md").write_text(README)
    (tmp_path / "docs/conventions.md").write_text("# Conventions\n\n## Inputs\n")
    return tmp_path


def build(sources):
    options = ["--quiet", "--fail-on-warning", "--define", "reference_modules=workbench.examples"]
    settings = str(Path(__file__).parents[1])
    return build_main([*options, "--conf-dir", settings, str(sources), str(sources / "build")])


def test_a_new_public_name_appears_without_more_work(sources, monkeypatch):
    def cube(side: float = 1.0):
        """Six (*batch, 4) squares."""

    monkeypatch.setattr(wb.examples, "cube", cube, raising=False)
    monkeypatch.setattr(wb.examples, "__all__", [*wb.examples.__all__, "cube"])
    assert build(sources) == 0
    assert (
        "Six (*batch, 4) squares." in (sources / "build/docs/reference/workbench.examples.html").read_text()
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[page](docs/absent.md)", "absent"),
        ("[section](docs/conventions.md#absent)", "absent"),
        ("[section](#absent)", "absent"),
        ("![picture](docs/absent.png)", "absent.png"),
        ("`wb.absent(mesh)`", "wb.absent does not exist"),
        ('<a href="docs/conventions.html#absent">raw</a>', "#absent, which does not exist"),
        ("![badge](https://example.org/badge.svg)", "from another host"),
    ],
)
def test_a_fault_in_a_page_fails_the_build(sources, capsys, text, complaint):
    (sources / "README.md").write_text(f"{README}\n{text}\n")
    assert build(sources) == 1
    assert complaint in capsys.readouterr().err


def test_a_notebook_that_the_readme_does_not_list_fails_the_build(sources, capsys):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Unlisted")])
    nbformat.write(notebook, sources / "notebooks/unlisted.ipynb")
    assert build(sources) == 1
    assert "unlisted.ipynb: WARNING: document isn't included in any toctree" in capsys.readouterr().err


def test_a_name_that_the_reference_lacks_fails_the_build(sources, capsys, monkeypatch):
    monkeypatch.setattr("website.reference._entry", lambda name, thing: [])
    assert build(sources) == 1
    assert "the reference lacks workbench.examples.torus" in capsys.readouterr().err


def test_a_public_name_without_a_docstring_fails_the_build(sources, capsys, monkeypatch):
    monkeypatch.setattr(wb.examples.torus, "__doc__", None)
    assert build(sources) == 1
    assert "torus has no docstring" in capsys.readouterr().err
