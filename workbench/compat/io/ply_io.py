"""The vertices and faces of PLY files."""

import torch
from torch import Tensor

from workbench.compat._arguments import check_tensor
from workbench.compat.io._files import (
    check_file,
    mesh_to_save,
    name_file_in_errors,
    reject_options,
    reject_path_manager,
)
from workbench.io import load, save
from workbench.io.files import File
from workbench.mesh import Mesh


def load_ply(f: File, *, path_manager: None = None) -> tuple[Tensor, Tensor]:
    """`wb.load` of a path or an open file: verts (V, 3) and faces (F, 3), of which a cloud has none."""
    reject_path_manager("load_ply", path_manager)
    check_file("load_ply", f, "read")
    with name_file_in_errors(f):
        mesh = load(f, format="ply")
    return mesh.verts, torch.empty((0, 3), dtype=torch.int64) if mesh.faces is None else mesh.faces


def save_ply(
    f: File,
    verts: Tensor,
    faces: Tensor | None = None,
    verts_normals: Tensor | None = None,
    ascii: bool = False,
    decimal_places: int | None = None,
    path_manager: None = None,
) -> None:
    """`wb.save` of verts (V, 3), faces (F, 3) and normals (V, 3) to a path or an open file, in binary.

    `decimal_places` rounds the vertices. `ascii=True` raises NotImplementedError.
    """
    reject_options("save_ply", "It writes binary PLY; for text, use save_obj.", ascii=ascii or None)
    reject_path_manager("save_ply", path_manager)
    check_file("save_ply", f, "write")
    mesh = mesh_to_save("save_ply", verts, faces, decimal_places)
    if verts.dtype != torch.float64:
        mesh = mesh.to(torch.float32)
    if verts_normals is not None:
        check_tensor("save_ply", "verts_normals", verts_normals, len(verts), 3)
        mesh = Mesh(mesh.verts, mesh.faces, vertex_data={"normals": verts_normals})
    save(mesh, f, format="ply", overwrite=True)  # PyTorch3D always overwrites.
