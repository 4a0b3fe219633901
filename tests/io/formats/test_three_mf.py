import contextlib
import random
import re

import numpy as np
import pytest

import workbench as wb
from tests.io.samples import zipped

MESH = """<mesh><vertices><vertex x="0" y="0" z="0"/><vertex x="1" y="0" z="0"/><vertex x="0" y="1" z="0"/>
</vertices><triangles><triangle v1="0" v2="1" v3="2"/></triangles></mesh>"""
TRIANGLE = f'<object id="1" name="world">{MESH}</object>'
ITEM = '<item objectid="1"/>'


def model(resources, build=""):
    spaces = 'xmlns="urn:core" xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06"'
    return f"<model {spaces}><resources>{resources}</resources><build>{build}</build></model>".encode()


def package(resources, build=""):
    return zipped({"3D/3dmodel.model": model(resources, build)})


def uses(tag, number, heights, more=""):
    moves = (f'transform="1 0 0 0 1 0 0 0 1 0 0 {z}"' for z in heights)
    return "".join(f'<{tag} objectid="{number}" {move} {more}/>' for move in moves)


def assembly(number, components):
    return f'<object id="{number}"><components>{components}</components></object>'


def test_every_copy_is_there_in_the_files_order(read):
    stack = assembly(2, uses("component", 1, range(12)))
    mesh = read("3mf", package(TRIANGLE + stack, uses("item", 2, range(0, 144, 12), 'partnumber="A"')))
    assert mesh.verts[mesh.faces][:, 0, 2].tolist() == list(range(144))


def test_a_component_is_placed_before_its_assembly_is(read):
    turn = '<item objectid="2" transform="1 0 0 0 0 1 0 -1 0 5 0 0"/>'  # y becomes z, and z becomes -y.
    mesh = read("3mf", package(TRIANGLE + assembly(2, uses("component", 1, [2])), turn))
    assert mesh.verts.tolist() == [[5, -2, 0], [6, -2, 0], [5, -2, 1]]


def test_objects_may_lie_in_other_parts_of_the_archive(read):
    there = 'p:path="/3D/Objects/a.model"'
    files = {
        "_rels/.rels": b'<Relationships><Relationship Type="x/3dmodel" Target="/top.model"/></Relationships>',
        "top.model": model(assembly(1, uses("component", 1, [3], there)), ITEM + uses("item", 1, [7], there)),
        "3D/Objects/A.model": model(TRIANGLE, ITEM),
    }
    assert read("3mf", zipped(files)).verts[:, 2].tolist() == [3] * 3 + [7] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
