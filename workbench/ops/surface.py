"""Mesh arguments: one form for a Mesh, a batch of one topology and a MeshBatch, with `nan_policy` applied."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from workbench.checks import invalid_faces, nonfinite_points, unit_sides, widest_float
from workbench.dispatch.batching import Shape
from workbench.dispatch.indexing import scatter_sum, take_rows, take_rows_or_zero
from workbench.dispatch.modes import is_tracing
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.topology import Segments, Topology
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, mask_and, masked, unsqueeze_right
from workbench.ops.numerics import cross
from workbench.ops.options import compute_dtype
from workbench.ops.seams import mean_of_copies


@dataclass
class Surface:
    """A mesh as the operators use it. In per-item results, a MeshBatch's S items are a last batch dimension.

    Attributes:
        verts: (..., V, 3) in the dtype of the computation, with zeros in place of bad values. The copies
            of a vertex along a seam are all at their mean.
        faces: (F, 3) with zeros in place of invalid ones, so that indexing is always safe.
        topology: The faces as given, and how vertices and faces divide among items.
        valid: (..., F) the faces to use; None for all.
        bad_verts: (..., V) the vertices that were replaced; None if none were.
    """

    verts: Tensor
    faces: Tensor
    topology: Topology
    valid: Tensor | None = None
    bad_verts: Tensor | None = None

    @property
    def packed(self) -> bool:
        """Whether this is a MeshBatch, whose items' vertices and faces are concatenated."""
        return self.topology.face_segments is not None

    @property
    def batch(self) -> Shape:
        segments = self.topology.face_segments
        batch = tuple(self.verts.shape[:-2])
        return batch if segments is None else (*batch, len(segments.counts))

    @property
    def has_empty_items(self) -> bool:
        """Whether any item has no faces at all, which is known without synchronizing."""
        segments = self.topology.face_segments
        return len(self.faces) == 0 or (segments is not None and min(segments.counts) == 0)

    def face_offsets(self) -> Tensor:
        """(S + 1,) where each item's faces start; a Mesh is one item."""
        segments = self.topology.face_segments
        if segments is not None:
            return segments.offsets
        count, device = len(self.faces), self.faces.device
        if is_tracing() or count == 0:  # A range cannot step by 0, nor by a size that is a symbol.
            return torch.arange(2, device=device) * count
        return torch.arange(0, 2 * count, count, device=device)

    def index_margins(self) -> Tensor:
        """(F, 3) how far each index of a MeshBatch lies inside its own item's range; negative if outside."""
        lowest, highest = self.topology.index_bounds()
        return torch.minimum(self.faces - lowest, highest - self.faces)

    def invalid_faces(self) -> Tensor:
        """(F,) the faces that name a vertex which their own item does not have."""
        if self.packed:
            return (self.index_margins() < 0).any(-1)
        return invalid_faces(self.faces, self.verts.shape[-2])

    def with_seams_joined(self) -> "Surface":
        """This surface with the copies of each vertex at their mean, in which bad copies do not count."""
        if self.topology.seams is None:
            return self
        valid = None if self.bad_verts is None else ~self.bad_verts
        return replace(self, verts=mean_of_copies(self.verts, self.topology.seams, valid))

    def with_clamped_faces(self) -> "Surface":
        """This surface with its indices clamped into range, for use before they have been checked."""
        if self.packed:
            return replace(self, faces=self.faces.clamp(*self.topology.index_bounds()))
        return replace(self, faces=self.faces.clamp(0, max(self.verts.shape[-2] - 1, 0)))

    def sum_over_verts(self, values: Tensor) -> Tensor:
        """Each item's sum of `values` (..., V)."""
        return _sum_by_item(values, self.topology.vertex_segments)

    def sum_over_faces(self, values: Tensor) -> Tensor:
        """Each item's sum of `values` (..., F)."""
        return _sum_by_item(values, self.topology.face_segments)

    def broadcast_to_verts(self, per_item: Tensor) -> Tensor:
        """One value for each item, in a shape that broadcasts against (..., V)."""
        segments = self.topology.vertex_segments
        if segments is None or per_item.ndim == 0:
            return per_item[..., None]
        return per_item[..., segments.item_ids]

    def broadcast_to_coords(self, per_item: Tensor) -> Tensor:
        """As `broadcast_to_verts`, against (..., V, 3)."""
        if self.packed:
            return unsqueeze_right(self.broadcast_to_verts(per_item), 1)
        return unsqueeze_right(per_item, 2)

    def has_no_valid_face(self) -> Tensor:
        """Mask (...) of the items that have no valid face."""
        if self.valid is not None:
            return (self.sum_over_faces(self.valid.long()) == 0).expand(self.batch)
        empty = self.face_offsets().diff() == 0
        return (empty if self.packed else empty[0]).expand(self.batch)

    def joined_faces(self) -> Tensor:
        """(F, 3) the faces, with each vertex replaced by its first copy."""
        seams = self.topology.seams
        return self.faces if seams is None else seams[self.faces]

    def triangles(self) -> Tensor:
        """(..., F, 3, 3) the corners of every face; zeros for those that are not valid."""
        triangles = take_rows(self.verts, self.faces.flatten()).unflatten(-2, self.faces.shape)
        return masked(triangles, self.valid, 2)

    def corner_indices(self, face_idx: Tensor) -> Tensor:
        """(..., M, 3) the vertex indices of faces (..., M), numbered within their item; -1 for face -1."""
        segments = self.topology.face_segments
        found = face_idx >= 0
        packed_idx = face_idx if segments is None else face_idx + segments.offsets[:-1, None]
        return torch.where(found[..., None], take_rows(self.faces, packed_idx * found), -1)

    def corner_positions(self, corner_idx: Tensor) -> Tensor:
        """(..., M, 3, 3) the positions of `corner_indices`; zeros for -1."""
        return gather_corners(self.verts, corner_idx, self.packed)


