"""Loading a million faces, beside trimesh with its processing off, and their vertices beside NumPy."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh

import workbench as wb
from benchmarks import library_files
from benchmarks.harness import Row, race
from benchmarks.shapes import faces_of, scan

# Name, suffix, trimesh's options for writing it, and the least ratio that we aim for
_FILES: list[tuple[str, str, dict[str, Any], float | None]] = [
    ("OBJ", "obj", {"include_normals": False}, 1),
    ("ASCII PLY", "ply", {"encoding": "ascii", "vertex_normal": False}, 1),
    ("binary PLY", "ply", {"vertex_normal": False}, None),
    ("binary STL", "stl", {}, None),
]


def run() -> Iterator[Row]:
    mesh = scan(2)
    size = f"{len(faces_of(mesh)):,} faces"
    with tempfile.TemporaryDirectory() as folder:
        for name, suffix, options, target in _FILES:
            path = Path(folder) / f"mesh.{suffix}"
            mesh.to_trimesh().export(path, **options)
            ours, theirs = partial(wb.load, path, weld=False), partial(trimesh.load_mesh, path, process=False)
            yield race(f"load {name}, {size}", ours, {"trimesh": theirs}, target=target, check=_check)
        stl = Path(folder) / "mesh.stl"
        peers = {"trimesh": partial(trimesh.load_mesh, stl, process=True)}
        yield race(f"load and weld binary STL, {size}", partial(wb.load, stl), peers, check=_check)
        for suffix, delimiter in ("xyz", " "), ("csv", ","):
            path = Path(folder) / f"cloud.{suffix}"
            np.savetxt(path, mesh.verts.numpy(), "%.6f", delimiter)
            peers = {"np.loadtxt": partial(np.loadtxt, path, delimiter=delimiter)}
            work = f"load {suffix.upper()}, {len(mesh.verts):,} points"
            yield race(work, partial(wb.load, path, dtype=torch.float64), peers, check=_check_table)
    yield from library_files.run()


def _check_table(ours: wb.Mesh, theirs: np.ndarray) -> None:
    np.testing.assert_array_equal(ours.verts, theirs)


def _check(ours: wb.Mesh, theirs: trimesh.Trimesh) -> None:
    assert len(ours.verts) == len(theirs.vertices)
    np.testing.assert_array_equal(ours.verts[faces_of(ours)], theirs.triangles.astype(np.float32))
