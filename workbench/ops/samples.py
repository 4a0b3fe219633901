"""The result of `sample_surface`: points with the faces and barycentric weights that they came from."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.mesh.tensors import TensorLike, as_floats, row_axis
from workbench.ops.options import compute_dtype
from workbench.ops.surface import gather_corners
from workbench.torch_internals import GetAttrKey, register_pytree_node

_LEAVES = ("points", "face_idx", "bary", "normals", "_corners")


@public_class()
@dataclass(frozen=True, eq=False)
class Samples:
    """What `sample_surface` returns. It goes in wherever points do.

    Attributes:
        points: (..., n, 3), differentiable in the vertices.
        face_idx: (..., n) the face of each point, numbered within its own mesh.
        bary: (..., n, 3) the weights of that face's corners.
        normals: (..., n, 3) that face's unit normal, by the right-hand rule; differentiable too.
    """

    points: Tensor
    face_idx: Tensor
    bary: Tensor
    normals: Tensor
    _corners: Tensor = field(repr=False)
    _num_verts: int = field(repr=False)
    _packed: bool = field(repr=False)

    def interpolate(self, vertex_values: TensorLike) -> Tensor:
        """Per-vertex values at the samples, (..., n, *features); differentiable in the values.

        Args:
            vertex_values: (V, *features), or with the mesh's batch dimensions in front. For a MeshBatch they
                are packed, as its `verts` and `vertex_data` are.

        Example:
            >>> mesh = wb.examples.sphere(1)
            >>> samples = wb.sample_surface(mesh, 100)
            >>> torch.allclose(samples.interpolate(mesh.verts[:, 2]), samples.points[:, 2], atol=1e-6)
            True
        """
        values = as_floats(vertex_values, "interpolate: vertex_values", dtype=self.bary.dtype)
        batch = self.bary.shape[: -3 if self._packed else -2]
        # Uniforms can add batch dimensions in front of the mesh's own.
        while batch and values.shape[: len(batch) + 1] != (*batch, self._num_verts):
            batch = batch[1:]
        axis = row_axis(values, batch, self._num_verts, "interpolate: vertex_values")
        features = values.shape[axis + 1 :]
        rows = values.to(self.bary.device, compute_dtype(values, self.bary))
        at_corners = gather_corners(
            rows.reshape(*values.shape[: axis + 1], prod(features)), self._corners, self._packed
        )
        return interpolate_corners(at_corners, self.bary).reshape((*self.bary.shape[:-1], *features))

    def __getstate__(self) -> State:
        return make_state(
            points=self.points,
            face_idx=self.face_idx,
            bary=self.bary,
            normals=self.normals,
            corners=self._corners,
            num_verts=self._num_verts,
            packed=self._packed,
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Samples, state)
        keys = "points", "face_idx", "bary", "normals", "corners", "num_verts", "packed"
        Samples.__init__(self, *[state[key] for key in keys])


def interpolate_corners(at_corners: Tensor, bary: Tensor) -> Tensor:
    """(..., C) from values (..., 3, C) at a face's corners. Differences keep it accurate far from zero."""
    a, b, c = at_corners.unbind(-2)
    return a + (bary[..., 1:2] * (b - a) + bary[..., 2:] * (c - a))


def _flatten(samples: Samples) -> tuple[list[Any], list[Any]]:
    return [getattr(samples, name) for name in _LEAVES], [samples._num_verts, samples._packed]


def _flatten_with_keys(samples: Samples) -> tuple[list[Any], list[Any]]:
    leaves, structure = _flatten(samples)
    return [(GetAttrKey(name), leaf) for name, leaf in zip(_LEAVES, leaves, strict=True)], structure


register_pytree_node(
    Samples,
    _flatten,
    lambda leaves, structure: Samples(*leaves, *structure),
    serialized_type_name="workbench.Samples",
    flatten_with_keys_fn=_flatten_with_keys,
)
