"""The four TopK rules, which share one rewrite."""

import numpy as np
import pytest

from onnxmend.model.profile import make_profile
from tests.harness import (
    Const,
    assert_lowers,
    assert_repairs,
    assert_same_outputs,
    findings,
    one_node,
    parse,
    refused,
    repaired,
)

AWKWARD = np.float32([-np.inf, np.finfo(np.float32).min, -1, 0, 0.5, np.inf])


def top_k(x, k, **options):
    return one_node("TopK", x, Const([k]), outputs=2, **options)


def at_most(limit):
    return parse(
        """m (float[N] x) => (float[K] values, int64[K] indices) {
            n = Shape(x)
            k = Min(n, limit)
            values, indices = TopK(x, k)
        }""",
        limit=[limit],
    )


def awkward_feeds(*lengths):
    return [{"x": np.random.default_rng(length).choice(AWKWARD, length)} for length in lengths]


def test_over_the_limit():
    model, feed = top_k(np.random.default_rng(0).normal(size=(2, 5000)).astype(np.float32), 4000)
    assert_repairs(model, "topk-over-limit", feeds=[feed], tolerance=0)


def test_the_limit_itself_is_no_fault():
    assert not findings(top_k(np.zeros(5000, np.float32), 3840)[0])


@pytest.mark.parametrize("target", ["rtx", "7.1"])
@pytest.mark.parametrize("seed", range(6))
def test_ties_and_infinities_keep_their_order(seed, target):
    rng, axis = np.random.default_rng(seed), seed % 2
    pool = AWKWARD[: seed + 1] if seed % 3 else np.int32([-(2**31), 5, 2**31 - 2, 2**31 - 1])
    x = rng.choice(pool, (2, 8000) if axis else (8000, 2))
    options = {"axis": axis, "largest": seed // 3, "dynamic": {0: [0, 1] * (seed > 3)}}
    assert_lowers(*top_k(x, [3841, 8000, 7680][seed % 3], **options), target=target, tolerance=0)


def test_dynamic_k_over_the_limit():
    profile = make_profile(None, "x:1", "x:4000", "x:9000")
    assert_repairs(at_most(5000), "topk-over-limit", profile=profile, feeds=awkward_feeds(1, 4000, 9000))


def test_dynamic_k_on_an_old_release():
    profile = make_profile(None, "x:1", "x:6", "x:20")
    assert_repairs(at_most(6), "topk-runtime-k", "8.2", profile=profile, feeds=awkward_feeds(1, 5, 6, 20))
    assert not findings(at_most(6), "8.6", profile, "topk-runtime-k")


def test_a_k_with_a_bound_of_its_own_needs_no_shapes():
    assert_same_outputs(at_most(6), repaired(at_most(6), "8.2"), awkward_feeds(1, 3, 50))


def test_a_k_without_a_bound_is_refused():
    model = parse("m (float[N] x) => (float[N] v, int64[N] i) { k = Shape(x) \n v, i = TopK(x, k) }")
    assert any("no upper bound" in each.refusal for each in refused(model, "8.2"))


def test_smallest():
    model, feed = top_k(np.tile(AWKWARD, 2), 7, largest=0)
    assert_repairs(model, "topk-smallest", "8.2", feeds=[feed], tolerance=0)
    assert [each.severity for each in findings(model, "8.4", rule="topk-smallest")] == ["silent"]
    assert not findings(model, "8.5", rule="topk-smallest")


@pytest.mark.parametrize("largest", [0, 1])
def test_integers_that_float32_confuses(largest):
    rng = np.random.default_rng(largest)
    x = rng.choice([-(2**31) + 3, -(2**20), 0, 2**20, 2**31 - 4], (4, 40)) + rng.integers(-3, 4, (4, 40))
    model, feed = top_k(x.astype(np.int32), 25, largest=largest)
    assert_repairs(model, "topk-integer", "8.2", feeds=[feed])
