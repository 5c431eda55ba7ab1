import numpy as np
import pytest

from onnxmend.model.profile import ShapeRange
from tests.harness import assert_repairs, assert_same_outputs, op_types, parse, refused, repaired

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "four": np.int64(4),
    "ten": np.int64(10),
    "back": np.int64(-1),
    "cuts": np.int64([1, 3, 2]),
    "second": np.int64([1]),
    "nine": np.int64([1, 1, 1, 1, 1, 0, 0, 0, 1]),
    "yes": np.array(True),
}
RANGE = {"x": ShapeRange((3, 6), (4, 6), (7, 6))}
FEEDS = [
    {"x": np.random.default_rng(rows).normal(size=(rows, 6)), "p": position, "c": position > 0}
    for rows, position in [(3, 0), (4, -2), (7, 2)]
]


def model_of(nodes):
    return parse(f"model (float[N,6] x, int64 p, bool c) => (float[?,?] y) {{ {nodes} }}", **CONSTANTS)


def assert_exact(model, target="rtx"):
    result = repaired(model, target, RANGE)
    assert not [op for op in op_types(result) if "Sequence" in op or "Optional" in op]
    assert_same_outputs(model, result, FEEDS)
    return result


# Each makes a sequence `s` of matrices.
ALIKE = [
    "a = Relu(x) b = Neg(x) s = SequenceConstruct(x, a, b)",
    "s = SplitToSequence(x)",
    "s = SplitToSequence<axis=-1>(x)",
    "s = SplitToSequence<axis=1>(x, two)",
    "u = Unsqueeze(x, second) s = SplitToSequence<keepdims=0>(u)",
]
RAGGED = ["s = SplitToSequence<axis=1>(x, cuts)", "s = SplitToSequence<axis=1>(x, four)"]
FIXED_READERS = [
    "y = SequenceAt(s, one)",
    "y = SequenceAt(s, back)",
    "y = ConcatFromSequence<axis=1>(s)",
    "m = SequenceAt(s, zero) n = Exp(m) t = SequenceInsert(s, n) y = ConcatFromSequence<axis=-1>(t)",
    "m = SequenceAt(s, zero) n = Exp(m) t = SequenceInsert(s, n, back) y = ConcatFromSequence<axis=1>(t)",
    "t = SequenceErase(s) y = ConcatFromSequence<axis=1>(t)",
    "t = SequenceErase(s, zero) y = SequenceAt(t, zero)",
    "n = SequenceLength(s) f = Cast<to=1>(n) y = Mul(x, f)",
    """k = ReduceMax<keepdims=0>(x)
    t = SequenceMap(s, k) <body = b (float[?,?] m, float z) => (float[?,?] r) { r = Mul(m, z) }>
    y = ConcatFromSequence<axis=1>(t)""",
]
RUN_TIME_READERS = [
    "y = SequenceAt(s, p)",
    "y = ConcatFromSequence<axis=0>(s)",
    "t = ConcatFromSequence<axis=-2, new_axis=1>(s) y = Flatten(t)",
    "m = SequenceAt(s, zero) n = Exp(m) t = SequenceInsert(s, n, p) y = ConcatFromSequence<axis=1>(t)",
    "t = SequenceErase(s, p) y = ConcatFromSequence<axis=1>(t)",
]


@pytest.mark.parametrize("maker", ALIKE + RAGGED)
def test_fixed_positions(maker):
    for reader in FIXED_READERS:
        assert_exact(model_of(f"{maker} {reader}"))


@pytest.mark.parametrize("maker", ALIKE)
def test_run_time_positions(maker):
    for reader in RUN_TIME_READERS:
        assert_exact(model_of(f"{maker} {reader}"), "7.1")


@pytest.mark.parametrize("reader", FIXED_READERS[:2])
def test_chunks_of_a_dynamic_axis(reader):
    model = model_of(f"s = SplitToSequence(x, two) {reader}")
    assert_repairs(model, "sequence-operator", profile=RANGE, feeds=FEEDS)


def test_a_run_time_position_among_unlike_members_is_refused():
    reasons = [each.refusal for each in refused(model_of(f"{RAGGED[0]} y = SequenceAt(s, p)"), profile=RANGE)]
    assert "the members of the sequence are not proven to have one shape" in reasons


