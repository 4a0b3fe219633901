"""The manual names what exists, links to what is there, and opens with an example that runs."""

import re
from pathlib import Path

import pytest

import workbench as wb

CHECKOUT = Path(__file__).parents[1]
PAGES = [
    CHECKOUT / "README.md",
    CHECKOUT / "CHANGELOG.md",
    CHECKOUT / "CONTRIBUTING.md",
    *sorted(CHECKOUT.glob("docs/*.md")),
    *sorted(CHECKOUT.glob("notebooks/*.ipynb")),
]


def test_the_readmes_example_runs():
    example, variables = re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1], {}
    exec(example, variables)
    gradient = variables["mesh"].verts.grad
    assert gradient.isfinite().all()
    assert gradient.any()


# The tests of fitting and of holes run two more pages, and check their results too.
RUNNABLE_PAGES = [
    "README",
    "docs/auditing",
    "docs/batches",
    "docs/conventions",
    "docs/diagnosis",
    "docs/explorer",
    "docs/gpu",
    "docs/hosts",
    "docs/losses",
    "docs/measuring",
    "docs/meshes",
    "docs/neighbors",
    "docs/normals",
    "docs/pytorch",
    "docs/repair",
    "docs/sampling",
    "docs/scenes",
    "docs/smoothing",
    "docs/tracing",
    "docs/training",
    "docs/viewers",
]


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE_PAGES)
def test_a_pages_examples_run_as_pasted_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (CHECKOUT / f"{page}.md").read_text()
    blocks = re.findall(r"(<!-- not run: .*? -->\s+)?```python\n(.*?)```", text, re.DOTALL)
    examples, variables = [code for is_exempt, code in blocks if not is_exempt], {}
    assert examples
    for example in examples:
        exec(example, variables)


def test_the_api_page_has_every_public_name():
    page = (CHECKOUT / "docs/api.md").read_text()
    assert [name for name in wb.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_names_lead_somewhere(page):
    text = page.read_text()
    links = re.findall(r"\]\(([\w./-]+\.(?:md|ipynb|png|svg))[#)]", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert {name for name in re.findall(r"\bwb\.(\w+)", text) if not hasattr(wb, name)} == set()


def test_the_manual_has_every_example_and_every_member_of_a_result():
    manual = "\n".join(page.read_text() for page in PAGES if page.suffix == ".md")
    results = wb.Audit, wb.AuditRow, wb.GradientFlow, wb.RecordedStep, wb.Recorder, wb.Repaired, wb.Report
    names = set(dir(wb.examples))
    for kind in results:
        names |= {name for name in [*vars(kind), *kind.__annotations__] if not name.startswith("_")}
    assert {name for name in names if not re.search(rf"[`.]{name}\b", manual)} == set()


def test_the_contributors_guide_names_files_and_make_targets_that_exist():
    text = (CHECKOUT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`(\w[\w/]*(?:/|\.py))`", text)
    assert [p for p in paths if not ((CHECKOUT / p).exists() or (CHECKOUT / "workbench" / p).exists())] == []
    declarations = re.findall(r"^\.PHONY:(.*)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    targets = " ".join(declarations).split()
    assert set(re.findall(r"`make ([\w-]+)`", text)) <= set(targets)
