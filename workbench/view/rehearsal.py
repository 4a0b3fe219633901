"""A program that works an explorer's controls on a small stand-in, for the kernels that this leaves cached.

`widgets/precompiling.py` runs it. Its arguments are a dtype, and "mesh" or "cloud" for the input and for the
target, if there is one. It ends early when its input closes.
"""

import math
import os
import sys
import threading
from typing import Any

import torch

from workbench.mesh import Mesh
from workbench.view.explorer import Explorer

# Enough points that searches build a tree, as they do for most real inputs.
_SIDE = 64

# Each panel as it opens comes first, and then its options. Each step starts from the default settings.
_PANELS = [{"panel": name} for name in ("smoothing", "neighbors", "sampling", "gradients")]
_OPTIONS: list[dict[str, Any]] = [
    {"repairs": True},
    {"panel": "neighbors", "normals": True},
    {"panel": "neighbors", "k": 64},
    {"panel": "sampling", "sampling": "even"},
    {"panel": "sampling", "sampling": "farthest"},
    {"panel": "gradients", "graph": "knn"},
    {"panel": "gradients", "weighting": "inverse_distance"},
    {"panel": "gradients", "method": "implicit"},
]
_OPTIONS_OF_FACES: list[dict[str, Any]] = [
    {"panel": "gradients", "weighting": "cotangent"},
    {"panel": "gradients", "method": "bilateral"},
    *({"panel": "gradients", "loss": name} for name in ("laplacian", "edge", "normal_consistency")),
    {"fill_holes": True},
]


def steps(kind: str) -> list[dict[str, Any]]:
    """The settings to try on a "mesh" or a "cloud"."""
    return _PANELS + _OPTIONS + (_OPTIONS_OF_FACES if kind == "mesh" else [])


def stand_in(kind: str, dtype: torch.dtype, *, is_damaged: bool) -> Mesh:
    """A rough torus. A damaged one has a hole and a vertex that is NaN, which send operators other ways."""
    ids = torch.arange(_SIDE**2).view(_SIDE, _SIDE)
    around, across = (2 * math.pi / _SIDE * each.flatten() for each in (ids // _SIDE, ids % _SIDE))
    radius = 1 + 0.4 * across.cos()
    verts = torch.stack([radius * around.cos(), radius * around.sin(), 0.4 * across.sin()], -1)
    verts += 0.005 * torch.randn(verts.shape, generator=torch.Generator().manual_seed(0))
    corners = torch.stack([ids, ids.roll(-1, 0), ids.roll((-1, -1), (0, 1)), ids.roll(-1, 1)], -1)
    faces = corners[..., [0, 1, 2, 0, 2, 3]].view(-1, 3)
    if is_damaged:
        verts[len(verts) // 2], faces = math.nan, faces[6:]
    return Mesh(verts.to(dtype), faces if kind == "mesh" else None)


def rehearse(dtype_name: str, kind: str, target_kind: str | None = None) -> None:
    dtype = getattr(torch, dtype_name)
    target = None if target_kind is None else stand_in(target_kind, dtype, is_damaged=False)
    explorers = [Explorer(stand_in(kind, dtype, is_damaged=each), target=target) for each in (False, True)]
    for settings in steps(kind):
        for explorer in explorers:
            before = {name: getattr(explorer, name) for name in settings}
            for name, value in [*settings.items(), *before.items()]:
                setattr(explorer, name, value)


def _exit_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    rehearse(*sys.argv[1:])
