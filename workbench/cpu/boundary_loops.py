"""The closed loops among a mesh's boundary edges, and which of them are the outer rims of sheets.

A *side* is numbered 3 * face + i, and runs from corner i to the next. Boundary side b has two *ends*: 2 b is
its tail, and 2 b + 1 its head. A *fan* is a set of faces that are connected through the edges at one vertex.
"""

from typing import NamedTuple

import numpy as np
import torch

from workbench.cpu.graph import face_edges, mesh_edges
from workbench.cpu.jit import kernel

# A surface is a sheet if its projection on a plane keeps this share of its area. A hemisphere keeps half.
_SHEET_FLATNESS = 0.75
# A patch doubles back if its normal and those of the faces around it have a lower mean cosine than this.
_DOUBLING_BACK = -0.5


class Loops(NamedTuple):
    """L loops with M edges in all. None visits a vertex twice, and each runs as the faces of its patch will.

    A *position* is a row of the (M,) arrays. Its edge runs from its vertex to the next one of its loop.

    Attributes:
        offsets: (L + 1,) each loop's first position.
        corners: (M,) the corner, 3 * face + i, that the face along the edge has at the vertex.
        vertices: (M,).
        border_normals: (M, 3) the unit normal of that face, oriented as the patch is.
        normals: (L, 3) the unit normal of each loop's mean plane, or zeros if it has none.
        is_rim: (L,) whether a patch would only lay a second layer over a sheet.
        edges: (E, 2) the mesh's edges whose two vertices are on the boundary.
    """

    offsets: np.ndarray
    corners: np.ndarray
    vertices: np.ndarray
    border_normals: np.ndarray
    normals: np.ndarray
    is_rim: np.ndarray
    edges: np.ndarray


