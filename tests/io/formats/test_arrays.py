import os

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io.samples import FACES, VERTS, npy, npz, pt

V, F = torch.tensor(VERTS), torch.tensor(FACES)
PADDED_VERTS = torch.stack([V, torch.cat([V[:3] + 1, torch.full((2, 3), torch.nan)])])
PADDED_FACES = torch.stack([F, torch.tensor([[0, 1, 3]] + [[-1] * 3] * 5)])
ITEMS = [(V, F), (V[:3] + 1, torch.tensor([[0, 1, 3]]))]

CLOUDS = {
    "float32": ("npy", npy(V)),
    "half": ("npy", npy(V.half())),
    "big-endian by column": ("npy", npy(np.asfortranarray(V.numpy().astype(">f8")))),
    "records": ("npy", npy(np.rec.fromarrays(V.T.numpy()[::-1], names="z,y,x"))),
    "any name": ("npz", npz(prediction=V, step=7, note="hello", settings={"pickled": 1})),
    "parameter": ("pt", pt(torch.nn.Parameter(V.bfloat16()))),
    "old format": ("pth", pt(V, _use_new_zipfile_serialization=False)),
}
MESHES = {
    "named": ("npz", npz(vertices=V, faces=F.numpy().astype(np.uint32))),
    "libigl": ("npz", npz(V=V, F=F.double())),
    "positional": ("npz", npz(arr_0=V, arr_1=F)),
    "beside samples": ("npz", npz(verts=V, triangles=F, points=np.zeros((9, 3)))),
    "pair": ("pt", pt((V, F))),
    "checkpoint": ("pt", pt({"step": 3, "model": {"verts": V, "bias": torch.ones(4)}, "faces": F})),
    "Mesh": ("pt", pt(wb.Mesh(V, F))),
}
BATCHES = {
    "padded": ("npz", npz(verts=PADDED_VERTS, faces=PADDED_FACES, num_verts=[5, 3])),
    "padded with zeros": (
        "pt",
        pt(
            {
                "verts": PADDED_VERTS,
                "faces": PADDED_FACES.clamp(min=0),
                "lengths": [5, 3],
                "num_faces": [6, 1],
            }
        ),
    ),
    "lists": ("pt", pt({"verts_list": [v for v, _ in ITEMS], "faces_list": [f for _, f in ITEMS]})),
    "pairs": ("pt", pt(ITEMS)),
    "MeshBatch": ("pt", pt(wb.MeshBatch(ITEMS))),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_an_array_of_points_is_a_cloud(read, name):
    cloud = read(*CLOUDS[name])
    assert (cloud.verts.tolist(), cloud.verts.dtype, cloud.faces) == (VERTS, torch.float32, None)
    assert not cloud.verts.requires_grad


@pytest.mark.parametrize("name", MESHES)
def test_vertices_and_faces_are_found_by_name_or_by_type(read, name):
    mesh = read(*MESHES[name])
    assert (mesh.verts.tolist(), mesh.faces.tolist(), mesh.vertex_data) == (VERTS, FACES, {})


@pytest.mark.parametrize("name", BATCHES)
def test_items_of_different_sizes_are_a_batch_without_their_padding(read, name):
    batch = read(*BATCHES[name])
    assert [(m.verts.tolist(), m.faces.tolist()) for m in batch] == [
        (v.tolist(), f.tolist()) for v, f in ITEMS
    ]
    assert wb.diagnose(batch).bad_items == [1]


def test_a_batch_with_one_topology_keeps_its_batch_dimension(read):
    mesh = read("npz", npz(verts=PADDED_VERTS, faces=F, error=np.ones((2, 5))))
    torch.testing.assert_close(mesh.verts, PADDED_VERTS, equal_nan=True)
    assert (mesh.faces.tolist(), mesh.vertex_data["error"].shape) == (FACES, (2, 5))
    with pytest.raises(ValueError, match="share their faces"):
        read("npy", npy(PADDED_VERTS), weld=True)


def test_one_far_item_makes_the_whole_batch_float64(read):
    verts = torch.stack([V.double() / 3, V.double() / 3 + 5e6])
    assert torch.equal(read("npy", npy(verts)).verts, verts)
    assert torch.equal(read("pt", pt(list(verts))).verts, verts.flatten(0, 1))


def test_other_arrays_and_columns_become_vertex_data(read):
    normals = torch.tensor([[0, 0.6, 0.8]] * 5)
    data = npz(
        points=torch.cat([V, normals], 1),
        rgb=np.uint8([[255, 51, 0]] * 5),
        label=np.arange(5),
        pose=np.eye(4),
    )
    expected = {"normals": normals, "colors": torch.tensor([[1, 0.2, 0]] * 5), "label": torch.arange(5)}
    torch.testing.assert_close(read("npz", data).vertex_data, expected)


def test_quads_become_triangles(read):
    mesh = read("npz", npz(verts=V, faces=[[0, 1, 2, 3], [0, 1, 4, -1]]))
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [0, 1, 4]]


