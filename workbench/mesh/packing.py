"""Concatenating the faces, seams and data of several meshes for a MeshBatch."""

import torch
from torch import Tensor

from workbench.mesh.attributes import Data, Element
from workbench.mesh.mesh import Mesh
from workbench.mesh.tensors import concat
from workbench.mesh.topology import Segments


def pack_faces(meshes: list[Mesh], vertex_segments: Segments, face_segments: Segments) -> Tensor | None:
    """All faces (F, 3) as indices into the packed vertices, or None if there are only clouds.

    An invalid index stays invalid and can be restored. A negative one is unchanged, and one that is past the
    end of its mesh is moved equally far past the end of the batch.
    """
    parts = [mesh.faces for mesh in meshes if mesh.faces is not None]
    if not parts:
        return None
    local = torch.cat(parts)
    start = vertex_segments.offsets[face_segments.item_ids, None]
    count = vertex_segments.offsets.diff()[face_segments.item_ids, None]
    past_the_end = local - count + sum(vertex_segments.counts)
    return torch.where(local >= count, past_the_end, local + start * (local >= 0))


def unpack_faces(faces: Tensor, start: Tensor | int, count: Tensor | int, total: int) -> Tensor:
    """The inverse of `pack_faces`, for faces whose mesh has `count` of the `total` vertices from `start`."""
    return torch.where(faces >= total, faces - total + count, faces - start * (faces >= 0))


def pack_seams(meshes: list[Mesh], vertex_segments: Segments) -> Tensor | None:
    """All seams (V,) as indices into the packed vertices, or None if no mesh has any."""
    if all(mesh.seams is None for mesh in meshes):
        return None
    device = vertex_segments.offsets.device
    with torch.inference_mode(False):  # Autograd cannot save a tensor that was made in inference mode.
        local = [
            torch.arange(len(mesh.verts), device=device) if mesh.seams is None else mesh.seams
            for mesh in meshes
        ]
        return torch.cat(local) + vertex_segments.offsets[vertex_segments.item_ids]


def pack_data(meshes: list[Mesh], element: Element) -> Data:
    """Every field that any of the meshes has, with filler in the rows of the others."""
    names = {name: None for mesh in meshes for name in mesh.data_of(element)}
    return {name: _pack_field(meshes, element, name) for name in names}


def _pack_field(meshes: list[Mesh], element: Element, name: str) -> Tensor:
    fields = [mesh.data_of(element).get(name) for mesh in meshes]
    if name == "colors" and any(x is not None and x.shape[1:] == (4,) for x in fields):
        fields = [None if x is None else _with_alpha(x) for x in fields]
    template = next(values for values in fields if values is not None)
    filler: float = 0
    if template.is_floating_point():
        filler = torch.nan
    elif template.dtype.is_signed and any(name in mesh.metadata for mesh in meshes):
        filler = -1  # These are indices into the metadata, where 0 would be the first name.
    parts = []
    for i, (mesh, values) in enumerate(zip(meshes, fields, strict=True)):
        if values is None:
            values = template.new_full((mesh.num_elements(element), *template.shape[1:]), filler)
        if values.shape[1:] != template.shape[1:]:
            raise ValueError(
                f"MeshBatch: {element}_data[{name!r}] has rows of shape {tuple(values.shape[1:])} in item "
                f"{i}, but {tuple(template.shape[1:])} in an earlier one."
            )
        parts.append(values)
    return concat(parts)


def _with_alpha(colors: Tensor) -> Tensor:
    is_rgb = colors.shape[1:] == (3,) and colors.is_floating_point()
    return torch.nn.functional.pad(colors, (0, 1), value=1) if is_rgb else colors
