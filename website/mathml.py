"""Formulas as MathML, which browsers draw by themselves. Sphinx's default loads MathJax from another host."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator


def _write(translator: HTML5Translator, formula: nodes.math | nodes.math_block) -> None:
    display = "block" if isinstance(formula, nodes.math_block) else "inline"
    translator.body.append(convert(formula.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write, None), (_write, None))
