"""`pytorch3d.io`: OBJ and PLY files."""

from workbench.compat import _missing
from workbench.compat.io.obj_io import load_obj, load_objs_as_meshes, save_obj
from workbench.compat.io.ply_io import load_ply, save_ply

__all__ = ["load_obj", "load_objs_as_meshes", "load_ply", "save_obj", "save_ply"]

__getattr__ = _missing.missing_name_handler(__name__)