def gather_corners(values: Tensor, corner_idx: Tensor, packed: bool) -> Tensor:
    """(..., M, 3, C) the per-vertex `values` (..., V, C) at `corner_idx` (..., M, 3); zeros for -1."""
    rows = take_rows_or_zero(values[..., None, :, :] if packed else values, corner_idx.flatten(-2))
    return rows.unflatten(-2, corner_idx.shape[-2:])


def unnormalized_normals(triangles: Tensor) -> Tensor:
    """The cross products (..., 3) of two `unit_sides` of `triangles` (..., 3, 3), as `is_flat` takes them."""
    sides = unit_sides(triangles)
    return cross(sides[..., 0, :], sides[..., 1, :])


def require_faces(function: str, mesh: Mesh | MeshBatch, advice: str = "") -> None:
    if mesh.faces is None and not (isinstance(mesh, MeshBatch) and len(mesh) == 0):
        raise ValueError(
            f"{function}: this is a point cloud, and a mesh with faces is needed. {advice}".strip()
        )


def as_surface(mesh: Mesh | MeshBatch, dtype: torch.dtype | None = None) -> Surface:
    """The mesh as a `Surface`, before its values are validated."""
    verts = mesh.verts.to(dtype or compute_dtype(mesh.verts))
    faces = torch.zeros((0, 3), dtype=torch.int64, device=verts.device) if mesh.faces is None else mesh.faces
    return Surface(verts, faces, mesh.topology)


def check_has_valid_faces(guard: NanGuard, surface: Surface) -> None:
    """Raise for the items that have no valid face or, under "propagate", mark them as NaN."""
    if surface.valid is not None or surface.has_empty_items:
        guard.raise_or_mark_items(surface.has_no_valid_face(), "no_faces", "mesh")


def mark_invalid_items(guard: NanGuard, surface: Surface) -> Surface:
    """A cheap `validate_surface` for "propagate". Bad vertices stay, so only kernels may read the result."""
    clamped = surface.with_seams_joined().with_clamped_faces()
    with torch.no_grad():
        is_finite = torch.linalg.vector_norm(clamped.verts, torch.inf, -1) < torch.inf
    is_finite_corner, is_out_of_range = is_finite[..., clamped.faces], surface.faces != clamped.faces
    invalid = is_finite_corner <= is_out_of_range  # On masks, a <= b is ~a | b in one operator.
    guard.mark_nan(surface.sum_over_faces(invalid.sum(-1)) > 0 if surface.packed else invalid.any((-2, -1)))
    return clamped


