import numpy as np
import pytest

from tests.harness import build, findings, one_node, op_types, repaired, run

DRAWS = 40_000


def drawn(model, feed, target):
    result = repaired(model, target)
    assert model.graph.node[0].op_type not in op_types(result)
    assert build(result, feeds=[feed]).status == "built"
    (want,), (got,) = run(model, feed), run(result, feed)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return got


@pytest.mark.parametrize("op_type", ["RandomNormal", "RandomNormalLike"])
def test_normal(op_type):
    operands, shape = ([np.zeros(DRAWS, np.float32)], {}) if "Like" in op_type else ([], {"shape": [DRAWS]})
    numbers = drawn(*one_node(op_type, *operands, mean=3.0, scale=2.0, seed=1.0, **shape), "8.2")
    np.testing.assert_allclose(
        np.quantile(numbers, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), [-1, 1, 3, 5, 7], atol=0.1
    )


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.2, 1]), (DRAWS, 1))
    means = drawn(*one_node("Bernoulli", chances, seed=1.0), "rtx").mean(0)
    assert (means[0], means[2]) == (0, 1)
    assert means[1] == pytest.approx(0.2, abs=0.01)


def test_multinomial():
    chances = np.float32([[0.1, 0.6, 0.3], [0.5, 0.25, 0.25]])
    classes = drawn(*one_node("Multinomial", np.log(chances) + 2, sample_size=DRAWS, seed=1.0), "rtx")
    np.testing.assert_allclose([np.bincount(row) / DRAWS for row in classes], chances, atol=0.01)


def test_random_numbers_are_a_warning():
    model, _ = one_node("RandomUniform", shape=[3], seed=1.0)
    assert [each.severity for each in findings(model, rule="random-numbers")] == ["warning"]
