"""`diagnose` against the five checks that trimesh offers, and `self_intersections` against MeshLab."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import trimesh
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row, best_times, race
from benchmarks.shapes import faces_of, knot, scan, uniform_points

Verdict = dict[str, bool | int]

_FOLD_RADIANS = math.radians(160)  # Between the normals.


def run() -> Iterator[Row]:
    clean = scan(2)
    faces = faces_of(clean).clone()
    faces[::1000] = faces[::1000].flip(-1)
    faces[1::100_000] = faces[2::100_000]
    yield _against_trimesh("clean", clean)
    yield _against_trimesh("with holes, flipped faces and duplicates", wb.Mesh(clean.verts, faces))
    yield _against_meshlab("clean", clean, target=5)
    yield _against_meshlab("tangled by noise", wb.examples.noisy(clean, amount=0.3))
    yield _collapsed()


def _collapsed() -> Row:
    """Ten times the faces have a hundred times the pairs that cross. Quadratic time would score 0.1."""
    meshes = [knot(size) for size in (20_000, 200_000)]
    blobs = [mesh.with_verts(1 + 1e-3 * uniform_points(len(mesh.verts), 3)) for mesh in meshes]
    wb.diagnose(blobs[0])
    small, large = best_times([partial(wb.diagnose, blob) for blob in blobs])
    work = f"diagnose, {len(faces_of(blobs[1])):,} faces, collapsed into a blob"
    return Row(work, large, "10 x ours on a tenth", 10 * small, target=0.33)


def _against_trimesh(state: str, mesh: wb.Mesh) -> Row:
    """trimesh has no test for self-intersections, so only our time includes one."""

    def ours() -> Verdict:
        report = wb.diagnose(mesh)
        return {
            "watertight": len(report["boundary_edges"]) + len(report["nonmanifold_edges"]) == 0,
            "consistent": len(report["flipped_faces"]) == 0,
            "duplicates": len(report["duplicate_faces"]),
            "inverted": len(report["inverted_faces"]) > 0,
            "folds": len(report["folded_edges"]),
        }

    def theirs() -> Verdict:
        copy = trimesh.Trimesh(mesh.verts.numpy(), faces_of(mesh).numpy(), process=False)
        return {
            "watertight": copy.is_watertight,
            "consistent": copy.is_winding_consistent,
            "duplicates": int((~copy.unique_faces()).sum()),
            "inverted": copy.is_watertight and copy.volume < 0,
            "folds": int((copy.face_adjacency_angles > _FOLD_RADIANS).sum()),
        }

    def check(ours: Verdict, theirs: Verdict) -> None:
        # trimesh takes the edges of a flipped face for folds.
        keys = [key for key in ours if key != "folds" or ours["consistent"]]
        assert all(ours[key] == theirs[key] for key in keys), f"we say {ours}, and trimesh {theirs}"

    work = f"diagnose, {len(faces_of(mesh)):,} faces, {state}"
    return race(work, ours, {"trimesh, which skips self-intersections": theirs}, target=1, check=check)


@cache
def _in_meshlab(mesh: wb.Mesh) -> Any:
    """Converted once, outside the timed runs."""
    import pymeshlab

    meshes = pymeshlab.MeshSet()
    meshes.add_mesh(pymeshlab.Mesh(mesh.verts.double().numpy(), faces_of(mesh).int().numpy()))
    return meshes


def _against_meshlab(state: str, mesh: wb.Mesh, target: float | None = None) -> Row:
    def theirs() -> np.ndarray:
        meshes = _in_meshlab(mesh)
        meshes.compute_selection_by_self_intersections_per_face()
        return np.flatnonzero(meshes.current_mesh().face_selection_array())

    def check(ours: Tensor, theirs: np.ndarray) -> None:
        # MeshLab's test is not exact, and flags some flat neighbors.
        differing = np.setxor1d(ours.numpy(), theirs)
        assert len(differing) <= len(faces_of(mesh)) // 1000, f"{len(differing):,} faces differ"

    work = f"Self-intersections, {len(faces_of(mesh)):,} faces, {state}"
    return race(work, lambda: wb.self_intersections(mesh), {"MeshLab": theirs}, target=target, check=check)
