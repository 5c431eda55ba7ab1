import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxmend.model.graphs import remove_dead_code
from onnxmend.model.provenance import origin_of, rule_behind
from onnxmend.model.save import serialize_model
from onnxmend.rewriting import Decline, edit
from onnxmend.rewriting.declarations import redeclare
from onnxmend.rewriting.signals import NeedsOpset
from tests.harness import op_types, parse, run, workspace

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
GRAPH = 'm (float[n, 3, 4] x) => (float[n, 3, 4] y) { ["middle"] inner = Relu(x) y = Identity(inner) }'


def rewritten(build, opset=17):
    """The model with `build(g, x)` in place of its Relu."""
    work = workspace(parse(GRAPH, opset))
    (site,) = work.sites("Relu")
    with edit(work, site, "some-rule") as g:
        g.replace(site.node, build(g, g.input()))
    remove_dead_code(work.model.graph)
    return work


def result(work):
    redeclare(work)
    model = serialize_model(work.model)
    onnx.checker.check_model(model, full_check=True)
    return run(model, {"x": X})[0]


@pytest.mark.parametrize("opset", [10, 11, 13, 18, 21])
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (
            lambda g, x: x - x.mean(-1, keep=True) * x.sum(1).unsqueeze(1),
            X - X.mean(-1, keepdims=True) * X.sum(1)[:, None],
        ),
        (lambda g, x: g.op("Clip", x, -0.5, 0.5), X.clip(-0.5, 0.5)),
        (
            lambda g, x: g.op("Pad", x.slice(2, 1), [0, 0, 0, 0, 0, 1], 2.0),
            np.dstack([X[..., 1:], np.full((2, 3), 2)]),
        ),
        (lambda g, x: g.softmax(x, 1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        (lambda g, x: x.move_axis(0, -1).reshape(x.sizes), np.moveaxis(X, 0, -1).reshape(X.shape)),
        (lambda g, x: g.where(x > 0, 1 / x, -x), np.where(X > 0, 1 / X, -X)),
        (lambda g, x: g.stack([x.gather(i, 1) for i in (2, 0, 1)], 1), X[:, [2, 0, 1]]),
        (lambda g, x: g.loop(3, [x], lambda i, state: (None, [state[0] + x]))[0], 4 * X),
        (lambda g, x: g.branch(x.size(0) > 1, lambda: [x * 2], lambda: [x])[0], 2 * X),
    ],
)
def test_one_rewrite_is_valid_at_every_opset(build, expected, opset):
    np.testing.assert_allclose(result(rewritten(build, opset)), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "opset", "needed"),
    [
        (lambda g, x: g.op("Round", x), 10, 11),
        (lambda g, x: g.op("Clip", x, x.min(0, 1, 2)), 10, 11),
        (lambda g, x: g.op("Reshape", x, [-1, 3, 4], allowzero=1), 13, 14),
        (lambda g, x: g.maximum(x.cast(ir.DataType.INT32), 0), 11, 12),
        (lambda g, x: x + 1, 6, 7),
    ],
)
def test_a_form_that_the_opset_lacks_asks_for_the_first_that_has_it(build, opset, needed):
    with pytest.raises(NeedsOpset) as signal:
        rewritten(build, opset)
    assert signal.value.version == needed


def test_constants_are_folded_and_repeats_are_shared():
    work = rewritten(lambda g, x: (x * (g.const(2.0) + 1)) + (x * 3.0))
    assert op_types(serialize_model(work.model)) == ["Mul", "Add", "Identity"]
    assert len(work.model.graph.initializers) == 1


def test_new_nodes_know_their_origin_and_the_result_keeps_its_name():
    *made, _ = rewritten(lambda g, x: -(x + 1)).model.graph
    assert {(origin_of(node).name, rule_behind(node)) for node in made} == {("middle", "some-rule")}
    assert made[-1].outputs[0].name == "inner"


def test_an_output_replaced_by_an_input_keeps_both_names():
    work = workspace(parse("m (float[3] x) => (float[3] y) { y = Relu(x) }"))
    with edit(work, work.sites("Relu")[0], None) as g:
        g.replace(g.site.node, g.input())
    assert [(n.op_type, n.inputs[0].name, n.outputs[0].name) for n in work.model.graph] == [
        ("Identity", "x", "y")
    ]


def test_an_edit_that_stops_leaves_no_trace():
    work = workspace(parse(GRAPH))
    before = serialize_model(work.model)
    with pytest.raises(Decline), edit(work, work.sites("Relu")[0], None) as g:
        g.replace(g.site.node, g.loop(3, [g.input()], lambda i, state: (None, [state[0] * g.input()])))
        raise Decline("second thoughts")
    remove_dead_code(work.model.graph)
    assert serialize_model(work.model) == before
    assert len(work.model.graph.inputs[0].uses()) == 1


@pytest.mark.parametrize("build", [lambda g, x: x.sum(0), lambda g, x: x.slice(1, 1), lambda g, x: x > 0])
def test_a_replacement_of_another_shape_or_type_is_a_bug(build):
    with pytest.raises(AssertionError, match="was replaced by"):
        rewritten(build)


def test_a_number_that_its_type_cannot_hold_is_declined():
    with pytest.raises(Decline, match="int32 cannot hold"):
        rewritten(lambda g, x: x.cast(ir.DataType.INT32) + 2**40)


def test_scratch_memory_is_noted_and_then_refused():
    def build(g, x, side):
        g.account_for(x.sum(0, 1, 2).expand([side, side]))
        return x

    assert not rewritten(lambda g, x: build(g, x, 100)).notes
    assert "100 MB" in rewritten(lambda g, x: build(g, x, 5000)).notes[0]
    with pytest.raises(Decline, match="the limit is"):
        rewritten(lambda g, x: build(g, x, 50_000))
