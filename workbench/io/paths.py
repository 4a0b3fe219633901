"""The file that a user's path names."""

import os
from pathlib import PurePath


def expand_user(path: str | os.PathLike[str]) -> str:
    """The path with a home folder in place of "~" or "~user". A name such as "~a.obj" is only a name."""
    path = os.fspath(path)
    if not path.startswith("~"):
        return path
    first = PurePath(path).parts[0]
    # Windows makes up a home folder for any name.
    is_home = first == "~" or (not os.path.lexists(first) and os.path.isdir(os.path.expanduser(first)))
    return os.path.expanduser(path) if is_home else path
