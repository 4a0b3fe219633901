"""Programs that release 0.1.0 exported still take and return meshes.

A whole program is tied to the version of torch that saved it. Our part of it is the stored structure of each
mesh, so that is put into a fresh program as that release wrote it.
"""

import io
import json
import zipfile

import pytest
import torch

import workbench as wb
from tests.contract.operators import Wrapped

VERTS = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 4, 0]])
MESH = wb.Mesh(VERTS, [[0, 1, 2]], vertex_data={"heat": [1.0, 2, 3]})

# For each input: what 0.1.0 stored as its topology, and as the rest of its structure.
STORED = {
    "mesh": (
        MESH,
        {"faces": [[0, 1, 2]], "device": "cpu"},
        {"counts": [], "has_faces": True, "names": ["heat"], "lacking": []},
    ),
    "cloud": (
        wb.Mesh(VERTS),
        {"faces": None, "device": "cpu"},
        {"counts": [], "has_faces": False, "names": [], "lacking": []},
    ),
    "batch": (
        wb.MeshBatch([MESH, (VERTS, MESH.faces)]),
        {"faces": [[0, 1, 2], [3, 4, 5]], "device": "cpu"},
        {"counts": [[3, 3], [1, 1]], "has_faces": True, "names": ["heat"], "lacking": [[1, "heat"]]},
    ),
}


def with_old_structures(program, topology, rest):
    """The saved program with the structure of every mesh replaced, and how many there were."""
    replaced = []

    def rewrite(node):
        if str(node.get("type")).startswith("workbench.Mesh"):
            is_traced = node["context"]["topology"] is None
            node["context"] = {"topology": None if is_traced else topology, **rest}
            replaced.append(node)
        for key in node.keys() & {"in_spec", "out_spec"}:
            node[key] = json.dumps(json.loads(node[key], object_hook=rewrite))
        return node

    saved, rewritten = io.BytesIO(), io.BytesIO()
    torch.export.save(program, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(rewritten, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            is_json = name.endswith(".json")
            target.writestr(name, json.dumps(json.loads(data, object_hook=rewrite)) if is_json else data)
    return io.BytesIO(rewritten.getvalue()), len(replaced)


@pytest.mark.parametrize("kind", STORED)
def test_a_program_from_0_1_0_takes_and_returns_a_mesh(kind):
    given, topology, rest = STORED[kind]
    program = torch.export.export(Wrapped(lambda mesh: mesh.with_verts(2 * mesh.verts)), (given,))
    file, count = with_old_structures(program, topology, rest)
    assert count >= 2
    result = torch.export.load(file).module()(given)
    assert (repr(result), result.verts.tolist()) == (repr(given), (2 * given.verts).tolist())
    if kind == "batch":
        assert [list(item.vertex_data) for item in result] == [["heat"], []]
        assert result[1].faces.tolist() == [[0, 1, 2]]
