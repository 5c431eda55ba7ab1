"""Matrix products, normalisation and recurrent layers."""

from __future__ import annotations

from onnxmend.analysis import dims
from onnxmend.analysis.dims import Dim
from onnxmend.analysis.facts import Dims
from onnxmend.analysis.operation import Operation
from onnxmend.analysis.shapes.table import agreed, broadcast_shapes, require_rank, shape_of


def matmul_shape(left: Dims, right: Dims) -> Dims:
    agreed([left[-1], right[-2:][0]])
    columns = right[-1:] if len(right) > 1 else ()
    return *broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *columns


@shape_of("MatMul MatMulInteger QLinearMatMul")
@shape_of("DynamicQuantizeMatMul MatMulIntegerToFloat", "com.microsoft")
def matmul(op: Operation) -> Dims:
    return matmul_shape(op.fact().dims, op.fact(3 if op.op_type == "QLinearMatMul" else 1).dims)


@shape_of("Gemm")
@shape_of("FusedGemm", "com.microsoft")
def gemm(op: Operation) -> Dims:
    left, right = (fact.shape or (op.unknown(), op.unknown()) for fact in op.facts[:2])
    if len(left) == 1:  # onnxruntime takes a vector for one row
        left = (1, *left)
    else:
        require_rank(op, 2)
    return matmul_shape(left[:: -1 if op.attr("transA") else 1], right[:: -1 if op.attr("transB") else 1])


@shape_of("Einsum")
def einsum(op: Operation) -> Dims:
    operands, arrow, result = op.attr("equation").replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Dim] = {}
    batch: Dims = ()
    for labels, fact in zip(operands.split(","), op.facts, strict=True):
        shape = list(fact.dims)
        if "." in labels:
            start = labels.index(".")
            spanned = slice(start, start + len(shape) - len(labels) + 1)
            batch = broadcast_shapes(batch, shape[spanned])
            del shape[spanned]
        for label, size in zip(labels.replace(".", ""), shape, strict=True):
            sizes[label] = dims.broadcast(sizes.get(label, 1), size)
    if not arrow:
        result = "." + "".join(sorted(label for label in sizes if operands.count(label) == 1))
    return tuple(size for label in result for size in (batch if label == "." else [sizes[label]]))


@shape_of("BatchNormalization")
def batch_normalization(op: Operation) -> list[Dims | None]:
    return [op.fact().shape, *[op.fact(1).shape] * 4]


@shape_of("LayerNormalization SimplifiedLayerNormalization")
def layer_normalization(op: Operation) -> list[Dims | None]:
    shape, axis = op.fact().dims, op.axis(-1)
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    return [shape, statistics, statistics]


@shape_of("GRU LSTM RNN")
@shape_of("DynamicQuantizeLSTM", "com.microsoft")
def recurrent(op: Operation) -> list[Dims | None]:
    require_rank(op, 3)
    first, second, _ = op.fact().shape or (op.unknown(), op.unknown(), 0)
    directions = 2 if op.attr("direction") == "bidirectional" else 1
    hidden = op.attr("hidden_size") or op.fact(2).dims[2]
    if op.attr("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


@shape_of("STFT")
def stft(op: Operation) -> Dims:
    batch, samples = op.fact().dims[:2]
    length = op.sizes("frame_length")[0] if op.optional("frame_length") else op.fact("window").dims[0]
    frames = dims.maximum(samples - length, 0) // dims.maximum(op.sizes("frame_step")[0], 1) + 1
    return batch, frames, length // 2 + 1 if op.attr("onesided") else length, 2