def test_key_chooses_among_several_sets_of_positions(read, refusal):
    data = npz(pred_verts=V + 1, pred_faces=F[:2], gt_verts=V, gt_faces=F)
    refusal("npz", data, r"'pred_verts' \(5, 3\), 'gt_verts' \(5, 3\); choose one with key=")
    refusal("npz", data, "no array 'other'", key="other")
    mesh = read("npz", data, key="pred_verts")
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == ((V + 1).tolist(), FACES[:2])
    with pytest.raises(ValueError, match=r"a \.obj file has none"):
        read("obj", "v 0 0 0", key="verts")


def test_code_in_a_pickle_is_never_run(refusal, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    objects = np.array([MakesFolder()])
    refusal("npy", npy(objects), "could run code")
    refusal("npz", npz(verts=objects), "never read")
    refusal("pt", pt({"verts": V, "extra": MakesFolder()}), "mkdir.*could run code")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("extension", "content", "cause"),
    [
        ("npy", npy(V.T), "swap its last two axes"),
        ("npy", npy(PADDED_VERTS.mT), "swap its last two axes"),
        ("npy", npy(V[:, :2]), r"not \(5, 2\)"),
        ("npy", npy(np.zeros((40, 60))), r"not \(40, 60\)"),
        ("npy", npy(V > 0), "real numbers"),
        ("npy", npy(V)[:-1], "truncated"),
        ("npy", npy(V) + npy(V), "more bytes"),
        ("npy", npy(V).replace(b"(5, 3), }         ", b"(5000000000, 3), }"), "too short"),
        ("npz", npz(verts=V)[:-30], "truncated"),
        ("npz", npz(verts=V, faces=F + 1), "count vertices from 1"),
        ("npz", npz(verts=V, faces=F.T), "transposing"),
        ("npz", npz(verts=V, faces=F / 2), "not whole numbers"),
        ("npz", npz(verts=V, faces=PADDED_FACES), "does not fit"),
        ("npz", npz(verts=V, lengths=[2, 3]), "packed end to end"),
        ("npz", npz(verts=PADDED_VERTS, lengths=[5, 6]), "item 1 is said to have 6 vertices"),
        ("npz", npz(verts=PADDED_VERTS[None], lengths=[[5, 3]]), "padded batch must have shape"),
        ("pt", pt({"verts": PADDED_VERTS, "lengths": [torch.tensor(5)] * 2}), "array of 2 integers"),
        ("pt", pt(V)[:-30], "truncated"),
        ("pt", pt(torch.zeros(1, 3).expand(10**10, 3)), "limit"),
        ("pt", pt([{"verts": V, "a": V}, {"verts": V, "a": V[:, 0]}]), "one batch"),
        ("pt", "1 2 3", "not a file from"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_broken_or_ambiguous_file_names_the_cause(refusal, extension, content, cause):
    refusal(extension, content, cause)


def test_the_weights_in_a_checkpoint_are_not_taken_for_points(read, refusal):
    layer = torch.nn.Linear(3, 8)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(V).sum().backward()
    optimizer.step()
    checkpoint = {"model": torch.nn.Sequential(layer).state_dict(), "optimiser": optimizer.state_dict()}
    for content in checkpoint, checkpoint["model"], torch.nn.Conv2d(3, 4, 3, bias=False).state_dict():
        refusal("pt", pt(content), "no array that looks like positions")
    assert torch.equal(read("pt", pt(checkpoint), key="model/0.weight").verts, layer.weight)
    assert torch.equal(read("pt", pt(checkpoint | {"prediction": V})).verts, V)
