import numpy as np
import pytest

from onnxmend.model.profile import make_profile
from tests.harness import findings, parse, refused

RULE = "shape-mismatch"


def classifier():
    return parse(
        """g (float[1,2,W] x) => (float[1,3] y) {
            [flatten] flat = Reshape(x, shape)
            [dense] y = MatMul(flat, w)
        }""",
        shape=np.array([1, -1]),
        w=np.ones((8, 3), np.float32),
    )


@pytest.mark.parametrize(("low", "high", "end"), [(4, 6, "largest"), (2, 4, "smallest")])
def test_either_end_blocks_and_names_the_cause(low, high, end):
    profile = make_profile(min_shapes={"x": (1, 2, low)}, max_shapes={"x": (1, 2, high)})
    (finding,) = refused(classifier(), profile=profile)
    assert (finding.rule, finding.node) == (RULE, "dense")
    assert end in finding.message
    assert "Reshape 'flatten'" in finding.message


def test_a_model_that_fails_on_its_own_shapes():
    model = parse("g (float[3,4] x) => (float[3,4] y) { [sum] y = Add(x, c) }", c=np.ones((5, 4), np.float32))
    (finding,) = refused(model)
    assert (finding.rule, finding.node) == (RULE, "sum")
    assert "3x4 and 5x4" in finding.message


@pytest.mark.parametrize("profile", [None, make_profile("x:1x2x4")])
def test_nothing_is_reported_without_proof(profile):
    assert not findings(classifier(), profile=profile, rule=RULE)
