"""The operators that onnxruntime's optimiser writes into a model."""

from __future__ import annotations

from onnxmend.analysis.facts import Dims
from onnxmend.analysis.operation import Operation
from onnxmend.analysis.shapes.elementwise import unchanged
from onnxmend.analysis.shapes.table import shape_of

_DOMAIN = "com.microsoft"

shape_of(
    """BiasAdd BiasGelu BiasSoftmax DequantizeLinear FastGelu Gelu GroupNorm QLinearLeakyRelu QLinearSigmoid
    QLinearSoftmax QuantizeLinear QuickGelu RotaryEmbedding""",
    _DOMAIN,
)(unchanged)


@shape_of("SkipLayerNormalization SkipSimplifiedLayerNormalization", _DOMAIN)
def skip_layer_normalization(op: Operation) -> list[Dims | None]:
    return [op.fact().shape, None, None, op.fact().shape]


@shape_of("EmbedLayerNormalization", _DOMAIN)
def embed_layer_normalization(op: Operation) -> list[Dims | None]:
    batch, length = op.fact().dims
    embedded = (batch, length, op.fact(2).dims[1])
    return [embedded, (batch,), embedded]


@shape_of("Attention", _DOMAIN)
def attention(op: Operation) -> list[Dims | None]:
    widths = op.attr("qkv_hidden_sizes")
    return [(*op.fact().dims[:2], widths[2] if widths else op.fact(1).dims[1] // 3)]
