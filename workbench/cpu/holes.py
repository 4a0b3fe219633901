"""Patches for a mesh's holes. All are triangulated at once and checked, and those that fail are tried again.

Each further attempt avoids the triangles that crossed something, and alternates between two approaches: a
patch that is free to bend, and one that is a height field over the loop's mean plane.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import degenerate_triangles, flatness_tolerance
from workbench.cpu.boundary_loops import Loops, find_loops
from workbench.cpu.intersections import intersecting_faces
from workbench.cpu.jit import as_array
from workbench.cpu.loop_splitting import split_loop
from workbench.cpu.triangulation import Outline, Polygons, edge_key, triangle_key, triangulate

_ATTEMPTS = 6
_MAX_UNSPLIT_EDGES = 200
_MAX_OVERHANG = 0.05  # The share of a long loop's patch that may face backward in a height field.
_NO_TRIANGLES = np.empty((0, 3), np.int64)


def hole_patches(
    verts: Tensor,
    faces: Tensor,
    valid: Tensor,
    offsets: Tensor,
    max_edges: int | None,
    outer_rims: bool,
    allow_intersections: bool,
) -> tuple[Tensor, Tensor]:
    """The triangles that close the holes of S packed meshes. See `fill_holes` for the options.

    Args:
        verts: (N, V, 3) finite. The meshes get the same triangles at each of their N sets of positions.
        faces: (F, 3) of the joined surface. One that repeats a vertex is no part of it.
        valid: (N, F) the faces whose corners have positions. A hole next to any other stays open.
        offsets: (S + 1,) where each mesh's faces start.

    Returns:
        The triangles (n, 3), mesh by mesh. Each corner is given as one of `faces.flatten()` that is at the
        same vertex, in a face beside the hole. Then a face (m,) beside each hole that has no sound patch.
    """
    corners = as_array(faces)
    face_ids = np.flatnonzero((corners != np.roll(corners, 1, 1)).all(1))
    nothing = torch.from_numpy(_NO_TRIANGLES.copy()), faces.new_empty(0)
    if len(face_ids) == 0:
        return nothing
    mesh_ids = np.searchsorted(as_array(offsets), face_ids, "right") - 1
    surface = _Surface(as_array(verts), corners[face_ids], as_array(valid)[:, face_ids], mesh_ids)
    with np.errstate(all="ignore"):  # A result that is not finite only rules out a triangle or a chord.
        loops = find_loops(surface.points, surface.faces)
        if loops is None:
            return nothing
        is_wanted = np.logical_and.reduceat(surface.is_placed[loops.corners // 3], loops.offsets[:-1])
        is_wanted &= outer_rims | ~loops.is_rim
        if max_edges is not None:
            is_wanted &= np.diff(loops.offsets) <= max_edges
        filler = _Filler(surface, loops)
        is_open = filler.fill(is_wanted, allow_intersections)
    sources = 3 * face_ids[loops.corners // 3] + loops.corners % 3
    patches = sources[filler.result()]
    return torch.from_numpy(patches), torch.from_numpy(sources[loops.offsets[:-1][is_open]] // 3)


class _Surface:
    """The faces that count, and the one set of positions on which each mesh's patches are designed.

    Attributes:
        points: (V, 3) those positions in float64, each mesh at a moderate scale.
        is_placed: (F,) the faces that are valid there.
    """

    def __init__(self, verts: np.ndarray, faces: np.ndarray, valid: np.ndarray, mesh_ids: np.ndarray) -> None:
        self.verts, self.faces, self.valid, self.mesh_ids = verts, faces, valid, mesh_ids
        starts = np.flatnonzero(np.diff(mesh_ids, prepend=-1))
        sizes = np.diff(starts, append=len(faces))
        items = np.add.reduceat(valid, starts, 1, np.int64).argmax(0).repeat(sizes)
        self.is_placed = valid[items, np.arange(len(faces))]
        self.points = verts[0].astype(np.float64)
        if items.any():
            self.points[faces] = verts[items[:, None], faces]
        if verts.dtype == np.float64:  # Squared areas are fourth powers, which leave the range early.
            exponents = np.frexp(np.abs(self.points).max(1))[1]
            if np.abs(exponents).max() > 100:
                typical = np.add.reduceat(exponents[faces].max(1), starts, dtype=np.int64) // sizes
                with np.errstate(over="ignore", under="ignore"):
                    self.points[faces] = np.ldexp(self.points[faces], -typical.repeat(sizes)[:, None, None])


class _Filler:
    """The patches so far, as triangles (n, 3) of ascending positions in the loops."""

    def __init__(self, surface: _Surface, loops: Loops) -> None:
        self._surface, self._loops = surface, loops
        self._sizes = np.diff(loops.offsets)
        self._loop_ids = np.arange(len(self._sizes)).repeat(self._sizes)
        self._accepted = _NO_TRIANGLES
        self._outline = Outline(
            surface.points[loops.vertices],
            loops.vertices,
            loops.border_normals,
            np.sort(edge_key(*loops.edges.T)),
            np.empty(0, np.int64),
            flatness_tolerance(torch.from_numpy(surface.verts).dtype),
        )

    def fill(self, is_wanted: np.ndarray, allow_intersections: bool) -> np.ndarray:
        """Patch the wanted loops (L,), and return the mask of those that stay open."""
        is_open, fallbacks = is_wanted.copy(), _NO_TRIANGLES
        for attempt in range(_ATTEMPTS):
            if not is_open.any():
                return is_open
            triangles = self._without_conflicts(self._design(np.flatnonzero(is_open), attempt))
            is_flat, crosses = self._is_flat(triangles), self._crosses(triangles)
            has_fallback = self._any_by_loop(fallbacks)
            fallbacks = np.concatenate(
                [fallbacks, self._drop(triangles, is_flat | has_fallback[self._of(triangles)])]
            )
            is_open &= ~self._accept(self._drop(triangles, is_flat | crosses))
            avoided = np.union1d(self._outline.avoided, triangle_key(triangles[is_flat | crosses]))
            self._outline = self._outline._replace(avoided=avoided)

        fallbacks = fallbacks[is_open[self._of(fallbacks)]]
        if len(fallbacks) and not allow_intersections:
            fallbacks = fallbacks[self._is_tangled(fallbacks)[self._of(fallbacks)]]
        return is_open & ~self._accept(self._without_conflicts(fallbacks))

    def result(self) -> np.ndarray:
        """The patches mesh by mesh. A triangle that has edges of its loop starts with one of them."""
        triangles = self._accepted[np.argsort(self._of(self._accepted), kind="stable")]
        first = (np.diff(triangles, append=triangles[:, 2:] + 1) == 1).argmax(1)
        return np.take_along_axis(triangles, (first[:, None] + np.arange(3)) % 3, 1)

    def _of(self, triangles: np.ndarray) -> np.ndarray:
        """(n,) the loop of each triangle."""
        return self._loop_ids[triangles[:, 0]]

    def _any_by_loop(self, triangles: np.ndarray) -> np.ndarray:
        """(L,) the loops that have any of these triangles."""
        return np.bincount(self._of(triangles), minlength=len(self._sizes)) > 0

    def _drop(self, triangles: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
        """The triangles of the patches that have no bad one."""
        return triangles[~self._any_by_loop(triangles[is_bad])[self._of(triangles)]]

    def _accept(self, triangles: np.ndarray) -> np.ndarray:
        self._accepted = np.concatenate([self._accepted, triangles])
        edge_keys = np.sort(np.concatenate([self._outline.edge_keys, self._chords(triangles)[0]]))
        self._outline = self._outline._replace(edge_keys=edge_keys)
        return self._any_by_loop(triangles)

    def _chords(self, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The key of each new edge, and the one triangle that has it from its first corner to its last."""
        rows = np.flatnonzero(triangles[:, 2] - triangles[:, 0] < self._sizes[self._of(triangles)] - 1)
        return edge_key(*self._loops.vertices[triangles[rows, ::2]].T), rows

    def _is_edge(self, keys: np.ndarray) -> np.ndarray:
        known = self._outline.edge_keys
        return known.take(np.searchsorted(known, keys), mode="clip") == keys

    def _without_conflicts(self, triangles: np.ndarray) -> np.ndarray:
        """Two holes that touch twice may want the same chord. Only the first gets it."""
        keys, rows = self._chords(triangles)
        is_taken = np.zeros(len(triangles), np.bool_)
        is_taken[rows] = True
        is_taken[rows[np.unique(keys, return_index=True)[1]]] = False
        is_taken[rows] |= self._is_edge(keys)
        return self._drop(triangles, is_taken)

    def _design(self, loop_ids: np.ndarray, attempt: int) -> np.ndarray:
        """A patch for each of these loops for which one is found."""
        is_long = self._sizes[loop_ids] > _MAX_UNSPLIT_EDGES
        short = loop_ids[~is_long]
        positions = np.flatnonzero(np.isin(self._loop_ids, short))
        patches = [self._triangulate(positions, self._sizes[short], is_upright=attempt % 2 == 1)]
        for loop in loop_ids[is_long]:
            patch = self._design_long(loop, is_upright=attempt % 2 == 0)
            if attempt == 0 and (len(patch) == 0 or self._overhang(patch) > _MAX_OVERHANG):
                patch = self._design_long(loop, is_upright=False)
            patches.append(patch)
        return np.concatenate(patches)

    def _design_long(self, loop: int, *, is_upright: bool) -> np.ndarray:
        start, stop = self._loops.offsets[loop : loop + 2]
        points, vertices = self._outline.points[start:stop], self._loops.vertices[start:stop]
        pieces = split_loop(
            points - points[0],
            self._loops.normals[loop] if is_upright else None,
            lambda a, b: self._is_edge(edge_key(vertices[a], vertices[b])),
        )
        if pieces is None:
            return _NO_TRIANGLES
        sizes = np.array([len(piece) for piece in pieces])
        return self._triangulate(start + np.concatenate(pieces), sizes, is_upright=is_upright)

    def _triangulate(self, positions: np.ndarray, sizes: np.ndarray, *, is_upright: bool) -> np.ndarray:
        """The patches of the loops whose polygons, given end to end, can all be triangulated."""
        if len(sizes) == 0:
            return _NO_TRIANGLES
        offsets = np.append(0, sizes.cumsum())
        following = np.roll(positions, -1)
        following[offsets[1:] - 1] = positions[offsets[:-1]]
        is_border = (following - positions) % self._sizes[self._loop_ids[positions]] == 1
        loop_ids = self._loop_ids[positions[offsets[:-1]]]
        ups = self._loops.normals[loop_ids] * is_upright
        triangles = triangulate(self._outline, Polygons(offsets, positions, is_border, ups))
        loop_ids = loop_ids.repeat(sizes - 2)
        return triangles[~np.isin(loop_ids, loop_ids[triangles[:, 0] < 0])]

    def _overhang(self, patch: np.ndarray) -> float:
        """The share of one patch's area that faces backward, as seen along its loop's normal."""
        a, b, c = self._outline.points[patch.T]
        areas = np.cross(b - a, c - a) @ self._loops.normals[self._of(patch)[0]]
        return float(-areas[areas < 0].sum() / np.abs(areas).sum())

    def _is_valid(self, triangles: np.ndarray) -> np.ndarray:
        """(N, n) where the triangles' corners have positions."""
        return np.asarray(self._surface.valid[:, self._loops.corners[triangles] // 3].all(2))

    def _is_flat(self, triangles: np.ndarray) -> np.ndarray:
        """(n,) the triangles that are degenerate at any set of positions, or copy the face beside them."""
        corners = torch.from_numpy(self._surface.verts[:, self._loops.vertices[triangles]])
        borders = self._loops.corners[triangles] // 3
        is_copy = (borders == borders[:, :1]).all(1)
        return is_copy | (degenerate_triangles(corners).numpy() & self._is_valid(triangles)).any(0)

    def _crosses(self, triangles: np.ndarray) -> np.ndarray:
        """(n,) the triangles that intersect the surface, an accepted patch or each other."""
        if len(triangles) == 0:
            return np.zeros(0, np.bool_)
        added = np.concatenate([triangles, self._accepted])
        return self._intersect(added, self._faces_near(triangles))[: len(triangles)]

    def _is_tangled(self, triangles: np.ndarray) -> np.ndarray:
        """(L,) the loops that touch a face which intersects another already. Only near these triangles."""
        near = self._faces_near(triangles)
        is_at_tangle = np.zeros(len(self._surface.points), np.bool_)
        is_at_tangle[self._surface.faces[near[self._intersect(_NO_TRIANGLES, near)]]] = True
        return np.logical_or.reduceat(is_at_tangle[self._loops.vertices], self._loops.offsets[:-1])

    def _faces_near(self, triangles: np.ndarray) -> np.ndarray:
        """The faces that overlap, along every axis, the extent of some loop that has any of the triangles."""
        surface, loops, is_wanted = self._surface, self._loops, self._any_by_loop(triangles)
        near = np.arange(len(surface.faces))
        if len(surface.verts) > 1:
            return near
        for coords in surface.verts[0].T:
            lows, highs = (
                bound.reduceat(coords[loops.vertices], loops.offsets[:-1])[is_wanted]
                for bound in (np.minimum, np.maximum)
            )
            order = lows.argsort()
            reaches = np.append(-np.inf, np.maximum.accumulate(highs[order]))
            a, b, c = coords[surface.faces[near].T]
            passed = np.searchsorted(lows[order], np.maximum(np.maximum(a, b), c), "right")
            near = near[reaches[passed] >= np.minimum(np.minimum(a, b), c)]
        return near

    def _intersect(self, triangles: np.ndarray, face_ids: np.ndarray) -> np.ndarray:
        """Mask of the triangles, and then of those faces, that intersect another of them in their mesh."""
        surface, loops = self._surface, self._loops
        faces = np.concatenate([loops.vertices[triangles], surface.faces[face_ids]])
        valid = np.concatenate([self._is_valid(triangles), surface.valid[:, face_ids]], 1)
        mesh_ids = surface.mesh_ids[np.concatenate([loops.corners[triangles[:, 0]] // 3, face_ids])]
        order, offsets = np.argsort(mesh_ids, kind="stable"), np.append(0, np.bincount(mesh_ids).cumsum())
        arguments = map(torch.from_numpy, (surface.verts, faces[order], valid[:, order], offsets))
        is_hit = np.empty(len(faces), np.bool_)
        is_hit[order] = intersecting_faces(*arguments).numpy().any(0)
        return is_hit
