"""What the analysis must be able to prove, and what it must not."""

import numpy as np
import pytest

from onnxmend.analysis import Varies, analyse, dims
from onnxmend.model.graphs import walk
from onnxmend.model.load import load_model
from onnxmend.model.profile import make_profile
from tests.harness import parse


def analysed(graph, low=None, high=None, **constants):
    """Facts by tensor name, and the analysis."""
    model = load_model(parse(graph, **constants))
    analysis = analyse(model, make_profile(None, low, None, high))
    values = [*model.graph.inputs, *(value for node in walk(model.graph) for value in node.outputs)]
    return {value.name: analysis[value] for value in values}, analysis


def ends(dim):
    return dims.low(dim), dims.high(dim)


def test_arithmetic_on_a_shape_vector():
    facts, _ = analysed(
        """m (float[n, 8, h, w] x) => (float[] y) {
            shape = Shape(x)
            batch = Slice(shape, zero, one)
            plane = Slice(shape, two, four)
            area = ReduceProd(plane)
            narrow = Cast<to = 6>(area)
            wide = Cast<to = 7>(narrow)
            wanted = Concat<axis = 0>(batch, rest, wide, two)
            y = Reshape(x, wanted)
        }""",
        zero=[0], one=[1], two=[2], four=[4], rest=[-1],
    )  # fmt: skip
    n, _, h, w = facts["x"].shape
    assert facts["y"].shape == (n, 4, h * w, 2)
    assert facts["wanted"].varies == Varies.WITH_SHAPES


def test_padding_to_a_multiple_in_floating_point():
    facts, _ = analysed(
        """m (float[h] x) => (int64[1] y) {
            shape = Shape(x)
            real = Cast<to = 1>(shape)
            blocks = Div(real, stride)
            whole = Ceil(blocks)
            padded = Mul(whole, stride)
            y = Cast<to = 7>(padded)
        }""",
        "x:100",
        "x:800",
        stride=np.float32(32),
    )
    (size,) = facts["y"].items
    assert size == 32 * dims.ceil_div(facts["x"].shape[0], 32)
    assert ends(size) == (128, 800)


def test_the_first_hundred_of_an_unknown_number_are_not_a_hundred():
    facts, _ = analysed(
        """m (bool[500] mask) => (int64[1, 100] y) {
            ["find"] found = NonZero(mask)
            y = Slice(found, start, end, axes)
        }""",
        start=[0], end=[100], axes=[1],
    )  # fmt: skip
    length = facts["y"].shape[1]
    assert ends(length) == (0, 100)
    assert [(each.from_data, each.source.name) for each in dims.symbols_in(length)] == [(True, "find")]


@pytest.mark.parametrize(("name", "shared"), [("batch", True), ('"?"', False), ("-1", False), ("unk", False)])
def test_only_a_meaningful_name_ties_two_inputs(name, shared):
    facts, _ = analysed(
        f"m (float[{name}] a, float[{name}] b) => (float[7] y) {{ y = Concat<axis = 0>(a, b) }}"
    )
    assert (facts["a"].shape == facts["b"].shape) == shared
    assert ends(facts["y"].shape[0]) == (2, dims.UNBOUNDED)


def test_an_if_joins_its_branches_unless_the_range_decides_it():
    graph = """m (float[n, 3] x) => (float[] y) {
        shape = Shape(x)
        rows = Gather(shape, zero)
        many = Greater(rows, two)
        y = If(many) <
            then_branch = t () => (float[] a) { a = Concat<axis = 0>(x, x) },
            else_branch = e () => (float[] b) { b = Identity(x) }
        >
    }"""
    undecided, _ = analysed(graph, "x:1x3", "x:4x3", zero=0, two=2)
    assert (ends(undecided["y"].shape[0]), undecided["y"].shape[1]) == ((1, 8), 3)
    decided, _ = analysed(graph, "x:3x3", "x:4x3", zero=0, two=2)
    assert decided["y"].shape == (2 * decided["x"].shape[0], 3)


def test_a_loop_keeps_grows_and_stacks():
    facts, _ = analysed(
        """m (float[n, 3] x) => (float[] same, float[] grown, float[] stacked) {
            same, grown, stacked = Loop(trips, yes, x, x) <
                body = b (int64 i, bool go, float[] p, float[] q)
                    => (bool on, float[] r, float[] s, float[] t) {
                    on = Identity(go)
                    r = Relu(p)
                    s = Concat<axis = 0>(q, x)
                    t = Neg(p)
                }
            >
        }""",
        trips=5,
        yes=True,
    )
    n = facts["x"].shape[0]
    assert [facts[name].shape for name in ("same", "grown", "stacked")] == [(n, 3), (6 * n, 3), (5, n, 3)]


def test_a_node_that_must_fail_is_recorded():
    graph = 'm (float[n, 6] x) => (float[] y) { ["flat"] y = Reshape(x, wanted) }'
    _, analysis = analysed(graph, "x:2x6", "x:4x6", wanted=[1, 6])
    assert [node.name for node in analysis.mismatches] == ["flat"]
    assert not analysed(graph, "x:1x6", "x:4x6", wanted=[1, 6])[1].mismatches


def test_constants_on_which_onnxruntime_would_end_the_process_are_left_alone():
    facts, _ = analysed(
        """m () => (int64[1] ratio, float[] distinct) {
            ratio = Div(one, zero)
            distinct = Unique<axis = 1>(empty)
        }""",
        one=[1], zero=[0], empty=np.zeros((0, 3), np.float32),
    )  # fmt: skip
    assert facts["ratio"].value is None and facts["distinct"].value is None
