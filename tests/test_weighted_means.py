"""The narrower bound of attention holds however each step is rounded, and is narrower."""

from functools import reduce

import numpy as np
import pytest

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.softmax import softmax
from onnx_conform.bounds.val import Val
from onnx_conform.bounds.weighted_means import narrowed
from onnx_conform.values.dtypes import BF16, F16, F32


def bound(scores, values):
    with np.errstate(all="ignore"):
        return narrowed(sums.matmul(softmax(scores, -1), values), scores, values, np.True_)


def stepwise(dtype, scores, values, rounding, divides_last):
    def held(numbers):
        return formats.to_grid(dtype, numbers, rounding)

    def total(terms):
        return reduce(lambda a, b: held(a + b), np.moveaxis(terms, 1, 0))

    powers = held(np.exp(held(scores - scores.max(-1, keepdims=True))))[..., None]
    inverse = held(1 / total(powers))
    if divides_last:
        return held(total(held(powers * values)) * inverse)
    return total(held(held(powers * inverse[:, None]) * values))


@pytest.mark.parametrize("dtype", [BF16, F16, F32])
@pytest.mark.parametrize("rounding", [np.rint, np.trunc])
def test_it_holds_whichever_way_the_steps_go(dtype, rounding):
    random = np.random.RandomState(0)
    for keys, scale, lowest, doubt in zip([1, 2, 3, 5, 9] * 4, [0.3, 3, 12] * 7, [0.1, -4] * 10, [0, 0, 0.2, 0.2] * 5):
        scores = Val.of(dtype, random.normal(0, scale, (200, keys)))
        values = Val.of(dtype, random.uniform(lowest, 4, (keys, 3)))
        y = bound(Val(dtype, scores.data, np.full(scores.shape, doubt)), values)
        moved = scores.floats + doubt * random.choice([-1, 1], scores.shape)
        for divides_last in (False, True):
            result = stepwise(dtype, moved, values.floats, rounding, divides_last)
            assert np.all(np.abs(result - y.floats) <= y.spread)


def test_doubt_about_the_scores_does_not_move_equal_values():
    y = bound(Val(BF16, np.zeros((1, 2)), np.full((1, 2), 0.25)), Val.of(BF16, [[3], [3]]))
    assert y.spread.item() < 0.08 * 3


def test_a_query_that_picks_one_key_is_held_within_5_percent():
    y = bound(Val.of(BF16, [[16, 0, -1, 2, 0]]), Val.of(BF16, [[3], [1], [2], [4], [1]]))
    assert y.spread.item() < 0.045 * 3
