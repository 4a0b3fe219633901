"""Generated shapes to try things on: clean, noisy and damaged.

Every shape is float32, about two units across, centered on the origin with z up, and has outward-facing
triangles. Nothing is downloaded, and torch's global random generator is never used.
"""

import itertools
import math

import torch
from torch import Tensor

from workbench.checks import invalid_faces, nonfinite_points
from workbench.mesh import Mesh, MeshLike, as_mesh

__all__ = ["damaged", "garment", "knot", "noisy", "sphere", "torus"]

# The height of an equilateral triangle of side 1: rings this far apart give the best-shaped faces.
_RING_SPACING = math.sqrt(3) / 2


def sphere(level: int = 4) -> Mesh:
    """The unit icosphere: an icosahedron whose faces are split in four, `level` times.

    It has 10 * 4**level + 2 vertices (V, 3) and 20 * 4**level faces (F, 3).

    Example:
        >>> wb.examples.sphere().verts.shape
        torch.Size([2562, 3])
    """
    _check_count("sphere", "level", level, minimum=0, maximum=10)
    verts, faces = _icosahedron()
    for _ in range(level):
        edges, edge_of_side = _edges(faces, len(verts))
        a, b, c = faces.T
        ab, bc, ca = (edge_of_side + len(verts)).T
        faces = torch.stack([a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca], -1).reshape(-1, 3)
        verts = torch.cat([verts, _normalize(verts[edges].sum(1))])
    return Mesh(verts.float(), faces)


def torus(*, major_radius: float = 0.7, minor_radius: float = 0.3, resolution: int = 32) -> Mesh:
    """A closed ring around the z axis, with vertices (V, 3) and faces (F, 3).

    Args:
        major_radius: The distance from the axis to the middle of the tube.
        minor_radius: The radius of the tube.
        resolution: The number of vertices around the tube.

    Example:
        >>> ring = wb.examples.torus()
        >>> len(ring.faces) == 2 * len(ring.verts)
        True
    """
    _check_count("torus", "resolution", resolution, minimum=3)
    if not 0 < minor_radius < major_radius < math.inf:
        raise ValueError(
            "torus: the radii must satisfy 0 < minor_radius < major_radius, "
            f"got minor_radius={minor_radius} and major_radius={major_radius}."
        )
    rings = _ring_count(major_radius / minor_radius, resolution)
    along = torch.arange(rings, dtype=torch.float64)[:, None] * (math.tau / rings)
    around = _ring_angles(rings, resolution)
    radius = major_radius + minor_radius * around.cos()
    verts = torch.stack([radius * along.cos(), radius * along.sin(), -minor_radius * around.sin()], -1)
    return _tube(verts, closed=True)


def knot(*, resolution: int = 36) -> Mesh:
    """A closed trefoil knot, carved like a twisted rope, with vertices (V, 3) and faces (F, 3).

    Args:
        resolution: The number of vertices around the tube. There are about 20 * resolution**2 faces.

    Example:
        >>> 20_000 < len(wb.examples.knot().faces) < 30_000
        True
    """
    _check_count("knot", "resolution", resolution, minimum=3)
    tube_radius, strands, twists = 0.165, 5, 21

    # Equal steps of arc length, not of the parameter, keep all rings equally far apart.
    parameters = torch.linspace(0, math.tau, 4097, dtype=torch.float64)
    arc_lengths = _cumsum_from_zero(_trefoil(parameters).diff(dim=0).norm(dim=-1))
    rings = _ring_count(float(arc_lengths[-1]) / (math.tau * tube_radius), resolution)
    progress = torch.arange(rings, dtype=torch.float64) / rings
    centers = _trefoil(_interpolate(progress * arc_lengths[-1], arc_lengths, parameters))
    normals, binormals = _rotation_minimizing_frames(centers)

    along, around = math.tau * progress[:, None], _ring_angles(rings, resolution)
    thickness = 1 + 0.1 * torch.cos(3 * along)
    strand_profile = 1 + 0.075 * torch.cos(strands * around - twists * along)
    outward = around.cos()[..., None] * normals[:, None] + around.sin()[..., None] * binormals[:, None]
    radius = tube_radius * thickness * strand_profile
    return _tube(centers[:, None] + radius[..., None] * outward, closed=True)


