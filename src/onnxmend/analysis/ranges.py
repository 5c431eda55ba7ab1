"""The range of an integer tensor's elements, from the few nodes before it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxmend.analysis import dims
from onnxmend.analysis.dims import UNBOUNDED, Bound
from onnxmend.analysis.facts import Fact, NotKnown
from onnxmend.analysis.operation import Mismatch, Operation
from onnxmend.analysis.shapes.elementwise import reduced_axes

if TYPE_CHECKING:
    from onnxmend.analysis.propagation import Analysis

Range = tuple[Bound, Bound]

ANY: Range = (-UNBOUNDED, UNBOUNDED)

_MOST_NODES_VISITED = 48
_LARGEST_CONSTANT_READ = 1 << 20
KEEP_ELEMENTS = frozenset(
    """Compress Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split Squeeze Tile
    Transpose Unsqueeze""".split()  # noqa: SIM905
)


def value_range(analysis: Analysis, value: ir.Value) -> Range:
    """Every element lies in it, ends included."""
    return _Search(analysis).of(value)


def result_range(op: Operation, output: int, result: Fact) -> Range:
    """`value_range` for a node's output, before the analysis has stored its fact."""
    return _Search(op.analysis).made_by(op, output, result)


class _Search:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.visits = 0

    def of(self, value: ir.Value | None) -> Range:
        if value is None:
            return ANY
        fact, node = self.analysis[value], value.producer()
        if fact.dtype == ir.DataType.BOOL and fact.tensor is None and fact.items is None:
            return 0, 1
        if fact.dtype is None or not (fact.dtype.is_integer() or fact.dtype == ir.DataType.BOOL):
            return ANY
        if fact.tensor is not None and 0 < fact.largest_size <= _LARGEST_CONSTANT_READ:
            assert fact.value is not None
            return int(fact.value.min()), int(fact.value.max())
        if fact.items is not None and fact.items.size:
            return _union((dims.low(item), dims.high(item)) for item in fact.items.flat)
        return ANY if node is None else self.made_by(self.analysis.operation(node), value.index() or 0, fact)

    def made_by(self, op: Operation, output: int, result: Fact) -> Range:
        self.visits += 1
        dtype = result.dtype
        if self.visits > _MOST_NODES_VISITED or op.node.domain or dtype is None or not dtype.is_integer():
            return ANY
        try:
            low, high = self._unwrapped(op, output)
        except (NotKnown, Mismatch, ValueError, IndexError):
            return ANY
        if op.op_type in ("Add", "Cast", "CumSum", "Mul", "ReduceSum", "Sub"):
            return (low, high) if dtype.min <= low and high <= dtype.max else ANY
        return low, high

    def _unwrapped(self, op: Operation, output: int) -> Range:
        """As if no integer overflowed."""

        def operands(*keys: int | str) -> list[Range]:
            return [self.of(op.operand(key)) for key in keys or range(len(op.node.inputs))]

        match op.op_type:
            case "TopK" if output == 1:
                return 0, max(dims.high(op.fact().dims[op.axis()]) - 1, 0)
            case "ArgMax" | "ArgMin":
                return 0, max(dims.high(op.fact().dims[op.axis()]) - 1, 0)
            case "NonZero":
                return 0, max((dims.high(size) - 1 for size in op.fact().dims if size != 0), default=0)
            case kind if kind in KEEP_ELEMENTS or kind in ("Cast", "TopK"):
                return self.of(op.operand(0))
            case "ReduceMax" | "ReduceMin" if all(dims.low(size) > 0 for size in op.fact().dims):
                return self.of(op.operand(0))
            case "Concat":
                return _union(operands())
            case "Where":
                return _union(operands(1, 2))
            case "ScatterElements" | "ScatterND" if op.attr("reduction", "none") == "none":
                return _union(operands(0, 2))
            case "Max" | "Min":
                pick = max if op.op_type == "Max" else min
                lows, highs = zip(*operands(), strict=True)
                return pick(lows), pick(highs)
            case "Clip":
                own, lowest, highest = operands(0, "min", "max")
                lowest = (-UNBOUNDED,) * 2 if op.operand("min") is None else lowest
                highest = (UNBOUNDED,) * 2 if op.operand("max") is None else highest
                low, high = (min(max(own[end], lowest[end]), highest[end]) for end in (0, 1))
                return low, high
            case "Range":
                start, limit, step = operands()
                return (start[0], max(start[0], limit[1] - 1)) if step[0] > 0 else ANY
            case "CumSum" | "ReduceSum":
                axes = op.axes(1) if op.op_type == "CumSum" else reduced_axes(op)
                terms = dims.high(dims.product(op.fact().dims[axis] for axis in axes or ()))
                return _product(self.of(op.operand(0)), (0, terms))
            case "Add" | "Div" | "Mod" | "Mul" | "Sub":
                return _arithmetic(op, *operands())
        return ANY


def _arithmetic(op: Operation, left: Range, right: Range) -> Range:
    match op.op_type:
        case "Add":
            return left[0] + right[0], left[1] + right[1]
        case "Sub":
            return left[0] - right[1], left[1] - right[0]
        case "Mul":
            return _product(left, right)
        case "Div" if left[0] >= 0 and right[0] > 0:
            return 0, left[1] if left[1] == UNBOUNDED else left[1] // right[0]
        case "Mod" if right[0] > 0 and (left[0] >= 0 or not op.attr("fmod")):
            return 0, right[1] - 1
    return ANY


def _product(left: Range, right: Range) -> Range:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _union(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)
