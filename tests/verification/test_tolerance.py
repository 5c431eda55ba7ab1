import numpy as np
import pytest

from onnxmend.verification.tolerance import Allowance, check_arrays

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("want", "got", "ok"),
    [
        (np.float32([1, 100]), np.float32([1.005, 100.05]), True),
        (np.float32([1, 100]), np.float32([1.02, 100]), False),
        (np.float32([1, 100]), np.float32([1, 100.2]), False),
        (np.float16([1, 100]), np.float16([1, 100.5]), True),
        (np.float32([1, 100]), np.float16([1, 100.5]), False),
        (np.float64([0.1]), np.float32([0.1]), True),
        (np.float32([NAN, INF, 1]), np.float32([NAN, INF, 1]), True),
        (np.float32([NAN]), np.float32([0]), False),
        (np.float32([0]), np.float32([NAN]), False),
        (np.float32([INF]), np.float32([-INF]), False),
        (np.float32([INF, 1]), np.float32([INF, 2]), False),
        (np.int64([100_000]), np.int32([100_001]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.uint8([200]), np.float32([200]), True),
        (np.uint8([200]), np.float32([200.01]), False),
        (np.array([True]), np.array([False]), False),
        (np.zeros((1, 2)), np.zeros(2), False),
        (np.zeros((0, 4)), np.zeros((0, 4)), True),
        (np.array(["1"], object), np.array([1]), False),
    ],
)
def test_what_counts_as_the_same(want, got, ok):
    check = check_arrays("y", want, got)
    assert check.ok is ok
    assert bool(check.problem) is not ok
    assert np.isfinite([check.max_abs_error, check.max_rel_error]).all()


def test_errors_are_measured():
    check = check_arrays("y", np.float32([1, 4, 0]), np.float32([2, 4, 0]))
    assert (check.max_abs_error, check.max_rel_error, check.mismatched, check.size) == (1, 0.25, 1, 3)


def test_a_tolerance_loosens_floats_only():
    assert check_arrays("y", np.float32([1]), np.float32([1.05]), tolerance=0.1).ok
    assert not check_arrays("y", np.int32([100]), np.int32([101]), tolerance=0.1).ok


def test_an_allowance_covers_a_few_steps_but_not_a_shift():
    want, room = np.zeros(100, np.uint8), Allowance(peak=1, rms=0.2)
    assert check_arrays("y", want, np.uint8(np.arange(100) == 7), allowance=room).ok
    assert not check_arrays("y", want, want + 1, allowance=room).ok
