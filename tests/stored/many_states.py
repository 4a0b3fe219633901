"""Every storable class of release 0.1.0 in many states, and what a user can read from each.

This file runs under that release and under the current one. `many_states_0_1_0.zip` holds its output there:

    git archive 2198018 workbench | tar x -C old_release
    PYTHONPATH=old_release python tests/stored/many_states.py tests/stored/many_states_0_1_0.zip
"""

import contextlib
import io
import math
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import torch

import workbench as wb

VERTS = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 4, 0], [0, 0, 4]])
FACES = torch.tensor([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]])
TEXTURED_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvn 0 0 1\nf 1/1/1 2/1/1 3/1/1\n"
RECORDED_LOSSES = {
    "healthy": [1 / (step + 1) for step in range(30)],
    "exploded": [1.0] * 10 + [1e4, 1e5],
    "exploded, then NaN": [1.0] * 10 + [1e4, 1e5, math.nan],
    "NaN at once": [math.nan, 1.0],
}


def raised(call):
    try:
        call()
    except (ValueError, FloatingPointError) as error:
        return error
    raise AssertionError("nothing was raised")


def recorder_of_losses(mesh, losses):
    recorder = wb.Recorder(max_steps=6)
    for loss in losses:
        recorder.log(mesh, {"fit": loss, "smooth": 0.0})
    return recorder


