"""What the tests of several fixes share."""

import pytest
import torch

import workbench as wb
from tests.diagnostics.defective_meshes import KEYS, listed_defects
from tests.diagnostics.solids import (
    measures,
)

FIXABLE = [key for key in KEYS if key != "boundary_edges"]


ALL_BUT_CUTS = [key for key in FIXABLE if key != "nonmanifold_edges"]


def action_counts(repaired):
    return {key: {name: len(ids) for name, ids in done.items()} for key, done in repaired.actions.items()}


def assert_no_worse(mesh, fix, rel=1e-3, without_copies=None):
    repaired = wb.repair(mesh, fix=fix)
    before, after = measures(mesh), measures(repaired.mesh)
    assert after.open_edges <= before.open_edges
    assert after.nonmanifold_edges <= before.nonmanifold_edges
    assert after.thin_faces <= before.thin_faces
    assert after.clashing_edges <= before.clashing_edges
    whole = measures(without_copies) if "duplicate_faces" in repaired.changes else before
    assert whole.area * (1 - rel) <= after.area <= before.area * (1 + rel)
    has_copies = without_copies is not None and after.area > measures(without_copies).area + 1e-4
    if whole.open_edges == whole.clashing_edges == 0 and not has_copies:
        assert after.volume == pytest.approx(whole.volume, rel=rel)

    old, new = listed_defects(wb.diagnose(mesh)), listed_defects(wb.diagnose(repaired.mesh))
    for key in "boundary_edges", "nonmanifold_edges", "flipped_faces", "unreferenced_vertices":
        assert len(new.get(key, [])) <= len(old.get(key, [])), key
    if fix is not None:
        left = {key: ids.tolist() for key, ids in repaired.remaining.items()}
        assert left == {key: ids for key, ids in new.items() if key in fix}
    assert torch.equal(repaired.mesh.verts, mesh.verts[repaired.vertex_map])
    return repaired
