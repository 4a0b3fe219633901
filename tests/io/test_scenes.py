"""The scene formats that trimesh decodes."""

import io

import numpy as np
import pytest
import trimesh

from tests.io.samples import CORNERS, FACES, VERTS, rows, zipped
from workbench.io import scenes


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


def test_a_skinned_collada_mesh_is_refused_rather_than_dropped(refusal):
    refusal(
        "dae",
        exported("dae").replace(b"<instance_geometry", b'<instance_controller url="#a"/><instance_geometry'),
        "skinned",
    )


def collada_square(semantic, names, corner_values):
    """Two triangles on four vertices, with a value for each corner."""
    import collada

    document = collada.Collada()
    sources = [
        collada.source.FloatSource("xyz", np.ravel(VERTS[:4]), "XYZ"),
        collada.source.FloatSource("values", np.ravel(corner_values), names),
    ]
    inputs = collada.source.InputList()
    inputs.addInput(0, "VERTEX", "#xyz")
    inputs.addInput(1, semantic, "#values", set="0")
    geometry = collada.geometry.Geometry(document, "square", "square", sources)
    indices = np.column_stack([[0, 1, 2, 0, 2, 3], range(6)]).ravel()
    geometry.primitives.append(geometry.createTriangleSet(indices, inputs, "paint"))
    effect = collada.material.Effect("effect", [], "phong")
    material = collada.material.Material("material", "paint", effect)
    node = collada.scene.GeometryNode(geometry, [collada.scene.MaterialNode("paint", material, [])])
    document.scene = collada.scene.Scene("scene", [collada.scene.Node("node", [node])])
    document.scenes.append(document.scene)
    document.geometries.append(geometry)
    document.effects.append(effect)
    document.materials.append(material)
    document.write(file := io.BytesIO())
    return file.getvalue()


def test_welding_collada_keeps_uv_seams_and_face_colors(read):
    uv = np.arange(12).reshape(2, 3, 2) / 16
    mesh = read("dae", collada_square("TEXCOORD", "ST", uv))
    assert (len(mesh.verts), mesh.face_data["uv"].tolist()) == (4, uv.tolist())
    assert mesh.metadata == {"object": ("square",)}
    mesh = read("dae", collada_square("COLOR", "RGB", np.eye(3)[[0, 0, 0, 2, 2, 2]]))
    assert mesh.face_data["colors"].tolist() == [[1, 0, 0], [0, 0, 1]]
