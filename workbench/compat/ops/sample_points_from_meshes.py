"""Points drawn from the surfaces of a batch."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import translate_errors
from workbench.compat._batches import as_batch, has_faces_by_mesh, with_placeholder_faces
from workbench.mesh import MeshBatch
from workbench.ops import Samples, sample_surface
from workbench.ops.masks import masked

_NAME = "sample_points_from_meshes"


def sample_points_from_meshes(
    meshes: Any, num_samples: int = 10000, return_normals: bool = False, return_textures: bool = False
) -> Any:
    """`wb.sample_surface`: points (N, num_samples, 3), uniform by area, and zeros for an empty mesh.

    Returns:
        The points alone, or a tuple with their normals and then their textures (N, num_samples, C), as asked.
        Only PyTorch3D's own `Meshes` can have textures.

    Raises:
        ValueError: Every mesh is empty; or one has a non-finite vertex, a bad index, or faces but no area.
    """
    batch = as_batch(_NAME, meshes)
    if not any(has_faces_by_mesh(batch)):
        raise ValueError(f"{_NAME}: the meshes are empty, so there is no surface to sample.")
    if return_textures and getattr(meshes, "textures", None) is None:
        raise ValueError(
            f"{_NAME}: these meshes have no textures, and those of workbench.compat never do. Pass "
            "PyTorch3D's own Meshes, or use wb.sample_surface(mesh, n).interpolate(colors)."
        )
    filled, real = with_placeholder_faces(batch)
    with translate_errors(_NAME, "sample_surface", n="num_samples"):
        samples = sample_surface(filled, num_samples)
    results = [samples.points]
    if return_normals:
        results.append(samples.normals)
    if return_textures:
        results.append(_textures_at(samples, meshes, batch, real))
    results = [masked(result, real, 2) for result in results]
    return results[0] if len(results) == 1 else tuple(results)


def _textures_at(samples: Samples, meshes: Any, batch: MeshBatch, real: Tensor | None) -> Tensor:
    """PyTorch3D looks textures up for a rasterizer's fragments. These are an image one pixel wide."""
    faces = masked(samples.face_idx + batch.segments()[1].offsets[:-1, None], real, 1)[..., None, None]
    unused = torch.zeros_like(faces, dtype=samples.bary.dtype)
    fragments = SimpleNamespace(
        pix_to_face=faces, bary_coords=samples.bary[:, :, None, None], zbuf=unused, dists=unused
    )
    return meshes.sample_textures(fragments)[:, :, 0, 0]
