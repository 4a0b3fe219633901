"""glTF, and the other formats that trimesh decodes."""

import base64
import json
import math

import numpy as np
import pytest
import torch
import trimesh

from tests.io.samples import CORNERS, FACES, PYRAMID, VERTS, glb, gltf, rows, zipped
from workbench.io import scenes

V = np.array(VERTS)


def test_a_buffer_may_be_a_chunk_a_data_uri_or_a_file_in_the_folder(read, tmp_path):
    tree, buffer = gltf(PYRAMID, images=[{"uri": "absent.png"}])
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "my mesh.bin").write_bytes(buffer)
    uris = ["data:application/octet-stream;base64," + base64.b64encode(buffer).decode(), "data/my%20mesh.bin"]
    files = [("gltf", json.dumps(tree | {"buffers": [{"uri": uri}]})) for uri in uris]
    for extension, content in [("glb", glb(tree, buffer)), *files]:
        mesh = read(extension, content)
        assert (mesh.verts.tolist(), mesh.faces.tolist(), mesh.vertex_data) == (VERTS, FACES, {})


def test_nothing_outside_the_folder_is_read(refusal, tmp_path, tmp_path_factory):
    tree, buffer = gltf(PYRAMID)
    outside = tmp_path_factory.mktemp("outside") / "mesh.bin"
    outside.write_bytes(buffer)
    (tmp_path / "link.bin").symlink_to(outside)
    relative = f"../{outside.parent.name}/mesh.bin"
    for uri in [relative, relative.replace(".", "%2E"), str(outside), outside.as_uri(), "link.bin"]:
        refusal("gltf", json.dumps(tree | {"buffers": [{"uri": uri}]}), "nothing outside its own folder")
    refusal("gltf", json.dumps(tree | {"buffers": [{"uri": "absent.bin"}]}), r"'absent\.bin'.*missing")


def test_nodes_place_copies_in_the_files_order(read):
    quarter_turn = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]
    nodes = [
        {"translation": [10, 0, 0], "children": [1, 2]},
        {"mesh": 0, "rotation": quarter_turn, "camera": 0},
        {"mesh": 0, "scale": [-2, 1, 1]},
    ]
    normals = np.float32([[0.6, 0.8, 0]] * 5)
    mesh = read("glb", glb(*gltf(PYRAMID | {"NORMAL": normals}, nodes=nodes)))
    expected = np.concatenate([V[:, [1, 0, 2]] * [-1, 1, 1], V * [-2, 1, 1]]) + np.array([10, 0, 0])
    np.testing.assert_allclose(mesh.verts, expected, atol=1e-6)
    assert mesh.to_trimesh().volume == pytest.approx(0.5 + 1)  # The mirrored copy still faces outwards.
    stretched = np.array([-0.3, 0.8, 0]) / math.hypot(0.3, 0.8)
    np.testing.assert_allclose(mesh.vertex_data["normals"][[0, 5]], [[-0.8, 0.6, 0], stretched], atol=1e-6)


def test_defects_stay_in_their_own_part(read):
    broken = {"POSITION": np.float32([[np.nan, 1, 2], [0, 0, 0]]), "indices": np.uint8([0, 1, 2])}
    mesh = read("glb", glb(*gltf(broken, PYRAMID)))
    np.testing.assert_array_equal(mesh.verts, [*broken["POSITION"], *VERTS])
    assert mesh.faces.tolist() == [[0, 1, 7], *(np.array(FACES) + 2).tolist()]


def test_points_strips_and_unindexed_triangles(read):
    points = {"POSITION": np.float32(VERTS), "mode": 0, "_HEAT": np.float32([1, 2, 3, 4, 5])}
    cloud = read("glb", glb(*gltf(points, points | {"mode": 3})))
    assert (cloud.verts.tolist(), cloud.faces, cloud.vertex_data["HEAT"].tolist()) == (
        VERTS,
        None,
        [1, 2, 3, 4, 5],
    )
    square = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    mesh = read("glb", glb(*gltf({"POSITION": square, "mode": 5}, {"POSITION": square[:3]})))
    assert mesh.to_trimesh().face_normals.tolist() == [[0, 0, 1]] * 3


def test_quantised_and_interleaved_attributes_are_decoded(read):
    table = np.int16([[32767, 0, -32768, 0, 0, 32767]] * 3)
    tree, buffer = gltf({"POSITION": table, "COLOR_0": np.uint16([[65535, 13107, 1]] * 3)})
    tree["bufferViews"][0]["byteStride"] = 12
    tree["accessors"][0] |= {"type": "VEC3", "normalized": True}
    tree["accessors"].append(tree["accessors"][0] | {"type": "VEC2", "byteOffset": 8})
    tree["meshes"][0]["primitives"][0]["attributes"]["TEXCOORD_0"] = 2
    mesh = read("glb", glb(tree, buffer))
    assert mesh.verts.tolist() == [[1, 0, -1]] * 3
    expected = {"colors": torch.tensor([[1, 0.2, 1 / 65535]] * 3), "uv": torch.zeros(3, 2)}
    torch.testing.assert_close(mesh.vertex_data, expected, rtol=1e-6, atol=0)


