"""The formats that other libraries parse, beside those libraries, and beside a file of a tenth the size."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyvista

import workbench as wb
from benchmarks.harness import Row, best_times, race
from benchmarks.shapes import faces_of, knot, surface_points

_NUM_POINTS, _NUM_FACES = 2_000_000, 1_000_000


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for suffix in "las", "laz":
            path, small = (
                _write_survey(Path(folder), suffix, size) for size in (_NUM_POINTS, _NUM_POINTS // 10)
            )
            work = f"load {suffix.upper()}, {_NUM_POINTS:,} points"
            row = race(
                work, partial(wb.load, path), {"laspy": partial(_every_field, path)}, check=_check_survey
            )
            yield from (row, _growth(row, small))
            copy = path.with_stem("copy")
            ours, theirs = (
                partial(wb.save, wb.load(path), copy, overwrite=True),
                partial(laspy.read(path).write, copy),
            )
            yield race(work.replace("load", "save"), ours, {"laspy": theirs})
        path, small = (_write_surface(Path(folder), size) for size in (_NUM_FACES, _NUM_FACES // 10))
        peers = {"pyvista": partial(pyvista.read, path)}
        row = race("load VTP, 1M faces", partial(wb.load, path), peers, check=_check_surface)
        yield from (row, _growth(row, small))


def _growth(row: Row, small: Path) -> Row:
    """Ten times the size may cost 15 times the time."""
    tenth = best_times([partial(wb.load, small)])[0]
    return Row(row.work, row.ours, "10 x ours on a tenth", 10 * tenth, target=round(10 / 15, 2))


def _write_survey(folder: Path, suffix: str, size: int) -> Path:
    las, path = laspy.create(point_format=6), folder / f"{size}.{suffix}"
    las.xyz = 100 * surface_points(size).double().numpy()
    las.gps_time = np.arange(size) * 1e-5
    las.write(path)
    return path


def _write_surface(folder: Path, size: int) -> Path:
    mesh, path = knot(size), folder / f"{size}.vtp"
    pyvista.PolyData.from_regular_faces(mesh.verts.numpy(), faces_of(mesh).numpy()).save(path)
    return path


def _every_field(path: Path) -> dict[str, np.ndarray]:
    """laspy unpacks a field only when it is asked for."""
    las = laspy.read(path)
    return {"xyz": las.xyz} | {
        name: np.array(las[name]) for name in list(las.point_format.dimension_names)[3:]
    }


def _check_survey(ours: wb.Mesh, theirs: dict[str, np.ndarray]) -> None:
    np.testing.assert_array_equal(ours.verts, theirs["xyz"])
    np.testing.assert_array_equal(ours.vertex_data["gps_time"], theirs["gps_time"])


def _check_surface(ours: wb.Mesh, theirs: Any) -> None:
    np.testing.assert_array_equal(ours.verts, theirs.points)
    np.testing.assert_array_equal(faces_of(ours), theirs.regular_faces)
