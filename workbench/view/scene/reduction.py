"""Which faces and points are drawn: all that can be, or, above a budget, a coarser stand-in for them.

The choice is made once and then reused while the vertices move, so a redraw costs as much as what is drawn,
not as much as the mesh. Everything drawn is a real vertex, which keeps its index and its values.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.checks import counted
from workbench.view.model.arrays import NO_INDICES, Floats, Indices, Mask, all_of_three, mask_of, subsample
from workbench.view.model.frame import REACH, Frame
from workbench.view.model.selection import nearest_rows

MAX_FACES = 2_000_000
_POINTS_PER_FACE = 2.5
# Shares of the budget of faces: a reduced mesh's faces; and the vertices kept around the selected spot, and
# around the holes that defects leave.
_COARSE, _DETAIL, _RIMS = 0.35, 0.025, 0.025


@dataclass(frozen=True)
class Budget:
    """The most faces, and the most points, of one structure that are drawn whole."""

    faces: int
    points: int

    @classmethod
    def of(cls, max_faces: int) -> "Budget":
        return cls(max_faces, int(_POINTS_PER_FACE * max_faces))


@dataclass(frozen=True, eq=False)
class Body:
    """What is drawn of a mesh.

    Attributes:
        ids: The vertices (N,) of the surface, in order.
        faces: Its triangles (M, 3), as indices into `ids`.
        face_ids: The face (M,) of the mesh that each stands for.
        dots: The vertices that are drawn as points, being in no drawable face.
        note: How it differs from the whole; empty if it does not.
    """

    ids: Indices
    faces: Indices
    face_ids: Indices
    dots: Indices
    note: str = ""

    @cached_property
    def vertices(self) -> Indices:
        """All that are drawn."""
        return np.concatenate([self.ids, self.dots])


class Reduction:
    """The drawable part of faces (F, 3), given which vertices (V,) can be `shown`, and the mesh's seams.

    Attributes:
        corners: The faces, with -1 for each invalid index.
        broken: Those of them that cannot be drawn.
    """

    def __init__(self, faces: Indices, shown: Mask, budget: Budget, seams: Indices | None = None) -> None:
        self.shown, self._budget, self._seams = shown, budget, seams
        is_valid = (faces >= 0) & (faces < len(shown))
        self.corners = faces if is_valid.all() else np.where(is_valid, faces, -1)
        is_drawable = all_of_three(np.append(shown, False)[self.corners])
        self.broken = self.corners[~is_drawable]
        self._face_ids = np.flatnonzero(is_drawable)
        self._faces = self.corners[is_drawable] if len(self.broken) else self.corners
        used = mask_of(self._faces, len(shown))
        self._used, self._loose = np.flatnonzero(used), np.flatnonzero(shown & ~used)
        self._representatives: Indices | None = None
        self._latest: tuple[int | None, Body] | None = None

    def body(self, verts: Floats, frame: Frame, spot: int | None) -> Body:
        """What to draw, at full resolution around the vertex `spot`."""
        coarse, sparse = len(self._faces) > self._budget.faces, len(self._loose) > self._budget.points
        spot = spot if coarse or sparse else None
        if self._latest is not None and self._latest[0] == spot:
            return self._latest[1]

        detail = self._around(verts, spot)
        faces, face_ids, dots, parts = self._faces, self._face_ids, self._loose, []
        if coarse:
            faces, kept = _merged(faces, self._representatives_but_for(detail, verts, frame))
            face_ids = face_ids[kept]
            parts.append(f"{len(faces):,} of {counted(len(self._faces), 'face')}")
        if sparse:
            # Chosen at random, because a stride would draw a scanner's raster as stripes.
            chosen = np.random.default_rng(0).choice(dots, self._budget.points * 4 // 5, replace=False)
            dots = dots[mask_of(np.concatenate([chosen, detail]), len(verts))[dots]]
            parts.append(f"{len(dots):,} of {counted(len(self._loose), 'point')}")
        where = "full resolution around the selection" if len(detail) else "click a spot for full resolution"
        note = f"Reduced to {' and '.join(parts)}; {where}." if parts else ""
        ids = np.flatnonzero(mask_of(faces, len(verts))) if coarse else self._used
        if len(ids) < len(verts):
            faces = (np.cumsum(mask_of(ids, len(verts))) - 1)[faces]
        self._latest = spot, Body(ids, faces, face_ids, dots, note)
        return self._latest[1]

    def _share(self, share: float) -> int:
        return max(1, int(share * self._budget.faces))

    def _around(self, verts: Floats, spot: int | None) -> Indices:
        """The vertices nearest to a spot or, if it is not shown, to one that it shares a face with."""
        if spot is not None and not self.shown[spot]:
            beside = self.broken[(self.broken == spot).any(-1)].ravel()
            spot = next(iter(beside[np.append(self.shown, False)[beside]]), None)
        if spot is None:
            return NO_INDICES
        nearest = nearest_rows(verts, verts[spot], self._share(_DETAIL))
        return self._with_copies(nearest[self.shown[nearest]])

    def _with_copies(self, ids: Indices) -> Indices:
        """A vertex that stayed while its copy merged into another would open a crack."""
        if self._seams is None:
            return ids
        return np.flatnonzero(mask_of(self._seams[ids], len(self._seams))[self._seams] & self.shown)

    def _representatives_but_for(self, detail: Indices, verts: Floats, frame: Frame) -> Indices:
        """The vertex (V,) that each merges into. Those of the `detail` and at holes stay themselves."""
        if self._representatives is None:
            points, target = frame.normalized(verts[self._used]), self._share(_COARSE)
            self._representatives = np.arange(len(verts))
            cell = _cell_size(points, target // 2)
            while True:
                self._representatives[self._used] = self._used[_cluster(points, cell)]
                # A surface has two faces for each vertex. A tangle has far more, and needs larger cells.
                if len(_merged(self._faces, self._representatives)[0]) <= 1.5 * target:
                    break
                cell *= 1.4
            rims = self._with_copies(subsample(np.unique(self.broken[self.broken >= 0]), self._share(_RIMS)))
            self._representatives[rims] = rims
        representatives = self._representatives.copy()
        representatives[detail] = detail
        return representatives


def cell_numbers(points: Floats, cell: float) -> Indices:
    """A number (N,) for the cube of side `cell` that holds each point (N, 3) of a frame's reach."""
    x, y, z = ((points.T + REACH) / max(cell, 2 * REACH / 2**20)).astype(np.int64)
    return (x << 42) + (y << 21) + z


