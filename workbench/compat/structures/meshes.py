"""A batch of meshes behind PyTorch3D's accessors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.compat._arguments import as_faces, check_tensor
from workbench.compat._batches import BatchHolder, as_batch, has_faces_by_mesh, wants_gradient
from workbench.compat._triangles import Triangles, sum_at_verts, triangles_of, validated
from workbench.compat.ops import laplacian
from workbench.compat.structures._layouts import (
    as_tensor_list,
    bounding_boxes,
    from_padded,
    item_indices,
    offset_rows,
    pack,
    scale_rows,
    split_slices,
    to_list,
    to_padded,
)
from workbench.compat.structures._padding import without_padding
from workbench.dispatch.graph import face_edges, mesh_graph
from workbench.dispatch.indexing import scatter_sum
from workbench.dispatch.modes import is_tracing
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.topology import Segments
from workbench.ops.mesh_scale import mesh_scales, scaled_verts
from workbench.ops.numerics import safe_normalize
from workbench.ops.options import as_count
from workbench.torch_internals import GetAttrKey, register_pytree_node

_NO_TEXTURES_MESSAGE = (
    "The Meshes of workbench.compat has no textures. Keep PyTorch3D's own Meshes for its renderer: "
    "every function in workbench.compat takes those too."
)


@public_class("workbench.compat.structures")
class Meshes(BatchHolder):
    """A `wb.MeshBatch` with PyTorch3D's interface, and without textures.

    Values come in three layouts. A `list` has one tensor for each mesh. `packed` has those end to end, with
    faces that index the packed vertices. `padded` is (N, longest, 3), with -1 for faces and 0 for the rest.
    Only connectivity is cached, so normals and areas are always those of the current vertices.

    Args:
        verts: A list of (V, 3), or a tensor (N, V, 3), all of whose rows count as vertices.
        faces: A list of (F, 3), or a tensor (N, F, 3). Rows of -1 are padding.

    Example:
        >>> meshes = Meshes([torch.eye(3), torch.eye(3)], [torch.tensor([[0, 1, 2]])] * 2)
        >>> meshes.faces_packed()
        tensor([[0, 1, 2],
                [3, 4, 5]])
    """

    def __init__(
        self,
        verts: Tensor | Sequence[Tensor],
        faces: Tensor | Sequence[Tensor],
        textures: None = None,
        *,
        verts_normals: None = None,
    ) -> None:
        self.textures = textures
        if verts_normals is not None:
            raise NotImplementedError("Meshes: verts_normals cannot be set. They come from the faces.")
        verts_list = as_tensor_list("Meshes", "verts", verts, 3)
        faces_list = as_tensor_list("Meshes", "faces", faces, 3)
        if len(verts_list) != len(faces_list):
            raise ValueError(f"Meshes: verts has {len(verts_list)} meshes, but faces has {len(faces_list)}.")
        batch = MeshBatch(
            [
                Mesh(v, without_padding(as_faces("Meshes", f, v.device)))
                for v, f in zip(verts_list, faces_list, strict=True)
            ]
        )
        # Where packing needs no copy, an optimizer's steps on the caller's tensor should show here.
        can_share_memory = isinstance(verts, Tensor) or len(verts) == 1
        self._hold(batch.with_verts(pack(verts, verts_list)) if can_share_memory else batch)
        if not wants_gradient(verts_list):
            self._untracked = verts if isinstance(verts, Tensor) else verts_list

    @property
    def textures(self) -> None:
        """Always None. Setting any raises NotImplementedError."""
        return None

    @textures.setter
    def textures(self, textures: None) -> None:
        if textures is not None:
            raise NotImplementedError(_NO_TEXTURES_MESSAGE)

    def sample_textures(self, fragments: Any) -> Tensor:
        raise ValueError(_NO_TEXTURES_MESSAGE)

    @property
    def device(self) -> torch.device:
        return self._batch.verts.device

    @property
    def valid(self) -> Tensor:
        """(N,) which meshes have faces."""
        return self._batch.num_faces > 0

    def isempty(self) -> bool:
        return not any(has_faces_by_mesh(self._batch))

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> Self:
        """A batch of the chosen meshes, even of one."""
        return self._of(MeshBatch([self._batch[i] for i in item_indices(index, len(self))]))

    def __getstate__(self) -> State:
        """The caller's own vertex tensors are left out, because they would double the size."""
        return make_state(batch=self._batch)

    def __setstate__(self, state: State) -> None:
        self._hold(read_state(Meshes, state)["batch"])

    def __repr__(self) -> str:
        return repr(self._batch).replace("MeshBatch", type(self).__name__, 1)

    # Vertices

    def verts_list(self) -> list[Tensor]:
        return to_list(self._batch.verts, self._vertex_segments().counts)

    def verts_packed(self) -> Tensor:
        return self._batch.verts

    def verts_padded(self) -> Tensor:
        return to_padded(self._batch.verts, self._vertex_segments().counts)

    def verts_packed_to_mesh_idx(self) -> Tensor:
        return self._vertex_segments().item_ids.clone()

    def mesh_to_verts_packed_first_idx(self) -> Tensor:
        return self._vertex_segments().offsets[:-1].clone()

    def verts_padded_to_packed_idx(self) -> Tensor:
        return self._vertex_segments().padded_indices()

    def num_verts_per_mesh(self) -> Tensor:
        return self._batch.num_verts

    # Faces

    def faces_list(self) -> list[Tensor]:
        return [mesh.faces for mesh in self._batch if mesh.faces is not None]

    def faces_packed(self) -> Tensor:
        faces = self._batch.faces
        return torch.empty((0, 3), dtype=torch.int64, device=self.device) if faces is None else faces

    def faces_padded(self) -> Tensor:
        local = torch.cat([self.faces_packed()[:0], *self.faces_list()])
        # Padding is 0, so the shift by 1 makes it -1.
        return to_padded(local + 1, self._face_segments().counts) - 1

    def faces_packed_to_mesh_idx(self) -> Tensor:
        return self._face_segments().item_ids.clone()

    def mesh_to_faces_packed_first_idx(self) -> Tensor:
        return self._face_segments().offsets[:-1].clone()

    def num_faces_per_mesh(self) -> Tensor:
        return self._batch.num_faces

    def get_mesh_verts_faces(self, index: int) -> tuple[Tensor, Tensor]:
        if not isinstance(index, int) or not 0 <= index < len(self):
            raise ValueError(f"get_mesh_verts_faces: there is no mesh {index!r} in a batch of {len(self)}.")
        return self.verts_list()[index], self[index].faces_packed()

    # Edges

    def edges_packed(self) -> Tensor:
        """(E, 2) sorted pairs of distinct packed vertices, in lexicographic order."""
        return self._edges("edges_packed")[0].clone()

    def faces_packed_to_edges_packed(self) -> Tensor:
        """(F, 3) the edge opposite each corner; -1 where the other two corners are the same vertex."""
        return self._edges("faces_packed_to_edges_packed")[1].roll(-1, 1)

    def edges_packed_to_mesh_idx(self) -> Tensor:
        return self._vertex_segments().item_ids[self.edges_packed()[:, 0]]

    def mesh_to_edges_packed_first_idx(self) -> Tensor:
        counts = self.num_edges_per_mesh()
        return counts.cumsum(0) - counts

    def num_edges_per_mesh(self) -> Tensor:
        owners = self.edges_packed_to_mesh_idx()
        return scatter_sum(torch.ones_like(owners), owners, len(self))

    def laplacian_packed(self) -> Tensor:
        """`ops.laplacian` of the packed mesh: sparse (V, V)."""
        return laplacian(self.verts_packed(), self.edges_packed())

    # Geometry

    def verts_normals_packed(self) -> Tensor:
        """(V, 3) the area-weighted mean of the faces' normals, normalized; zeros at an unused vertex."""
        guard, surface = validated("verts_normals_packed", self._batch)
        triangles = triangles_of(replace(surface, verts=scaled_verts(surface, mesh_scales(surface))))
        sums = sum_at_verts(surface, triangles.normals.mT * triangles.areas[..., None, :]).mT
        return guard.finish(safe_normalize(sums).contiguous(), 2)

    def verts_normals_list(self) -> list[Tensor]:
        return to_list(self.verts_normals_packed(), self._vertex_segments().counts)

    def verts_normals_padded(self) -> Tensor:
        return to_padded(self.verts_normals_packed(), self._vertex_segments().counts)

    def faces_normals_packed(self) -> Tensor:
        return self._triangles("faces_normals_packed").normals

    def faces_normals_list(self) -> list[Tensor]:
        return to_list(self.faces_normals_packed(), self._face_segments().counts)

    def faces_normals_padded(self) -> Tensor:
        return to_padded(self.faces_normals_packed(), self._face_segments().counts)

    def faces_areas_packed(self) -> Tensor:
        return self._triangles("faces_areas_packed").areas

    def get_bounding_boxes(self) -> Tensor:
        """(N, 3, 2) each mesh's minimum and maximum coordinates."""
        return bounding_boxes(self.verts_list())

    # Moving the vertices. The result shares its faces and cached connectivity with the original.

    def offset_verts(self, vert_offsets_packed: Tensor) -> Self:
        """Moved by (V, 3), or all by (3,)."""
        return self._with_verts(offset_rows("offset_verts", self._batch.verts, vert_offsets_packed))

    def offset_verts_(self, vert_offsets_packed: Tensor) -> Self:
        self._hold(self.offset_verts(vert_offsets_packed)._batch)
        return self

    def scale_verts(self, scale: float | Tensor) -> Self:
        """Scaled about the origin by one number, or by (N,) or (N, 3) for each mesh."""
        return self._with_verts(scale_rows("scale_verts", self._batch.verts, self._vertex_segments(), scale))

    def scale_verts_(self, scale: float | Tensor) -> Self:
        self._hold(self.scale_verts(scale)._batch)
        return self

    def update_padded(self, new_verts_padded: Tensor) -> Self:
        """At the positions (N, longest, 3), whose padding is ignored."""
        counts = self._vertex_segments().counts
        longest = max([0, *counts])
        check_tensor("update_padded", "new_verts_padded", new_verts_padded, len(self), longest, 3)
        return self._with_verts(from_padded(new_verts_padded, counts))

    # Copies

    def extend(self, N: int) -> Self:
        """Each mesh N times in a row."""
        copies = range(as_count("extend", "N", N, 1))
        return self._of(MeshBatch([mesh for mesh in self._batch for _ in copies]))

    def split(self, split_sizes: Sequence[int]) -> list[Self]:
        """Batches of these lengths, in order."""
        return [self[part] for part in split_slices(split_sizes)]

    def clone(self) -> Self:
        return self[:]

    def detach(self) -> Self:
        return self._of(self._batch.detach())

    def to(self, device: torch.device | str | int, copy: bool = False) -> Self:
        """On `device`; the same object if it is there already, unless `copy` is set."""
        verts = self._batch.verts.to(device=device)
        if verts is not self._batch.verts:
            return self._with_verts(verts)
        return self.clone() if copy else self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def _with_verts(self, verts: Tensor) -> Self:
        return self._of(self._batch.with_verts(verts))

    def _vertex_segments(self) -> Segments:
        return self._batch.segments()[0]

    def _face_segments(self) -> Segments:
        return self._batch.segments()[1]

    def _triangles(self, function: str) -> Triangles:
        guard, surface = validated(function, self._batch)
        sides, areas, normals = triangles_of(surface)
        return Triangles(sides, guard.finish(areas, 1), guard.finish(normals, 2))

    def _edges(self, function: str) -> tuple[Tensor, Tensor]:
        """The cached edges, and the edge along each side of each face. Only the faces have to be valid."""
        count = self._batch.verts.shape[-2]
        guard, _ = validated(function, self._batch.with_verts(torch.zeros(count, 3, device=self.device)))
        arguments = self.faces_packed(), count, is_tracing()
        edges, sides = mesh_graph(*arguments)[0], face_edges(*arguments)
        if is_tracing():  # A traced edge list is padded to a fixed length with loops.
            edges = edges[edges[:, 0] != edges[:, 1]]
        return guard.finish(edges, 2), guard.finish(sides, 2)


