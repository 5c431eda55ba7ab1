import numpy as np
import onnx
import pytest

from onnxmend.folding import fold
from onnxmend.model import save
from tests.harness import assert_same_outputs, op_types, parse, random_feed, workspace


@pytest.mark.parametrize(("limit", "left"), [(1 << 30, []), (1 << 10, ["Transpose", "Neg"])])
def test_weights_stay_on_disk_only_in_a_model_too_large_for_one_file(tmp_path, monkeypatch, limit, left):
    model = parse(
        """m (float[1, 256] x) => (float[1, 256] y) {
            turned = Transpose(w)
            negated = Neg(turned)
            product = MatMul(x, negated)
            shape = Shape(negated)
            width = Gather(shape, zero)
            scale = Cast<to = 1>(width)
            bias = Mul(b, scale)
            y = Add(product, bias)
        }""",
        w=np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32),
        b=np.ones(256, np.float32),
        zero=0,
    )
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True)
    monkeypatch.setattr(save, "MAX_INLINE_BYTES", limit)
    work = workspace(path)
    fold(work)
    result = save.serialize_model(work.model)
    assert op_types(result) == [*left, "MatMul", "Add"]
    assert_same_outputs(onnx.load(path), result, [random_feed(result)])
