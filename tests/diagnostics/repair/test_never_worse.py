"""`repair` leaves no mesh worse than it found it, by measures that are taken without it."""

import numpy as np
import pytest
import trimesh

import workbench as wb
from tests.diagnostics.repair.helpers import ALL_BUT_CUTS, FIXABLE, assert_no_worse
from tests.diagnostics.solids import (
    damaged,
    flat_shaded,
    measures,
)

WARNING_FIXES = ["sliver_faces", "nonmanifold_edges", "nonmanifold_vertices"]


MODELS = [
    "cycloidal.ply",
    "ADIS16480.STL",
    "wingnut.obj",
    "plane_holes.obj",
    "spot.obj",
    "spot_control_mesh.obj",
    "spot_low_resolution.obj",
    "nefertiti-lowres.obj",
]


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 60))]
)
def test_a_damaged_mesh_gets_no_worse(seed):
    mesh = flat_shaded(damaged(seed)) if seed % 2 else damaged(seed)
    random = np.random.default_rng(seed)
    for fix in None, ALL_BUT_CUTS, [key for key in ALL_BUT_CUTS if random.random() < 0.4]:
        assert_no_worse(mesh, fix, without_copies=damaged(seed, copies=False))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", ".glb", ".stl"])
@pytest.mark.parametrize("name", MODELS)
def test_a_real_model_gets_no_worse(shared_data, tmp_path, name, suffix):
    path = shared_data / "models" / name
    if suffix:
        trimesh.load_mesh(path, process=False).export(path := tmp_path / f"copy{suffix}")
    assert_no_worse(wb.load(path), FIXABLE, rel=2e-4)


def test_a_closed_cad_part_stays_closed_and_says_what_is_left(shared_data):
    mesh = wb.load(shared_data / "models" / "cycloidal.ply")
    repaired = assert_no_worse(mesh, WARNING_FIXES, rel=1e-4)
    assert measures(repaired.mesh)[:3] == (0, 0, 0)
    left = len(repaired.remaining["sliver_faces"])
    assert 0 < left == 491 - len(repaired.changes["sliver_faces"]) < 491
    assert str(repaired).startswith("Partly repaired")
    assert f"Left: {left} slivers" in str(repaired)
