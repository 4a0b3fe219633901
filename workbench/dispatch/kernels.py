"""Every kernel, declared once: its definition, the calls that count as small, and its self-check.

A call is small if its `portable/` version is cheaper on a GPU than a round trip to the host. The `_SMALL_`
limits are estimates of that point. They also bound the cost of `portable/`, whose searches are quadratic.
Each `_*_arguments` function makes the input of one self-check.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from workbench.dispatch.dispatcher import Dispatcher
from workbench.dispatch.self_check import RandomInputs, SelfCheck, Variant, default_variant
from workbench.portable import (
    bilateral,
    closest,
    farthest,
    graph,
    implicit,
    neighbors,
    packed_neighbors,
    patches,
    planes,
    samples,
    smoothing,
    surface,
    votes,
    voxels,
    winding,
)
from workbench.portable.first_in_ball import first_in_ball as portable_first_in_ball
from workbench.portable.normal_consistency import normal_consistency as portable_normal_consistency

_SMALL_DIFFERENCES = 3 << 20  # Coordinate differences: 1,024 queries among 1,024 points in 3D.
_SMALL_DIMS = 16  # Each dimension takes three launches.
_SMALL_PASSES = 8  # Farthest points or smoothing half steps, each of which takes about 16 launches.
_SMALL_TRIANGLE_TESTS = 1 << 16
_SMALL_ELEMENTS = 1 << 15  # For the kernels that are linear, or sort.

_SUM_TOLERANCE_EPS = 1000  # A Triton kernel may add up a vertex's neighbors in another order.


def _is_small_search(query: Tensor, query_mask: Tensor | None, points: Tensor, *_: Any) -> bool:
    return query.numel() * points.shape[1] <= _SMALL_DIFFERENCES and query.shape[2] <= _SMALL_DIMS


def _search_variant(
    module: ModuleType,
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    k: int,
    cityblock: bool,
    limit: float,
    index: object = None,
) -> Variant:
    return Variant(query.dtype, *module.variant(query, points, k, index is not None))


def _search_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    count = 2100 if variant.k < 16 else 4300  # Enough that every method has to split the cloud.
    query, points = random.lattice(2, 3, variant.dims), random.lattice(2, count, variant.dims)
    return query, None, points, random.mask(2, count), variant.k, False, torch.inf


search = Dispatcher(
    neighbors.search,
    "neighbors",
    is_small=_is_small_search,
    check=SelfCheck(
        _search_arguments,
        _search_variant,
        common_variants=(Variant(torch.float32, 3, "scan", 12), Variant(torch.float32, 3, "walk", 12)),
    ),
)


def _index_variant(module: ModuleType, points: Tensor, valid: Tensor | None) -> Variant | None:
    """An index is checked by a tree search through it. None for a cloud that is scanned, and gets no tree."""
    variant = Variant(points.dtype, *module.variant(points[:, :1], points, 1, True))
    return variant if variant.method == "walk" else None


build_index = Dispatcher(
    neighbors.build_index,
    "neighbors",
    is_small=lambda points, _: points.numel() <= _SMALL_ELEMENTS,
    check=SelfCheck(
        _search_arguments,
        _index_variant,
        (Variant(torch.float32, 3, "walk", 12),),
        checked_via=neighbors.search,
    ),
)


def _ball_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    """Some balls fill up early, and others never do."""
    query, points = random.lattice(2, 6, variant.dims, side=10), random.lattice(2, 300, variant.dims)
    return query, random.mask(2, 6), points, random.mask(2, 300), 7, 0.0625


first_in_ball = Dispatcher(
    portable_first_in_ball, "compat's ball query", is_small=_is_small_search, check=SelfCheck(_ball_arguments)
)


def _is_small_farthest(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> bool:
    picks, dims = min(n, points.shape[1]), points.shape[2]
    return picks * max(dims, 3) <= 3 * _SMALL_PASSES and picks * points.numel() <= _SMALL_DIFFERENCES


def _farthest_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    valid = random.mask(2, 2100)
    return random.lattice(2, 2100, variant.dims), valid, valid.int().argmax(1), 6


def _farthest_variant(
    module: ModuleType, points: Tensor, valid: Tensor | None, start: Tensor, n: int
) -> Variant:
    return default_variant(module, points)._replace(method=module.choose(points, n))


farthest_points = Dispatcher(
    farthest.farthest_points,
    "farthest points",
    is_small=_is_small_farthest,
    check=SelfCheck(
        _farthest_arguments,
        _farthest_variant,
        common_variants=(Variant(torch.float32, 3, "passes"), Variant(torch.float32, 3, "rounds")),
    ),
)


def _is_small_pick_faces(
    verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, draws: Tensor
) -> bool:
    return len(verts) * faces.numel() + draws.numel() <= _SMALL_ELEMENTS


def _pick_faces_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    offsets = torch.tensor([0, 100, 100, 300], device="cpu")
    draws = random.integers(997, 2, 3, 40).double() / 997
    return random.lattice(2, 50, 3), random.integers(50, 300, 3), random.mask(2, 300), offsets, draws


pick_faces = Dispatcher(
    surface.pick_faces,
    "surface sampling",
    is_small=_is_small_pick_faces,
    check=SelfCheck(_pick_faces_arguments),
)


def _placement_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    """The middle one of three meshes is empty, so its draws have no face."""
    verts, faces = random.lattice(2, 50, 3), random.integers(50, 300, 3)
    offsets = torch.tensor([0, 100, 100, 300], device="cpu")
    draws = random.integers(997, 2, 3, 140, 3).double() / 997
    return verts, faces, offsets, surface.pick_faces(verts, faces, None, offsets, draws[..., 0]), draws


place_samples = Dispatcher(
    samples.place_samples,
    "surface sampling",
    is_small=lambda verts, faces, offsets, picked, draws: draws.numel() <= _SMALL_ELEMENTS,
    # On the CPU, torch's square roots are not correctly rounded.
    check=SelfCheck(_placement_arguments, tolerance_eps=2),
)


def _packed_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    """Items that share a leaf, one that spans several blocks, and queries whose item has no points."""
    sizes = torch.tensor([5, 2100, 0, 40], device="cpu")
    query_batch, points_batch = torch.arange(8, device="cpu") // 2, torch.repeat_interleave(sizes)
    query, points = random.lattice(8, variant.dims), random.lattice(len(points_batch), variant.dims)
    valid = random.mask(len(points))
    return query, None, query_batch, points, valid, points_batch, variant.k, False, torch.inf


def _packed_variant(module: ModuleType, query: Tensor, *args: Any) -> Variant | None:
    _, _, points, _, _, k, _, _ = args
    variant = Variant(query.dtype, *module.variant(query, points, k))
    return None if variant.method == "table" else variant


search_packed = Dispatcher(
    packed_neighbors.search_packed,
    "packed neighbors",
    is_small=lambda query, mask, batch, points, *_: _is_small_search(query[None], mask, points[None]),
    check=SelfCheck(
        _packed_arguments,
        _packed_variant,
        common_variants=(Variant(torch.float32, 3, "scan", 12), Variant(torch.float32, 3, "walk", 12)),
    ),
)


def _closest_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    """Small faces, so that a tree prunes, in three meshes: one of two blocks, one empty and one tiny."""
    offsets, count = torch.tensor([0, 2080, 2080, 2100], device="cpu"), 2100
    corners = random.integers(12, count, 1, 3) + random.integers(3, count, 3, 3)
    faces = torch.arange(3 * count, device="cpu").view(count, 3)
    faces[::5, 1] = faces[::5, 0]  # These faces collapse to segments.
    faces[::15, 2] = faces[::15, 0]  # These collapse to points.
    verts = corners.view(1, -1, 3).to(variant.dtype) / 7
    return random.lattice(1, 3, 6, 3, side=16), verts, faces, random.mask(1, count), offsets


closest_faces = Dispatcher(
    closest.closest_faces,
    "closest points",
    is_small=lambda query, verts, faces, *_: query.numel() // 3 * len(faces) <= _SMALL_TRIANGLE_TESTS,
    check=SelfCheck(
        _closest_arguments,
        lambda module, query, verts, faces, *_: Variant(query.dtype, 3, module.choose(query, faces)),
        common_variants=(Variant(torch.float32, 3, "walk"),),
    ),
)


# Its portable version is brute force, so `dispatch.surface.is_inside` sends large work to the host.
is_inside = Dispatcher(winding.is_inside, "winding numbers", is_small=closest_faces.is_small, check=None)


def _graph_check(arguments: Callable[[RandomInputs, Variant], tuple[Any, ...]]) -> SelfCheck:
    """The graph kernels have one binary each."""
    return SelfCheck(arguments, lambda *_: Variant(torch.int64), (Variant(torch.int64),))


def _faces_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    """Faces that share edges, repeat a corner, or name a vertex that does not exist."""
    return random.integers(22, 100, 3) - 1, 20


def _face_edges_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    faces, num_verts = _faces_arguments(random, variant)
    return faces, graph.mesh_edges(faces, num_verts), num_verts


def _is_small_mesh(faces: Tensor, *_: Any) -> bool:
    return faces.numel() <= _SMALL_ELEMENTS


mesh_edges = Dispatcher(
    graph.mesh_edges, "edges", is_small=_is_small_mesh, check=_graph_check(_faces_arguments)
)
face_edges = Dispatcher(
    graph.face_edges, "edges", is_small=_is_small_mesh, check=_graph_check(_face_edges_arguments)
)
adjacency = Dispatcher(
    graph.adjacency,
    "edges",
    is_small=lambda edges, num_verts: edges.numel() + len(edges) * num_verts <= _SMALL_ELEMENTS,
    check=_graph_check(lambda random, _: (random.integers(30, 2, 150, 2), 32)),
)


def _is_small_graph(x: Tensor, adjacency: tuple[Tensor, Tensor, Tensor], *_: Any) -> bool:
    return len(x) * (x.shape[1] + adjacency[1].shape[1]) <= _SMALL_ELEMENTS


def _laplacian_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    edges = random.integers(150, 1, 400, 2)
    edges[:, :140, 0] = 0  # One vertex has very many neighbors.
    return random.lattice(2, 150, 3), graph.adjacency(edges, 150), random.lattice(2, 400) / 16


laplacian = Dispatcher(
    smoothing.laplacian,
    "smoothing",
    is_small=_is_small_graph,
    check=SelfCheck(_laplacian_arguments, tolerance_eps=_SUM_TOLERANCE_EPS),
)


def _is_small_smoothing(
    x: Tensor,
    adjacency: tuple[Tensor, Tensor, Tensor],
    weights: Tensor | None,
    inverse_distance: bool,
    rates: list[Tensor],
    pinned: Tensor | None,
    steps: int,
) -> bool:
    return len(rates) * steps <= _SMALL_PASSES and _is_small_graph(x, adjacency)


def _smooth_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    return *_laplacian_arguments(random, variant), True, [random.lattice(1, 150)], ~random.mask(2, 150), 1


smooth = Dispatcher(
    smoothing.smooth,
    "smoothing",
    is_small=_is_small_smoothing,
    check=SelfCheck(_smooth_arguments, tolerance_eps=_SUM_TOLERANCE_EPS),
)

# On a GPU this is plain torch around the `laplacian` kernel.
implicit_solve = Dispatcher(
    implicit.implicit_solve, "implicit smoothing", is_small=_is_small_graph, check=None
)


def _normal_consistency_arguments(random: RandomInputs, variant: Variant) -> tuple[Any, ...]:
    """Many faces at each edge, some of them flat. A large cube keeps the gradient's rounding small."""
    cube = torch.tensor([[i & 1, i >> 1 & 1, i >> 2] for i in range(8)], dtype=variant.dtype, device="cpu")
    verts, faces = 16 * (4 * cube + random.lattice(2, 8, 3)), random.integers(8, 140, 3)
    edges = graph.mesh_edges(faces, 8)
    return verts, faces.flatten(), graph.face_edges(faces, edges, 8).flatten() + 1, len(edges) + 1


