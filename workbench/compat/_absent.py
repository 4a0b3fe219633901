"""What an import says of the parts of PyTorch3D that are not here."""

from typing import Any

_PREFIX = "workbench.compat."

_NEAREST = {
    "IO": "wb.load and wb.save",
    "estimate_pointcloud_local_coord_frames": "wb.estimate_covariances",
    "estimate_pointcloud_normals": "wb.estimate_normals",
    "point_mesh_face_distance": "wb.closest_point",
    "torus": "wb.examples.torus",
    "vis": "wb.show",
}


class Absent:
    """The last finder on `sys.meta_path`, which is asked only for what nothing else has found.

    Python asks it for a missing name in `from package import name` too. A module's `__getattr__` could not
    serve: the import would drop the text of an AttributeError, and any other error would break `hasattr`.
    """

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        if not fullname.startswith(_PREFIX):
            return
        name = fullname.removeprefix(_PREFIX)
        nearest = _NEAREST.get(name.rpartition(".")[2])
        # Without `name=`, which would let Python put its own "cannot import name" in this error's place.
        raise ModuleNotFoundError(
            f"workbench.compat does not provide {name}. If PyTorch3D does, keep importing it from pytorch3d: "
            "the two work side by side." + (f" Or see {nearest}." if nearest else "")
        )
