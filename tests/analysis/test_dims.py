"""Random expressions, built both symbolically and on integers at every point of their ranges."""

import itertools
import operator

import numpy as np
import pytest

from benchmarks.soundness import evaluate
from onnxmend.analysis import dims

FUNCTIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.floor_div, operator.floordiv),
    (dims.ceil_div, lambda a, b: -(-a // b)),
    (operator.mod, operator.mod),
    (dims.broadcast, lambda a, b: b if a == 1 else a),
]


def is_defined(function, left, right):
    if function is dims.broadcast:
        return all(min(a, b) >= 0 and (a == b or 1 in (a, b)) for a, b in zip(left, right, strict=True))
    return function not in (dims.floor_div, dims.ceil_div, operator.mod) or min(right) > 0


def random_expressions(seed, count=25):
    """The points, and each expression with its true values there."""
    rng = np.random.default_rng(seed)
    ranges = [
        range(low, low + int(rng.integers(2, 6))) for low in map(int, rng.choice([-3, 0, 0, 1, 1, 4], 3))
    ]
    symbols = [dims.symbol("s", r[0], dims.UNBOUNDED if rng.random() < 0.3 else r[-1]) for r in ranges]
    points = [dict(zip(map(dims.as_symbol, symbols), p, strict=True)) for p in itertools.product(*ranges)]
    made = [(n, [n] * len(points)) for n in (-2, 1, 2, 3, 8)]
    made += [(each, [point[dims.as_symbol(each)] for point in points]) for each in symbols]
    while len(made) < count:
        symbolic, concrete = FUNCTIONS[rng.integers(len(FUNCTIONS))]
        (left, xs), (right, ys) = made[rng.integers(5, len(made))], made[rng.integers(len(made))]
        if is_defined(symbolic, xs, ys):
            made.append((symbolic(left, right), list(map(concrete, xs, ys))))
    return points, made


def is_closed(expression, points):
    return dims.symbols_in(expression) <= points[0].keys()


@pytest.mark.parametrize("seed", range(60))
def test_values_bounds_and_proofs(seed):
    points, made = random_expressions(seed)
    for expression, values in made:
        assert dims.low(expression) <= min(values) and max(values) <= dims.high(expression)
        if is_closed(expression, points):
            assert [evaluate(expression, point) for point in points] == values
            assert dims.substitute(expression, points[-1]) == values[-1]
    for (left, xs), (right, ys) in itertools.permutations(made[-10:], 2):
        assert left != right or (xs == ys and hash(left) == hash(right))
        assert not dims.at_most(left, right) or all(map(operator.le, xs, ys))
        assert not dims.differ(left, right) or all(map(operator.ne, xs, ys))


def test_equal_sizes_have_one_form():
    n, m = dims.symbol("n", 1), dims.symbol("m", 1)
    assert (n + 1) * (m + 1) - n * m - m - 1 == n
    assert (n * m * 12) // (m * 4) == 3 * n
    assert n // 2 // 4 == n // 8
    assert dims.ceil_div(dims.ceil_div(n, 2), 2) == dims.ceil_div(n, 4)
    assert (4 * n + 3) % 4 == 3
    assert dims.minimum(n, m) == dims.minimum(m, n)


def test_bounds_see_through_calls():
    n = dims.symbol("n", 1)
    assert dims.at_most(n // 2, n)
    assert dims.at_most(dims.minimum(n, 100), n)
    assert (dims.low(n % 32), dims.high(n % 32)) == (0, 31)
    assert not dims.at_most(100, dims.minimum(n, 100))


def test_a_large_expression_becomes_a_symbol_that_keeps_its_range_and_origin():
    total = dims.product(dims.symbol("n", 1, 2, from_data=index == 0) + 1 for index in range(12))
    assert dims.is_data_dependent(total)
    assert (dims.low(total), dims.high(total)) == (2**12, 3**12)
    assert len(dims.symbols_in(total)) < 12
