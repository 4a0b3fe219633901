"""`diagnose`, with all its checks, against the three that trimesh offers."""

from collections.abc import Iterator

import trimesh

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import faces_of, scan

Verdict = tuple[bool, bool, int]


def run() -> Iterator[Row]:
    clean = scan(2)
    faces = faces_of(clean).clone()
    faces[::1000] = faces[::1000].flip(-1)
    faces[1::100_000] = faces[2::100_000]
    yield _against_trimesh("clean", clean)
    yield _against_trimesh("with holes, flipped faces and duplicates", wb.Mesh(clean.verts, faces))


def _against_trimesh(state: str, mesh: wb.Mesh) -> Row:
    def ours() -> Verdict:
        report = wb.diagnose(mesh)
        closed = len(report["boundary_edges"]) + len(report["nonmanifold_edges"]) == 0
        return closed, len(report["flipped_faces"]) == 0, len(report["duplicate_faces"])

    def theirs() -> Verdict:
        copy = trimesh.Trimesh(mesh.verts.numpy(), faces_of(mesh).numpy(), process=False)
        return copy.is_watertight, copy.is_winding_consistent, int((~copy.unique_faces()).sum())

    work = f"diagnose, {len(faces_of(mesh)):,} faces, {state}"
    return race(work, ours, {"trimesh: watertight, winding, duplicates": theirs}, target=1, check=_agree)


def _agree(ours: Verdict, theirs: Verdict) -> None:
    if ours != theirs:
        raise AssertionError(f"Watertight, consistently wound, duplicates: we say {ours}, trimesh {theirs}.")
