import itertools

import numpy as np
import onnx.reference
import pytest

from tests.harness import Const, assert_lowers, lacking, one_node, op_types, parse, refused, repaired, run

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def assert_follows_onnx(model, feed, target):
    """For forms that onnxruntime does not run, against ONNX's reference code."""
    result = repaired(model, target)
    assert model.graph.node[0].op_type not in op_types(result)
    wanted = onnx.reference.ReferenceEvaluator(model).run(None, feed)
    for want, got in zip(wanted, run(result, feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


X = normal(2, 4, 3, 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op_type", "operands", "options"),
    [
        ("LayerNormalization", [X, normal(5)], {}),
        ("LayerNormalization", [X, normal(4, 3, 5), normal(4, 3, 5)], {"axis": 1, "outputs": 3}),
        ("LayerNormalization", [X, normal(5), normal(3, 5)], {"axis": -2, "epsilon": 0.1}),
        ("RMSNormalization", [X, normal(3, 5)], {"axis": 2}),
        ("GroupNormalization", [X, normal(4), normal(4)], {"num_groups": 2}),
        ("InstanceNormalization", [X, normal(4), normal(4)], {"epsilon": 0.1}),
        ("InstanceNormalization", [X[0, None, :, 0], normal(4), normal(4)], {}),
        ("BatchNormalization", [X, normal(4), normal(4), normal(4), normal(4) ** 2], {}),
        ("BatchNormalization", [X, *normal(4, 4)], {"training_mode": 1, "outputs": 3, "momentum": 0.7}),
        ("MeanVarianceNormalization", [X], {}),
        ("MeanVarianceNormalization", [X], {"axes": [2, 3]}),
        ("LpNormalization", [X * (X[..., :1] > 0)], {"p": 1}),
        ("LpNormalization", [X], {"axis": 1}),
        ("LRN", [X], {"size": 3, "alpha": 0.5}),
        ("LRN", [X], {"size": 1, "beta": 0.3, "bias": 2.0}),
        ("Gelu", [X * 3], {}),
        ("Gelu", [X * 100], {"approximate": "tanh"}),
        ("Celu", [X], {}),
        ("Celu", [X], {"alpha": 2.0}),
        ("Celu", [X], {"alpha": -2.0}),
        ("Shrink", [X], {"bias": 0.25, "lambd": 0.75}),
        ("Mish", [X], {}),
        ("HardSwish", [X * 3], {}),
        ("Swish", [X], {"alpha": 0.5}),
        ("Hardmax", [X.round()], {"axis": 1}),
        ("Hardmax", [X[0, 0, 0]], {}),
        (
            "Gemm",
            [normal(3, 2), normal(4, 3), normal(1)],
            {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5},
        ),
    ],
)
def test_layers(op_type, operands, options, dtype):
    opset = 28 if op_type == "Celu" else 24
    model, feed = one_node(
        op_type, *(x.astype(dtype) for x in operands), opset=opset, dynamic={0: (0,)}, **options
    )
    assert_lowers(model, feed, tolerance=1e-5 if dtype == np.float32 else 1e-2)


def test_half_precision_statistics_do_not_overflow():
    model, feed = one_node("LayerNormalization", (X * 2000).astype(np.float16), np.ones(5, np.float16))
    assert "Cast" in op_types(assert_lowers(model, feed, tolerance=2e-3))


def test_group_normalization_of_opset_18_scales_each_group():
    assert_lowers(*one_node("GroupNormalization", X, normal(2), normal(2), opset=18, num_groups=2))


def test_hardmax_before_opset_13_takes_the_trailing_axes_together():
    assert_lowers(*one_node("Hardmax", X, opset=11, axis=2))


@pytest.mark.parametrize(("shape", "size"), [((2, 5, 3), 3), ((1, 6, 2, 2), 4), ((2, 6), 2)])
def test_local_response_normalization_in_any_rank_and_window(shape, size):
    x, sizes = normal(*shape), ",".join(map(str, shape))
    model = parse(f"m (float[{sizes}] x) => (float[{sizes}] y) {{ y = LRN<size={size}, alpha=0.5>(x) }}")
    windows = [x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(shape[1])]
    squares = np.stack([(window**2).sum(1) for window in windows], 1)
    (got,) = run(repaired(model), {"x": x})
    np.testing.assert_allclose(got, x / (1 + 0.5 / size * squares) ** 0.75, rtol=1e-5)


def attention_masks(keys):
    blind = RNG.integers(0, 2, (2, 1, 3, keys)).astype(bool)
    blind[0, 0, 1] = False
    return {"none": None, "bool": blind, "float": normal(3, keys), "constant": Const(normal(4, 3, keys))}


@pytest.mark.parametrize(
    ("mask", "causal", "past", "shared"),
    list(itertools.product(attention_masks(1), (0, 1), (0, 2), (1, 2))),
)
def test_attention(mask, causal, past, shared):
    cache = [normal(2, shared, past, 8), normal(2, shared, past, 6)] if past else []
    operands = [normal(2, 4, 3, 8), normal(2, shared, 5, 8), normal(2, shared, 5, 6)]
    options = {"is_causal": causal, "softcap": float(RNG.choice([0, 2]))}
    if past:
        # For a hidden key in mode 2, onnxruntime gives the lowest float, and ONNX minus infinity.
        modes = (0, 1, 3) if causal or mask == "bool" else (2,)
        options |= {"outputs": 4, "qk_matmul_output_mode": int(RNG.choice(modes))}
    model, feed = one_node(
        "Attention",
        *operands,
        attention_masks(5 + past)[mask],
        *cache,
        opset=23,
        dynamic={0: (2,)},
        **options,
    )
    assert_lowers(model, feed, target="8.2")


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ("is_causal=1", ', "", "", "", lengths'),
        ("left_window_size=1, right_window_size=1", ', "", "", "", lengths'),
        ("left_window_size=0, is_causal=1, scale=0.3", ", short"),
        ("softmax_precision=11", ", column"),
    ],
)
def test_attention_with_lengths_windows_and_short_masks(options, extra):
    call = f"y = Attention<q_num_heads=4, kv_num_heads=2, {options}>(q, k, k{extra})"
    constants = {"lengths": np.array([4, 2]), "short": normal(3, 2), "column": normal(3, 1)}
    model = parse(f"m (float[2,3,16] q, float[2,T,8] k) => (float[2,3,16] y) {{ {call} }}", 25, **constants)
    assert_follows_onnx(model, {"q": normal(2, 3, 16), "k": normal(2, 5, 8)}, "rtx")


