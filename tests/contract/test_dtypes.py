"""Dtypes, autocast and memory layouts."""

import pytest
import torch
from torch.utils import _pytree

import workbench as wb
from tests.contract.operators import DEVICE, assert_identical, every_operator, inputs, results


@pytest.fixture(autouse=True)
def _repeatable():
    """These tests compare bits, and a GPU would add up each scatter in another order."""
    torch.use_deterministic_algorithms(DEVICE.type != "cpu")
    yield
    torch.use_deterministic_algorithms(False)


@every_operator
def test_float64_stays_and_float32_agrees_with_it(op):
    single = inputs(dtype=torch.float32)
    narrow, wide = results(op, *single), results(op, *(x.double() for x in single))
    assert {x.dtype for x in narrow} <= {torch.float32, torch.int64}
    assert {x.dtype for x in wide} <= {torch.float64, torch.int64}
    torch.testing.assert_close(narrow, wide, check_dtype=False, rtol=1e-5, atol=1e-5)


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_is_computed_in_float32_with_gradients_in_its_own_dtype(op, dtype):
    half = inputs(dtype=dtype)
    actual, expected = results(op, *half), results(op, *(x.float() for x in half))
    count = len(op(*half))
    assert_identical(actual[:count], expected[:count])
    # An argument that is used twice has its two gradients rounded before they are added.
    for gradient, exact in zip(actual[count:], expected[count:], strict=True):
        assert gradient.dtype == dtype
        assert (gradient - exact).abs().max() <= 2 * torch.finfo(dtype).eps * exact.abs().max()


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("given", [torch.float32, torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(op, dtype, given):
    verts, other = inputs(dtype=given)

    def run():
        packed = op.call(wb.MeshBatch([op.subject(verts)]), other[None])
        return results(op, verts, other), op(verts, other), _pytree.tree_leaves(packed)

    with torch.autocast(verts.device.type, dtype):
        actual = run()
    assert_identical(actual, run())


@every_operator
def test_default_dtype_changes_nothing(op):
    args = inputs(dtype=torch.float32)
    expected = results(op, *args)
    torch.set_default_dtype(torch.float64)
    try:
        assert_identical(results(op, *args), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@every_operator
def test_strided_input_gives_the_same_and_is_left_unchanged(op):
    dense = inputs(2)
    transposed = [x.permute(2, 1, 0).contiguous().permute(2, 1, 0) for x in dense]
    spaced = [x.repeat_interleave(2, -1)[..., ::2] for x in dense]
    for strided in (transposed, spaced):
        assert not any(x.is_contiguous() for x in strided)
        torch.testing.assert_close((results(op, *strided), op(*strided)), (results(op, *dense), op(*dense)))
        assert_identical(strided, inputs(2))
    expanded = [x[:1].expand(2, -1, -1) for x in dense]
    torch.testing.assert_close(op(*expanded), op(*(x.contiguous() for x in expanded)))
