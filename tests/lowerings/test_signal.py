import numpy as np
import onnx
import pytest

from tests.harness import (
    Const,
    assert_lowers,
    assert_repairs,
    assert_same_outputs,
    lacking,
    one_node,
    repaired,
    run,
)


@pytest.mark.parametrize("seed", range(40))
def test_dft(seed):
    rng = np.random.default_rng(seed)
    inverse, onesided = seed % 2, seed // 2 % 2
    parts = (2 if inverse else 1) if onesided else rng.integers(1, 3)
    shape = [*rng.integers(2, 9, rng.integers(2, 4)), parts]
    x = rng.normal(size=shape).astype(np.float64 if seed % 5 == 0 else np.float32)
    axis = int(rng.integers(1, len(shape) - 1)) - len(shape) * (seed % 3 == 0)
    length = Const(np.int64(rng.integers(2, 12))) if rng.random() < 0.5 else None
    if inverse and onesided and length:  # onnxruntime departs from ONNX where the bins do not fit the length
        length = Const(np.int64(2 * shape[axis] - rng.integers(1, 3)))
    options = {
        "inverse": inverse,
        "onesided": onesided,
        "dynamic": {0: (0, 1)} if rng.random() < 0.4 else None,
    }
    if rng.random() < 0.5:
        model, feed = one_node("DFT", x, length, Const(np.int64(axis)), opset=20, **options)
    else:
        model, feed = one_node("DFT", x, length, axis=axis, **options)
    assert_lowers(model, feed, tolerance=1e-4, builds=seed in (1, 2, 3))


@pytest.mark.parametrize("length", [1000, 1031, 16384])
def test_a_long_dft_keeps_the_file_small(length):
    x = np.random.default_rng(0).normal(size=(2, length, 2)).astype(np.float32)
    result = repaired(one_node("DFT", x)[0])
    want = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    (got,) = run(result, {"x0": x})
    np.testing.assert_allclose(got[..., 0] + 1j * got[..., 1], want, atol=1e-5 * np.abs(want).max())
    assert result.ByteSize() < 1_000_000


def stft(seed, parts=1, window="constant", dynamic=None, integer=np.int64):
    rng = np.random.default_rng(seed)
    length, step = rng.integers(4, 17), rng.integers(1, 7)
    taper = rng.uniform(size=length).astype(np.float32)
    taper = {"constant": Const(taper), "input": taper, None: None}[window]
    x = rng.normal(size=(2, 41, parts)).astype(np.float32)
    given = Const(integer(length)) if window is None or seed % 2 else None
    onesided = int(parts == 1 and seed % 3 > 0)
    return one_node("STFT", x, Const(integer(step)), taper, given, onesided=onesided, dynamic=dynamic)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("window", ["constant", "input", None])
@pytest.mark.parametrize("parts", [1, 2])
def test_stft(parts, window, seed):
    assert_lowers(*stft(seed, parts, window, {0: (0, 1)} if seed > 1 else None), tolerance=1e-4)


@pytest.mark.parametrize("options", [{"window": "input"}, {"parts": 2}, {"integer": np.int32}])
def test_forms_of_stft(options):
    model, feed = stft(1, **options)
    assert_repairs(model, "stft-form", feeds=[feed], tolerance=1e-4, rtx_rejects="integer" not in options)


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op_type", ["BlackmanWindow", "HammingWindow", "HannWindow"])
def test_windows(op_type, periodic):
    model, _ = one_node(op_type, np.int32(10), periodic=periodic)
    assert_same_outputs(model, repaired(model, lacking(op_type)), [{"x0": n} for n in (3, 8, 400)])


def test_a_window_of_another_type():
    model, feed = one_node("HannWindow", np.int64(10), output_datatype=onnx.TensorProto.DOUBLE)
    assert_repairs(model, "window-form", feeds=[feed])


@pytest.mark.parametrize(
    ("length", "rate", "lower", "upper"),
    [(16, 8192, 0, 4096), (400, 16000, 20, 7600), (1023, 16384, 128, 8000)],
)
def test_mel_weight_matrix(length, rate, lower, upper):
    settings = [np.int32(length), np.int32(rate), np.float32(lower), np.float32(upper)]
    model, _ = one_node("MelWeightMatrix", np.int32(8), *map(Const, settings))
    assert_same_outputs(model, repaired(model), [{"x0": n} for n in range(1, 130)])
