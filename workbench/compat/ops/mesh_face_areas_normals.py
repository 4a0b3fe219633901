"""The area and the normal of every face."""

from torch import Tensor

from workbench.compat._triangles import as_single_mesh, triangles_of, validated


def mesh_face_areas_normals(verts: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Areas (F,) and unit normals (F, 3) from verts (V, 3) and faces (F, 3); zeros for a degenerate face.

    Example:
        >>> verts = torch.tensor([[0.0, 0, 0], [3, 0, 0], [0, 4, 0]])
        >>> mesh_face_areas_normals(verts, torch.tensor([[0, 1, 2]]))[0]
        tensor([6.])
    """
    name = "mesh_face_areas_normals"
    guard, surface = validated(name, as_single_mesh(name, verts, faces))
    triangles = triangles_of(surface)
    return guard.finish(triangles.areas, 1), guard.finish(triangles.normals, 2)
