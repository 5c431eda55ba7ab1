"""Random chains of operators after a NonZero or a NonMaxSuppression, with hostile padding."""

import re

import numpy as np
import pytest

from tests.bounding.support import assert_same, assert_static, model_of, random_boxes
from tests.harness import build, repaired

# Each link turns `X`, of shape [n, 4], into `Y`, of shape [m, 4]. Its own names start with `_`.
COUNT = "_s = Shape(X) _n = Slice(_s, v0, v1) "
LINKS = {
    "elementwise": "_a = Tanh(X) Y = Add(_a, X)",
    "select again": "_a = Gather<axis=1>(X, c1) _m = Greater(_a, half) _i = NonZero(_m) _t = Transpose(_i) "
    "Y = GatherND(X, _t)",
    "compress": "_a = Gather<axis=1>(X, c2) _m = Less(_a, one) Y = Compress<axis=0>(X, _m)",
    "select in 2-D": "_m = Greater(X, half) _i = NonZero(_m) _r = Gather(_i, c0) _c = Gather(_i, v1) "
    "_f = Cast<to=1>(_c) _t = Transpose(_f) _g = Gather(X, _r) Y = Add(_g, _t)",
    "sum": "_a = ReduceSum(X, v0) Y = Sub(X, _a)",
    "mean": "_a = ReduceMean<axes=[0]>(X) Y = Sub(X, _a)",
    "max and min": "_a = ReduceMax(X) _b = ReduceMin<axes=[0]>(X) _c = Sub(_a, _b) Y = Add(X, _c)",
    "product": "_t = Cos(X) _a = ReduceProd<axes=[0]>(_t) Y = Add(X, _a)",
    "norms": "_a = ReduceL2<axes=[0]>(X) _b = ReduceLogSumExp<axes=[0]>(X) _c = Add(_a, _b) Y = Sub(X, _c)",
    "softmax": "Y = Softmax<axis=0>(X)",
    "log softmax": "Y = LogSoftmax<axis=0>(X)",
    "argmax": "_i = ArgMax<axis=0, keepdims=0>(X) Y = Gather(X, _i)",
    "last argmin": "_r = Round(X) _i = ArgMin<axis=0, keepdims=0, select_last_index=1>(_r) Y = Gather(X, _i)",
    "top k": COUNT + "_k = Min(_n, v3) Y, _i = TopK<axis=0>(X, _k)",
    "sort": COUNT + "_v, _i = TopK<axis=0, largest=0>(X, _n) Y = GatherElements(X, _i)",
    "running sum": "Y = CumSum<reverse=1>(X, c0)",
    "attention": "_t = Transpose(X) _a = MatMul(X, _t) _p = Softmax(_a) Y = MatMul(_p, X)",
    "gram": "_g = Gemm<transA=1>(X, X) _h = Tanh(_g) Y = Gemm(X, _h, one)",
    "einsum": '_g = Einsum<equation="na,nb->ab">(X, X) _h = Tanh(_g) Y = MatMul(X, _h)',
    "layer norm": "_t = Transpose(X) _s = Shape(_t) _n = Slice(_s, v1, v2) _w = Expand(three, _n) "
    "_l = LayerNormalization<epsilon=0.1>(_t, _w) Y = Transpose(_l)",
    "join": "_a = Neg(X) Y = Concat<axis=0>(X, row, _a)",
    "head": "Y = Slice(X, v0, v5)",
    "tail": "Y = Slice(X, vm3, end)",
    "but the last": "Y = Slice(X, v1, vm1)",
    "every other": "Y = Slice(X, v1, end, v0, v2)",
    "reverse": "Y = Slice(X, vm1, start, v0, vm1)",
    "last row": "Y = Gather(X, vm1)",
    "halves": COUNT + "_h = Div(_n, v2) _r = Sub(_n, _h) _z = Concat<axis=0>(_h, _r) _a, _b = Split(X, _z) "
    "Y = Concat<axis=0>(_b, _a)",
    "pad": "_p = Concat<axis=0>(v1, v0, v2, v0) Y = Pad(X, _p, three)",
    "pad to a length": COUNT + "_m = Sub(v6, _n) _p = Concat<axis=0>(v0, v0, _m, v0) Y = Pad(X, _p)",
    "reflect": '_p = Concat<axis=0>(v1, v0, v1, v0) Y = Pad<mode="reflect">(X, _p)',
    "edge": '_p = Concat<axis=0>(v2, v0, v1, v0) Y = Pad<mode="edge">(X, _p)',
    "tile": "_r = Concat<axis=0>(v2, v1) Y = Tile(X, _r)",
    "merge and split": "_f = Reshape(X, vm1) _z = Concat<axis=0>(vm1, v4) Y = Reshape(_f, _z)",
    "columns first": "_t = Transpose(X) _z = Concat<axis=0>(vm1, v4) Y = Reshape(_t, _z)",
    "rows last": COUNT + "_z = Concat<axis=0>(v4, _n) _r = Reshape(X, _z) Y = Transpose(_r)",
    "pairs": "_a = Unsqueeze(X, v1) _d = Sub(_a, X) _f = Flatten<axis=2>(_d) Y = Slice(_f, v0, v16)",
    "positions": COUNT + "_c = Squeeze(_n) _r = Range(c0, _c, c1) _f = Cast<to=1>(_r) _u = Unsqueeze(_f, v1) "
    "Y = Add(X, _u)",
    "count as a number": "_z = Size(X) _f = Cast<to=1>(_z) Y = Add(X, _f)",
    "ones": "_s = Shape(X) _o = ConstantOfShape<value=float[1] {1}>(_s) Y = Concat<axis=0>(_o, X)",
    "expand": COUNT + "_z = Concat<axis=0>(_n, v1) _e = Expand(row, _z) Y = Mul(_e, X)",
    "broadcast by count": "_a = Slice(X, v0, v1) Y = Add(X, _a)",
    "integer division": "_a = Abs(X) _b = Add(_a, one) _c = Min(_b, three) _i = Cast<to=7>(_c) "
    "_q = Div(c12, _i) Y = Cast<to=1>(_q)",
    "masked assignment": "_m = Greater(X, half) _i = NonZero(_m) _t = Transpose(_i) _g = GatherND(X, _t) "
    "_u = Neg(_g) Y = ScatterND(X, _t, _u)",
    "assign rows": "_a = Gather<axis=1>(X, c0) _m = Greater(_a, half) _i = NonZero(_m) _t = Transpose(_i) "
    "_g = GatherND(X, _t) _s = Shape(_g) _e = Expand(_t, _s) _u = Neg(_g) Y = ScatterElements(X, _e, _u)",
    "scatter elements": COUNT + "_v, _i = TopK<axis=0>(X, _n) Y = ScatterElements(X, _i, X)",
    "unique": "_r = Round(X) _z = Add(_r, zero) Y = Unique<axis=0, sorted=0>(_z)",
    "branch": "_z = Size(X) _c = Greater(_z, c8) Y = If(_c) <then_branch = a () => (float[?,4] _p) "
    "{ _p = Gather(X, v2) }, else_branch = b () => (float[?,4] _q) { _q = Concat<axis=0>(X, X) }>",
    "loop over rows": COUNT + "_c = Squeeze(_n) _t, Y = Loop(_c, yes, four) <body = b (int64 _i, bool _go, "
    "float[4] _sum) => (bool _on, float[4] _new, float[4] _out) { _on = Identity(_go) _r = Gather(X, _i) "
    "_new = Add(_sum, _r) _out = Tanh(_new) }>",
    "convolve": "_t = Transpose(X) _u = Unsqueeze(_t, v0) _c = Conv<pads=[1,1], strides=[2]>(_u, kernel) "
    "_q = Squeeze(_c, v0) Y = Transpose(_q)",
    "recurrent": "_u = Unsqueeze(X, v0) _a = Abs(X) _b = ReduceMax<axes=[1], keepdims=0>(_a) "
    "_c = Min(_b, zero) _d = Add(_c, one) _l = Cast<to=6>(_d) "
    '_y, _h = RNN<hidden_size=4>(_u, square, square, "", _l) '
    "_p = Squeeze(_h, v0) _z = Concat<axis=0>(vm1, v4) _q = Reshape(_y, _z) Y = Add(_p, _q)",
    "resize": '_z = Concat<axis=0>(v5, v4) Y = Resize<mode="linear">(X, "", "", _z)',
}
SOURCES = {
    "NonZero": "m = Greater(s, half) i = NonZero(m) t = Transpose(i) x0 = GatherND(b, t)",
    "NonMaxSuppression": "ub = Unsqueeze(b, v0) z = Concat<axis=0>(v1, v1, vm1) us = Reshape(s, z) "
    "k = NonMaxSuppression(ub, us, v9, half, half) i = Gather<axis=1>(k, c2) x0 = Gather(b, i)",
}
CONSTANTS = {
    "row": np.float32([[1, 2, 3, 4]]),
    "four": np.zeros(4, np.float32),
    "square": np.random.default_rng(1).normal(size=(1, 4, 4)).astype(np.float32),
    "yes": np.bool_(True),
    "kernel": np.random.default_rng(0).normal(size=(4, 4, 3)).astype(np.float32),
}


