"""Gathers, scatters, running sums and patterns, against onnxruntime."""

import numpy as np
import pytest

from onnxmend.lowerings import scatter
from onnxmend.model.profile import make_profile
from tests.harness import (
    Const,
    assert_lowers,
    assert_same_outputs,
    build,
    lacking,
    one_node,
    op_types,
    repaired,
)

SEEDS = range(12)


def draw(seed, lowest_rank=1):
    """A generator, a tensor, and some of its axes to leave open."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6, rng.integers(lowest_rank, 5))
    x = (rng.normal(size=shape) * 3).astype([np.float32, np.int32, np.int64][seed % 3])
    return rng, x, [axis for axis in range(x.ndim) if seed % 2 and rng.random() < 0.6]


def coordinates(rng, sizes, outer):
    return np.stack([rng.integers(-size, size, outer) for size in sizes], -1)


@pytest.mark.parametrize("seed", SEEDS)
def test_gather_elements(seed):
    rng, x, open_axes = draw(seed)
    axis = int(rng.integers(-x.ndim, x.ndim))
    shape = [rng.integers(1, size + 1) for size in x.shape]
    shape[axis] = 7
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape).astype([np.int32, np.int64][seed % 2])
    model, feed = one_node("GatherElements", x, indices, axis=axis, dynamic={0: open_axes, 1: open_axes})
    assert_lowers(model, feed, builds=seed == 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_gather_nd(seed):
    rng, x, open_axes = draw(seed)
    batch = int(rng.integers(x.ndim))
    sizes = x.shape[batch : rng.integers(batch, x.ndim) + 1]
    indices = coordinates(rng, sizes, (*x.shape[:batch], *rng.integers(1, 4, seed % 3)))
    assert_lowers(*one_node("GatherND", x, indices, batch_dims=batch, dynamic={0: open_axes}))


@pytest.mark.parametrize("seed", range(6))
def test_reverse_sequence(seed):
    rng, x, open_axes = draw(seed, 2)
    time = seed // 3
    lengths = rng.integers(1, x.shape[time] + 1, x.shape[1 - time])
    axes = {"time_axis": time, "batch_axis": 1 - time}
    assert_lowers(*one_node("ReverseSequence", x, lengths, dynamic={0: open_axes}, **axes))


@pytest.fixture(params=["comparing", "sorting"])
def method(request, monkeypatch):
    if request.param == "sorting":
        monkeypatch.setattr(scatter, "MOST_COMPARED_PAIRS", 0)


@pytest.mark.parametrize("seed", range(15))
def test_scatter_nd(seed, method):
    rng, x, open_axes = draw(seed)
    depth, outer = rng.integers(x.ndim) + 1, rng.integers(1, 4, seed % 4)
    indices = coordinates(rng, x.shape[:depth], outer)
    updates = (rng.normal(size=(*outer, *x.shape[depth:])) * 2).astype(x.dtype)
    options = {"reduction": ["none", "add", "mul", "max", "min"][seed % 5], "dynamic": {0: open_axes}}
    given = Const(indices) if seed % 10 < 2 else indices
    assert_lowers(*one_node("ScatterND", x, given, updates, opset=18, **options))


@pytest.mark.parametrize("seed", range(15))
def test_scatter_elements(seed, method):
    rng, x, open_axes = draw(seed)
    axis = int(rng.integers(-x.ndim, x.ndim))
    shape = [size if seed % 4 else rng.integers(1, size + 1) for size in x.shape]
    shape[axis] = 6
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape)
    updates = (rng.normal(size=shape) * 2).astype(x.dtype)
    options = {"reduction": ["none", "add", "mul", "max", "min"][seed % 5], "dynamic": {0: open_axes}}
    given = Const(indices) if seed % 10 < 2 else indices
    assert_lowers(*one_node("ScatterElements", x, given, updates, opset=18, axis=axis, **options))


@pytest.mark.parametrize("reduction", ["none", "add", "mul"])
def test_scatter_keeps_nan_and_infinity_in_place_and_takes_no_updates(reduction, method):
    x, updates = np.float32([1, np.inf, 3, 4, 5]), np.float32([np.nan, -np.inf, 2, 7])
    indices = np.int64([[0], [2], [4], [4]])
    model, feed = one_node("ScatterND", x, indices, updates, reduction=reduction, dynamic={1: [0], 2: [0]})
    profile = make_profile(None, "x1:0x1,x2:0", "x1:4x1,x2:4", "x1:9x1,x2:9")
    feeds = [feed, feed | {"x1": indices[:0], "x2": updates[:0]}]
    assert_same_outputs(model, repaired(model, lacking("ScatterND"), profile), feeds)


def test_scatter_of_booleans():
    x, updates = np.array([True, False, False]), np.array([False, True])
    assert_lowers(*one_node("ScatterElements", x, np.int64([0, 2]), updates))


def test_scatter_of_opset_9():
    model, feed = one_node("Scatter", np.float32([1, 2, 3]), np.int64([2]), np.float32([9]), opset=9)
    assert_lowers(model, feed, target="7.1")


def test_large_scatter_needs_no_matrix():
    rng = np.random.default_rng(0)
    x, updates = (rng.normal(size=(rows, 2)).astype(np.float32) for rows in (70_000, 5000))
    model, feed = one_node("ScatterND", x, rng.integers(0, 70_000, (5000, 1)), updates, reduction="add")
    assert "TopK" in op_types(assert_lowers(model, feed, target="7.1", builds=True))


@pytest.mark.parametrize("op_type", ["CumSum", "CumProd"])
@pytest.mark.parametrize("seed", range(8))
def test_cumulative(op_type, seed):
    rng, x, open_axes = draw(seed)
    axis = rng.integers(-x.ndim, x.ndim)
    options = {"exclusive": seed // 2 % 2, "reverse": seed // 4, "dynamic": {0: open_axes[:1]}}
    assert_lowers(*one_node(op_type, x, axis if seed in (2, 4) else Const(axis), opset=26, **options))


def test_long_running_sum_of_dynamic_length():
    x = np.random.default_rng(0).integers(0, 9, (2, 100_000)).astype(np.int32)
    model, feed = one_node("CumSum", x, Const(1), dynamic={0: [1]})
    profile = make_profile(None, "x0:2x1", "x0:2x100", "x0:2x100000")
    result = repaired(model, "7.1", profile)
    assert_same_outputs(model, result, [feed, {"x0": x[:, :1]}, {"x0": x[:, :77]}])
    assert build(result, profile).status == "built"


@pytest.mark.parametrize("seed", range(8))
def test_one_hot(seed):
    rng, x, open_axes = draw(seed)
    axis, indices = int(rng.integers(-x.ndim - 1, x.ndim + 1)), (x * 2).astype(np.int64)
    operands = (indices.astype(np.float32), Const(np.float32([4.5]))) if seed % 2 else (indices, Const(4))
    values = np.float32([-np.inf, 2])
    assert_lowers(*one_node("OneHot", *operands, values, axis=axis, dynamic={0: open_axes}))


@pytest.mark.parametrize("seed", range(8))
def test_trilu(seed):
    rng, x, open_axes = draw(seed, 2)
    x = [np.where(x > 1, np.inf, x).astype(np.float32), x.astype(np.int64), x > 0][seed % 3]
    k = [None, Const(rng.integers(-3, 4)), rng.integers(-3, 4), rng.integers(-3, 4, 1)][seed % 4]
    assert_lowers(*one_node("Trilu", x, k, upper=seed // 4, dynamic={0: open_axes}))


@pytest.mark.parametrize("options", [{}, {"k": 2}, {"k": -1, "dtype": 7, "dynamic": {0: [0, 1]}}])
def test_eye_like(options):
    assert_lowers(*one_node("EyeLike", np.zeros((3, 5), np.float32), **options))
