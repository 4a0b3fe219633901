"""Turns what VTK extracts from a grid into one outward-facing surface, for files and for PyVista alike."""

from typing import NamedTuple

import numpy as np

# VTK's numbers for the kinds of cell
_SURFACE_TYPES = (5, 6, 7, 8, 9, 22, 23, 28, 30, 34, 36, 69, 70, 76, 77)
_CONVEX_TYPES = range(10, 17)  # Tetrahedra, hexahedra, prisms and pyramids with straight edges


class GridCells(NamedTuple):
    """The N cells of an unstructured grid."""

    corners: np.ndarray  # (sum(sizes),)
    sizes: np.ndarray  # (N,)
    types: np.ndarray  # (N,)


def tidy_boundary(
    verts: np.ndarray,
    faces: np.ndarray,
    owners: np.ndarray,
    polygons: tuple[np.ndarray, np.ndarray],
    cell_ids: np.ndarray,
    grid: GridCells,
) -> tuple[np.ndarray, np.ndarray]:
    """The triangles (F, 3) of a grid's surface in the order of its cells, and the cell (F,) of each.

    Args:
        verts: (V, 3) all points of the grid.
        faces: The triangles of the extracted polygons and strips.
        owners: For each triangle, its polygon or strip, counted from the first polygon.
        polygons: The polygons' corners end to end, and their sizes.
        cell_ids: For each polygon and strip, the cell that it comes from.
    """
    is_solid = ~np.isin(grid.types[cell_ids[: len(polygons[1])]], _SURFACE_TYPES)
    kept = np.flatnonzero(~np.isin(owners, _covered_polygons(*polygons, is_solid)))
    kept = kept[np.argsort(cell_ids[owners[kept]], kind="stable")]
    faces, cells = faces[kept], cell_ids[owners[kept]]
    return np.where(_is_inward(verts, faces, cells, grid)[:, None], faces[:, ::-1], faces), cells


def _covered_polygons(corners: np.ndarray, sizes: np.ndarray, is_solid: np.ndarray) -> np.ndarray:
    """The indices of the polygons that bound a 3D cell, and that a 2D cell with the same corners repeats.

    Meshers write such 2D cells to label the boundary. Keeping both would double the surface.
    """
    covered, starts = [np.empty(0, np.int64)], sizes.cumsum() - sizes
    for size in np.intersect1d(sizes[is_solid], sizes[~is_solid]):
        rows = np.flatnonzero(sizes == size)
        keys = np.sort(corners[starts[rows, None] + np.arange(size)], axis=1)
        labels = np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)
        covered.append(rows[is_solid[rows] & np.isin(labels, labels[~is_solid[rows]])])
    return np.concatenate(covered)


def _is_inward(verts: np.ndarray, faces: np.ndarray, cells: np.ndarray, grid: GridCells) -> np.ndarray:
    """Mask (F,) of the triangles that face into their convex cells.

    Programs disagree on the order of a cell's corners, and so do the releases of VTK on that of a wedge's.
    """
    is_inward, starts = np.zeros(len(faces), bool), grid.sizes.cumsum() - grid.sizes
    is_convex = np.isin(grid.types[cells], _CONVEX_TYPES)
    for size in np.unique(grid.sizes[cells[is_convex]]):
        rows = np.flatnonzero(is_convex & (grid.sizes[cells] == size))
        centers = verts[grid.corners[starts[cells[rows], None] + np.arange(size)]].mean(1, np.float64)
        a, b, c = verts[faces[rows].T] - centers
        # Whole cells are judged, since one half of a thin cell's warped face may lean either way.
        volumes = np.bincount(cells[rows], np.einsum("nd,nd->n", np.cross(a, b), c))
        is_inward[rows] = volumes[cells[rows]] < 0
    return is_inward
