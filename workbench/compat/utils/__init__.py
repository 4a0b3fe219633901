"""`pytorch3d.utils`: the icosphere."""

from workbench.compat import _missing
from workbench.compat.utils.ico_sphere import ico_sphere

__all__ = ["ico_sphere"]

__getattr__ = _missing.missing_name_handler(__name__)
