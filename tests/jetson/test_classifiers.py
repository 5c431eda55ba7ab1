import numpy as np
import pytest

from onnxmend import JetsonInference, fix
from tests.harness import parse
from tests.jetson import models

MEAN, STD = (np.reshape(each, (3, 1, 1)) for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
FRAME = models.frame()
FED = ((models.planes(FRAME) / 255 - MEAN) / STD).astype(np.float32)


def adapted(model, network, **flags):
    request = JetsonInference(network, **{"pixels": "0..1", "channels": "bgr"} | flags)
    return fix(model, target="jetpack-4.6.1", jetson=request, builder=False)


def network(output, ending, channels=5):
    text = f"m (float[N, 3, 64, 96] x) => ({output} y) {{ maps = Conv <strides = [16, 16]> (x, w) {ending} }}"
    return parse(text, 13, w=models.weights(channels, 16, 3.0))


def classifier(ending, output="float[N, 5]"):
    return network(output, f"pooled = GlobalAveragePool(maps) logits = Flatten(pooled) {ending}")


def original(model):
    return models.run(model, models.planes(FRAME)[:, ::-1] / 255)[0]


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (classifier("y = Identity(logits)"), tuple(f"class {number}" for number in range(5))),
        (
            classifier(
                'p = Softmax(logits) y = ai.onnx.ml.ZipMap <classlabels_strings = ["a","b","c","d","e"]> (p)',
                "seq(map(string, float))",
            ),
            tuple("abcde"),
        ),
    ],
)
def test_imagenet_gets_probabilities_with_softmax_applied_once(model, names):
    report = adapted(model, "imagenet")
    assert (report.verification.status, report.adaptation.labels) == ("passed", names)
    expected = original(classifier("y = Softmax(logits)"))
    np.testing.assert_allclose(models.run(report.model, FED)[0], expected, atol=1e-5)


def test_scores_of_unknown_meaning_ask_for_the_head():
    (finding,) = adapted(classifier("y = Abs(logits)"), "imagenet").findings
    assert "--head logits" in finding.advice


@pytest.mark.parametrize(
    ("model", "classes_of"),
    [
        (network("int64[N, 4, 6]", "y = ArgMax <axis = 1, keepdims = 0> (maps)"), lambda y: y),
        (
            network("float[N, 4, 6, 7]", "y = Transpose <perm = [0, 2, 3, 1]> (maps)", 7),
            lambda y: y.argmax(3),
        ),
        (network("float[N, 1, 4, 6]", "y = Sigmoid(maps)", 1), lambda y: y[:, 0] > 0.5),
    ],
)
def test_segnet_gets_maps_whose_argmax_is_the_originals_class(model, classes_of):
    report = adapted(model, "segnet")
    assert report.verification.status == "passed"
    np.testing.assert_array_equal(models.run(report.model, FED)[0].argmax(1), classes_of(original(model)))