@pytest.mark.parametrize(
    ("interleaved", "turned", "joined", "places"), list(itertools.product((0, 1), repeat=4))
)
def test_rotary_embedding(interleaved, turned, joined, places):
    table = (9, 2 if turned else 4) if places else (2, 3, 2 if turned else 4)
    operands = [normal(2, 3, 16) if joined else normal(2, 2, 3, 8), normal(*table), normal(*table)]
    operands += [RNG.integers(0, 9, (2, 3))] * places
    options = {"interleaved": interleaved, "rotary_embedding_dim": 4 * turned, "num_heads": 2}
    assert_lowers(*one_node("RotaryEmbedding", *operands, opset=23, **options))


@pytest.mark.parametrize(
    ("shape", "axis", "mode", "starts"),
    [
        ((2, 3, 5, 4), -2, "linear", [3, 0]),
        ((2, 3, 5, 4), -2, "linear", None),
        ((2, 5, 4), 1, "circular", [4, 11]),
        ((2, 3, 5), 2, "circular", [1, 4]),
    ],
)
def test_tensor_scatter(shape, axis, mode, starts):
    update = normal(*shape).take([0, 1], axis)
    operands = [normal(*shape), update, *([] if starts is None else [np.array(starts)])]
    options = {"axis": axis, "mode": mode, "dynamic": {0: (0, axis % len(shape))}}
    assert_lowers(*one_node("TensorScatter", *operands, opset=24, **options))


@pytest.mark.parametrize("seed", range(60))
def test_random_equations(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcDE", rng.integers(1, 4, 5).tolist(), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(0, 4))) for _ in range(rng.integers(1, 4))]
    terms[0] = terms[0] or "a"
    leading = [[], [2], [1]] if seed % 3 == 0 else None
    shapes = [[*(leading[rng.integers(1, 3)] if leading else []), *map(sizes.get, term)] for term in terms]
    equation = ",".join("..." * bool(leading) + term for term in terms)
    if seed % 2:
        kept = [label for label in rng.permutation(sorted(set("".join(terms)))) if rng.integers(2)]
        equation += "->" + "".join(kept) + "..." * bool(leading)
    operands = [normal(*shape) for shape in shapes]
    rank = np.einsum(equation, *operands).ndim
    declared = [["?" if seed % 4 == 1 else str(n) for n in shape] for shape in [*shapes, ["?"] * rank]]
    *types, output = [f"float[{','.join(sizes)}]".replace("[]", "") for sizes in declared]
    inputs = ", ".join(f"{each} x{index}" for index, each in enumerate(types))
    feed = {f"x{index}": operand for index, operand in enumerate(operands)}
    model = parse(f'm ({inputs}) => ({output} y) {{ y = Einsum<equation="{equation}">({", ".join(feed)}) }}')
    (got,) = run(repaired(model, lacking("Einsum")), feed)
    np.testing.assert_allclose(got, np.einsum(equation, *operands), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("dynamic", [None, {0: (1, 2), 1: (0, 1)}])
def test_einsum_broadcasts_the_axes_that_it_sums_over(dynamic):
    assert_lowers(
        *one_node("Einsum", normal(2, 1, 3), normal(3, 1, 4), equation="ijk,jkl->il", dynamic=dynamic)
    )


def test_einsum_of_integers_is_exact():
    left, right = RNG.integers(-9999, 9999, (2, 3, 3)).astype(np.int32)
    assert_lowers(*one_node("Einsum", left, right, equation="ij,jk"), target="rtx", builds=True)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3, 3), (2, 2, 6, 6)])
def test_determinant_and_inverse(shape):
    x = normal(*shape)
    assert_lowers(*one_node("Det", x), tolerance=1e-4, builds=shape == (2, 2))
    assert_lowers(*one_node("Inverse", x, domain="com.microsoft"), tolerance=1e-4)


def test_determinant_swaps_rows_and_passes_singular_matrices():
    matrices = np.stack([np.eye(3)[[1, 2, 0]], np.eye(3)[[1, 0, 2]], np.zeros((3, 3)), np.ones((3, 3))])
    assert_lowers(*one_node("Det", matrices.astype(np.float32)))


def test_a_determinant_of_unknown_size_is_refused():
    (finding,) = refused(one_node("Det", normal(3, 3), dynamic={0: (0, 1)})[0])
    assert "fixed size" in finding.refusal


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses_go_through_their_definitions(op_type, reduction):
    operands = [normal(3, 4, 2), RNG.integers(0, 4, (3, 2)), Const(normal(4) ** 2)]
    assert_lowers(*one_node(op_type, *operands, reduction=reduction, ignore_index=1), target="8.2")