def loop(count, start, body, rest="y = ConcatFromSequence<axis=0>(t)"):
    return model_of(
        f"""all = SplitToSequence(x) n = SequenceLength(all) {start}
        t = Loop({count}, yes, s) <body = b (int64 i, bool go, seq(float[]) q) => (bool on, seq(float[]) r) {{
            on = Identity(go) {body}
        }}>
        {rest}"""
    )


@pytest.mark.parametrize("start", ["s = SequenceEmpty()", "s = SplitToSequence(x)"])
@pytest.mark.parametrize(
    "appends", ["r = SequenceInsert(q, m)", "e = Exp(m) h = SequenceInsert(q, m) r = SequenceInsert(h, e)"]
)
def test_appending_in_a_loop_becomes_a_scan_output(start, appends):
    model = loop("n", start, f"m = SequenceAt(all, i) {appends}")
    assert "Loop" in op_types(assert_repairs(model, "sequence-in-loop", profile=RANGE, feeds=FEEDS))


READS_ITS_OWN = "m = SequenceAt(q, back) e = Tanh(m) r = SequenceInsert(q, e)"


def test_a_loop_that_reads_its_sequence_is_unrolled():
    assert "Loop" not in op_types(assert_exact(loop("ten", "s = SequenceConstruct(x)", READS_ITS_OWN)))


def test_such_a_loop_of_dynamic_count_is_refused():
    found = refused(loop("n", "s = SequenceConstruct(x)", READS_ITS_OWN), profile=RANGE)
    assert "cannot be unrolled" in next(each.refusal for each in found if each.rule == "sequence-in-loop")


def test_a_sequence_through_an_if():
    model = model_of(
        """s = If(c) <then_branch = t () => (seq(float[]) a) { a = SequenceConstruct(x) },
                      else_branch = e () => (seq(float[]) b) { n = Neg(x) b = SequenceConstruct(x, n) }>
        y = SequenceAt(s, back)"""
    )
    assert_repairs(model, "sequence-in-if", profile=RANGE, feeds=FEEDS)


def test_an_optional_through_an_if():
    model = model_of(
        """o = If(c) <then_branch = t () => (optional(float[]) a) { n = Neg(x) a = Optional(n) },
            else_branch = e () => (optional(float[]) b) { b = Optional<type: type_proto = float[]>() }>
        has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[] u) { u = OptionalGetElement(o) },
                     else_branch = e () => (float[] v) { v = Relu(x) }>"""
    )
    assert_exact(model)


@pytest.mark.parametrize(
    "graph",
    [
        "m (seq(float[2]) b) => (float[2] y) { y = SequenceAt(b, zero) }",
        "m (optional(float[2]) b) => (float[2] y) { y = OptionalGetElement(b) }",
        "m (float[2] x) => (seq(float[2]) b) { b = SequenceConstruct(x) }",
    ],
)
def test_container_bindings_are_refused_with_advice(graph):
    (finding,) = [each for each in refused(parse(graph, **CONSTANTS)) if each.rule == "sequence-binding"]
    assert finding.node == "b"
    assert finding.advice.startswith("Export with")


def test_a_loop_over_unlike_members_is_unrolled():
    model = model_of(
        """s = SplitToSequence<axis=1>(x, nine) n = SequenceLength(s) h = ReduceMax<axes=[1]>(x)
        y = Loop(n, yes, h) <body = b (int64 i, bool go, float[?,?] a) => (bool on, float[?,?] r) {
            on = Identity(go) m = SequenceAt(s, i) t = ReduceSum(m, second) r = Add(a, t)
        }>"""
    )
    assert "Loop" not in op_types(assert_exact(model))


def test_appending_in_nested_loops():
    inner = """r = Loop(two, yes, q) <body = c (int64 j, bool g, seq(float[]) u) => (bool o, seq(float[]) v) {
        o = Identity(g) f = Cast<to=1>(j) e = Add(m, f) v = SequenceInsert(u, e) }>"""
    assert_exact(loop("n", "s = SequenceEmpty()", f"m = SequenceAt(all, i) {inner}"))