normal_consistency = Dispatcher(
    portable_normal_consistency,
    "normal consistency",
    is_small=lambda verts, corners, *_: verts.shape[:-2].numel() * len(corners) <= _SMALL_ELEMENTS,
    check=SelfCheck(_normal_consistency_arguments, tolerance_eps=_SUM_TOLERANCE_EPS),
)


def _is_small_cloud(first: Tensor, second: Tensor, *_: Any) -> bool:
    return max(first.numel(), second.numel()) <= _SMALL_ELEMENTS


fit_planes = Dispatcher(planes.fit_planes, "normals", is_small=_is_small_cloud, check=None)
orientation_votes = Dispatcher(votes.orientation_votes, "normals", is_small=_is_small_cloud, check=None)
merge_patches = Dispatcher(patches.merge_patches, "normals", is_small=_is_small_cloud, check=None)

denoise = Dispatcher(bilateral.denoise, "bilateral smoothing", is_small=_is_small_cloud, check=None)


def _is_small_table(rows: Tensor, *_: Any) -> bool:
    return rows.numel() <= _SMALL_ELEMENTS


voxel_ids = Dispatcher(voxels.voxel_ids, "voxels", is_small=_is_small_table, check=None)
voxel_means = Dispatcher(voxels.voxel_means, "voxels", is_small=_is_small_table, check=None)


def registered() -> list[Dispatcher[..., Any]]:
    """The declarations above, in order."""
    return [value for value in globals().values() if isinstance(value, Dispatcher)]
