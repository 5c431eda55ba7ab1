import numpy as np
import pytest

from onnxmend.model.profile import ShapeRange
from tests.harness import (
    assert_repairs,
    assert_same_outputs,
    build,
    findings,
    op_types,
    parse,
    random_feed,
    refused,
    repaired,
)

RNG = np.random.default_rng(0)
CONSTANTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "last": np.int64([-1]),
    "rows": np.int64([-1, 8]),
    "w": RNG.normal(size=(8, 8)).astype(np.float32),
    "bias": RNG.normal(size=8).astype(np.float32),
}
LENGTHS = {"x": ShapeRange((2, 1, 8), (2, 3, 8), (2, 5, 8))}


def branches(then, otherwise, outputs="a", others="b"):
    first, second = (", ".join(f"float[] {name}" for name in names) for names in (outputs, others))
    return (
        f"<then_branch = t () => ({first}) {{ {then} }}, else_branch = e () => ({second}) {{ {otherwise} }}>"
    )


def by_length(then, otherwise, rest, output="float[?,?] y"):
    return parse(
        f"""model (float[2,T,8] x) => ({output}) {{
            t = Shape<start=1, end=2>(x)
            c = Equal(t, one)
            q = If(c) {branches(then, otherwise)}
            {rest}
        }}""",
        **CONSTANTS,
    )


def squeezed(rest, output="float[?,?] y"):
    return by_length("a = Squeeze(x, one)", "b = Identity(x)", rest, output)


@pytest.mark.parametrize(
    "rest",
    [
        "y = Reshape(q, rows)",
        "m = MatMul(q, w) s = Add(m, bias) p = Softmax(s) y = Reshape(p, rows)",
        "s = Shape(q) n = Gather(s, last) k = Concat<axis=0>(last, n) y = Reshape(q, k)",
    ],
)
def test_a_squeeze_that_makes_no_difference_is_removed(rest):
    assert "If" not in op_types(assert_repairs(squeezed(rest), "if-rank-mismatch", profile=LENGTHS))


@pytest.mark.parametrize("target", ["rtx", "8.2", "7.1"])
@pytest.mark.parametrize(
    "rest",
    [
        "m = Add(q, x) y = Reshape(m, rows)",
        "m = Softmax<axis=1>(q) y = Reshape(m, rows)",
        "m = Transpose(q) y = Reshape(m, rows)",
    ],
)
def test_a_squeeze_that_makes_a_difference_keeps_it(rest, target):
    pinned = {"x": ShapeRange(*[(2, 5, 8)] * 3)}
    result = assert_repairs(squeezed(rest), "if-rank-mismatch", target, profile=LENGTHS)

    assert build(result, pinned).status == "built"


def test_a_branch_that_a_later_node_cannot_take_is_dropped():
    model = squeezed("y = Gemm(q, w)")
    result = repaired(model)
    assert "If" not in op_types(result)
    assert_same_outputs(model, result, [random_feed(model, LENGTHS, "min")])


def test_a_second_if_that_restores_the_axis():
    restore = branches("u = Unsqueeze(q, one)", "v = Relu(q)", "u", "v")
    rest = f"s = Shape(q) r = Shape(s) flat = Equal(r, two) y = If(flat) {restore}"
    assert_repairs(squeezed(rest, "float[?,?,?] y"), "if-rank-mismatch", profile=LENGTHS)


def test_more_ifs_than_the_engine_has_rounds():
    layers = "".join(
        f"""t{i} = Shape<start=1, end=2>(x{i}) c{i} = Equal(t{i}, one)
        q{i} = If(c{i}) {branches(f"a = Squeeze(x{i}, one)", f"b = Identity(x{i})")}
        x{i + 1} = Reshape(q{i}, back) """
        for i in range(66)
    )
    model = parse(f"m (float[2,T,8] x0) => (float[?,?,?] x66) {{ {layers} }}", back=[2, -1, 8], **CONSTANTS)
    assert "If" not in op_types(repaired(model))