def garment(*, resolution: int = 160) -> Mesh:
    """A draped skirt with vertices (V, 3) and faces (F, 3), open at the waist and at the hem.

    Args:
        resolution: The number of vertices in each of the two boundary loops.

    Example:
        >>> skirt = wb.examples.garment(resolution=40)
        >>> 2 * len(skirt.verts) - len(skirt.faces)  # the number of boundary edges
        80
    """
    _check_count("garment", "resolution", resolution, minimum=3)
    rings = max(2, round(0.48 * resolution))
    around = _ring_angles(rings, resolution)
    # Rings run from the hem up, and crowd towards the waist as their edges shorten.
    steps = torch.linspace(1, 0, rings, dtype=torch.float64)[:, None]
    depth = torch.expm1(1.1 * steps) / math.expm1(1.1)  # 0 at the waist and 1 at the hem.

    silhouette = 0.33 + 0.14 * torch.tanh(5 * depth) + 0.42 * depth**1.3
    # Modulating the phase makes the folds uneven and lets them swing, as cloth does.
    phase = 11 * around + 1.3 * torch.sin(2 * around + 1) + 0.45 * torch.sin(5 * around) + 1.5 * depth
    folds = torch.sin(phase) * (1 + 0.3 * torch.sin(3 * around + 2))
    radius = silhouette + 0.105 * depth**1.2 * folds
    height = 0.85 - 1.7 * depth + 0.035 * depth**2 * folds
    return _tube(torch.stack([radius * around.cos(), 0.85 * radius * around.sin(), height], -1), closed=False)


def noisy(mesh: MeshLike | None = None, *, amount: float = 0.2, seed: int = 0) -> Mesh:
    """A copy of a mesh, by default the knot, with Gaussian noise added to its vertices (V, 3).

    Args:
        mesh: One mesh with faces. It may be broken: its defects are kept.
        amount: The standard deviation of each coordinate's noise, as a fraction of the mean edge length.
        seed: Equal seeds give equal noise, on every device.

    Example:
        >>> ball = wb.examples.sphere(level=2)
        >>> torch.equal(wb.examples.noisy(ball, amount=0.1).faces, ball.faces)
        True
    """
    if not 0 <= amount < math.inf:
        raise ValueError(f"noisy: amount must be finite and at least 0, got {amount}.")
    mesh, faces, valid_ids = _validate_mesh("noisy", knot() if mesh is None else mesh, min_faces=1)
    edges, _ = _edges(faces[valid_ids], len(mesh.verts))
    start, end = mesh.verts[edges[edges[:, 0] != edges[:, 1]]].unbind(1)
    mean_length = (end - start).norm(dim=-1).mean() if len(start) else 0.0
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(mesh.verts.shape, generator=generator, dtype=torch.float64).to(mesh.verts)
    if mesh.seams is not None:
        noise = noise[mesh.seams]
    return mesh.with_verts(mesh.verts + amount * mean_length * noise)


