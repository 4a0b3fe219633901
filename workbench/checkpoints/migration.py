"""The classes that can be stored, and the conversion of pickles from release 0.1.0.

That release stored each class under the module that defined it, mostly with its private attributes as the
state. The table at the end of this file maps those names to public ones, and those states to the current
format. Everything here works on plain data, and imports none of the classes.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

State: TypeAlias = dict[str, Any]


class OldObject:
    """Receives the attributes of an object whose class was internal to release 0.1.0."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class OldTuple(tuple[Any, ...]):
    """Receives the fields of a named tuple whose class was internal to release 0.1.0."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class UnreadField:
    """What `compat.io.load_obj` of release 0.1.0 returned for normals, UVs and materials, which it skipped.

    It raises when it is used, because None would say that the file had no such data.
    """

    # It has no public name, so it is stored again under its old one.
    __module__ = "workbench.compat.io.obj_io"
    __qualname__ = "_Unread"
    _name = "this field"

    def __repr__(self) -> str:
        return f"<{self._name}: not read by workbench.compat>"

    def _raise(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"load_obj: release 0.1.0 did not read {self._name}. Load the file again.")

    __getitem__ = __len__ = __bool__ = __array__ = _raise


def upgrade_batch_items(missing_vertex_data: Iterable[Sequence[Any]], num_items: int) -> list[State]:
    """The record of each mesh in a batch, from the pairs (item, name) of the vertex data that it lacks."""
    items: list[State] = [
        {"missing_data": [], "metadata": {}, "has_seams": False, "missing_alpha": [], "up_axis": None}
        for _ in range(num_items)
    ]
    for item, name in missing_vertex_data:
        items[item]["missing_data"].append(("vertex", name))
    return items


def _unchanged(old: State) -> State:
    return old


def _strip_underscores(old: State) -> State:
    return {name.removeprefix("_"): value for name, value in old.items()}


def _other_attributes(old: State, *known_names: str) -> State:
    """The attributes that a subclass or a user added to an object."""
    return {name: value for name, value in old.items() if name not in known_names}


def _upgrade_mesh(old: State) -> State:
    return {**old, "seams": None, "face_data": {}, "metadata": {}, "up_axis": None}


def _upgrade_mesh_batch(old: State) -> State:
    items = upgrade_batch_items(old["lacking"], len(old["num_verts"]))
    return {**old, "seams": None, "face_data": {}, "items": items}


def _upgrade_pointclouds(old: State) -> State:
    return {
        "num_points": old["_counts"],
        "packed": old["_rows"],
        "padded": old["_given"],
        "attributes": _other_attributes(old, "_counts", "_rows", "_given"),
    }


def _upgrade_report(old: State) -> State:
    if isinstance(old["_content"], list):
        return {"mesh": old["_mesh"], "items": old["_content"]}
    indices, num_verts, num_faces = old["_content"]
    return {
        "mesh": old["_mesh"],
        "indices": indices,
        "num_verts": num_verts,
        "num_faces": num_faces,
        "nonfinite_fields": (),
    }


def _upgrade_repaired(old: State) -> State:
    """Release 0.1.0 had one action for each kind of defect, and did not record what remained."""
    action_names = {
        "duplicate_vertices": "welded",
        "nonmanifold_edges": "cut",
        "nonmanifold_vertices": "split",
        "flipped_faces": "turned over",
    }

    def actions(changes: State) -> State:
        return {key: {action_names.get(key, "dropped"): indices} for key, indices in changes.items()}

    changes = old["changes"]
    if isinstance(changes, list):
        return {
            **old,
            "actions": list(map(actions, changes)),
            "remaining": [{} for _ in changes],
            "opened": 0,
        }
    return {**old, "actions": actions(changes), "remaining": {}, "opened": 0}


def _upgrade_audit(old: State) -> State:
    return {"rows": old["_rows"], "skipped": old["skipped"], "passed_over": {}}


def _upgrade_recorder(old: State) -> State:
    frames, curve = old["_frames"], old["_curve"]
    parts = "_judge", "_watch", "_frames", "_curve"
    scalars = "_count", "_watched", "_caught"
    steps = "_latest", "_last_good", "_first_bad", "_first_skip"
    return {
        "num_logged": old["_count"],
        "was_watching": old["_watched"],
        "has_seen_gradient": old["_caught"],
        "latest": old["_latest"],
        "steps": {
            "max_steps": float(frames["_max_steps"]),
            "max_bytes": float(frames["_max_bytes"]),
            "num_seen": frames["_seen"],
            "stride": frames["_stride"],
            "evenly_spaced": frames["kept"],
            "spike_starts": [],
        },
        "losses": {"num_seen": curve["_seen"], "stride": curve["_stride"], "buckets": curve["_buckets"]},
        "checker": _upgrade_step_checker(old["_judge"]),
        "status": _upgrade_run_status(old),
        "attributes": _other_attributes(old, *parts, *scalars, *steps),
    }


def _upgrade_step_checker(old_checker: OldObject) -> State:
    """Release 0.1.0 stored only the count and the largest value of each measure."""
    detectors: State = {}
    for measure, old_name in ("size", "the mesh's size"), ("loss", "the loss"), ("gradient", "the gradient"):
        growth = old_checker["_growth"][old_name]
        count, largest = growth["_count"], growth["_largest"]
        detectors[measure] = {
            "has_exploded": False,
            "is_surging": False,
            "ratio": 0.0,
            "is_calibrating": measure != "size" and count < 8,  # The recorder calibrates on 8 values.
            "calibration_values": [],
            "latest_good": 0.0,
            "baseline": {"value": largest, "count": count, "later_maxima": []},
            "streak": {"base": 0.0, "latest": 0.0, "length": 0, "log_growth": 0.0},
        }
    no_baseline = {"value": 0.0, "count": 0, "later_maxima": []}
    return {
        "explosion": float(old_checker["_explosion"]),
        "center": old_checker["_centre"],
        "first_losses": old_checker["_first_losses"],
        "detectors": detectors,
        "warmup": {"initial_verts": None, "initial_size": 0.0, "displacement": no_baseline},
    }


def _upgrade_run_status(old: State) -> State:
    """Release 0.1.0 marked three `RecordedStep`s: the last good, the first bad and the first skipped one."""
    good, bad, skipped = old["_last_good"], old["_first_bad"], old["_first_skip"]
    # The first bad step comes last, so that it replaces any record of the same step that is only skipped.
    records = [*old["_frames"]["kept"], old["_latest"], good, bad]
    by_number = {record.step: record for record in records if record}
    faulty = [by_number[number] for number in sorted(by_number) if by_number[number].fault]
    nonfinite = [step for step in faulty if not step.fault.endswith("times its largest early in the run")]
    return {
        "failure": (good, bad) if bad else None,
        "first_nonfinite": nonfinite[0] if nonfinite else None,
        "before_nonfinite": None,
        "spikes": [],
        "num_spikes": 0,
        "latest_good": good,
        "previous": old["_latest"],
        "skipping": (good, skipped) if skipped and not bad else None,
        "surge": None,
        "last_bad_number": faulty[-1].step if faulty else 0,
        "num_bad": 3 if bad else 0,  # The true count is unknown. This one asks for the longest recovery.
        "num_recovering": 0,
        "num_surging": 0,
    }


class Migration(NamedTuple):
    """The name under which release 0.1.0 stored a class, and the function that converts its state.

    A class that is newer than that release has `Migration()`.
    """

    old_name: str | None = None
    upgrade: Callable[[State], State] = _unchanged


# Under `weights_only=True` a file chooses the arguments and the state of these classes. So list only classes
# that hold plain data: none may open a file, or call or import what it is given.
PUBLIC_CLASSES = {
    "workbench.Audit": Migration("workbench.diagnostics.rows.Audit", _upgrade_audit),
    "workbench.AuditRow": Migration("workbench.diagnostics.rows.AuditRow"),
    "workbench.ClosestPoints": Migration("workbench.ops.closest.ClosestPoints"),
    "workbench.Comparison": Migration(),
    "workbench.FileFormatError": Migration("workbench.errors.FileFormatError"),
    "workbench.GeometryError": Migration("workbench.errors.GeometryError"),
    "workbench.GradientFlow": Migration("workbench.diagnostics.flow.GradientFlow", _strip_underscores),
    "workbench.Mesh": Migration("workbench.mesh.mesh.Mesh", _upgrade_mesh),
    "workbench.MeshBatch": Migration("workbench.mesh.batch.MeshBatch", _upgrade_mesh_batch),
    "workbench.NaNOriginError": Migration("workbench.diagnostics.tracing.error.NaNOriginError"),
    "workbench.Neighbors": Migration("workbench.ops.neighbours.Neighbors"),
    "workbench.PointIndex": Migration("workbench.ops.index.PointIndex"),
    "workbench.RecordedStep": Migration("workbench.diagnostics.history.RecordedStep"),
    "workbench.Recorder": Migration("workbench.diagnostics.recorder.Recorder", _upgrade_recorder),
    "workbench.Repaired": Migration("workbench.diagnostics.repairing.Repaired", _upgrade_repaired),
    "workbench.Report": Migration("workbench.diagnostics.report.Report", _upgrade_report),
    "workbench.Samples": Migration("workbench.ops.samples.Samples", _strip_underscores),
    "workbench.compat.structures.Meshes": Migration("workbench.compat.structures.meshes.Meshes"),
    "workbench.compat.structures.Pointclouds": Migration(
        "workbench.compat.structures.pointclouds.Pointclouds", _upgrade_pointclouds
    ),
    # PyTorch3D's own module names, which are public and have not changed.
    "workbench.compat.io.obj_io.Faces": Migration("workbench.compat.io.obj_io.Faces"),
    "workbench.compat.io.obj_io.Properties": Migration("workbench.compat.io.obj_io.Properties"),
    "workbench.compat.ops.knn.KNN": Migration("workbench.compat.ops.knn.KNN"),
    "workbench.compat.ops.points_alignment.ICPSolution": Migration(),
    "workbench.compat.ops.points_alignment.SimilarityTransform": Migration(),
}

# The internal classes in the pickles of release 0.1.0, and what is loaded in their place.
REMOVED_CLASSES: dict[str, type] = {
    "workbench.compat.io.obj_io._Unread": UnreadField,
    "workbench.diagnostics.faults.Growth": OldObject,
    "workbench.diagnostics.faults.Judge": OldObject,
    "workbench.diagnostics.history.Curve": OldObject,
    "workbench.diagnostics.history.Frames": OldObject,
    "workbench.diagnostics.history.Point": OldTuple,
    "workbench.diagnostics.report.Findings": OldTuple,
    "workbench.diagnostics.watching.Watch": OldObject,
}

# The modules of the old names above that no longer exist. When you move or delete another one, add it here.
# If the module stays and only the class leaves it, give it `__getattr__ = old_name_getter(__name__)`.
REMOVED_MODULES = (
    "workbench.diagnostics.faults",
    "workbench.diagnostics.flow",
    "workbench.diagnostics.history",
    "workbench.diagnostics.repairing",
    "workbench.diagnostics.report",
    "workbench.diagnostics.rows",
    "workbench.diagnostics.watching",
    "workbench.ops.index",
    "workbench.ops.neighbours",
)
