"""Growing a random graph one node at a time, keeping only the nodes that onnxruntime runs on every feed."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from benchmarks.soundness import open_session

MOST_ELEMENTS = 4096


class Rejected(Exception):
    """The step does not fit the values at hand."""


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype
    runs: list
    """Its contents on each feed: an array, or a list of them for a sequence."""

    @property
    def is_sequence(self):
        return isinstance(self.runs[0], list)

    @property
    def rank(self):
        return None if self.is_sequence else self.runs[0].ndim

    @property
    def shape(self):
        return self.runs[0].shape

    def declared(self, shape=None):
        declare = (
            helper.make_tensor_sequence_value_info if self.is_sequence else helper.make_tensor_value_info
        )
        return declare(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


class Grower:
    is_nested = False

    def __init__(self, rng, opset, values, names=None):
        self.rng, self.opset, self.values = rng, opset, list(values)
        self.names = names or (f"v{number}" for number in itertools.count())
        self.feeds = len(values[0].runs)
        self.nodes, self.constants, self.arguments = [], {}, ()

    def choice(self, options):
        options = list(options)
        if not options:
            raise Rejected
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, suits):
        """Mostly a recent value, so that chains grow long."""
        fitting = [each for each in self.values if suits(each)]
        return self.choice(fitting[-3:] if self.chance(0.6) else fitting)

    def argument(self, dtype, runs):
        return Value(next(self.names), np.dtype(dtype), runs)

    def nested(self, *arguments):
        inner = Grower(self.rng, self.opset, [*self.values, *arguments], self.names)
        inner.arguments, inner.is_nested = arguments, True
        return inner

    def body(self, outputs, shapes=False):
        results = [self.op("Identity", each) for each in outputs]
        inputs = [x.declared([None] * x.rank if shapes or x.rank == 0 else None) for x in self.arguments]
        return self.graph(inputs, [x.declared([None] * x.rank if shapes else None) for x in results])

    def graph(self, inputs, outputs):
        constants = [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        return helper.make_graph(self.nodes, next(self.names), inputs, outputs, constants)

    def attempt(self, step):
        """Take a step, or leave no trace of it."""
        nodes, values, constants = list(self.nodes), list(self.values), dict(self.constants)
        try:
            step(self)
        except Rejected:
            self.nodes, self.values, self.constants = nodes, values, constants

    def const(self, contents, dtype=None):
        array = np.asarray(contents, dtype)
        array = array.astype(np.int64) if not array.size and not dtype else array
        value = self.argument(array.dtype, [array] * self.feeds)
        if self.chance():
            self.constants[value.name] = array
        else:
            tensor = onnx.numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
        return value

    def op(self, op_type, *operands, **parameters):
        return self.multi(op_type, 1, *operands, **parameters)[0]

    def multi(self, op_type, results, *operands, **parameters):
        """Each parameter becomes an attribute or an input, whichever it is at this opset."""
        if not onnx.defs.has(op_type, self.opset):
            raise Rejected
        schema, placed, attributes = onnx.defs.get_schema(op_type, self.opset), dict(enumerate(operands)), {}
        formals = [each.name for each in schema.inputs]
        for name, given in parameters.items():
            if name in formals:
                placed[formals.index(name)] = given
            elif (
                isinstance(given, Value)
                or (given is not None and name not in schema.attributes)
                or given == []
            ):
                raise Rejected
            else:
                attributes[name] = given
        placed = {i: x if isinstance(x, Value) else self.const(x) for i, x in placed.items() if x is not None}
        inputs = [placed[i].name if i in placed else "" for i in range(max(placed, default=-1) + 1)]
        node = helper.make_node(op_type, inputs, [next(self.names) for _ in range(results)], **attributes)
        outputs = self._run(node, list(placed.values()))
        self.nodes.append(node)
        self.values += outputs
        return outputs

    def _is_unsafe(self, node, operands):
        """onnxruntime dies on some empty tensors, and what a later iteration meets is not known yet."""
        if node.op_type in ("Einsum", "OneHot", "Scan", "Unique"):
            return self.is_nested or any(run.size == 0 for x in operands for run in x.runs)
        if node.op_type == "ConvTranspose":
            return self.is_nested or any(min(run.shape) < 2 for run in operands[0].runs)
        if node.op_type == "ConcatFromSequence" and self.is_nested:
            return True
        return node.op_type.startswith("Concat") and not all(
            _fit_together(node, [x.runs[feed] for x in operands]) for feed in range(self.feeds)
        )

    def _run(self, node, operands):
        if self._is_unsafe(node, operands):
            raise Rejected
        read = set(_names_read(node))
        given = {each.name: each for each in (*self.values, *operands) if each.name in read}
        inputs = [x.declared(None if x.is_sequence else [None] * x.rank) for x in given.values()]
        graph = helper.make_graph(
            [node], "step", inputs, map(helper.make_empty_tensor_value_info, node.output)
        )
        try:
            session = open_session(graph, {"": self.opset})
            runs = [session.run(None, {n: x.runs[i] for n, x in given.items()}) for i in range(self.feeds)]
        except Exception as error:
            raise Rejected from error
        outputs = []
        for info, results in zip(session.get_outputs(), zip(*runs, strict=True), strict=True):
            element = getattr(onnx.TensorProto, info.type.rstrip(")").rpartition("(")[2].upper())
            outputs.append(Value(info.name, helper.tensor_dtype_to_np_dtype(element), list(results)))
            if not outputs[-1].is_sequence and not _is_tame(results):
                raise Rejected
        return outputs


def _fit_together(concat, arrays):
    """onnxruntime skips any empty operand. Exporters only rely on that where it is empty along the axis."""
    attributes = {each.name: each.i for each in concat.attribute}
    arrays, axis = arrays[0] if isinstance(arrays[0], list) else arrays, attributes["axis"]
    try:
        if concat.op_type == "Concat":
            arrays = [x for x in arrays if x.shape[axis]] or arrays
        (np.stack if attributes.get("new_axis") else np.concatenate)(arrays, axis)
    except (ValueError, IndexError):
        return False
    return True


def _is_tame(arrays):
    return all(
        x.ndim == arrays[0].ndim <= 6
        and max((x.size, *x.shape)) <= MOST_ELEMENTS
        and (abs(x.astype(float)) < 1e6).all()
        for x in arrays
    )


def _names_read(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)
