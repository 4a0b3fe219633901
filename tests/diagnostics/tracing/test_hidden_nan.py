"""NaN and infinity that `trace_nan` could overlook: in arguments, beside other NaN, and in rejected input."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb
from tests.diagnostics.tracing.test_trace_nan import nan_error

pytestmark = pytest.mark.filterwarnings("error:trace_nan")

NAN, INF = math.nan, math.inf
aten = torch.ops.aten


def with_inf(*shape):
    x = torch.rand(shape)
    x.view(-1)[0] = INF
    return x


def statistics():
    return torch.zeros(3), torch.ones(3)


IN_PLACE_CALLS = {
    "BatchNorm1d": lambda: nn.BatchNorm1d(3)(with_inf(4, 3)),
    "BatchNorm2d": lambda: nn.BatchNorm2d(3, momentum=None)(with_inf(2, 3, 2, 2)),
    "InstanceNorm1d": lambda: nn.InstanceNorm1d(3, track_running_stats=True)(with_inf(2, 3, 4)),
    "declared": lambda: aten._native_batch_norm_legit(
        with_inf(4, 3), None, None, *statistics(), True, 0.1, 1
    ),
    "statistics alone": lambda: torch.batch_norm_update_stats(with_inf(4, 3), *statistics(), 0.1),
    "the variance of one": lambda: torch.batch_norm(
        torch.ones(1, 3), None, None, *statistics(), True, 0.1, 1, False
    ),
    "renorm": lambda: F.embedding(torch.tensor([0]), with_inf(2, 3), max_norm=1.0),
    "out": lambda: torch.cumsum(x := torch.tensor([INF, -INF]), 0, out=x),
    "foreach": lambda: torch._foreach_mul_([torch.ones(2), with_inf(3)], [1.0, 0.0]),
    "a product in place": lambda: torch.ones(2, 2).addmm_(with_inf(2, 2), torch.zeros(2, 2)),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", IN_PLACE_CALLS)
def test_an_operator_that_writes_to_its_arguments_is_blamed(name, mode):
    with mode():
        error = nan_error(IN_PLACE_CALLS[name])
    assert error.filename == __file__
    assert not any(x.isnan().any() for x in error.inputs if isinstance(x, torch.Tensor))


def test_a_batch_norm_names_the_channel_and_the_source_of_the_infinity():
    def step():
        x = torch.tensor([[1.0, 100], [2, 3]]).exp()
        nn.BatchNorm1d(2)(x)

    error = nan_error(step)
    assert (error.op, error.indices[:, 1].unique().tolist()) == ("native_batch_norm", [1])
    assert "came from exp" in str(error)


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad])
@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_an_old_nan_in_one_parameter_hides_no_new_one_in_another(optimizer, options):
    parameters = [nn.Parameter(torch.tensor(values)) for values in ([NAN, 1], [1.0, 1, 1])]
    parameters[0].grad, parameters[1].grad = torch.ones(2), torch.tensor([1.0, 1, INF])
    warnings.filterwarnings("ignore", "trace_nan")  # The old one may get its warning first.
    assert nan_error(optimizer(parameters, **options).step).indices.tolist() == [[2]]


ROW_WISE_CALLS = {
    "sum": lambda x: x.sum(1),
    "product": lambda x: x @ torch.ones(2),
    "softmax": lambda x: x.softmax(1),
    "cumulative sum in place": lambda x: x.cumsum_(1),
    "layer norm": lambda x: F.layer_norm(x, (2,)),
    "accumulation": lambda x: torch.zeros(3).index_put_((torch.arange(3)[:, None].expand(3, 2),), x, True),
}


@pytest.mark.parametrize("name", ROW_WISE_CALLS)
def test_an_old_nan_in_one_row_hides_no_new_one_in_another(name):
    old, new = (torch.tensor([[NAN, NAN], [1, 2], last]) for last in ([3, 4], [INF, -INF]))
    assert nan_error(lambda: ROW_WISE_CALLS[name](new)).indices[:, 0].unique().tolist() == [2]
    expected = ROW_WISE_CALLS[name](old.clone())
    with wb.trace_nan(), wb.trace_nan(enabled=False):
        old = old * 1
        with wb.trace_nan():
            torch.testing.assert_close(ROW_WISE_CALLS[name](old), expected, equal_nan=True)


def test_looking_twice_at_a_random_operator_draws_nothing_more():
    def run():
        torch.manual_seed(1)
        return torch.native_dropout(torch.tensor([NAN, 1, 2, 3]), 0.5, True)[0], torch.rand(3)

    with pytest.warns(RuntimeWarning, match="was given a NaN"), wb.trace_nan():
        actual = run()
    torch.testing.assert_close(actual, run(), equal_nan=True)


def test_a_nan_out_of_a_higher_order_operator():
    cond = torch.ops.higher_order.cond
    error = nan_error(
        lambda: cond(torch.tensor(True), lambda x: x.log(), lambda x: x.exp(), (-torch.ones(1),))
    )
    assert (error.op, error.indices.tolist()) == ("cond", [[0]])


def input_error(code):
    with pytest.raises(wb.GeometryError) as caught, wb.trace_nan():
        code()
    assert "trace_nan" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize("backend", ["cpu", "portable"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_refused_infinity_is_traced_to_the_search_that_lacked_neighbors(backend, mode):
    def step():
        points = torch.rand(4, 3, requires_grad=True)
        dists = wb.knn(points, points, 5).dists
        features = nn.Linear(5, 3)(dists)
        wb.knn(features, features, 2)

    with wb.use_backend(backend), mode():
        error = input_error(step)
    parts = (
        "an infinity",
        "came from wb.knn.",
        "dists = wb.knn(points, points, 5)",
        "Lower k",
        "\nGive lengths",
    )
    assert [part for part in parts if part not in str(error)] == []
    assert (error.indices, "NaN" in str(error)) == ([0, 1, 2, 3], False)


def test_a_nan_from_a_missing_neighbor_is_traced_to_the_search():
    error = nan_error(lambda: wb.ball_query(torch.eye(3), torch.eye(3), 0.5, 2).dists * 0)
    assert "came from wb.ball_query." in str(error)


@pytest.mark.parametrize(
    "call",
    [
        lambda verts: wb.edge_loss((verts, [[0, 1, 2]])),
        lambda verts: wb.taubin_smooth(wb.MeshBatch([(verts, torch.tensor([[0, 1, 2]]))])),
        lambda verts: wb.chamfer(torch.ones(2, 3), verts),
        lambda verts: wb.gather(verts, [[0]]),
        lambda verts: torch.vmap(wb.estimate_normals)(verts[None]),
        lambda verts: wb.compat.ops.knn_points(verts[None], verts[None]),
    ],
    ids=["loss", "smoothing", "chamfer", "gather", "vmap", "compat"],
)
def test_every_input_error_says_what_the_values_are_and_where_they_came_from(call):
    assert "came from div, which computed div(1, 0)" in str(
        input_error(lambda: call(torch.ones(3, 3) / torch.eye(3)))
    )
    infinite, nan = with_inf(3, 3), with_inf(3, 3) * 0
    assert "infinity was there before tracing began" in str(input_error(lambda: call(infinite)))
    assert "NaN that no traced operator made" in str(input_error(lambda: call(nan)))


def test_padding_is_not_taken_for_the_refused_values():
    points = torch.tensor([[[INF], [NAN]]])
    assert "NaN" not in str(input_error(lambda: wb.knn([[0.0]], points, 1, points_lengths=[1])))
