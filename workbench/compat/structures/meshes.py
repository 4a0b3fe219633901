"""A batch of meshes behind PyTorch3D's accessors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.compat._arguments import as_faces, check_tensor
from workbench.compat._batches import BatchHolder, as_batch, has_faces_by_mesh, with_normals
from workbench.compat._rows import Rows, are_same_size, from_padded, pack, to_list, to_padded
from workbench.compat._triangles import Triangles, sum_at_verts, triangles_of, validated
from workbench.compat.ops import laplacian
from workbench.compat.structures._layouts import (
    as_tensor_list,
    bounding_boxes,
    item_indices,
    offset_rows,
    scale_rows,
    split_slices,
)
from workbench.compat.structures._padding import without_padding
from workbench.dispatch.graph import face_edges, mesh_graph
from workbench.dispatch.indexing import scatter_sum
from workbench.dispatch.modes import is_tracing
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.base import as_verts
from workbench.mesh.topology import Segments
from workbench.ops.guard import NanGuard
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
    The layout in which the vertices were given comes back as those very tensors, so `.grad` is there.
    Normals and areas are not cached, so they are always those of the current vertices.

    Args:
        verts: A list of (V, 3), or a tensor (N, V, 3), all of whose rows count as vertices.
        faces: A list of (F, 3), or a tensor (N, F, 3). Rows of -1 are padding.
        textures: Must be None. Keep PyTorch3D's own `Meshes` for its renderer.
        verts_normals: A row (3,) for each vertex, as a list or padded, in place of the computed normals.
            Copies, translations and uniform scalings keep them. Everything else drops them.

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
        verts_normals: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        self.textures = textures
        verts_list = as_tensor_list("Meshes", "verts", verts, 3)
        faces_list = as_tensor_list("Meshes", "faces", faces, 3)
        if len(verts_list) != len(faces_list):
            raise ValueError(f"Meshes: verts has {len(verts_list)} meshes, but faces has {len(faces_list)}.")
        meshes = [
            Mesh(v, without_padding(as_faces("Meshes", f, v.device)))
            for v, f in zip(verts_list, faces_list, strict=True)
        ]
        counts = [len(v) for v in verts_list]
        if isinstance(verts, Tensor):
            rows = Rows("padded", [as_verts(verts)], counts)
        else:
            rows = Rows("list", [mesh.verts for mesh in meshes], counts)
        batch = MeshBatch(meshes).with_verts(rows.packed())
        if verts_normals is not None:
            batch = with_normals(batch, _pack_normals(verts_normals, counts, batch.verts.device))
        self._hold(batch, rows)

    @property
    def textures(self) -> None:
        """Always None. Setting any raises NotImplementedError."""
        return None

    @textures.setter
    def textures(self, textures: None) -> None:
        if textures is not None:
            raise NotImplementedError(_NO_TEXTURES_MESSAGE)

    def sample_textures(self, fragments: Any) -> Tensor:
        """Always raises ValueError, since there are no textures."""
        raise ValueError(_NO_TEXTURES_MESSAGE)

    @property
    def device(self) -> torch.device:
        """The device of the vertices."""
        return self._held.verts.device

    @property
    def equisized(self) -> bool:
        """Whether there are meshes, and all have the same numbers of vertices and of faces."""
        return len(self) > 0 and all(are_same_size(part.counts) for part in self._held.segments())

    @property
    def valid(self) -> Tensor:
        """(N,) which meshes have faces."""
        return self._held.num_faces > 0

    def isempty(self) -> bool:
        """Whether no mesh has a face."""
        return not any(has_faces_by_mesh(self._held))

    def __len__(self) -> int:
        return len(self._held)

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> Self:
        """A batch of the chosen meshes, even of one."""
        items = item_indices(index, len(self))
        verts = self._verts.select(items)
        meshes = [Mesh(v, self._held[i].faces) for v, i in zip(verts.items(), items, strict=True)]
        return self._of(MeshBatch(meshes).with_verts(verts.packed()), verts)

    def __getstate__(self) -> State:
        """The caller's own vertex tensors are left out, because they would double the size."""
        return make_state(batch=self._batch)

    def __setstate__(self, state: State) -> None:
        self._hold(read_state(Meshes, state)["batch"])

    def __repr__(self) -> str:
        return repr(self._batch).replace("MeshBatch", type(self).__name__, 1)

    # Vertices

    def verts_list(self) -> list[Tensor]:
        """The vertices (V, 3) of each mesh."""
        return self._verts.items()

    def verts_packed(self) -> Tensor:
        """(V, 3) the vertices of all meshes, end to end."""
        return self._verts.packed()

    def verts_padded(self) -> Tensor:
        """(N, longest, 3) the vertices of each mesh, and then padding."""
        return self._verts.padded()

    def verts_packed_to_mesh_idx(self) -> Tensor:
        """(V,) the mesh of each packed vertex."""
        return self._vertex_segments().item_ids.clone()

    def mesh_to_verts_packed_first_idx(self) -> Tensor:
        """(N,) the packed row at which each mesh's vertices start."""
        return self._vertex_segments().offsets[:-1].clone()

    def verts_padded_to_packed_idx(self) -> Tensor:
        """(V,) the row of each packed vertex in `verts_padded().reshape(-1, 3)`."""
        return self._vertex_segments().padded_indices()

    def num_verts_per_mesh(self) -> Tensor:
        """(N,) how many vertices each mesh has."""
        return self._held.num_verts

    # Faces

    def faces_list(self) -> list[Tensor]:
        """The faces (F, 3) of each mesh, as indices into its own vertices."""
        return [mesh.faces for mesh in self._held if mesh.faces is not None]

    def faces_packed(self) -> Tensor:
        """(F, 3) the faces of all meshes, as indices into the packed vertices."""
        faces = self._held.faces
        return torch.empty((0, 3), dtype=torch.int64, device=self.device) if faces is None else faces

    def faces_padded(self) -> Tensor:
        """(N, longest, 3) each mesh's faces, as indices into its own vertices, and then rows of -1."""
        local = torch.cat([self.faces_packed()[:0], *self.faces_list()])
        # Padding is 0, so the shift by 1 makes it -1.
        return to_padded(local + 1, self._face_segments().counts) - 1

    def faces_packed_to_mesh_idx(self) -> Tensor:
        """(F,) the mesh of each packed face."""
        return self._face_segments().item_ids.clone()

    def mesh_to_faces_packed_first_idx(self) -> Tensor:
        """(N,) the packed row at which each mesh's faces start."""
        return self._face_segments().offsets[:-1].clone()

    def num_faces_per_mesh(self) -> Tensor:
        """(N,) how many faces each mesh has."""
        return self._held.num_faces

    def get_mesh_verts_faces(self, index: int) -> tuple[Tensor, Tensor]:
        """One mesh's vertices (V, 3) and faces (F, 3)."""
        if not isinstance(index, int) or not 0 <= index < len(self):
            raise ValueError(f"get_mesh_verts_faces: there is no mesh {index!r} in a batch of {len(self)}.")
        return self._verts.item(index), self[index].faces_packed()

    def submeshes(self, face_indices: Tensor | Sequence[Tensor | Sequence[Tensor]]) -> Self:
        """One mesh for each set of faces, with only the vertices that those use, in their old order.

        Args:
            face_indices: For each mesh, any number of sets. A set is a tensor (F,) of that mesh's face
                indices, so the whole may be a tensor (N, sets, F).
        """
        if len(face_indices) != len(self):
            raise ValueError(
                f"submeshes: face_indices has sets for {len(face_indices)} meshes, but there are {len(self)}."
            )
        self._check_faces("submeshes")
        parts = []
        for verts, faces, sets in zip(self.verts_list(), self.faces_list(), face_indices, strict=True):
            chosen = [_chosen_faces(faces, indices).unique(return_inverse=True) for indices in sets]
            if chosen:  # One gather for all sets, since each would make a gradient as large as the mesh.
                pieces = verts[torch.cat([used for used, _ in chosen])].split([len(x) for x, _ in chosen])
                parts += [Mesh(v, renumbered) for v, (_, renumbered) in zip(pieces, chosen, strict=True)]
        return self._of(MeshBatch(parts))

    # Edges

    def edges_packed(self) -> Tensor:
        """(E, 2) sorted pairs of distinct packed vertices, in lexicographic order."""
        return self._edges("edges_packed")[0].clone()

    def faces_packed_to_edges_packed(self) -> Tensor:
        """(F, 3) the edge opposite each corner; -1 where the other two corners are the same vertex."""
        return self._edges("faces_packed_to_edges_packed")[1].roll(-1, 1)

    def edges_packed_to_mesh_idx(self) -> Tensor:
        """(E,) the mesh of each packed edge."""
        return self._vertex_segments().item_ids[self.edges_packed()[:, 0]]

    def mesh_to_edges_packed_first_idx(self) -> Tensor:
        """(N,) the packed row at which each mesh's edges start."""
        counts = self.num_edges_per_mesh()
        return counts.cumsum(0) - counts

    def num_edges_per_mesh(self) -> Tensor:
        """(N,) how many edges each mesh has."""
        owners = self.edges_packed_to_mesh_idx()
        return scatter_sum(torch.ones_like(owners), owners, len(self))

    def laplacian_packed(self) -> Tensor:
        """`ops.laplacian` of the packed mesh: sparse (V, V)."""
        return laplacian(self.verts_packed(), self.edges_packed())

    # Geometry

    def has_verts_normals(self) -> bool:
        """Whether this batch holds normals that were given as `verts_normals`."""
        return "normals" in self._held.vertex_data

    def verts_normals_packed(self) -> Tensor:
        """(V, 3) the given normals, or else the area-weighted mean of the faces' normals, normalized.

        That mean is zero at an unused vertex.
        """
        if self.has_verts_normals():
            return self._held.vertex_data["normals"]
        guard, surface = validated("verts_normals_packed", self._batch)
        triangles = triangles_of(replace(surface, verts=scaled_verts(surface, mesh_scales(surface))))
        sums = sum_at_verts(surface, triangles.normals.mT * triangles.areas[..., None, :]).mT
        return guard.finish(safe_normalize(sums).contiguous(), 2)

    def verts_normals_list(self) -> list[Tensor]:
        """`verts_normals_packed` as a tensor (V, 3) for each mesh."""
        return to_list(self.verts_normals_packed(), self._vertex_segments().counts)

    def verts_normals_padded(self) -> Tensor:
        """`verts_normals_packed` as (N, longest, 3), padded with zeros."""
        return to_padded(self.verts_normals_packed(), self._vertex_segments().counts)

    def faces_normals_packed(self) -> Tensor:
        """(F, 3) the unit normal of each packed face, or zeros if it is degenerate."""
        return self._triangles("faces_normals_packed").normals

    def faces_normals_list(self) -> list[Tensor]:
        """`faces_normals_packed` as a tensor (F, 3) for each mesh."""
        return to_list(self.faces_normals_packed(), self._face_segments().counts)

    def faces_normals_padded(self) -> Tensor:
        """`faces_normals_packed` as (N, longest, 3), padded with zeros."""
        return to_padded(self.faces_normals_packed(), self._face_segments().counts)

    def faces_areas_packed(self) -> Tensor:
        """(F,) the area of each packed face."""
        return self._triangles("faces_areas_packed").areas

    def get_bounding_boxes(self) -> Tensor:
        """(N, 3, 2) each mesh's minimum and maximum coordinates."""
        return bounding_boxes(self.verts_list())

    # Moving the vertices. The result shares its faces and cached connectivity with the original.

    def offset_verts(self, vert_offsets_packed: Tensor) -> Self:
        """Moved by (V, 3), or all by (3,)."""
        verts = offset_rows("offset_verts", self.verts_packed(), vert_offsets_packed)
        return self._with_verts(verts, keeps_normals=vert_offsets_packed.ndim == 1)

    def offset_verts_(self, vert_offsets_packed: Tensor) -> Self:
        """As `offset_verts`, but it changes and returns this batch."""
        self._hold(self.offset_verts(vert_offsets_packed)._batch)
        return self

    def scale_verts(self, scale: float | Tensor) -> Self:
        """Scaled about the origin by one number, or by (N,) or (N, 3) for each mesh."""
        verts = scale_rows("scale_verts", self.verts_packed(), self._vertex_segments(), scale)
        return self._with_verts(verts, keeps_normals=getattr(scale, "shape", ())[1:] != (3,))

    def scale_verts_(self, scale: float | Tensor) -> Self:
        """As `scale_verts`, but it changes and returns this batch."""
        self._hold(self.scale_verts(scale)._batch)
        return self

    def update_padded(self, new_verts_padded: Tensor) -> Self:
        """At the positions (N, longest, 3), whose padding is ignored."""
        counts = self._vertex_segments().counts
        longest = max([0, *counts])
        check_tensor("update_padded", "new_verts_padded", new_verts_padded, len(self), longest, 3)
        verts = Rows("padded", [as_verts(new_verts_padded, self._held.verts.dtype)], counts)
        return self._of(with_normals(self._held, None).with_verts(verts.packed()), verts)

    # Copies

    def extend(self, N: int) -> Self:
        """Each mesh N times in a row."""
        copies = range(as_count("extend", "N", N, 1))
        return self._of(MeshBatch([mesh for mesh in with_normals(self._batch, None) for _ in copies]))

    def split(self, split_sizes: Sequence[int]) -> list[Self]:
        """Batches of these lengths, in order."""
        return [self[part] for part in split_slices(split_sizes)]

    def clone(self) -> Self:
        """A copy that shares no coordinates with this batch. Gradients flow through it."""
        return self._of(MeshBatch(self._batch))

    def detach(self) -> Self:
        """The same values, cut off from their gradients."""
        return self._of(self._batch.detach())

    def to(self, device: torch.device | str | int, copy: bool = False) -> Self:
        """On `device`; the same object if it is there already, unless `copy` is set."""
        batch = self._batch
        verts = batch.verts.to(device=device)
        if verts is not batch.verts:
            return self._with_verts(verts, keeps_normals=True)
        return self.clone() if copy else self

    def cpu(self) -> Self:
        """As `to("cpu")`."""
        return self.to("cpu")

    def cuda(self) -> Self:
        """As `to("cuda")`."""
        return self.to("cuda")

    def _with_verts(self, verts: Tensor, *, keeps_normals: bool) -> Self:
        return self._of((self._held if keeps_normals else with_normals(self._held, None)).with_verts(verts))

    def _vertex_segments(self) -> Segments:
        return self._held.segments()[0]

    def _face_segments(self) -> Segments:
        return self._held.segments()[1]

    def _triangles(self, function: str) -> Triangles:
        guard, surface = validated(function, self._batch)
        sides, areas, normals = triangles_of(surface)
        return Triangles(sides, guard.finish(areas, 1), guard.finish(normals, 2))

    def _check_faces(self, function: str) -> NanGuard:
        """Raise for an index out of range, whatever the vertices hold."""
        zeros = torch.zeros(sum(self._verts.counts), 3, device=self.device)
        return validated(function, with_normals(self._held, None).with_verts(zeros))[0]

    def _edges(self, function: str) -> tuple[Tensor, Tensor]:
        """The cached edges, and the edge along each side of each face."""
        guard = self._check_faces(function)
        arguments = self.faces_packed(), self._held.verts.shape[-2], is_tracing()
        edges, sides = mesh_graph(*arguments)[0], face_edges(*arguments)
        if is_tracing():  # A traced edge list is padded to a fixed length with loops.
            edges = edges[edges[:, 0] != edges[:, 1]]
        return guard.finish(edges, 2), guard.finish(sides, 2)


