"""The layouts of faces in array files, and the data that goes with them."""

import itertools

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io.samples import FACES, VERTS, npz, pt

V, F = np.array(VERTS), np.array(FACES)
COUNTED = np.column_stack([np.full(len(F), 3), F])
CORNERS = np.array(list(itertools.product([0.0, 1], repeat=3)))
SQUARES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
# The cube as six tetrahedra around its diagonal. Half of them are inside out.
TETRAHEDRA = np.array([np.cumsum([0, *steps]) for steps in itertools.permutations([1, 2, 4])])


@pytest.mark.parametrize(
    "arrays",
    [
        *({name: F} for name in ["cells", "triangles", "simplices", "elements", "polys", "tri", "indices"]),
        *({name: COUNTED.ravel()} for name in ["cells", "faces", "polys"]),
        {"cells": COUNTED},
        {"faces": COUNTED},
        {"faces": F.ravel()},
        {"face": F.T},
        {"face": F},
    ],
    ids=lambda arrays: "-".join(f"{name}{x.shape}" for name, x in arrays.items()),
)
def test_triangles_are_found_in_every_usual_layout(read, arrays):
    mesh = read("npz", npz(points=V, **arrays))
    assert (mesh.faces.tolist(), mesh.vertex_data, mesh.face_data) == (FACES, {}, {})


@pytest.mark.parametrize("count", [1, 3, 4])
def test_pytorch_geometrics_face_is_by_column_whatever_its_shape(read, count):
    data = pt({"pos": torch.tensor(V), "face": torch.tensor(F[:count].T)})
    assert read("pt", data).faces.tolist() == FACES[:count]


def test_polygons_of_mixed_sizes_carry_their_data_to_each_triangle(read):
    expected = [[0, 1, 4], [0, 1, 2], [0, 2, 3]]
    for arrays in {"cells": [3, 0, 1, 4, 4, 0, 1, 2, 3]}, {"triangle": [[0, 1, 4]], "quad": [[0, 1, 2, 3]]}:
        mesh = read("npz", npz(points=V, part=[7, 9], **arrays))
        assert (mesh.faces.tolist(), mesh.face_data["part"].tolist()) == (expected, [7, 9, 9])


@pytest.mark.parametrize("name", ["cells", "tetra", "elements", "faces"])
@pytest.mark.parametrize("scale", [[1, 1, 1], [1, 1, 0.01], [50, 1, 1]])
def test_tetrahedra_give_their_outer_surface(read, name, scale):
    flat = np.column_stack([np.full(6, 4), TETRAHEDRA]).ravel()
    for cells in TETRAHEDRA, flat:
        mesh = read("npz", npz(points=CORNERS * scale, owner=np.arange(6), **{name: cells}))
        surface = mesh.to_trimesh()
        assert (len(mesh.faces), surface.is_volume) == (12, True)
        assert surface.volume == pytest.approx(np.prod(scale))
        for face, owner in zip(mesh.faces.tolist(), mesh.face_data["owner"], strict=True):
            assert set(face) < set(TETRAHEDRA[owner])


def test_quadrilaterals_are_not_taken_for_tetrahedra(read):
    assert read("npz", npz(points=CORNERS, cells=SQUARES)).to_trimesh().volume == pytest.approx(1)
    twisted = CORNERS + np.random.default_rng(0).normal(0, 0.2, (8, 3))
    mesh = read("npz", npz(points=twisted, faces=np.vstack([SQUARES, SQUARES[:, ::-1]])))
    assert len(mesh.faces) == 24


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"cells": TETRAHEDRA[:1]}, "may be polygons or solids"),
        ({"cells": [[0, 1, 3, 2, 4, 5, 7, 6]]}, "may be polygons or solids"),
        ({"cells": [3, 0, 1, 2, 3, 0, 1]}, "where each face ends"),
        ({"connectivity": SQUARES.ravel()}, "where each face ends"),
        ({"tets": F}, "4 corners each"),
        ({"cells": F.T}, "transposing"),
        ({"cells": SQUARES + 1}, "count vertices from 1"),
    ],
)
def test_cells_that_may_be_something_else_are_refused(refusal, arrays, cause):
    refusal("npz", npz(points=CORNERS, **arrays), cause)


def test_a_clouds_own_labels_are_not_faces(read):
    for labels in {"cells": np.full(8, 3)}, {"face": np.arange(8)}, {"cells": CORNERS.astype(int)}:
        cloud = read("npz", npz(points=CORNERS, **labels))
        assert (cloud.faces, cloud.vertex_data.keys()) == (None, labels.keys())


def test_arrays_with_a_row_for_each_face_become_face_data(read):
    uv = CORNERS[SQUARES][..., :2]
    data = npz(
        verts=CORNERS,
        faces=SQUARES,
        face_colors=np.uint8([[255, 51, 0]] * 6),
        uv=uv,
        other=np.ones(7),
        empty=np.ones((6, 4, 0)),
    )
    mesh = read("npz", data)
    expected = {"colors": torch.tensor([[1, 0.2, 0]] * 12), "uv": mesh.verts[mesh.faces][..., :2].double()}
    torch.testing.assert_close(mesh.face_data, expected)
    mesh = read("npz", npz(verts=V, faces=F[:5], face_label=np.arange(5), label=np.arange(5)))
    assert (list(mesh.vertex_data), list(mesh.face_data)) == (["label"], ["face_label"])


def test_face_data_is_cut_with_the_padding_of_a_batch(read):
    faces, labels = np.stack([F, F]), np.arange(12).reshape(2, 6)
    faces[1, 2:] = -1
    padded = npz(verts=np.stack([V, V]), faces=faces, label=labels)
    listed = {"verts": [V, V], "faces": [F, F[:2]], "label": [labels[0], labels[1, :2]]}
    listed = pt({name: [torch.tensor(x) for x in items] for name, items in listed.items()})
    for batch in read("npz", padded), read("pt", listed):
        assert [mesh.face_data["label"].tolist() for mesh in batch] == [[0, 1, 2, 3, 4, 5], [6, 7]]
    shared = read("npz", npz(verts=np.stack([V, V]), faces=F, label=labels))
    assert shared[1].face_data["label"].tolist() == labels[1].tolist()


def test_a_stored_mesh_comes_back_whole(read):
    mesh = wb.Mesh(
        torch.tensor(VERTS),
        F[:5],
        vertex_data={"points": torch.rand(5, 3), "lengths": torch.arange(5), "rgb": torch.rand(5, 3) * 9},
        face_data={"material": torch.tensor([0, 1, 1, -1, 0]), "uv": torch.rand(5, 3, 2)},
        metadata={"material": ("wood", "steel")},
        seams=torch.tensor([0, 1, 2, 1, 4]),
    )
    batch = wb.MeshBatch([mesh, mesh])
    for found in [
        read("pt", pt(mesh)),
        read("pt", pt({"step": 3, "best": mesh})),
        read("pt", pt({"best": mesh, "last": wb.Mesh(V)}), key="best"),
        read("pt", pt(batch))[1],
        read("pt", pt({"batch": batch}))[1],
    ]:
        for name in "verts", "faces", "vertex_data", "face_data", "seams":
            torch.testing.assert_close(getattr(found, name), getattr(mesh, name), rtol=0, atol=0)
        assert found.metadata == mesh.metadata
