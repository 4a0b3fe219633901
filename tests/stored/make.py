"""`python -m tests.stored.make` adds this version's folder: what a user might store with it."""

from pathlib import Path

import torch

import workbench as wb
from workbench.compat.ops import iterative_closest_point
from workbench.compat.structures import Meshes, Pointclouds

VERTS = [[0.0, 0, 0], [4, 0, 0], [0, 4, 0], [torch.nan, 0, 0]]
FACES = [[0, 1, 2]]
HEAT = [1.0, 2, 3, 4]
SQUARE = [
    [0.0, 0, 0],
    [4, 0, 0],
    [0, 4, 0],
    [0, 4, 0],
    [4, 0, 0],
    [4, 4, 0],
]  # Two faces that share no index.
SAVED_FORMATS = ("npz", "obj", "ply")


def operator_schemas():
    """An exported program names the operators that it calls, with these arguments."""
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("workbench::")]
    # Those of `dispatch/cpu_op.py` are in no graph, so they may change.
    names = [name for name in names if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")]
    return sorted(str(getattr(torch.ops.workbench, name.split("::")[1]).default._schema) for name in names)


def square():
    data = {"vertex_data": {"heat": torch.arange(6.0)}, "face_data": {"part": torch.tensor([7, 9])}}
    return wb.Mesh(SQUARE, [[0, 1, 2], [3, 4, 5]], seams=True, **data)


def objects():
    broken = wb.Mesh(VERTS, FACES, vertex_data={"heat": HEAT})
    mesh = wb.Mesh(VERTS[:3], FACES)
    recorder = wb.Recorder()
    recorder.log(mesh, 2.0)
    recorder.log(broken, 3.0)
    return {
        "mesh": broken,
        "batch": wb.MeshBatch([mesh, broken]),
        "neighbours": wb.knn([[4.0, 3, 0]], mesh.verts, 1),
        "closest": wb.closest_point([[1.0, 1, 5]], mesh),
        "samples": wb.sample_surface(mesh, 1, uniforms=[[0.5, 0.25, 0.5]]),
        "index": wb.PointIndex(mesh.verts),
        "report": wb.diagnose(broken),
        "repaired": wb.repair(broken),
        "flow": wb.gradient_flow(lambda shape: {"size": shape.verts.square().sum()}, mesh),
        "recorder": recorder,
        "meshes": Meshes([mesh.verts], [mesh.faces]),
        "clouds": Pointclouds([mesh.verts]),
        "square": square(),
        "comparison": wb.compare(square().with_verts(square().verts + torch.tensor([0, 0, 2.0])), square()),
        "alignment": iterative_closest_point(mesh.verts[None], mesh.verts[None] + 0.5),
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / wb.__version__
    folder.mkdir()  # A release's files are never written again.
    torch.save(objects(), folder / "objects.pt")
    for suffix in SAVED_FORMATS:
        wb.save(square(), folder / f"square.{suffix}")
    (folder / "operators.txt").write_text("\n".join(operator_schemas()) + "\n")
