"""Elementwise operators and reductions against onnxruntime, or NumPy where it has no kernel."""

import numpy as np
import onnx
import pytest

from tests.harness import Const, assert_lowers, build, one_node, op_types, parse, refused, repaired, run

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
TARGETS = ["rtx", "8.2"]
ODD_FLOATS = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.5,
    -2.5,
    0.49999997,
    -0.50000006,
    8388609,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
]


def integers(dtype, shape=(6, 8), seed=0):
    """Of every magnitude, with the type's ends among them."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(seed)
    numbers = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    numbers >>= rng.integers(0, limits.bits, shape).astype(dtype) * (rng.random(shape) < 0.5)
    ends = np.array([limits.min, limits.max, 0, 1], dtype)[: numbers.size]
    numbers.flat[rng.choice(numbers.size, len(ends), replace=False)] = ends
    return numbers


def assert_exact(model, feed, target):
    """Bit for bit, apart from which NaN. A target may hand back a wider type, or a signed one."""
    result = repaired(model, target)
    for want, got in zip(run(model, feed), run(result, feed), strict=True):
        np.testing.assert_array_equal(
            got.view(want.dtype) if _is_pattern(want, got) else got, want, strict=False
        )
        assert got.shape == want.shape
    return result


def _is_pattern(want, got):
    return (want.dtype.kind, got.dtype.kind) == ("u", "i") and want.itemsize == got.itemsize


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_bitwise_operators(dtype, target):
    for op_type in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        assert_exact(*one_node(op_type, integers(dtype), integers(dtype, (8,), 1), opset=18), target)
    assert_exact(*one_node("BitwiseNot", integers(dtype), opset=18), target)


@pytest.mark.parametrize("mask", [0, 15, -1, -16, 0xFF00, 0b101101, 0x55555555, 2**31 - 1, -(2**31)])
def test_bitwise_operators_with_a_constant(mask):
    for op_type, dtype in (("BitwiseAnd", np.int64), ("BitwiseOr", np.int32), ("BitwiseXor", np.int32)):
        assert_exact(*one_node(op_type, Const(dtype(mask)), integers(dtype), opset=18), "8.2")


def test_a_low_mask_is_one_remainder():
    model, feed = one_node("BitwiseAnd", integers(np.int64), Const(np.int64(2**32 - 1)), opset=18)
    result = assert_exact(model, feed, "rtx")
    assert len(op_types(result)) <= 6
    assert build(result).status == "built"
    assert any("more than 32 bits" in each.refusal for each in refused(model, "8.2"))


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_shifts(dtype, direction):
    x, width = integers(dtype, (12, 1)), np.iinfo(dtype).bits
    amounts = np.arange(-2, width + 3).astype(dtype)
    for target in TARGETS:
        assert_exact(*one_node("BitShift", x, amounts, direction=direction, opset=28), target)
    for amount in (dtype(0), dtype(3), np.array([1, width - 1], dtype)):
        assert_exact(*one_node("BitShift", x, Const(amount), direction=direction, opset=28), "rtx")


def test_a_shift_beyond_int32_is_refused_where_int64_is_narrowed():
    model, _ = one_node("BitShift", np.int64([1]), Const(np.int64(40)), direction="LEFT", opset=28)
    assert "more than 32 bits" in refused(model, "8.2")[0].refusal


def bit_cast(x, dtype):
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return one_node("BitCast", x, to=to, opset=26)


@pytest.mark.parametrize(
    ("real", "whole"), [(np.float16, np.uint16), (np.float32, np.int32), (np.float32, np.uint32)]
)
def test_bit_casts(real, whole):
    with np.errstate(over="ignore"):
        bits = np.concatenate([integers(whole, 4000), np.array(ODD_FLOATS).astype(real).view(whole)])
    numbers = bits.view(real)
    ordinary = ~np.isnan(numbers)
    for target in TARGETS:
        assert_exact(*bit_cast(numbers[ordinary], whole), target)
        model, feed = bit_cast(bits, real)
        (got,) = run(assert_exact(model, feed, target), feed)
        assert (np.signbit(got) == np.signbit(numbers))[ordinary].all()


def test_a_bit_cast_of_float64_is_refused():
    assert "32 of the 64 bits" in refused(bit_cast(np.ones(2), np.int64)[0])[0].refusal
    assert_exact(*bit_cast(integers(np.int64, 500), np.float64), "rtx")


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_mod_of_integers(dtype, fmod):
    x, y = integers(dtype, (40, 1)), integers(dtype, 40, 1)
    y = y[(y != 0) & (y.astype(object) != -1)]
    model, feed = one_node("Mod", x, y, fmod=fmod)
    (got,) = run(repaired(model, "8.2"), feed)
    np.testing.assert_array_equal(got.astype(dtype), np.fmod(x, y) if fmod else np.mod(x, y))


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_mod_of_floats_is_exact(dtype, fmod):
    x = np.array([*np.random.default_rng(0).normal(0, 300, 40), 1, 0, -0.0, np.inf, np.nan], dtype)[:, None]
    y = np.array([0.1, -0.1, 3, -7.5, 2e-3, 0, np.inf, -np.inf, np.nan], dtype)
    assert_exact(*one_node("Mod", x, y, fmod=fmod, opset=28), "8.2" if fmod else "rtx")


@pytest.mark.parametrize("divisor", [1, -4])
def test_mod_by_a_power_of_two_is_short_and_has_no_limit(divisor):
    x = np.float32([*ODD_FLOATS, -1e-20, 1e20, -77.25])
    result = assert_exact(*one_node("Mod", x, Const(np.float32(divisor)), fmod=1), "8.2")
    assert len(op_types(result)) < 12


def test_mod_of_floats_gives_nan_rather_than_a_wrong_number():
    model, feed = one_node("Mod", np.float32([1e20]), np.float32([3]), opset=28)
    assert np.isnan(run(repaired(model), feed)[0]).all()


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("Round", {}), ("Sign", {}), ("IsNaN", {})]
    + [("IsInf", {"detect_negative": n, "detect_positive": p}) for n in (0, 1) for p in (0, 1)],
)
def test_tests_and_rounding_of_floats(op_type, attributes):
    x = np.float32([*ODD_FLOATS, *np.arange(-4, 4, 0.25)])
    assert op_type not in op_types(assert_exact(*one_node(op_type, x, opset=11, **attributes), "7.1"))


@pytest.mark.parametrize("op_type", ["GreaterOrEqual", "LessOrEqual", "Xor"])
def test_comparisons(op_type):
    for x in (
        [np.array([False, True])] if op_type == "Xor" else [np.float32(ODD_FLOATS), np.int32([-1, 0, 5])]
    ):
        assert_lowers(*one_node(op_type, x[:, None], x))


def test_cast_like():
    assert_lowers(*one_node("CastLike", np.float32([1.7, -2.7]), np.int32([0])))


@pytest.mark.parametrize("op_type", ["Equal", "Greater", "Less"])
def test_comparisons_without_booleans(op_type):
    x = np.float32([*ODD_FLOATS[:-1], np.finfo(np.float32).max, 1e-40])
    result = assert_exact(*one_node(op_type, *np.meshgrid(x, x), opset=11), "6.0")
    assert "Cast" not in op_types(result)


def test_selection_without_booleans():
    graph = """g (float[1,4] a, float[1,4] b) => (float[1,4] y) {{
        p = Less(a, b)  q = Greater(a, zero)  r = Not(q)  s = And(p, r)  c = Or(s, q)
        z = {}(b)  y = Where(c, a, z) }}"""
    feed = {"a": np.float32([[-np.inf, -1, np.inf, -2]]), "b": np.float32([[np.inf, -np.inf, 0, -3]])}
    assert_exact(parse(graph.format("Neg"), 9, zero=np.float32(0)), feed, "6.0")
    assert any(
        "NaN" in each.refusal for each in refused(parse(graph.format("Log"), 9, zero=np.float32(0)), "6.0")
    )


@pytest.mark.parametrize("op_type", ["Abs", "Neg", "Sign", "Relu", "ArgMax", "ArgMin"])
def test_integers_never_pass_through_a_float(op_type):
    x = np.array([[2**30 + 1, -(2**30) - 1, 0], [2**30 + 2, -(2**30) - 2, 0], [2**30 + 2, 5, 0]], np.int32)
    assert op_type not in op_types(assert_exact(*one_node(op_type, x, opset=14), "7.1"))


def test_integer_powers():
    base, exponent = np.int32([[-3], [-1], [0], [1], [2], [7]]), np.arange(11)
    assert_exact(*one_node("Pow", base, exponent), "8.2")
    assert_exact(*one_node("Pow", base[[0, 1, 3, 4]], np.int32([-1, -2, -101])), "8.2")
    assert_exact(*one_node("Pow", base[1:4], np.int32([100, 101])), "8.2")
    assert op_types(assert_exact(*one_node("Pow", base, Const(np.float32(5))), "8.2")) == ["Mul"] * 3
    assert_exact(*one_node("Pow", np.float32([-1.5, 2]), np.int64([3, -2])), "8.2")
    assert (
        "fractional" in refused(one_node("Pow", np.int32([4]), Const(np.float32(0.5)))[0], "8.2")[0].refusal
    )


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3, 4)), ((5, 1, 2, 3), (4, 3, 2)), ((3,), (3, 2)), ((2, 3), (3,))]
)
def test_integer_products(shapes):
    left, right = (np.random.default_rng(0).integers(-20000, 20000, shape, np.int32) for shape in shapes)
    assert "MatMul" not in op_types(assert_exact(*one_node("MatMul", left, right), "rtx"))


def test_a_product_of_small_integers_stays_a_matmul():
    model = parse(
        "g (uint8[2,50] a) => (int32[2,3] y) { b = Cast<to=6>(a)  y = MatMul(b, w) }",
        w=np.full((50, 3), -127, np.int32),
    )
    assert "MatMul" in op_types(assert_exact(model, {"a": integers(np.uint8, (2, 50))}, "rtx"))


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_positions_of_extremes(op_type, keepdims):
    rng = np.random.default_rng(0)
    for shape, axis, last in [((7,), 0, 0), ((7,), -1, 1), ((3, 5), 1, 1), ((4, 2, 1, 2, 3), 0, 0)]:
        x = rng.integers(0, 3, shape).astype(np.float32)
        model, feed = one_node(
            op_type, x, axis=axis, keepdims=keepdims, select_last_index=last, dynamic={0: [0]}
        )
        assert_lowers(model, feed, target="8.2")


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"])
def test_reductions_over_axes_that_the_run_decides(op_type, keepdims):
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    model, feed = one_node(op_type, x, np.int64([0, 1]), keepdims=keepdims, opset=18)
    result = assert_lowers(model, feed, target="rtx", builds=op_type == "ReduceSum")
    for axes in ([2, 0], [-1, 1]):
        (want,), (got,) = (run(each, feed | {"x1": axes}) for each in (model, result))
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def test_log_sum_exp_keeps_its_axes_and_does_not_overflow():
    x = np.float32([[500, 501], [-np.inf, -np.inf], [0, -np.inf]])
    result = assert_lowers(*one_node("ReduceLogSumExp", x, Const([1]), keepdims=0, opset=18), target="10.3")
    assert "ReduceLogSumExp" not in op_types(result)
