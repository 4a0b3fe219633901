import pytest
import torch
from torch.testing import assert_close

import workbench as wb
from tests.compat import plain
from tests.compat.inputs import BOOK, NO_FACES, TETRAHEDRON, TheirMeshes, assert_same, rand
from workbench.compat.ops import SubdivideMeshes
from workbench.compat.structures import Meshes


@pytest.mark.parametrize("kind", [Meshes, TheirMeshes])
def test_a_ragged_batch_is_numbered_as_in_pytorch3d(kind):
    faces = [BOOK, NO_FACES, TETRAHEDRON, torch.tensor([[2, 2, 0]])]
    verts, feats = ([rand(n, width) for n in (7, 2, 4, 3)] for width in (3, 5))
    finer, finer_feats = SubdivideMeshes()(kind(verts, faces), torch.cat(feats))
    assert type(finer) is kind
    expected_verts, expected_faces = zip(*map(plain.subdivided, verts, faces), strict=True)
    assert_close(finer.faces_list(), expected_faces)
    assert_close(finer.verts_list(), expected_verts)
    assert_same(torch.cat(finer.verts_list()), torch.cat(expected_verts), verts)
    assert_same(finer_feats, torch.cat([values for values, _ in map(plain.subdivided, feats, faces)]), feats)


@pytest.mark.parametrize("shape", [(3, 6, 2), (18, 2)])
def test_faces_that_were_computed_once_serve_any_batch_of_that_mesh(shape):
    module, verts, feats = SubdivideMeshes(Meshes([rand(6, 3)], [BOOK])), rand(3, 6, 3), rand(*shape)
    finer, finer_feats = module(Meshes(verts, [BOOK] * 3), feats)
    assert_close(finer.faces_list(), [plain.subdivided(verts[0], BOOK)[1]] * 3)
    for found, given in (finer.verts_padded(), verts), (finer_feats, feats):
        assert_same(found, torch.stack([plain.subdivided(x, BOOK)[0] for x in given.view(3, 6, -1)]), given)
    assert list(module.state_dict()) == ["_subdivided_faces"]


def test_empty_meshes_stay_as_they_are():
    assert len(SubdivideMeshes()(Meshes([], []))) == 0
    empty = Meshes([rand(2, 3)], [NO_FACES])
    for module in SubdivideMeshes(), SubdivideMeshes(empty):
        assert_close(module(empty).verts_list(), empty.verts_list())


V = torch.rand(6, 3)
M = Meshes([V], [BOOK])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SubdivideMeshes(M)(Meshes([V], [TETRAHEDRON])), ValueError, "the very faces"),
        (lambda: SubdivideMeshes(M)(Meshes([V], [BOOK[:2]])), ValueError, "the very faces"),
        (lambda: SubdivideMeshes(M[:0]), ValueError, "no first mesh"),
        (lambda: SubdivideMeshes(Meshes([V[:5]], [BOOK])), wb.GeometryError, "index out of range"),
        (lambda: SubdivideMeshes()(Meshes([V / 0], [BOOK])), wb.GeometryError, "non-finite"),
        (lambda: SubdivideMeshes()(M, V[:5]), ValueError, r"feats must be a tensor of shape \(6, D\)"),
        (lambda: SubdivideMeshes()(M, V.long()), TypeError, "must be floats"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
