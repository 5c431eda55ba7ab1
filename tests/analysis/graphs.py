"""Random models that change shapes in every way: by attribute, by arithmetic, by data and in control flow."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxmend.model.profile import ShapeRange
from tests.analysis.growing import Grower, Rejected, Value

F32, I64 = np.dtype(np.float32), np.dtype(np.int64)
FAR = 2**63 - 1
STEPS = []


def step(weight=1):
    return lambda function: STEPS.extend([function] * weight) or function


def data(g, least_rank=1):
    return g.pick(lambda x: x.dtype == F32 and not x.is_sequence and x.rank >= least_rank)


def like(g, x):
    return g.pick(lambda y: y.dtype == x.dtype and y.rank == x.rank)


def axis_of(g, x, extra=0):
    return g.between(-x.rank - extra, x.rank + extra - 1)


def some_axes(g, rank):
    return [int(a) - rank * g.chance(0.3) for a in g.rng.permutation(rank)[: g.between(1, rank)]]


def size_of(g, x, axis):
    return g.op("Gather", g.op("Shape", x), axis)


def number(g, low=-3, high=5):
    """An int64 scalar: a literal, a size, or something already computed from sizes or data."""
    if g.chance(0.3):
        return g.const(g.between(low, high))
    if g.chance(0.4):
        return size_of(g, x := data(g), axis_of(g, x))
    return g.pick(lambda x: x.dtype == I64 and x.rank == 0 and all(abs(run) < 40 for run in x.runs))


def vector(g, parts):
    if not any(isinstance(part, Value) for part in parts):
        return list(parts)
    pieces = [g.op("Unsqueeze", x, axes=[0]) if isinstance(x, Value) else [x] for x in parts]
    return g.op("Concat", *pieces, axis=0)


def numbers(g, count, low=-3, high=5, others=()):
    computed = 0.6 * g.chance(0.6)
    literals = [*range(low, high + 1), *others]
    return vector(
        g, [number(g, low, high) if g.chance(computed) else g.choice(literals) for _ in range(count)]
    )


def condition(g):
    compare = g.choice(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
    result = g.op(compare, number(g), number(g))
    if g.chance(0.3):
        return g.op(g.choice(["And", "Or", "Xor"]), g.op("Not", result), condition(g))
    return result


@step(8)
def integer_arithmetic(g):
    op_type = g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Where", "Cast"])
    left, right = number(g), number(g)
    if op_type in ("Div", "Mod"):
        right = g.op("Max", right, 1) if g.chance() else g.const(g.choice([-2, 2, 3, 4]))
        g.op(op_type, left, right, fmod=g.between(0, 1) if op_type == "Mod" else None)
    elif op_type == "Where":
        g.op("Where", condition(g), left, right)
    elif op_type == "Cast":
        narrow = g.op("Cast", left, to=g.choice([TensorProto.INT32, TensorProto.BOOL, TensorProto.UINT8]))
        g.op("Cast", narrow, to=TensorProto.INT64)
    else:
        g.op(op_type, *([left] if op_type in ("Neg", "Abs") else [left, right]))


@step(3)
def float_arithmetic(g):
    to = g.choice([TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.DOUBLE])
    x = g.op("Cast", number(g), to=to)
    for _ in range(g.between(1, 3)):
        op_type = g.choice(
            ["Add", "Sub", "Mul", "Mul", "Div", "Div", "Min", "Max", "Floor", "Ceil", "Reciprocal"]
        )
        literal = g.choice([0.1, 0.5, 0.7, 1.5, 2, 3, -2, 1 / 3])
        other = g.op("Cast", number(g), to=to) if g.chance(0.3) else g.const(literal, x.dtype)
        x = g.op(op_type, *([x] if op_type in ("Floor", "Ceil", "Reciprocal") else [x, other]))
    g.op("Cast", x, to=TensorProto.INT64)


@step(3)
def vector_arithmetic(g):
    window = {"start": g.between(-4, 2), "end": g.choice([None, -1, 2, 9])} if g.chance(0.3) else {}
    x = g.op("Shape", data(g), **window)
    moves = [
        lambda: g.op(
            "Slice", x, starts=[g.between(-4, 3)], ends=[g.between(-4, 4)], steps=g.choice([None, [-1]])
        ),
        lambda: g.op("Gather", x, [g.between(-2, 1) for _ in range(g.between(1, 3))]),
        lambda: g.op("Concat", x, numbers(g, 2), axis=0),
        lambda: g.op(g.choice(["Add", "Sub", "Mul", "Max"]), x, number(g)),
        lambda: g.op("Reshape", g.op("Transpose", g.op("Reshape", g.op("Tile", x, [2]), [-1, 2])), [-1]),
        lambda: g.op("ScatterND", x, [[0]], numbers(g, 1)),
        lambda: g.multi("Split", 2, x, split=[1, x.shape[0] - 1])[1],
    ]
    for _ in range(g.between(0, 2)):
        x = g.choice(moves)()
    reduction = g.choice(["ReduceProd", "ReduceSum", "ReduceMin", "ReduceMax", None])
    g.op(reduction, x, keepdims=0) if reduction else g.op("Gather", x, g.between(-1, 0))


@step()
def number_from_data(g):
    x = data(g)
    if g.chance():
        g.op("Size", x)
    else:
        positive = g.op("Cast", g.op("Greater", x, np.float32(0.8)), to=TensorProto.INT64)
        g.op("ReduceSum", positive, keepdims=0)


@step(4)
def reshape(g):
    x = data(g)
    sizes = [g.choice([size_of(g, x, axis), x.shape[axis], 0]) for axis in range(x.rank)]
    for _ in range(g.between(0, 2)):
        at = g.between(0, len(sizes) - 1)
        sizes[at : at + 1] = g.choice([[-1], [1, sizes[at]], [-1, 2], [number(g), -1], [], [number(g)]]) or [
            1
        ]
    if g.chance(0.3):
        sizes = [*sizes[: g.between(0, 2)], -1]
    if all(run.size == 0 for run in x.runs):
        raise Rejected  # ONNX's own inference refuses -1 for a tensor that is always empty
    g.op("Reshape", x, vector(g, sizes), allowzero=1 if g.chance(0.15) else None)


@step(4)
def slice_(g):
    x = data(g)
    axes = some_axes(g, x.rank)[:2]
    starts, ends = (numbers(g, len(axes), -6, 6, [FAR, -FAR, 2**31 - 1, 100]) for _ in range(2))
    steps = [g.choice([1, 1, 2, 3, -1, -2]) for _ in axes] if g.chance() else None
    g.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


@step(3)
def rearrange(g):
    x = data(g)
    g.choice(
        [
            lambda: g.op("Transpose", x, perm=g.choice([None, g.rng.permutation(x.rank).tolist()])),
            lambda: g.op("Flatten", x, axis=g.between(-x.rank, x.rank)),
            lambda: g.op("Unsqueeze", x, axes=some_axes(g, x.rank + 2)[:2]),
            lambda: g.op("Squeeze", x, axes=g.choice([None, [axis_of(g, x)]])),
            lambda: g.op(g.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2),
            lambda: g.op(
                g.choice(["Softmax", "LogSoftmax", "Hardmax"]), x, axis=g.choice([None, axis_of(g, x)])
            ),
        ]
    )()


@step(3)
def grow(g):
    x = data(g)
    g.choice(
        [
            lambda: g.op("Expand", x, numbers(g, g.between(1, x.rank + 1), 1, 1, [3])),
            lambda: g.op("Tile", x, numbers(g, x.rank, 0, 2, [1, 1])) if x.rank < 4 else None,
            lambda: g.op("Pad", x, pads=numbers(g, 2 * x.rank, -1, 2)) if x.rank < 4 else None,
            lambda: g.op("Pad", x, pads=numbers(g, 2, -1, 2), axes=[axis_of(g, x)]),
            lambda: g.op("ConstantOfShape", numbers(g, g.between(1, 3), 0, 4)),
            lambda: g.op("OneHot", [0, 1], number(g), np.float32([0, 1]), axis=g.between(-2, 1)),
        ]
    )()


@step(2)
def range_(g):
    ends = [number(g), number(g), g.const(g.choice([1, 1, 2, 3, -1, -2]))]
    ends = [g.op("Cast", each, to=TensorProto.FLOAT) for each in ends] if g.chance(0.3) else ends
    g.op("Cast", g.op("Range", *ends), to=TensorProto.FLOAT)


@step(3)
def combine(g):
    x = data(g)
    g.choice(
        [
            lambda: g.op(
                "Concat", x, x if g.is_nested else like(g, x), *[x] * g.between(0, 1), axis=axis_of(g, x)
            ),
            lambda: g.op(g.choice(["Add", "Mul", "Max"]), x, data(g, 0)),
            lambda: g.op("MatMul", x, data(g)),
            lambda: g.op("Gemm", x, like(g, x), transA=g.between(0, 1), transB=g.between(0, 1)),
            lambda: g.op("Einsum", x, like(g, x), equation=g.choice(["...i,...i", "...ij,...kj->...ik"])),
            lambda: g.op("Where", g.op("Less", x, np.float32(0)), data(g, 0), x),
        ]
    )()


@step(3)
def divide(g):
    x = data(g)
    axis, keep = axis_of(g, x), g.between(0, 1)
    first = number(g, 0, 2)
    g.choice(
        [
            lambda: g.multi("Split", 2, x, axis=axis, num_outputs=2 if g.opset >= 18 else None),
            lambda: g.multi(
                "Split", 2, x, axis=axis, split=vector(g, [first, g.op("Sub", size_of(g, x, axis), first)])
            ),
            lambda: g.op(g.choice(["ReduceSum", "ReduceMax"]), x, axes=some_axes(g, x.rank), keepdims=keep),
            lambda: g.op("ReduceSum", x, axes=numbers(g, g.between(0, 1), 0, 1), keepdims=keep),
            lambda: g.op("Gather", x, g.choice([0, -1, [0, 0], [[0], [-1]]]), axis=axis),
            lambda: g.multi("TopK", 2, x, vector(g, [g.op("Min", first, size_of(g, x, axis))]), axis=axis),
        ]
    )()


@step(3)
def slide(g):
    x = data(g, 3)
    count = x.rank - 2

    def each(low, high, times=1):
        return [g.between(low, high) for _ in range(count * times)]

    kernel, op_type = each(1, 3), g.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
    window = {
        "kernel_shape": kernel,
        "strides": each(1, 3),
        "dilations": each(1, 2) if g.chance(0.3) else None,
    }
    if g.chance():
        window["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        window["pads"] = each(0, 1, 2)
    if op_type.endswith("Pool"):
        g.op(op_type, x, ceil_mode=g.choice([None, 1]), **window)
    elif op_type == "Conv":
        g.op(op_type, x, np.ones([2, x.shape[1], *kernel], F32), **window)
    else:
        extra = each(0, 1) if g.chance(0.3) else None
        g.op(op_type, x, np.ones([x.shape[1], 2, *kernel], F32), output_padding=extra, **window)


@step(2)
def resize(g):
    x, unused = data(g), np.zeros(0, F32) if g.opset < 13 else None
    if g.chance():
        scales = np.float32([g.choice([1, 1, 2, 0.5, 1.5, 0.7, 1 / 3]) for _ in range(x.rank)])
        g.op("Resize", x, unused, scales)
    elif x.rank < 4:
        g.op("Resize", x, unused, unused, numbers(g, x.rank, 1, 5))


@step(3)
def select(g):
    x = data(g)
    axis = g.choice([None, axis_of(g, x)])
    mask = g.op("Greater", x, np.float32(g.choice([0, 1])))
    g.choice(
        [
            lambda: g.op("GatherND", x, g.op("Transpose", g.op("NonZero", mask))),
            lambda: g.op("Compress", x, g.op("Reshape", mask, [-1]), axis=axis),
            lambda: g.multi("Unique", 4, g.op("Floor", x), axis=axis),
        ]
    )()


@step()
def suppress(g):
    boxes = g.op("Tile", g.op("Reshape", x := data(g), [1, -1, 1]), [1, 1, 4])
    kept = g.op("NonMaxSuppression", boxes, g.op("Reshape", x, [1, 1, -1]), numbers(g, 1, 0, 4))
    g.op("Cast", kept, to=TensorProto.FLOAT)


@step(2)
def sequence(g):
    x = data(g)
    axis = axis_of(g, x)
    items = g.choice(
        [
            lambda: g.op("SplitToSequence", x, axis=axis, keepdims=g.between(0, 1)),
            lambda: g.op("SplitToSequence", x, g.op("Max", number(g), 1), axis=axis),
            lambda: g.op("SequenceConstruct", x, like(g, x)),
            lambda: g.pick(lambda each: each.is_sequence),
        ]
    )()
    if g.chance():
        position = g.choice([None, g.between(-2, 2), number(g)])
        edit = ("SequenceInsert", items, x) if g.chance() else ("SequenceErase", items)
        items = g.op(*edit, position)
    g.choice(
        [
            lambda: g.op("SequenceAt", items, number(g, -2, 1)),
            lambda: g.op("SequenceLength", items),
            lambda: g.op("ConcatFromSequence", items, axis=axis, new_axis=g.between(0, 1)),
        ]
    )()


def wander(g, steps, nesting=True):
    for _ in range(steps):
        g.attempt(g.choice([each for each in STEPS if nesting or each not in (branch, loop, scan)]))
    return g


def inside(g, *arguments):
    return wander(g.nested(*arguments), g.between(1, 5), nesting=g.chance(0.2))


@step(2)
def branch(g):
    chooser = condition(g)
    sides = [inside(g), inside(g)]
    then, otherwise = (side.body([data(side), number(side)]) for side in sides)
    g.multi("If", 2, chooser, then_branch=then, else_branch=otherwise)


@step(3)
def loop(g):
    initial = [data(g), number(g), *([g.op("SequenceEmpty")] if g.chance(0.2) else [])]
    trips = g.op("Min", number(g), 3) if g.chance() else g.const(g.between(0, 3))
    counter, go_on = (g.argument(type(x), [np.array(x)] * g.feeds) for x in (np.int64(0), np.True_))
    state, count, *items = (g.argument(x.dtype, x.runs) for x in initial)
    body = inside(g, go_on, *items, counter, count, state)
    results = [
        body.choice([go_on, go_on, body.const(True), condition(body)]),
        body.op("Concat", state, g.choice([initial[0], state]), axis=0)
        if g.chance(0.3)
        else body.choice([state, data(body)]),
        body.choice([count, body.op("Mod", number(body), 7)]),
        *(body.op("SequenceInsert", each, data(body)) for each in items),
        *([data(body, 0)] if g.chance() else []),
    ]
    body.arguments = (counter, go_on, state, count, *items)
    outputs = g.multi(
        "Loop", len(results) - 1, trips, g.choice([True, condition(g)]), *initial, body=body.body(results)
    )
    # ONNX does not say what shape a stack of no iterations has.
    if any(g.is_nested or len(run) == 0 for stack in outputs[len(initial) :] for run in stack.runs):
        raise Rejected


@step()
def scan(g):
    x, start = data(g), data(g, 0)
    axis = axis_of(g, x)
    if any(run.shape[axis] == 0 for run in x.runs):
        raise Rejected
    state = g.argument(F32, start.runs)
    row = g.argument(F32, [np.array(run.take(0, axis)) for run in x.runs])
    body = inside(g, state, row)
    stacked = data(body, 0)
    if any(run.size == 0 for run in stacked.runs):
        raise Rejected
    axes = {"scan_input_axes": [axis], "scan_output_axes": [axis_of(g, stacked, 1)]}
    g.multi(
        "Scan", 2, start, x, body=body.body([body.op("Neg", state), stacked], True), num_scan_inputs=1, **axes
    )


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list
    profile: dict


def random_case(seed, steps=24, opsets=(11, 13, 17, 18, 21)):
    """Its feeds are at both ends of the profile, and twice at one point between them."""
    rng = np.random.default_rng(seed)
    spans = {name: np.sort(rng.integers(1, 7, 3) - (rng.random() < 0.1)) for name in "nhw"}
    layouts = {"x": ["n", 4, "h", "w"], "y": ["n", "w"], "z": [int(rng.integers(1, 5)), "h", 2], "k": []}
    inputs, profile = [], {}
    for name, layout in layouts.items():
        ends = [tuple(int(spans[d][end]) if d in spans else d for d in layout) for end in range(3)]
        runs = [
            rng.normal(size=ends[end]).astype(F32) if layout else rng.integers(-1, 5, ())
            for end in (1, 0, 2, 1)
        ]
        inputs.append(Value(name, runs[0].dtype, [np.array(run) for run in runs]))
        profile[name] = ShapeRange(*ends)
    g = wander(Grower(rng, int(rng.choice(opsets)), inputs), steps)
    declared = [
        x.declared([g.choice([d, d, -1, "?"]) if d in spans else d for d in layouts[x.name]]) for x in inputs
    ]
    read = {name for node in g.nodes for name in node.input}
    ends = [x for x in g.values[len(inputs) :] if x.name not in read and not x.is_sequence]
    graph = g.graph(declared, [x.declared([None] * x.rank) for x in ends])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", g.opset)], ir_version=10)
    feeds = [{x.name: x.runs[index] for x in inputs} for index in range(g.feeds)]
    return Case(model, feeds, profile)


def with_stale_declarations(model):
    """Every inner tensor and every output claims a shape that it is unlikely to have."""
    stale = onnx.ModelProto()
    stale.CopyFrom(model)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    stale.graph.value_info.extend(inferred.value_info)
    for each in (*stale.graph.value_info, *stale.graph.output):
        for axis, dim in enumerate(each.type.tensor_type.shape.dim):
            dim.dim_value = (-1, 1, 7)[axis % 3]
    return stale
