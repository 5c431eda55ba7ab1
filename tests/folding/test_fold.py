import numpy as np
import onnx
import pytest

from onnxmend.folding import fold
from onnxmend.folding.fold import MOST_TOTAL_GROWTH_BYTES, MOST_UNROLLED_TRIPS
from onnxmend.model.normal_form import separate_value_names
from onnxmend.model.profile import make_profile
from onnxmend.model.save import serialize_model
from onnxmend.rewriting.declarations import redeclare
from tests.analysis.graphs import random_case
from tests.harness import assert_same_outputs, op_types, parse, random_feed, workspace


def folded(model, profile=None, feeds=None):
    """Valid, with the same interface and the very same outputs."""
    work = workspace(model, profile=profile)
    separate_value_names(work.model, work.fresh_name)
    fold(work)
    redeclare(work)
    result = serialize_model(work.model)
    onnx.checker.check_model(result)
    assert [each.name for each in result.graph.output] == [each.name for each in model.graph.output]
    assert_same_outputs(model, result, feeds or [random_feed(model, profile)], tolerance=0)
    return result


@pytest.mark.parametrize("first", range(1000, 1030, 10))
def test_random_graphs(first):
    before = after = 0
    for case in map(random_case, range(first, first + 10)):
        before += len(op_types(case.model))
        after += len(op_types(folded(case.model, case.profile, case.feeds)))
    assert after < before / 2


def test_only_the_sizes_that_vary_are_still_computed():
    model = parse(
        """m (float[n, 4, 6] x) => (float[n, 24] y) {
            shape = Shape(x)
            tail = Slice(shape, one, three)
            area = ReduceProd(tail)
            wanted = Concat<axis = 0>(rest, area)
            y = Reshape(x, wanted)
        }""",
        one=[1], three=[3], rest=[-1],
    )  # fmt: skip
    assert op_types(folded(model)) == ["Reshape"]


BRANCHES = """m (float[n, 3] x) => (float[n, 3] y) {
    shape = Shape(x)
    rows = Gather(shape, zero)
    many = Greater(rows, two)
    y = If(many) <
        then_branch = t () => (float[] a) { root = Sqrt(four) a = Mul(x, root) },
        else_branch = e () => (float[] b) { b = Neg(x) }
    >
}"""


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (3, 4, ["Mul", "Identity"]),
        (1, 2, ["Neg", "Identity"]),
        (1, 4, ["Shape", "Gather", "Greater", "If", "Mul", "Neg"]),
    ],
)
def test_an_if_is_settled_where_the_range_decides_it_and_else_folded_inside(low, high, expected):
    model = parse(BRANCHES, zero=0, two=2, four=np.float32(4))
    assert op_types(folded(model, make_profile(None, f"x:{low}x3", None, f"x:{high}x3"))) == expected


def loop(trips, condition="Identity(go)"):
    return parse(
        f"""m (float[3] x) => (float[3] y, float[t, 3] rows) {{
            y, rows = Loop(trips, yes, x) <
                body = b (int64 i, bool go, float[3] p) => (bool on, float[3] q, float[3] row) {{
                    step = Cast<to = 1>(i)
                    q = Add(p, step)
                    row = Neg(q)
                    top = ReduceMax<keepdims = 0>(q)
                    on = {condition}
                }}
            >
        }}""",
        trips=trips, yes=True, two=np.float32(2),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("model", "additions"),
    [
        (loop(3), 3),
        (loop(1000, "Less(step, two)"), 3),
        (loop(MOST_UNROLLED_TRIPS + 1), None),
        (loop(3, "Less(top, two)"), None),
    ],
    ids=["counted", "ended by its counter", "long", "ended by the data"],
)
def test_only_a_short_constant_loop_is_unrolled(model, additions):
    operators = op_types(folded(model))
    assert ("Loop" in operators, operators.count("Add")) == (additions is None, additions or 1)


def test_functions_are_inlined_with_their_attributes():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 17, "own" : 1]>
        m (float[3] x) => (float[3] y) { y = own.Twice<slope = 0.5>(x) }
        <domain: "own", opset_import: ["" : 17, "own" : 1]>
        Twice <slope> (a) => (c) { b = own.Leak<slope: float = @slope>(a) c = own.Leak<slope = 0.25>(b) }
        <domain: "own", opset_import: ["" : 17]>
        Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    )
    result = folded(model, feeds=[{"x": np.float32([-8, 0, 8])}])
    assert (op_types(result), list(result.functions)) == (["LeakyRelu"] * 2, [])


@pytest.mark.parametrize("maker", ["ConstantOfShape(shape)", "Expand(one, shape)", "Tile(one, shape)"])
def test_a_large_constant_is_not_written_out(maker):
    graph = f"m (float[1] x) => (float[a, b] y) {{ big = {maker} twice = Add(big, big) y = Add(x, twice) }}"
    model = parse(graph, shape=[1000, 1000], one=np.ones((1, 1), np.float32))
    assert folded(model).ByteSize() < 2 * model.ByteSize()


def test_many_middling_constants_stay_within_one_allowance():
    steps = " ".join(f"c{i} = ConstantOfShape(shape) x{i + 1} = Add(x{i}, c{i})" for i in range(60))
    model = parse(f"m (float[1] x0) => (float[a] x60) {{ {steps} }}", shape=[50_000])
    assert folded(model).ByteSize() < MOST_TOTAL_GROWTH_BYTES + 2 * model.ByteSize()


def test_quantised_weights_stay_quantised():
    model = parse(
        """m (float[2, 2] x) => (float[2, 2] y) {
            real = DequantizeLinear(weights, scale)
            turned = Transpose(real)
            y = MatMul(x, turned)
        }""",
        weights=np.int8([[1, 2], [3, 4]]),
        scale=np.float32(0.5),
    )
    assert op_types(folded(model)) == ["DequantizeLinear", "Transpose", "MatMul"]


def test_random_numbers_are_not_constants():
    model = parse(
        "m (float[3] x) => (float[3] y) { r = RandomUniform<shape = [3], seed = 1.0>() y = Add(x, r) }"
    )
    assert "RandomUniform" in op_types(folded(model))


@pytest.mark.parametrize(
    ("node", "stays"),
    [
        ("Cast<to = 1>(x)", False),
        ("Slice(x, zero, far)", False),
        ("Pad(x, none)", False),
        ("Slice(x, last, before, zero, last)", True),
        ("Pad(x, shift)", True),
    ],
)
def test_a_node_goes_only_if_it_does_nothing(node, stays):
    model = parse(
        f"m (float[n] x) => (float[n] y) {{ same = {node} y = Neg(same) }}",
        zero=[0], far=[2**63 - 1], last=[-1], before=[-(2**63)], none=[0, 0], shift=[1, -1],
    )  # fmt: skip
    assert len(op_types(folded(model))) == 1 + stays
