"""`repair`: removing defects, where that can be done without harm.

No vertex ever moves, so the fixes edit only indices. `pipeline` packs the input into an `EditableMesh` on the
CPU, and `fixes` runs the requested fixes on it in a fixed order. Each larger fix has a module of its own.
Those for slivers and far vertices share the edge collapses and flips of `collapse_flip`, which `remeshing`
applies in rounds. Finally `output_mesh` gathers the positions and data from the input, which makes the result
differentiable.

A *sheet* is a set of faces that are connected through manifold edges. A *bad face* is one that the running
fix tries to get rid of. To *reverse* a face is to change its orientation, whereas a *flip* replaces an edge.
"Proper face", "halfedge", "fan" and "joined surface" are defined in the docstring of `defects.Connectivity`.
"""

from workbench.diagnostics.repair.fixes import DEFAULT_FIXES, FIXES
from workbench.diagnostics.repair.pipeline import repair
from workbench.diagnostics.repair.result import Repaired, describe_actions, describe_remaining

__all__ = ["DEFAULT_FIXES", "FIXES", "Repaired", "describe_actions", "describe_remaining", "repair"]