def with_accessor(**fields):
    tree, buffer = gltf(PYRAMID)
    tree["accessors"][0] |= fields
    return glb(tree, buffer)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_accessor(sparse={"count": 1}), "sparse"),
        (with_accessor(count=2_000_000_000), "2,000,000,000 elements.*too short"),
        (glb(*gltf(PYRAMID, extensionsRequired=["KHR_draco_mesh_compression"])), "KHR_draco"),
        (glb(*gltf(PYRAMID | {"mode": 6})), "fans"),
        (glb(*gltf(PYRAMID | {"mode": 1})), "no triangles or points"),
        (glb(*gltf(PYRAMID, nodes=[{"mesh": 0, "children": [0]}])), "own ancestor"),
        (glb(*gltf(PYRAMID, nodes=[{"mesh": 0, "children": [1]}, {"mesh": 5}])), "uses mesh 5"),
        (glb(*gltf(PYRAMID, nodes=[{"mesh": 0, "children": [-1]}, {"mesh": 0}])), "uses node -1"),
        (glb(*gltf(PYRAMID, asset={"version": "1.0"})), "only glTF 2"),
        (glb(*gltf(PYRAMID))[:-1], "truncated"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_would_be_misread_is_refused(refusal, content, cause):
    refusal("glb", content, cause)


def test_broken_json_names_its_line(refusal):
    refusal("gltf", '{\n"asset": {},\n"nodes": [}', "JSON", 3)


def test_copies_count_against_the_limit(refusal):
    data = glb(*gltf(PYRAMID, nodes=[{"mesh": 0}] * 100, scenes=[{"nodes": list(range(100))}]))
    refusal("glb", data, "limit", max_unpacked_bytes=10_000)


def exported(kind):
    data = trimesh.Trimesh(VERTS, FACES, process=False).export(file_type=kind)
    return data.encode() if isinstance(data, str) else data


XAML = f"""<Page xmlns="urn:example"><GeometryModel3D><MeshGeometry3D Positions="{rows(VERTS)}"
Normals="{rows(VERTS)}" TriangleIndices="{rows(FACES)}"/></GeometryModel3D></Page>"""

STRUCTURE = """<Model_3dxml xmlns="urn:example"><ProductStructure root="1"><Reference3D id="1" name="all"/>
<ReferenceRep id="2" name="part" format="TESSELLATED" associatedFile="urn:3DXML:part.3DRep"/>
<InstanceRep id="3" name="copy"><IsAggregatedBy>1</IsAggregatedBy><IsInstanceOf>2</IsInstanceOf></InstanceRep>
</ProductStructure></Model_3dxml>"""
REPRESENTATION = f"""<XMLRepresentation xmlns="urn:example"><Root><Rep>
<Faces><Face triangles="{rows(FACES)}"/></Faces>
<VertexBuffer><Positions>{rows(VERTS)}</Positions><Normals>{rows(VERTS)}</Normals></VertexBuffer>
</Rep></Root></XMLRepresentation>"""
MANIFEST = "<Manifest><Root>all.3dxml</Root></Manifest>"


@pytest.mark.parametrize(
    ("extension", "content"),
    [
        ("3mf", lambda: exported("3mf")),
        ("dae", lambda: exported("dae")),
        ("zae", lambda: zipped({"a.dae": exported("dae")})),
        ("xaml", lambda: XAML),
        (
            "3dxml",
            lambda: zipped({"Manifest.xml": MANIFEST, "all.3dxml": STRUCTURE, "part.3DRep": REPRESENTATION}),
        ),
    ],
)
def test_trimeshs_other_formats_give_the_pyramid(read, extension, content):
    mesh = read(extension, content())
    assert (len(mesh.verts), mesh.verts[mesh.faces].tolist()) == (5, CORNERS.tolist())


def test_xml_that_would_be_misread_or_reach_other_files_is_refused(refusal):
    collada = exported("dae")
    refusal("dae", collada.replace(b"0.75", b"nan"), "NaN")
    refusal("dae", collada[:-40], "truncated")
    refusal("zae", zipped({"a.dae": b'<!DOCTYPE a [<!ENTITY b "c">]>' + collada}), "entities")


def test_a_missing_package_is_named(refusal, monkeypatch):
    monkeypatch.setattr(scenes, "find_spec", lambda module: None)
    refusal("dae", "<COLLADA/>", "pip install pycollada")
