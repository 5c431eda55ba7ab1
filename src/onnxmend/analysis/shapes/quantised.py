"""The operators that onnxruntime's quantiser writes into a model."""

from __future__ import annotations

from onnxmend.analysis.facts import Dims
from onnxmend.analysis.operation import Operation, normalise_axis
from onnxmend.analysis.shapes.neural import matmul_shape
from onnxmend.analysis.shapes.onnxruntime_ops import embed_layer_normalization
from onnxmend.analysis.shapes.spatial import slide
from onnxmend.analysis.shapes.table import broadcast_shapes, shape_of, with_size

_DOMAIN = "com.microsoft"

shape_of("QEmbedLayerNormalization", _DOMAIN)(embed_layer_normalization)


@shape_of("QLinearAdd QLinearMul", _DOMAIN)
def binary(op: Operation) -> Dims:
    return broadcast_shapes(op.fact(0).dims, op.fact(3).dims)


@shape_of("QLinearWhere", _DOMAIN)
def where(op: Operation) -> Dims:
    return broadcast_shapes(*(op.fact(index).dims for index in (0, 1, 4)))


@shape_of("QLinearConcat", _DOMAIN)
def concat(op: Operation) -> Dims:
    first, *others = (op.fact(index).dims for index in range(2, len(op.node.inputs), 3))
    axis = op.axis(rank=len(first))
    return with_size(first, axis, sum((shape[axis] for shape in others), first[axis]))


@shape_of("QGemm", _DOMAIN)
def gemm(op: Operation) -> Dims:
    left, right = op.fact(0).dims, op.fact(3).dims
    return matmul_shape(left[:: -1 if op.attr("transA") else 1], right[:: -1 if op.attr("transB") else 1])


@shape_of("QLinearAveragePool QLinearConv QLinearGlobalAveragePool", _DOMAIN)
def windowed(op: Operation) -> Dims:
    batch, *rest = op.fact().dims
    channels, sizes = (rest[-1], rest[:-1]) if op.attr("channels_last") else (rest[0], rest[1:])
    if op.op_type == "QLinearConv":
        channels, _, *kernel = op.fact(3).dims
    else:
        kernel = op.attr("kernel_shape")
    sizes = slide(op, sizes, kernel) if kernel else [1] * len(sizes)
    return (batch, *sizes, channels) if op.attr("channels_last") else (batch, channels, *sizes)


@shape_of("MatMulNBits", _DOMAIN)
def matmul_n_bits(op: Operation) -> Dims:
    return *op.fact().dims[:-1], op.attr("N")


@shape_of("GatherBlockQuantized", _DOMAIN)
def gather_block_quantised(op: Operation) -> Dims:
    *shape, last = op.fact().dims
    is_packed = (dtype := op.fact().dtype) is not None and dtype.bitwidth == 8
    shape.append(last * (8 // op.attr("bits", 4)) if is_packed else last)
    axis = normalise_axis(op.attr("gather_axis", 0), len(shape))
    return *shape[:axis], *op.fact(1).dims, *shape[axis + 1 :]


@shape_of("QAttention", _DOMAIN)
def attention(op: Operation) -> list[Dims | None]:
    return [(*op.fact().dims[:2], op.fact(1).dims[1] // 3)]
