"""Where each vertex and face of a possibly broken mesh goes in the picture."""

from functools import cached_property

import numpy as np

from workbench.view.model.arrays import Floats, Indices, mask_of, subsample
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Element
from workbench.view.scene.layers import Lines, Points, Surface
from workbench.view.scene.palette import Marker
from workbench.view.scene.reduction import Reduction

MAX_MARKS = 5000


class Placement:
    """Splits a mesh into what can be drawn as it is, and what needs a stand-in.

    A vertex that is non-finite or out of the frame's reach stands at the mean of its neighbors or, if they
    are all lost too, where it was `earlier`. With nothing to go by, a far vertex stands at the frame's rim in
    its own direction, and a non-finite one has no place.

    Attributes:
        verts: (V, 3) as they are, NaN and all.
        shown: Which of them (V,) are drawn where they really are.
        lost: The indices of the others.
        body: The faces and dots to draw.
    """

    def __init__(
        self,
        verts: Floats,
        frame: Frame,
        reduction: Reduction,
        spot: int | None = None,
        earlier: Floats | None = None,
    ) -> None:
        self.verts, self.frame, self.shown = verts, frame, reduction.shown
        self.body = reduction.body(verts, frame, spot)
        self.lost = np.flatnonzero(~self.shown)
        self._corners = reduction.corners
        self._stand_ins = self._find_stand_ins(reduction.broken, earlier)

    @cached_property
    def surface_positions(self) -> Floats:
        return self._positions_of(self.body.ids)

    @cached_property
    def dot_positions(self) -> Floats:
        return self._positions_of(self.body.dots)

    def at(self, ids: Indices) -> Floats:
        """The float64 positions (..., 3), real or stand-in, of vertices (...). NaN for -1 or no place."""
        positions = np.full((*ids.shape, 3), np.nan)
        real = ids >= 0
        real[real] = self.shown[ids[real]]
        if real.all():
            return self.verts[ids].astype(np.float64)
        positions[real] = self.verts[ids[real]]
        lost = ~real & (ids >= 0)
        positions[lost] = self._stand_ins[np.searchsorted(self.lost, ids[lost])]
        return positions

    def corners(self, element: Element, ids: Indices) -> Indices:
        """The vertices (N, 1, 2 or 3) of some vertices, edges or faces, with -1 for an invalid index."""
        if element == "face":
            return self._corners[ids]
        return ids[:, None] if element == "vertex" else ids

    def centers(self, element: Element, ids: Indices) -> Floats:
        """The middle (N, 3) of the placed corners of each element; NaN where it has none."""
        corners = self.at(self.corners(element, ids))
        placed = ~np.isnan(corners[..., :1])
        shares = np.nan_to_num(corners) / np.maximum(placed.sum(1, keepdims=True), 1)
        return np.where(placed.any(1), shares.sum(1), np.nan)

    def marks(
        self, name: str, element: Element, ids: Indices, marker: Marker, *, xray: bool = True
    ) -> Points:
        """A marker on each of these elements that has a place, or on an even choice of very many."""
        if element == "vertex" and len(ids) > MAX_MARKS:
            ids = ids[~mask_of(self.lost[np.isnan(self._stand_ins[:, 0])], len(self.verts))[ids]]
        ids = subsample(ids, MAX_MARKS)
        centers = self.centers(element, ids)
        placed = ~np.isnan(centers[:, 0])
        return Points(name, centers[placed], ids[placed], marker, element, xray=xray)

    def outlines(self, name: str, element: Element, ids: Indices, color: str, width: float = 2) -> Lines:
        """These edges, or the sides of these faces, as far as both ends are placed."""
        ends = self.at(self.corners(element, subsample(ids, MAX_MARKS)))
        if element == "face":
            ends = np.stack([ends, np.roll(ends, -1, axis=1)], axis=2).reshape(-1, 2, 3)
        return Lines(name, ends[~np.isnan(ends).any((1, 2))], color, width, xray=element == "edge")

    def patch(self, name: str, ids: Indices, color: str) -> Surface:
        """These faces, filled in over the surface, as far as all their corners are placed."""
        ids = subsample(ids, MAX_MARKS)
        ids = ids[~np.isnan(self.at(self._corners[ids])).any((1, 2))]
        vertices, faces = np.unique(self._corners[ids], return_inverse=True)
        positions = self.at(vertices)
        return Surface(
            name, positions, faces.reshape(-1, 3), vertices, ids, color, element="face", raised=True
        )

    def _positions_of(self, sorted_ids: Indices) -> Floats:
        return self.verts if len(sorted_ids) == len(self.verts) else self.verts.take(sorted_ids, axis=0)

    def _find_stand_ins(self, broken: Indices, earlier: Floats | None) -> Floats:
        if len(self.lost) == 0:
            return np.empty((0, 3))
        ids = np.union1d(self.lost, broken[broken >= 0])
        verts = self.verts[ids].astype(np.float64)
        positions = np.where(self.shown[ids, None], verts, np.nan)
        faces = np.where(broken >= 0, np.searchsorted(ids, broken), -1)
        if earlier is not None:
            beside_shown = faces[np.append(self.shown[ids], False)[faces].any(-1)]
            alone = ~self.shown[ids] & ~mask_of(beside_shown, len(ids) + 1)[:-1]
            known = alone & self.frame.holds(earlier[ids])
            positions[known] = earlier[ids[known]]
        _spread_to_neighbors(positions, faces)
        stray = np.isnan(positions[:, 0]) & np.isfinite(verts).all(-1)
        outward = verts[stray] / 2 - self.frame.center / 2
        outward /= np.abs(outward).max(-1, keepdims=True)
        outward /= np.linalg.norm(outward, axis=-1, keepdims=True)
        positions[stray] = self.frame.center + self.frame.radius * outward
        return positions[~self.shown[ids]]


def _spread_to_neighbors(positions: Floats, faces: Indices) -> None:
    """Give each NaN row the mean of its placed neighbors, ring by ring into the middle of a hole."""
    source, sink = faces[:, [0, 1, 2, 1, 2, 0]].ravel(), faces[:, [1, 2, 0, 0, 1, 2]].ravel()
    valid = (source >= 0) & (sink >= 0)
    source, sink = source[valid], sink[valid]
    # Sorted by source, each ring reads its own edges only, however large the hole is.
    order = np.argsort(source)
    source, sink = source[order], sink[order]
    ring = np.unique(source[~np.isnan(positions[source, 0])])
    while len(ring):
        first, last = np.searchsorted(source, [ring, ring + 1])
        count = last - first
        edges = np.repeat(last - np.cumsum(count), count) + np.arange(count.sum())
        edges = edges[np.isnan(positions[sink[edges], 0])]
        ring, slot, votes = np.unique(sink[edges], return_inverse=True, return_counts=True)
        positions[ring] = 0
        np.add.at(positions, sink[edges], positions[source[edges]] / votes[slot, None])
