"""NonMaxSuppression."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.rules import EXACT
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target, Trait
from onnx_conform.operators.factors import flags, ranks
from onnx_conform.operators.images import interpolation
from onnx_conform.operators.inputs import Input, Random, distinct, ints, uniform, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array


def _overlaps(node: Node, boxes: Array) -> tuple[Array, Array]:
    """Intersection over union of each pair, and how far off float32 may have it."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if node.center_point_box:
        node.disputed("a negative width has no stated meaning", second < 0)
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    shared, areas = np.maximum(sides, 0).prod(-1), (high - low).prod(-1)
    union = areas[:, None] + areas - shared
    overlap, size = shared / union, np.abs(boxes).max(initial=0)
    is_exact = np.all(boxes * 4 % 1 == 0) and size <= 256
    rounding = 64 * formats.unit_roundoff(dtypes.F32) * (overlap if is_exact else size * size / union)
    is_apart = (sides < -size * 2.0**-20).any(-1)
    return overlap, np.where(is_apart | (is_exact & interpolation.is_short(overlap)), 0, rounding)


def non_max_suppression(node: Node, boxes: Val, scores: Val, *limits: Val | None) -> Val:
    """The doubts here are disputes, as each leaves the output's shape open too."""
    given = [None if limit is None else limit.item() for limit in (*limits, None, None, None)]
    most, threshold, least_score = given[0] or 0, given[1] or 0, -np.inf if given[2] is None else given[2]
    selected = []
    for batch, classes in enumerate(scores.certain().floats):
        overlap, slack = _overlaps(node, boxes.certain().floats[batch])
        for category, row in enumerate(classes):
            node.disputed("a score equal to the threshold is neither removed nor said to stay", row == least_score)
            waiting = np.array([at for at in np.argsort(-row, kind="stable") if row[at] >= least_score], np.int64)
            for _ in range(min(most, len(waiting))):
                if not waiting.size:
                    break
                best, waiting = waiting[0], waiting[1:]
                selected.append([batch, category, best])
                node.disputed("either of equal scores may come first", row[waiting] == row[best])
                node.disputed("two boxes without area overlap by 0 / 0", np.isnan(overlap[best, waiting]))
                is_close = np.abs(overlap[best, waiting] - threshold) < slack[best, waiting]
                node.disputed("rounding decides whether a box is suppressed", is_close)
                waiting = waiting[~(overlap[best, waiting].astype(np.float32) > threshold)]
    return Val.of(dtypes.I64, np.reshape(selected, (-1, 3)))


def _boxes(batch: int, count: int, layout: str = "corners", span: int = 6) -> Input:
    def draw(random: Random, dtype: Any) -> Array:
        low, sides = random.randint(-span, span, (batch, count, 2)) / 2, random.randint(2, 7, (batch, count, 2))
        if layout == "centres":
            return np.concatenate([low, sides], -1)
        flips = random.randint(0, 1 + (layout == "flipped"), low.shape)
        return np.concatenate([low + sides * flips, low + sides * (1 - flips)], -1)

    return Input(draw)


def suppression_cases(t: Target) -> Iterator[Draft]:
    def limits(most: int, *thresholds: float | None, fed: bool = False) -> list[Input | None]:
        given = [ints(most), *(None if number is None else values(number) for number in thresholds)]
        return [x and x.constant(not fed) for x in given]

    yield Draft("ordinary", _boxes(2, 9), distinct(2, 3, 9), *limits(4, 0.25, -9.5))
    for s in pairwise(
        layout=("corners", "flipped", "centres"),
        most=(1, 3, 2**63 - 1),
        iou=(None, 0.125, 0.5, 1),
        score=(None, -7.5, 2.5),
        fed=(False, True),
    ):
        given = limits(s.most, s.iou, s.score, fed=s.fed)
        yield Draft(
            s.name, _boxes(2, 12, s.layout), distinct(2, 2, 12), *given, center_point_box=int(s.layout == "centres")
        )
    for s in covering(t):
        most, *thresholds = limits(5, 0.25 if s.iou_threshold else None, 2.5 if s.score_threshold else None)
        boxes = _boxes(2, 12, "centres" if s.center_point_box else "corners")
        given = [most if s.max_output_boxes_per_class else None, *thresholds]
        yield Draft(s.name, boxes, distinct(2, 2, 12), *given, center_point_box=s.center_point_box)
    falling = values([[[0.75, 0.5, 0.25]]])
    apart = values([[[0, 0, 1, 1], [0, 2, 1, 3], [0, 4, 1, 5]]])
    for name, rows, threshold in (
        ("iou_equal_to_threshold", [[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 1.5]], 0.5),
        ("touching", [[0, 0, 1, 1], [0, 1, 1, 2], [1, 1, 2, 2]], 0),
        ("apart_on_both_axes", [[0, 0, 1, 1], [2, 2, 3, 3], [-2, -2, -1, -1]], 0.125),
        ("suppressed_box_suppresses_none", [[0, 0, 1, 4], [0, 2, 1, 6], [0, 4, 1, 8]], 0.25),
        ("identical_at_threshold_1", [[0, 0, 1, 1]] * 3, 1),
        ("one_without_area", [[0, 0, 2, 2], [1, 1, 1, 1], [0, 0, 2, 1.5]], 0.5),
    ):
        yield Draft(name, values([rows]), falling, *limits(3, threshold), core=name.startswith("iou"))
    yield Draft("score_equal_to_threshold", apart, falling, *limits(3, 0.5, 0.5), special=True)
    yield Draft("all_below_threshold", apart, falling, *limits(3, 0.5, 1))
    yield Draft("no_limit_given", apart, falling)
    yield Draft("limit_0", apart, falling, *limits(0, 0.5))
    yield Draft("only_limit_given", _boxes(1, 9), distinct(1, 2, 9), *limits(9))
    yield Draft("equal_scores", apart, values([[[0.5, 0.5, 0.5]]]), *limits(2, 0.5), special=True)
    yield Draft("none_with_area", values(np.ones((1, 3, 4))), falling, *limits(3, 0.5), special=True)
    yield Draft("no_boxes", _boxes(1, 0), distinct(1, 2, 0), *limits(3, 0.5))
    yield Draft("many", _boxes(1, 131, span=20), distinct(1, 2, 131), *limits(200, 0.25))
    yield Draft("normalised", uniform(0, 1, 1, 19, 4), uniform(0, 1, 1, 2, 19), *limits(19, 0.3, 0.1))
    yield Draft("reshaped", _boxes(1, 5), distinct(1, 2, 5), *limits(3, 0.25, fed=True)).then(
        _boxes(2, 11), distinct(2, 1, 11), *limits(7, 0.125)
    )


DECLARATIONS = [
    Operator(
        "NonMaxSuppression",
        non_max_suppression,
        EXACT,
        suppression_cases,
        factors=[ranks(3, 3), flags("center_point_box")],
        input_shapes=("B N 4", "B _ N"),
        shared_axes="batch boxes _, batch classes boxes",
        traits=Trait.SHAPED_BY_ITS_DATA,
    )
]
