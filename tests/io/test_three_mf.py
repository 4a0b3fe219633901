import contextlib
import random
import re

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
