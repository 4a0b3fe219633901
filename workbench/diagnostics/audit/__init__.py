"""`audit`: diagnosing every file of a dataset.

`discovery` expands folders and patterns into files, and `file_check` turns each file into an `AuditRow`.
`parallel` does that on an executor, and recovers when a file kills its worker. `pipeline` puts the steps
together. The `workbench check` command prints the tables of `result`.
"""

from workbench.diagnostics.audit.pipeline import audit
from workbench.diagnostics.audit.result import (
    Audit,
    AuditRow,
    defects_table,
    describe_unchecked_files,
    file_severity,
    files_table,
)

__all__ = [
    "Audit",
    "AuditRow",
    "audit",
    "defects_table",
    "describe_unchecked_files",
    "file_severity",
    "files_table",
]
