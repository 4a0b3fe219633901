"""Where each vertex and face of a possibly broken mesh goes in the picture."""

from dataclasses import replace

import numpy as np

from workbench.view import palette
from workbench.view.frame import Floats, Frame, Indices, Mask
from workbench.view.palette import Marker
from workbench.view.scene import Layer, Lines, Points, Surface


class Placement:
    """Splits a mesh into what can be drawn as it is, and what needs a stand-in.

    A vertex that is non-finite or out of the frame's reach stands in at the mean of its neighbours. With no
    neighbour to go by, a far vertex stands at the frame's rim in its own direction, and a non-finite one has
    no place.

    Attributes:
        shown: Which vertices (V,) are drawn where they really are.
        placed: Which vertices (V,) have a position, real or stand-in.
        positions: (V, 3), NaN where not placed.
    """

    def __init__(self, verts: Floats, faces: Indices, frame: Frame) -> None:
        self.frame = frame
        self.shown = frame.holds(verts)
        # Every invalid index becomes -1, which reads the "nowhere" entry appended to per-vertex arrays.
        self._corners = np.where((faces >= 0) & (faces < len(verts)), faces, -1)
        whole = np.append(self.shown, False)[self._corners].all(-1)
        self._whole_faces = self._corners[whole]

        self.positions = np.where(self.shown[:, None], verts, np.nan)
        _spread_to_neighbours(self.positions, self._corners[~whole])
        stray = np.isnan(self.positions[:, 0]) & np.isfinite(verts).all(-1)
        outward = verts[stray] / 2 - frame.centre / 2
        outward /= np.abs(outward).max(-1, keepdims=True)
        outward /= np.linalg.norm(outward, axis=-1, keepdims=True)
        self.positions[stray] = frame.centre + frame.radius * outward
        self.placed = ~np.isnan(self.positions[:, 0])

    def body(self, levels: Floats | None = None) -> list[Layer]:
        """The mesh itself: its drawable faces, and as dots the vertices that are in none of them.

        `levels` (V,) colour it along the ramp. Where they are NaN it takes a colour that is not on the ramp.
        """
        faces = self._whole_faces
        loose = self.shown.copy()
        loose[faces] = False
        dot = Marker(palette.CLOUD, "circle", float(np.clip(500 / np.sqrt(len(loose) + 1), 2.5, 7)))
        if levels is None:
            return [self._surface("surface", faces, palette.SURFACE), self._dots("points", loose, dot)]

        unknown, alarm = np.isnan(levels), palette.NONFINITE_GRADIENT.colour
        touched = unknown[faces].any(-1)
        levels = np.nan_to_num(levels)
        return [
            self._surface("surface", faces[~touched], palette.SURFACE, levels),
            self._surface("surface without a finite value", faces[touched], alarm),
            self._dots("points", loose & ~unknown, dot, levels),
            self._dots("points without a finite value", loose & unknown, replace(dot, colour=alarm)),
        ]

    def vertex_marks(self, name: str, ids: Indices, marker: Marker, *, xray: bool = True) -> Points:
        """A marker on each of these vertices that has a place."""
        ids = ids[self.placed[ids]]
        return Points(name, self.positions[ids], ids, marker, xray=xray)

    def face_marks(self, name: str, ids: Indices, marker: Marker) -> Points:
        """A marker amid the placed corners of each of these faces that has any."""
        corners = self._corner_positions(ids)
        placed = ~np.isnan(corners[..., 0]).all(-1)
        return Points(name, np.nanmean(corners[placed], axis=1), ids[placed], marker, "face", xray=True)

    def face_outlines(self, name: str, ids: Indices, colour: str) -> Lines:
        """The sides of these faces, as far as both ends are placed."""
        corners = self._corner_positions(ids)
        sides = np.stack([corners, np.roll(corners, -1, axis=1)], axis=2).reshape(-1, 2, 3)
        return Lines(name, sides[~np.isnan(sides).any((1, 2))], colour, width=2)

    def faces_touching(self, ids: Indices) -> Indices:
        """The faces that have one of these vertices as a corner."""
        chosen = np.zeros(len(self.positions) + 1, dtype=bool)
        chosen[ids] = True
        return np.flatnonzero(chosen[self._corners].any(-1)) if len(ids) else ids

    def _corner_positions(self, face_ids: Indices) -> Floats:
        return np.append(self.positions, np.full((1, 3), np.nan), axis=0)[self._corners[face_ids]]

    def _surface(self, name: str, faces: Indices, colour: str, levels: Floats | None = None) -> Surface:
        used = np.zeros(len(self.positions), dtype=bool)
        used[faces] = True
        ids, renumbered = np.flatnonzero(used), np.cumsum(used) - 1
        own_levels = None if levels is None else levels[ids]
        return Surface(name, self.positions[ids], renumbered[faces], ids, colour, own_levels)

    def _dots(self, name: str, chosen: Mask, marker: Marker, levels: Floats | None = None) -> Points:
        ids = np.flatnonzero(chosen)
        own_levels = None if levels is None else levels[ids]
        return Points(name, self.positions[ids], ids, marker, levels=own_levels, outlined=False)


def _spread_to_neighbours(positions: Floats, faces: Indices) -> None:
    """Give each NaN row the mean of its placed neighbours, ring by ring into the middle of a hole."""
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