def test_a_rank_that_reaches_an_output_is_refused():
    (finding,) = refused(squeezed("y = Relu(q)", "float[] y"), profile=LENGTHS)
    assert (finding.rule, finding.node) == ("if-rank-mismatch", "q")
    assert "'y'" in finding.refusal


def test_a_range_that_decides_the_condition():
    longer = {"x": ShapeRange((2, 2, 8), (2, 3, 8), (2, 5, 8))}
    assert_repairs(squeezed("y = Relu(q)", "float[?,?,?] y"), "if-failing-branch", profile=longer)


def test_a_branch_for_one_size_is_made_valid_for_all():
    then = "k = Concat<axis=0>(two, t, last) r = Reshape(x, k) s = Squeeze(r, one) a = Unsqueeze(s, one)"
    model = by_length(then, "b = Relu(x)", "y = Neg(q)", "float[?,?,?] y")
    pinned = {"x": ShapeRange(*[(2, 5, 8)] * 3)}
    result = assert_repairs(model, "if-failing-branch", profile=LENGTHS, rtx_rejects=False)
    assert (build(model, pinned).status, build(result, pinned).status) == ("rejected", "built")


def by_flag(then, otherwise, outputs="a", others="b"):
    results = [f"y{index}" for index in range(len(outputs))]
    return parse(
        f"""model (bool c, float[4,8] x, int64[2] i) => ({", ".join(f"float[?,?] {y}" for y in results)}) {{
            {", ".join(results)} = If(c) {branches(then, otherwise, outputs, others)}
        }}""",
        **CONSTANTS,
    )


def flag_feeds(taken=(1, 2), otherwise=(1, 2)):
    x = RNG.normal(size=(4, 8))
    return [{"c": True, "x": x, "i": taken}, {"c": False, "x": x, "i": otherwise}]


def test_a_branch_that_can_never_run_is_dropped():
    model = by_flag("a = Relu(x)", "k = Concat<axis=0>(two, two) b = Reshape(x, k)")
    assert_repairs(model, "if-failing-branch", feeds=flag_feeds()[:1])


@pytest.mark.parametrize("target", ["7.0", "7.1"])
def test_the_unwanted_branch_cannot_fail_when_both_run(target):
    model = by_flag("k = Div(two, i) a = Gather(x, k) ", "b = Slice(x, zero, two, zero)")
    result = repaired(model, target)
    assert "If" not in op_types(result)
    assert_same_outputs(model, result, flag_feeds(otherwise=(0, 0)))
    model = by_flag("a = Gather(x, i)", "b = Slice(x, zero, two, zero)")
    assert_same_outputs(model, repaired(model, target), flag_feeds(otherwise=(99, -99)))


@pytest.mark.parametrize("target", ["rtx", "8.0", "8.2"])
def test_sizes_that_follow_from_the_shapes(target):
    model = by_length("a = ReduceMax<axes=[2]>(x)", "b = Relu(x)", "y = Neg(q)", "float[?,?,?] y")
    assert_repairs(model, "if-branch-sizes", target, profile=LENGTHS)
    assert not findings(model, "10.3", LENGTHS, "if-branch-sizes")


@pytest.mark.parametrize(("target", "ifs"), [("8.2", 1), ("8.6", 2)])
def test_outputs_that_the_parser_would_mix_up(target, ifs):
    model = by_flag("d = Relu(x) a = Neg(d)", "b = Abs(x) f = Exp(x)", "ad", "bf")
    assert op_types(assert_repairs(model, "if-output-order", target, feeds=flag_feeds())).count("If") == ifs
    assert not findings(model, "9.0", rule="if-output-order")


def test_outputs_in_order_are_left_alone():
    model = by_flag("a = Relu(x) d = Neg(x)", "b = Abs(x) f = Exp(x)", "ad", "bf")
    assert not findings(model, "8.2", rule="if-output-order")