def _cell_size(points: Floats, count: int) -> float:
    """The size of grid at which points occupy about `count` cells, if they lie on a surface."""
    sample, cell = subsample(points, 20 * count + 100), 3 / np.sqrt(count + 1)
    for _ in range(4):
        cell *= np.sqrt(len(np.unique(cell_numbers(sample, cell))) / (count + 1))
    return float(cell)


def _cluster(points: Floats, cell: float) -> Indices:
    """For each point (N, 3), the one nearest to the mean of its cell."""
    _, cells, sizes = np.unique(cell_numbers(points, cell), return_inverse=True, return_counts=True)
    gaps = sum(np.square(column - (np.bincount(cells, column) / sizes)[cells]) for column in points.T)
    least = np.full(len(sizes), np.inf)
    np.minimum.at(least, cells, gaps)
    nearest = np.flatnonzero(gaps == least[cells])
    representatives = np.empty(len(sizes), dtype=np.int64)
    representatives[cells[nearest]] = nearest
    return representatives[cells]


def _merged(faces: Indices, representatives: Indices) -> tuple[Indices, Indices]:
    """The distinct triangles left when each vertex moves to its representative, and their old rows."""
    a, b, c = (representatives[column] for column in faces.T)
    kept = np.flatnonzero((a != b) & (b != c) & (c != a))
    merged = np.stack([a[kept], b[kept], c[kept]], -1)
    low, middle, high = np.sort(merged, -1).T
    pairs = np.unique(low * len(representatives) + middle, return_inverse=True)[1]
    first = np.sort(np.unique(pairs * len(representatives) + high, return_index=True)[1])
    return merged[first], kept[first]
