"""Saving to NPZ."""

import io

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io.samples import FACES, VERTS, npz

pytestmark = pytest.mark.filterwarnings("error")


def rich_mesh(*batch_shape, dtype=torch.float32):
    verts = torch.rand(*batch_shape, 5, 3, dtype=dtype)
    verts[..., 2, 0] = torch.nan
    vertex_data = {
        "colors": torch.randint(255, (5, 4), dtype=torch.uint8),
        "verts": torch.rand(*batch_shape, 5, 2, 2).half(),
        "a/b\0%41 é\udcff.npy": torch.rand(5) > 0.5,
    }
    return wb.Mesh(
        verts,
        [*FACES[:4], [-1, 0, 5]],
        vertex_data=vertex_data,
        face_data={"material": torch.tensor([0, 1, -1, 0, 2**62]), "colors": torch.rand(5, 3) * 300},
        metadata={"material": ["oak\0", "\udcff"], "nothing": []},
        seams=[0, 1, 2, 3, 0],
        up_axis="z",
    )


def saved(mesh):
    file = io.BytesIO()
    wb.save(mesh, file, format="npz")
    return file.getvalue()


def assert_identical(a, b):
    tensors = [(each.verts, each.faces, each.seams, each.vertex_data, each.face_data) for each in (a, b)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0, equal_nan=True)
    assert (type(a), a.metadata, a.up_axis) == (type(b), b.metadata, b.up_axis)


@pytest.mark.parametrize(
    "make",
    [
        rich_mesh,
        lambda: rich_mesh(2, 3, dtype=torch.float64),
        lambda: wb.Mesh(torch.zeros(3, 3), [[0, 1, 2]]),  # Its vertices coincide, and it has no seams.
        lambda: wb.Mesh(torch.rand(0, 3)),
    ],
)
def test_a_mesh_comes_back_exactly(read, make):
    mesh = make()
    assert_identical(read("npz", saved(mesh)), mesh)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_batch_comes_back_item_by_item(read, count):
    batch = wb.MeshBatch([rich_mesh(), wb.examples.sphere(0), rich_mesh()][:count])
    back = read("npz", saved(batch))
    assert isinstance(back, wb.MeshBatch)
    for ours, original in zip(back, batch, strict=True):
        assert_identical(ours, original)


def test_numpy_reads_every_array_without_pickle():
    mesh = wb.Mesh(VERTS, FACES, vertex_data={"label": [1, 2, 3, 4, 5]})
    arrays = {
        name: array.tolist() for name, array in np.load(io.BytesIO(saved(mesh)), allow_pickle=False).items()
    }
    assert arrays.pop("workbench").startswith(b"{")
    assert arrays == {"verts": VERTS, "faces": FACES, "vertex_data/label": [1, 2, 3, 4, 5]}


def test_a_file_with_other_arrays_is_not_replaced(tmp_path):
    mesh, path = wb.Mesh(VERTS, FACES), tmp_path / "a.npz"
    own = dict(np.load(io.BytesIO(saved(mesh))))
    for data in npz(verts=VERTS, pose=np.eye(4)), npz(weights=np.ones(99)), npz(**own, pose=np.eye(4)):
        path.write_bytes(data)
        with pytest.raises(FileExistsError):
            wb.save(mesh, path)
        assert path.read_bytes() == data
    path.write_bytes(saved(wb.MeshBatch([mesh, mesh])))
    wb.save(mesh, path)
    assert wb.load(path).verts.tolist() == VERTS


def test_edited_arrays_that_no_longer_fit_are_refused(refusal):
    own = dict(np.load(io.BytesIO(saved(rich_mesh()))))
    refusal("npz", npz(**own | {"verts": np.ones((4, 3))}), "not those that wb.save wrote")
    refusal("npz", npz(**own | {"workbench": np.bytes_(b'{"version": 2}')}), "a later release")
