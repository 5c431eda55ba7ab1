"""The least and the greatest value that a tensor's elements can take."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from onnxmend.analysis import dims
from onnxmend.analysis.facts import INDEX_TYPES, Fact
from onnxmend.analysis.kernels import MOVERS
from onnxmend.analysis.operation import Operation
from onnxmend.analysis.propagation import Analysis

_PROMISED = "onnxmend.interval"
_DEEPEST = 32
_SELECTORS = frozenset(
    {*MOVERS, "GatherElements", "GatherND", "ReduceMax", "ReduceMin", "Where"} - {"ScatterND"}
)


class Interval(NamedTuple):
    """Both ends are included. It says nothing about NaN."""

    low: float
    high: float
    whole: bool = True
    """Whether every element is a whole number."""

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


def interval_of_type(dtype: ir.DataType | None) -> Interval:
    if dtype == ir.DataType.BOOL:
        return Interval(0, 1)
    if dtype is None or not dtype.is_integer():
        return Interval(-math.inf, math.inf, whole=False)
    low = -(1 << dtype.bitwidth - 1) if dtype.is_signed() else 0
    return Interval(low, low + (1 << dtype.bitwidth) - 1)


def promise(value: ir.Value, interval: Interval) -> None:
    """Record what a rewrite knows by construction, and what following the operators would not show."""
    value.meta[_PROMISED] = interval


def interval_of(analysis: Analysis, value: ir.Value) -> Interval:
    known: dict[ir.Value, Interval] = {}

    def visit(value: ir.Value, depth: int) -> Interval:
        if value not in known:
            fact, node = analysis[value], value.producer()
            found, limits = value.meta.get(_PROMISED) or _from_contents(fact), interval_of_type(fact.dtype)
            if found is None and node and not node.domain and depth < _DEEPEST:
                found = _from_operands(analysis.operation(node), lambda operand: visit(operand, depth + 1))
            # What leaves its type's range wraps around, and can then be anything.
            known[value] = _tightened(found if found is not None and found.within(limits) else limits, fact)
        return known[value]

    return visit(value, 0)


def _from_contents(fact: Fact) -> Interval | None:
    if fact.value is None or not fact.value.size or fact.value.dtype.kind not in "biuf":
        return None
    whole = fact.value.dtype.kind != "f" or bool((fact.value == fact.value.round()).all())
    return Interval(fact.value.min().item(), fact.value.max().item(), whole)


def _tightened(found: Interval, fact: Fact) -> Interval:
    """By what is proven of sizes."""
    if fact.dtype not in INDEX_TYPES or fact.symbolic is None or not fact.symbolic.size:
        return found
    low, high = min(map(dims.low, fact.symbolic.flat)), max(map(dims.high, fact.symbolic.flat))
    return Interval(max(found.low, low), min(found.high, high))


def _from_operands(op: Operation, visit: Callable[[ir.Value], Interval]) -> Interval | None:
    if op.signature is None:
        return None
    if op.op_type in ("ArgMax", "ArgMin", "Shape", "Size"):
        return Interval(0, interval_of_type(ir.DataType.INT32).high)  # TensorRT has no larger tensor
    if op.op_type == "Clip":
        return _clipped(op, visit)
    variable = op.signature.input_type(0) if op.op_type == "Cast" else op.signature.output_type(0)
    combine = _COMBINE.get(op.op_type, _either if op.op_type in _SELECTORS else None)
    if combine is None or (op.op_type.startswith("Reduce") and 0 in map(dims.low, op.fact().shape or [0])):
        return None
    operands = [
        visit(value)
        for index, value in enumerate(op.node.inputs)
        if value is not None and op.signature.input_type(index) == variable
    ]
    found, dtype = combine(*operands), op.result().dtype
    if dtype is None or dtype == ir.DataType.BOOL:
        return None
    if dtype.is_integer():
        return Interval(_rounded(math.trunc, found.low), _rounded(math.trunc, found.high))
    # Floats round, which leaves only small whole numbers where they were.
    rounds = op.op_type in ("Add", "Cast", "Mul", "Sub")
    exact = found.whole and found.magnitude <= 2 ** (dtype.mantissa_bitwidth + 1)
    return found if exact or not rounds else None


def _clipped(op: Operation, visit: Callable[[ir.Value], Interval]) -> Interval:
    def operand(key: int | str) -> Interval | None:
        value, fact = op.operand(key), op.optional(key)
        if value is not None:
            return visit(value)
        return None if fact is None else _from_contents(fact)

    found = operand(0) or interval_of_type(None)
    for key, op_type in (("min", "Max"), ("max", "Min")):
        if bound := operand(key):
            found = _COMBINE[op_type](found, bound)
    return found


def _rounded(rounding: Callable[[float], int], end: float) -> float:
    return rounding(end) if math.isfinite(end) else end


def _endwise(low: Callable[..., float], high: Callable[..., float]) -> Callable[..., Interval]:
    def combine(*operands: Interval) -> Interval:
        lows, highs, wholes = zip(*operands, strict=True)
        return Interval(low(lows), high(highs), all(wholes))

    return combine


def _corners(function: Callable[[float, float], float]) -> Callable[..., Interval]:
    def combine(left: Interval, right: Interval) -> Interval:
        corners = list(itertools.starmap(function, itertools.product(left[:2], right[:2])))
        if any(map(math.isnan, corners)):
            return interval_of_type(None)
        return Interval(min(corners), max(corners), left.whole and right.whole)

    return combine


def _to_whole(x: Interval) -> Interval:
    return Interval(_rounded(math.floor, x.low), _rounded(math.ceil, x.high))


_either = _endwise(min, max)
_COMBINE: dict[str, Callable[..., Interval]] = {
    **dict.fromkeys(("Ceil", "Floor", "Round"), _to_whole),
    "Abs": lambda x: Interval(0, x.magnitude, x.whole),
    "Add": _corners(operator.add),
    "Cast": _either,
    "Max": _endwise(max, max),
    "Min": _endwise(min, min),
    "Mul": _corners(operator.mul),
    "Sub": _corners(operator.sub),
}
