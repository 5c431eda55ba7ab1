"""A node, read the same way at every opset, with what is known of its operands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxmend.analysis import dims
from onnxmend.analysis.dims import UNBOUNDED, Bound, Dim
from onnxmend.analysis.facts import MOST_ITEMS, Array, Fact, NotKnown, Varies
from onnxmend.model.signatures import attribute_value, signature_of

if TYPE_CHECKING:
    from onnxmend.analysis.propagation import Analysis

# An operand's position, or its name in ONNX's schema. A name also finds the attribute that the
# operand was at older opsets, such as `axes`, `pads`, `k` or `min`.
Key = int | str


class Mismatch(Exception):
    """The node is proven to fail on the shapes that reach it."""


class Operation:
    def __init__(self, node: ir.Node, analysis: Analysis) -> None:
        self.node = node
        self.analysis = analysis
        self.op_type = node.op_type
        self.opset = node.version or analysis.model.opset_imports.get(node.domain, 1)
        self.signature = signature_of(node.op_type, self.opset, node.domain)

    def attr(self, name: str, default: Any = None) -> Any:
        """The attribute; else the schema's default; else `default`."""
        formal = self.signature.attributes.get(name) if self.signature else None
        given = self.node.attributes.get(formal.spelling if formal else name)
        if given is not None:
            return attribute_value(given)
        return default if formal is None or formal.default is None else formal.default

    def operand(self, key: Key) -> ir.Value | None:
        if isinstance(key, str):
            if self.signature is None or key not in self.signature.inputs:
                return None
            key = self.signature.inputs.index(key)
        return self.node.inputs[key] if key < len(self.node.inputs) else None

    def optional(self, key: Key) -> Fact | None:
        """What is known of an operand, or None if it is left out."""
        value = self.operand(key)
        if value is not None:
            return self.analysis[value]
        given = self.attr(key) if isinstance(key, str) else None
        if given is None:
            return None
        array = np.asarray(given)
        return Fact.of(array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int64))

    def fact(self, key: Key = 0) -> Fact:
        fact = self.optional(key)
        if fact is None:
            raise NotKnown(f"{self.op_type} lacks its operand {key!r}")
        return fact

    @property
    def facts(self) -> list[Fact]:
        return [self.analysis[value] for value in self.node.inputs if value is not None]

    def result(self, index: int = 0) -> Fact:
        return self.analysis[self.node.outputs[index]]

    def constant(self, key: Key) -> Array | None:
        """An operand's contents, or None if it is left out or varies."""
        value = self.operand(key)
        if value is not None:
            return self.analysis.constant(value)
        fact = self.optional(key)
        return None if fact is None else fact.value

    def ints(self, key: Key) -> list[int] | None:
        """A constant operand as a list, or None if it is left out. One that varies is `NotKnown`."""
        if self.optional(key) is None:
            return None
        value = self.constant(key)
        if value is None:
            raise NotKnown(f"the operand {key!r} of {self.op_type} is computed at run time")
        return [int(number) for number in value.ravel()]

    def sizes(self, key: Key) -> list[Dim]:
        """The elements of an integer operand, with a new symbol for each that is not known."""
        fact = self.fact(key)
        if fact.tensor is not None:
            return list(self.ints(key) or [])
        if fact.items is not None:
            return list(fact.items.ravel())
        if fact.size is None or fact.size > MOST_ITEMS:
            raise NotKnown(f"the length of the operand {key!r} of {self.op_type} is not known")
        return [self.unknown(fact, low=-UNBOUNDED) for _ in range(fact.size)]

    def axis(self, default: int = 0, *, rank: int | None = None, name: str = "axis") -> int:
        """An axis attribute, counted from the front of the first operand."""
        return normalise_axis(self.attr(name, default), len(self.fact().dims) if rank is None else rank)

    def axes(self, key: Key = "axes", *, rank: int | None = None) -> list[int] | None:
        given = self.ints(key)
        if given is None:
            return None
        return [normalise_axis(axis, len(self.fact().dims) if rank is None else rank) for axis in given]

    def unknown(self, *causes: Dim | Fact, low: Bound = 0, high: Bound = UNBOUNDED) -> Dim:
        """A size that follows from `causes` in a way that we cannot write down."""
        from_data = any(fact.hides_data for fact in self.facts) or any(
            cause.varies == Varies.WITH_DATA if isinstance(cause, Fact) else dims.is_data_dependent(cause)
            for cause in causes
        )
        return dims.symbol("?", low, max(low, high), from_data=from_data, source=self.node)

    def counted(self, most: Dim | float) -> Dim:
        """A size that is found by looking at the data."""
        high = most if isinstance(most, float) else dims.high(most)
        return dims.symbol("?", 0, high, from_data=True, source=self.node)


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Mismatch(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank
