"""The code on the manual's pages, for tests that run it as it is printed."""

import re
from pathlib import Path


def code_blocks(page, heading=None):
    """The Python blocks of docs/`page`, or of its section `## heading`."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    if heading is not None:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def run(*blocks, **variables):
    """The variables after running the blocks in turn."""
    for block in blocks:
        exec(block, variables)
    return variables