def test_names_are_decoded_as_the_xml_declares(read, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + model(TRIANGLE, ITEM).decode()
    archive = zipped({"3D/3dmodel.model": text.replace("world", "世界").encode(encoding)})
    assert read("3mf", archive).metadata["object"] == ("世界",)


def test_defects_are_kept(read):
    mesh = read("3mf", package(TRIANGLE.replace('x="1"', 'x="NaN"').replace('v3="2"', 'v3="3"'), ITEM))
    assert (mesh.verts.isnan().nonzero().tolist(), mesh.faces.tolist()) == ([[1, 0]], [[0, 1, 3]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (package(TRIANGLE, ITEM + '<item objectid="9"/>'), "object '9', which .* does not define"),
        (package(TRIANGLE + assembly(2, '<component objectid="9"/>'), uses("item", 2, [0])), "object '9'"),
        (package(TRIANGLE, ITEM + uses("item", 1, [0], 'p:path="/gone.model"')), "gone.model"),
        (package(assembly(1, '<component objectid="1"/>'), ITEM), "component of itself"),
        (package(TRIANGLE * 2, ITEM), "defined twice"),
        (package(TRIANGLE.replace(MESH, MESH * 2), ITEM), "second mesh"),
        (package('<object id="1"/>', ITEM), "neither vertices"),
        (package(TRIANGLE.replace(' v3="2"', ""), ITEM), "line 2: the attribute 'v3' is missing"),
        (package(TRIANGLE.replace('x="1"', 'x="1,5"'), ITEM), "line 1: .*'1,5'"),
        (package(TRIANGLE, '<item objectid="1" transform="1 0 0"/>'), "12 numbers"),
        (zipped({"3D/3dmodel.model": model(TRIANGLE)[:-9]}), "truncated"),
        (zipped({"3D/3dmodel.model": b'<!DOCTYPE a [<!ENTITY b "c">]>' + model(TRIANGLE)}), "entities"),
        (zipped({"a.png": b"pixels"}), "not a 3MF"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_would_lose_geometry_is_refused(refusal, content, cause):
    refusal("3mf", content, cause)


def test_nested_copies_count_against_the_limit(refusal):
    levels = "".join(assembly(n + 1, uses("component", n, range(10))) for n in range(1, 12))
    refusal("3mf", package(TRIANGLE + levels, uses("item", 12, [0])), "limit", max_unpacked_bytes=100_000)


def test_mutated_attributes_give_a_mesh_or_a_file_format_error(read):
    rng = random.Random(0)
    text = model(TRIANGLE + assembly(2, uses("component", 1, [1, 2])), uses("item", 2, [3]))
    values = [match.span() for match in re.finditer(rb'(?<=[" ])\d+(?=[" ])', text)]
    loaded = 0
    for _ in range(200):
        start, end = rng.choice(values)
        value = rng.choice([b"", b"2", b"-1", b"nan", b"inf", b"1e308", b"9" * 30, b"x", b"<"])
        with contextlib.suppress(wb.FileFormatError):
            loaded += (
                len(read("3mf", zipped({"3D/3dmodel.model": text[:start] + value + text[end:]})).faces) > 0
            )
    assert 20 < loaded < 180


def requiring(namespace):
    required = f'<model xmlns:e="{namespace}" requiredextensions="p e" '.encode()
    return zipped({"3D/3dmodel.model": model(TRIANGLE, ITEM).replace(b"<model ", required)})


def test_a_required_extension_must_be_known(read, refusal):
    assert (
        len(read("3mf", requiring("http://schemas.microsoft.com/3dmanufacturing/material/2015/02")).faces)
        == 1
    )
    refusal("3mf", requiring("urn:acme:lattice"), "urn:acme:lattice")
    beams = '<b:beamlattice xmlns:b="urn:beams"/></mesh>'
    refusal("3mf", package(TRIANGLE.replace("</mesh>", beams), ITEM), "urn:beams")


def stacked(*properties, more=""):
    """Object 1, with a triangle at each height from 0 up, which has these further attributes."""
    levels = range(len(properties))
    verts = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for z in levels for x, y in [(0, 0), (1, 0), (0, 1)])
    faces = "".join(
        f'<triangle v1="{3 * z}" v2="{3 * z + 1}" v3="{3 * z + 2}" {properties[z]}/>' for z in levels
    )
    mesh = f"<mesh><vertices>{verts}</vertices><triangles>{faces}</triangles></mesh>"
    return f'<object id="1" {more}>{mesh}</object>'


def prusa_project(key, value, last=1):
    solid = '<metadata type="volume" key="volume_type" value="ModelPart"/>'
    settings = f"""<config><object id="1"><metadata type="object" key="name" value="clip"/>
    <volume firstid="0" lastid="0">{solid}</volume>
    <volume firstid="1" lastid="{last}"><metadata type="volume" key="{key}" value="{value}"/></volume>
    <volume firstid="2" lastid="2">{solid}</volume></object></config>"""
    return zipped(
        {"3D/3dmodel.model": model(stacked("", "", ""), ITEM), "Metadata/Slic3r_PE_model.config": settings}
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            ("volume_type", kind)
            for kind in ["NegativeVolume", "ParameterModifier", "SupportBlocker", "SupportEnforcer"]
        ),
        ("modifier", "1"),
    ],
)
def test_prusaslicers_helper_volumes_are_left_out(read, key, value):
    mesh = read("3mf", prusa_project(key, value))
    assert (mesh.verts[:, 2].tolist(), mesh.faces.tolist()) == ([0] * 3 + [2] * 3, [[0, 1, 2], [3, 4, 5]])
    assert mesh.metadata == {"object": ("clip",)}


def test_settings_that_do_not_fit_their_mesh_are_refused(refusal):
    refusal("3mf", prusa_project("volume_type", "NegativeVolume", last=7), "does not have")


@pytest.mark.parametrize("subtype", ["negative_part", "modifier_part", "support_blocker"])
@pytest.mark.parametrize("helper", [1, 3], ids=["shared mesh", "own mesh"])
def test_bambus_helper_parts_are_left_out(read, subtype, helper):
    parts = assembly(2, uses("component", helper, [5]) + uses("component", 1, [7]))
    settings = f"""<config><object id="2"><part id="{helper}" subtype="{subtype}"/>
    <part id="1" subtype="normal_part"/></object></config>"""
    resources = TRIANGLE + TRIANGLE.replace('id="1"', 'id="3"') + parts
    files = {
        "3D/3dmodel.model": model(resources, uses("item", 2, [0])),
        "Metadata/model_settings.config": settings,
    }
    assert read("3mf", zipped(files)).verts[:, 2].tolist() == [7] * 3


def test_curas_helper_objects_are_left_out(read):
    flag = '<metadatagroup><metadata name="cura:anti_overhang_mesh">True</metadata></metadatagroup>'
    mesh = read(
        "3mf", package(TRIANGLE + f'<object id="2">{flag}{MESH}</object>', ITEM + uses("item", 2, [4]))
    )
    assert mesh.verts[:, 2].tolist() == [0] * 3


GROUPS = """<basematerials id="5"><base name="PLA" displaycolor="#FF0000"/>
<base name="PETG" displaycolor="#00FF00"/>
</basematerials><colorgroup id="6"><color color="#0000FF"/><color color="#FFFFFF"/></colorgroup>
<texture2dgroup id="7"><tex2coord u="0" v="0"/><tex2coord u="1" v="0"/><tex2coord u="0" v="1"/>
</texture2dgroup>"""


def test_materials_and_colors_become_face_data(read):
    mesh = read(
        "3mf", package(GROUPS + stacked("", 'p1="0"', 'pid="6" p1="0"', more='pid="5" pindex="1"'), ITEM)
    )
    assert (mesh.face_data["material"].tolist(), mesh.metadata) == ([1, 0, -1], {"material": ("PLA", "PETG")})
    assert mesh.face_data["colors"].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    blended = read("3mf", package(GROUPS + stacked('pid="6" p1="0" p2="1" p3="1"'), ITEM))
    assert blended.vertex_data["colors"].tolist() == [[0, 0, 1], [1, 1, 1], [1, 1, 1]]


def test_uvs_stay_on_their_corners_in_a_mirrored_copy(read):
    mirror = '<item objectid="1" transform="1 0 0 0 1 0 0 0 -1 0 0 0"/>'
    mesh = read("3mf", package(GROUPS + stacked('pid="7" p1="0" p2="1" p3="2"'), ITEM + mirror))
    np.testing.assert_array_equal(mesh.face_data["uv"], mesh.verts[mesh.faces][..., :2])
    assert mesh.to_trimesh().face_normals[:, 2].tolist() == [1, -1]
