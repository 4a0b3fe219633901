"""A cloud that is indexed once and searched many times."""

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.dispatch.modes import is_concrete
from workbench.dispatch.neighbors import PrebuiltIndex
from workbench.dispatch.snapshot import Snapshot
from workbench.errors import GeometryError
from workbench.mesh import MeshBatch
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import (
    Cloud,
    PointsLike,
    as_points,
    check_compatible,
    packed_to_padded,
    to_compute_dtype,
    validate_points,
)
from workbench.ops.guard import NanGuard
from workbench.ops.neighbors import Neighbors, as_radius, find_neighbors
from workbench.ops.options import Metric, NanPolicy, compute_dtype


@public_class()
class PointIndex:
    """`knn` and `ball_query` against fixed points (..., P, D), without rebuilding the search tree each time.

    Distances stay differentiable in the points. A search raises `GeometryError` if they have been changed in
    place, as an optimizer's step does; on a GPU, "propagate" may give NaN instead. Build the index outside
    vmap and compile, and search it inside: one built inside gives the same results, but saves nothing.

    Args:
        lengths: (...) how many of each item's points are real.
        nan_policy: For the points, and the default for queries.

    Example:
        >>> index = wb.PointIndex([[0.0], [1.0], [5.0]])
        >>> index.knn([[4.0]], 2).idx
        tensor([[2, 1]])
    """

    def __init__(
        self, points: PointsLike, *, lengths: TensorLike | None = None, nan_policy: NanPolicy = "raise"
    ) -> None:
        guard = NanGuard("PointIndex", nan_policy)
        points_arg = as_points("PointIndex", "points", points, lengths)
        self._policy = nan_policy
        self._lengths = None if points_arg.lengths is None else points_arg.lengths.clone()
        with guard.deferred_checks():
            self._cloud, self._nan_items = validate_points(guard, points_arg), guard.nan_items
        self._has_extreme_scale = guard.has_extreme_scale
        # Packed points are padded anew for each search, so that changes and gradients reach the caller's.
        self._mesh_batch = points if isinstance(points, MeshBatch) else None
        self._snapshot: Snapshot | None = None
        if is_concrete(points_arg.coords):
            self._snapshot = Snapshot(self._source_points())
            self._indexed_points = (
                self._snapshot.values if self._mesh_batch is None else Snapshot(points_arg.coords).values
            )
            self._prebuilt = PrebuiltIndex(
                self._indexed_points, self._cloud.valid, compute_dtype(self._indexed_points)
            )
        else:
            self._indexed_points = points_arg.coords.detach().clone()

    def knn(
        self,
        query: PointsLike,
        k: int,
        *,
        metric: Metric = "euclidean",
        query_lengths: TensorLike | None = None,
        exclude_self: bool = False,
        nan_policy: NanPolicy | None = None,
    ) -> Neighbors:
        """As `wb.knn(query, points, k, ...)`."""
        guard = NanGuard("PointIndex.knn", nan_policy or self._policy)
        query_cloud, point_cloud = self._validate_pair(guard, query, query_lengths)
        return find_neighbors(
            guard, query_cloud, point_cloud, k, metric, exclude_self, None, self._indexed_points
        )

    def ball_query(
        self,
        query: PointsLike,
        radius: float,
        k: int,
        *,
        metric: Metric = "euclidean",
        query_lengths: TensorLike | None = None,
        exclude_self: bool = False,
        nan_policy: NanPolicy | None = None,
    ) -> Neighbors:
        """As `wb.ball_query(query, points, radius, k, ...)`."""
        guard = NanGuard("PointIndex.ball_query", nan_policy or self._policy)
        query_cloud, point_cloud = self._validate_pair(guard, query, query_lengths)
        return find_neighbors(
            guard,
            query_cloud,
            point_cloud,
            k,
            metric,
            exclude_self,
            as_radius(guard, radius),
            self._indexed_points,
        )

    def __repr__(self) -> str:
        return f"PointIndex(points={tuple(self._indexed_points.shape)})"

    def __getstate__(self) -> State:
        points, lengths = (
            (self._cloud.raw, self._lengths) if self._mesh_batch is None else (self._mesh_batch, None)
        )
        return make_state(points=points, lengths=lengths, nan_policy=self._policy)

    def __setstate__(self, state: State) -> None:
        state = read_state(PointIndex, state)
        try:
            PointIndex.__init__(
                self, state["points"], lengths=state["lengths"], nan_policy=state["nan_policy"]
            )
        except GeometryError:
            # They became NaN after they were indexed. Let a search say so, and the rest of a checkpoint load.
            PointIndex.__init__(self, state["points"], lengths=state["lengths"], nan_policy="propagate")
            self._policy, self._snapshot = state["nan_policy"], None
            self._indexed_points = torch.zeros_like(
                self._indexed_points
            )  # This differs from the points, so a search raises.

    def _source_points(self) -> Tensor:
        """The caller's own tensor, which is packed if it came in a MeshBatch."""
        return self._cloud.raw if self._mesh_batch is None else self._mesh_batch.verts

    def _validate_pair(
        self, guard: NanGuard, query: PointsLike, lengths: TensorLike | None
    ) -> tuple[Cloud, Cloud]:
        points = self._source_points()
        if self._mesh_batch is not None:
            points = packed_to_padded(points, self._mesh_batch.segments()[0])
        query_arg = as_points(guard.function, "query", query, lengths, "query_lengths", like=points)
        check_compatible(guard.function, "query", query_arg.coords, "the index", points, self._cloud.batch)
        if self._nan_items is not None:
            guard.mark_nan(self._nan_items)
        guard.has_extreme_scale = self._has_extreme_scale
        dtype = compute_dtype(query_arg.coords, points)
        with guard.deferred_checks():
            self._check_unchanged(guard, points)
            queries = validate_points(guard, to_compute_dtype(query_arg, dtype), are_queries=True)
        return queries, Cloud(points.to(dtype), self._cloud.valid, self._cloud.nan_rows)

    def _check_unchanged(self, guard: NanGuard, points: Tensor) -> None:
        if self._snapshot is None or not is_concrete(points):
            guard.raise_if_any(self._differs(points), "changed", "points")
        elif not self._snapshot.matches(self._source_points()):
            guard.raise_if_any(torch.tensor([True], device="cpu"), "changed", "points")
        elif not points.is_cpu:
            # On a device the snapshot trusts the version counter, which a fused optimizer and `.data` skip.
            guard.raise_or_mark(self._differs(points), "changed", "points")

    def _differs(self, points: Tensor) -> Tensor:
        """Mask (1,) of whether any coordinate differs from the one that was indexed. NaN equals NaN."""
        current, indexed = points.detach(), self._indexed_points
        return ((current != indexed) & ~(current.isnan() & indexed.isnan())).any()[None]
