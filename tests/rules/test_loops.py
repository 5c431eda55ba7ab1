import numpy as np
import pytest

from onnxmend.model.profile import ShapeRange
from tests.harness import assert_repairs, assert_same_outputs, findings, op_types, parse, refused, repaired

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "twelve": np.int64(12),
    "endless": np.int64(2**63 - 1),
    "first": np.int64([0]),
    "limit": np.float32(40),
    "yes": np.array(True),
    "table": np.arange(36, dtype=np.float32).reshape(12, 3),
}
RANGE = {"x": ShapeRange((1, 3), (4, 3), (11, 3))}
FEEDS = [{"x": np.random.default_rng(rows).uniform(1, 2, (rows, 3))} for rows in (1, 2, 4, 11)]
COUNTED = "on = Identity(go) k2 = Identity(k)"


def loop(count, condition, body, start="zero", row="r = Relu(s2)"):
    """Carries a counter `k` and a vector `s`; the length of `x` is `n`."""
    stack, stacked, declared = (", z", ", float[] r", ", float[?,?] z") if row else ("", "", "")
    return parse(
        f"""model (float[N,3] x) => (float[3] y{declared}) {{
            sizes = Shape(x) n = Gather(sizes, zero) some = Greater(n, two) h = Gather(x, zero)
            last, y{stack} = Loop({count}, {condition}, {start}, h) <
            body = b (int64 i, bool go, int64 k, float[3] s) => (bool on, int64 k2, float[3] s2{stacked}) {{
                {body} {row}
            }}>
        }}""",
        **CONSTANTS,
    )


def assert_exact(model, rule, target="rtx"):
    assert findings(model, target, RANGE, rule)
    result = repaired(model, target, RANGE)
    assert_same_outputs(model, result, FEEDS)
    return result


CONDITIONS = [
    ("zero", "k2 = Add(k, one) on = Less(k2, n)"),
    ("zero", "k2 = Add(two, k) on = Greater(n, k2)"),
    ("one", "k2 = Add(k, two) on = LessOrEqual(k, n)"),
    ("n", "k2 = Sub(k, two) on = GreaterOrEqual(k2, zero)"),
    ("zero", "k2 = Add(k, one) a = Cast<to=1>(k2) b = Cast<to=1>(n) on = Less(a, b)"),
    ("zero", "k2 = Add(k, one) a = GreaterOrEqual(k2, n) on = Not(a)"),
    ("zero", "k2 = Add(k, two) a = Less(k2, twelve) b = Less(i, n) c = And(a, b) on = And(c, go)"),
    ("zero", "k2 = Identity(k) a = Shape(x) b = Gather(a, zero) c = Mul(i, two) on = Less(c, b)"),
]


@pytest.mark.parametrize("count", ['""', "endless", "n"])
@pytest.mark.parametrize(("start", "condition"), CONDITIONS)
def test_a_condition_on_counters_becomes_the_trip_count(count, start, condition):
    assert_exact(loop(count, "yes", f"{condition} s2 = Add(s, h)", start), "loop-trip-count")


def test_a_loop_that_may_not_start():
    model = loop('""', "some", f"{CONDITIONS[0][1]} s2 = Add(s, h)")
    assert_repairs(model, "loop-trip-count", profile=RANGE, feeds=FEEDS[2:])
    assert_same_outputs(*(cut(each) for each in (model, repaired(model, profile=RANGE))), FEEDS)


def cut(model):
    del model.graph.output[1:]
    return model


def test_the_placeholder_length_is_silent():
    model = loop('""', "yes", f"{CONDITIONS[0][1]} s2 = Add(s, h)")
    assert [each.severity for each in findings(model, "8.2", RANGE, "loop-trip-count")] == ["silent"]


UNTIL_LARGE = "k2 = Identity(k) s2 = Add(s, s) m = ReduceSum<keepdims=0>(s2) on = Less(m, limit)"


@pytest.mark.parametrize("target", ["rtx", "8.0", "8.2", "10.3"])
def test_a_plain_while_loop_is_left_alone(target):
    found = findings(loop("twelve", "yes", UNTIL_LARGE, row=""), target, RANGE)
    assert not [each for each in found if each.rule.startswith("loop-")]


def test_a_while_loop_runs_to_its_count_where_it_cannot_stop():
    assert "Loop" in op_types(
        assert_exact(loop("twelve", "yes", UNTIL_LARGE, row=""), "loop-condition", "7.1")
    )


def test_a_while_loop_with_no_count_is_refused_there():
    found = refused(loop('""', "yes", UNTIL_LARGE, row=""), "7.1", RANGE)
    assert "it is not proven to end within 10,000 iterations" in found[0].refusal


def test_a_body_that_reads_a_condition_it_is_not_given():
    assert_repairs(loop("n", '""', f"{COUNTED} s2 = Add(s, h)"), "loop-condition", profile=RANGE, feeds=FEEDS)


def test_the_iteration_number_without_a_trip_count():
    body = "k2 = Identity(k) f = Cast<to=1>(i) s2 = Add(s, f) on = Less(i, n)"
    assert_repairs(loop('""', "yes", body, row=""), "loop-counter", profile=RANGE, feeds=FEEDS)