def damaged(mesh: MeshLike | None = None, *, seed: int = 0) -> Mesh:
    """A copy of a mesh, by default a slightly noisy knot, with defects spread over its surface.

    There are up to six of each: small patches of NaN vertices, faces with an index out of range, degenerate
    faces and duplicate faces. The last two kinds are appended to the faces (F, 3), so every vertex and face
    keeps its number.

    Example:
        >>> len(wb.diagnose(wb.examples.damaged())["invalid_index_faces"])
        6
    """
    if mesh is None:
        mesh = noisy(amount=0.08, seed=seed)
    mesh, faces, valid_ids = _validate_mesh("damaged", mesh, min_faces=4)
    # A coarse mesh gets fewer and smaller defects, so that most of it survives.
    per_kind = min(max(len(valid_ids) // 200, 1), 6)
    corners = mesh.verts.detach()[faces[valid_ids]].cpu().double()
    sites = _choose_defect_sites(corners, 4, per_kind, seed)
    nan_ids, bad_index_ids, degenerate_ids, duplicate_ids = valid_ids[sites]

    nan_verts = faces[nan_ids, 0]
    if per_kind > 1:
        nan_verts = faces[valid_ids][torch.isin(faces[valid_ids], nan_verts).any(-1)].flatten()
    verts = mesh.verts.index_fill(0, nan_verts, math.nan)
    new_faces = torch.cat([faces, faces[degenerate_ids][:, [0, 1, 1]], faces[duplicate_ids]])
    new_faces[bad_index_ids, 2] = len(verts) + torch.arange(per_kind, device=faces.device)
    sources = torch.cat([torch.arange(len(faces), device=faces.device), degenerate_ids, duplicate_ids])
    return Mesh(
        verts,
        new_faces,
        vertex_data=mesh.vertex_data,
        face_data={name: values[sources] for name, values in mesh.face_data.items()},
        metadata=mesh.metadata,
        seams=mesh.seams,
        up_axis=mesh.up_axis,
    )


def __dir__() -> list[str]:
    return __all__


def _check_count(caller: str, name: str, value: int, *, minimum: int, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{caller}: {name} must be an integer, got {value!r}.")
    if not minimum <= value <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{caller}: {name} must be {bounds}, got {value}.")


def _validate_mesh(caller: str, mesh_like: MeshLike, min_faces: int) -> tuple[Mesh, Tensor, Tensor]:
    """Return the mesh, its faces (F, 3), and the indices of the faces whose corners exist and are finite."""
    mesh = as_mesh(mesh_like)
    if not isinstance(mesh, Mesh) or mesh.verts.ndim != 2:
        raise ValueError(f"{caller}: takes one mesh, not a batch. Call it on each item.")
    if mesh.faces is None:
        raise ValueError(f"{caller}: takes a mesh with faces, not a point cloud.")
    valid_ids = (~invalid_faces(mesh.faces, len(mesh.verts))).nonzero()[:, 0]
    valid_ids = valid_ids[~nonfinite_points(mesh.verts)[mesh.faces[valid_ids]].any(-1)]
    if len(valid_ids) < min_faces:
        raise ValueError(
            f"{caller}: needs {min_faces} or more faces with finite corners, got {len(valid_ids)}."
        )
    return mesh, mesh.faces, valid_ids


def _choose_defect_sites(corners: Tensor, kinds: int, per_kind: int, seed: int) -> Tensor:
    """Indices (kinds, per_kind) of distinct triangles among `corners` (F, 3, 3), far from each other.

    The up to six sites of one kind face different ways, so that most views of the mesh show one.
    """
    generator = torch.Generator().manual_seed(seed)
    axes = torch.linalg.qr(torch.randn(kinds, 3, 3, generator=generator, dtype=torch.float64)).Q
    views = torch.cat([axes, -axes], 1)[:, :per_kind].reshape(-1, 3)
    centers = corners.mean(1) - corners.mean((0, 1))
    normals = _normalize(torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    # A triangle is likely to be seen from where it faces, if it also lies on that side of the mesh.
    visibility = (normals + 0.5 * centers / centers.abs().max()).nan_to_num()
    chosen, min_dists = [], torch.full_like(centers[:, 0], math.inf)
    for view in views:
        scores = (visibility @ view).masked_fill(min_dists < 0, -math.inf)  # A chosen triangle has -1.
        visible = scores.topk(len(scores) // 10 + 1).indices
        site = visible[min_dists[visible].argmax()]
        min_dists = min_dists.minimum((centers - centers[site]).norm(dim=-1)).index_fill(0, site, -1)
        chosen.append(site)
    return torch.stack(chosen).reshape(kinds, per_kind)


def _icosahedron() -> tuple[Tensor, Tensor]:
    golden = (1 + math.sqrt(5)) / 2
    rectangle = torch.tensor([[0, y, z * golden] for y in (-1, 1) for z in (-1, 1)], dtype=torch.float64)
    verts = torch.cat([rectangle.roll(shift, 1) for shift in range(3)])
    # The faces are the triples whose sides all have the shortest length, 2.
    triples = torch.tensor(list(itertools.combinations(range(12), 3)))
    corners = verts[triples]
    faces = triples[((corners - corners.roll(1, 1)).norm(dim=-1) < 2.5).all(-1)]
    inward = torch.linalg.det(verts[faces]) < 0
    return _normalize(verts), torch.where(inward[:, None], faces.flip(1), faces)


def _edges(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    """The undirected edges (E, 2), and the edge (F, 3) that runs from each corner to the next."""
    following = faces.roll(-1, 1)
    side_keys = faces.minimum(following) * num_verts + faces.maximum(following)
    keys, edge_of_side = side_keys.unique(return_inverse=True)
    return torch.stack([keys // num_verts, keys % num_verts], -1), edge_of_side


def _ring_count(length_over_circumference: float, resolution: int) -> int:
    """The number of rings that makes the triangles of a closed tube about equilateral."""
    # It is even, so that the half-step stagger between rings closes up.
    return 2 * round(length_over_circumference * resolution / _RING_SPACING / 2)


def _ring_angles(rings: int, resolution: int) -> Tensor:
    """Angles (rings, resolution) around a tube, with every other ring turned by half a step."""
    stagger = torch.arange(rings, dtype=torch.float64)[:, None] % 2 / 2
    return (torch.arange(resolution) + stagger) * (math.tau / resolution)


def _tube(verts: Tensor, *, closed: bool) -> Mesh:
    """Join staggered rings (rings, resolution, 3), which turn counterclockwise about the tube's direction."""
    index = torch.arange(verts[..., 0].numel()).reshape(verts.shape[:2])
    above = index.roll(-1, 0)
    above[1::2] = above[1::2].roll(-1, 1)
    beside, above_beside = index.roll(-1, 1), above.roll(-1, 1)
    faces = torch.stack([index, beside, above, beside, above_beside, above], -1)
    return Mesh(verts.reshape(-1, 3).float(), (faces if closed else faces[:-1]).reshape(-1, 3))


def _trefoil(t: Tensor) -> Tensor:
    radius = 0.58 + 0.27 * torch.cos(3 * t)
    return torch.stack([radius * torch.cos(2 * t), radius * torch.sin(2 * t), 0.3 * torch.sin(3 * t)], -1)


def _rotation_minimizing_frames(centers: Tensor) -> tuple[Tensor, Tensor]:
    """Normals and binormals (N, 3) along the closed curve `centers` (N, 3), which must never be vertical.

    They twist as little as a closed curve allows, since twist between rings would shear their triangles.
    """
    tangents = _normalize(centers.roll(-1, 0) - centers.roll(1, 0))
    horizontal = _normalize(torch.linalg.cross(tangents, tangents.new_tensor([[0, 0, 1]])))
    upward = torch.linalg.cross(tangents, horizontal)
    next_horizontal = horizontal.roll(-1, 0)
    twist = torch.atan2((next_horizontal * upward).sum(-1), (next_horizontal * horizontal).sum(-1))
    angles = -_cumsum_from_zero(twist - twist.mean())[:-1, None]
    normals = angles.cos() * horizontal + angles.sin() * upward
    return normals, torch.linalg.cross(tangents, normals)


def _interpolate(x: Tensor, known_x: Tensor, known_y: Tensor) -> Tensor:
    """Piecewise linear interpolation, like `numpy.interp`."""
    right = torch.searchsorted(known_x, x, right=True)
    left = right - 1
    return known_y[left].lerp(known_y[right], (x - known_x[left]) / (known_x[right] - known_x[left]))


def _cumsum_from_zero(steps: Tensor) -> Tensor:
    return torch.cat([steps.new_zeros(1), steps.cumsum(0)])


def _normalize(vectors: Tensor) -> Tensor:
    return vectors / vectors.norm(dim=-1, keepdim=True)
