"""Sound ways to build results up term by term: Range, LogCumSumExp, scatter reductions and n-gram counts."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import FLOAT, both
from faults.declare import sound
from faults.families.sound_steps import at_least_float32, constant, is_float, numpy_type, rounded_once
from onnx_conform.values.tensors import Array

SCATTER_STEPS: dict[str, np.ufunc] = {"add": np.add, "mean": np.add, "mul": np.multiply}


def range_terms(c: Call) -> tuple[Array, Array, int]:
    """The start and the step in the working type, and the number of elements."""
    is_stashed = is_float(c.x) and c.x.itemsize == 2
    start, limit, delta = (x.astype(numpy_type(c["stash_type"])) if is_stashed else x for x in c.inputs)
    count = math.ceil((limit - start) / delta) if is_float(start) else -((start.item() - limit.item()) // delta.item())
    return start, delta, max(count, 0)


def range_by_product(c: Call) -> Array:
    start, delta, count = range_terms(c)
    return start + constant(np.arange(count), delta) * delta


def range_by_addition(c: Call) -> Array:
    """As the function body's loop does."""
    start, delta, count = range_terms(c)
    return np.add.accumulate(np.where(np.arange(count) == 0, start, delta), dtype=delta.dtype)


def log_cum_sum_exp_in_turn(c: Call) -> Array:
    return np.logaddexp.accumulate(at_least_float32(c.x), c["axis"])


def log_cum_sum_exp_by_doubling(c: Call) -> Array:
    """Hillis and Steele's scan, on each prefix's maximum and its sum of exponentials relative to that."""
    peaks = np.moveaxis(at_least_float32(c.x), c["axis"], 0).copy()
    totals = np.ones_like(peaks)

    def rebased(total: Array, old_peak: Array, peak: Array) -> Array:
        return np.where(old_peak == peak, total, total * np.exp(old_peak - peak))  # equal infinities do not subtract

    for level in range(len(peaks).bit_length()):
        earlier, later = slice(-(2**level)), slice(2**level, None)
        peak = np.maximum(peaks[earlier], peaks[later])
        totals[later] = rebased(totals[earlier], peaks[earlier], peak) + rebased(totals[later], peaks[later], peak)
        peaks[later] = peak
    return np.moveaxis(peaks + np.log(totals), 0, c["axis"])


def scatter_targets(c: Call) -> Array:
    """The flat position of each update."""
    positions = np.arange(c.x.size).reshape(c.x.shape)
    if c.op == "ScatterND":
        return np.broadcast_to(positions[tuple(np.moveaxis(c.y, -1, 0))], c.inputs[2].shape).ravel()
    coordinates = list(np.indices(c.y.shape))
    coordinates[c["axis"]] = c.y
    return positions[tuple(coordinates)].ravel()


def contributions(c: Call) -> Array:
    return 1 + np.bincount(scatter_targets(c), minlength=c.x.size)


def scatter_backwards(c: Call) -> Array:
    """As atomic operations do: in the data's type, and in no set order."""
    is_integer_mean = c["reduction"] == "mean" and not is_float(c.x)
    y = c.x.astype(object if is_integer_mean else c.x.dtype).flatten()
    SCATTER_STEPS[c["reduction"]].at(y, scatter_targets(c)[::-1], constant(c.inputs[2], y).ravel()[::-1])
    if c["reduction"] == "mean":
        counts = constant(contributions(c), y)
        y = y // counts if is_integer_mean else y / counts
    return y.reshape(c.x.shape)


def scatter_updates_first(c: Call) -> Array:
    """A segmented reduction of the updates, which the data joins last."""
    x, step = at_least_float32(c.x).ravel(), SCATTER_STEPS[c["reduction"]]
    segments = np.full_like(x, step.identity)
    step.at(segments, scatter_targets(c), at_least_float32(c.inputs[2]).ravel())
    y = step(segments, x)
    if c["reduction"] == "mean":
        y = y * np.reciprocal(constant(contributions(c), y))
    return np.where(contributions(c) > 1, y, x).reshape(c.x.shape)


def scatter_computes(c: Call) -> bool:
    return c["reduction"] in SCATTER_STEPS and c.x.dtype.kind not in "OU"


def pooled_grams(c: Call) -> Iterator[tuple[Any, ...]]:
    pool, starts = c["pool_strings"] or c["pool_int64s"], c["ngram_counts"]
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
        yield from (tuple(pool[at : at + length]) for at in range(start, end, length))


def found_grams(c: Call, row: list[Any]) -> Iterator[tuple[Any, ...]]:
    for length in range(c["min_gram_length"], c["max_gram_length"] + 1):
        for stride in range(1, c["max_skip_count"] + 2) if length > 1 else [1]:
            yield from zip(*(row[place * stride :] for place in range(length)))


def tf_idf_by_addition(c: Call) -> Array:
    """Each find adds its weight, where the text multiplies the count by it."""
    rows, columns = np.atleast_2d(c.x).tolist(), c["ngram_indexes"]
    weights = c["weights"] if c["weights"] and c["mode"] != "TF" else [1] * len(columns)
    y = np.zeros((len(rows), max(columns) + 1), np.float32)
    for scores, row in zip(y, rows):
        counts = Counter(found_grams(c, row))
        for gram, column, weight in zip(pooled_grams(c), columns, weights):
            for _ in range(min(counts[gram], 1) if c["mode"] == "IDF" else counts[gram]):
                scores[column] += weight
    return y.reshape(*c.x.shape[:-1], y.shape[1])


SCATTERS = "ScatterElements ScatterND"
sound("range-by-product", "Range", rounded_once(range_by_product))
sound("range-by-addition", "Range", rounded_once(range_by_addition))
sound("log-cum-sum-exp-in-turn", "LogCumSumExp", rounded_once(log_cum_sum_exp_in_turn))
sound("log-cum-sum-exp-by-doubling", "LogCumSumExp", rounded_once(log_cum_sum_exp_by_doubling))
sound("scatter-native-backwards", SCATTERS, rounded_once(scatter_backwards), scatter_computes)
sound("scatter-updates-first-in-float32", SCATTERS, rounded_once(scatter_updates_first), both(FLOAT, scatter_computes))
sound("tf-idf-by-addition", "TfIdfVectorizer", tf_idf_by_addition)