def join_meshes_as_batch(meshes: Sequence[Any], include_textures: bool = True) -> Any:
    """One batch of all the meshes in a list of `Meshes`, in the type of the first.

    Textures cannot be joined here. `include_textures=False` drops them.
    """
    if hasattr(meshes, "verts_list"):
        raise ValueError("join_meshes_as_batch: meshes must be a list of Meshes, not one Meshes.")
    cls, items = _collect_for_join("join_meshes_as_batch", meshes, include_textures)
    return cls(verts=[mesh.verts for mesh in items], faces=[mesh.faces for mesh in items])


def join_meshes_as_scene(meshes: Any, include_textures: bool = True) -> Any:
    """A batch of one mesh, made of all those in a `Meshes` or a list of them. Textures are as for a batch."""
    parts = [meshes] if hasattr(meshes, "verts_list") else meshes
    cls, items = _collect_for_join("join_meshes_as_scene", parts, include_textures)
    combined = Meshes._of(MeshBatch(items))
    return cls(verts=[combined.verts_packed()], faces=[combined.faces_packed()])


def _collect_for_join(function: str, parts: Sequence[Any], include_textures: bool) -> tuple[Any, list[Mesh]]:
    """The type of the first `Meshes`, and the meshes of all."""
    if include_textures and any(getattr(part, "textures", None) is not None for part in parts):
        raise NotImplementedError(
            f"{function}: textures cannot be joined here. Use PyTorch3D's own function for those, "
            "or pass include_textures=False."
        )
    return type(parts[0]) if parts else Meshes, [mesh for part in parts for mesh in as_batch(function, part)]


register_pytree_node(
    Meshes,
    lambda meshes: ([meshes._batch], None),
    lambda children, _: Meshes._of(*children),
    serialized_type_name="workbench.compat.Meshes",
    flatten_with_keys_fn=lambda meshes: ([(GetAttrKey("_batch"), meshes._batch)], None),
)
