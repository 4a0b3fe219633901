"""`python -m tests.stored.make` adds this version's folder: what a user might store with it."""

from pathlib import Path

import torch

import workbench as wb
from workbench.compat.structures import Meshes, Pointclouds

VERTS = [[0.0, 0, 0], [4, 0, 0], [0, 4, 0], [torch.nan, 0, 0]]
FACES = [[0, 1, 2]]
HEAT = [1.0, 2, 3, 4]


def operator_schemas():
    """An exported program names the operators that it calls, with these arguments."""
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("workbench::")]
    return sorted(str(getattr(torch.ops.workbench, name.split("::")[1]).default._schema) for name in names)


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
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / wb.__version__
    folder.mkdir()  # A release's files are never written again.
    torch.save(objects(), folder / "objects.pt")
    (folder / "operators.txt").write_text("\n".join(operator_schemas()) + "\n")