def test_the_rank_of_the_iteration_number():
    assert_exact(loop("n", "yes", f"{COUNTED} v = Gather(x, i) s2 = Add(s, v)"), "loop-counter", "8.2")
    broadcast = loop("n", "yes", f"{COUNTED} f = Cast<to=1>(i) s2 = Add(s, f)")
    assert not findings(broadcast, "8.2", RANGE, "loop-counter")


def window(source, width="one"):
    return f"""{COUNTED} a = Unsqueeze(i, first) e = Add(a, {width}) w = Slice({source}, a, e, first)
        v = ReduceSum<keepdims=0>(w, first) s2 = Add(s, v)"""


def test_a_moving_window_becomes_a_gather():
    assert_repairs(loop("n", "yes", window("x")), "loop-slice", profile=RANGE, feeds=FEEDS)
    assert "Loop" in op_types(assert_exact(loop("n", "yes", window("table", "two")), "loop-slice"))


def test_a_window_that_runs_off_the_end_is_not_widened():
    assert "Loop" not in op_types(assert_exact(loop("twelve", "yes", window("table", "two")), "loop-slice"))
    assert_exact(loop("n", "yes", window("x", "two")), "loop-slice")


def test_a_window_that_is_a_scan_output_cannot_be_short():
    body = f"{COUNTED} s2 = Neg(s) a = Unsqueeze(i, first) e = Add(a, one) w = Slice(h, a, e)"
    model = loop("n", "yes", body, row="r = Relu(w)")
    assert_repairs(model, "loop-slice", profile=RANGE, feeds=FEEDS[:2])


@pytest.mark.parametrize(
    ("count", "body", "kept"),
    [
        ("n", f"{COUNTED} v = Gather(x, i) s2 = Mul(s, v)", "Scan"),
        ('""', f"{CONDITIONS[0][1]} v = Gather(x, k) s2 = Mul(s, v)", "Scan"),
        ("n", window("table", "two"), "Scan"),
        ("n", f"{COUNTED} v = ReduceMax<axes=[0], keepdims=0>(x) s2 = Mul(s, v)", "Loop"),
        ("n", f"{COUNTED} v = Gather(s, two) u = ReduceMean(s) d = Sub(s, u) s2 = Add(d, v)", "Loop"),
        ("twelve", f"{COUNTED} v = ReduceMax(s) s2 = Div(s, v)", None),
    ],
)
def test_bodies_without_gather_or_reduce(count, body, kept):
    result = assert_exact(loop(count, "yes", body), "loop-body-operator", "7.1")
    assert {"Loop", "Scan"} & set(op_types(result)) == {kept} - {None}


def test_a_body_that_can_be_neither_restated_nor_unrolled():
    found = refused(loop("n", "yes", f"{COUNTED} v = ReduceMax(s) s2 = Div(s, v)"), "7.1", RANGE)
    assert "the ReduceMax of 'v'" in next(each.refusal for each in found if each.rule == "loop-body-operator")


def scan(attributes, body="s2 = Add(s, v) r = Relu(s2)"):
    return parse(
        f"""model (float[N,3] x) => (float[3] y, float[?,?] z) {{
            h = Gather(x, zero) t = Transpose(x)
            y, z = Scan(h, t) <num_scan_inputs = 1, {attributes},
                body = b (float[3] s, float[3] v) => (float[3] s2, float[3] r) {{ {body} }}>
        }}""",
        **CONSTANTS,
    )


@pytest.mark.parametrize("target", ["rtx", "7.1"])
@pytest.mark.parametrize(
    "attributes",
    [
        "scan_input_axes = [-1]",
        "scan_input_axes = [1], scan_output_axes = [-1], scan_input_directions = [1]",
        "scan_input_axes = [-1], scan_output_directions = [1]",
    ],
)
def test_negative_axes_of_scan(attributes, target):
    assert_repairs(scan(attributes), "scan-form", target, profile=RANGE, feeds=FEEDS)


@pytest.mark.parametrize("target", ["rtx", "7.1"])
def test_a_scan_without_state(target):
    model = parse(
        """model (float[N,3] x) => (float[N,3] y) {
            y = Scan(x) <num_scan_inputs = 1, body = b (float[3] v) => (float[3] r) { r = Relu(v) }>
        }"""
    )
    assert_repairs(model, "scan-form", target, profile=RANGE, feeds=FEEDS)


def test_a_reduction_in_a_scan():
    model = scan("scan_input_axes = [1]", "m = ReduceSum(v) s2 = Add(s, m) r = Relu(s2)")
    assert_exact(model, "loop-body-operator", "7.1")


@pytest.mark.parametrize(("step", "severities"), [("Add(s, v)", []), ("MatMul(s, v)", ["silent"])])
def test_the_batched_scan_of_opset_8(step, severities):
    model = parse(
        f"""model (float[1,2,2] h, float[1,3,2,2] x) => (float[1,2,2] y) {{
            y = Scan("", h, x) <num_scan_inputs = 1,
                body = b (float[2,2] s, float[2,2] v) => (float[2,2] s2) {{ s2 = {step} }}>
        }}""",
        8,
    )
    assert [each.severity for each in findings(model, rule="scan-form")] == severities
