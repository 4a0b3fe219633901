"""`pytorch3d.utils`: the icosphere."""

from workbench.compat.utils.ico_sphere import ico_sphere

__all__ = ["ico_sphere"]