def recorder_of_overflows(initial_scale):
    """Two good steps and three whose gradients overflow. The scaler halves its scale at each of those."""
    verts, recorder = VERTS.clone().requires_grad_(), wb.Recorder()
    optimizer, scaler = torch.optim.SGD([verts], lr=0), torch.amp.GradScaler("cpu", init_scale=initial_scale)
    recorder.watch(verts)
    for step in range(5):
        optimizer.zero_grad()
        loss = verts.sum() if step < 2 else verts.sqrt().sum()
        scaler.scale(loss).backward()
        recorder.log(verts, loss, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
    return recorder


def objects():
    compat = wb.compat
    mesh = wb.Mesh(VERTS, FACES, vertex_data={"heat": [1.0, 2, math.nan, 4]})
    broken_verts = torch.cat([VERTS, VERTS[:1], torch.full((1, 3), math.nan)])
    broken_faces = torch.cat(
        [FACES[:3], torch.tensor([[2, 3, 4], [0, 2, 1], [0, 0, 1], [0, 1, 5], [0, 1, 9]])]
    )
    broken = wb.Mesh(broken_verts, broken_faces)
    batch, healthy_batch = wb.MeshBatch([mesh, broken]), wb.MeshBatch([mesh, (VERTS[:3], FACES[:1])])
    stack = wb.Mesh(torch.stack([VERTS, 2 * VERTS]).expand(3, -1, -1, -1).double(), FACES)
    meshes = {"mesh": mesh, "broken": broken, "cloud": wb.Mesh(VERTS), "stack": stack, "batch": batch}
    clouds = [VERTS, VERTS[:2]]
    exploded = recorder_of_losses(mesh, RECORDED_LOSSES["exploded"])
    tagged = compat.structures.Pointclouds(clouds)
    tagged.label = "chairs"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        wb.save(mesh, "mesh.ply")
        torch.save(batch, "batch.pt")
        Path("empty.ply").touch()
        Path("notes.txt").write_text("Not a cloud.")
        Path("textured.obj").write_text(TEXTURED_OBJ)
        audit = wb.audit(".", progress=False)
        file_error = raised(lambda: wb.load("empty.ply"))
        _, faces, properties = compat.io.load_obj("textured.obj")
    return {
        **meshes,
        "empty batch": wb.MeshBatch([]),
        "batch of clouds": wb.MeshBatch(clouds),
        **{f"report of {name}": wb.diagnose(value) for name, value in meshes.items()},
        **{f"repaired {name}": wb.repair(value) for name, value in meshes.items()},
        "welded": wb.repair(
            (broken_verts[:5], broken_faces[:4]), fix=["duplicate_vertices", "flipped_faces"]
        ),
        "neighbors": wb.ball_query(VERTS, VERTS, 4.5, 3),
        "closest": wb.closest_point(VERTS + 1, mesh),
        "samples": wb.sample_surface(mesh, 3),
        "packed samples": wb.sample_surface(healthy_batch, 3),
        "index": wb.PointIndex(VERTS),
        "padded index": wb.PointIndex(VERTS.expand(2, -1, -1), lengths=[4, 2], nan_policy="omit"),
        "packed index": wb.PointIndex(wb.MeshBatch(clouds)),
        "flow": wb.gradient_flow(lambda m: {"a": m.verts.sum(), "b": m.verts.sqrt().sum()}, healthy_batch),
        "audit": audit,
        "audit row": audit[0],
        "empty recorder": wb.Recorder(),
        **{f"recorder, {name}": recorder_of_losses(mesh, losses) for name, losses in RECORDED_LOSSES.items()},
        "recorder of a batch": recorder_of_losses(healthy_batch, [3.0, 2.0]),
        "recorder, skipping": recorder_of_overflows(1024.0),
        "recorder, skipped in vain": recorder_of_overflows(2.0),
        "recorded step": exploded[10],
        "geometry error": raised(lambda: wb.edge_loss(batch)),
        "file error": file_error,
        "NaN error": raised(lambda: wb.trace_nan()(torch.sqrt)(-torch.ones(1))),
        "Meshes": compat.structures.Meshes([VERTS, VERTS[:3]], [FACES, FACES[:1]]),
        "Pointclouds": compat.structures.Pointclouds(clouds, normals=clouds, features=clouds),
        "padded Pointclouds": compat.structures.Pointclouds(torch.stack([VERTS, VERTS + 1])),
        "tagged Pointclouds": tagged,
        "KNN": compat.ops.knn_points(VERTS[None], VERTS[None], K=2, return_nn=True),
        "Faces": faces,
        "Properties": properties,
    }


def report_contents(report):
    if len(report) and isinstance(next(iter(report)), str):
        later_keys = "nonfinite_data", "inverted_faces", "self_intersecting_faces", "folded_edges"
        return {key: report[key] for key in report if key not in later_keys}
    return [list(report), report.bad_items]


def attributes(*names):
    return lambda thing: [getattr(thing, name) for name in names]


# What release 0.1.0 documented of each class.
READERS = {
    "Mesh": attributes("verts", "faces", "vertex_data"),
    "MeshBatch": lambda batch: [batch.verts, batch.faces, batch.vertex_data, list(batch)],
    "Samples": lambda s: [
        s.points,
        s.face_idx,
        s.bary,
        s.normals,
        s.interpolate(torch.arange(7.0 if s.bary.ndim == 3 else 4.0)),
    ],
    "PointIndex": lambda index: index.knn(VERTS + 0.25 * VERTS.flip(0) + torch.arange(3) / 8, 3).idx,
    "Report": lambda report: [report.ok, report_contents(report)],
    "Repaired": attributes("mesh", "vertex_map", "face_map", "changes"),
    "GradientFlow": attributes("grad", "terms", "losses"),
    "Audit": lambda audit: [list(audit), audit.skipped],
    "AuditRow": attributes("path", "ok", "error", "num_verts", "num_faces", "defects", "bad_items"),
    "Recorder": lambda r: [r.first_bad, r.last_good, r.steps, list(r), str(r).partition("\n")[0]],
    "RecordedStep": attributes("step", "mesh", "grad", "losses", "fault", "skipped"),
    "GeometryError": attributes("args", "items", "indices"),
    "FileFormatError": attributes("args", "path", "cause", "line"),
    "NaNOriginError": attributes("args", "op", "phase", "inputs", "indices", "filename", "lineno"),
    "Meshes": lambda meshes: [meshes.verts_list(), meshes.faces_padded(), meshes.edges_packed()],
    "Pointclouds": lambda c: [
        c.points_padded(),
        c.normals_list(),
        c.features_packed(),
        getattr(c, "label", None),
    ],
}


def describe(thing):
    """All that a user can read from an object, as text."""
    kind = type(thing).__name__
    if kind in READERS:
        return f"{kind}({describe(READERS[kind](thing))})"
    if isinstance(thing, torch.Tensor):
        return f"{thing.dtype}{thing.tolist()}"
    if isinstance(thing, dict):
        return f"dict({describe(sorted(thing.items()))})"
    if isinstance(thing, list | tuple):
        return f"{kind}({', '.join(describe(part) for part in thing)})"
    return repr(thing)


def describe_all(things):
    return "".join(f"{name}: {describe(thing)}\n" for name, thing in things.items())


if __name__ == "__main__":
    assert not hasattr(wb.Mesh, "face_data"), "This is not release 0.1.0."
    # Run as a string, so that the NaN error does not store the path of this file.
    namespace = {"__name__": "many_states"}
    exec(compile(Path(__file__).read_text(), "many_states.py", "exec"), namespace)
    things, checkpoint = namespace["objects"](), io.BytesIO()
    torch.save(things, checkpoint)
    with zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("objects.pt", checkpoint.getvalue())
        for protocol in 0, 2, 5:
            archive.writestr(f"protocol_{protocol}.pickle", pickle.dumps(things, protocol))
        archive.writestr("expected.txt", describe_all(things))
