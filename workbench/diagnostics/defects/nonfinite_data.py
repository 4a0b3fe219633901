"""NaN and infinity in the `vertex_data` and `face_data` of an unbatched mesh."""

import cmath
from typing import TypeAlias

import torch
from torch import Tensor

from workbench.mesh import Mesh

# "vertex_data" or "face_data", and a name in that dict.
DataField: TypeAlias = tuple[str, str]

# In these fields, a face that is NaN throughout has no value, which is not a defect.
_OPTIONAL_FACE_DATA = ("uv", "normals")


def nonfinite_fields(mesh: Mesh) -> tuple[DataField, ...]:
    """The data fields that contain NaN or infinity."""
    return tuple(
        (attribute, name)
        for attribute in ("vertex_data", "face_data")
        for name, values in getattr(mesh, attribute).items()
        if not _has_finite_sum(values) and _is_nonfinite_row(mesh, (attribute, name)).any()
    )


def has_nonfinite_data(mesh: Mesh, fields: tuple[DataField, ...]) -> Tensor:
    """Mask (V,) of the vertices with a non-finite value in these fields, or in a face that has one."""
    mask = torch.zeros(len(mesh.verts), dtype=torch.bool, device=mesh.verts.device)
    for attribute, name in fields:
        is_nonfinite = _is_nonfinite_row(mesh, (attribute, name))
        if attribute == "vertex_data":
            mask |= is_nonfinite
        else:
            assert mesh.faces is not None
            vertices = mesh.faces[is_nonfinite].flatten()
            mask[vertices[(vertices >= 0) & (vertices < len(mask))]] = True
    return mask


def _has_finite_sum(values: Tensor) -> bool:
    """A quick test that clears most fields, since a finite sum has only finite terms."""
    if values.is_floating_point() or values.is_complex():
        return cmath.isfinite(values.sum().item())
    return True


def _is_nonfinite_row(mesh: Mesh, field: DataField) -> Tensor:
    """Mask (V,) or (F,) of the rows of a field that contain NaN or infinity."""
    attribute, name = field
    rows = getattr(mesh, attribute)[name][..., None].flatten(1)
    is_nonfinite = ~rows.isfinite().all(1)
    if attribute == "face_data" and name in _OPTIONAL_FACE_DATA:
        is_nonfinite &= ~rows.isnan().all(1)
    return is_nonfinite
