"""A value being built, with NumPy-like operators that emit nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxmend.analysis import Array, Fact, NotKnown
from onnxmend.analysis.facts import Dims

if TYPE_CHECKING:
    from onnxmend.rewriting.emitter import Emitter

# A tensor, an array, a number that takes its neighbour's type, or a list of numbers and scalar tensors.
Operand: TypeAlias = "Tensor | Array | np.generic | bool | int | float | Sequence[Any]"
# A plain int where the size is static, else an int64 scalar. Arithmetic works on both.
Size: TypeAlias = "int | Tensor"

TO_THE_END = 2**31 - 1


class Tensor:
    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, g: Emitter, value: ir.Value) -> None:
        self.g = g
        self.value = value

    @property
    def fact(self) -> Fact:
        return self.g.work.analysis[self.value]

    @property
    def dtype(self) -> ir.DataType:
        if self.fact.dtype is None:
            raise NotKnown("the type of a tensor is not known")
        return self.fact.dtype

    @property
    def shape(self) -> Dims:
        """The proven shape, to reason with. `sizes` is the one to compute with."""
        return self.fact.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array | None:
        return self.g.work.analysis.constant(self.value)

    def size(self, axis: int) -> Size:
        dim = self.shape[axis]
        return (
            dim if isinstance(dim, int) else self.g.op("Gather", self.g.op("Shape", self), axis % self.rank)
        )

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def cast(self, dtype: ir.DataType) -> Tensor:
        return self if dtype == self.fact.dtype else self.g.op("Cast", self, to=dtype)

    def reshape(self, sizes: Sequence[Size] | Tensor) -> Tensor:
        """One size may be -1. Unlike in ONNX, a literal 0 is a size."""
        if isinstance(sizes, Tensor):
            return self.g.op("Reshape", self, sizes)
        if tuple(sizes) == self.fact.shape:
            return self
        if any(isinstance(size, int) and size == 0 for size in sizes):
            return self.g.full([0 if size == -1 else size for size in sizes], 0, self.dtype)
        return self.g.op("Reshape", self, self.g.vector(sizes))

    def transpose(self, order: Sequence[int]) -> Tensor:
        return self if list(order) == sorted(order) else self.g.op("Transpose", self, perm=list(order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(destination % self.rank, source % self.rank)
        return self.transpose(order)

    def squeeze(self, *axes: int) -> Tensor:
        return self.g.op("Squeeze", self, axes=sorted(axis % self.rank for axis in axes)) if axes else self

    def unsqueeze(self, *axes: int) -> Tensor:
        """The axes are positions in the result."""
        placed = sorted(axis % (self.rank + len(axes)) if axis < 0 else axis for axis in axes)
        return self.g.op("Unsqueeze", self, axes=placed) if axes else self

    def expand(self, sizes: Sequence[Size] | Tensor) -> Tensor:
        if not isinstance(sizes, Tensor) and tuple(sizes) == self.fact.shape:
            return self
        return self.g.op("Expand", self, sizes if isinstance(sizes, Tensor) else self.g.vector(sizes))

    def gather(self, indices: Operand, axis: int = 0) -> Tensor:
        return self.g.op("Gather", self, indices, axis=axis % self.rank)

    def slice(self, axis: int, start: Size, end: Size = TO_THE_END, step: int = 1) -> Tensor:
        length = self.shape[axis]
        to_the_end = isinstance(end, int) and end >= (length if isinstance(length, int) else TO_THE_END)
        if start == 0 and step == 1 and to_the_end:
            return self
        window = [self.g.vector([number]) for number in (start, end, axis % self.rank)]
        return self.g.op("Slice", self, *window, None if step == 1 else [step])

    def reduce(self, op_type: str, axes: Sequence[int], keep: bool = False) -> Tensor:
        """No axes, no reduction."""
        placed = sorted(axis % self.rank for axis in axes)
        return self.g.op(op_type, self, axes=placed, keepdims=int(keep)) if placed else self

    def sum(self, *axes: int, keep: bool = False) -> Tensor:
        return self.reduce("ReduceSum", axes, keep)

    def max(self, *axes: int, keep: bool = False) -> Tensor:
        return self.reduce("ReduceMax", axes, keep)

    def min(self, *axes: int, keep: bool = False) -> Tensor:
        return self.reduce("ReduceMin", axes, keep)

    def mean(self, *axes: int, keep: bool = False) -> Tensor:
        return self.reduce("ReduceMean", axes, keep)

    def equals(self, other: Operand) -> Tensor:
        return self.g.op("Equal", self, other)

    def __add__(self, other: Operand) -> Tensor:
        return self if _is_int(other, 0) else self.g.op("Add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return self + other

    def __sub__(self, other: Operand) -> Tensor:
        return self if _is_int(other, 0) else self.g.op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.g.op("Sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is_int(other, 1) else self.g.op("Mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is_int(other, 1) else self.g.op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.g.op("Div", other, self)

    # For integers that are not negative: ONNX divides towards zero.
    __floordiv__ = __truediv__
    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Size) -> Tensor:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Tensor:
        return other - other // self * self

    def __neg__(self) -> Tensor:
        return self.g.op("Neg", self) if self.dtype.is_floating_point() else 0 - self

    def __matmul__(self, other: Operand) -> Tensor:
        return self.g.op("MatMul", self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self.g.op("MatMul", other, self)

    def __lt__(self, other: Operand) -> Tensor:
        return self.g.op("Less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.g.op("Greater", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return (self < other) | self.equals(other) if self.dtype.is_floating_point() else ~(self > other)

    def __ge__(self, other: Operand) -> Tensor:
        return (self > other) | self.equals(other) if self.dtype.is_floating_point() else ~(self < other)

    def __and__(self, other: Operand) -> Tensor:
        return self.g.op("And", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return self.g.op("Or", self, other)

    def __invert__(self) -> Tensor:
        return self.g.op("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no truth value while the graph is built; compare with None instead.")


def _is_int(operand: Operand, number: int) -> bool:
    return type(operand) is int and operand == number