def validate_mesh(
    guard: NanGuard, mesh: Mesh | MeshBatch, dtype: torch.dtype | None = None, *, keep_nan_verts: bool = False
) -> Surface:
    """`validate_surface` for a mesh."""
    return validate_surface(guard, as_surface(mesh, dtype), keep_nan_verts=keep_nan_verts)


def validate_surface(
    guard: NanGuard,
    surface: Surface,
    *,
    keep_nan_verts: bool = False,
    in_range: bool = False,
    name: str = "mesh",
) -> Surface:
    """Apply `nan_policy`, and join any seams. A face is valid if its indices are in range and it is finite.

    Under "propagate" an invalid face makes its whole item NaN.

    Args:
        keep_nan_verts: Under "propagate", leave non-finite vertices in as NaN, so that only a bad index marks
            an item. This suits an operator in which NaN reaches exactly what the vertex affects.
        in_range: The indices are known to be in range, and need no check.
        name: The argument, for errors.
    """
    original = surface
    verts, faces, topology = surface.verts, surface.faces, surface.topology

    def raise_nonfinite() -> None:
        guard.raise_if_any(
            nonfinite_points(verts), "nonfinite_vertices", name, segments=topology.vertex_segments
        )

    def raise_out_of_range() -> None:
        guard.raise_if_any(
            original.invalid_faces(), "invalid_index_faces", name, segments=topology.face_segments
        )

    is_finite = guard.is_within_or_deferred(verts, raise_nonfinite)
    if not in_range and surface.packed:
        in_range = guard.is_within_or_deferred(surface.index_margins(), raise_out_of_range, -1)
    elif not in_range:
        in_range = guard.is_within_or_deferred(faces, raise_out_of_range, -1, verts.shape[-2])
    if guard.policy == "raise":
        if not is_finite:
            raise_nonfinite()
        if not in_range:
            raise_out_of_range()
        if not is_tracing():  # A compiled graph needs the masks, as it may run the kernel before the check.
            return surface.with_seams_joined()

    surface = Surface(verts, faces, topology)
    bad_verts = None if is_finite else nonfinite_points(verts)
    invalid = None if in_range else original.invalid_faces()
    if invalid is not None:
        surface.valid, surface.faces = ~invalid, masked(faces, ~invalid, 1)
    if bad_verts is not None and keep_nan_verts and guard.policy == "propagate":
        surface.verts, bad_verts = fill_nan(verts, bad_verts, 1), None
    if bad_verts is not None:
        at_corners = take_rows(bad_verts[..., None], surface.faces.flatten()).unflatten(-2, faces.shape)
        surface.valid = mask_and(surface.valid, ~at_corners[..., 0].any(-1))
    if guard.policy == "propagate" and surface.valid is not None:
        nan_items = surface.sum_over_faces((~surface.valid).long()) > 0
        guard.mark_nan(nan_items)
        nan_verts = surface.broadcast_to_verts(nan_items)
        surface.verts = masked(fill_nan(surface.verts, nan_verts, 1), ~nan_verts, 1)
    if bad_verts is not None:
        surface.verts, surface.bad_verts = masked(surface.verts, ~bad_verts, 1), bad_verts
    return surface.with_seams_joined()


def _sum_by_item(values: Tensor, segments: Segments | None) -> Tensor:
    return (
        values.sum(-1)
        if segments is None
        else sum_by_item_id(values, segments.item_ids, len(segments.counts))
    )


def sum_by_item_id(values: Tensor, item_ids: Tensor, num_items: int) -> Tensor:
    """(..., num_items) sums of `values` (..., M) by their `item_ids` (M,)."""
    if not values.is_floating_point():
        return scatter_sum(values, item_ids, num_items)
    # A scatter adds one term at a time, which in float32 loses several digits over a large mesh.
    return scatter_sum(values.to(widest_float(values.device)), item_ids, num_items).to(values.dtype)