def _pack_normals(normals: Tensor | Sequence[Tensor], counts: list[int], device: torch.device) -> Tensor:
    if isinstance(normals, Tensor):
        check_tensor("Meshes", "verts_normals", normals, len(counts), max([0, *counts]), 3)
        packed = from_padded(normals, counts)
    else:
        items = as_tensor_list("Meshes", "verts_normals", normals, 3)
        if (found := [len(item) for item in items]) != counts:
            raise ValueError(f"Meshes: the meshes have {counts} vertices, but {found} verts_normals.")
        packed = pack(items)
    if packed.device != device:
        raise ValueError(f"Meshes: the vertices are on {device}, but verts_normals on {packed.device}.")
    return packed


def _chosen_faces(faces: Tensor, indices: Tensor) -> Tensor:
    indices = torch.as_tensor(indices, device=faces.device)
    check_tensor("submeshes", "each set of face_indices", indices, "F")
    if len(indices) == 0:
        return faces[:0]
    # On a GPU, an index out of range would end in a device-side assert.
    if indices.dtype != torch.bool and (indices.min() < -len(faces) or indices.max() >= len(faces)):
        raise IndexError(f"submeshes: face_indices names a face that a mesh of {len(faces)} does not have.")
    return faces[indices]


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
    meshes = []
    for part in parts:
        items = as_batch(function, part)
        meshes += [Mesh(verts, mesh.faces) for verts, mesh in zip(part.verts_list(), items, strict=True)]
    return type(parts[0]) if parts else Meshes, meshes


register_pytree_node(
    Meshes,
    lambda meshes: ([meshes._batch], None),
    lambda children, _: Meshes._of(*children),
    serialized_type_name="workbench.compat.Meshes",
    flatten_with_keys_fn=lambda meshes: ([(GetAttrKey("_batch"), meshes._batch)], None),
)