def find_loops(points: np.ndarray, faces: np.ndarray) -> Loops | None:
    """The loops of `faces` (F, 3), whose corners are three different rows of `points`. None if none."""
    edges = mesh_edges(torch.from_numpy(faces), len(points))
    edge_ids = face_edges(torch.from_numpy(faces), edges, len(points)).numpy()
    sides = np.flatnonzero(np.bincount(edge_ids.ravel())[edge_ids.ravel()] == 1)
    if len(sides) == 0:
        return None
    end_corners = np.stack([sides, _next_corner(sides)], 1).ravel()
    end_vertices = faces.ravel()[end_corners]
    area_normals = _area_normals(points, faces)
    ends, offsets = _trace(end_vertices, _successors(points, faces, edge_ids, area_normals, sides))
    if len(ends) == 0:
        return None

    # A patch runs against the faces around it. Where some of those are flipped, the majority decides.
    sizes, starts = np.diff(offsets), offsets[:-1]
    loop_ids = np.arange(len(sizes)).repeat(sizes)
    is_backward = (2 * np.add.reduceat(ends % 2, starts) <= sizes)[loop_ids]
    mirrored = (offsets[:-1] + offsets[1:] - 1)[loop_ids] - np.arange(len(ends))
    ends = np.where(is_backward, ends[mirrored] ^ 1, ends)

    corners, vertices = end_corners[ends], end_vertices[ends]
    border_normals = unit(area_normals[corners // 3]) * np.where(ends % 2, 1, -1)[:, None]
    here = points[vertices] - points[vertices[starts]][loop_ids]
    there = points[end_vertices[ends ^ 1]] - points[vertices[starts]][loop_ids]
    normals = unit(np.add.reduceat(np.cross(here, there), starts))

    lengths = np.linalg.norm(there - here, axis=1)
    cosines = (border_normals * normals[loop_ids]).sum(1)
    is_rim = np.add.reduceat(lengths * (cosines - _DOUBLING_BACK), starts) <= 0
    if is_rim.any():
        is_rim &= _borders_sheet(edge_ids, area_normals, corners // 3, loop_ids)
    is_on_boundary = np.zeros(len(points), np.bool_)
    is_on_boundary[vertices] = True
    chords = edges.numpy()[is_on_boundary[edges.numpy()].all(1)]
    return Loops(offsets, corners, vertices, border_normals, normals, is_rim, chords)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., D) at length 1. Zeros stay."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _next_corner(corners: np.ndarray) -> np.ndarray:
    return corners - corners % 3 + (corners + 1) % 3


def _area_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    a, b, c = (points.take(column, 0) for column in faces.T)
    return np.cross(b - a, c - a)


def _successors(
    points: np.ndarray, faces: np.ndarray, edge_ids: np.ndarray, area_normals: np.ndarray, sides: np.ndarray
) -> np.ndarray:
    """(2 B,) the end by which to leave a vertex after arriving by each end, or -1 where any will do.

    Where holes touch, several fans meet. A hole lies between one fan and the next one around the vertex.
    """
    tails, heads = faces.ravel()[sides], faces.ravel()[_next_corner(sides)]
    successors = np.full(2 * len(sides), -1)
    is_pinch = np.bincount(tails, minlength=len(points)) > 1
    if not is_pinch.any():
        return successors
    leaving, arriving = np.flatnonzero(is_pinch[tails]), np.flatnonzero(is_pinch[heads])

    # A corner links its two edges. Each edge is two nodes, one at each of its vertices.
    corners = np.flatnonzero(is_pinch[faces.ravel()])
    after, before = _next_corner(corners), _next_corner(_next_corner(corners))
    vertices = faces.ravel()[corners]
    nodes = [
        2 * edge_ids.ravel()[side] + (faces.ravel()[other] > vertices)
        for side, other in ((corners, after), (before, before))
    ]
    fans = _components(2 * int(edge_ids.max()) + 2, np.stack(nodes, 1))
    leaving_fans = fans[2 * edge_ids.ravel()[sides[leaving]] + (heads > tails)[leaving]]
    arriving_fans = fans[2 * edge_ids.ravel()[sides[arriving]] + (tails > heads)[arriving]]

    normals = np.zeros_like(points)
    np.add.at(normals, vertices, unit(area_normals[corners // 3]))
    normals, directions = unit(normals[tails[leaving]]), points[heads[leaving]] - points[tails[leaving]]
    across, up = plane_axes(normals)
    angles = np.arctan2((directions * up).sum(1), (directions * across).sum(1))
    order = np.lexsort((angles, tails[leaving]))
    centers = tails[leaving][order]
    following = np.arange(1, len(order) + 1)
    is_last = np.append(centers[1:] != centers[:-1], True)
    following[is_last] = np.searchsorted(centers, centers[is_last])
    exits = np.full(len(fans), -1)
    exits[leaving_fans[order]] = 2 * leaving[order][following]
    successors[2 * arriving + 1] = exits[arriving_fans]
    return successors


def plane_axes(normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two unit vectors (..., 3) that make a right-handed frame with each of the unit `normals` (..., 3)."""
    across = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(-1)]))
    return across, np.cross(normals, across)


def _borders_sheet(
    edge_ids: np.ndarray, area_normals: np.ndarray, border_faces: np.ndarray, loop_ids: np.ndarray
) -> np.ndarray:
    """(L,) whether the faces that each loop's border is connected to through edges make a sheet."""
    num_edges = int(edge_ids.max()) + 1
    parts = _components(num_edges, edge_ids)[edge_ids[:, 0]]
    loops, touched = np.divmod(np.unique(loop_ids * num_edges + parts[border_faces]), num_edges)
    *vector, area = (
        np.bincount(loops, np.bincount(parts, column)[touched])
        for column in (*area_normals.T, np.linalg.norm(area_normals, axis=1))
    )
    return np.linalg.norm(vector, axis=0) >= _SHEET_FLATNESS * area


def _components(count: int, links: np.ndarray) -> np.ndarray:
    """(count,) the lowest node of each node's component. Each row of `links` joins its nodes."""
    parents = np.arange(count)
    _join(np.ascontiguousarray(links), parents)
    return parents


@kernel
def _join(links: np.ndarray, parents: np.ndarray) -> None:
    """Union-find with path halving. A parent is never above its child, so one last pass finds every root."""
    for row in range(len(links)):
        for column in range(1, links.shape[1]):
            a, b = links[row, 0], links[row, column]
            while a != b:
                if a < b:
                    a, b = b, a
                if parents[a] == a:
                    parents[a] = b
                parents[a] = parents[parents[a]]
                a = parents[a]
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


def _trace(end_vertices: np.ndarray, successors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The end (M,) by which each loop leaves each of its vertices, and the loops' offsets (L + 1,)."""
    count, by_vertex = len(end_vertices) // 2, np.argsort(end_vertices, kind="stable")
    bounds = np.append(0, np.bincount(end_vertices).cumsum())
    ends, offsets = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    scratch = bounds.copy(), np.full(len(bounds), -1), np.zeros(count, np.bool_), np.empty(count, np.int64)
    _walk(end_vertices, successors, by_vertex, bounds, *scratch, ends, offsets)
    offsets = offsets[: np.count_nonzero(offsets) + 1]
    return ends[: offsets[-1]], offsets


@kernel
def _walk(
    end_vertices: np.ndarray,
    successors: np.ndarray,
    by_vertex: np.ndarray,
    bounds: np.ndarray,
    cursors: np.ndarray,
    depths: np.ndarray,
    is_used: np.ndarray,
    path: np.ndarray,
    ends: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Follow unused sides. Cut off a loop whenever the path meets itself, and back out of dead ends.

    A vertex's ends are `by_vertex[bounds[v] : bounds[v + 1]]`, and those before its cursor are used. `depths`
    holds the place in `path` of each vertex that is on it, and otherwise -1.
    """
    num_loops = 0
    for side in range(len(is_used)):
        end, depth = 2 * side, 0
        vertex = end_vertices[end]
        while depth or not is_used[side]:
            if end < 0 or is_used[end >> 1]:
                while cursors[vertex] < bounds[vertex + 1] and is_used[by_vertex[cursors[vertex]] >> 1]:
                    cursors[vertex] += 1
                if cursors[vertex] == bounds[vertex + 1]:
                    depth -= 1
                    vertex, end = end_vertices[path[depth]], -1
                    depths[vertex] = -1
                    continue
                end = by_vertex[cursors[vertex]]
            is_used[end >> 1] = True
            path[depth], depths[vertex] = end, depth
            depth += 1
            vertex, end = end_vertices[end ^ 1], successors[end ^ 1]
            first = depths[vertex]
            if first >= 0:
                for i in range(first, depth):
                    ends[offsets[num_loops] + i - first] = path[i]
                    depths[end_vertices[path[i]]] = -1
                offsets[num_loops + 1] = offsets[num_loops] + depth - first
                num_loops, depth = num_loops + 1, first
