import numpy as np
import onnx
import pytest

from tests.verification.models import compare, proto


def test_uint8_by_int8_products_are_exact_in_the_reference(tmp_path):
    weights = "<int8[4, 1] w = {127, 127, -128, 126}>"
    original = f"(uint8[8, 4] x) => (int32[8, 1] y) {weights} {{ y = MatMulInteger(x, w) }}"
    plain = f"(int32[8, 4] x) => (int32[8, 1] y) {weights} {{ v = Cast<to = 6>(w)  y = MatMul(x, v) }}"
    result = compare(tmp_path, original, plain, [{"x": np.full((8, 4), 255)}])
    assert result.status == "passed"
    assert "uint8" in result.notes[0]


def stack(drift=0.0, wrong_layer=None, layers=6):
    """Quantised layers. `drift` moves each value by a rounding error, and `wrong_layer` is off by a step."""
    body = "t0 = Identity(x)"
    for n in range(layers):
        body += f""" m{n} = MatMul(t{n}, w)  a{n} = Add(m{n}, drift)  q{n} = QuantizeLinear(a{n}, scale, zero)
            t{n + 1} = DequantizeLinear(q{n}, scale, {"wrong" if n == wrong_layer else "zero"})"""
    model = proto(
        f"""(float[512, 32] x) => (float[512, 32] t{layers})
        <float scale = {{0.04}}, uint8 zero = {{128}}, uint8 wrong = {{129}}, float drift = {{{drift:.9f}}}>
        {{ {body} }}"""
    )
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(rotation.astype(np.float32), "w"))
    return model


def test_ties_that_flip_do_not_fail_an_exact_repair(tmp_path):
    result = compare(tmp_path, stack(), stack(drift=1e-6))
    assert result.status == "passed"
    assert result.outputs[0].max_abs_error > 0.039
    assert "rounding ties" in result.notes[0]


@pytest.mark.parametrize(("layer", "tensor"), [(0, "a1"), (4, "a5"), (5, "t6")])
def test_a_zero_point_that_is_off_by_one_fails(tmp_path, layer, tensor):
    result = compare(tmp_path, stack(), stack(wrong_layer=layer))
    assert (result.status, result.first_divergence) == ("failed", tensor)


def test_a_step_is_not_allowed_where_nothing_is_tied(tmp_path):
    text = """(float[3] x) => (uint8[3] y) <float scale = {0.5}, uint8 zero = {100}> {
        y = QuantizeLinear(x, scale, zero) }"""
    assert compare(tmp_path, text, text.replace("100", "101")).status == "failed"
