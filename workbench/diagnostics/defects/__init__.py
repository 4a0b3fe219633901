"""`diagnose`: finding the defects of a mesh.

`Connectivity` finds the defects that depend only on the faces. A `DefectFinder` holds one, and adds the
defects that depend on the vertex positions. Both compute each quantity lazily and once. The `catalog` maps
every report key to one of those quantities, with its severity and its description. `diagnose` runs the whole
catalog and returns a `Report`. The small items of a batch are first packed into one mesh, and checked in a
single pass.

`repair` builds on the modules of this package. Everything else imports only the names below. The terms that
both use, such as "proper face" and "joined surface", are defined in the docstring of `Connectivity`.
"""

from workbench.diagnostics.defects.catalog import (
    DEFECTS,
    SEVERITIES,
    describe_counts,
    sort_by_severity,
    worst_severity,
)
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.diagnosis import count_self_intersecting_faces, diagnose, find_defects
from workbench.diagnostics.defects.report import Report, iter_findings, report_snapshot

__all__ = [
    "DEFECTS",
    "SEVERITIES",
    "Connectivity",
    "Report",
    "count_self_intersecting_faces",
    "describe_counts",
    "diagnose",
    "find_defects",
    "iter_findings",
    "report_snapshot",
    "sort_by_severity",
    "worst_severity",
]
