"""Small valid models, and ways to damage one that leave it readable."""

import numpy as np
import onnx

from tests.harness import parse

_GRAPHS = (
    """m (uint8[1, 8, 8, 3] x) => (float[1, 2, 6, 6] y) <float[2, 3, 1, 1] w = {1, 2, 3, 4, 5, 6},
        int64[8] p = {0, 0, 1, 1, 0, 0, 1, 1}, float[4] s = {1, 1, 1.5, 1.5}> {
        t = Transpose<perm = [0, 3, 1, 2]>(x)  f = Cast<to = 1>(t)  c = Conv<strides = [2, 2]>(f, w)
        d = Pad<mode = "reflect">(c, p)  m = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(d)
        y = Resize<mode = "cubic">(m, , s) }""",
    """m (float[1, 6, 4] b, float[1, 1, 6] s) => (float[N, 4] y) <int64[1] k = {3}, float[1] t = {0.5},
        int64 two = {2}, int64[1] zero = {0}> {
        n = NonMaxSuppression(b, s, k, t)  i = Gather<axis = 1>(n, two)  q = Squeeze(b, zero)
        y = Gather(q, i) }""",
    """m (float[2, 3] x, bool f) => (float[2, 3] y, float[4, 2, 3] r) <int64 n = {4}, bool t = {1}> {
        l, r = Loop(n, t, x)<body = b (int64 i, bool c, float[2, 3] v)
            => (bool d, float[2, 3] w, float[2, 3] u) { d = Identity(c)  w = Round(v)  u = Sign(w) }>
        y = If(f)<then_branch = a () => (float[2, 3] p) { p = Neg(l) },
                  else_branch = e () => (float[2, 3] q) { q = Softmax<axis = 0>(l) }> }""",
    """m (double[2, 4] x) => (float[2, 2] y, int64[2, 2] i) <int64 a = {1}, int64[1] k = {2},
        int64[2] parts = {2, 2}> {
        c = CumSum(x, a)  f = Cast<to = 1>(c)  v, i = TopK(f, k)  s = Shape(v)
        l, h = Split<axis = 1>(f, parts)
        r = Reshape(l, s)  e = Einsum<equation = "...a,ab->...b">(r, h)  y = Trilu(e) }""",
)
_NUMBERS = (0, 1, -1, 2, 3, -7, 64, 2**31 - 1, 2**40, 2**63 - 1, -(2**63))
_OPERATORS = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})


def seeds():
    return [parse(graph) for graph in _GRAPHS]


def mutated(model, random):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for _ in range(random.choice((1, 1, 2))):
        graph = random.choice(list(_graphs(copy.graph)))
        if graph.node:
            random.choice(_MUTATIONS)(copy, graph, random.choice(graph.node), random)
    return copy


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _other_operator(model, graph, node, random):
    node.op_type = random.choice(_OPERATORS)


def _other_opset(model, graph, node, random):
    model.opset_import[0].version = random.choice((0, 1, 6, 7, 9, 10, 11, 13, 18, 21, 23, 99, 2**40))


def _other_operand(model, graph, node, random):
    names = ["", *(each.name for each in (*graph.input, *graph.initializer)), *graph.node[0].output]
    at = random.randint(0, len(node.input))
    node.input[at : at + 1] = [random.choice(names)]


def _fewer(model, graph, node, random):
    if items := random.choice((node.input, node.attribute, node.attribute, graph.output, graph.input)):
        del items[random.randrange(len(items))]


def _more_results(model, graph, node, random):
    node.output.insert(random.randint(0, len(node.output)), random.choice(("", "extra")))


def _other_attribute(model, graph, node, random):
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else ()
    name = random.choice(sorted({"axis", *known, *(each.name for each in node.attribute)}))
    numbers = [random.choice(_NUMBERS) for _ in range(random.randint(1, 4))]
    value = random.choice((numbers, numbers, numbers[0], numbers[0], float("nan"), "word", b"\xff"))
    kept = [each for each in node.attribute if each.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


def _other_constant(model, graph, node, random):
    if numeric := [each for each in model.graph.initializer if each.data_type != each.STRING]:
        tensor = random.choice(numeric)
        array = onnx.numpy_helper.to_array(tensor).copy()
        if array.size and random.random() < 0.6:
            array.flat[random.randrange(array.size)] = np.array(random.choice(_NUMBERS)).astype(array.dtype)
        else:
            array = random.choice((array[None], array.ravel()[1:], np.atleast_1d(array).astype(bool)))
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _other_declaration(model, graph, node, random):
    if values := [*graph.input, *graph.input, *graph.output]:
        value = random.choice(values)
        declared, choice = value.type.tensor_type, random.randrange(6)
        if choice == 0:
            value.ClearField("type")
        elif choice == 1:
            declared.ClearField("shape")
        elif choice == 2:
            declared.elem_type = random.randrange(28)
        elif choice == 3 or not declared.shape.dim:
            declared.shape.dim.add(dim_value=2)
        else:
            random.choice(declared.shape.dim).dim_value = random.choice(_NUMBERS)


_MUTATIONS = (
    _other_operator,
    _other_opset,
    _other_operand,
    _fewer,
    _more_results,
    _other_attribute,
    _other_constant,
    _other_declaration,
)
