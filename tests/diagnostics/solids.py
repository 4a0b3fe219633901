"""Closed meshes, ways to damage them, and their measures in NumPy."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
import trimesh

import workbench as wb


def box(corner=(0, 0, 0), size=(1, 1, 1)):
    unit = trimesh.creation.box()
    return wb.Mesh((unit.vertices + 0.5) * size + corner, np.array(unit.faces))


def side_by_side(*meshes, seams=False):
    batch = wb.MeshBatch(meshes)
    return wb.Mesh(batch.verts, batch.faces, seams=seams)


def welded(*meshes):
    whole = side_by_side(*meshes)
    verts, numbers = whole.verts.unique(dim=0, return_inverse=True)
    return wb.Mesh(verts, numbers[whole.faces])


def flat_shaded(mesh, **options):
    """With three vertices for each face, and knowing its seams."""
    faces = torch.arange(mesh.faces.numel()).view(-1, 3)
    return wb.Mesh(mesh.verts[mesh.faces.flatten()], faces, **{"seams": True, **options})


def with_cap(mesh, face, along=0.5, height=0.0):
    """The face is split at a new vertex beside its first side, which leaves a thin face along that side."""
    a, b, c = mesh.faces[face].tolist()
    verts, new = mesh.verts, len(mesh.verts)
    point = verts[a].lerp(verts[b], along).lerp(verts[c], height)
    faces = torch.cat([mesh.faces, torch.tensor([[new, b, c], [a, b, new]])])
    faces[face] = torch.tensor([a, new, c])
    return wb.Mesh(torch.cat([verts, point[None]]), faces)


def with_needles(mesh, face, length=0.0):
    """The face's first side is split very near its start, which leaves a thin face on either hand."""
    a, b, _ = mesh.faces[face].tolist()
    along = ((mesh.faces == a).any(1) & (mesh.faces == b).any(1))[:, None]
    new, point = len(mesh.verts), mesh.verts[a].lerp(mesh.verts[b], length)
    needles = torch.where(mesh.faces == b, new, mesh.faces)[along[:, 0]]
    faces = torch.where(along & (mesh.faces == a), new, mesh.faces)
    return wb.Mesh(torch.cat([mesh.verts, point[None]]), torch.cat([faces, needles]))


def voxels(random, *, walls):
    """Cubes that touch at corners, edges and, with `walls`, whole sides."""
    cells = np.argwhere(random.random((3, 3, 3)) < 0.5)
    if walls:
        return welded(*map(box, cells))
    whole = welded(*map(box, cells))
    middles = whole.verts[whole.faces].amin(1) + whole.verts[whole.faces].amax(1)
    _, side, counts = middles.unique(dim=0, return_inverse=True, return_counts=True)
    return wb.Mesh(whole.verts, whole.faces[counts[side] == 2])


def damaged(seed, *, copies=True):
    """A mesh with thin, repeated and flipped faces. Every third one has holes, and some touch themselves."""
    random = np.random.default_rng(seed)
    mesh = [
        lambda: wb.examples.sphere(1),
        lambda: wb.examples.torus(resolution=8),
        lambda: voxels(random, walls=False),
        lambda: voxels(random, walls=True),
        lambda: welded(box(size=(1, 1, 0.004)), box((1, 1, 0), (0.005, 0.005, 1))),
    ][seed % 5]().to(torch.float64)

    def some(most):
        return random.choice(len(mesh.faces), random.integers(most + 1), replace=False).tolist()

    if seed % 3 == 0:
        mesh = wb.Mesh(mesh.verts, np.delete(mesh.faces.numpy(), some(6), 0))
    for _ in range(10):
        face, size = random.integers(len(mesh.faces)), random.choice([0, 0, 1e-5, 3e-3])
        if random.random() < 0.5:
            mesh = with_cap(mesh, face, random.choice([0.25, 0.5]), size)
        else:
            mesh = with_needles(mesh, face, size)
    faces, turned = mesh.faces.clone(), some(2)
    faces[turned] = faces[turned].flip(1)
    # A copy of a face on a rim, or beside a flipped one, would hide that from the counts of edges.
    if copies and seed % 3:
        apart = ~torch.isin(faces, faces[turned]).any(1)
        same, reversed_ = (faces[ids][apart[ids]] for ids in (some(2), some(2)))
        faces = torch.cat([faces, same, reversed_.flip(1)])
    return wb.Mesh(mesh.verts, faces[random.permutation(len(faces))])


class Measures(NamedTuple):
    open_edges: int
    nonmanifold_edges: int
    clashing_edges: int
    thin_faces: int
    area: float
    volume: float


def measures(mesh):
    """Of the surface with all its seams joined."""
    faces = (mesh.faces if mesh.seams is None else mesh.seams[mesh.faces]).numpy()
    proper = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    sides = Counter(zip(proper.ravel().tolist(), np.roll(proper, -1, 1).ravel().tolist(), strict=True))
    uses = Counter()
    for (a, b), count in sides.items():
        uses[min(a, b), max(a, b)] += count
    corners = mesh.verts.detach().double()[mesh.faces].numpy()
    corners -= corners.mean((0, 1))
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas, longest = (
        np.linalg.norm(normals, axis=1),
        np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1),
    )
    return Measures(
        open_edges=sum(count == 1 for count in uses.values()),
        nonmanifold_edges=sum(count > 2 for count in uses.values()),
        clashing_edges=sum(abs(sides[a, b] - sides[b, a]) > 1 for a, b in uses),
        thin_faces=int((areas <= 0.01 * longest**2).sum()),
        area=areas.sum() / 2,
        volume=(corners[:, 0] * normals).sum() / 6,
    )
