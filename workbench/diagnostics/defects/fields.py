"""Non-finite values in the data that one mesh carries."""

import cmath

import torch
from torch import Tensor

from workbench.mesh import Mesh

# A face that has none of these, beside faces that do, has NaN throughout.
_OPTIONAL = ("uv", "normals")

# "vertex_data" or "face_data", and a name in it.
Field = tuple[str, str]


def bad_fields(mesh: Mesh) -> tuple[Field, ...]:
    """The data that has NaN or infinity."""
    data = {"vertex_data": mesh.vertex_data, "face_data": mesh.face_data}
    suspects = [(kind, name) for kind in data for name, values in data[kind].items() if _suspect(values)]
    return tuple(field for field in suspects if _bad_rows(mesh, field).any())


def bad_vertices(mesh: Mesh, fields: tuple[Field, ...]) -> Tensor:
    """Mask (V,) of the vertices that have a non-finite value in these fields, or whose faces do."""
    bad = torch.zeros(len(mesh.verts), dtype=torch.bool, device=mesh.verts.device)
    for field in fields:
        if field[0] == "vertex_data":
            bad |= _bad_rows(mesh, field)
        else:
            assert mesh.faces is not None
            corners = mesh.faces[_bad_rows(mesh, field)].flatten()
            bad[corners[(corners >= 0) & (corners < len(bad))]] = True
    return bad


def _suspect(values: Tensor) -> bool:
    """A quick first test: a finite sum has only finite terms."""
    return (values.is_floating_point() or values.is_complex()) and not cmath.isfinite(values.sum().item())


def _bad_rows(mesh: Mesh, field: Field) -> Tensor:
    kind, name = field
    values = getattr(mesh, kind)[name][..., None].flatten(1)
    bad = ~values.isfinite().all(1)
    return bad & ~values.isnan().all(1) if kind == "face_data" and name in _OPTIONAL else bad