def chain(source, names):
    text = SOURCES[source]
    for index, name in enumerate(names):
        link = re.sub(r"\b_", f"t{index}_", LINKS[name])
        text += " " + re.sub(r"\bY\b", f"x{index + 1}", re.sub(r"\bX\b", f"x{index}", link))
    signature = f"(float[12,4] b, float[12] s) => (float[?,?] x{len(names)})"
    return model_of(f"chain {signature} {{ {text} }}", **CONSTANTS)


def feeds(seed):
    """No entry, one, a few, and the bound exactly."""
    rng = np.random.default_rng(seed)
    for count in (0, 1, 2, 5, 12):
        scores = rng.permutation(np.where(np.arange(12) < count, rng.uniform(0.6, 1, 12), 0.1))
        yield {"b": random_boxes(rng, 12, spread=2), "s": scores.astype(np.float32)}


# Comparisons ignore a NaN, so what compares is also tried with an infinity.
COMPARING = (
    "select again",
    "compress",
    "select in 2-D",
    "max and min",
    "argmax",
    "last argmin",
    "top k",
    "sort",
)


@pytest.mark.parametrize(
    ("name", "hostile"),
    [
        *((name, np.nan) for name in LINKS),
        *((name, np.inf) for name in (*COMPARING, "integer division", "unique")),
    ],
    indirect=["hostile"],
)
def test_each_operator_keeps_padding_out(name, hostile):
    model = chain("NonZero", [name])
    result = repaired(model)
    assert_static(result)
    assert_same(model, result, feeds(0))


@pytest.mark.parametrize("hostile", [np.nan], indirect=True)
@pytest.mark.parametrize("seed", range(20))
def test_random_chains(seed, hostile):
    rng = np.random.default_rng(seed)
    model = chain(list(SOURCES)[seed % 2], rng.choice(list(LINKS), 4))
    result = repaired(model, ("rtx", "8.2", "8.0")[seed % 3])
    assert_static(result)
    assert_same(model, result, feeds(seed), 1e-3)


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_chains_build(seed):
    model = chain(list(SOURCES)[seed % 2], np.random.default_rng(seed).choice(list(LINKS), 5))
    assert build(model).status == "rejected"
    built = build(repaired(model))
    assert built.status == "built", built.errors
