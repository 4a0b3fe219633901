"""Sphinx's settings. The sources are the repository's own Markdown and notebooks, where they lie."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

project = "Mesh Workbench"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "website.checks",
    "website.docstrings",
    "website.links",
    "website.mathml",
    "website.navigation",
    "website.reference",
    "website.tutorials",
]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "notebooks/*.ipynb"]
exclude_patterns = [".*", "**/.*", "build", "frontend", "tests", "workbench"]  # These are not even searched.

myst_heading_anchors = 4  # The same anchors as on GitHub.
myst_enable_extensions = ["dollarmath"]
smartquotes_action = "D"  # Only dashes. The quotes and dots in "mean" and (..., 3) are Python's.
nb_execution_mode = "off"
nb_merge_streams = True

default_role = "literal"  # Docstrings put code in single backticks.
autodoc_typehints = "none"  # docstrings.py writes them as the source has them.
autosummary_generate = False
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"
napoleon_custom_sections = [("Attributes", "params_style"), ("Results", "params_style")]

html_math_renderer = "mathml"
html_theme = "furo"
html_title = project
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_theme_options: dict[str, list[str]] = {"top_of_page_buttons": []}
copybutton_exclude = ".linenos, .gp, .go"  # Prompts and output.
