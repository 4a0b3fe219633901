"""`audit`: diagnosing every file of a dataset."""

from workbench.diagnostics.audit.auditing import audit
from workbench.diagnostics.audit.result import Audit, AuditRow

__all__ = ["Audit", "AuditRow", "audit"]
