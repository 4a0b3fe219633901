"""The scripts and the style sheet that are built from frontend/ when the package is built."""

import warnings
from functools import cache
from pathlib import Path
from typing import Literal

AssetName = Literal["loader.js", "banner.js", "widgets.js", "plotly.js", "standalone.js", "style.css"]

_STATIC = Path(__file__).parents[1] / "static"
# Only a checkout has these.
_SOURCES = Path(__file__).parents[3] / "frontend" / "src"


@cache
def read_asset(name: AssetName) -> bytes:
    """The contents of a built file. In a checkout, it warns if the sources have changed since the build."""
    path = _STATIC / name
    if not path.is_file():
        raise FileNotFoundError(
            f"The viewers' scripts have not been built: there is no {path}. "
            "Run `make frontend` in the checkout, or install the package again."
        )
    if _is_older_than_sources(path):
        warnings.warn("frontend/ has changed since it was built. Run `make frontend`.", stacklevel=1)
    return path.read_bytes()


def _is_older_than_sources(path: Path) -> bool:
    built = path.stat().st_mtime
    return any(source.stat().st_mtime > built for source in _SOURCES.rglob("*") if source.is_file())
