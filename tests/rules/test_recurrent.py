import numpy as np
import onnx
import pytest

from onnxmend.model.profile import ShapeRange
from tests.harness import (
    Const,
    assert_lowers,
    assert_repairs,
    assert_same_outputs,
    findings,
    one_node,
    op_types,
    parse,
    repaired,
    run,
)

GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}
TIME, BATCH, FEATURES, HIDDEN = 5, 3, 2, 4


def layer(op_type, given="BLHCP", seed=0, dtype=np.float32, batch=BATCH, dynamic=None, **attributes):
    """`given` picks among the bias, the lengths, the two initial states and the peepholes."""
    rng = np.random.default_rng(seed)
    ways, width = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[op_type] * HIDDEN

    def normal(*shape):
        return rng.normal(size=shape).astype(dtype)

    optional = {
        "B": Const(normal(ways, 2 * width)),
        "L": np.int32([TIME, 2, 0][:batch]),
        "H": normal(ways, batch, HIDDEN),
        "C": normal(ways, batch, HIDDEN),
        "P": Const(normal(ways, 3 * HIDDEN)),
    }
    names = "BLHCP" if op_type == "LSTM" else "BLH"
    return one_node(
        op_type,
        normal(TIME, batch, FEATURES),
        Const(normal(ways, width, FEATURES)),
        Const(normal(ways, width, HIDDEN)),
        *(optional[name] if name in given else None for name in names),
        outputs=3 if op_type == "LSTM" else 2,
        dynamic=dynamic,
        hidden_size=HIDDEN,
        **attributes,
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op_type", GATES)
def test_the_cell_is_the_layer(op_type, seed):
    rng = np.random.default_rng(seed)
    attributes = {"direction": ["forward", "reverse", "bidirectional"][seed % 3]}
    if rng.random() < 0.5:
        attributes["clip"] = 0.7
    if op_type != "RNN":
        attributes["input_forget" if op_type == "LSTM" else "linear_before_reset"] = seed % 2
    given = [name for name in "BLHCP" if rng.random() < 0.6]
    dynamic = {0: (0, 1)} if seed % 4 == 0 else None
    assert_lowers(*layer(op_type, given, seed, dynamic=dynamic, **attributes), tolerance=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "Affine",
        "Elu",
        "HardSigmoid",
        "LeakyRelu",
        "Relu",
        "ScaledTanh",
        "Softplus",
        "Softsign",
        "ThresholdedRelu",
    ],
)
def test_each_activation(name):
    parameters = {"activation_alpha": [0.3], "activation_beta": [0.6]}
    assert_lowers(*layer("GRU", activations=["Sigmoid", name], **parameters), tolerance=1e-4)


def check(rule, model, feed, target="rtx", **options):
    return assert_repairs(model, rule, target, feeds=[feed], **{"tolerance": 1e-4} | options)


def test_directions_with_different_activations_stay_native():
    names = ["HardSigmoid", "Tanh", "Tanh", "Sigmoid", "LeakyRelu", "Relu"]
    model, feed = layer("LSTM", direction="bidirectional", activations=names, activation_alpha=[0.3, 0.1])
    assert op_types(check("recurrent-activations", model, feed)).count("LSTM") == 2


def test_parameters_that_only_differ_by_position():
    names, values = ["HardSigmoid", "Tanh"] * 2, {"activation_alpha": [0.3] * 2, "activation_beta": [0.4] * 2}
    model, feed = layer("GRU", direction="bidirectional", activations=names, **values)
    assert op_types(check("recurrent-activations", model, feed, "8.2")).count("GRU") == 2


def test_a_parameter_that_goes_to_the_wrong_function():
    model, feed = layer("LSTM", activations=["Sigmoid", "LeakyRelu", "Tanh"], activation_alpha=[0.3])
    assert not findings(model, "8.2", rule="recurrent-activations")
    assert [each.severity for each in findings(model, "8.0", rule="recurrent-activations")] == ["silent"]
    check("recurrent-activations", model, feed, "8.0")


def test_coupled_gates_with_dynamic_shapes():
    model, feed = layer("LSTM", "B", input_forget=1, direction="bidirectional", dynamic={0: (0, 1)})
    check("recurrent-cell", model, feed, profile={"x0": ShapeRange((1, 1, 2), (5, 3, 2), (9, 4, 2))})


@pytest.mark.parametrize(("target", "attributes"), [("rtx", {"clip": 0.5}), ("7.0", {})])
def test_what_the_parser_computes_differently(target, attributes):
    check("recurrent-cell", *layer("LSTM", **attributes), target, rtx_rejects=False)


def test_lengths_on_a_float16_layer():
    check("recurrent-cell", *layer("LSTM", "BL", dtype=np.float16), tolerance=1e-2)


@pytest.mark.parametrize("target", ["rtx", "7.1", "8.2", "10.3"])
@pytest.mark.parametrize("op_type", GATES)
def test_the_usual_variants_are_left_alone(op_type, target):
    model, _ = layer(op_type, direction="bidirectional")
    assert not [each for each in findings(model, target) if each.blocks]


def test_batch_first_layout():
    """onnxruntime refuses the layout, so the reference is the same layer on transposed tensors."""
    usual, feed = layer("LSTM", direction="bidirectional")
    model, _ = layer("LSTM", direction="bidirectional")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("layout", 1))
    for value in model.graph.input:
        if len(sizes := value.type.tensor_type.shape.dim) == 3:
            sizes[0].dim_value, sizes[1].dim_value = sizes[1].dim_value, sizes[0].dim_value
    assert [each.severity for each in findings(model, rule="recurrent-layout")] == ["silent"]
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feed.items()}
    for want, got in zip(run(usual, feed), run(repaired(model), swapped), strict=True):
        np.testing.assert_allclose(got, np.moveaxis(want, -2, 0), atol=1e-6)


def test_a_missing_hidden_size_is_filled_in():
    usual, feed = layer("GRU")
    model, _ = layer("GRU")
    del model.graph.node[0].attribute[:]
    assert_same_outputs(usual, repaired(model), [feed])


def test_the_small_gru_on_which_the_builder_hangs():
    check("gru-builder-hang", *layer("GRU", "B", batch=1), rtx_rejects=False)
    assert not findings(layer("GRU", "B", batch=1, linear_before_reset=1)[0], rule="gru-builder-hang")


def test_an_input_cast_from_half_precision():
    weights = {name: np.full((1, 2, 2), 0.3, np.float32) for name in "wr"}
    graph = "m (float16[5,3,2] x) => (float[5,1,3,2] y) { c = Cast<to=1>(x) y = RNN<hidden_size=2>(c, w, r) }"
    assert_repairs(parse(graph, **weights), "recurrent-cast-input")
