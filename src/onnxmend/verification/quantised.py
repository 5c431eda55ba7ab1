"""Two things that a quantised model needs before it can be compared: exact kernels, and room for ties."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxmend.verification.interface import Array
from onnxmend.verification.tolerance import Allowance, finite_errors, rms

NUDGE_INPUT = "onnxmend.nudge"
# Fractions of a tensor's range: above float32's rounding, and about a thousandth of an 8-bit step.
NUDGES = (2e-6, -2e-6, 8e-6, -8e-6)
_MARGIN = 2.0

# operator: operands of (the activation's zero point, the weights, their zero point)
_PRODUCTS: dict[str, tuple[int | None, int, int]] = {
    "MatMulInteger": (2, 1, 3),
    "ConvInteger": (2, 1, 3),
    "QLinearMatMul": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "QGemm": (2, 3, 5),
    "MatMulIntegerToFloat": (4, 1, 5),
    "QAttention": (6, 1, 7),
    "DynamicQuantizeMatMul": (None, 1, 3),
}
# Operators that round their first operand, and those that round by an output scale at another.
_ROUNDS_DATA = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_OUTPUT_SCALES = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearSigmoid"), 3),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSoftmax"), 3),
    "QGemm": 7,
}


def has_inexact_products(model: ir.Model) -> bool:
    return any(_inexact_products(model))


def shift_weights(model: ir.Model) -> None:
    """Turn uint8-by-int8 products, which saturate on some CPUs, into the same products in uint8."""
    for number, node in enumerate(list(_inexact_products(model))):
        _, weights, zero_point = _PRODUCTS[node.op_type]
        if len(node.inputs) <= zero_point:
            node.resize_inputs(zero_point + 1)
        for operand in (weights, zero_point):
            emit = _Emitter(node, f"onnxmend.shift.{number}.{operand}")
            signed = node.inputs[operand] or emit("Constant", value=ir.tensor(np.array(0, np.int8)))
            offset = emit("Constant", value=ir.tensor(np.array(128, np.int32)))
            shifted = emit("Add", emit("Cast", signed, to=ir.DataType.INT32), offset)
            node.replace_input_with(operand, emit("Cast", shifted, to=ir.DataType.UINT8))


def rounds_activations(model: ir.Model) -> bool:
    return any(_rounding_operands(model))


def add_nudges(model: ir.Model) -> None:
    """Add an input that moves every value, just before it is rounded, by a fraction of its range."""
    nudge = ir.val(NUDGE_INPUT, ir.DataType.FLOAT, [])
    model.graph.inputs.append(nudge)
    for number, (node, operand, value) in enumerate(list(_rounding_operands(model))):
        emit = _Emitter(node, f"onnxmend.nudge.{number}")
        extent = emit("ReduceMax", emit("Abs", value), keepdims=0) if operand == 0 else value
        moved = emit("Mul", emit("Cast", extent, to=ir.DataType.FLOAT), nudge)
        half = value.dtype == ir.DataType.FLOAT16
        node.replace_input_with(
            operand, emit("Add", value, emit("Cast", moved, to=value.dtype) if half else moved)
        )


def tie_allowance(want: Array, nudged: Sequence[Array]) -> Allowance | None:
    """The room that an output needs, from how far it moved when ties were broken either way."""
    if want.dtype.kind != "f" and want.dtype not in (np.int8, np.uint8):
        return None
    errors = [finite_errors(want, other) for other in nudged if other.shape == want.shape]
    if not errors:
        return None
    worst = np.max(errors, axis=0) if len({error.size for error in errors}) == 1 else np.concatenate(errors)
    return Allowance(_MARGIN * float(worst.max(initial=0)), _MARGIN * max(map(rms, errors)))


def _inexact_products(model: ir.Model) -> Iterator[ir.Node]:
    for node in model.graph.all_nodes():
        if node.op_type in _PRODUCTS:
            activation_zero, weights, weight_zero = _PRODUCTS[node.op_type]
            unsigned = activation_zero is None or ir.DataType.UINT8 in _types(node, 0, activation_zero)
            if unsigned and ir.DataType.INT8 in _types(node, weights, weight_zero):
                yield node


def _types(node: ir.Node, *operands: int) -> Iterator[ir.DataType | None]:
    for value in (node.inputs[operand] for operand in operands if operand < len(node.inputs)):
        if value is None:
            continue
        tensor, maker = ir.convenience.get_const_tensor(value), value.producer()
        if maker is not None and maker.op_type == "DynamicQuantizeLinear":
            yield ir.DataType.UINT8
        yield value.dtype if tensor is None else tensor.dtype


def _rounding_operands(model: ir.Model) -> Iterator[tuple[ir.Node, int, ir.Value]]:
    for node in model.graph.all_nodes():
        operand = 0 if node.op_type in _ROUNDS_DATA else _OUTPUT_SCALES.get(node.op_type, len(node.inputs))
        value = node.inputs[operand] if operand < len(node.inputs) else None
        # Weights are rounded from the same numbers in both models, so their ties fall the same way.
        if value is not None and (operand or ir.convenience.get_const_tensor(value) is None):
            yield node, operand, value


class _Emitter:
    """Inserts nodes before `anchor`. It is given only operators that are the same in every opset."""

    def __init__(self, anchor: ir.Node, prefix: str) -> None:
        self._anchor, self._prefix, self._count = anchor, prefix, 0

    def __call__(
        self, op_type: str, *inputs: ir.Value, **attributes: int | ir.TensorProtocol | None
    ) -> ir.Value:
        self._count += 1
        name = f"{self._prefix}.{self._count}"
        node = ir.node(op_type, inputs, attributes, name=name, outputs=[ir.Value(name=name)])
        self._anchor.prepend(node)
        return node.outputs[0]
