"""COLLADA, 3DXML and XAML."""

import io

import numpy as np
import pytest
import trimesh

import workbench as wb
from tests.io.samples import CORNERS, FACES, VERTS, rows, zipped
from workbench.io import optional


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
    monkeypatch.setattr(optional, "find_spec", lambda module: None)
    refusal("dae", "<COLLADA/>", "pip install pycollada")


def source(name, values, parameters):
    accessor = "".join(f'<param name="{parameter}" type="float"/>' for parameter in parameters)
    return f"""<source id="{name}"><float_array>{" ".join(map(str, np.ravel(values)))}</float_array>
    <technique_common><accessor>{accessor}</accessor></technique_common></source>"""


def dae(verts, polygons, corner_data=None, node="", libraries=""):
    """One mesh of the material "oak". `corner_data` is a semantic, its parameters and its values."""
    sources, corners = source("xyz", verts, "XYZ"), np.concatenate(polygons)
    inputs = '<input semantic="VERTEX" source="#v" offset="0"/>'
    if corner_data:
        semantic, parameters, values = corner_data
        sources += source("data", values, parameters)
        inputs += f'<input semantic="{semantic}" source="#data" offset="1" set="0"/>'
        corners = np.column_stack([corners, range(len(corners))]).ravel()
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
    <library_effects><effect id="e"><profile_COMMON><technique><phong/></technique></profile_COMMON></effect>
    </library_effects><library_materials><material id="m" name="oak"><instance_effect url="#e"/></material>
    </library_materials><library_geometries><geometry id="g"><mesh>{sources}
    <vertices id="v"><input semantic="POSITION" source="#xyz"/></vertices><polylist material="s">{inputs}
    <vcount>{" ".join(str(len(x)) for x in polygons)}</vcount><p>{" ".join(map(str, corners))}</p></polylist>
    </mesh></geometry></library_geometries>{libraries}<library_visual_scenes><visual_scene id="all">
    <node name="floor">{node}<instance_geometry url="#g"><bind_material><technique_common>
    <instance_material symbol="s" target="#m"/></technique_common></bind_material></instance_geometry></node>
    </visual_scene></library_visual_scenes><scene><instance_visual_scene url="#all"/></scene></COLLADA>"""


def test_a_concave_collada_polygon_is_covered_exactly(read):
    outline = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
    mesh = read("dae", dae(np.pad(outline, [(0, 0), (0, 1)]), [range(8)]))
    assert mesh.to_trimesh().area == 5
    assert mesh.metadata == {"material": ("oak",), "object": ("floor",)}


def test_georeferenced_collada_keeps_its_digits(read):
    far = np.array([512_345.678, 5_403_210.123, 0])
    moved = dae(VERTS, FACES, node=f"<translate>{rows([far])}</translate>")
    for content in [dae(VERTS + far, FACES), moved]:
        mesh = read("dae", content)
        np.testing.assert_array_equal(mesh.verts[mesh.faces], CORNERS + far)


@pytest.mark.parametrize(
    ("declared", "encoding", "argument"),
    [
        ("Shift_JIS", "sjis", None),
        ("UTF-8", "utf-8", "sjis"),
        ("UTF-16", "utf-16", None),
        ("UTF-16", "utf-8", None),  # As .NET's StringWriter leaves it
        ("UTF-32", "utf-32", "utf-32"),
        (None, "sjis", "sjis"),
    ],
)
def test_xml_is_decoded_by_its_mark_its_declaration_or_the_argument(read, declared, encoding, argument):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    data = (declaration + dae(VERTS, FACES).replace("floor", "床")).encode(encoding)
    for suffix, content in [("dae", data), ("zae", zipped({"a.dae": data, "a.jpg": b"\xff\xd8\xff\0"}))]:
        assert read(suffix, content, encoding=argument).metadata["object"] == ("床",)


def test_xml_in_text_mode_is_not_decoded_again_by_its_declaration():
    text = '<?xml version="1.0" encoding="ISO-8859-1"?>' + dae(VERTS, FACES).replace("floor", "Tür")
    file = io.TextIOWrapper(io.BytesIO(text.encode("latin-1")), "latin-1")
    assert wb.load(file, format="dae").metadata["object"] == ("Tür",)


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-le", "cp037"])
def test_entities_in_an_archive_are_refused_whether_or_not_they_decode(refusal, encoding):
    document = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "oak">]>' + dae(VERTS, FACES)
    archive = zipped({"a.dae": document.encode(encoding)})
    refusal("zae", archive, "cannot be checked for XML entities.*encoding=")
    refusal("zae", archive, "declares XML entities", encoding=encoding)


def test_a_second_declaration_cannot_change_the_encoding_after_the_check(refusal):
    hidden = '<?xml version="1.0" encoding="utf-7"?><!DOCTYPE a [+ADwAIQBF-NTITY b "oak">]>'
    refusal("dae", '<?xml version="1.0"?>' + hidden + dae(VERTS, FACES), "damaged")


def test_welding_collada_keeps_uv_seams_and_face_colors(read):
    uv, square = np.arange(12).reshape(2, 3, 2) / 16, [[0, 1, 2], [0, 2, 3]]
    mesh = read("dae", dae(VERTS, square, ("TEXCOORD", "ST", uv)))
    assert (len(mesh.verts), mesh.face_data["uv"].tolist()) == (4, uv.tolist())
    mesh = read("dae", dae(VERTS, square, ("COLOR", "RGB", np.eye(3)[[0, 0, 0, 2, 2, 2]])))
    assert mesh.face_data["colors"].tolist() == [[1, 0, 0], [0, 0, 1]]
    mesh = read("dae", dae(VERTS, square, ("COLOR", "RGB", np.eye(3)[[0, 1, 2, 0, 2, 1]])))
    assert mesh.vertex_data["colors"].tolist() == np.eye(3)[[0, 1, 2, 1]].tolist()


def test_collada_that_would_lose_parts_is_refused(refusal):
    morph = """<library_controllers><controller id="c"><morph source="#g">
    <source id="t"><IDREF_array>g</IDREF_array><technique_common><accessor><param name="MORPH_TARGET"/>
    </accessor></technique_common></source>{}<targets><input semantic="MORPH_TARGET" source="#t"/>
    <input semantic="MORPH_WEIGHT" source="#w"/></targets></morph></controller></library_controllers>"""
    controller = morph.format(source("w", [1], ["MORPH_WEIGHT"]))
    refusal("dae", dae(VERTS, FACES, node='<instance_controller url="#c"/>', libraries=controller), "morphed")
    holes = dae(VERTS, FACES[:1]).replace("polylist", "polygons").replace("</p>", "</p><ph/>")
    refusal("dae", holes, "holes")
