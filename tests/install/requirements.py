"""Print the pip requirements for a test run on the oldest or the newest versions of the dependencies.

    python tests/install/requirements.py oldest|newest

The oldest versions are the lower bounds in pyproject.toml. The test tools keep their versions from
constraints.txt in both runs, so that a failure comes from a dependency of the package.
"""

import re
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
TEST_TOOLS = ("hypothesis", "pykdtree", "pytest", "pytest-xdist", "scipy")


def pin_to_lower_bound(requirement):
    """Turn "torch>=2.11,<3" into "torch==2.11". Extras and environment markers are kept."""
    specifier, semicolon, marker = requirement.partition(";")
    match = re.fullmatch(r"([\w.\[\]-]+)>=([\w.]+)(,.*)?", specifier.replace(" ", ""))
    if match is None:
        raise ValueError(f"The dependency {requirement!r} must start with a lower bound, as in name>=1.0.")
    return f"{match[1]}=={match[2]}{semicolon}{marker}"


def requirements(versions):
    dependencies = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    if versions == "oldest":
        dependencies = [pin_to_lower_bound(requirement) for requirement in dependencies]
    pins = (CHECKOUT / "constraints.txt").read_text().splitlines()
    return dependencies + [pin for pin in pins if pin.partition("==")[0] in TEST_TOOLS]


if __name__ == "__main__":
    if sys.argv[1:] not in (["oldest"], ["newest"]):
        sys.exit(__doc__)
    print("\n".join(requirements(sys.argv[1])))
